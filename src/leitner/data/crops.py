"""The augmentation of a classification batch, on the pool's device and without a host sync."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as transforms

from leitner.data.pool import ImagePool, to_device

RECTANGLE_ATTEMPTS = 10  # as in torchvision
type Range = tuple[float, float]


@dataclass(frozen=True)
class CropAugmentation:
    """The parameters of torchvision's RandomResizedCrop, flips, RandAugment, Normalize and RandomErasing."""

    size: int
    crop_areas: Range  # fractions of the image
    crop_ratios: Range  # width over height
    fliplr: float
    flipud: float
    operation_count: int
    magnitude: float  # from 0 to 1
    mean: tuple[float, ...]
    std: tuple[float, ...]
    erasing: float
    erased_areas: Range
    erased_ratios: Range


def sample_rectangles(
    aspect_ratios: np.ndarray, areas: Range, ratios: Range, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The origin and the size of a random rectangle in each image, as fractions of its width and height.

    Where no attempt fits into an image, the rectangle is the largest centered one whose ratio is within `ratios`.
    """
    shape = RECTANGLE_ATTEMPTS, len(aspect_ratios)
    stretches = np.exp(rng.uniform(math.log(ratios[0]), math.log(ratios[1]), shape)) / aspect_ratios
    attempts = np.sqrt(rng.uniform(*areas, shape)[..., None] * np.dstack([stretches, 1 / stretches]))
    fits = (attempts <= 1).all(2)
    stretch = aspect_ratios.clip(*ratios) / aspect_ratios
    centered = np.minimum(np.column_stack([stretch, 1 / stretch]), 1)
    has_fit = fits.any(0)[:, None]
    sizes = np.where(has_fit, attempts[fits.argmax(0), np.arange(shape[1])], centered)
    return np.where(has_fit, rng.random(sizes.shape), 0.5) * (1 - sizes), sizes


def get_rand_augment_operations(magnitude: float, size: int) -> list[Callable[[torch.Tensor], torch.Tensor]]:
    """RandAugment's 14 operations on uint8 batches, once for each sign, so that all entries are equally likely."""
    identity = {"angle": 0.0, "translate": [0, 0], "scale": 1.0, "shear": [0.0, 0.0]}
    warp = partial(transforms.affine, interpolation=InterpolationMode.BILINEAR, **identity)
    operations: list[Callable[[torch.Tensor], torch.Tensor]] = []
    for signed in (magnitude, -magnitude):
        shear, shift, factor = math.degrees(math.atan(0.3 * signed)), int(150 / 331 * size * signed), 1 + 0.9 * signed
        operations += [
            torch.clone,
            partial(warp, shear=[shear, 0.0], center=[0, 0]),
            partial(warp, shear=[0.0, shear], center=[0, 0]),
            partial(warp, translate=[shift, 0]),
            partial(warp, translate=[0, shift]),
            partial(warp, angle=30 * signed),
            partial(transforms.adjust_brightness, brightness_factor=factor),
            partial(transforms.adjust_saturation, saturation_factor=factor),
            partial(transforms.adjust_contrast, contrast_factor=factor),
            partial(transforms.adjust_sharpness, sharpness_factor=factor),
            partial(transforms.posterize, bits=8 - round(4 * magnitude)),
            partial(transforms.solarize, threshold=255 * (1 - magnitude)),
            transforms.autocontrast,
            transforms.equalize,
        ]
    return operations


def _sample_crops(
    pool: ImagePool, images: np.ndarray, centers: np.ndarray, extents: np.ndarray, size: int
) -> torch.Tensor:
    """Bilinear crops as uint8. `centers` and `extents` are fractions of the image, and a negative extent flips it."""
    pool.load(np.unique(images))
    slots = to_device(pool.slot_by_image[images].astype(np.int64), pool.device)
    sources = pool.pixels[:, slots, 1:-1, 1:-1].transpose(0, 1).float()
    matrices = np.dstack([extents[:, :, None] * np.eye(2), 2 * centers - 1]).astype(np.float32)
    grid = F.affine_grid(to_device(matrices, pool.device), [len(images), 3, size, size], align_corners=False)
    return F.grid_sample(sources, grid, padding_mode="border", align_corners=False).add_(0.5).byte()


def render_crops(
    pool: ImagePool,
    images: np.ndarray,
    aspect_ratios: np.ndarray,
    augmentation: CropAugmentation,
    rng: np.random.Generator,
) -> torch.Tensor:
    """A normalized float sample of each of `images`, which the pool holds stretched to one size."""
    count, size, device = len(images), augmentation.size, pool.device
    origins, extents = sample_rectangles(aspect_ratios, augmentation.crop_areas, augmentation.crop_ratios, rng)
    signs = 1 - 2 * (rng.random((count, 2)) < (augmentation.fliplr, augmentation.flipud))
    pixels = _sample_crops(pool, images, origins + extents / 2, extents * signs, size)

    operations = get_rand_augment_operations(augmentation.magnitude, size)
    for choices in rng.integers(len(operations), size=(augmentation.operation_count, count)):
        for choice in np.unique(choices).tolist():
            samples = to_device(np.flatnonzero(choices == choice), device)
            pixels.index_copy_(0, samples, operations[choice](pixels[samples]))

    statistics = np.array([augmentation.mean, augmentation.std], np.float32)[..., None, None] * 255
    mean, std = to_device(statistics, device)
    output = pixels.float().sub_(mean).div_(std)
    erased = np.flatnonzero(rng.random(count) < augmentation.erasing)
    origins, extents = sample_rectangles(
        np.ones(len(erased)), augmentation.erased_areas, augmentation.erased_ratios, rng
    )
    corners = np.round(np.hstack([origins, origins + extents]) * size).astype(int).tolist()
    for sample, (left, top, right, bottom) in zip(erased.tolist(), corners, strict=True):
        output[sample, :, top:bottom, left:right].zero_()
    return output
