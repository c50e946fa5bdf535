"""The suspect images with their labels and suggestions, in the import formats of annotation tools."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from leitner.audit.exports.coco import write_coco
from leitner.audit.exports.cvat import write_cvat
from leitner.audit.exports.items import ExportItem, build_export_items
from leitner.audit.exports.label_studio import write_label_studio
from leitner.audit.results import SuspectLabel

type Writer = Callable[[Path, Sequence[ExportItem], Mapping[int, str]], None]

# format: (writer of the annotation files, directory of the images, whether the tool imports a ZIP archive)
EXPORT_FORMATS: dict[str, tuple[Writer, str, bool]] = {
    "cvat": (write_cvat, "images", True),
    "label-studio": (write_label_studio, "images", False),
    "coco": (write_coco, "images/default", True),
}


def export_suspects(
    format_name: str, directory: Path, suspects: Sequence[SuspectLabel], names: Mapping[int, str]
) -> None:
    """Replace `directory` with the export. Images are copied, since a tool may write to the files that it is given."""
    write_annotations, image_directory, is_archived = EXPORT_FORMATS[format_name]
    if directory.exists():
        shutil.rmtree(directory)
    (directory / image_directory).mkdir(parents=True)
    items = build_export_items(suspects)
    for item in items:
        destination = directory / image_directory / item.name
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(item.source, destination)
    write_annotations(directory, items, names)
    if is_archived:
        shutil.make_archive(str(directory), "zip", directory)
