"""Per-class calibration of prediction scores."""

import numpy as np

PRIOR_STRENGTH = 2.0  # L2 penalty that pulls a class with few predictions towards its raw scores
MIN_SLOPE = 0.1  # keeps the order of a class's predictions
BIN_COUNT = 100
ITERATION_COUNT = 100


def compute_logits(scores: np.ndarray) -> np.ndarray:
    clipped = scores.clip(1e-3, 1 - 1e-3)
    return np.log(clipped / (1 - clipped))


def apply_sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2


def calibrate_scores(scores: np.ndarray, class_ids: np.ndarray, is_correct: np.ndarray) -> np.ndarray:
    """Estimate how often a prediction of each one's class and score is correct, by Platt scaling.

    P(correct) = sigmoid(slope * logit(score) + intercept). Each class's parameters come from a logistic regression on
    its binned scores, regularized towards the identity. The Newton steps use an upper bound of the Hessian, so they
    cannot diverge.
    """
    class_count = class_ids.max(initial=0) + 1
    bins = class_ids * BIN_COUNT + (scores * BIN_COUNT).astype(int).clip(0, BIN_COUNT - 1)
    counts, correct_counts = (
        np.bincount(bins, weights, class_count * BIN_COUNT).reshape(class_count, BIN_COUNT)
        for weights in (None, is_correct)
    )
    features = np.column_stack([compute_logits((np.arange(BIN_COUNT) + 0.5) / BIN_COUNT), np.ones(BIN_COUNT)])
    hessians = np.einsum("cb,bi,bj->cij", counts / 4, features, features) + PRIOR_STRENGTH * np.eye(2)
    parameters = identity = np.tile([1.0, 0.0], (class_count, 1))
    # Fit both parameters, bound the slope, and fit the intercept again.
    for inverse_hessians in (np.linalg.inv(hessians), np.diag([0, 1]) / hessians[:, 1:, 1:]):
        for _ in range(ITERATION_COUNT):
            residuals = correct_counts - counts * apply_sigmoid(parameters @ features.T)
            gradients = residuals @ features - PRIOR_STRENGTH * (parameters - identity)
            parameters = parameters + np.matvec(inverse_hessians, gradients)
        parameters = np.maximum(parameters, [MIN_SLOPE, -np.inf])
    slopes, intercepts = parameters[class_ids].T
    return apply_sigmoid(slopes * compute_logits(scores) + intercepts)
