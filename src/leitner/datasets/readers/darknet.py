"""Darknet text: a class id and a normalized box or polygon per line, with the class names in a separate file."""

import os
import re
from functools import cache

from leitner.datasets.finder import ImageFinder
from leitner.datasets.naming import get_base_name, get_directory
from leitner.datasets.options import Options
from leitner.datasets.parsing import parse_class_name, parse_numbers, read_lines
from leitner.datasets.readers.shapes import create_polygon_shape
from leitner.datasets.records import Dataset, Sample, Shape
from leitner.datasets.report import Report, track_progress
from leitner.utils.errors import LeitnerError

# Four coordinates of any size, or a polygon whose coordinates are all below 2.
SIGNATURE = re.compile(
    rb"\A\s*\d+(\.0+)?(([ \t]+[-+.\deE]++){4}"
    rb"|([ \t]+-?([01](\.\d*+)?|\.\d++)([eE]-\d+)?){6,}+)[ \t]*(\r|\n|\Z)"
)
PATH_PATTERN = r"/obj_\w+_data/"
GENERIC_LIST_NAMES = ("labels.txt", "label_list.txt", "class_names.txt", "predefined_classes.txt")


def read_dataset(files: list[str], finder: ImageFinder, options: Options, report: Report) -> Dataset:
    class_lists = finder.source.class_lists
    if not class_lists and not options.names:
        raise LeitnerError(
            f"{files[0]} has class ids, but the source has no obj.names, classes.txt or labels.txt to name them."
            " Give names=A,B in the order of the ids. A YOLO data set that has its data.yaml needs no import."
        )
    read_class_list = cache(_read_class_list)

    @cache
    def get_class_names(directory: str) -> tuple[str, ...]:
        versions = {read_class_list(file): file for file in _find_nearest_lists(directory, class_lists)}
        if len(versions) > 1:
            raise LeitnerError(
                f"{' and '.join(versions.values())} list different classes. Put the right one into {directory}."
            )
        return next(iter(versions), options.names)

    samples = []
    all_names: dict[tuple[str, ...], None] = {}
    for file in track_progress(files, "Reading labels"):
        if image := finder.find_by_label_file(file):
            all_names[names := get_class_names(get_directory(file))] = None
            shapes = [_parse_shape(line, names, location) for location, line in read_lines(file)]
            samples.append(Sample(image, file, shapes, relative=True))
    return Dataset(samples, list(dict.fromkeys(name for names in all_names for name in names)))


def _read_class_list(file: str) -> tuple[str, ...]:
    return tuple(parse_class_name(line, location) for location, line in read_lines(file))


def _find_nearest_lists(directory: str, class_lists: list[str]) -> list[str]:
    """The lists with the deepest common ancestor; of those, the ones in that ancestor, then the specifically named."""

    def get_rank(file: str) -> tuple[int, bool, bool]:
        ancestor = os.path.commonpath([directory, get_directory(file)])
        return len(ancestor), ancestor == get_directory(file), get_base_name(file).lower() not in GENERIC_LIST_NAMES

    ranks = {file: get_rank(file) for file in class_lists}
    best_rank = max(ranks.values(), default=None)
    return [file for file in class_lists if ranks[file] == best_rank]


def _parse_shape(line: str, names: tuple[str, ...], location: str) -> Shape:
    class_id, *coordinates = parse_numbers(line.split(), "a value", location)
    is_pose_row = len(coordinates) > 4 and len(coordinates) % 3 == 1 and set(coordinates[6::3]) <= {0, 1, 2}
    if is_pose_row or len(coordinates) < 4 or len(coordinates) % 2:
        raise LeitnerError(
            f"{location}: expected a class id and 4 box coordinates or a polygon, found {len(coordinates) + 1} values."
            + " Keypoints in YOLO format need only a data.yaml." * is_pose_row
        )
    if not (class_id.is_integer() and 0 <= class_id < len(names)):
        raise LeitnerError(f"{location}: class {class_id:g} is not among the {len(names)} that are named.")
    if max(coordinates) > 2:
        raise LeitnerError(
            f"{location}: coordinates must be normalized to the range 0 to 1, not pixels or percentages."
        )
    if len(coordinates) > 4:
        return create_polygon_shape(names[int(class_id)], coordinates)
    x, y, width, height = coordinates
    return Shape(names[int(class_id)], (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
