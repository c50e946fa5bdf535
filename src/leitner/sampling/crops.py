"""How much of a canvas each object asks for, and which objects share one. Lengths are shares of the canvas's side."""

import numpy as np

CONTEXT = 3.0  # a crop's side, in sides of its object
MOST_MARGIN = 0.2  # a large object is its own context
LEAST_SIDE = 1 / 6  # at most 36 tiles: the assigner's memory grows with the objects on a canvas
BACKGROUND_AREA = 0.15


def crop_sizes(sizes: np.ndarray, scales: np.ndarray | float) -> np.ndarray:
    shown = sizes * np.reshape(scales, (-1, 1))
    return np.minimum(shown * CONTEXT, shown + MOST_MARGIN).clip(LEAST_SIDE, 1)


def crop_areas(sizes: np.ndarray, scales: np.ndarray | float) -> np.ndarray:
    width, height = crop_sizes(sizes, scales).T
    return width * height


def cut_into_canvases(areas: np.ndarray, count: int) -> np.ndarray:
    """Where each of `count` canvases ends in the list of crops, so that they hold about equal areas."""
    total = np.cumsum(areas, dtype=np.float64)
    return np.searchsorted(total - areas / 2, np.arange(1, count + 1) * (total[-1] / count), side="right")
