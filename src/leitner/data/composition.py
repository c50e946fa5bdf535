"""The host-side description of a batch: its layers, color parameters and targets, without any pixels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from leitner.data.layout import Layout, LayoutSampler
from leitner.data.mixing import apply_copy_paste, apply_cutmix, apply_mixup
from leitner.data.targets import Targets, project_targets
from leitner.plan import Order


@dataclass(frozen=True)
class Composition:
    output_size: np.ndarray  # width, height
    layouts: list[Layout]  # the base layer, then the overlays
    opacities: list[np.ndarray]  # one per overlay
    hsv_gains: np.ndarray  # (sample count, 3): hue shift in turns, relative change of saturation and of value
    is_bgr: np.ndarray
    targets: Targets

    def get_images(self) -> np.ndarray:
        """The distinct images that the tiles show."""
        return np.unique(np.concatenate([layout.tiles.images for layout in self.layouts]))

    def get_whole_images(self) -> np.ndarray:
        """For each sample, its image if it has one tile and no overlay, else -1."""
        tiles = self.layouts[0].tiles
        _, first_tiles, tile_counts = np.unique(tiles.samples, return_index=True, return_counts=True)
        return np.where((tile_counts == 1) & (not self.opacities), tiles.images[first_tiles], -1)


def compose_batch(
    sampler: LayoutSampler, images: np.ndarray, orders: dict[int, Order], partner_images: np.ndarray, use_mosaic: bool
) -> Composition:
    """Draw the augmentation of one batch.

    Args:
        images: The planned image of each sample.
        orders: The packed samples, by their index in the batch.
        partner_images: The images from which mosaic partners and overlays are drawn.
        use_mosaic: Whether samples that are not packed may become mosaics.
    """
    augmentation, rng, count = sampler.augmentation, sampler.rng, len(images)
    flips = rng.random((count, 2)) < (augmentation.fliplr, augmentation.flipud)

    def sample_layout(images: np.ndarray, orders: dict[int, Order]) -> Layout:
        partners = rng.choice(partner_images, (count, 3)) if use_mosaic else None
        return sampler.sample_layout(images, partners, orders).flip(flips, sampler.output_size)

    def project(layout: Layout) -> Targets:
        return project_targets(sampler.labels, layout, augmentation, sampler.output_size)

    layouts, opacities = [sample_layout(images, orders)], []
    targets = project(layouts[0])
    mixers: dict[Callable[[LayoutSampler, int, Targets, Targets], tuple[np.ndarray, Targets]], float] = {
        apply_copy_paste: augmentation.copy_paste * sampler.labels.has_polygons,
        apply_mixup: augmentation.mixup,
        apply_cutmix: augmentation.cutmix,
    }
    for mix in filter(mixers.get, mixers):
        is_mirror = mix is apply_copy_paste and augmentation.copy_paste_mode == "flip"
        layout = layouts[0].mirror() if is_mirror else sample_layout(rng.choice(partner_images, count), {})
        opacity, added_targets = mix(sampler, count, targets, project(layout))
        if len(added_targets.samples) or opacity.any():
            layouts.append(layout)
            opacities.append(opacity)
            targets = Targets.concatenate([targets, added_targets])
    hsv_gains = rng.uniform(-1, 1, (count, 3)) * augmentation.hsv_gains
    is_bgr = rng.random(count) < augmentation.bgr
    return Composition(sampler.output_size, layouts, opacities, hsv_gains, is_bgr, targets)
