"""COCO JSON."""

import re
from typing import Any

from msgspec import Struct

from leitner.datasets.finder import ImageFinder
from leitner.datasets.fitting import POLYGONS_DROPPED
from leitner.datasets.naming import get_base_name, get_directory, get_stem, infer_split
from leitner.datasets.options import Options
from leitner.datasets.parsing import Number, locate_errors, parse_class_name, read_json
from leitner.datasets.readers.coco_annotations import Annotation, Id, convert_annotation, is_dropped_crowd
from leitner.datasets.readers.selection import NOT_READ, drop_alternatives
from leitner.datasets.records import SPLITS, Dataset, Sample
from leitner.datasets.report import Report, track_progress
from leitner.utils.errors import LeitnerError

# The second alternative is a file whose category list fills the whole head.
SIGNATURE = re.compile(rb'"(images|annotations|licenses)"\s*:\s*\[|\A(?=.{65000}).*?"categories"\s*:\s*\[', re.S)
PATH_PATTERN = r"(instances|keypoints|coco)[^/]*$|/(train|val|valid|test)\.json$"
LIMIT_MIB = 16384
# The kinds of file that the official download and CVAT have for one subset, as in captions_train2017.json.
FILE_KIND = re.compile(r"(instances|person_keypoints|keypoints|captions|panoptic|stuff|image_info|labels)_(.*)", re.I)
OFFICIAL_SUBSET = re.compile(r"(train|val|test|test-dev|unlabeled)20\d\d")
NON_OBJECT_KINDS = ("captions", "panoptic", "stuff", "image_info", "labels")
MAX_EMPTY_JSON_LENGTH = 16  # a longer `segmentation` or `keypoints` value has content


class Image(Struct, gc=False):
    id: Id
    file_name: str = ""
    coco_url: str | None = None  # the only image name in LVIS
    width: Number | None = None
    height: Number | None = None


class Category(Struct):
    id: Id
    name: str | int
    supercategory: Any = None
    keypoints: list[str | int] | None = None


class Document(Struct):
    images: list[Image]
    annotations: list[Annotation]
    categories: list[Category]


def read_dataset(files: list[str], finder: ImageFinder, options: Options, report: Report) -> Dataset:
    files = _select_files(files, options.task, report)
    file_splits = {file: infer_split(finder.source.get_relative_path(file)) for file in files}
    dataset = Dataset([], [], [])
    # The training file is read first, and so sets the class order. Other files join it by name, whatever their ids.
    for file in sorted(files, key=lambda file: SPLITS.index(file_splits[file] or "train")):
        try:
            document = read_json(file, Document, "COCO JSON", LIMIT_MIB)
        except LeitnerError as error:
            if len(files) > 1 and _get_file_kind(file) in NON_OBJECT_KINDS and "missing required field" in str(error):
                report.count_event(NOT_READ, file)
                continue
            raise
        _read_document(document, file, file_splits[file], dataset, finder, options)
    dataset.names = list(dict.fromkeys(dataset.names))
    if options.task == "pose":
        _pad_keypoints(dataset)
    return dataset


def _get_file_kind(file: str) -> str:
    match = FILE_KIND.fullmatch(get_stem(file))
    return match[1].lower() if match else ""


def _select_files(files: list[str], task: str | None, report: Report) -> list[str]:
    """Of the files for one subset, keep the kind that `task` needs."""

    def get_subset(file: str) -> str:
        subset = re.sub(r"_?(person_)?keypoints_?|instances_?", "", get_stem(file).lower())
        match = FILE_KIND.fullmatch(subset)
        subset = match[2] if match else subset
        # A partial official download must not mix kinds either, such as instances_val2017 and stuff_train2017.
        return "official" if OFFICIAL_SUBSET.fullmatch(subset) else f"{infer_split(get_directory(file))}/{subset}"

    def has_keypoints(file: str) -> bool:
        return "keypoints" in get_base_name(file).lower()

    files = drop_alternatives(files, lambda file: _get_file_kind(file) not in NON_OBJECT_KINDS, get_subset, report)
    return drop_alternatives(files, lambda file: has_keypoints(file) == (task == "pose"), get_subset, report)


def _read_document(
    document: Document, file: str, split: str | None, dataset: Dataset, finder: ImageFinder, options: Options
) -> None:
    report = finder.report
    categories = _get_leaf_categories(document, file, report)
    names = _index_by_id([(c.id, parse_class_name(str(c.name), file)) for c in categories], "category", file)
    if options.task == "pose":
        categories = [category for category in categories if category.keypoints] or categories
        longest = max((category.keypoints or [] for category in categories), key=len, default=[])
        dataset.keypoint_names = max(dataset.keypoint_names, list(map(str, longest)), key=len)
    dataset.names += [names[category.id] for category in categories]

    groups = _group_by_image(document, file, report)
    _reject_corner_boxes(groups, file)
    for image, annotations in track_progress(groups, f"Reading {get_base_name(file)}"):
        if path := finder.find_by_name(image.file_name or image.coco_url or "", file, split):
            sample = Sample(path, file, [], (image.width or 0, image.height or 0), split)
            _add_shapes(sample, annotations, names, options, report)
            if options.task == "pose":
                shapes, sample.shapes = sample.shapes, [shape for shape in sample.shapes if shape.name in dataset.names]
                description = "objects dropped: their category has no keypoints"
                report.count_event(description, file, len(shapes) - len(sample.shapes))
            dataset.samples.append(sample)


def _add_shapes(
    sample: Sample, annotations: list[Annotation], names: dict[Id, str], options: Options, report: Report
) -> None:
    polygon_count = keypoint_count = angle_count = 0  # of geometry that is present but not decoded
    for annotation in annotations:
        try:
            if annotation.iscrowd and is_dropped_crowd(annotation, options.crowds):
                report.count_dropped_objects(sample, "crowds (see crowds=)")
                continue
            if (name := names.get(annotation.category_id)) is None:
                raise ValueError(f"category_id {annotation.category_id!r} is not among the categories")
            shape = convert_annotation(annotation, name, sample, options)
        except ValueError, RecursionError:
            subject = "an annotation" if annotation.id is None else f"annotation {annotation.id!r:.40}"
            with locate_errors(f"{sample.location}: {subject} of image_id {annotation.image_id!r}"):
                raise
        sample.shapes.append(shape)
        polygon_count += not shape.polygon and len(annotation.segmentation) > MAX_EMPTY_JSON_LENGTH
        keypoint_count += not shape.keypoints and len(annotation.keypoints) > MAX_EMPTY_JSON_LENGTH
        angle_count += bool(annotation.angle)
    if options.task not in ("segment", "obb"):
        report.count_event(POLYGONS_DROPPED, sample.label_file, polygon_count)
    report.count_event("keypoint lists dropped, their objects kept (see task=pose)", sample.label_file, keypoint_count)
    report.count_event("rotations dropped: `angle` has no defined unit", sample.label_file, angle_count)


def _reject_corner_boxes(groups: list[tuple[Image, list[Annotation]]], file: str) -> None:
    """Raise if every bbox is valid as [left, top, right, bottom], and many exceed their image as width and height."""
    box_count = overflow_count = 0
    for image, annotations in groups:
        for annotation in annotations:
            if not (annotation.bbox and len(annotation.bbox) == 4 and image.width and image.height):
                return
            left, top, right, bottom = annotation.bbox
            if not (left < right <= image.width and top < bottom <= image.height):
                return
            box_count += 1
            overflow_count += left + right > 1.1 * image.width or top + bottom > 1.1 * image.height
    if overflow_count >= max(3, box_count / 5):
        raise LeitnerError(
            f"{file}: {overflow_count} of {box_count} boxes exceed their image, and all fit as"
            " [left, top, right, bottom]. COCO's bbox is [left, top, width, height]."
        )


def _group_by_image(document: Document, file: str, report: Report) -> list[tuple[Image, list[Annotation]]]:
    groups: list[tuple[Image, list[Annotation]]] = [(image, []) for image in document.images]
    by_image_id = _index_by_id([(image.id, annotations) for image, annotations in groups], "image", file)
    for annotation in document.annotations:
        try:
            by_image_id[annotation.image_id].append(annotation)
        except KeyError:
            report.count_event("objects dropped: their image_id is not among the images", file)
    return groups


def _get_leaf_categories(document: Document, file: str, report: Report) -> list[Category]:
    """The categories by id, without the parent of all classes that Roboflow adds as category 0."""
    categories = sorted(document.categories, key=lambda category: (len(str(category.id)), str(category.id)))
    if len(categories) > 1 and (first := categories[0]).id == 0:
        is_parent = first.supercategory == "none" and all(c.supercategory == first.name for c in categories[1:])
        if is_parent and not any(annotation.category_id == 0 for annotation in document.annotations):
            report.count_event("categories dropped: an unused parent of all the others", file)
            del categories[0]
    duplicate_count = len(categories) - len({category.name for category in categories})
    report.count_event("categories merged: another has the same name", file, duplicate_count)
    return categories


def _index_by_id[T](entries: list[tuple[Id, T]], kind: str, file: str) -> dict[Id, T]:
    """An index in which 7 and "7" are the same id, because conversion scripts mix them."""
    index: dict[Id, T] = {}
    for key, value in entries:
        if key in index:
            raise LeitnerError(f"{file}: the {kind} id {key!r} is used twice.")
        index[key] = index[str(key)] = value
        if isinstance(key, str) and key.isdecimal() and len(key) < 100 and key == str(int(key)):
            index[int(key)] = value
    return index


def _pad_keypoints(dataset: Dataset) -> None:
    """YOLO has one keypoint count for all classes, so shorter lists are padded with unlabelled keypoints."""
    shapes = [shape for sample in dataset.samples for shape in sample.shapes]
    length = max((len(shape.keypoints) for shape in shapes), default=0)
    if length != 3 * len(dataset.keypoint_names):
        dataset.keypoint_names = [str(index) for index in range(length // 3)]
    for shape in shapes:
        shape.keypoints = [*shape.keypoints, *[0.0] * (length - len(shape.keypoints))]
