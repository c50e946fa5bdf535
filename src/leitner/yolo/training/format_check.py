"""A check that rendered targets have the format of the installed Ultralytics. It takes a few milliseconds."""

from copy import copy
from typing import Any

import numpy as np
from ultralytics.utils.instance import Instances

from leitner.data.polygons import Polygons
from leitner.data.targets import Targets
from leitner.yolo.training.rendering import format_targets

# Two overlapping boxes of class 1 and 2 in the second sample, the larger first. Their edges lie between mask cells.
IMAGE_SIZE = np.array([192, 128])
BOXES = np.array([[16, 16, 143, 79], [112, 64, 175, 111]], np.float32)
CLASSES = np.array([1, 2], np.float32)
MAX_MASK_MISMATCH = 0.02  # the fraction of cells; rasterizers differ at the edges


def _format_with_stock(dataset: Any, targets: Targets) -> dict[str, Any]:
    formatter = copy(dataset.transforms[-1])
    formatter.bgr = 0.0
    samples = []
    for rows in (slice(0), slice(None)):
        keypoints = targets.keypoints[rows].copy() if dataset.use_keypoints else None
        polygons = targets.polygons.points.reshape(len(BOXES), 4, 2)[rows].copy()
        instances = Instances(BOXES[rows].copy(), polygons, keypoints, bbox_format="xyxy", normalized=False)
        pixels = np.zeros((*IMAGE_SIZE[::-1], 3), np.uint8)
        samples.append(formatter({"img": pixels, "cls": CLASSES[rows, None].copy(), "instances": instances}))
    return dataset.collate_fn(samples)


def find_format_mismatch(dataset: Any) -> str | None:
    """The first key of a batch whose rendered value differs from that of the dataset's `Format` transform."""
    count = len(BOXES)
    keypoints = np.array([[[20, 30, 2]], [[120, 70, 1]]], np.float32)
    polygons, zeros = Polygons.from_boxes(BOXES), np.zeros(count)
    targets = Targets(np.ones(count, int), np.arange(count), CLASSES, polygons, zeros, keypoints, zeros)
    expected, actual = _format_with_stock(dataset, targets), format_targets(dataset, targets, 2, IMAGE_SIZE)
    if "sem_masks" in expected and "masks" in actual and dataset.transforms[-1].mask_overlap:
        expected["sem_masks"] = expected["sem_masks"].numpy() * (actual["masks"] > 0)  # the loss ignores the background
    for key in sorted((expected.keys() | actual.keys()) - {"img"}):
        if key not in expected or key not in actual or expected[key].shape != actual[key].shape:
            return key
        if np.mean(~np.isclose(expected[key], actual[key], atol=1e-3)) > MAX_MASK_MISMATCH:
            return key
    return None
