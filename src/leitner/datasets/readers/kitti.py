"""KITTI object labels: a class name, truncation, occlusion, alpha, the 2D box, seven 3D values, optionally a score."""

import math
import re

from leitner.datasets.finder import ImageFinder
from leitner.datasets.options import Options
from leitner.datasets.parsing import parse_class_name, parse_numbers, read_lines
from leitner.datasets.records import Dataset, Sample, Shape, collect_class_names
from leitner.datasets.report import Report, track_progress
from leitner.utils.errors import LeitnerError

# A name that is not numeric and 14 or more numbers; or a numeric name, followed by a plausible occlusion level.
SIGNATURE = re.compile(
    rb"^(?![ \t]*\S+:[ \t])(?=[^\n]*([^-+.\d\seE]|\b[eE]))[^\n]*?([ \t]+[-+.\deE]++){14}[ \t]*(\r|$)"
    rb"|^\d+[ \t]+[-.\d]+[ \t]+-?\d([ \t]+[-+.\deE]++){12,13}[ \t]*(\r|$)",
    re.M,
)
PATH_PATTERN = r"/label_2/"
CLASS_ORDER = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc")
VALUE_COUNT = 14
NUMBER = re.compile(r"[-+]?\.?\d[\d.,]*([eE][-+]?\d+)?|nan|-?inf")
MAX_OBJECT_HEIGHT_M = 20


def read_dataset(files: list[str], finder: ImageFinder, options: Options, report: Report) -> Dataset:
    samples = []
    for file in track_progress(files, "Reading labels"):
        if image := finder.find_by_label_file(file):
            shapes = [_parse_shape(line, location) for location, line in read_lines(file)]
            objects = [shape for shape in shapes if shape.name.lower() != "dontcare"]
            report.count_event("regions dropped: DontCare", file, len(shapes) - len(objects))
            samples.append(Sample(image, file, objects, dropped_count=len(shapes) - len(objects)))
    return Dataset(samples, collect_class_names(samples, CLASS_ORDER))


def _parse_shape(line: str, location: str) -> Shape:
    fields = line.split()
    start = _find_first_value(fields, location)
    left, top, right, bottom = parse_numbers(fields[start + 3 : start + 7], "a box coordinate", location)
    return Shape(parse_class_name(" ".join(fields[:start]), location), (left, top, right, bottom))


def _find_first_value(fields: list[str], location: str) -> int:
    """The index of the truncation value.

    In `zone 1 0.00 0 ...`, 15 numbers follow `zone`: either the name ends in a number or the line ends in a score.
    The reading with fewer values outside KITTI's ranges applies.
    """
    start = len(fields) - VALUE_COUNT
    if start < 1 or not NUMBER.fullmatch(fields[start]):
        raise LeitnerError(f"{location}: expected a class and {VALUE_COUNT} numbers, found {' '.join(fields)[:80]!r}.")
    if start > 2 and fields[0].isdecimal() and NUMBER.fullmatch(fields[1]) and not NUMBER.fullmatch(fields[2]):
        raise LeitnerError(f"{location}: starts with a frame and a track id. KITTI's tracking labels are not read.")
    if start == 1 or not NUMBER.fullmatch(fields[start - 1]):
        return start
    without_score = _count_range_violations(fields[start:], location) + (not fields[start - 1].isdecimal())
    with_score = _count_range_violations(fields[start - 1 :], location)
    if without_score == with_score or min(without_score, with_score) > 2:
        raise LeitnerError(
            f"{location}: cannot tell whether the class is {' '.join(fields[:start])!r}, or"
            f" {' '.join(fields[: start - 1])!r} with a score. Join the words of the class name with underscores."
        )
    return start if without_score < with_score else start - 1


def _count_range_violations(fields: list[str], location: str) -> int:
    truncation, occlusion, alpha, left, top, right, bottom, height = parse_numbers(fields[:8], "a value", location)
    checks = (
        -1 <= truncation <= 1,
        occlusion in (-1, 0, 1, 2, 3),
        "." not in fields[1],
        abs(alpha) <= 2 * math.pi or alpha == -10,
        left < right and top < bottom,
        height <= MAX_OBJECT_HEIGHT_M,
    )
    return checks.count(False)
