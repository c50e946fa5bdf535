"""`leitner apply`."""

from leitner.utils.argv import split
from leitner.utils.errors import LeitnerError, unknown
lazy from leitner.utils.files import escape_path
lazy from leitner.yolo.scoring.corrections import apply_decisions

HELP = """\
Write a copy of a dataset with the suggestions that you accepted in audit.html. The original is never changed.

  FILE ...  one or more decisions files, downloaded from audit.html
  out=      a new directory for the copy; its images are links
  data=     by default, the dataset that was audited

Example:
  leitner apply ~/Downloads/decisions.json out=data-corrected
  leitner update runs/detect/train data=data-corrected/data.yaml"""
OPTIONS = ("out", "data")


def run(argv: list[str]) -> None:
    decision_files, options = split(argv)
    for name in options.keys() - set(OPTIONS):
        raise unknown("option", name, OPTIONS)
    if not options.get("out"):
        raise LeitnerError("Name a new directory for the corrected copy: leitner apply decisions.json out=DIRECTORY")
    result = apply_decisions(decision_files, options["out"], options.get("data"))
    print(result.format_summary())
    print(escape_path(result.data))
