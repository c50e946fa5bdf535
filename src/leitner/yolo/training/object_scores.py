"""Collects how well each labelled object is detected, which the static loss yields at no extra cost."""

import numpy as np
import torch

from leitner.engine.step import StepResult
from leitner.yolo.training.pooled_renderer import PendingBatch


class ObjectScoreCollector:
    """Scores stay on the device until `drain`, so that no step waits for them."""

    def __init__(self) -> None:
        self.indices: list[tuple[np.ndarray, np.ndarray]] = []
        self.scores: list[tuple[torch.Tensor, torch.Tensor]] = []

    def add(self, batch: PendingBatch, result: StepResult) -> None:
        objects, images = batch.objects, batch.whole_images
        if objects is None or images is None or result.object_scores is None or result.false_positive_scores is None:
            return
        # A user's `preprocess_batch` may have added or removed rows.
        if (len(result.object_scores), len(result.false_positive_scores)) == (len(objects), len(images)):
            self.indices.append((objects, images))
            self.scores.append((result.object_scores, result.false_positive_scores))

    def drain(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The objects with their scores, and the whole images with their highest false-positive scores."""
        if not self.scores:
            return np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64), np.zeros(0)
        objects, images = map(np.concatenate, zip(*self.indices, strict=True))
        scores, false_positive_scores = (torch.cat(column).cpu().numpy() for column in zip(*self.scores, strict=True))
        self.indices, self.scores = [], []
        is_object, is_image = (objects >= 0) & np.isfinite(scores), (images >= 0) & np.isfinite(false_positive_scores)
        return objects[is_object], scores[is_object], images[is_image], false_positive_scores[is_image]
