"""The batched renderer: a composition and an image pool become pixels, on the pool's device, without a host sync."""

import numpy as np
import torch

from leitner.data.composition import Composition
from leitner.data.host_renderer import is_upright, render_upright_batch
from leitner.data.layout import PLANE_LIMIT, Layout
from leitner.data.polygons import MIN_HOMOGENEOUS_SCALE
from leitner.data.pool import ImagePool, to_device

# Output pixels per pass. On a CPU the intermediate tensors then stay in cache; elsewhere this bounds their memory.
CPU_CHUNK_PIXELS, ACCELERATOR_CHUNK_PIXELS = 2**16, 2**23
ROW_KEY_STRIDE = 2 * PLANE_LIMIT  # a tile's search key is its row times this, plus its right edge


def render_batch(pool: ImagePool, composition: Composition) -> torch.Tensor:
    """The samples as uint8 (sample count, channels, height, width)."""
    pool.load(composition.get_images())
    if pool.device.type == "cpu" and is_upright(composition):
        output = torch.from_numpy(render_upright_batch(pool, composition))
    else:
        output = render_layers(pool, composition)
    if pool.channels == 3 and composition.is_bgr.any():
        output = torch.where(to_device(composition.is_bgr, pool.device)[:, None, None, None], output.flip(1), output)
    return output


def render_layers(pool: ImagePool, composition: Composition) -> torch.Tensor:
    """Any composition, on any device. The `pool` has its images."""
    device, sample_count = pool.device, len(composition.is_bgr)
    width, height = composition.output_size.tolist()
    layers = [_upload_layout(layout, pool, max(width, height) // 2 + 2) for layout in composition.layouts]
    opacities = [to_device(opacity, device) for opacity in composition.opacities]
    hsv_gains = to_device(composition.hsv_gains.astype(np.float32), device)
    output = torch.empty((sample_count, pool.channels, height, width), dtype=torch.uint8, device=device)
    chunk_size = max((CPU_CHUNK_PIXELS if device.type == "cpu" else ACCELERATOR_CHUNK_PIXELS) // (width * height), 1)
    for start in range(0, sample_count, chunk_size):
        chunk = slice(start, start + chunk_size)
        images, *overlays = (_sample_tiles(pool.pixels, height, width, *(x[chunk] for x in layer)) for layer in layers)
        for overlay, opacity in zip(overlays, opacities, strict=True):
            images.lerp_(overlay, opacity[chunk] / 255)
        if pool.channels == 3 and composition.hsv_gains.any():
            images = adjust_hsv(images, hsv_gains[chunk])
        output[chunk] = images.add_(0.5).transpose(0, 1)
    return output


def _upload_layout(layout: Layout, pool: ImagePool, radius: int) -> list[torch.Tensor]:
    """The per-sample arguments of `_sample_tiles`. Inner tile edges are integers within `radius` of the origin."""
    tiles, sample_count = layout.tiles, len(layout.matrices)
    columns = np.arange(len(tiles.samples)) - np.searchsorted(tiles.samples, tiles.samples)
    row_bottoms = np.full((sample_count, tiles.rows.max() + 1), np.inf)
    row_bottoms[tiles.samples, tiles.rows] = tiles.rectangles[:, 3]
    tile_keys = np.full((sample_count, columns.max() + 1), np.inf)
    tile_keys[tiles.samples, columns] = tiles.rows * ROW_KEY_STRIDE + tiles.rectangles[:, 2]
    parameters = np.zeros((sample_count, 4, tile_keys.shape[1]))
    # Plane coordinates to slot indices: pixel centers lie at 0.5, and a slot has a border of 1.
    shifts = 0.5 - tiles.offsets / tiles.scales[:, None]
    parameters[tiles.samples, :, columns] = np.column_stack(
        [shifts, 1 / tiles.scales, pool.slot_by_image[tiles.images]]
    )
    arrays = np.linalg.inv(layout.matrices), row_bottoms, tile_keys, parameters
    to_plane, bottoms, keys, tile_parameters = (to_device(array.astype(np.float32), pool.device) for array in arrays)
    # Lookup tables over the unit cells of the plane: the row at each y, and the tile at each x of each row.
    centers = torch.arange(0.5 - radius, radius, device=pool.device)
    row_keys = torch.arange(bottoms.shape[1], device=pool.device)[:, None] * ROW_KEY_STRIDE
    row_table = torch.searchsorted(bottoms, centers.repeat(sample_count, 1))
    tile_table = torch.searchsorted(keys, (row_keys + centers).view(-1).repeat(sample_count, 1))
    return [to_plane, row_table, tile_table, tile_parameters]


def _sample_tiles(
    pixels: torch.Tensor,
    height: int,
    width: int,
    to_plane: torch.Tensor,
    row_table: torch.Tensor,
    tile_table: torch.Tensor,
    parameters: torch.Tensor,
) -> torch.Tensor:
    """Bilinear samples of the pool's `pixels`, as float (channels, sample count, height, width)."""
    channels, _, slot_height, slot_width = pixels.shape
    output_x, output_y = (torch.arange(0.5, size, device=pixels.device) for size in (width, height))
    by_x, by_y, constant = to_plane.permute(2, 1, 0)[..., None, None]
    homogeneous = ((by_x * output_x + constant) + by_y * output_y[:, None]).flatten(2)
    plane = homogeneous[:2].div_(homogeneous[2].clamp_(min=MIN_HOMOGENEOUS_SCALE))

    cell_count = row_table.shape[1]
    cell_x, cell_y = plane.add(cell_count // 2).clamp_(0, cell_count - 1).long()
    tiles = tile_table.gather(1, cell_x.add_(row_table.gather(1, cell_y), alpha=cell_count))
    shift_x, shift_y, inverse_scale, slots = parameters.transpose(0, 1).gather(2, tiles.expand(4, -1, -1))
    x = shift_x.addcmul_(plane[0], inverse_scale).clamp_(0, slot_width - 1)
    y = shift_y.addcmul_(plane[1], inverse_scale).clamp_(0, slot_height - 1)

    indices = x.long().add_(y.long(), alpha=slot_width).add_(slots.long(), alpha=slot_width * slot_height)
    indices, flat_pixels = indices.view(1, -1).expand(channels, -1), pixels.view(channels, -1)
    top_left, top_right, bottom_left, bottom_right = (
        flat_pixels[:, offset:].gather(1, indices).float() for offset in (0, 1, slot_width, slot_width + 1)
    )
    weight_x, weight_y = x.frac_().view(-1), y.frac_().view(-1)
    top, bottom = top_left.lerp_(top_right, weight_x), bottom_left.lerp_(bottom_right, weight_x)
    return top.lerp_(bottom, weight_y).view(channels, -1, height, width)


def adjust_hsv(images: torch.Tensor, gains: torch.Tensor) -> torch.Tensor:
    """Shift the hue and scale the saturation and value of RGB `images` (3, sample count, height, width), 0 to 255."""
    red, green, blue = images
    hue_shift, saturation_gain, value_gain = gains.T[..., None, None]
    value = torch.maximum(torch.maximum(red, green), blue)
    chroma = (value - torch.minimum(torch.minimum(red, green), blue)).clamp_(min=1e-6)
    # The hue in sextants, from -3 to 3. This one expression equals the usual three-way case distinction.
    hue = (green + blue).sub_(red).sub_(value).div_(chroma).add_(2).copysign_(green - blue)
    saturation = chroma.div_(value.clamp(min=1e-6)).mul_(1 + saturation_gain).clamp_(max=1)
    value = value.mul_(1 + value_gain).clamp_(max=255)
    # A channel is at its maximum within one sextant of its own hue, and at its minimum beyond two.
    phases = 6 * hue_shift + torch.arange(15.0, 9.0, -2, device=images.device)[:, None, None, None]
    distances = (hue + phases).div_(6).frac_().mul_(6).sub_(3).abs_()
    return torch.addcmul(value, distances.sub_(1).clamp_(0, 1), saturation.mul_(value), value=-1)
