"""The decoding of an image for tiling, and the encoding of its tiles without loss of bands or bit depth."""

from typing import NamedTuple

import numpy as np
lazy import cv2

from leitner.datasets.images import read_header
from leitner.datasets.naming import get_suffix

JPEG_QUALITY = 95
Window = tuple[int, int, int, int]  # left, top, right, bottom


class Raster(NamedTuple):
    """Upright pixels. Only a TIFF has several pages, which Ultralytics can read as channels."""

    pages: list[np.ndarray]
    tile_suffix: str

    def encode_tile(self, window: Window) -> bytes:
        left, top, right, bottom = window
        crops = [np.ascontiguousarray(page[top:bottom, left:right]) for page in self.pages]
        if self.tile_suffix == "tif":
            # OpenCV's default compression for three float channels is lossy.
            parameters = [cv2.IMWRITE_TIFF_COMPRESSION, cv2.IMWRITE_TIFF_COMPRESSION_LZW]
            return cv2.imencodemulti(".tif", crops, parameters)[1].tobytes()
        parameters = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY] if self.tile_suffix == "jpg" else []
        return cv2.imencode(f".{self.tile_suffix}", crops[0], parameters)[1].tobytes()


def decode_raster(path: str) -> Raster | None:
    """None if OpenCV cannot decode the image."""
    content = np.fromfile(path, np.uint8)
    if get_suffix(path) in ("tif", "tiff"):
        _, pages = cv2.imdecodemulti(content, cv2.IMREAD_UNCHANGED)  # applies the orientation tag
        # Pages of another size are overviews or thumbnails.
        return Raster([page for page in pages if page.shape[:2] == pages[0].shape[:2]], "tif") if pages else None
    pixels, header = cv2.imdecode(content, cv2.IMREAD_UNCHANGED), read_header(path)
    if pixels is None or header is None:
        return None
    fits_jpeg = pixels.dtype == np.uint8 and pixels.shape[2:] in ((), (3,))
    return Raster([_apply_orientation(pixels, header.orientation)], "jpg" if fits_jpeg else "png")


def _apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
