"""A torchvision-style data set, as the renderer reads it."""

import os
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional

from leitner.data.labels import LabelTable
from leitner.data.polygons import Polygons
from leitner.data.pool import ImagePool
from leitner.detection.detections import Detections
from leitner.sampling.statistics import AnnotationIndex
from leitner.utils.errors import LeitnerError

POOL_CAPACITY = 384  # images that each worker keeps without a cache
CPU = torch.device("cpu")


def _as_bytes(image: Any) -> np.ndarray:
    """RGB, with the channels last."""
    if not isinstance(image, Image.Image | np.ndarray | torch.Tensor):
        raise LeitnerError(f"The image is a {type(image).__name__}, not a PIL image, an array or a tensor.")
    pixels = functional.to_image(image.convert("RGB") if isinstance(image, Image.Image) else image)
    if pixels.ndim != 3 or len(pixels) not in {1, 3}:
        raise LeitnerError(f"The image has shape {tuple(pixels.shape)}, and packing needs 1 or 3 channels.")
    if pixels.is_floating_point() and not 0 <= pixels.min() <= pixels.max() <= 1:
        raise LeitnerError("The image has values outside 0 to 1. Normalise in `transform`, after packing.")
    return functional.to_dtype(pixels, torch.uint8, scale=True).expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy()


def _labelled(target: Mapping[str, Any], width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """Corner boxes as fractions of the image, and labels, of the objects that have an area within it."""
    if unsupported := sorted({"masks", "keypoints"} & set(target)):
        raise LeitnerError(f"The target has {unsupported}, and this packing carries upright boxes only.")
    if isinstance(boxes := target.get("boxes"), tv_tensors.BoundingBoxes) and boxes.shape[-1] == 4:
        target = {**target, "boxes": functional.convert_bounding_box_format(boxes, new_format="XYXY")}
    objects = Detections.from_dict(target)
    if objects.boxes.shape[1] != 4 or not np.isfinite(objects.boxes).all():
        raise LeitnerError("Each box must be four finite numbers: x1, y1, x2, y2.")
    if len(objects) and (objects.labels.dtype.kind not in "iu" or objects.labels.min() < 0):
        raise LeitnerError("Labels must be whole numbers from 0.")
    boxes = (objects.boxes / np.array([width, height] * 2, np.float32)).clip(0, 1)
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
    return boxes[has_area], objects.labels[has_area].astype(np.int32)


class Sources:
    """Reads every sample once, for its labels. With `cache`, all workers share one pool that holds every image."""

    def __init__(self, dataset: Any, side: int, cache: bool) -> None:
        if not len(dataset):
            raise LeitnerError("The training set is empty.")
        self.dataset, self.side = dataset, side
        boxes, classes, image_sizes, cached_images = [], [], [], {}
        for index in range(len(dataset)):
            pixels, image_boxes, image_classes = self._read_sample(index)
            boxes.append(image_boxes)
            classes.append(image_classes)
            image_sizes.append(pixels.shape[1::-1])
            if cache:
                cached_images[index] = pixels
        all_boxes, counts = np.concatenate(boxes), np.array([*map(len, classes)], np.int32)
        annotations = AnnotationIndex(counts, np.concatenate(classes), (all_boxes[:, 2:] - all_boxes[:, :2]) / side)
        self.labels = LabelTable(annotations, np.array(image_sizes), Polygons.from_boxes(all_boxes))
        self.window_size = 0 if cache or len(dataset) <= POOL_CAPACITY else POOL_CAPACITY // 3
        self.shared_pool: ImagePool | None = None
        self.pools_by_process: dict[int, ImagePool] = {}
        if cache:
            self.shared_pool = ImagePool(cached_images.pop, self.labels.image_sizes, 3, len(dataset), CPU)
            self.shared_pool.load(np.arange(len(dataset)))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"pools_by_process": {}}

    def _read_sample(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The image with a longer side of `side`, its boxes in those pixels, and their classes."""
        sample = self.dataset[index]
        if not (isinstance(sample, tuple | list) and len(sample) == 2 and isinstance(sample[1], Mapping)):
            raise LeitnerError(f"Sample {index} must be an image and a dict with its boxes and labels.")
        try:
            pixels = _as_bytes(sample[0])
            height, width = pixels.shape[:2]
            boxes, classes = _labelled(sample[1], width, height)
        except LeitnerError as error:
            raise LeitnerError(f"Sample {index}: {error}") from error
        scale = self.side / max(width, height)
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
        return pixels, boxes * np.array(size * 2, np.float32), classes

    def _decode_image(self, index: int) -> np.ndarray:
        pixels, boxes, _ = self._read_sample(index)
        if not np.array_equal(boxes, self.labels.boxes[self.get_objects(index)]):
            raise LeitnerError(f"Sample {index} has other boxes than before. Augment in `transform`, after packing.")
        return pixels

    def get_objects(self, index: int) -> slice:
        annotations = self.labels.annotations
        return slice(annotations.starts[index], annotations.starts[index] + annotations.counts[index])

    def get_pool(self) -> ImagePool:
        if self.shared_pool:
            return self.shared_pool
        if (process_id := os.getpid()) not in self.pools_by_process:
            pool = ImagePool(self._decode_image, self.labels.image_sizes, 3, POOL_CAPACITY, CPU)
            self.pools_by_process = {process_id: pool}
        return self.pools_by_process[process_id]
