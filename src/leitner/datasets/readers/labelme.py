"""LabelMe JSON, one file per image, including the rotated boxes of X-AnyLabeling."""

import base64
import math
import re

import msgspec
from msgspec import Raw, Struct

from leitner.datasets import geometry
from leitner.datasets.finder import NOT_FOUND, ImageFinder
from leitner.datasets.options import Options
from leitner.datasets.parsing import Number, locate_errors, parse_class_name, read_head, read_json
from leitner.datasets.readers.masks import decode_png_mask, trace_mask
from leitner.datasets.readers.shapes import create_polygon_shape
from leitner.datasets.records import Dataset, Sample, Shape, collect_class_names
from leitner.datasets.report import Report, track_progress

SIGNATURE = re.compile(rb'"(shapes"\s*:\s*\[|imagePath"\s*:|imageData"\s*:)')
PATH_PATTERN = None
LIMIT_MIB = 256  # a file may embed its image
POINT_COUNTS = {
    "rectangle": (2, 4),
    "rotation": (4,),
    "oriented_rectangle": (4,),
    "circle": (2,),
    "mask": (2,),
}


class Region(Struct):
    label: str | int | None
    points: list[tuple[Number, Number]]
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: str | None = None
    difficult: bool | None = None


class Document(Struct, rename="camel"):
    shapes: list[Region]
    image_path: str | None = None
    image_data: Raw = Raw(b"null")
    image_width: Number | None = None
    image_height: Number | None = None


def read_dataset(files: list[str], finder: ImageFinder, options: Options, report: Report) -> Dataset:
    samples = []
    for file in track_progress(files, "Reading labels"):
        if not finder.find_by_label_file(file, is_optional=True) and not SIGNATURE.search(read_head(file, 65536)):
            report.count_event("JSON files not read: no LabelMe content and no image of that name", file)
            continue
        document = read_json(file, Document, "LabelMe JSON", LIMIT_MIB)
        if image := _find_image(document, file, finder):
            sample = Sample(image, file, [], (document.image_width or 0, document.image_height or 0))
            _add_shapes(sample, document.shapes, report)
            samples.append(sample)
    return Dataset(samples, collect_class_names(samples))


def _find_image(document: Document, file: str, finder: ImageFinder) -> str | None:
    if image := finder.find_by_label_file(file, document.image_path or "", is_optional=True):
        return image
    with locate_errors(f"{file}: imageData"):
        if encoded := msgspec.json.decode(document.image_data, type=str | None):
            return finder.store_embedded_image(file, base64.b64decode(encoded))
    finder.report.count_event(NOT_FOUND, file)
    return None


def _add_shapes(sample: Sample, regions: list[Region], report: Report) -> None:
    groups: dict[tuple[str, int | str], int] = {}  # (class name, group_id) -> index in sample.shapes
    for index, region in enumerate(regions):
        location = f"{sample.label_file}, shapes[{index}]"
        name = parse_class_name(None if region.label is None else str(region.label), location)
        shape_type = region.shape_type or "polygon"
        if name == "_background_":
            report.count_event("regions dropped: _background_", sample.label_file)
        elif name == "__ignore__":
            report.count_dropped_objects(sample, "labelled __ignore__")
        elif shape_type != "polygon" and shape_type not in POINT_COUNTS:
            report.count_dropped_objects(sample, f"LabelMe's shape_type {shape_type[:40]} is not read")
        else:
            with locate_errors(location):
                shape = _convert_region(region, name, shape_type)
            shape.difficult = bool(region.difficult)
            # Polygons with the same label and group_id are the parts of one object.
            if region.group_id is not None and shape.polygon and not shape.rotated:
                first_index = groups.setdefault((name, region.group_id), len(sample.shapes))
                if first_index < len(sample.shapes):
                    first = sample.shapes[first_index]
                    first.polygon = geometry.join_rings([first.polygon, shape.polygon])
                    first.box = geometry.compute_bounds(first.polygon)
                    continue
            sample.shapes.append(shape)


def _convert_region(region: Region, name: str, shape_type: str) -> Shape:
    points = region.points
    if len(points) not in (expected_counts := POINT_COUNTS.get(shape_type, (len(points),))):
        raise ValueError(f"shape_type {shape_type} needs {expected_counts[0]} points, found {len(points)}")
    coordinates = [value for point in points for value in point]
    if shape_type == "rectangle":
        return Shape(name, geometry.compute_bounds(coordinates))
    if shape_type == "circle":
        radius = math.dist(*points)
        return create_polygon_shape(name, geometry.approximate_ellipse(points[0], radius, radius))
    if shape_type == "mask":  # the mask covers the box that `points` spans
        left, top, _, _ = geometry.compute_bounds(coordinates)
        return create_polygon_shape(name, trace_mask(decode_png_mask(region.mask or ""), (int(left), int(top))))
    return create_polygon_shape(name, coordinates, rotated=shape_type != "polygon")
