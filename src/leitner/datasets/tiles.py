"""The division of a large image and its objects into overlapping tiles."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from leitner.datasets import fitting, geometry
from leitner.datasets.frames import transform_shape
from leitner.datasets.rasters import Window, decode_raster
from leitner.datasets.records import Box, Sample, Shape
from leitner.datasets.report import Report
from leitner.utils.errors import LeitnerError

MIN_VISIBLE_FRACTION = 0.7  # of an object, for a tile to carry its label; as in DOTA's development kit
MIN_TILE_SIZE = 32


class Tiling(NamedTuple):
    tile_size: int
    overlap: int


class Tile(NamedTuple):
    window: Window
    shapes: list[Shape]
    suffix: str
    content: bytes


def create_tiling(tile_size: int, overlap: int | None) -> Tiling | None:
    if not tile_size:
        return None
    overlap = tile_size * 200 // 1024 if overlap is None else overlap
    if tile_size < MIN_TILE_SIZE or overlap > 0.9 * tile_size:
        raise LeitnerError(
            f"Cannot use tile={tile_size} overlap={overlap}: tiles need {MIN_TILE_SIZE} pixels and at most 90% overlap."
        )
    return Tiling(tile_size, overlap)


def compute_windows(width: int, height: int, tiling: Tiling) -> list[Window]:
    """Windows that cover the image. The last of each row and column is aligned with the image's edge."""

    def compute_spans(length: int) -> list[tuple[int, int]]:
        last_start = max(length - tiling.tile_size, 0)
        starts = (*range(0, last_start, tiling.tile_size - tiling.overlap), last_start)
        return [(start, min(start + tiling.tile_size, length)) for start in starts]

    return [(left, top, right, bottom) for top, bottom in compute_spans(height) for left, right in compute_spans(width)]


def generate_tiles(sample: Sample, tiling: Tiling, report: Report) -> Iterator[Tile]:
    raster = decode_raster(sample.image)
    if raster is None or raster.pages[0].shape[1::-1] != sample.size:
        report.count_event("images left out: not a readable image", sample.image)
        return
    height, width = raster.pages[0].shape[:2]
    windows = compute_windows(width, height, tiling)
    report.count_event(
        f"images cut into tiles of {tiling.tile_size} pixels that overlap by {tiling.overlap}", sample.image
    )
    assigned, occupied = _assign_shapes(sample, windows, report)
    for index, (window, shapes) in enumerate(zip(windows, assigned, strict=True)):
        if not shapes and (sample.dropped_count or index in occupied):
            report.count_event("tiles left out: no label, but not background either", sample.image)
            continue
        translated = [_translate_shape(shape, -window[0], -window[1]) for shape in shapes]
        yield Tile(window, translated, raster.tile_suffix, raster.encode_tile(window))


def _assign_shapes(sample: Sample, windows: list[Window], report: Report) -> tuple[list[list[Shape]], set[int]]:
    """The shapes of each window, and the indices of the windows that contain any part of an object.

    A shape that reaches MIN_VISIBLE_FRACTION in no window is assigned to the window that contains most of it.
    """
    assigned: list[list[Shape]] = [[] for _ in windows]
    occupied: set[int] = set()
    lefts, tops, rights, bottoms = np.array(windows).T
    location = sample.location
    for shape in sample.shapes:
        left, top, right, bottom = shape.box
        overlapping = np.flatnonzero((lefts < right) & (rights > left) & (tops < bottom) & (bottoms > top)).tolist()
        fractions = {index: _compute_visible_fraction(shape, windows[index]) for index in overlapping}
        selected = [index for index in overlapping if fractions[index] >= MIN_VISIBLE_FRACTION]
        if not selected:
            selected = [max(overlapping, key=fractions.__getitem__)]
            report.count_event("objects too large for a tile, kept in the one that shows most of them", location)
        label_count = 0
        for index in selected:
            is_whole = fractions[index] == 1
            if part := shape if is_whole and not shape.keypoints else fitting.clip_shape(shape, windows[index]):
                assigned[index].append(part)
                label_count += 1
                report.count_event("objects clipped: partly outside a tile", location, not is_whole)
        containing = [index for index in overlapping if fractions[index] > 0]
        occupied.update(containing)
        description = f"parts of objects left unlabelled: a tile shows under {MIN_VISIBLE_FRACTION:.0%}"
        report.count_event(description, location, max(len(containing) - label_count, 0))
        report.count_event("objects repeated where tiles overlap", location, max(label_count - 1, 0))
    return assigned, occupied


def _compute_visible_fraction(shape: Shape, window: Box) -> float:
    left, top, right, bottom = shape.box
    if left >= window[0] and top >= window[1] and right <= window[2] and bottom <= window[3]:
        return 1
    polygon = shape.polygon if geometry.compute_area(shape.polygon) else geometry.compute_corners(shape.box)
    return geometry.compute_area(geometry.clip_polygon(polygon, window)) / geometry.compute_area(polygon)


def _translate_shape(shape: Shape, offset_x: int, offset_y: int) -> Shape:
    return transform_shape(shape, lambda x, y: (x + offset_x, y + offset_y))
