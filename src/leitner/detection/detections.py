"""The one box type: an image's labels or predictions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from leitner.utils.errors import LeitnerError

FOUND = 0.25  # the score from which a predictor reports an object


def as_array(values: Any) -> np.ndarray:
    """An array from a list, an array, or a tensor on any device and of any precision."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() else values).numpy()
    return np.asarray(values)


@dataclass(frozen=True)
class Detections:
    boxes: np.ndarray  # (n, 4) corners x1, y1, x2, y2; or (n, 5) centre x, y, width, height, angle in radians
    labels: np.ndarray
    scores: np.ndarray
    masks: np.ndarray | None = None  # (n, height, width), boolean
    keypoints: np.ndarray | None = None  # (n, k, 3): x, y, visibility

    @classmethod
    def from_dict(cls, given: Mapping[str, Any]) -> Detections:
        """Read a torchvision-style dict. Targets have no scores, and get 1."""
        if missing := {"boxes", "labels"} - set(given):
            raise LeitnerError(f"A prediction or target lacks {sorted(missing)}; it has {sorted(given)}.")
        boxes, labels = as_array(given["boxes"]).astype(np.float32), as_array(given["labels"]).reshape(-1)
        if boxes.ndim != 2 and not boxes.size:
            boxes = boxes.reshape(0, 4)
        scores = as_array(given["scores"]).reshape(-1) if "scores" in given else np.ones(len(labels))
        if boxes.shape not in {(len(labels), 4), (len(labels), 5)} or len(scores) != len(labels):
            raise LeitnerError(
                f"Boxes of shape {boxes.shape} do not fit {len(labels)} labels and {len(scores)} scores: "
                "each object needs one label, and a box of 4 numbers, or 5 if it is oriented."
            )
        masks = as_array(given["masks"]) > 0.5 if "masks" in given else None
        keypoints = as_array(given["keypoints"]) if "keypoints" in given else None
        return cls(boxes, labels, scores, masks, keypoints)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, which: np.ndarray) -> Detections:
        masks, keypoints = (None if part is None else part[which] for part in (self.masks, self.keypoints))
        return Detections(self.boxes[which], self.labels[which], self.scores[which], masks, keypoints)

    def confident(self, threshold: float) -> Detections:
        """Those that score `threshold` or more, the surest first."""
        order = np.argsort(-self.scores, kind="stable")
        return self[order[self.scores[order] >= threshold]]
