"""The conversion of masks to polygons. Invalid masks raise ValueError before any pixel is allocated."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image
lazy import cv2

from leitner.datasets.geometry import join_rings
from leitner.datasets.images import MAX_PIXELS, any_size
from leitner.datasets.records import Points

MAX_DECODED_PIXELS = 2**26


def trace_mask(mask: np.ndarray, offset: tuple[float, float] = (0, 0)) -> Points:
    """One polygon along the pixel edges of all parts and holes of a uint8 `mask`, translated by `offset`."""
    left, top, width, height = cv2.boundingRect(mask)
    if not width:
        return ()
    # OpenCV traces pixel centers. At twice the resolution, these round to the edges of the original pixels.
    doubled = cv2.resize(
        mask[top : top + height, left : left + width], None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST
    )
    rings = []
    for contour in cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        vertices = (contour[:, 0] + 1) // 2
        vertices = vertices[(vertices != np.roll(vertices, 1, axis=0)).any(axis=1)]
        rings.append((vertices + np.add(offset, (left, top), dtype=float)).ravel().tolist())
    return join_rings([ring for ring in rings if ring])


def trace_run_lengths(counts: Sequence[int], width: int, height: int, column_major: bool = False) -> Points:
    """The polygon of a mask whose `counts` alternate between background and foreground."""
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        raise ValueError(f"a mask cannot be {width}x{height} pixels")
    if min(counts, default=0) < 0 or sum(counts) != width * height:
        raise ValueError(f"the run lengths do not add up to the mask's {width}x{height} pixels")
    if len(counts) < 2:
        return ()
    # Decode only the lines from the first foreground run to the last.
    line_length = height if column_major else width
    first_line, leading_count = divmod(counts[0], line_length)
    runs = [leading_count, *counts[1:]]
    if len(runs) % 2:
        runs[-1] %= line_length
    _check_decoded_size(sum(runs), width, height)
    lines = np.repeat((np.arange(len(runs)) % 2).astype(np.uint8), runs).reshape(-1, line_length)
    if not lines.size:
        return ()
    return (
        trace_mask(np.ascontiguousarray(lines.T), (first_line, 0))
        if column_major
        else trace_mask(lines, (0, first_line))
    )


def decode_png_mask(encoded: str) -> np.ndarray:
    """The nonzero pixels of a base64-encoded image."""
    try:
        with any_size(), Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"]) as image:
            _check_decoded_size(image.width * image.height, *image.size)
            return np.array(image if image.mode in ("L", "P") else image.convert("L"))
    except (OSError, SyntaxError, ImportError) as error:
        raise ValueError(f"the mask is not a PNG image ({type(error).__name__})") from None


def unpack_coco_counts(text: str) -> list[int]:
    """COCO's compressed counts: five bits per character, signed, and from the fourth on relative to `counts[-2]`.

    The COCO libraries decode this text straight to pixels, so they cannot validate the counts first.
    """
    counts: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - 48
        if not 0 <= code < 64 or shift > 35:
            raise ValueError("the mask's counts are not in COCO's compressed form")
        value |= (code & 0x1F) << shift
        shift += 5
        if not code & 0x20:
            if code & 0x10:
                value -= 1 << shift
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts


def unpack_label_studio_counts(packed: bytes, pixel_count: int) -> list[int]:
    """Row-major counts from a Label Studio brush mask, which is an RGBA image in a bit-packed run-length code.

    The header has the value count (32 bits), the value width (5) and four length widths (4 each). Each run has a
    repeat flag (1), the index of a length width (2), its length, and one value or, without the flag, all its values.
    A pixel is foreground if its alpha is at least 128.
    """
    position = 0

    def read_bits(bit_count: int) -> int:
        nonlocal position
        start, position = position, position + bit_count
        if position > 8 * len(packed):
            raise ValueError("the brush mask's rle is truncated")
        return int.from_bytes(packed[start // 8 : (position + 7) // 8]) >> (-position % 8) & ((1 << bit_count) - 1)

    if (value_count := read_bits(32)) != 4 * pixel_count:
        raise ValueError(f"the brush mask's rle has {value_count // 4} pixels, but the image has {pixel_count}")
    value_width = read_bits(5) + 1
    length_widths = [read_bits(4) + 1 for _ in range(4)]
    counts, value_index = [0], 0
    while value_index < value_count:
        is_repeated = read_bits(1)
        length = read_bits(length_widths[read_bits(2)]) + 1
        for step in [length] if is_repeated else [1] * length:
            is_foreground = read_bits(value_width) >= 128
            alpha_count = (value_index + step) // 4 - value_index // 4
            value_index += step
            if alpha_count and is_foreground == len(counts) % 2:
                counts.append(0)
            counts[-1] += alpha_count
    return counts


def _check_decoded_size(pixel_count: int, width: int, height: int) -> None:
    if pixel_count > MAX_DECODED_PIXELS:
        raise ValueError(f"its mask of {width}x{height} pixels spans more than the limit of {MAX_DECODED_PIXELS:,}")
