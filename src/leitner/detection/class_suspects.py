"""Ranking the labels of a classification dataset that disagree with a model's predictions."""

import numpy as np

from leitner.detection.suspects import WRONG_CLASS, Suspect


def rank_class_suspects(
    label_scores: np.ndarray, rival_scores: np.ndarray, classes: np.ndarray, difficulty: np.ndarray
) -> list[Suspect]:
    """Return the images that have a rival class, in order of decreasing score.

    Args:
        label_scores: Per image, the predicted probability of its label.
        rival_scores: The highest probability of another class.
        classes: The labels. A disagreement counts for more in a class whose labels the model usually confirms.
        difficulty: How badly the label ranked during training, from 0 to 1, or NaN.
    """
    class_scores = np.bincount(classes, label_scores) / np.maximum(np.bincount(classes), 1)
    scores = np.sqrt(rival_scores * class_scores[classes]) * (1 - label_scores) * np.nan_to_num(difficulty, nan=1)
    images = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > 0)]
    return [Suspect(WRONG_CLASS, float(scores[image]), image, 0, 0) for image in images.tolist()]
