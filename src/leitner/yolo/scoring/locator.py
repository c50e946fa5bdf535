"""Tracing a ranked suspect back to its image, its label file and its line."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from ultralytics.data.utils import img2label_paths

from leitner.audit.annotations import Annotation, read_annotations
from leitner.audit.layout import get_relative_path
from leitner.audit.results import AuditedImage, SuspectLabel
from leitner.datasets.cache import get_source_label_file
from leitner.detection.suspects import WRONG_CLASS, Suspect
from leitner.yolo.classification import WHOLE_IMAGE_BOX, ClassificationView
from leitner.yolo.scoring.suggestions import PredictedGeometry
from leitner.yolo.tiles import labels_in_view


def get_label_path(image_path: str | Path) -> Path:
    return Path(img2label_paths([image_path])[0])


class SuspectLocator:
    def __init__(self, dataset: Any, geometry: dict[int, PredictedGeometry]) -> None:
        """`geometry` holds the predictions for each index of `dataset`."""
        self.dataset, self.geometry = dataset, geometry
        self.keypoint_shape = dataset.data.get("kpt_shape")
        self._load_image = cache(self._read_image)
        first_labelled = next((index for index, label in enumerate(dataset.labels) if len(label["cls"])), 0)
        self._default_template = next(iter(self._load_image(first_labelled)[0].annotations), None)

    def _read_image(self, index: int) -> tuple[AuditedImage, list[int] | None]:
        """Return the image, and the line number of each of its annotations; None for an imported dataset."""
        label, data = self.dataset.labels[index], self.dataset.data
        path, label_file = Path(label["im_file"]), get_label_path(label["im_file"])
        annotations = read_annotations(label_file, self.keypoint_shape)
        source_file = get_source_label_file(data["yaml_file"], path)
        height, width = map(int, label.get("source_shape", label["shape"]))
        relative_path = get_relative_path(path, Path(data["path"]))
        image = AuditedImage(path, relative_path, (width, height), source_file or label_file, (*annotations.values(),))
        return image, None if source_file else list(annotations)

    def _find_annotation_index(self, suspect: Suspect, annotations: tuple[Annotation, ...]) -> int:
        """Ultralytics filters and reorders a file's lines as it loads them, so a target is found by box and class."""
        entry = labels_in_view(self.dataset)[suspect.image_index]
        box = entry.get("file_boxes", entry["bboxes"])[suspect.target_index]
        class_id = entry["cls"][suspect.target_index, 0]
        distances = [np.abs(other.get_box() - box).sum() + 1e-5 * (other.class_id != class_id) for other in annotations]
        return int(np.argmin(distances))

    def locate_suspect(self, suspect: Suspect) -> SuspectLabel:
        image, line_numbers = self._load_image(suspect.image_index)
        label = line = suggestion = None
        if suspect.target_index is not None:
            index = self._find_annotation_index(suspect, image.annotations)
            label, line = image.annotations[index], line_numbers[index] if line_numbers else None
        if suspect.prediction_index is not None:
            geometry = self.geometry[suspect.image_index]
            if label and suspect.kind == WRONG_CLASS:
                suggestion = replace(label, class_id=int(geometry.class_ids[suspect.prediction_index]))
            else:
                template = next(iter(image.annotations), self._default_template)
                suggestion = geometry.build_annotation(suspect.prediction_index, label, template, self.keypoint_shape)
        return SuspectLabel(suspect.score, suspect.kind, image, line, label, suggestion)


class ClassLocator:
    """The label file of a classification image is its class directory."""

    def __init__(self, dataset: ClassificationView, suggested_classes: np.ndarray) -> None:
        self.dataset, self.suggested_classes = dataset, suggested_classes

    def locate_suspect(self, suspect: Suspect) -> SuspectLabel:
        entry = self.dataset.labels[suspect.image_index]
        path, (height, width) = Path(entry["im_file"]), entry["shape"]
        label = Annotation(int(entry["cls"].item()), WHOLE_IMAGE_BOX)
        suggestion = replace(label, class_id=int(self.suggested_classes[suspect.image_index]))
        relative_path = get_relative_path(path, self.dataset.data["path"])
        image = AuditedImage(path, relative_path, (width, height), path.parent, (label,))
        return SuspectLabel(suspect.score, suspect.kind, image, None, label, suggestion)
