"""Projection of labels through a layout. It runs on the host, so the target count is known without a device sync."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from leitner.data.augmentation import Augmentation
from leitner.data.labels import LabelTable
from leitner.data.layout import Layout
from leitner.data.polygons import Polygons, transform_points
from leitner.detection.overlap import box_area
from leitner.sampling.statistics import spans

# Stock's thresholds for keeping a clipped label: pixels per side, and fractions of the unclipped box's area.
MIN_SIDE = 2
MIN_BOX_VISIBILITY, MIN_POLYGON_VISIBILITY = 0.1, 0.01


@dataclass(frozen=True)
class Targets:
    """One row per object, in output pixels."""

    samples: np.ndarray
    objects: np.ndarray  # rows of the label table
    classes: np.ndarray
    polygons: Polygons
    full_areas: np.ndarray  # of the bounding box before clipping
    keypoints: np.ndarray  # (count, keypoint count, 3); the keypoint count is 0 outside the pose task
    angles: np.ndarray  # zeros outside the oriented task

    @classmethod
    def concatenate(cls, parts: Sequence[Targets]) -> Targets:
        """The rows of all `parts`, sorted by sample."""
        columns = {field.name: [getattr(part, field.name) for part in parts] for field in fields(cls)}
        polygons = Polygons.concatenate(columns.pop("polygons"))
        joined = cls(polygons=polygons, **{name: np.concatenate(column) for name, column in columns.items()})
        return joined[np.argsort(joined.samples, kind="stable")]

    def __getitem__(self, indices: np.ndarray) -> Targets:
        return Targets(*(getattr(self, field.name)[indices] for field in fields(self)))

    def get_visibility(self) -> np.ndarray:
        """The fraction of each bounding box that clipping has left; 0 if a side is at most `MIN_SIDE`."""
        boxes = self.polygons.get_bounds()
        is_thick = (boxes[:, 2:] - boxes[:, :2] > MIN_SIDE).all(1)
        return is_thick * box_area(boxes) / np.maximum(self.full_areas, 1e-9)

    def crop(self, rectangles: np.ndarray, has_polygons: bool) -> Targets:
        """Clip each target to its rectangle, and drop those below stock's visibility threshold."""
        keypoints = _hide_outside(self.keypoints, rectangles)
        cropped = replace(self, polygons=self.polygons.clip(rectangles), keypoints=keypoints)
        return cropped[cropped.get_visibility() > (MIN_POLYGON_VISIBILITY if has_polygons else MIN_BOX_VISIBILITY)]

    def get_oriented_boxes(self) -> np.ndarray:
        """Center, width, height and angle, in stock's convention: width >= height, angle in [-pi/4, 3pi/4)."""
        directions = np.exp(1j * self.angles)
        aligned = (self.polygons.points @ (1, 1j)) / self.polygons.repeat_per_vertex(directions)
        bounds = Polygons(np.column_stack([aligned.real, aligned.imag]), self.polygons.counts).get_bounds()
        centers = (bounds @ (0.5, 0.5j, 0.5, 0.5j)) * directions
        sizes = bounds[:, 2:] - bounds[:, :2]
        angles = self.angles + (sizes[:, 0] < sizes[:, 1]) * np.pi / 2
        angles = (angles + np.pi / 4) % np.pi - np.pi / 4
        return np.column_stack([centers.real, centers.imag, sizes.max(1), sizes.min(1), angles])


def _hide_outside(keypoints: np.ndarray, rectangles: np.ndarray) -> np.ndarray:
    clipped = keypoints[..., :2].clip(rectangles[:, None, :2], rectangles[:, None, 2:])
    return np.dstack([clipped, keypoints[..., 2] * (clipped == keypoints[..., :2]).all(2)])


def project_targets(labels: LabelTable, layout: Layout, augmentation: Augmentation, output_size: np.ndarray) -> Targets:
    """Every object that is visible in a tile of `layout`, sorted by sample."""
    tiles, annotations = layout.tiles, labels.annotations
    # Each tile's rectangle in the pixels of its own image.
    windows = (tiles.rectangles - np.tile(tiles.offsets, 2)) / tiles.scales[:, None]
    to_plane = np.tile(np.eye(3), (len(windows), 1, 1))
    to_plane[:, 0, 0] = to_plane[:, 1, 1] = tiles.scales
    to_plane[:, :2, 2] = tiles.offsets
    matrices = (layout.matrices[tiles.samples] @ to_plane).astype(np.float32)

    counts = annotations.counts[tiles.images]
    objects, tile_indices = spans(annotations.starts[tiles.images], counts), np.arange(len(counts)).repeat(counts)
    boxes, windows = labels.boxes[objects], windows[tile_indices]
    overlaps_tile = ((boxes[:, :2] < windows[:, 2:]) & (boxes[:, 2:] > windows[:, :2])).all(1)
    objects, tile_indices, windows = objects[overlaps_tile], tile_indices[overlaps_tile], windows[overlaps_tile]
    samples, matrices, polygons = tiles.samples[tile_indices], matrices[tile_indices], labels.polygons[objects]

    classes = annotations.labels[objects]
    if augmentation.flipped_classes:
        classes = np.where(layout.is_mirrored[samples], np.take(augmentation.flipped_classes, classes), classes)
    keypoints, angles = np.zeros((len(objects), 0, 3)), np.zeros(len(objects))
    if labels.keypoints is not None:
        keypoints = _hide_outside(labels.keypoints[objects], windows)
        keypoints[..., :2] = transform_points(keypoints[..., :2], matrices[:, None])
        if augmentation.flipped_keypoints:
            is_reflected = (np.linalg.det(layout.matrices) < 0)[samples]
            keypoints[is_reflected] = keypoints[is_reflected][:, augmentation.flipped_keypoints]
    if labels.angles is not None:
        centers = labels.boxes[objects].reshape(-1, 2, 2).mean(1)
        tips = centers + 10 * np.column_stack([np.cos(labels.angles[objects]), np.sin(labels.angles[objects])])
        angles = np.angle((transform_points(tips, matrices) - transform_points(centers, matrices)) @ (1, 1j))

    full_areas = box_area(polygons.transform(matrices).get_bounds())
    clipped = polygons.clip(windows).transform(matrices)
    targets = Targets(samples, objects, classes, clipped, full_areas, keypoints, angles)
    return targets.crop(np.tile([0, 0, *output_size], (len(objects), 1)), labels.has_polygons)
