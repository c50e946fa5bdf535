"""`apply_decisions`: a corrected copy of a dataset, from the decisions made in audit.html."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ultralytics.data.base import BaseDataset

from leitner.audit.corrections import CorrectionResult, write_corrected_dataset
from leitner.audit.decisions import DecisionFile, DecisionPaths, collect_decisions, read_decision_files
from leitner.audit.layout import DatasetLayout
from leitner.audit.reclassification import write_reclassified_dataset
from leitner.datasets.cache import resolve
from leitner.utils.errors import LeitnerError
from leitner.utils.files import escape_path
from leitner.yolo.arguments import wrap_errors
from leitner.yolo.dataset import open_data, skip_byte_order_marks
from leitner.yolo.scoring.locator import get_label_path

SPLITS = ("train", "val", "test", "minival")
LOCATION_KEYS = {*SPLITS, "path", "yaml_file", "download"}


def _list_images(source: str, split: str) -> list[Path]:
    """Return the images of a directory or list file, including those that a dataset scan would drop as corrupt."""
    if split not in {"train", "val"} and not Path(source).exists():  # many data.yaml files name one that is absent
        return []
    with wrap_errors(f"The {split} split {escape_path(source)}", FileNotFoundError), skip_byte_order_marks():
        paths = map(Path, BaseDataset.get_img_files(SimpleNamespace(prefix="", fraction=1.0), source))
    return [path for path in paths if path.exists()]


def read_layout(data: dict[str, Any]) -> DatasetLayout:
    """`data` is a data.yaml as Ultralytics resolves it."""
    splits = {}
    for split in SPLITS:
        sources = [data[split]] if isinstance(data.get(split), str) else data.get(split) or []
        if images := {Path(source): paths for source in sources if source and (paths := _list_images(source, split))}:
            splits[split] = images
    settings = {key: value for key, value in data.items() if key not in LOCATION_KEYS}
    return DatasetLayout(Path(data["path"]), settings, splits, get_label_path)


def apply_decisions(decisions: DecisionPaths, out: str | Path, data: str | Path | None = None) -> CorrectionResult:
    """Write a copy of the dataset to the new directory `out`, with the accepted suggestions of `decisions` applied.

    `decisions` are one or more files from audit.html. `data` defaults to the dataset that they were made for.
    """
    files = read_decision_files(decisions)
    if not files:
        raise LeitnerError("Name a decisions file from audit.html: leitner apply decisions.json out=DIRECTORY")
    first = next(iter(files.values()))
    if not data and len(sources := sorted({escape_path(file.data) for file in files.values()})) > 1:
        raise LeitnerError(f"The decisions are for different datasets: {', '.join(sources)}. Choose one with data=.")
    source = resolve(data or first.data, first.task, class_names=first.names)
    resolved = open_data(SimpleNamespace(data=str(source), task=first.task, split="train"))
    names = list(resolved["names"].values())
    if first.task == "classify":
        file = replace(first, names=names, decisions=collect_decisions(files, resolved["path"], names))
        return write_reclassified_dataset(resolved["path"], file, Path(out).expanduser())
    layout = read_layout(resolved)
    merged = collect_decisions(files, layout.root, names)
    file = DecisionFile(first.data, first.task, names, resolved.get("kpt_shape"), merged)
    return write_corrected_dataset(layout, file, Path(out).expanduser())
