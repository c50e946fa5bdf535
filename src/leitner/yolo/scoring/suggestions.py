"""Converting predictions to the coordinates and line format of a label file."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from ultralytics.utils.ops import masks2segments, xywhr2xyxyxyxy, xyxy2xywh

from leitner.audit.annotations import Annotation, KeypointShape
from leitner.yolo.scoring.predictor import MASK_RATIO, Seen, undo_letterbox
from leitner.yolo.tiles import share_of_file

DECIMAL_COUNT = 6
POLYGON_TOLERANCE = 1.0  # pixels of the network's input
MIN_KEYPOINT_SCORE = 0.5


def _trace_mask(mask: np.ndarray, box: np.ndarray, sample: dict[str, Any]) -> np.ndarray:
    """Return the outline of `mask` in the image's pixels. An empty mask gives the corners of `box`."""
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    if not width:
        return box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)
    window = np.pad(mask[top : top + height, left : left + width], 1).astype(np.float32)
    (contour,) = masks2segments([cv2.resize(window, None, fx=MASK_RATIO, fy=MASK_RATIO) >= 0.5])
    simplified = cv2.approxPolyDP(contour, POLYGON_TOLERANCE, True)[:, 0]
    points = (simplified if len(simplified) >= 3 else contour) + 0.5 + (np.array([left, top]) - 1) * MASK_RATIO
    return undo_letterbox(sample, points)


class PredictedGeometry:
    """The shapes of one image's predictions as fractions of its file, small enough to keep for a whole dataset."""

    def __init__(self, seen: Seen, dataset_label: dict[str, Any]) -> None:
        def normalize_points(points: np.ndarray) -> np.ndarray:
            return share_of_file(dataset_label, points).clip(0, 1).astype(np.float32)

        predictions = seen.found
        self.class_ids = predictions.labels.astype(np.int32)
        self.is_polygon = predictions.masks is not None or predictions.boxes.shape[1] == 5
        self.points: Any  # for each prediction a polygon, or the two extreme corners of its box
        if predictions.masks is not None:
            pairs = zip(predictions.masks, predictions.boxes, strict=True)
            self.points = [normalize_points(_trace_mask(mask, box, seen.sample)) for mask, box in pairs]
        elif self.is_polygon:
            self.points = normalize_points(xywhr2xyxyxyxy(predictions.boxes))
        else:
            self.points = normalize_points(predictions.boxes.reshape(-1, 2, 2))
        self.keypoints = None
        if (keypoints := predictions.keypoints) is not None:
            is_visible = (keypoints[..., 2:] >= MIN_KEYPOINT_SCORE).all(2, keepdims=True)
            visibility = np.full_like(keypoints[..., 2:], 2)
            self.keypoints = np.dstack([normalize_points(keypoints[..., :2]), visibility]) * is_visible

    def build_annotation(
        self, index: int, label: Annotation | None, template: Annotation | None, keypoint_shape: KeypointShape
    ) -> Annotation:
        """Return prediction `index` as a replacement for `label`, or as a new line if `label` is None.

        `template` is another label of the dataset. A detect model may audit polygon or pose labels, and Ultralytics
        drops an image whose lines mix formats, so a predicted box takes the format of `template`.
        """
        class_id = label.class_id if label else int(self.class_ids[index])
        points = self.points[index].astype(float)
        if self.is_polygon:
            return Annotation(class_id, _round_values(points))
        box = xyxy2xywh(points.ravel())
        if template and template.is_polygon:
            return Annotation(class_id, _round_values(Annotation(class_id, tuple(box)).get_points().clip(0, 1)))
        keypoints: Sequence[Any] | np.ndarray = label.keypoints if label else ()
        if self.keypoints is not None:
            keypoints = self.keypoints[index]
        elif keypoint_shape and template and template.keypoints and not label:
            keypoints = np.zeros(keypoint_shape)
        return Annotation(class_id, _round_values(box), tuple(map(_round_values, keypoints)))


def _round_values(values: Any) -> tuple[float, ...]:
    return tuple(np.asarray(values, float).round(DECIMAL_COUNT).ravel().tolist())
