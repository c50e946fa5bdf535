"""The selection of classes and objects, and the assignment of class ids."""

from collections.abc import Mapping, Sequence

from leitner.datasets.options import Options
from leitner.datasets.records import Dataset
from leitner.datasets.report import Report
from leitner.utils.errors import unknown


def select_objects(dataset: Dataset, options: Options, report: Report) -> None:
    """Apply names= and difficult=."""
    if options.names:
        if not set(options.names) & set(dataset.names):
            raise unknown("class", options.names[0], dataset.names)
        if absent_names := [name for name in options.names if name not in dataset.names]:
            report.remarks.append(f"The source has no class {', '.join(map(repr, absent_names))}, which names= lists.")
        dataset.names = list(options.names)
    selected_names = set(dataset.names)
    for sample in dataset.samples:
        kept = []
        for shape in sample.shapes:
            if shape.name not in selected_names:  # background, for the selected classes
                report.count_event("objects dropped: their class is not in names=", sample.location)
            elif shape.difficult and options.difficult == "drop":
                report.count_dropped_objects(sample, "marked difficult")
            else:
                kept.append(shape)
                if shape.difficult:
                    report.count_event("objects marked difficult and kept (see difficult=)", sample.location)
        sample.shapes = kept


def rename_classes(dataset: Dataset, renames: Mapping[str, str]) -> None:
    if renames:
        dataset.names = list(dict.fromkeys(renames.get(name, name) for name in dataset.names))
        for sample in dataset.samples:
            for shape in sample.shapes:
                shape.name = renames.get(shape.name, shape.name)


def preserve_class_ids(dataset: Dataset, existing_names: Sequence[str], report: Report) -> None:
    """Number the classes as `existing_names` does, and append the others."""
    if not existing_names:
        return
    new_names = [name for name in dataset.names if name not in existing_names]
    if new_names:
        report.remarks.append(f"Existing class ids were kept. New classes were appended: {', '.join(new_names)}.")
    if absent_names := [name for name in existing_names if name not in dataset.names]:
        report.remarks.append(f"These classes are not in the source but keep their ids: {', '.join(absent_names)}.")
    dataset.names = [*existing_names, *new_names]
