"""The conversion of one COCO annotation to a shape. Its geometry is decoded only if the task uses it."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from leitner.datasets import geometry
from leitner.datasets.images import read_upright_size
from leitner.datasets.options import Options
from leitner.datasets.parsing import Number
from leitner.datasets.readers.masks import trace_run_lengths, unpack_coco_counts
from leitner.datasets.readers.shapes import create_box_shape, create_polygon_shape
from leitner.datasets.records import Points, Sample, Shape, Size

ABSENT = Raw(b"null")
Id = int | float | str


class Annotation(Struct, gc=False):
    image_id: Id
    category_id: Id
    id: Any = None
    bbox: tuple[Number, ...] | None = None
    iscrowd: bool | int | None = None
    segmentation: Raw = ABSENT
    keypoints: Raw = ABSENT
    attributes: Raw = ABSENT
    rotation: Number | None = None
    angle: Any = None


class RunLengths(Struct):
    size: tuple[int, int]  # height, width
    counts: list[int] | str


class Attributes(Struct):
    """CVAT writes `occluded` for every annotation, and `rotation` in degrees for every box."""

    occluded: Any = None
    rotation: Number | None = None


Segmentation = list[tuple[Number, ...] | Number] | RunLengths | None
_decode_segmentation = msgspec.json.Decoder(Segmentation, strict=False).decode
_decode_keypoints = msgspec.json.Decoder(list[Number] | None, strict=False).decode
_decode_attributes = msgspec.json.Decoder(Attributes | list | str | None, strict=False).decode


def is_dropped_crowd(annotation: Annotation, mode: str) -> bool:
    """`mode` is the value of crowds=. CVAT sets `iscrowd` on every run-length mask, although each is one object."""
    if not annotation.iscrowd or mode != "auto":
        return bool(annotation.iscrowd) and mode == "drop"
    is_from_cvat = _get_attributes(annotation).occluded is not None
    return not (is_from_cvat and bytes(annotation.segmentation).startswith(b"{"))


def convert_annotation(annotation: Annotation, name: str, sample: Sample, options: Options) -> Shape:
    """Raises ValueError if `annotation` is invalid."""
    bbox = annotation.bbox
    if bbox and len(bbox) != 4:
        raise ValueError(f"bbox has {len(bbox)} numbers, not 4")
    if not bbox and annotation.segmentation is ABSENT:
        raise ValueError("it has neither a bbox nor a segmentation")
    left, top, width, height = bbox or (0, 0, 0, 0)
    box = left, top, left + width, top + height
    degrees = annotation.rotation
    if annotation.attributes is not ABSENT:
        degrees = _get_attributes(annotation).rotation or degrees
    polygon: Points = ()
    if options.task in ("segment", "obb") or degrees or not (width and height):
        polygon = _decode_polygon(annotation.segmentation, sample, options)

    # A rotated box is stored unrotated. A rotated ellipse has its rotation applied to the segmentation already.
    if degrees and len(polygon) <= 8:
        shape = create_box_shape(name, box, degrees)
    elif width and height and not degrees:
        shape = Shape(name, box, polygon)
    else:
        shape = create_polygon_shape(name, polygon)
    if options.task == "pose":
        shape.keypoints = _decode_keypoints(annotation.keypoints) or ()
        if len(shape.keypoints) % 3:
            raise ValueError(f"keypoints has {len(shape.keypoints)} numbers, which are not x, y, visibility triples")
    return shape


def _get_attributes(annotation: Annotation) -> Attributes:
    attributes = _decode_attributes(annotation.attributes)
    return attributes if isinstance(attributes, Attributes) else Attributes()


def _decode_polygon(encoded: Raw, sample: Sample, options: Options) -> Points:
    segmentation = _decode_segmentation(encoded)
    if not segmentation:
        return ()
    if isinstance(segmentation, RunLengths):
        return _trace_scaled_mask(segmentation, sample, options)
    candidates: list[Any] = [segmentation] if isinstance(segmentation[0], float) else segmentation  # a flat list
    rings = []
    for ring in candidates:
        if isinstance(ring, float) or len(ring) % 2:
            raise ValueError("a polygon is not a list of x, y pairs")
        if len(ring) >= 6:
            rings.append(ring)
    return geometry.join_rings(rings)


def _trace_scaled_mask(mask: RunLengths, sample: Sample, options: Options) -> Points:
    """A mask covers the whole image, at any resolution. Return its polygon in the coordinates of the labels."""
    height, width = mask.size
    if not 0 < min(width, height) <= max(width, height) < 2**31:
        raise ValueError(f"a mask cannot be {str(width)[:20]}x{str(height)[:20]} pixels")
    image_size: Size | None = sample.size
    if not image_size or min(image_size) < 1 or options.size == "image":
        image_size = read_upright_size(sample.image) or (width, height)
    scale_x, scale_y = image_size[0] / width, image_size[1] / height
    if abs(scale_x / scale_y - 1) > 0.01 + 1 / min(width, height):
        raise ValueError(
            f"its mask cannot be {width}x{height} pixels for an image of {image_size[0]:g}x{image_size[1]:g}:"
            " the aspect ratios differ (`size` is [height, width])"
        )
    counts = unpack_coco_counts(mask.counts) if isinstance(mask.counts, str) else mask.counts
    polygon = trace_run_lengths(counts, width, height, column_major=True)
    if scale_x == scale_y == 1:
        return polygon
    return [value * (scale_y if index % 2 else scale_x) for index, value in enumerate(polygon)]
