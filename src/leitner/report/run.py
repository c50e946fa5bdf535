"""Write report.html from the files in a run directory."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from leitner.policies.base import EASY_ABOVE
from leitner.records import PHASES, read_description, read_epochs
from leitner.report.charts import plot_sampling, plot_training_curves
from leitner.report.curves import TrainingCurves, read_curves
from leitner.report.images_table import browsable
from leitner.report.learning_curve import EpochGainEstimate, estimate_epoch_gain
from leitner.report.pages import write_page
from leitner.utils.errors import LeitnerError

MAX_LISTED_COUNT = 20


@dataclass(frozen=True)
class ClassMetrics:
    """One class at the best validated epoch. AP is a fraction from 0 to 1."""

    name: str
    instances: int
    ap50: float
    ap50_95: float


@dataclass(frozen=True)
class Report:
    path: Path  # of report.html
    best_epoch: int | None  # counted from 1; None before the first validation
    best_metrics: dict[str, float]  # at `best_epoch`, such as {"mAP50-95": 0.66, "mAP50": 0.87}
    classes: list[ClassMetrics]  # in ascending order of ap50_95; empty if the run stored none
    epoch_gain: EpochGainEstimate


def _find_best_validation(curves: TrainingCurves | None) -> tuple[int | None, dict[str, float]]:
    """Of equal epochs, the last is returned: Ultralytics saves best.pt again on a tie."""
    if curves is None:
        return None, {}
    index = len(curves.epochs) - 1 - int(curves.accuracy[::-1].argmax())
    return int(curves.epochs[index]), {name: float(values[index]) for name, values in curves.metrics.items()}


def _parse_class_metrics(description: dict[str, Any], path: Path) -> list[ClassMetrics]:
    try:
        classes = msgspec.convert(description.get("validation_by_class", []), list[ClassMetrics])
    except msgspec.ValidationError as error:
        raise LeitnerError(f"{path}: validation_by_class is invalid: {error}") from error
    return sorted(classes, key=lambda metrics: metrics.ap50_95)


def _format_headline(
    report: Report, description: dict[str, Any], epochs: pl.DataFrame, image_count: int
) -> dict[str, str]:
    sample_fraction = float(epochs["samples"].sum()) / (image_count * len(epochs))
    saved_s = float(epochs["train_s"].sum()) * (1 / sample_fraction - 1)
    return {name: f"{100 * value:.1f}" for name, value in report.best_metrics.items()} | {
        "epochs": f"{len(epochs)} of {description['epochs']}",
        "minutes": f"{sum(description['seconds'].values()) / 60:.1f}",
        "of stock's samples": f"{sample_fraction:.0%}",
        **({"minutes saved (estimate)": f"{saved_s / 60:.1f}"} if saved_s > 0 else {}),
    }


def _format_lowest_recall(groups: list[dict[str, Any]], title: str) -> list[dict[str, str]]:
    return [
        {title: group["name"], "objects": f"{group['objects']:,}", "found": f"{group['found']:.0%}"}
        for group in sorted(groups, key=lambda group: group["found"])[:MAX_LISTED_COUNT]
    ]


def _read_records(run_directory: Path) -> tuple[pl.DataFrame, pl.DataFrame, dict[str, Any]]:
    """Return the contents of epochs.csv, images.csv and pictures.json."""
    path = run_directory / "leitner" / "epochs.csv"
    try:
        if (epochs := read_epochs(run_directory)) is None:
            raise FileNotFoundError
        path = path.with_name("images.csv")
        images = pl.read_csv(path, infer_schema_length=None, schema_overrides={"peak": pl.Float64})
        images = images.with_columns(pl.col("sufficiency").cast(pl.Float64))
        path = path.with_name("pictures.json")
        return epochs, images, json.loads(path.read_text(encoding="utf-8"))
    except FileNotFoundError as error:
        raise LeitnerError(f"{path} does not exist.") from error
    except (pl.exceptions.PolarsError, ValueError) as error:
        raise LeitnerError(f"{path} is damaged: {error}") from error


def write_report(run: str | Path) -> Report:
    """Write `run`/leitner/report.html. For a run in progress, the page shows the state at the latest checkpoint."""
    run_directory = Path(run).expanduser()
    description_path = run_directory / "leitner" / "run.json"
    if not (description := read_description(run_directory)):
        raise LeitnerError(f"{description_path} does not exist: this is no Leitner run, or it has not saved yet.")
    epochs, images, pictures = _read_records(run_directory)
    curves = read_curves(run_directory)
    report = Report(
        description_path.with_name("report.html"),
        *_find_best_validation(curves),
        _parse_class_metrics(description, description_path),
        estimate_epoch_gain(run_directory),
    )
    forgotten = images.filter(pl.col("peak") > EASY_ABOVE, tier="hard")
    total_s = sum(description["seconds"].values())
    write_page(
        report.path,
        "report.html",
        name=run_directory.resolve().name,
        report=report,
        description=description,
        headline=_format_headline(report, description, epochs, len(images)),
        completed_epoch_count=len(epochs),
        phases={label: description["seconds"].get(phase, 0) / total_s for phase, label in PHASES.items()},
        training_charts=plot_training_curves(curves) if curves else [],
        sampling_charts=plot_sampling(epochs, images),
        recall_by_class=_format_lowest_recall(description["by_class"], "class"),
        recall_by_size=_format_lowest_recall(description["by_size"], "size"),
        forgotten_count=len(forgotten),
        forgotten_names=[Path(path).name for path in forgotten["path"].head(MAX_LISTED_COUNT)],
        pictures=pictures,
        images=browsable(images, description["names"], "visits"),
    )
    return report
