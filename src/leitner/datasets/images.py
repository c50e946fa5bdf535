"""Reading an image's header, and putting the image into the output."""

# ruff: noqa: PTH114, PTH123
import os
import shutil
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from PIL import Image

MAX_PIXELS = 2**30  # the most that OpenCV decodes; DOTA's largest images need more than Pillow's default
BINARY = getattr(os, "O_BINARY", 0)  # only Windows has it
ORIENTATION_TAG = 274
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
JPEG_FRAMES = (0xC0, 0xC1, 0xC2)
JPEG_EXIF = 0xE1


class Header(NamedTuple):
    width: int  # as stored, before EXIF turns it
    height: int
    orientation: int = 1
    unterminated: bool = False  # a JPEG with no end marker, which older versions of Ultralytics save again


def read_header(path: str) -> Header | None:
    """None if the file is not an image that can be read."""
    descriptor = os.open(path, os.O_RDONLY | BINARY)  # a file object costs as much again as the reads do
    try:
        head = os.read(descriptor, 4096)
        unterminated = False
        if head.startswith(JPEG_START):
            os.lseek(descriptor, -2, os.SEEK_END)
            unterminated = os.read(descriptor, 2) != JPEG_END
            if size := _plain_jpeg_size(head):
                return Header(*size, 1, unterminated)
    finally:
        os.close(descriptor)
    try:
        with any_size(), Image.open(path) as image:
            # Asked for EXIF data that its header lacks, a PNG decodes all its pixels.
            exif = image.getexif() if image.format != "PNG" or "exif" in image.info else Image.Exif()
            # For a TIFF, Pillow gives the turned size; its tags give the stored one.
            width, height = (exif[256], exif[257]) if image.format == "TIFF" else image.size
            orientation = exif.get(ORIENTATION_TAG, 1)
            return Header(width, height, orientation if orientation in range(1, 9) else 1, unterminated)
    except OSError, ValueError, SyntaxError, ImportError, KeyError:  # once loaded, Ultralytics tries a HEIF plug-in too
        return None


def read_upright_size(path: str) -> tuple[int, int] | None:
    """The width and height after EXIF orientation, or None if the image is unreadable."""
    if (header := read_header(path)) is None:
        return None
    return (header.height, header.width) if header.orientation >= 5 else (header.width, header.height)


def _plain_jpeg_size(head: bytes) -> tuple[int, int] | None:
    """The size of a JPEG with no EXIF data. Leaving these to Pillow would about double the time that COCO takes."""
    at = 2
    while at + 9 <= len(head) and head[at] == 0xFF and head[at + 1] not in (JPEG_EXIF, 0xFF):
        if head[at + 1] in JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", head, at + 5)
            return width, height
        at += 2 + (head[at + 2] << 8 | head[at + 3])
    return None


@contextmanager
def any_size() -> Iterator[None]:
    """Lift Pillow's limit on pixels, for callers that apply MAX_PIXELS, and quiet its warnings on odd metadata."""
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def link(image: str, target: str) -> bool:
    """Give `image` a second name: a hard link, else a symbolic one. False if it had to be copied."""
    if os.path.islink(image):
        image = os.path.realpath(image)  # a hard link to a relative link would dangle
    for make in (os.link, os.symlink):
        try:
            make(image, target)
        except OSError:
            continue
        return True
    copy(image, target)
    return False


def copy(image: str, target: str) -> None:
    # "x": were the target already a link to some image, writing through it would alter that image.
    with open(image, "rb") as original, open(target, "xb") as duplicate:
        shutil.copyfileobj(original, duplicate)
