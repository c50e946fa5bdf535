"""DOTA labels: after optional header lines, four corners, a class name and an optional difficulty flag per line."""

import re
from collections import defaultdict
from collections.abc import Mapping

from leitner.datasets.finder import ImageFinder
from leitner.datasets.options import Options
from leitner.datasets.parsing import parse_class_name, parse_numbers, read_lines
from leitner.datasets.readers.selection import select_box_type
from leitner.datasets.readers.shapes import create_polygon_shape
from leitner.datasets.records import Dataset, Sample, Shape, collect_class_names
from leitner.datasets.report import Report, track_progress
from leitner.utils.errors import LeitnerError

# A header line, or eight numbers and then a name that is not numeric or a numeric name with a flag.
SIGNATURE = re.compile(
    rb"imagesource ?:|^gsd ?:|^[ \t]*([-+.\deE]++[ \t]+){8}((\d+[ \t]*)?[^-+.\d\s]|\d+[ \t]+[012][ \t]*(\r|$))", re.M
)
PATH_PATTERN = r"/labeltxt/"
HEADER = re.compile(r"['\"]?[A-Za-z][\w ]*['\"]?:")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)")
EXTRA_VALUES = re.compile(r"-?\d*\.\d+ |-?\d+ -?[\d.]+( |$)")  # a score or more vertices, unlike "2 wheeler"
BOOLEAN_FLAGS = {"true": True, "yes": True, "false": False, "no": False}
# As in Ultralytics' DOTA data sets and the models trained on them.
CLASS_ORDER = (
    *("plane", "ship", "storage-tank", "baseball-diamond", "tennis-court", "basketball-court", "ground-track-field"),
    *("harbor", "bridge", "large-vehicle", "small-vehicle", "helicopter", "roundabout", "soccer-ball-field"),
    *("swimming-pool", "container-crane", "airport", "helipad"),
)


def read_dataset(files: list[str], finder: ImageFinder, options: Options, report: Report) -> Dataset:
    samples = []
    locations: dict[str, str] = {}  # the text after the corners -> its first occurrence
    for file in track_progress(select_box_type(files, options.task, report), "Reading labels"):
        if image := finder.find_by_label_file(file):
            lines = [(location, line) for location, line in read_lines(file) if not HEADER.match(line)]
            samples.append(Sample(image, file, [_parse_shape(line, location, locations) for location, line in lines]))
    names_and_flags = _split_flags(locations)
    for sample in samples:
        for shape in sample.shapes:
            shape.name, shape.difficult = names_and_flags[shape.name]
    return Dataset(samples, collect_class_names(samples, CLASS_ORDER))


def _parse_shape(line: str, location: str, locations: dict[str, str]) -> Shape:
    """A shape whose name still includes the flag. That text is added to `locations`."""
    fields = line.split(maxsplit=8)
    if len(fields) < 9:
        raise LeitnerError(f"{location}: expected 8 coordinates and a class, found {len(fields)} values.")
    locations.setdefault(text := parse_class_name(fields[8], location), location)
    return create_polygon_shape(text, parse_numbers(fields[:8], "a corner coordinate", location), rotated=True)


def _split_flags(locations: Mapping[str, str]) -> dict[str, tuple[str, bool]]:
    """Map the text after the corners to a class name and a difficulty flag.

    A final 1 or 2 may be a flag or part of the name, as in `zone 1`, so all lines of the source decide together.
    """
    endings: defaultdict[str, set[str]] = defaultdict(set)  # the text before the last word -> numeric last words
    for text in locations:
        prefix, _, last_word = text.rpartition(" ")
        if prefix and (NUMBER.fullmatch(last_word) or last_word.lower() in BOOLEAN_FLAGS):
            endings[prefix].add(last_word)
    all_endings = set().union(*endings.values())
    has_flag_column = any(not ending.isdecimal() or not float(ending) for ending in all_endings)
    has_numbered_classes = any(map(_is_class_number, all_endings))

    result = {}
    for text, location in locations.items():
        prefix, _, last_word = text.rpartition(" ")
        siblings = endings.get(prefix, set())
        ends_in_name = last_word not in siblings or text in endings or all(map(_is_class_number, siblings))
        if ends_in_name or (has_numbered_classes and not has_flag_column):
            result[text] = text, False
        elif _is_class_number(last_word) or (not has_flag_column and len(siblings) > 1):
            raise LeitnerError(
                f"{location}: cannot tell whether the last number of {text!r} is a difficulty flag or part of the class"
                " name. End every line with a flag, and use 0 for objects that are not difficult."
            )
        else:
            result[text] = prefix, _parse_flag(last_word)
        if EXTRA_VALUES.match(result[text][0]):
            raise LeitnerError(f"{location}: expected a class after 8 coordinates, found {text[:40]!r}.")
    return result


def _is_class_number(word: str) -> bool:
    return word.isdecimal() and float(word) > 2


def _parse_flag(word: str) -> bool:
    """1 and 2 mean difficult. Other numbers, such as -1 for unknown or a score, do not."""
    return BOOLEAN_FLAGS[word.lower()] if word.lower() in BOOLEAN_FLAGS else float(word) in (1, 2)
