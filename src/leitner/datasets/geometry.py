"""Plane geometry on flat lists of coordinates."""

import math
from itertools import combinations

import numpy as np
lazy import cv2

from leitner.datasets.records import Box, Points

Corner = tuple[float, float]
ELLIPSE_VERTEX_COUNT = 64
BRIDGE_CANDIDATES = 200  # per ring: keeps the search for the nearest pair small on the longest outlines


def compute_bounds(points: Points) -> Box:
    xs, ys = points[0::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def compute_corners(box: Box, radians: float = 0.0) -> Points:
    """The corners of `box`, rotated about its center."""
    left, top, right, bottom = box
    corners = left, top, right, top, right, bottom, left, bottom
    return rotate_points(corners, ((left + right) / 2, (top + bottom) / 2), radians) if radians else corners


def rotate_points(points: Points, pivot: Corner, radians: float) -> Points:
    """Rotate `points` about `pivot`, clockwise in image coordinates."""
    origin, rotation = complex(*pivot), complex(math.cos(radians), math.sin(radians))
    rotated = [origin + (complex(x, y) - origin) * rotation for x, y in _pairs(points)]
    return _flat([(point.real, point.imag) for point in rotated])


def approximate_ellipse(center: Corner, radius_x: float, radius_y: float, radians: float = 0.0) -> Points:
    """A polygon inscribed in the ellipse. Its bounds are within 0.13% of the ellipse's."""
    angles = [2 * math.pi * index / ELLIPSE_VERTEX_COUNT for index in range(ELLIPSE_VERTEX_COUNT)]
    ring = [(center[0] + radius_x * math.cos(angle), center[1] + radius_y * math.sin(angle)) for angle in angles]
    return rotate_points(_flat(ring), center, radians)


def compute_area(points: Points) -> float:
    ring = _pairs(points)
    return abs(sum(ax * by - bx * ay for (ax, ay), (bx, by) in zip(ring, ring[1:] + ring[:1], strict=True))) / 2


def clip_polygon(points: Points, window: Box) -> Points:
    """The part of a polygon that lies in a window (Sutherland and Hodgman); empty if there is none."""
    ring = _pairs(points)
    for axis, edge, sign in ((0, window[0], 1), (1, window[1], 1), (0, window[2], -1), (1, window[3], -1)):
        kept: list[Corner] = []
        for a, b in zip(ring[-1:] + ring[:-1], ring, strict=True):
            depth_a, depth_b = sign * (a[axis] - edge), sign * (b[axis] - edge)
            if depth_a * depth_b < 0:
                along = a[1 - axis] + (b[1 - axis] - a[1 - axis]) * depth_a / (depth_a - depth_b)
                kept.append((along, edge) if axis else (edge, along))
            if depth_b >= 0:
                kept.append(b)
        ring = kept
    return _flat(ring)


def four_corners(clipped: Points) -> Points:
    """The largest quadrilateral on the corners of a clipped box.

    Its sides stay on the box's own, so the angle survives, which it would not if corners were clamped to the edge.
    """
    ring = _pairs(clipped)
    return max(
        (_flat(list(four)) for four in combinations(ring, 4)), key=compute_area, default=_flat((ring + ring[-1:])[:4])
    )


def enclosing_rectangle(points: Points) -> Points:
    rectangle = cv2.minAreaRect(np.array(points, np.float32).reshape(-1, 2))
    return tuple(cv2.boxPoints(rectangle).ravel().tolist())


def join_rings(rings: list[Points]) -> Points:
    """One outline for an object of several parts or with holes, as YOLO needs: rings meet by bridges of no width."""
    if len(rings) < 2:
        return rings[0] if rings else ()
    whole = list(rings[0])
    for ring in rings[1:]:
        i, j = _nearest(whole, ring)
        whole[i:i] = [*whole[i : i + 2], *ring[j:], *ring[: j + 2]]
    return tuple(whole)


def _nearest(first: Points, second: Points) -> tuple[int, int]:
    """Where in each ring the two closest points start."""
    step_a, step_b = (2 * (len(ring) // (2 * BRIDGE_CANDIDATES) + 1) for ring in (first, second))
    dx = np.subtract.outer(first[0::step_a], second[0::step_b])
    dy = np.subtract.outer(first[1::step_a], second[1::step_b])
    i, j = divmod(int((dx * dx + dy * dy).argmin()), dx.shape[1])
    return i * step_a, j * step_b


def _pairs(points: Points) -> list[Corner]:
    return list(zip(points[0::2], points[1::2], strict=True))


def _flat(ring: list[Corner]) -> Points:
    return tuple(value for corner in ring for value in corner)
