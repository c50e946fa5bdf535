"""The sampling weights of objects and images. Only ranks count, so no threshold depends on the data."""

import numpy as np

from leitner.sampling.statistics import AnnotationIndex, SampleStatistics, ranks

MIN_WEIGHT, MAX_WEIGHT = 0.6, 1.4  # of the best and the worst score
STREAK_DECAY, MAX_STREAK = 0.9, 4  # each consecutive epoch with a good score lowers the weight by this factor
# An object counts as label noise if, after this many epochs, it scores below this fraction of its class's mean.
LABEL_NOISE_EPOCHS, LABEL_NOISE_FRACTION = 5, 0.2
RARE_CLASS_FRACTION, MAX_RARITY_WEIGHT = 0.5, 3.0  # a class is rare below this fraction of the mean class size


def get_rank_weights(scores: np.ndarray) -> np.ndarray:
    return MAX_WEIGHT - (MAX_WEIGHT - MIN_WEIGHT) * ranks(scores)


def get_object_weights(statistics: SampleStatistics, annotations: AnnotationIndex) -> np.ndarray:
    decay = (STREAK_DECAY ** np.minimum(np.arange(256), MAX_STREAK)).astype(np.float32)
    weights = get_rank_weights(statistics.quality) * decay[statistics.streak]

    class_sizes = np.bincount(annotations.labels)
    class_scores = np.bincount(annotations.labels, np.fmax(statistics.quality, 0)) / np.maximum(class_sizes, 1)
    thresholds = (LABEL_NOISE_FRACTION * class_scores).astype(np.float32)
    label_noise_mask = (statistics.views >= LABEL_NOISE_EPOCHS) & (statistics.quality < thresholds[annotations.labels])
    weights[label_noise_mask] = MIN_WEIGHT

    rare_size = RARE_CLASS_FRACTION * class_sizes[class_sizes > 0].mean()
    rarity = np.sqrt(rare_size / np.maximum(class_sizes, 1)).clip(1, MAX_RARITY_WEIGHT).astype(np.float32)
    return weights * rarity[annotations.labels]


def get_staleness(last_epochs: np.ndarray, epoch: int) -> np.ndarray:
    """The epochs since the last use, at least 1. As a factor of the weight, it prevents starvation."""
    return np.maximum(epoch - last_epochs, 1).astype(np.float32)


def draw_systematically(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` indices in random order, each as often as its weight says, to within one."""
    cumulative = np.cumsum(weights, dtype=np.float64)
    marks = (np.arange(count) + rng.random()) * (cumulative[-1] / count)
    return rng.permutation(np.searchsorted(cumulative, marks, side="right").clip(max=len(weights) - 1))
