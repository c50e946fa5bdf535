"""Copy-paste, MixUp and CutMix. Each blends an overlay into a batch through a per-pixel opacity map.

Each function takes the batch's targets and the overlay's, and returns the opacity maps (sample count, height, width),
from 0 to 255, with the overlay's targets that the batch gains.
"""

import numpy as np

from leitner.data.layout import LayoutSampler
from leitner.data.masks import rasterize_polygons
from leitner.data.targets import Targets

MAX_PASTE_OCCLUSION = 0.3  # of an existing box's area
MIXUP_BETA = 32.0
CUTMIX_ATTEMPTS = 3


def _get_occlusions(rectangles: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """For each rectangle, the largest fraction of any box's area that it covers."""
    sides = np.minimum(rectangles[:, None, 2:], boxes[:, 2:]) - np.maximum(rectangles[:, None, :2], boxes[:, :2])
    return (sides.clip(min=0).prod(2) / (boxes[:, 2:] - boxes[:, :2]).prod(1)).max(1, initial=0)


def _create_opacity(sampler: LayoutSampler, sample_count: int) -> np.ndarray:
    return np.zeros((sample_count, *sampler.output_size[::-1]), np.uint8)


def apply_copy_paste(
    sampler: LayoutSampler, sample_count: int, base: Targets, overlay: Targets
) -> tuple[np.ndarray, Targets]:
    """Paste the fraction `copy_paste` of the overlay's objects that occlude little, the least occluding first."""
    augmentation, opacity = sampler.augmentation, _create_opacity(sampler, sample_count)
    base_boxes, overlay_boxes = base.polygons.get_bounds(), overlay.polygons.get_bounds()
    probability = 1 if augmentation.copy_paste_mode == "flip" else augmentation.copy_paste
    is_pasted = np.zeros(len(overlay_boxes), bool)
    for sample in np.intersect1d(base.samples, np.flatnonzero(sampler.rng.random(sample_count) < probability)):
        candidates = np.flatnonzero(overlay.samples == sample)
        occlusions = _get_occlusions(overlay_boxes[candidates], base_boxes[base.samples == sample])
        count = round(augmentation.copy_paste * np.count_nonzero(occlusions < MAX_PASTE_OCCLUSION))
        selected = candidates[np.argsort(occlusions, kind="stable")[:count]]
        is_pasted[selected] = True
        opacity[sample][rasterize_polygons(overlay.polygons[selected].split(), sampler.output_size) > 0] = 255
    return opacity, overlay[is_pasted]


def apply_mixup(
    sampler: LayoutSampler, sample_count: int, base: Targets, overlay: Targets
) -> tuple[np.ndarray, Targets]:
    is_mixed = sampler.rng.random(sample_count) < sampler.augmentation.mixup
    opacity = _create_opacity(sampler, sample_count)
    opacity[:] = np.round(255 * is_mixed * sampler.rng.beta(MIXUP_BETA, MIXUP_BETA, sample_count))[:, None, None]
    return opacity, overlay[is_mixed[overlay.samples]]


def apply_cutmix(
    sampler: LayoutSampler, sample_count: int, base: Targets, overlay: Targets
) -> tuple[np.ndarray, Targets]:
    """Replace a random rectangle that is free of objects, if the overlay has an object there."""
    rng, size, base_boxes = sampler.rng, sampler.output_size, base.polygons.get_bounds()
    rectangles = np.zeros((sample_count, 4), int)
    for sample in np.flatnonzero(rng.random(sample_count) < sampler.augmentation.cutmix):
        centers = rng.integers(size, size=(CUTMIX_ATTEMPTS, 2))
        half_sizes = (np.sqrt(rng.random((CUTMIX_ATTEMPTS, 1))) * size / 2).astype(int)
        attempts = np.hstack([centers - half_sizes, centers + half_sizes]).clip(0, np.tile(size, 2))
        if len(free := attempts[_get_occlusions(attempts, base_boxes[base.samples == sample]) == 0]):
            rectangles[sample] = free[0]
    pasted = overlay.crop(rectangles[overlay.samples], sampler.labels.has_polygons)
    opacity = _create_opacity(sampler, sample_count)
    for sample in np.unique(pasted.samples):
        left, top, right, bottom = rectangles[sample]
        opacity[sample, top:bottom, left:right] = 255
    return opacity, pasted
