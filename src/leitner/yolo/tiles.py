"""Under stock's `tile=`, an entry of the data set is a window, but stores the labels of its whole image."""

from typing import Any

import cv2
import numpy as np
from ultralytics.data import YOLODataset

OUTLINE_TOLERANCE = 1e-4  # share of the tile


def _cut_to_tile(dataset: YOLODataset, label: dict[str, Any]) -> dict[str, Any]:
    places = np.arange(len(label["cls"]))
    cut = dataset.update_labels_info(label | {"cls": places, "ori_shape": label["shape"]})
    instances = cut["instances"]
    instances.convert_bbox("xywh")
    return {
        "cls": label["cls"][cut["cls"]],
        "bboxes": instances.bboxes,
        "file_boxes": label["bboxes"][cut["cls"]],
        "keypoints": instances.keypoints,
        # Stock has spread a thousand points over each outline, which is too many to keep.
        "segments": [cv2.approxPolyDP(outline, OUTLINE_TOLERANCE, True)[:, 0] for outline in instances.segments],
    }


def labels_in_view(dataset: YOLODataset) -> list[dict[str, Any]]:
    """For each entry, the objects that its samples hold, in their order and as shares of what it shows."""
    if not dataset.tile:
        return dataset.labels
    if not hasattr(dataset, "tile_labels"):
        dataset.tile_labels = [_cut_to_tile(dataset, label) for label in dataset.labels]
    return dataset.tile_labels


def entry_name(label: dict[str, Any]) -> str:
    """The image's file, and for a tile its window as a media fragment."""
    if "tile" not in label:
        return label["im_file"]
    left, top, right, bottom = label["tile"]
    return f"{label['im_file']}#xywh={left},{top},{right - left},{bottom - top}"


def entry_names(dataset: YOLODataset) -> list[str]:
    return list(map(entry_name, dataset.labels))


def share_of_file(label: dict[str, Any], point: np.ndarray) -> np.ndarray:
    """Where a pixel of an entry lies in its image's file."""
    return (point + label.get("tile", (0, 0))[:2]) / label.get("source_shape", label["shape"])[::-1]


def has_best_view(dataset: YOLODataset, entry: int, place: np.ndarray) -> bool:
    """Whether, of its file's tiles, this entry's centre is the nearest to `place`, given as shares of the file."""
    if not dataset.tile:
        return True
    label = dataset.labels[entry]
    first, end = dataset.source_offsets[label["source_index"] :][:2]
    centres = np.reshape([tile["tile"] for tile in dataset.labels[first:end]], (-1, 2, 2)).mean(1)
    return entry == first + np.square(centres - place * label["source_shape"][::-1]).sum(1).argmin()
