"""Rasterization of polygons, at full resolution and then subsampled, as stock's are."""

from collections.abc import Sequence

import cv2
import numpy as np


def rasterize_polygons(polygons: Sequence[np.ndarray], output_size: np.ndarray, ratio: int = 1) -> np.ndarray:
    """A map with `i + 1` inside polygon `i`, downsampled by `ratio`. A smaller polygon covers a larger one."""
    width, height = output_size
    index_map = np.zeros((height, width), np.uint8 if len(polygons) < 256 else np.int32)
    vertices = [polygon.astype(np.int32) for polygon in polygons]
    for index in sorted(range(len(vertices)), key=lambda index: -cv2.contourArea(vertices[index])):
        cv2.fillPoly(index_map, [vertices[index]], index + 1)
    # With an even ratio a cell's center lies between pixels. As in stock's bilinear resize, either side counts.
    first, second = (index_map[start::ratio, start::ratio] for start in ((ratio - 1) // 2, ratio // 2))
    rows, columns = slice(height // ratio), slice(width // ratio)
    return np.maximum(first[rows, columns], second[rows, columns])
