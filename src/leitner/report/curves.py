"""Accuracy and loss by epoch, read from the results.csv of a stock or Leitner run."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from leitner.utils.errors import LeitnerError


@dataclass(frozen=True)
class TrainingCurves:
    """One array element per validated epoch, in ascending order. Metrics are fractions from 0 to 1."""

    epochs: np.ndarray  # counted from 1
    elapsed_s: np.ndarray
    metrics: dict[str, np.ndarray]  # by display name; the first one is the primary metric
    f1: np.ndarray | None  # None for classification
    train_loss: np.ndarray  # sum of the loss terms; NaN if the file has none
    validation_loss: np.ndarray

    @property
    def metric_name(self) -> str:
        return next(iter(self.metrics))

    @property
    def accuracy(self) -> np.ndarray:
        return self.metrics[self.metric_name]


def _read_columns(path: Path) -> dict[str, np.ndarray]:
    """Read the complete rows. Where a resumed run repeated an epoch, the later row replaces the earlier."""
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = [*csv.reader(file)] or [[]]
    names = [name.strip() for name in header]
    by_epoch = {float(row[names.index("epoch")]): row[: len(names)] for row in rows if len(row) >= len(names)}
    values = np.array([by_epoch[epoch] for epoch in sorted(by_epoch)], float)
    return dict(zip(names, values.T, strict=True)) if by_epoch else {}


def _build_curves(columns: dict[str, np.ndarray]) -> TrainingCurves:
    def sum_losses(prefix: str) -> np.ndarray:
        terms = [values for name, values in columns.items() if name.startswith(prefix) and name.endswith("loss")]
        return np.sum(terms, axis=0) if terms else np.full(len(columns["epoch"]), np.nan)

    # The last suffix is the task's own: (M) for segmentation, (P) for pose, otherwise (B).
    suffixes = [name.removeprefix("metrics/mAP50") for name in columns if name.startswith("metrics/mAP50(")]
    if suffixes:
        metrics = {name: columns[f"metrics/{name}{suffixes[-1]}"] for name in ("mAP50-95", "mAP50")}
        precision, recall = (columns[f"metrics/{name}{suffixes[-1]}"] for name in ("precision", "recall"))
        f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    else:
        metrics, f1 = {f"top-{rank} accuracy": columns[f"metrics/accuracy_top{rank}"] for rank in (1, 5)}, None
    return TrainingCurves(columns["epoch"], columns["time"], metrics, f1, sum_losses("train/"), sum_losses("val/"))


def read_curves(run_directory: str | Path) -> TrainingCurves | None:
    """Return None if no epoch has been validated, or if results.csv has neither mAP nor top-1 accuracy."""
    path = Path(run_directory, "results.csv")
    if not path.exists():
        return None
    try:
        columns = _read_columns(path)
        if not any(name.startswith(("metrics/mAP50(", "metrics/accuracy_top1")) for name in columns):
            return None
        curves = _build_curves(columns)
    except KeyError as error:
        raise LeitnerError(f"{path} has no column {error}.") from error
    except (ValueError, csv.Error) as error:
        raise LeitnerError(f"{path} is not a valid results table: {error}") from error
    # With val=False, Ultralytics writes zeros for the epochs that it did not validate.
    validated = np.isfinite(curves.accuracy) & ((curves.accuracy != 0) | (curves.validation_loss != 0))
    return _build_curves({name: values[validated] for name, values in columns.items()}) if validated.any() else None
