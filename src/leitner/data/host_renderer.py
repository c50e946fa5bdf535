"""The renderer's equivalent in OpenCV for upright tiles, which on a CPU is several times as fast."""

from typing import Any

import cv2
import numpy as np

from leitner.data.composition import Composition
from leitner.data.pool import ImagePool

HUE_PERIOD = 180  # of OpenCV's 8-bit HSV


def is_upright(composition: Composition) -> bool:
    """Whether there is one layer, without rotation, shear or perspective."""
    return not composition.opacities and not composition.layouts[0].matrices[:, [0, 1, 2, 2], [1, 0, 0, 1]].any()


def render_upright_batch(pool: ImagePool, composition: Composition) -> np.ndarray:
    """The samples as uint8 (sample count, channels, height, width). The `pool` is in host memory and has the images."""
    (layout,), size, slots = composition.layouts, composition.output_size, pool.pixels.numpy()
    tiles, matrices = layout.tiles, layout.matrices[layout.tiles.samples]
    zooms, shifts = matrices[:, [0, 1], [0, 1]], matrices[:, :2, 2]
    # A pixel belongs to the tile that holds its center.
    corners = np.sort(tiles.rectangles.reshape(-1, 2, 2) * zooms[:, None] + shifts[:, None], axis=1)
    windows = np.ceil(corners - 0.5).clip(0, size).astype(int)
    # From a window's pixel indices to those of the slot, which has a border of 1.
    steps = 1 / (zooms * tiles.scales[:, None])
    origins = (windows[:, 0] + 0.5 - shifts) * steps + 0.5 - tiles.offsets / tiles.scales[:, None]
    to_slots = np.dstack([steps[:, :, None] * np.eye(2), origins])

    output = np.empty((len(layout.matrices), pool.channels, *size[::-1]), np.uint8)
    options: dict[str, Any] = {"flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, "borderMode": cv2.BORDER_REPLICATE}
    rows = zip(tiles.samples, pool.slot_by_image[tiles.images], windows.tolist(), to_slots, strict=True)
    for sample, slot, ((left, top), (right, bottom)), to_slot in rows:
        if left < right and top < bottom:
            for source, window in zip(slots[:, slot], output[sample, :, top:bottom, left:right], strict=True):
                window[:] = cv2.warpAffine(source, to_slot, (right - left, bottom - top), **options)
    if pool.channels == 3 and composition.hsv_gains.any():
        for planes, gains in zip(output, composition.hsv_gains, strict=True):
            _adjust_hsv(planes, *gains)
    return output


def _adjust_hsv(planes: np.ndarray, hue_shift: float, saturation_gain: float, value_gain: float) -> None:
    levels = np.arange(256)
    hues = np.round(levels + hue_shift * HUE_PERIOD) % HUE_PERIOD
    table = np.dstack([hues, levels * (1 + saturation_gain), levels * (1 + value_gain)]).round().clip(0, 255)
    hsv = cv2.LUT(cv2.cvtColor(cv2.merge(list(planes)), cv2.COLOR_RGB2HSV), table.astype(np.uint8))
    planes[:] = cv2.split(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB))
