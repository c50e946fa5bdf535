"""The selection among the label files that one download has for the same images."""

import re
from collections.abc import Callable

from leitner.datasets.naming import get_base_name, get_directory, get_stem
from leitner.datasets.report import Report

NOT_READ = "label files not read: made for another task (see task=)"
HORIZONTAL_DIRECTORY = re.compile(r"horizontal|hbb|task2", re.I)


def drop_alternatives(
    files: list[str], is_preferred: Callable[[str], bool], get_subject: Callable[[str], str], report: Report
) -> list[str]:
    """Drop and count each file that is not preferred if a preferred file has the same subject."""
    covered_subjects = {get_subject(file) for file in files if is_preferred(file)}
    kept = []
    for file in files:
        if is_preferred(file) or get_subject(file) not in covered_subjects:
            kept.append(file)
        else:
            report.count_event(NOT_READ, file)
    return kept


def select_box_type(files: list[str], task: str | None, report: Report) -> list[str]:
    """DOTA and DIOR-R have a directory of horizontal boxes beside that of oriented boxes."""
    directories = set(map(get_directory, files))
    horizontal = {directory for directory in directories if HORIZONTAL_DIRECTORY.search(get_base_name(directory))}
    if not horizontal:
        return files
    return drop_alternatives(
        files, lambda file: (get_directory(file) in horizontal) == (task == "detect"), get_stem, report
    )
