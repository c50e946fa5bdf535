"""The geometry of a batch: which image each tile shows, at which scale and position.

A sample is a plane of tiles, with the origin at its center, and one homography from that plane to the output pixels.
Tiles are rectangles in rows, and those at the border extend outward. A whole image is one tile, a mosaic is four, and
a packed sample has one for each planned object.
"""

from dataclasses import dataclass, fields, replace

import numpy as np

from leitner.data.augmentation import Augmentation
from leitner.data.labels import LabelTable
from leitner.plan import Order
from leitner.sampling.crops import BACKGROUND_AREA, crop_sizes
from leitner.sampling.statistics import starts_of

PLANE_LIMIT = 2.0**14  # pixels from the origin to the outer edge of a border tile
UNSCALED_FRACTION = 0.25  # of the samples; stock only shifts these by whole pixels, which keeps them sharp
MIN_VISIBLE_SIDE = 0.9  # a tile's object is scaled down until this fraction of each of its sides fits


@dataclass(frozen=True)
class Tiles:
    samples: np.ndarray
    rows: np.ndarray  # the row of the tile within its sample, from the top
    images: np.ndarray
    rectangles: np.ndarray  # x1, y1, x2, y2 on the plane
    scales: np.ndarray  # plane coordinates = image coordinates * scale + offset
    offsets: np.ndarray


@dataclass(frozen=True)
class Layout:
    tiles: Tiles  # sorted by sample, row and left edge
    matrices: np.ndarray  # (sample count, 3, 3), from the plane to the output pixels
    is_mirrored: np.ndarray  # whether the sample is flipped horizontally

    def mirror(self) -> Layout:
        """The same samples, with each plane flipped horizontally about its origin."""
        return replace(self, matrices=self.matrices * (-1, 1, 1), is_mirrored=~self.is_mirrored)

    def flip(self, flips: np.ndarray, output_size: np.ndarray) -> Layout:
        """Flip the output where `flips` (sample count, 2) is set: horizontally, vertically."""
        reflections = np.tile(np.eye(3), (len(flips), 1, 1))
        reflections[:, [0, 1], [0, 1]] = 1 - 2 * flips
        reflections[:, :2, 2] = flips * output_size
        return Layout(self.tiles, reflections @ self.matrices, self.is_mirrored ^ flips[:, 0])


@dataclass(frozen=True)
class LayoutSampler:
    """Draws random layouts for outputs of `output_size` (width, height)."""

    labels: LabelTable
    augmentation: Augmentation
    output_size: np.ndarray
    rng: np.random.Generator

    def sample_layout(self, images: np.ndarray, partners: np.ndarray | None, orders: dict[int, Order]) -> Layout:
        """Sample `i` is packed if it is in `orders`, and otherwise shows `images[i]`.

        With `partners` (sample count, 3), those samples are mosaics with probability `augmentation.mosaic`.
        """
        count, augmentation = len(images), self.augmentation
        is_packed = np.zeros(count, bool)
        is_packed[list(orders)] = True
        is_mosaic = ~is_packed & (self.rng.random(count) < augmentation.mosaic * (partners is not None))
        can_skip_scaling = augmentation.min_scale <= 1 <= augmentation.max_scale
        is_unscaled = self.rng.random(count) < UNSCALED_FRACTION * can_skip_scaling
        parts = [self._get_whole_tiles(np.flatnonzero(~is_packed & ~is_mosaic), images)]
        if partners is not None and is_mosaic.any():
            parts.append(self._sample_mosaic_tiles(np.flatnonzero(is_mosaic), np.column_stack([images, partners])))
        if orders:
            parts.append(self._sample_packed_tiles(orders, is_unscaled))
        columns = [np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Tiles)]
        by_sample = np.argsort(columns[0], kind="stable")
        tiles = Tiles(*(column[by_sample] for column in columns))
        return Layout(tiles, self._sample_matrices(is_packed, is_unscaled), np.zeros(count, bool))

    def _sample_matrices(self, is_packed: np.ndarray, is_unscaled: np.ndarray) -> np.ndarray:
        """Translation @ shear @ rotation and scale @ perspective. Packed tiles have scales and offsets of their own."""
        augmentation, count = self.augmentation, len(is_packed)
        noise = self.rng.uniform(-1, 1, (count, 7))
        angles = np.radians(noise[:, 0] * augmentation.degrees)
        scales = np.where(is_packed, 1, self.rng.uniform(augmentation.min_scale, augmentation.max_scale, count))
        matrices, shears = np.tile(np.eye(3), (2, count, 1, 1))
        matrices[:, 0, 0] = matrices[:, 1, 1] = scales * np.cos(angles)
        matrices[:, 0, 1] = scales * np.sin(angles)
        matrices[:, 1, 0] = -matrices[:, 0, 1]
        matrices[:, 2, :2] = noise[:, 1:3] * augmentation.perspective
        shears[:, [0, 1], [1, 0]] = np.tan(np.radians(noise[:, 3:5] * augmentation.shear))
        matrices = np.where(is_unscaled[:, None, None], np.eye(3), shears @ matrices)
        shifts = noise[:, 5:] * augmentation.translate * ~is_packed[:, None]
        translations = np.round(self.output_size // 2 + shifts * self.output_size)
        matrices[:, :2] += translations[:, :, None] * matrices[:, 2:]
        return matrices

    def _get_whole_tiles(self, samples: np.ndarray, images: np.ndarray) -> Tiles:
        images, count = images[samples], len(samples)
        rectangles = np.tile(np.array([-1, -1, 1, 1]) * PLANE_LIMIT, (count, 1))
        offsets = -(self.labels.image_sizes[images] // 2)
        return Tiles(samples, np.zeros(count, int), images, rectangles, np.ones(count), offsets)

    def _sample_mosaic_tiles(self, samples: np.ndarray, images: np.ndarray) -> Tiles:
        """Four images that meet at a random point."""
        images, count = images[samples].ravel(), len(samples)
        centers = np.floor(self.rng.uniform(-0.5, 0.5, (count, 2)) * self.output_size).repeat(4, axis=0)
        is_after_center = np.tile([[False, False], [True, False], [False, True], [True, True]], (count, 1))
        first, last = np.where(is_after_center, centers, -PLANE_LIMIT), np.where(is_after_center, PLANE_LIMIT, centers)
        offsets = centers - ~is_after_center * self.labels.image_sizes[images]
        rows = is_after_center[:, 1].astype(int)
        return Tiles(samples.repeat(4), rows, images, np.hstack([first, last]), np.ones(4 * count), offsets)

    def _sample_packed_tiles(self, orders: dict[int, Order], is_unscaled: np.ndarray) -> Tiles:
        """One tile around each object of an order, and one around a random point of its background image."""
        labels, min_scale, max_scale = self.labels, self.augmentation.min_scale, self.augmentation.max_scale
        objects = np.concatenate([order.objects for order in orders.values()])
        backgrounds = {sample: order.background for sample, order in orders.items() if order.background >= 0}
        object_samples = np.repeat(list(orders), [len(order.objects) for order in orders.values()])
        samples = np.concatenate([object_samples, np.fromiter(backgrounds, int)])
        images = np.concatenate([labels.find_images(objects), np.fromiter(backgrounds.values(), int)])
        image_sizes = labels.image_sizes[images]
        points = self.rng.random((len(backgrounds), 2)) * image_sizes[len(objects) :]
        boxes = np.concatenate([labels.boxes[objects], np.tile(points, 2)])
        zooms = np.concatenate([*(order.zooms for order in orders.values()), self.rng.random(len(backgrounds))])
        scales = np.where(is_unscaled[samples], 1, min_scale + zooms * (max_scale - min_scale))
        sizes = np.full((len(samples), 2), BACKGROUND_AREA**0.5)
        sizes[: len(objects)] = crop_sizes(labels.annotations.sizes[objects], scales[: len(objects)])

        order, rows, unit_rectangles = partition_unit_squares(samples, sizes, self.rng)
        samples, images, image_sizes, boxes, scales = (x[order] for x in (samples, images, image_sizes, boxes, scales))
        rectangles = np.round(unit_rectangles * np.tile(self.output_size, 2)) - np.tile(self.output_size // 2, 2)
        tile_sizes = rectangles[:, 2:] - rectangles[:, :2]
        covering_scales = (tile_sizes / image_sizes).max(1) * ~is_unscaled[samples]
        fitting_scales = (tile_sizes / np.maximum(boxes[:, 2:] - boxes[:, :2], 1e-3)).min(1) / MIN_VISIBLE_SIDE
        scales = np.minimum(np.maximum(scales, covering_scales), fitting_scales).clip(min_scale, max_scale)
        # A random shift that keeps the object inside the tile, limited so that the image covers as much as it can.
        lowest, highest = -boxes[:, :2] * scales[:, None], tile_sizes - boxes[:, 2:] * scales[:, None]
        shifts = lowest + self.rng.random(lowest.shape) * (highest - lowest)
        slack = tile_sizes - image_sizes * scales[:, None]
        offsets = rectangles[:, :2] + np.round(shifts.clip(np.minimum(slack, 0), np.maximum(slack, 0)))
        is_border = np.isclose(unit_rectangles, (0, 0, 1, 1))
        rectangles = np.where(is_border, np.array([-1, -1, 1, 1]) * PLANE_LIMIT, rectangles)
        return Tiles(samples, rows, images, rectangles, scales, offsets)


def _get_intervals(groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Split [0, 1] among the members of each group in proportion to `weights`. `groups` is sorted, without gaps."""
    totals = np.bincount(groups, weights)
    edges = np.concatenate([[0], np.cumsum(weights / totals[groups])])
    return np.column_stack([edges[:-1], edges[1:]]) - groups[:, None]


def partition_unit_squares(
    samples: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cover each sample's unit square with rows of tiles whose areas are proportional to those of `sizes`.

    Tiles of similar height share a row, which approximately preserves their aspect ratios.

    Returns:
        The permutation that sorts the tiles by sample, row and left edge; then their rows and rectangles in that order.
    """
    groups = np.unique(samples, return_inverse=True)[1]
    directions = rng.choice([-1, 1], groups.max() + 1)
    order = np.lexsort((sizes[:, 1] * directions[groups], groups))
    groups, widths, areas = groups[order], sizes[order, 0], sizes[order].prod(1)
    row_counts = np.maximum(np.round(np.bincount(groups, widths) / np.sqrt(np.bincount(groups, areas))), 1)
    row_keys = starts_of(row_counts)[groups] + np.floor(_get_intervals(groups, widths).mean(1) * row_counts[groups])
    _, first_tiles, rows = np.unique(row_keys, return_index=True, return_inverse=True)
    shuffle = np.lexsort((rng.random(len(rows)), rows))
    order, areas = order[shuffle], areas[shuffle]
    row_groups = groups[first_tiles]
    left, right = _get_intervals(rows, areas).T
    top, bottom = _get_intervals(row_groups, np.bincount(rows, areas))[rows].T
    return order, rows - np.searchsorted(row_groups, groups), np.column_stack([left, top, right, bottom])
