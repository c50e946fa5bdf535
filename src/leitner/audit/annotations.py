"""One line of a YOLO label file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from leitner.detection.overlap import box_iou
from leitner.utils.errors import LeitnerError
from leitner.utils.files import escape_path

type KeypointShape = Sequence[int] | None  # a dataset's `kpt_shape`: the keypoint count, and 2 or 3 values for each


@dataclass(frozen=True)
class Annotation:
    """An object. All coordinates are fractions of the image's width and height."""

    class_id: int
    coordinates: tuple[float, ...]  # a box's center x, y, width and height; or x, y of each point of a polygon
    keypoints: tuple[tuple[float, ...], ...] = ()  # x, y, and visibility where the dataset has it

    @property
    def is_polygon(self) -> bool:
        return len(self.coordinates) > 4

    def get_points(self) -> np.ndarray:
        """Return the polygon, or the corners of the box, with shape (n, 2)."""
        if self.is_polygon:
            return np.reshape(self.coordinates, (-1, 2))
        center, size = np.reshape(self.coordinates, (2, 2))
        return center + size / 2 * [[-1, -1], [1, -1], [1, 1], [-1, 1]]

    def get_bounds(self) -> np.ndarray:
        """Return left, top, right and bottom."""
        points = self.get_points()
        return np.concatenate([points.min(0), points.max(0)])

    def get_box(self) -> np.ndarray:
        """Return center x, center y, width and height."""
        low, high = self.get_bounds().reshape(2, 2)
        return np.concatenate([(low + high) / 2, high - low])

    def get_labelled_keypoints(self) -> dict[int, np.ndarray]:
        """Return x, y by keypoint index. Ultralytics marks an absent keypoint by visibility 0, or else by 0 0."""
        return {
            index: np.array(keypoint[:2])
            for index, keypoint in enumerate(self.keypoints)
            if (keypoint[2] > 0 if len(keypoint) == 3 else any(keypoint) and min(keypoint) >= 0)
        }

    def compute_iou(self, other: Annotation) -> float:
        """Return the IoU of the two bounding boxes."""
        return box_iou(self.get_bounds()[None] * 1000, other.get_bounds()[None] * 1000).item()

    def format_line(self) -> str:
        values = [*self.coordinates, *(value for keypoint in self.keypoints for value in keypoint)]
        return " ".join([str(self.class_id), *(np.format_float_positional(value, trim="-") for value in values)])


def parse_annotation(line: str, keypoint_shape: KeypointShape) -> Annotation:
    """Raises ValueError unless `line` holds a class and a box, a polygon, or a box with `keypoint_shape` keypoints."""
    values = np.array(line.split(), float)
    if len(values) < 5 or not np.isfinite(values).all() or values[0] < 0 or values[0] % 1:
        raise ValueError(f"'{line}' is not a class id followed by 4 or more finite numbers")
    class_id, coordinates = int(values[0]), values[1:]
    if keypoint_shape and len(coordinates) == 4 + keypoint_shape[0] * keypoint_shape[1]:
        keypoints = coordinates[4:].reshape(keypoint_shape).tolist()
        return Annotation(class_id, tuple(coordinates[:4].tolist()), tuple(map(tuple, keypoints)))
    if len(coordinates) % 2:
        raise ValueError(f"'{line}' has an odd number of coordinates")
    return Annotation(class_id, tuple(coordinates.tolist()))


def read_label_lines(label_file: Path) -> list[str]:
    """Return the lines of `label_file` with their terminators. A background image may have no label file."""
    return label_file.read_bytes().decode("utf-8-sig").splitlines(keepends=True) if label_file.exists() else []


def read_annotations(label_file: Path, keypoint_shape: KeypointShape) -> dict[int, Annotation]:
    """Return the objects of `label_file` by line number, which counts from 1."""
    try:
        lines = enumerate(read_label_lines(label_file), 1)
        return {number: parse_annotation(line.strip(), keypoint_shape) for number, line in lines if line.strip()}
    except ValueError as error:
        raise LeitnerError(f"{escape_path(label_file)}: {error}") from error
