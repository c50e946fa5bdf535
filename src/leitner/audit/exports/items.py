"""What every export format holds."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from leitner.audit.annotations import Annotation
from leitner.audit.results import SuspectLabel


@dataclass(frozen=True)
class ExportObject:
    annotation: Annotation
    is_suggestion: bool  # model-labelled, and not yet part of the dataset
    issue: str  # the kind of the suspect that it belongs to; empty for a label that is not suspect
    score: float  # of that suspect, or 0


@dataclass(frozen=True)
class ExportItem:
    source: Path
    name: str  # path of the copy within the export's image directory
    size: tuple[int, int]
    objects: list[ExportObject]


def build_export_items(suspects: Sequence[SuspectLabel]) -> list[ExportItem]:
    """Return one item for each image of `suspects`, in their order, with all its labels and its suggestions."""
    by_image: dict[Path, list[SuspectLabel]] = defaultdict(list)
    for suspect in suspects:
        by_image[suspect.image.relative_path].append(suspect)
    common_directory = os.path.commonpath([str(path.parent) for path in by_image]) if by_image else ""
    items = []
    for relative_path, image_suspects in by_image.items():
        image = image_suspects[0].image
        issues = {suspect.label: (suspect.kind, round(suspect.score, 3)) for suspect in image_suspects}
        objects = [ExportObject(label, False, *issues.get(label, ("", 0.0))) for label in image.annotations]
        objects += [
            ExportObject(suspect.suggestion, True, suspect.kind, round(suspect.score, 3))
            for suspect in image_suspects
            if suspect.suggestion
        ]
        name = relative_path.relative_to(common_directory).as_posix()
        # XML holds neither control characters nor bytes that are not UTF-8.
        items.append(
            ExportItem(image.path, name if name.isprintable() else quote(os.fsencode(name)), image.size, objects)
        )
    return items
