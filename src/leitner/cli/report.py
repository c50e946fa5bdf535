"""`leitner report`."""

from leitner.utils.errors import LeitnerError
lazy from leitner.report.run import write_report

HELP = """\
Write RUN/leitner/report.html: accuracy and loss curves, validation AP by class, whether more epochs would help, and the
hardest images. Every run writes it at its end; for a run in progress, it shows the state at the latest checkpoint.

Example:
  leitner report runs/detect/train"""


def run(argv: list[str]) -> None:
    if len(argv) != 1:
        raise LeitnerError("Name one run directory: leitner report runs/detect/train")
    print(write_report(argv[0]).path)
