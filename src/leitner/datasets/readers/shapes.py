"""Constructors for the shapes that several formats have."""

import math

from leitner.datasets.geometry import compute_bounds, compute_corners
from leitner.datasets.records import Box, Points, Shape


def create_polygon_shape(name: str, polygon: Points, rotated: bool = False) -> Shape:
    """With fewer than three vertices, as from an empty mask, the shape has no area and is dropped later."""
    if len(polygon) % 2:
        raise ValueError(f"a polygon needs x, y pairs, found {len(polygon)} numbers")
    return Shape(name, compute_bounds(polygon), polygon, rotated) if len(polygon) >= 6 else Shape(name, (0, 0, 0, 0))


def create_box_shape(name: str, box: Box, degrees: float = 0) -> Shape:
    """A box that is rotated clockwise about its center by `degrees`."""
    if not degrees % 360:
        return Shape(name, box)
    return create_polygon_shape(name, compute_corners(box, math.radians(degrees)), rotated=True)
