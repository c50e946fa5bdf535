"""CVAT for images XML: boxes, rotated boxes, polygons, ellipses and masks."""

import math
import re

from leitner.datasets.finder import ImageFinder
from leitner.datasets.geometry import approximate_ellipse, compute_bounds
from leitner.datasets.images import read_upright_size
from leitner.datasets.naming import infer_split
from leitner.datasets.options import Options
from leitner.datasets.parsing import Element, locate_errors, parse_class_name, parse_number, parse_numbers, read_xml
from leitner.datasets.readers.masks import trace_run_lengths
from leitner.datasets.readers.shapes import create_box_shape, create_polygon_shape
from leitner.datasets.records import Dataset, Points, Sample, Shape, collect_class_names
from leitner.datasets.report import Report, track_progress
from leitner.utils.errors import LeitnerError

SIGNATURE = re.compile(rb"<annotations[\s>]")
PATH_PATTERN = r"/annotations\.xml$"
LIMIT_MIB = 1024


def read_dataset(files: list[str], finder: ImageFinder, options: Options, report: Report) -> Dataset:
    samples = []
    declared_names = []
    for file in files:
        root = read_xml(file, "annotations", LIMIT_MIB)
        if root.find("track") is not None:
            raise LeitnerError(f"{file}: contains video tracks. Export it as 'CVAT for images'.")
        declared_names += [parse_class_name(name.text, file) for name in root.iterfind("meta//label/name")]
        file_split = infer_split(finder.source.get_relative_path(file))
        for element in track_progress(root.findall("image"), "Reading labels"):
            name = element.get("name", "")
            split = infer_split(element.get("subset", "")) or file_split
            if image := finder.find_by_name(name, file, split):
                sample = Sample(image, file, [], split=split)
                with locate_errors(location := f"{file}, image {name}"):
                    _add_shapes(sample, element, location, report)
                samples.append(sample)
    return Dataset(samples, list(dict.fromkeys(declared_names + collect_class_names(samples))))


def _add_shapes(sample: Sample, image_element: Element, location: str, report: Report) -> None:
    width, height = (parse_number(image_element.get(key, "0"), key, location) for key in ("width", "height"))
    sample.size = width, height
    for element in image_element:
        if element.tag in ("box", "polygon", "ellipse", "mask"):
            sample.shapes.append(_parse_shape(element, sample, location))
        elif element.tag == "tag":
            report.count_event("image tags dropped", location)
        else:
            report.count_dropped_objects(sample, f"CVAT's <{element.tag}> is not read")


def _parse_shape(element: Element, sample: Sample, location: str) -> Shape:
    name = parse_class_name(element.get("label"), location)
    degrees = parse_number(element.get("rotation", "0"), "rotation", location)
    if element.tag == "box":
        return create_box_shape(name, compute_bounds(_parse_attributes(element, "xtl ytl xbr ybr", location)), degrees)
    if element.tag == "ellipse":
        x, y, radius_x, radius_y = _parse_attributes(element, "cx cy rx ry", location)
        return create_polygon_shape(name, approximate_ellipse((x, y), radius_x, radius_y, math.radians(degrees)))
    if element.tag == "mask":
        return create_polygon_shape(name, _parse_mask(element, sample, location))
    coordinates = re.split("[,;]", element.get("points", ""))
    return create_polygon_shape(name, parse_numbers(coordinates, "a polygon coordinate", location))


def _parse_mask(element: Element, sample: Sample, location: str) -> Points:
    """The `rle` attribute covers the mask's bounding box, in row-major order."""
    left, top, width, height = _parse_attributes(element, "left top width height", location)
    image_size = sample.size if sample.size and min(sample.size) >= 1 else read_upright_size(sample.image)
    if image_size and (width > 2 * image_size[0] or height > 2 * image_size[1]):
        raise ValueError(
            f"a mask cannot be {width:g}x{height:g} pixels in an image of {image_size[0]:g}x{image_size[1]:g}"
        )
    counts = [int(count) for count in parse_numbers(element.get("rle", "").split(","), "a run length", location)]
    if sum(counts) == (width + 1) * (height + 1):  # the sides are stated as right - left and bottom - top
        width, height = width + 1, height + 1
    polygon = trace_run_lengths(counts, int(width), int(height))
    return [value + (top if index % 2 else left) for index, value in enumerate(polygon)]


def _parse_attributes(element: Element, keys: str, location: str) -> list[float]:
    return [parse_number(element.get(key), key, location) for key in keys.split()]
