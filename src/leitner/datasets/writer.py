"""The writing of a data set in YOLO's layout."""

import os
import re
from pathlib import Path
from typing import Any

from leitner.datasets import images
from leitner.datasets.manifest import ManifestEntry, compute_digest
from leitner.datasets.naming import get_stem, get_suffix, normalize_name
from leitner.datasets.records import SPLITS, Dataset, Sample, Shape, Size
from leitner.datasets.report import Report, track_progress
from leitner.datasets.rows import format_rows
from leitner.datasets.source import Source
from leitner.datasets.tiles import Tiling, generate_tiles


class Writer:
    """Writes images/SPLIT and labels/SPLIT into `directory`, and records each pair of files in `entries`."""

    def __init__(self, directory: Path, dataset: Dataset, source: Source, report: Report) -> None:
        self.directory, self.dataset, self.source, self.report = str(directory), dataset, source, report
        self.entries: dict[str, ManifestEntry] = {}
        self._class_ids = {name: index for index, name in enumerate(dataset.names)}
        self._name_counts: dict[str, int] = {}  # normalized "SPLIT/STEM" -> number of images that requested it

    def write_samples(self, tiling: Tiling | None) -> None:
        for split in {sample.split for sample in self.dataset.samples}:
            for kind in ("images", "labels"):
                Path(self.directory, kind, str(split)).mkdir(parents=True)
        for sample in track_progress(self.dataset.samples, "Writing"):
            assert sample.size
            if tiling and max(sample.size) > tiling.tile_size:
                for (left, top, right, bottom), shapes, suffix, content in generate_tiles(sample, tiling, self.report):
                    size = right - left, bottom - top
                    _create_file(self._write_labels(sample, shapes, size, suffix, f"__{left}_{top}"), content)
            else:
                target = self._write_labels(sample, sample.shapes, sample.size, get_suffix(sample.image))
                self._link_image(sample, target)
        if not self.report.object_counts["train"]:
            raise self.report.build_error(f"{self.source.path}: No object is left to train on.")

    def _write_labels(self, sample: Sample, shapes: list[Shape], size: Size, suffix: str, tile_offset: str = "") -> str:
        """Write one label file, and return the path that its image must have."""
        key = self._reserve_key(sample, tile_offset)
        shapes_by_row = dict(zip(format_rows(shapes, self._class_ids, size), shapes, strict=True))
        if duplicate_count := len(shapes) - len(shapes_by_row):
            self.report.count_event("objects dropped: exact repeats of another", sample.location, duplicate_count)
        content = b"".join(shapes_by_row)
        _create_file(f"{self.directory}/labels/{key}.txt", content)
        image_key = (self.source.get_relative_path(sample.image) or sample.label_file) + tile_offset
        self.entries[key] = ManifestEntry(suffix, compute_digest(content), image_key, sample.label_file)
        self.report.count_image(str(sample.split), shapes_by_row.values())
        return f"{self.directory}/images/{key}.{suffix}"

    def _reserve_key(self, sample: Sample, tile_offset: str) -> str:
        """A "SPLIT/STEM" that is unique on case-insensitive file systems too."""
        stem = re.sub(r"^\.", "_", get_stem(sample.image))  # Ultralytics ignores hidden files
        key = requested_key = f"{sample.split}/{stem}{tile_offset}"
        while count := self._name_counts.get(normalized_key := normalize_name(key)):
            self._name_counts[normalized_key] += 1
            key = f"{key}-{count + 1}"
        self._name_counts[normalized_key] = 1
        self.report.count_event(
            "images renamed: another in the split has that name", sample.image, key != requested_key
        )
        return key

    def _link_image(self, sample: Sample, target: str) -> None:
        if sample.image.startswith(f"{self.directory}{os.sep}"):  # extracted from its label file
            Path(sample.image).rename(target)
        elif sample.needs_copy:
            images.copy(sample.image, target)
            description = "images copied: JPEGs with no end marker, which older trainers save again"
            self.report.count_event(description, sample.image)
        elif not images.link(sample.image, target):
            self.report.count_event("images copied: the file system allows no link", sample.image)

    def build_data_config(self, task: str) -> dict[str, Any]:
        """The content of data.yaml. It has no `path` key, so the directory can be moved."""
        config: dict[str, Any] = {"train": "images/train", "val": "images/train"}
        config |= {split: f"images/{split}" for split in SPLITS if self.report.image_counts[split]}
        config["names"] = dict(enumerate(self.dataset.names))
        if task == "pose":
            config["kpt_shape"] = [len(self.dataset.keypoint_names), 3]
            if flip_indices := compute_flip_indices(self.dataset.keypoint_names):
                config["flip_idx"] = flip_indices
        return config


def compute_flip_indices(keypoint_names: list[str]) -> list[int] | None:
    """The index of each keypoint after a horizontal flip, or None unless the names pair up as left and right."""
    names = [name.lower() for name in keypoint_names]
    opposite = {"left": "right", "right": "left"}
    flipped = [re.sub("left|right", lambda side: opposite[side[0]], name) for name in names]
    if flipped == names or len(set(names)) < len(names) or set(flipped) != set(names):
        return None
    return [names.index(name) for name in flipped]


def _create_file(path: str, content: bytes) -> None:
    # O_EXCL: an existing path may be a link to one of the user's images.
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | images.BINARY, 0o666)
    try:
        while content:
            content = content[os.write(descriptor, content) :]
    finally:
        os.close(descriptor)
