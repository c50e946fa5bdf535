"""The zoomed crop that shows a suspect."""

from typing import Any

import cv2
import numpy as np

from leitner.audit.annotations import Annotation
from leitner.audit.results import SuspectLabel
from leitner.report.pages import data_address

CROP_SIZE = 384  # pixels of the longer side
CONTEXT_FACTOR = 2.0  # the crop's side, in sides of the suspect
MIN_WINDOW_SIZE = 64  # pixels of the image
JPEG_QUALITY = 80


def compute_crop_window(bounds: np.ndarray, image_size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the origin and size in pixels of a window in the image around `bounds`: left, top, right, bottom."""
    low, high = bounds.reshape(2, 2)
    side = max((high - low).max() * CONTEXT_FACTOR, MIN_WINDOW_SIZE)
    size = np.minimum(np.ceil(side), image_size).astype(int)
    return np.round((low + high - size) / 2).clip(0, image_size - size).astype(int), size


def render_crop(pixels: np.ndarray, suspect: SuspectLabel) -> dict[str, Any]:
    """Return a JPEG of the BGR `pixels` around `suspect`, and the shapes to draw over it, in its pixels."""
    image_size = np.array(pixels.shape[1::-1])
    points = np.vstack([annotation.get_points() for annotation in suspect.get_annotations()]) * image_size
    origin, size = compute_crop_window(np.concatenate([points.min(0), points.max(0)]), image_size)
    zoom = CROP_SIZE / size.max()
    crop_size = np.round(size * zoom).clip(min=1).astype(int).tolist()
    window = pixels[origin[1] : origin[1] + size[1], origin[0] : origin[0] + size[0]]
    crop = cv2.resize(window, crop_size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC)

    def project_points(fractions: Any) -> list[list[float]]:
        return ((np.reshape(fractions, (-1, 2)) * image_size - origin) * zoom).round(1).tolist()

    def is_visible(annotation: Annotation) -> bool:
        low, high = annotation.get_bounds().reshape(2, 2) * image_size
        return bool((high > origin).all() and (low < origin + size).all())

    roles = [("other", other) for other in suspect.image.annotations if other != suspect.label and is_visible(other)]
    shapes = [
        {
            "role": role,
            "class_id": annotation.class_id,
            "points": project_points(annotation.get_points()),
            "keypoints": project_points([] if role == "other" else [*annotation.get_labelled_keypoints().values()]),
        }
        for role, annotation in [*roles, ("current", suspect.label), ("suggested", suspect.suggestion)]
        if annotation
    ]
    jpeg = cv2.imencode(".jpg", crop, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
    return {"source": data_address("jpeg", jpeg), "size": crop_size, "shapes": shapes}
