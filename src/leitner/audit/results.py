"""The result of a label audit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from leitner.audit.annotations import Annotation
from leitner.detection.suspects import KINDS
from leitner.utils.files import escape_path

SUSPECT_COLUMNS: dict[str, Any] = {
    "score": pl.Float64,
    **dict.fromkeys(("kind", "path", "label_file"), pl.String),
    "line": pl.Int64,
    **dict.fromkeys(("label", "predicted"), pl.String),
    **dict.fromkeys(("x", "y", "width", "height"), pl.Float64),
    "suggestion": pl.String,
}


@dataclass(frozen=True)
class AuditedImage:
    path: Path
    relative_path: Path  # within the dataset root
    size: tuple[int, int]  # width and height in pixels
    label_file: Path  # the user's own; for an imported dataset, the file in its source
    annotations: tuple[Annotation, ...]


@dataclass(frozen=True)
class SuspectLabel:
    """A label that may be wrong or missing, with the model-labelled correction."""

    score: float  # from 0 to 1; a rank, not a probability
    kind: str
    image: AuditedImage
    line: int | None  # in `image.label_file`; None for a missing label, and for an imported dataset
    label: Annotation | None  # None for a missing label
    suggestion: Annotation | None  # None where the suggestion is to delete `label`

    def get_annotations(self) -> list[Annotation]:
        """Return those of `label` and `suggestion` that exist."""
        return [annotation for annotation in (self.label, self.suggestion) if annotation]


@dataclass(frozen=True)
class AuditResult:
    suspects: list[SuspectLabel]  # in order of decreasing score
    names: dict[int, str]
    image_count: int
    label_count: int
    min_score: float
    omitted_count: int  # suspects that reach `min_score` but exceed `top`
    dismissed_count: int  # suspects that reach `min_score` but were dismissed earlier
    page: Path
    suspects_csv: Path
    images_csv: Path
    export_directory: Path | None

    @property
    def counts(self) -> dict[str, int]:
        """The number of `suspects` of each kind."""
        return {kind: sum(suspect.kind == kind for suspect in self.suspects) for kind in KINDS}

    def format_summary(self) -> str:
        counts = ", ".join(f"{count:,} {kind}" for kind, count in self.counts.items())
        lines = [
            f"Audited {self.label_count:,} labels in {self.image_count:,} images.",
            f"Suspects with a score of {self.min_score:g} or more: {len(self.suspects):,} ({counts}).",
        ]
        if self.omitted_count:
            lines.append(f"Not listed: {self.omitted_count:,} more. Raise top= to list them.")
        if self.dismissed_count:
            lines.append(f"Dismissed earlier: {self.dismissed_count:,}.")
        if self.export_directory:
            lines.append(f"Exported to {escape_path(self.export_directory)}")
        return "\n".join(lines)


def build_suspects_table(suspects: Sequence[SuspectLabel], names: Mapping[int, str]) -> pl.DataFrame:
    rows = [
        (
            suspect.score,
            suspect.kind,
            escape_path(suspect.image.path),
            escape_path(suspect.image.label_file),
            suspect.line,
            *(annotation and names.get(annotation.class_id) for annotation in (suspect.label, suspect.suggestion)),
            *suspect.get_annotations()[0].get_box().tolist(),
            suspect.suggestion and suspect.suggestion.format_line(),
        )
        for suspect in suspects
    ]
    return pl.DataFrame(rows, schema=SUSPECT_COLUMNS, orient="row")
