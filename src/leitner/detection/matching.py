"""The one matcher, and the two papers' measures that rest on it."""

import numpy as np

from leitner.detection.detections import Detections
from leitner.detection.overlap import overlap


def match(
    predictions: Detections,
    targets: Detections,
    iou: float,
    *,
    same_class: bool = True,
    sigmas: np.ndarray | None = None,
) -> np.ndarray:
    """Each prediction's target, or -1. As in COCO, the surest goes first and takes the nearest free target."""
    nearness = overlap(predictions, targets, sigmas)
    allowed = nearness >= iou
    if same_class:
        allowed &= predictions.labels[:, None] == targets.labels
    nearness = np.where(allowed, nearness, -1)
    matched = np.full(len(predictions), -1)
    order = np.argsort(-predictions.scores, kind="stable")
    for row in order[allowed[order].any(1)]:
        nearest = nearness[row].argmax()
        if nearness[row, nearest] >= 0:
            matched[row] = nearest
            nearness[:, nearest] = -1
    return matched


def found_with(
    predictions: Detections, targets: Detections, iou: float, sigmas: np.ndarray | None = None
) -> np.ndarray:
    """The score of the prediction that finds each target; NaN for one that is missed."""
    matched = match(predictions, targets, iou, sigmas=sigmas)
    scores = np.full(len(targets), np.nan)
    scores[matched[matched >= 0]] = predictions.scores[matched >= 0]
    return scores


def precision_recall(found: np.ndarray, predictions: int) -> tuple[float, float]:
    """From `found_with`. With nothing predicted, nothing is wrong; with nothing labelled, nothing is missed."""
    hits = int(np.isfinite(found).sum())
    return hits / predictions if predictions else 1.0, hits / len(found) if len(found) else 1.0


def detection_change(current: Detections, previous: Detections, iou: float, count_vanished: bool) -> int:
    """RDE's error: boxes that are new, plus boxes that changed class."""
    matched = match(current, previous, iou, same_class=False)
    found = matched >= 0
    relabelled = current.labels[found] != previous.labels[matched[found]]
    vanished = len(previous) - found.sum() if count_vanished else 0
    return int((~found).sum() + relabelled.sum() + vanished)
