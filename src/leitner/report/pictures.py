"""A picture for a page: a small JPEG, and outlines that the page draws over it. Plain values, so it stores as JSON."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from leitner.detection.detections import Detections
from leitner.report.pages import data_address

LONGEST_SIDE = 320
MOST_OUTLINES = 60  # of each kind


def corners(box: np.ndarray) -> np.ndarray:
    if len(box) == 5:
        return cv2.boxPoints((box[:2].tolist(), box[2:4].tolist(), float(np.degrees(box[4]))))
    return box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)


def picture(
    pixels: np.ndarray, shape: tuple[int, int], caption: str, names: Mapping[int, str], **kinds: Detections
) -> dict[str, Any]:
    """`pixels` are BGR. The objects are measured on an image of `shape`; `kinds` name their CSS classes."""
    zoom = LONGEST_SIDE / max(shape)
    size = max(round(shape[1] * zoom), 1), max(round(shape[0] * zoom), 1)
    visible = np.ascontiguousarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    small = cv2.resize(visible, size, interpolation=cv2.INTER_AREA if size[0] < pixels.shape[1] else cv2.INTER_LINEAR)
    outlines = [
        {
            "kind": kind,
            "points": (corners(box) * zoom).round().astype(int).tolist(),
            "text": str(names.get(int(label), "")) + f" {score:.2f}" * (kind == "predicted"),
        }
        for kind, objects in kinds.items()
        for box, label, score in zip(objects.boxes[:MOST_OUTLINES], objects.labels, objects.scores, strict=False)
    ]
    jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 75])[1].tobytes()
    return {"source": data_address("jpeg", jpeg), "size": size, "caption": caption, "outlines": outlines}
