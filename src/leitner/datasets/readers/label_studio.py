"""Label Studio's JSON and JSON-MIN exports: the tasks of a project, each with one image and its annotations."""

import re
from typing import Any
from urllib.parse import parse_qs, urlsplit

import msgspec
from msgspec import Struct

from leitner.datasets.finder import ImageFinder
from leitner.datasets.naming import IMAGE_SUFFIXES, get_suffix, infer_split
from leitner.datasets.options import Options
from leitner.datasets.parsing import locate_errors, read_json
from leitner.datasets.readers.label_studio_regions import add_regions
from leitner.datasets.records import Dataset, Sample, collect_class_names
from leitner.datasets.report import Report, track_progress
from leitner.datasets.units import reject_normalized_coordinates

SIGNATURE = re.compile(
    rb'"(from_name|was_cancelled)"\s*:'
    rb'|\A\s*\[\s*\{.*"(original_width|annotation_id)"\s*:'  # JSON-MIN
    rb'|\A\s*\[\s*\{(?=.*"data"\s*:\s*\{).*"(annotations|completions)"',
    re.S,
)
PATH_PATTERN = r"/project-\d+-at-[^/]*$"
LIMIT_MIB = 2048


class Result(Struct):
    id: Any = None
    value: dict[str, Any] = {}
    original_width: Any = None
    original_height: Any = None


class Annotation(Struct):
    result: list[Result] | None = None
    was_cancelled: bool | None = None
    ground_truth: bool | None = None
    updated_at: str | None = None


class Task(Struct):
    data: dict[str, Any]
    annotations: list[Annotation] | None = None
    completions: list[Annotation] | None = None  # the key in exports before Label Studio 1.0


def read_dataset(files: list[str], finder: ImageFinder, options: Options, report: Report) -> Dataset:
    samples = []
    for file in files:
        content = read_json(file, list[dict[str, Any]] | dict[str, Any], "Label Studio JSON", LIMIT_MIB)
        split = infer_split(finder.source.get_relative_path(file))
        tasks: dict[str, list[Annotation]] = {}  # by image URL, which JSON-MIN repeats for each annotation
        for index, entry in enumerate(content if isinstance(content, list) else [content]):
            with locate_errors(f"{file}, task {entry.get('id', index)!r:.40}"):
                task = _convert_task(entry)
                tasks.setdefault(_get_image_name(task.data), []).extend(task.annotations or task.completions or [])
        unscaled_shapes = []
        for name, annotations in track_progress(tasks.items(), "Reading labels"):
            annotation = _select_annotation(annotations, f"{file}, image {name}", report)
            if annotation and (image := finder.find_by_name(name, file, split)):
                sample = Sample(image, file, [], split=split)
                with locate_errors(sample.location):
                    unscaled_shapes += add_regions(sample, _merge_results(annotation.result or []), report)
                samples.append(sample)
        if unscaled_shapes:  # checked per file, because one image may well have its only object in the first percent
            reject_normalized_coordinates(Sample(samples[-1].image, file, unscaled_shapes), "percentages")
    return Dataset(samples, collect_class_names(samples))


def _convert_task(entry: dict[str, Any]) -> Task:
    if isinstance(entry.get("task"), dict):  # one annotation, as cloud storage receives it
        entry = {"data": entry["task"].get("data"), "annotations": [entry]}
    if isinstance(entry.get("data"), dict):
        return msgspec.convert(entry, Task, strict=False)
    # JSON-MIN: the task's data and one list of regions per control tag.
    lists = [value for value in entry.values() if isinstance(value, list)]
    results = [Result(value=region) for regions in lists for region in regions if isinstance(region, dict)]
    is_annotated = results or "annotation_id" in entry
    return Task(entry, [Annotation(results, updated_at=str(entry.get("updated_at", "")))] if is_annotated else [])


def _get_image_name(data: dict[str, Any]) -> str:
    """The path in the task's image URL. The URL is never requested."""
    names = {key: _strip_url(value) for key, value in data.items() if isinstance(value, str)}
    images = {key: name for key, name in names.items() if get_suffix(name) in IMAGE_SUFFIXES}
    if "image" in names and len(set(images.values())) != 1:
        images = {"image": names["image"]}
    if len(set(images.values())) != 1:
        raise ValueError(f"expected one image in its data, found {len(images)} among the keys {list(data)[:8]}")
    return next(iter(images.values()))


def _strip_url(url: str) -> str:
    if "?" not in url:
        return url
    parts = urlsplit(url)
    return parse_qs(parts.query).get("d", [parts.path])[0]  # /data/local-files/?d=PATH


def _select_annotation(annotations: list[Annotation], location: str, report: Report) -> Annotation | None:
    """The ground-truth annotation, or else the latest. Predictions and skipped annotations are not labels."""
    submitted = [annotation for annotation in annotations if not annotation.was_cancelled]
    if not submitted:
        report.count_event("tasks left out: no submitted annotation", location)
        return None
    report.count_event("annotations not read: the task has a later or ground-truth one", location, len(submitted) - 1)
    return max(reversed(submitted), key=lambda annotation: (bool(annotation.ground_truth), annotation.updated_at or ""))


def _merge_results(results: list[Result]) -> list[dict[str, Any]]:
    """One dict per region. A region has a result, with the same id, for each control tag that describes it."""
    regions: list[dict[str, Any]] = []
    by_id: dict[str, dict[str, Any]] = {}
    for result in results:
        size = {"original_width": result.original_width, "original_height": result.original_height}
        value = {key: side for key, side in size.items() if side} | result.value
        region = by_id.get(str(result.id)) if result.id is not None else None
        # Imported pre-annotations can reuse an id for another region.
        if region is None or any(region.get(key, item) != item for key, item in value.items()):
            regions.append(region := {})
            by_id[str(result.id)] = region
        region |= value
    return regions
