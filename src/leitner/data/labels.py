"""A dataset's labels as flat arrays, in pixels of the images at training size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leitner.data.polygons import Polygons
from leitner.sampling.statistics import AnnotationIndex


@dataclass(frozen=True)
class LabelTable:
    """Rows follow the order of `annotations`."""

    annotations: AnnotationIndex
    image_sizes: np.ndarray  # (image count, 2): width and height
    polygons: Polygons  # the labelled polygon, or the corners of the box
    has_polygons: bool = False
    keypoints: np.ndarray | None = None  # (object count, keypoint count, 3): x, y, visibility
    angles: np.ndarray | None = None  # of the longer side of each oriented box, in radians

    @cached_property
    def boxes(self) -> np.ndarray:
        return self.polygons.get_bounds()

    def find_images(self, objects: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.annotations.starts, objects, side="right") - 1
