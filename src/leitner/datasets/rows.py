"""The lines of a YOLO label file."""

from functools import cache
from itertools import chain

import numpy as np

from leitner.datasets.records import Shape, Size

MILLION = 10**6
NUMBER_BYTES = len(b" 0.123456")


def format_rows(shapes: list[Shape], class_ids: dict[str, int], size: Size) -> list[bytes]:
    """One line for each fitted shape. They all have outlines, or none has."""
    if shapes and shapes[0].polygon:
        return _outline_rows(shapes, class_ids, size)
    width, height = size
    lines = []
    for shape in shapes:
        left, top, right, bottom = shape.box
        across, down = (right - left) / width, (bottom - top) / height
        x, y = left / width + across / 2, top / height + down / 2
        end = _keypoints(shape, size) if shape.keypoints else b""
        lines.append(b"%d %.6f %.6f %.6f %.6f%b\n" % (class_ids[shape.name], x, y, across, down, end))
    return lines


def _keypoints(shape: Shape, size: Size) -> bytes:
    triples = zip(shape.keypoints[0::3], shape.keypoints[1::3], shape.keypoints[2::3], strict=True)
    return b"".join(b" %.6f %.6f %g" % (x / size[0], y / size[1], visibility) for x, y, visibility in triples)


def _outline_rows(shapes: list[Shape], class_ids: dict[str, int], size: Size) -> list[bytes]:
    """COCO's outlines hold some 45 million numbers. Looking their text up is several times faster than formatting."""
    points = np.fromiter(chain.from_iterable([shape.polygon for shape in shapes]), float).reshape(-1, 2)
    millionths = (points * (MILLION / size[0], MILLION / size[1]) + 0.5).astype(np.intp)
    text = _spellings().take(millionths, mode="clip").tobytes()
    lines, start = [], 0
    for shape in shapes:
        end = start + NUMBER_BYTES * len(shape.polygon)
        lines.append(b"%d%b\n" % (class_ids[shape.name], text[start:end]))
        start = end
    return lines


@cache
def _spellings() -> np.ndarray:
    """From " 0.000000" to " 1.000000"."""
    heads = np.array([b" %.3f" % (thousandths / 1000) for thousandths in range(1001)])
    tails = np.array([b"%03d" % rest for rest in range(1000)])
    return np.char.add(heads[:, None], tails).ravel()[: MILLION + 1]
