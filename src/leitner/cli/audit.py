"""`leitner audit`."""

lazy from leitner.utils.files import escape_path
lazy from leitner.yolo.arguments import parse
lazy from leitner.yolo.scoring.audit import audit_labels

HELP = """\
Score every image with a trained model, and rank the labels that may be wrong. Never edits a label.

  model=          a detect, obb, segment, pose or classify model; in a Leitner run, its training history is used too
  data=           by default, the data that the model was trained on; so are imgsz, classes and single_cls
  split=train     or val, or test
  out=audit       the directory for audit.html, images.csv and suspects.csv
  min_score=0.25  list the suspects that score at least this, from 0 to 1
  top=200         list at most this many
  export=         cvat, label-studio or coco: also write the suspect images with their labels and suggestions
  decisions=      a file from audit.html, whose dismissed suspects are not listed again

Accept or dismiss the suspects in audit.html, download the decisions, and pass them to `leitner apply`.

Example:
  leitner audit model=runs/detect/train/weights/best.pt data=data.yaml out=audit"""


def run(argv: list[str]) -> None:
    arguments = parse(argv)
    # `out=2027` parses as int.
    arguments |= {key: str(arguments[key]) for key in ("out", "decisions") if key in arguments}
    result = audit_labels(str(arguments.pop("model", "")), **arguments)
    print(result.format_summary())
    print(escape_path(result.page))
