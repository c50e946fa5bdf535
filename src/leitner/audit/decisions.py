"""The decisions file, which audit.html downloads."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from leitner.audit.annotations import Annotation, KeypointShape, parse_annotation
from leitner.audit.results import SuspectLabel
from leitner.detection.suspects import MATCH_IOU
from leitner.utils.errors import LeitnerError
from leitner.utils.files import escape_path, write_text

FORMAT_VERSION = 1
DISMISSED_FILE_NAME = "leitner-dismissed.json"  # a decisions file in the root of a corrected dataset
COORDINATE_TOLERANCE = 0.01  # by which Ultralytics lets a coordinate leave the range from 0 to 1

type DecisionPaths = str | Path | Sequence[str | Path]


class _StoredDecision(msgspec.Struct):
    action: Literal["accept", "dismiss"]
    image: str
    label: str | None
    suggestion: str | None


class _StoredDecisions(msgspec.Struct):
    data: str
    task: Literal["detect", "obb", "segment", "pose", "classify"]
    names: list[str]
    keypoint_shape: tuple[int, Literal[2, 3]] | None
    decisions: list[_StoredDecision]


@dataclass(frozen=True)
class Decision:
    is_accepted: bool
    image: str  # see `format_image_key`
    label: Annotation | None
    suggestion: Annotation | None


@dataclass(frozen=True)
class DecisionFile:
    """`data`, `task`, `names` and `keypoint_shape` describe the audited dataset."""

    data: str
    task: str
    names: list[str]
    keypoint_shape: KeypointShape
    decisions: Sequence[Decision] = ()

    def to_dict(self) -> dict[str, Any]:
        stored = [
            {"action": "accept" if decision.is_accepted else "dismiss"}
            | serialize_change(decision.image, decision.label, decision.suggestion)
            for decision in self.decisions
        ]
        header = {"data": self.data, "task": self.task, "names": self.names, "keypoint_shape": self.keypoint_shape}
        return {"version": FORMAT_VERSION, **header, "decisions": stored}


def format_image_key(relative_path: Path) -> str:
    """Return the name of an image in a decisions file, from its path within the dataset root."""
    return escape_path(relative_path.as_posix())


def serialize_change(image: str, label: Annotation | None, suggestion: Annotation | None) -> dict[str, Any]:
    """Return a stored decision without its `action`."""
    return {
        "image": image,
        "label": label and label.format_line(),
        "suggestion": suggestion and suggestion.format_line(),
    }


def _parse_decision(stored: _StoredDecision, file: _StoredDecisions) -> Decision:
    label, suggestion = (
        None if line is None else parse_annotation(line, file.keypoint_shape)
        for line in (stored.label, stored.suggestion)
    )
    if not label and not suggestion:
        raise ValueError(f"the decision on {stored.image} has neither a label nor a suggestion")
    if suggestion and suggestion.class_id >= len(file.names):
        raise ValueError(f"the suggestion '{stored.suggestion}' has a class id that is not below {len(file.names)}")
    if suggestion and not all(abs(value - 0.5) <= 0.5 + COORDINATE_TOLERANCE for value in suggestion.coordinates):
        raise ValueError(f"the suggestion '{stored.suggestion}' has a coordinate outside the range from 0 to 1")
    return Decision(stored.action == "accept", stored.image, label, suggestion)


def read_decision_file(path: Path) -> DecisionFile:
    try:
        contents = json.loads(path.read_bytes())
        if (version := msgspec.convert(contents, dict).get("version")) != FORMAT_VERSION:
            raise ValueError(f"its version is {version}, and this release of Leitner reads version {FORMAT_VERSION}")
        stored = msgspec.convert(contents, _StoredDecisions)
        decisions = [_parse_decision(decision, stored) for decision in stored.decisions]
    except (OSError, ValueError, RecursionError) as error:
        raise LeitnerError(f"Cannot read the decisions file {escape_path(path)}: {error}") from error
    return DecisionFile(stored.data, stored.task, stored.names, stored.keypoint_shape, decisions)


def read_decision_files(paths: DecisionPaths) -> dict[Path, DecisionFile]:
    files = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | Path) else paths)]
    return {path: read_decision_file(path) for path in files}


def write_decision_file(path: Path, file: DecisionFile) -> None:
    write_text(path, json.dumps(file.to_dict(), indent=1))


def collect_decisions(files: Mapping[Path, DecisionFile], dataset_root: Path, names: Sequence[str]) -> list[Decision]:
    """Return the dismissals that are stored in `dataset_root`, then the decisions of `files`, without repeats.

    A later decision on the same label replaces an earlier one. `names` are the dataset's current class names.
    """
    for path, file in files.items():
        if list(names[: len(file.names)]) != file.names:
            raise LeitnerError(
                f"{escape_path(path)} was made for other class names or ids than those of the dataset in "
                f"{escape_path(dataset_root)}. Run the audit again."
            )
    stored_path = dataset_root / DISMISSED_FILE_NAME
    stored = [read_decision_file(stored_path)] if stored_path.exists() else []
    decisions = (decision for file in (*stored, *files.values()) for decision in file.decisions)
    return list({(decision.image, decision.label or decision.suggestion): decision for decision in decisions}.values())


class DismissalIndex:
    """Recognizes a dismissed suspect, also where another model suggests a slightly different box."""

    def __init__(self, dismissed: Iterable[Decision]) -> None:
        self._by_image: dict[str, list[Decision]] = defaultdict(list)
        for decision in dismissed:
            self._by_image[decision.image].append(decision)

    def __contains__(self, suspect: SuspectLabel) -> bool:
        dismissed = self._by_image.get(format_image_key(suspect.image.relative_path), [])
        if suspect.label:
            return any(decision.label == suspect.label for decision in dismissed)
        (suggestion,) = suspect.get_annotations()
        return any(entry.suggestion and entry.suggestion.compute_iou(suggestion) >= MATCH_IOU for entry in dismissed)
