"""Vectorized geometry on a ragged array of polygons."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leitner.sampling.statistics import spans, starts_of

MIN_HOMOGENEOUS_SCALE = 1e-3  # points behind the horizon of a perspective transform map far outside the sample


def transform_points(points: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Apply `matrices` (..., 3, 3) to `points` (..., 2)."""
    homogeneous = matrices[..., 0] * points[..., :1] + matrices[..., 1] * points[..., 1:] + matrices[..., 2]
    return homogeneous[..., :2] / np.maximum(homogeneous[..., 2:], MIN_HOMOGENEOUS_SCALE)


@dataclass(frozen=True)
class Polygons:
    points: np.ndarray  # (vertex count, 2), polygon after polygon
    counts: np.ndarray  # vertices per polygon; 0 for one that clipping removed

    @classmethod
    def from_boxes(cls, boxes: np.ndarray) -> Polygons:
        return cls(boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 2), np.full(len(boxes), 4))

    @classmethod
    def concatenate(cls, parts: Sequence[Polygons]) -> Polygons:
        return cls(np.concatenate([part.points for part in parts]), np.concatenate([part.counts for part in parts]))

    @cached_property
    def starts(self) -> np.ndarray:
        return starts_of(self.counts)

    def __getitem__(self, indices: np.ndarray) -> Polygons:
        counts = self.counts[indices]
        return Polygons(self.points[spans(self.starts[indices], counts)], counts)

    def repeat_per_vertex(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, self.counts, axis=0)

    def split(self) -> list[np.ndarray]:
        return np.split(self.points, self.starts[1:]) if len(self.counts) else []

    def transform(self, matrices: np.ndarray) -> Polygons:
        """Apply one 3x3 matrix per polygon."""
        return Polygons(transform_points(self.points, self.repeat_per_vertex(matrices)), self.counts)

    def get_bounds(self) -> np.ndarray:
        """Boxes as x1, y1, x2, y2; zeros for an empty polygon."""
        bounds, is_present = np.zeros((len(self.counts), 4), np.float32), self.counts > 0
        starts = self.starts[is_present]
        bounds[is_present, :2] = np.minimum.reduceat(self.points, starts)
        bounds[is_present, 2:] = np.maximum.reduceat(self.points, starts)
        return bounds

    def clip(self, rectangles: np.ndarray) -> Polygons:
        """Intersect each polygon with its rectangle (x1, y1, x2, y2), by the Sutherland-Hodgman algorithm."""
        polygons = self
        for edge, sign in enumerate((1, 1, -1, -1)):
            distances = sign * (polygons.points[:, edge % 2] - polygons.repeat_per_vertex(rectangles[:, edge]))
            if (distances < 0).any():
                polygons = polygons._clip_to_half_plane(distances)
        return polygons

    def _clip_to_half_plane(self, distances: np.ndarray) -> Polygons:
        """`distances` holds each vertex's signed distance from the boundary, positive inside."""
        successors, is_present = np.arange(1, len(distances) + 1), self.counts > 0
        successors[(self.starts + self.counts - 1)[is_present]] = self.starts[is_present]
        is_inside = distances >= 0
        is_crossing = is_inside != is_inside[successors]
        emitted_counts = is_inside.astype(np.int64) + is_crossing
        points = np.repeat(self.points, emitted_counts, axis=0)
        ends = np.cumsum(emitted_counts)
        first = np.flatnonzero(is_crossing)
        second = successors[first]
        fractions = (distances[first] / (distances[first] - distances[second]))[:, None]
        points[ends[first] - 1] = self.points[first] + fractions * (self.points[second] - self.points[first])
        totals = np.concatenate([[0], ends])
        return Polygons(points, totals[self.starts + self.counts] - totals[self.starts])
