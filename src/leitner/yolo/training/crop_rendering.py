"""Classification batches in stock's format, rendered on the device."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from torchvision import transforms

from leitner.data.crops import CropAugmentation, render_crops
from leitner.data.pool import to_device
from leitner.plan import Plan
from leitner.yolo.classification import ClassificationView
from leitner.yolo.customization import find_override
from leitner.yolo.training.pooled_renderer import PendingBatch, PooledRenderer, decode_reduced_jpeg

FLIPS = transforms.RandomHorizontalFlip, transforms.RandomVerticalFlip
STOCK_TRANSFORMS = [
    transforms.RandomResizedCrop,
    transforms.RandAugment,
    transforms.ToTensor,
    transforms.Normalize,
    transforms.RandomErasing,
]
MIN_STORED_CROP_AREA = 0.25  # a smaller crop is enlarged from the pool, which bounds the size of a slot


def _get_steps(dataset: Any) -> list[Any]:
    """The transforms other than flips."""
    is_list = type(dataset.torch_transforms) is transforms.Compose
    return [step for step in dataset.torch_transforms.transforms if type(step) not in FLIPS] if is_list else []


def find_crop_customization(dataset: Any) -> str | None:
    """What the transforms of a classification `dataset` do that the renderer does not."""
    if list(map(type, steps := _get_steps(dataset))) != STOCK_TRANSFORMS:
        return "transforms other than stock's with auto_augment=randaugment"
    crop, rand_augment, *_, erasing = steps
    is_bilinear = crop.interpolation == rand_augment.interpolation == transforms.InterpolationMode.BILINEAR
    if not is_bilinear or crop.size[0] != crop.size[1] or rand_augment.fill or erasing.value != 0:
        return "the changed parameters of the transforms"
    return "the class names that a flip exchanges" if dataset.flip_cls else find_override(dataset, ("imread",))


def read_crop_augmentation(dataset: Any) -> CropAugmentation:
    """`find_crop_customization(dataset)` must be None."""
    crop, rand_augment, _, normalization, erasing = _get_steps(dataset)
    flips = {type(step): step.p for step in dataset.torch_transforms.transforms if type(step) in FLIPS}
    return CropAugmentation(
        size=crop.size[0],
        crop_areas=crop.scale,
        crop_ratios=crop.ratio,
        fliplr=flips.get(FLIPS[0], 0),
        flipud=flips.get(FLIPS[1], 0),
        operation_count=rand_augment.num_ops,
        magnitude=rand_augment.magnitude / (rand_augment.num_magnitude_bins - 1),
        mean=tuple(map(float, normalization.mean)),
        std=tuple(map(float, normalization.std)),
        erasing=erasing.p,
        erased_areas=erasing.scale,
        erased_ratios=(1 / erasing.ratio[1], 1 / erasing.ratio[0]),  # torchvision's are height over width
    )


class CropRenderer(PooledRenderer):
    """The pool holds each image stretched to a square, at the resolution that the smallest crop needs."""

    def __init__(self, view: ClassificationView, device: torch.device, shared_pools: dict | None = None) -> None:
        augmentation, shapes = read_crop_augmentation(view.source), np.array([label["shape"] for label in view.labels])
        needed_side = math.ceil(augmentation.size / math.sqrt(max(augmentation.crop_areas[0], MIN_STORED_CROP_AREA)))
        self.side = min(needed_side, int(shapes.max()))
        self.aspect_ratios = shapes[:, 1] / shapes[:, 0]
        self.classes = np.array([class_id for _, class_id in view.source.samples])
        super().__init__(view, np.full((len(view), 2), self.side), 3, device, shared_pools)

    def decode_image(self, index: int) -> np.ndarray:
        size = self.side, self.side
        if (image := decode_reduced_jpeg(self.dataset.labels[index], size, cv2.IMREAD_COLOR)) is None:
            image = self.dataset.load_image(index)[0]
        interpolation = cv2.INTER_AREA if min(image.shape[:2]) > self.side else cv2.INTER_LINEAR
        return cv2.cvtColor(cv2.resize(image, size, interpolation=interpolation), cv2.COLOR_BGR2RGB)

    def prepare_batches(
        self, plan: Plan, batches: list[np.ndarray], rng: np.random.Generator
    ) -> Iterator[PendingBatch]:
        augmentation = read_crop_augmentation(self.dataset.source)
        for images in map(plan.images.take, batches):
            self.pool.prefetch(images, self.executor)
            yield PendingBatch(partial(self.render, images, augmentation, rng), images, images)

    def render(self, images: np.ndarray, augmentation: CropAugmentation, rng: np.random.Generator) -> dict[str, Any]:
        pixels = render_crops(self.pool, images, self.aspect_ratios[images], augmentation, rng)
        return {"img": pixels, "cls": to_device(self.classes[images], self.device)}
