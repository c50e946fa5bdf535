"""Writing a copy of a dataset with the accepted suggestions applied."""

import os
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from leitner.audit.annotations import Annotation, KeypointShape, read_annotations, read_label_lines
from leitner.audit.decisions import DISMISSED_FILE_NAME, Decision, DecisionFile, format_image_key, write_decision_file
from leitner.audit.layout import DatasetLayout, get_relative_path
from leitner.datasets import images
from leitner.detection.suspects import MATCH_IOU
from leitner.utils.errors import LeitnerError
from leitner.utils.files import escape_path, write_text


@dataclass(frozen=True)
class CorrectionResult:
    data: Path  # the data.yaml of the copy; for classification, its directory
    added_count: int
    changed_count: int
    removed_count: int
    dismissed_count: int
    conflicts: list[str]  # for each accepted suggestion that was not applied, the file and the reason
    external_image_count: int  # images outside the dataset root, whose relative path the copy cannot keep

    def format_summary(self) -> str:
        lines = [
            f"Labels added: {self.added_count:,}, changed: {self.changed_count:,}, removed: {self.removed_count:,}. "
            f"Suspects dismissed: {self.dismissed_count:,}.",
            *(f"Not applied: {conflict}" for conflict in self.conflicts),
        ]
        if self.external_image_count:
            lines.append(
                f"{self.external_image_count:,} images were outside the dataset root. They have new paths in the "
                "copy, so `leitner update` treats them as new."
            )
        return "\n".join(lines)


class LabelFileEditor:
    """Edits the contents of one label file in memory. Lines that no decision names keep their text."""

    def __init__(self, path: Path, keypoint_shape: KeypointShape) -> None:
        self.annotations = read_annotations(path, keypoint_shape)
        self.lines = dict(enumerate(read_label_lines(path), 1))
        self.terminator = "\r\n" if self.lines.get(1, "").endswith("\r\n") else "\n"

    def apply_decision(self, decision: Decision) -> str | None:
        """Apply an accepted `decision`, or return the reason why it conflicts with the file."""
        # Ultralytics loads repeated lines as one label, so a decision applies to all of them.
        numbers = [number for number, annotation in self.annotations.items() if annotation == decision.label]
        suggestion = decision.suggestion
        if decision.label and not numbers:
            return f"the label '{decision.label.format_line()}' has changed since the audit"
        if suggestion and not decision.label and self._contains_object(suggestion):
            return f"the object '{suggestion.format_line()}' already has a label"
        if suggestion and any(other.is_polygon != suggestion.is_polygon for other in self.annotations.values()):
            return f"'{suggestion.format_line()}' would mix boxes and polygons in one file"
        new_number = numbers[0] if numbers else max(self.lines, default=0) + 1
        for number in numbers:
            del self.lines[number], self.annotations[number]
        if suggestion:
            self.lines[new_number], self.annotations[new_number] = suggestion.format_line(), suggestion
        return None

    def _contains_object(self, suggestion: Annotation) -> bool:
        same_class = (other for other in self.annotations.values() if other.class_id == suggestion.class_id)
        return any(other.compute_iou(suggestion) >= MATCH_IOU for other in same_class)

    def format_contents(self) -> bytes:
        return "".join(line.rstrip("\r\n") + self.terminator for _, line in sorted(self.lines.items())).encode()


@contextmanager
def stage_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a path that becomes `output_directory` once the block has succeeded."""
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".leitner-partial-", dir=output_directory.parent) as temporary:
        yield (staging := Path(temporary, "dataset"))
        if output_directory.exists():
            output_directory.rmdir()
        staging.rename(output_directory)


def check_output_directory(output_directory: Path, image_sources: Iterable[Path]) -> None:
    name = f"out={escape_path(output_directory)}"
    if output_directory.exists() and (output_directory.is_file() or any(output_directory.iterdir())):
        raise LeitnerError(f"{name} already exists. Labels are never changed in place: give a new or empty directory.")
    for source in image_sources:
        if output_directory.is_relative_to(source.resolve()):
            raise LeitnerError(f"{name} is inside the image directory {escape_path(source)}. Give another directory.")


def _write_data_yaml(directory: Path, layout: DatasetLayout) -> None:
    """It has no `path`, so Ultralytics takes its directory as the root, and the copy can be moved."""
    splits = {}
    for split, sources in layout.splits.items():
        entries = []
        for index, (source, image_paths) in enumerate(sources.items()):
            if source.is_dir():
                entries.append(get_relative_path(source, layout.root).as_posix())
                (directory / entries[-1]).mkdir(parents=True, exist_ok=True)
            else:
                entries.append(f"{split}-{index}.txt" if index else f"{split}.txt")
                lines = (f"./{get_relative_path(path, layout.root).as_posix()}\n" for path in image_paths)
                (directory / entries[-1]).write_bytes(os.fsencode("".join(lines)))
        splits[split] = entries[0] if len(entries) == 1 else entries
    write_text(directory / "data.yaml", yaml.safe_dump(splits | layout.settings, allow_unicode=True, sort_keys=False))


def write_corrected_dataset(layout: DatasetLayout, file: DecisionFile, output_directory: Path) -> CorrectionResult:
    """Link each image and copy each label file of `layout` into `output_directory`, applying `file.decisions`.

    Images keep their relative paths and contents, by which a run recognizes them. The directory appears complete or
    not at all.
    """
    output_directory = output_directory.resolve()
    check_output_directory(output_directory, (source for sources in layout.splits.values() for source in sources))
    image_paths = {
        get_relative_path(path, layout.root): path
        for sources in layout.splits.values()
        for paths in sources.values()
        for path in paths
    }
    accepted: dict[str, list[Decision]] = defaultdict(list)
    for decision in file.decisions:
        if decision.is_accepted:
            accepted[decision.image].append(decision)
    dismissed = [decision for decision in file.decisions if not decision.is_accepted]

    label_sources = {}
    label_decisions: dict[Path, list[Decision]] = defaultdict(list)  # a.jpg and a.png share one label file
    for relative_path, path in image_paths.items():
        label_path = layout.get_label_path(output_directory / relative_path)
        if not label_path.is_relative_to(output_directory):
            raise LeitnerError(
                f"Ultralytics would look for the labels of out={escape_path(output_directory)} in "
                f"{escape_path(label_path.parent)}. Give a path with no directory named `images` in it."
            )
        label_path = label_path.relative_to(output_directory)
        label_sources[label_path] = layout.get_label_path(path)
        label_decisions[label_path] += accepted.pop(format_image_key(relative_path), [])
    conflicts = [f"{image}: the dataset has no such image" for image, decisions in accepted.items() for _ in decisions]

    counts: Counter[str] = Counter()
    with stage_directory(output_directory) as staging:
        for directory in {path.parent for path in (*image_paths, *label_sources)}:
            (staging / directory).mkdir(parents=True, exist_ok=True)
        for relative_path, path in image_paths.items():
            images.link(str(path), str(staging / relative_path))
        for label_path, source in label_sources.items():
            if decisions := label_decisions[label_path]:
                contents = _edit_label_file(source, decisions, file.keypoint_shape, counts, conflicts)
                (staging / label_path).write_bytes(contents)
            elif source.exists():
                shutil.copyfile(source, staging / label_path)
        data_yaml = output_directory / "data.yaml"
        write_decision_file(staging / DISMISSED_FILE_NAME, replace(file, data=str(data_yaml), decisions=dismissed))
        _write_data_yaml(staging, layout)
    return CorrectionResult(
        data=data_yaml,
        added_count=counts["added"],
        changed_count=counts["changed"],
        removed_count=counts["removed"],
        dismissed_count=len(dismissed),
        conflicts=conflicts,
        external_image_count=sum(not (layout.root / relative_path).exists() for relative_path in image_paths),
    )


def _edit_label_file(
    path: Path, decisions: Sequence[Decision], keypoint_shape: KeypointShape, counts: Counter[str], conflicts: list[str]
) -> bytes:
    """Return the corrected contents of `path`, and record each decision's outcome in `counts` or `conflicts`."""
    editor = LabelFileEditor(path, keypoint_shape)
    # Additions go last: a label that is moved or removed may overlap the new one.
    for decision in sorted(decisions, key=lambda decision: decision.label is None):
        if conflict := editor.apply_decision(decision):
            conflicts.append(f"{escape_path(path)}: {conflict}")
        else:
            counts["added" if not decision.label else "changed" if decision.suggestion else "removed"] += 1
    return editor.format_contents()
