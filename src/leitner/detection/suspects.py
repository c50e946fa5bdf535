"""Ranking the labels that disagree with a model's predictions.

`measure_evidence` reduces one image to a few arrays. `rank_suspects` takes those of a whole dataset, because a
disagreement counts for more in a class where the model usually agrees with the labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from leitner.detection.calibration import calibrate_scores
from leitner.detection.detections import FOUND, Detections
from leitner.detection.overlap import overlap

KINDS = MISSING, WRONG_CLASS, MISPLACED, SPURIOUS = "missing", "wrong class", "badly placed", "marks nothing"
NEAR_IOU, MATCH_IOU, TIGHT_IOU = 0.1, 0.5, 0.75
MISPLACED_IOU_RANGE = 0.35, 0.7  # over which the evidence for MISPLACED falls from 1 to 0
WRONG_CLASS_WEIGHT, SPURIOUS_WEIGHT = 0.8, 0.5  # models confuse and miss objects more often than they invent them
MIN_MISSING_CONFIDENCE = 0.1
MAX_SPURIOUS_COVERAGE = 0.5
MISSING_MARGIN = 2  # factor by which MISSING must outscore a correction that uses the same prediction
RECALL_PRIOR_COUNT = 3  # labels' worth of weight that a class's recall has in that of each size group


@dataclass(frozen=True)
class Evidence:
    """Predictions, targets, and each pair of the two whose boxes overlap by `NEAR_IOU` or more."""

    prediction_classes: np.ndarray
    prediction_scores: np.ndarray
    is_duplicate: np.ndarray  # a prediction with a higher score covers the same object
    target_classes: np.ndarray
    pair_predictions: np.ndarray
    pair_targets: np.ndarray
    box_ious: np.ndarray
    shape_ious: np.ndarray  # the lower of the box IoU and, where both sides have them, that by masks or keypoints


@dataclass(frozen=True)
class Suspect:
    kind: str
    score: float  # from 0 to 1; a rank, not a probability
    image_index: int
    target_index: int | None  # within the image; None for MISSING
    prediction_index: int | None  # within the image; None for SPURIOUS


def measure_evidence(predictions: Detections, targets: Detections, sigmas: np.ndarray | None = None) -> Evidence:
    """`predictions` should include low scores. `sigmas` are the keypoint tolerances of a pose dataset."""
    predicted_boxes, target_boxes = (replace(side, masks=None, keypoints=None) for side in (predictions, targets))
    box_ious = overlap(predicted_boxes, target_boxes)
    pairs = (box_ious >= NEAR_IOU).nonzero()
    ranks = np.argsort(np.argsort(-predictions.scores, kind="stable"))
    is_duplicate = ((overlap(predicted_boxes, predicted_boxes) >= MATCH_IOU) & (ranks < ranks[:, None])).any(1)
    return Evidence(
        prediction_classes=predictions.labels.astype(np.int32),
        prediction_scores=predictions.scores.astype(np.float32),
        is_duplicate=is_duplicate,
        target_classes=targets.labels.astype(np.int32),
        pair_predictions=pairs[0],
        pair_targets=pairs[1],
        box_ious=box_ious[pairs],
        shape_ious=np.minimum(box_ious, overlap(predictions, targets, sigmas))[pairs],
    )


def _compute_group_max(groups: np.ndarray, values: np.ndarray, group_count: int) -> np.ndarray:
    maxima = np.zeros(group_count)
    np.maximum.at(maxima, groups, values.astype(float))
    return maxima


def _estimate_recall(is_found: np.ndarray, classes: np.ndarray, size_groups: np.ndarray) -> np.ndarray:
    """For each target, the fraction found of those with its class and size group."""
    class_recall = ((np.bincount(classes, is_found) + 0.5) / (np.bincount(classes) + 1))[classes]
    groups = classes * (size_groups.max(initial=0) + 1) + size_groups
    found_counts, counts = np.bincount(groups, is_found)[groups], np.bincount(groups)[groups]
    return (found_counts + RECALL_PRIOR_COUNT * class_recall) / (counts + RECALL_PRIOR_COUNT)


class _Scorer:
    """Scores each kind of error from the concatenated evidence of a dataset."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.predictions, self.targets = evidence.pair_predictions, evidence.pair_targets
        self.same_class = evidence.prediction_classes[self.predictions] == evidence.target_classes[self.targets]
        self.is_overlapping = evidence.box_ious >= MATCH_IOU
        self.is_correct = self.reduce_by_prediction(self.same_class & self.is_overlapping) > 0
        calibrated = calibrate_scores(evidence.prediction_scores, evidence.prediction_classes, self.is_correct)
        # The calibration learns from the labels under audit. The raw score keeps a frequent error from hiding itself.
        self.confidence = np.sqrt(calibrated * evidence.prediction_scores)
        self.pair_confidence = self.confidence[self.predictions]
        self.nearest_ious = self.reduce_by_prediction(evidence.box_ious)
        self.is_nearest = evidence.box_ious >= self.nearest_ious[self.predictions]
        tightness = (evidence.shape_ious / TIGHT_IOU).clip(max=1) ** 2
        self.lack_of_support = 1 - self.reduce_by_target(self.pair_confidence * self.same_class * tightness)

    def reduce_by_prediction(self, pair_values: np.ndarray) -> np.ndarray:
        return _compute_group_max(self.predictions, pair_values, len(self.evidence.prediction_classes))

    def reduce_by_target(self, pair_values: np.ndarray) -> np.ndarray:
        return _compute_group_max(self.targets, pair_values, len(self.evidence.target_classes))

    def score_wrong_class_pairs(self) -> np.ndarray:
        applies = self.is_nearest & self.is_overlapping & ~self.is_correct[self.predictions]
        return applies * WRONG_CLASS_WEIGHT * self.pair_confidence**2 * self.lack_of_support[self.targets]

    def score_misplaced_pairs(self) -> np.ndarray:
        offset = np.interp(self.evidence.shape_ious, MISPLACED_IOU_RANGE, (1, 0))
        applies = self.is_nearest & self.same_class
        return applies * self.pair_confidence * offset * self.lack_of_support[self.targets] ** 2

    def score_spurious_targets(self, size_groups: np.ndarray) -> np.ndarray:
        closeness = (self.evidence.box_ious / MATCH_IOU).clip(max=1) * (self.is_nearest | self.is_overlapping)
        coverage = self.reduce_by_target(self.pair_confidence * closeness)
        is_reported = self.evidence.prediction_scores[self.predictions] >= FOUND
        is_found = self.reduce_by_target(self.same_class & self.is_overlapping & is_reported)
        recall = _estimate_recall(is_found, self.evidence.target_classes, size_groups)
        return (coverage < MAX_SPURIOUS_COVERAGE) * SPURIOUS_WEIGHT * (1 - coverage) * recall * self.lack_of_support

    def score_missing_predictions(self) -> np.ndarray:
        applies = ~self.evidence.is_duplicate & (self.confidence >= MIN_MISSING_CONFIDENCE)
        return applies * self.confidence**2 * np.sqrt((1 - self.nearest_ious / MATCH_IOU).clip(min=0))


def _concatenate_evidence(images: Sequence[Evidence]) -> tuple[Evidence, np.ndarray, np.ndarray]:
    """Return the evidence of all `images` as one, and the index of each image's first prediction and first target."""
    prediction_starts = np.cumsum([0, *(len(image.prediction_classes) for image in images)])
    target_starts = np.cumsum([0, *(len(image.target_classes) for image in images)])
    columns = {
        field.name: np.concatenate([getattr(image, field.name) for image in images]) for field in fields(Evidence)
    }
    pair_counts = [len(image.box_ious) for image in images]
    columns["pair_predictions"] += np.repeat(prediction_starts[:-1], pair_counts)
    columns["pair_targets"] += np.repeat(target_starts[:-1], pair_counts)
    return Evidence(**columns), prediction_starts, target_starts


def rank_suspects(images: Sequence[Evidence], size_groups: np.ndarray, difficulty: np.ndarray) -> list[Suspect]:
    """Return at most one suspect for each target and each prediction, in order of decreasing score.

    `size_groups` and `difficulty` have one value for each target of `images`. `difficulty` says how badly a target
    ranked during training, from 0 to 1, and is 1 where that is unknown.
    """
    evidence, prediction_starts, target_starts = _concatenate_evidence(images)
    scorer = _Scorer(evidence)
    pair_scores = np.maximum(scorer.score_wrong_class_pairs(), scorer.score_misplaced_pairs())
    target_scores = np.maximum(scorer.reduce_by_target(pair_scores), scorer.score_spurious_targets(size_groups))
    decisive_pairs = np.flatnonzero((pair_scores > 0) & (pair_scores >= target_scores[scorer.targets]))
    pair_of_target = dict(zip(scorer.targets[decisive_pairs].tolist(), decisive_pairs.tolist(), strict=True))
    missing_scores = scorer.score_missing_predictions()
    target_scores *= (1 + difficulty) / 2

    suspects, used_predictions = [], set()
    for target in np.argsort(-target_scores, kind="stable")[: np.count_nonzero(target_scores)].tolist():
        image = int(target_starts.searchsorted(target, "right")) - 1
        kind, prediction_index = SPURIOUS, None
        if (pair := pair_of_target.get(target)) is not None:
            prediction = int(scorer.predictions[pair])
            # A prediction that barely touches a well-supported label is a second object, not that label's correction.
            if prediction in used_predictions or missing_scores[prediction] > pair_scores[pair] * MISSING_MARGIN:
                continue
            used_predictions.add(prediction)
            kind = MISPLACED if scorer.same_class[pair] else WRONG_CLASS
            prediction_index = prediction - int(prediction_starts[image])
        target_index = target - int(target_starts[image])
        suspects.append(Suspect(kind, float(target_scores[target]), image, target_index, prediction_index))
    # A missing label has no training history. It gets the mean weight, or it would outrank the labels that have one.
    missing_scores *= (1 + difficulty.mean()) / 2 if len(difficulty) else 1
    for prediction in np.flatnonzero(missing_scores).tolist():
        if prediction not in used_predictions:
            image = int(prediction_starts.searchsorted(prediction, "right")) - 1
            prediction_index = prediction - int(prediction_starts[image])
            suspects.append(Suspect(MISSING, float(missing_scores[prediction]), image, None, prediction_index))
    return sorted(suspects, key=lambda suspect: -suspect.score)
