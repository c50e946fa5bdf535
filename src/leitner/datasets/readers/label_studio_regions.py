"""The conversion of Label Studio regions, whose coordinates are percentages of the image size, to shapes."""

import math
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from leitner.datasets import geometry
from leitner.datasets.images import read_upright_size
from leitner.datasets.parsing import Number, parse_class_name
from leitner.datasets.readers.masks import trace_run_lengths, unpack_label_studio_counts
from leitner.datasets.readers.shapes import create_polygon_shape
from leitner.datasets.records import Sample, Shape, Size
from leitner.datasets.report import Report

MAX_PERCENTAGE = 150  # regions may extend somewhat beyond the image
LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "brushlabels", "labels", "choices")
GEOMETRY_KEYS = {"x", "points", "rle", "vertices", "imageDataURL", "sequence"}


class Region(Struct, rename={"radius_x": "radiusX", "radius_y": "radiusY"}):
    x: Number | None = None
    y: Number | None = None
    width: Number | None = None
    height: Number | None = None
    radius_x: Number | None = None
    radius_y: Number | None = None
    rotation: Number | None = None
    points: list[tuple[Number, Number]] | None = None
    rle: list[Annotated[int, msgspec.Meta(ge=0, le=255)]] | None = None
    original_width: Number | None = None
    original_height: Number | None = None


def add_regions(sample: Sample, values: list[dict[str, Any]], report: Report) -> list[Shape]:
    """Add one shape, in pixels, for each label of each region. Raises ValueError if a region is invalid.

    Returns the unrotated regions in their original unit.
    """
    unscaled_shapes = []
    for value in values:
        if GEOMETRY_KEYS.isdisjoint(value):  # a choice, text or relation that describes the whole image
            continue
        region = msgspec.convert(value, Region, strict=False)
        size = _get_image_size(region, sample)
        sample.size = sample.size or size
        if (shape := _convert_region(region, size, sample.size)) is None:
            report.count_dropped_objects(sample, "Label Studio's keypoints, vectors and bitmasks are not read")
            continue
        if region.rle is None and (
            unscaled := _convert_region(msgspec.structs.replace(region, rotation=0), size, (100, 100))
        ):
            if max(unscaled.box) > MAX_PERCENTAGE:
                raise ValueError(f"a region extends to {max(unscaled.box):g}, but must be in percentages, not pixels")
            unscaled_shapes.append(unscaled)
        labels = msgspec.convert(next(filter(None, map(value.get, LABEL_KEYS)), []), list[str | int] | str)
        report.count_dropped_objects(sample, "the region has no label", not labels)
        for label in [labels] if isinstance(labels, str) else labels:
            sample.shapes.append(msgspec.structs.replace(shape, name=parse_class_name(str(label), sample.location)))
    return unscaled_shapes


def _get_image_size(region: Region, sample: Sample) -> Size:
    size = region.original_width or 0, region.original_height or 0
    # Pre-annotations may state a placeholder size of 1x1.
    return size if min(size) > 1 else sample.size or read_upright_size(sample.image) or (100, 100)


def _convert_region(region: Region, mask_size: Size, image_size: Size) -> Shape | None:
    """An unnamed shape in an image of `image_size`, or None if the kind of region is not supported."""
    scale_x, scale_y = image_size[0] / 100, image_size[1] / 100
    if region.rle is not None:
        width, height = map(int, mask_size)
        polygon = trace_run_lengths(unpack_label_studio_counts(bytes(region.rle), width * height), width, height)
        scales = image_size[0] / width, image_size[1] / height
        return create_polygon_shape("", [value * scales[index % 2] for index, value in enumerate(polygon)])
    if region.points is not None:
        return create_polygon_shape("", [value for x, y in region.points for value in (x * scale_x, y * scale_y)])
    if region.x is None or region.y is None:
        return None
    # The anchor is the center of an ellipse and the top left corner of a rectangle. Rotation is about it, in pixels.
    anchor = left, top = region.x * scale_x, region.y * scale_y
    radians = math.radians((region.rotation or 0) % 360)
    if region.radius_x is not None and region.radius_y is not None:
        radii = region.radius_x * scale_x, region.radius_y * scale_y
        return create_polygon_shape("", geometry.approximate_ellipse(anchor, *radii, radians))
    if region.width is None or region.height is None:
        return None
    box = geometry.compute_bounds((left, top, left + region.width * scale_x, top + region.height * scale_y))
    if not radians:
        return Shape("", box)
    return create_polygon_shape(
        "", geometry.rotate_points(geometry.compute_corners(box), anchor, radians), rotated=True
    )
