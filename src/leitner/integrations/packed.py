"""Object packing, as a wrapper around a torchvision-style data set."""

import random
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset
from torchvision import tv_tensors

from leitner.data.augmentation import Augmentation
from leitner.data.composition import compose_batch
from leitner.data.layout import LayoutSampler
from leitner.data.renderer import render_batch
from leitner.integrations.sources import Sources
from leitner.plan import Order
from leitner.policies.auto import WHOLE_EPOCH_FRACTION
from leitner.sampling.schedule import Schedule, whole_number
from leitner.utils.errors import LeitnerError

LEAST_CANVAS = 32  # pixels; a smaller one cannot be cut into as many tiles as a plan may ask for
Sample = tuple[tv_tensors.Image, dict[str, Any]]
Transform = Callable[[tv_tensors.Image, dict[str, Any]], Any]


class PackedDataset(Dataset):
    """Gives a canvas where its schedule's sampler orders one, and a whole image for a plain index.

    `dataset` gives an image and a dict of `boxes` and `labels`, without random augmentation. Whole images are resized
    to a longer side of `side` and go through `whole_transform`. Then they and the canvases go through `transform`.
    """

    def __init__(
        self,
        dataset: Any,
        side: int,
        transform: Transform | None = None,
        *,
        whole_transform: Transform | None = None,
        scales: tuple[float, float] = (0.5, 1.5),
        cache: bool = False,
    ) -> None:
        side = whole_number("side", side, LEAST_CANVAS)
        if np.shape(scales) != (2,) or not 0 < scales[0] <= scales[1] < np.inf:
            raise LeitnerError(f"scales={scales} must be the least and the most scale, both above 0.")
        self.sources = Sources(dataset, side, cache)
        self.augmentation = Augmentation(min_scale=scales[0], max_scale=scales[1])
        self.transform, self.whole_transform = transform, whole_transform

    def schedule(
        self, epochs: int, *arguments: Any, whole_share: float = WHOLE_EPOCH_FRACTION, **options: Any
    ) -> Schedule:
        """Takes what `Schedule` takes after the size. The last `whole_share` of the epochs have no canvases."""
        if not 0 <= whole_share <= 1:
            raise LeitnerError(f"whole_share={whole_share} must be a number from 0 to 1.")
        schedule = Schedule(len(self), epochs, *arguments, annotations=self.sources.labels.annotations, **options)
        schedule.run = replace(
            schedule.run,
            packed_epochs=int(epochs * (1 - whole_share) + 1e-9),
            least_scale=self.augmentation.min_scale,
            most_scale=self.augmentation.max_scale,
            window_size=self.sources.window_size,
        )
        return schedule

    def for_scoring(self, transform: Transform | None = None) -> PackedDataset:
        """The same images in the same memory, with `transform` in place of the augmentation."""
        plain = copy(self)
        plain.transform, plain.whole_transform = transform, None
        return plain

    def __len__(self) -> int:
        return len(self.sources.dataset)

    def __getitem__(self, request: int | Order) -> Any:
        if isinstance(request, Order):
            sample = self._render_packed_sample(request)
        else:
            sample = self._get_whole_sample(range(len(self))[request])
            sample = self.whole_transform(*sample) if self.whole_transform else sample
        return self.transform(*sample) if self.transform else sample

    def _get_whole_sample(self, index: int) -> Sample:
        labels, objects = self.sources.labels, self.sources.get_objects(index)
        # A copy, so that a transform that works in place cannot alter the pool.
        pixels = self.sources.get_pool().get_image(index).clone(memory_format=torch.contiguous_format)
        return _create_sample(pixels, labels.boxes[objects], labels.annotations.labels[objects])

    def _render_packed_sample(self, order: Order) -> Sample:
        labels, rng = self.sources.labels, np.random.default_rng(random.getrandbits(64))
        sampler = LayoutSampler(labels, self.augmentation, np.full(2, self.sources.side), rng)
        images = labels.find_images(order.objects[:1])
        composition = compose_batch(sampler, images, {0: order}, images, use_mosaic=False)
        pixels, targets = render_batch(self.sources.get_pool(), composition)[0], composition.targets
        return _create_sample(pixels, targets.polygons.get_bounds(), targets.classes)


def _create_sample(pixels: torch.Tensor, boxes: np.ndarray, labels: np.ndarray) -> Sample:
    size = pixels.shape[1], pixels.shape[2]
    target = {
        "boxes": tv_tensors.BoundingBoxes(boxes.copy(), format="XYXY", canvas_size=size, dtype=torch.float32),
        "labels": torch.tensor(labels, dtype=torch.int64),
    }
    return tv_tensors.Image(pixels), target
