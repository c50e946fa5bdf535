"""The label formats and their recognition. A new format is one module and one row of FORMATS."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

from leitner.datasets.finder import ImageFinder
from leitner.datasets.naming import get_base_name, get_directory, get_suffix
from leitner.datasets.options import Options
from leitner.datasets.parsing import read_head
from leitner.datasets.readers import coco, cvat, darknet, dota, kitti, label_studio, labelme, voc
from leitner.datasets.records import Dataset
from leitner.datasets.report import Report, track_progress
from leitner.datasets.source import Source
from leitner.utils.errors import LeitnerError, unknown

HEAD_BYTES = {"json": 65536, "txt": 1024, "xml": 4096}


class Format(NamedTuple):
    name: str
    suffix: str
    signature: re.Pattern[bytes]  # matches within the first HEAD_BYTES of a file
    path_pattern: str | None  # identifies empty or corrupt files by "/DIRECTORY/NAME"
    read_dataset: Callable[[list[str], ImageFinder, Options, Report], Dataset]
    is_per_image: bool  # one label file per image
    tile_size: int


class LabelFiles(NamedTuple):
    format: Format
    paths: list[str]


def _define_format(name: str, suffix: str, reader: ModuleType, is_per_image: bool, tile_size: int = 0) -> Format:
    return Format(name, suffix, reader.SIGNATURE, reader.PATH_PATTERN, reader.read_dataset, is_per_image, tile_size)


# The first format whose signature matches a file applies.
FORMATS = {
    label_format.name: label_format
    for label_format in (
        _define_format("label-studio", "json", label_studio, is_per_image=False),
        _define_format("labelme", "json", labelme, is_per_image=True),
        _define_format("coco", "json", coco, is_per_image=False),
        _define_format("cvat", "xml", cvat, is_per_image=False),
        _define_format("voc", "xml", voc, is_per_image=True),
        _define_format("darknet", "txt", darknet, is_per_image=True),
        _define_format("kitti", "txt", kitti, is_per_image=True),
        _define_format("dota", "txt", dota, is_per_image=True, tile_size=1024),
    )
}


def recognize_format(source: Source, requested_name: str | None) -> LabelFiles:
    """The format of `source` and its label files. `requested_name` is the value of format=."""
    if requested_name and requested_name not in FORMATS:
        raise unknown("format", requested_name, FORMATS)
    groups = _group_by_format(source.label_files)
    if not requested_name and not groups and source.path.is_file():
        requested_name = {"json": "coco", "xml": "voc"}.get(get_suffix(source.path.name))  # its reader names the fault
    if requested_name:
        label_format = FORMATS[requested_name]
        files = groups.get(requested_name) or [f for f in source.label_files if get_suffix(f) == label_format.suffix]
        if not files:
            raise LeitnerError(
                f"{source.path} has no .{label_format.suffix} file, which format={requested_name} needs."
            )
        return LabelFiles(label_format, files)
    if len(groups) > 1:
        choices = (f"format={name} ({source.get_relative_path(files[0])})" for name, files in sorted(groups.items()))
        raise LeitnerError(f"{source.path} contains labels in several formats. Choose one: {', '.join(choices)}.")
    if not groups:
        raise _build_unrecognized_error(source)
    ((name, files),) = groups.items()
    return LabelFiles(FORMATS[name], files)


def _build_unrecognized_error(source: Source) -> LeitnerError:
    hint = ""
    if get_suffix(source.path.name) in ("zip", "tar", "gz", "tgz", "rar", "7z"):
        hint = " Unpack the archive first."
    elif source.label_files:
        hint = f" If {source.label_files[0]} is a label file, give format= to see what is wrong with it."
    return LeitnerError(f"Found no labels in {source.path}. The formats are {', '.join(sorted(FORMATS))}.{hint}")


def _group_by_format(files: list[str]) -> dict[str, list[str]]:
    """A per-image file takes the majority format of its directory, so that empty and corrupt files are read too."""
    guesses = {file: _guess_format(file) for file in track_progress(files, "Recognizing label files")}
    votes: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)

    def list_scopes(file: str) -> list[tuple[str, str]]:
        # Its directory, then all directories of that name: val/labels may contain only empty files.
        directory, suffix = get_directory(file), get_suffix(file)
        return [(directory, suffix), (get_base_name(directory), suffix)]

    for file, name in guesses.items():
        if name and FORMATS[name].is_per_image:
            for scope in list_scopes(file):
                votes[scope][name] += 1
    majorities = {scope: counts.most_common(1)[0][0] for scope, counts in votes.items()}
    groups = defaultdict(list)
    for file, name in guesses.items():
        if not name or FORMATS[name].is_per_image:
            name = next((majorities[scope] for scope in list_scopes(file) if scope in majorities), None)
        if name:
            groups[name].append(file)
    return groups


def _guess_format(file: str) -> str | None:
    suffix = get_suffix(file)
    head = read_head(file, HEAD_BYTES.get(suffix, 0))
    candidates = [label_format for label_format in FORMATS.values() if label_format.suffix == suffix]
    if name := next((candidate.name for candidate in candidates if candidate.signature.search(head)), None):
        return name
    path = f"/{get_base_name(get_directory(file))}/{get_base_name(file)}".lower()
    return next((c.name for c in candidates if c.path_pattern and re.search(c.path_pattern, path)), None)
