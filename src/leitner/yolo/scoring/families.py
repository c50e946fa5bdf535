"""The predictors of RT-DETR and of classification models, and the choice of a predictor."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from ultralytics.utils.ops import xywh2xyxy

from leitner.detection.detections import Detections, as_array
from leitner.yolo.classification import ClassificationView
from leitner.yolo.images import is_stretched
from leitner.yolo.scoring.predictor import Predictor, Seen

MAX_PREDICTED_CLASSES = 5  # per image


class QueryPredictor(Predictor):
    """For RT-DETR, whose rows are a normalized center and size, a score and a class."""

    def configure_head(self, head: Any) -> None:
        self.dtype = None  # normalized coordinates are too coarse in half precision

    def suppress(self, decoded: torch.Tensor, model: Any, conf: float) -> list[torch.Tensor]:
        decoded[..., :4] = xywh2xyxy(decoded[..., :4]) * self.dataset.imgsz
        return [rows[rows[:, 4] >= conf] for rows in decoded]


class ClassPredictor(Predictor):
    """Each prediction and each label is a box around the whole image."""

    pixel_range = 1

    def create_samples(self, dataset: Any) -> tuple[Any, Any]:
        return dataset, dataset

    def configure_head(self, head: Any) -> None:
        pass

    def _predict_batch(self, model: Any, pixels: torch.Tensor, samples: list, conf: float) -> Iterator[Seen]:
        output = self._forward(model, pixels)
        probabilities = output[0] if isinstance(output, tuple) else output.softmax(1)  # torchvision's return logits
        for position, (sample, scores) in enumerate(zip(samples, as_array(probabilities), strict=True)):
            box = np.array([[0, 0, *self.dataset.labels[sample["image"]]["shape"][::-1]]], np.float32)
            classes = np.argsort(-scores)[:MAX_PREDICTED_CLASSES]
            predictions = Detections(box.repeat(len(classes), 0), classes, scores[classes]).confident(conf)
            yield Seen(sample, predictions, Detections(box, sample["cls"], np.ones(1)), output, position)


def create_predictor(dataset: Any, args: Any, batch_size: int, stride: int, device: Any, dtype: Any) -> Predictor:
    is_classification = isinstance(dataset, ClassificationView)
    family = ClassPredictor if is_classification else QueryPredictor if is_stretched(dataset) else Predictor
    return family(dataset, args, batch_size, stride, device, dtype)
