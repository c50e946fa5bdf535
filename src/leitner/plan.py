"""What one epoch trains on."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


class Order(NamedTuple):
    """All that a worker needs to make one canvas."""

    objects: np.ndarray
    zooms: np.ndarray  # where each object stands in the run's range of scales, from 0 to 1
    background: int  # an image to cut one more tile from, anywhere in it; or -1


@dataclass(frozen=True)
class Plan:
    """Sample `i` is image `images[i]` whole or, if the plan is packed, a canvas that starts with that image."""

    images: np.ndarray
    ends: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # canvas i's objects end here
    objects: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    zooms: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float16))
    backgrounds: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))

    def __len__(self) -> int:
        return len(self.images)

    def order(self, position: int) -> Order | None:
        """The canvas at `position`, or None for a whole image."""
        if not len(self.ends):
            return None
        start, end = self.ends[position - 1] if position else 0, self.ends[position]
        if start == end:
            return None
        return Order(self.objects[start:end], self.zooms[start:end], int(self.backgrounds[position]))
