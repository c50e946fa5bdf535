"""Stock's data set, as Leitner reads it."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from ultralytics.data import YOLODataset
from ultralytics.models.rtdetr.val import RTDETRDataset

from leitner.sampling.statistics import AnnotationIndex
from leitner.yolo.classification import ClassificationView
from leitner.yolo.tiles import entry_name, labels_in_view

FINGERPRINT_BYTES = 4096


def is_stretched(dataset: Any) -> bool:
    """Whether training resizes each image to a square, and does not keep its aspect ratio."""
    return isinstance(dataset, RTDETRDataset | ClassificationView)


def get_relative_sizes(dataset: YOLODataset) -> np.ndarray:
    """Each image's width and height at training size, as fractions of `imgsz`."""
    shapes = np.array([label["shape"] for label in dataset.labels])
    return np.ones(shapes.shape) if is_stretched(dataset) else shapes[:, ::-1] / shapes.max(1, keepdims=True)


def build_annotation_index(dataset: YOLODataset) -> AnnotationIndex:
    entries = labels_in_view(dataset)
    counts = np.array([len(entry["cls"]) for entry in entries], np.int32)
    labels = np.concatenate([entry["cls"] for entry in entries]).ravel().astype(np.int32)
    sizes = np.concatenate([entry["bboxes"][:, 2:] for entry in entries])
    return AnnotationIndex(counts, labels, sizes * get_relative_sizes(dataset).astype(np.float32).repeat(counts, 0))


def image_keys(dataset: YOLODataset, root: str | Path | None, class_map: np.ndarray | None = None) -> np.ndarray:
    """A number for each image that survives a move of the dataset, and changes with the image's size or labels.

    With `class_map`, they are the keys that the images would have with those class indices.
    """
    prefix = "" if root is None else f"{Path(root).resolve()}{os.sep}"

    def key(label: dict[str, Any]) -> bytes:
        name = entry_name(label).removeprefix(prefix).replace(os.sep, "/")
        digest = hashlib.blake2b(os.fsencode(f"{name}:{Path(label['im_file']).stat().st_size}"), digest_size=8)
        classes = label["cls"] if class_map is None else class_map[label["cls"].astype(int)].astype(label["cls"].dtype)
        for part in (classes, label["bboxes"], label.get("keypoints"), *label["segments"]):
            if part is not None:
                digest.update(part.tobytes())
        return digest.digest()

    return np.frombuffer(b"".join(map(key, dataset.labels)), "<i8")


def get_fingerprints(paths: Iterable[str]) -> np.ndarray:
    """A number for each distinct file that survives renaming: a hash of its size and of a block from its middle."""

    def get_fingerprint(path: str) -> bytes:
        with Path(path).open("rb", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - FINGERPRINT_BYTES, 0) // 2)
            return hashlib.blake2b(size.to_bytes(8) + file.read(FINGERPRINT_BYTES), digest_size=8).digest()

    return np.frombuffer(b"".join(map(get_fingerprint, dict.fromkeys(paths))), "<i8")


def match_images(dataset: YOLODataset, stored_keys: np.ndarray, class_map: np.ndarray | None = None) -> np.ndarray:
    """For each image, the index of its key in `stored_keys`, or -1."""
    indices = _find_keys(image_keys(dataset, dataset.data["path"], class_map), stored_keys)
    # Format version 1 hashed absolute paths where `data=` was a relative path or a symbolic link.
    return indices if (indices >= 0).any() else _find_keys(image_keys(dataset, None, class_map), stored_keys)


def _find_keys(keys: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """Where each key stands in `stored`, or -1."""
    if np.array_equal(keys, stored):
        return np.arange(len(keys))
    order = np.argsort(stored)
    found = order[np.searchsorted(stored, keys, sorter=order).clip(max=len(stored) - 1)]
    return np.where(stored[found] == keys, found, -1)
