"""Ordering of a plan for a dataset that does not fit into the image pool."""

from collections.abc import Callable

import numpy as np


def create_window_sorter(
    image_count: int, window_size: int, rng: np.random.Generator
) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function from image indices to the permutation that brings the uses of each image close together.

    The images get one random order for all calls. Items follow that order, shuffled within a sliding window of
    `window_size` images, so a cache of a few windows decodes each image once. With `window_size=0` the order is kept.
    """
    if not window_size:
        return lambda images: np.arange(len(images))
    keys = rng.permutation(image_count)
    return lambda images: np.argsort(keys[images] + rng.random(len(images)) * window_size)
