"""`leitner update`."""

from pathlib import Path

from leitner.utils.errors import LeitnerError
lazy from leitner.yolo.arguments import parse
lazy from leitner.yolo.model import open_model_for_command

HELP = """\
Learn what was added, relabelled or removed since a run, and write a new run directory. The old one is never altered.
Takes a run directory or a best.pt, also one from stock, and the arguments of `leitner train`.

  data=      by default, the data that the model was trained on; so are imgsz, batch and the augmentation
  budget=    samples per epoch, as a fraction of the images; without it, the size of the change decides

Example:
  leitner update runs/detect/train data=data.yaml"""


def run(words: list[str]) -> None:
    sources = [word for word in words[:1] if "=" not in word or Path(word).exists()]
    arguments = parse(words[len(sources) :])
    if not (source := next(iter(sources), arguments.get("model"))):
        raise LeitnerError("Name a run directory or a best.pt: leitner update runs/detect/train")
    path = Path(str(source)).expanduser()
    if not (path := path / "weights" / "best.pt" if path.is_dir() else path).is_file():
        raise LeitnerError(f"{path} does not exist.")
    model, rest = open_model_for_command(arguments | {"model": str(path)})
    model.update(**rest)
