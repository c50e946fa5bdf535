"""The difference between a dataset and the one that an earlier run trained on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from leitner import records
from leitner.settings import UpdateSource
from leitner.utils.files import escape_path
from leitner.yolo.images import match_images
from leitner.yolo.tiles import entry_names


def map_classes(names: dict[int, str], earlier_names: dict[int, str]) -> np.ndarray:
    """For each class of `names`, its index among `earlier_names`, or -1 if it is new."""
    indices = {name: index for index, name in earlier_names.items()}
    return np.array(
        [index if earlier_names.get(index) == name else indices.get(name, -1) for index, name in names.items()]
    )


@dataclass(frozen=True)
class DataChanges:
    statistics: dict[str, np.ndarray]  # stored by the earlier run; empty if it left none
    sources: np.ndarray  # per image, its index in the earlier run; -1 if it is new or relabelled, or without statistics
    relabelled_count: int
    removed_count: int
    new_classes: list[str]
    removed_classes: list[str]

    @property
    def is_empty(self) -> bool:
        return not ((self.sources < 0).any() or self.removed_count or self.new_classes or self.removed_classes)

    def describe(self) -> str:
        added_count = np.count_nonzero(self.sources < 0) - self.relabelled_count
        images = f"{added_count} images added, {self.relabelled_count} relabelled, {self.removed_count} removed"
        parts = [images if self.statistics else "the model has no training history, so a scoring pass stands in for it"]
        classes = {"new classes": self.new_classes, "removed classes": self.removed_classes}
        return "; ".join(parts + [f"{kind}: {', '.join(names)}" for kind, names in classes.items() if names])


def find_changes(dataset: Any, source: UpdateSource) -> DataChanges:
    """An image is unchanged if its relative path, its file size and its labels, by class name, are."""
    names = dataset.data["names"]
    class_map = map_classes(names, source.names)
    new_classes = [names[index] for index in np.flatnonzero(class_map < 0)]
    removed_classes = [name for index, name in source.names.items() if index not in class_map]
    if not (statistics := records.read_ledger(source.run_directory)):
        return DataChanges({}, np.full(len(dataset), -1), 0, 0, new_classes, removed_classes)
    sources = match_images(dataset, statistics["keys"], class_map)
    earlier_paths = pl.read_csv(source.run_directory / "leitner" / "images.csv", columns=["path"])["path"]
    unmatched = np.setdiff1d(np.arange(len(earlier_paths)), sources)
    unmatched_names = {Path(path).name for path in earlier_paths.gather(unmatched)}
    paths = entry_names(dataset)
    relabelled_count = sum(
        Path(escape_path(paths[index])).name in unmatched_names for index in np.flatnonzero(sources < 0)
    )
    removed_count = max(len(unmatched) - relabelled_count, 0)
    return DataChanges(statistics, sources, relabelled_count, removed_count, new_classes, removed_classes)
