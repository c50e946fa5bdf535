"""Train object detectors to the same accuracy in a fraction of the time."""

# `leitner --help` must not wait for PyTorch, and Schedule must work without Ultralytics.
lazy from leitner.compare.session import compare_runs
lazy from leitner.datasets.importer import import_dataset
lazy from leitner.report.run import write_report
lazy from leitner.sampling.schedule import Schedule
lazy from leitner.utils.errors import LeitnerError
lazy from leitner.yolo.model import YOLO
lazy from leitner.yolo.scoring.audit import audit_labels
lazy from leitner.yolo.scoring.corrections import apply_decisions

__all__ = [
    "YOLO",
    "LeitnerError",
    "Schedule",
    "apply_decisions",
    "audit_labels",
    "compare_runs",
    "import_dataset",
    "write_report",
]
