"""What is known of each image and each object, as arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leitner.detection.detections import FOUND
from leitner.utils.errors import LeitnerError

MAX_IMAGES = 50_000_000
MAX_OBJECTS = 500_000_000

# name: (type, value before anything is known)
IMAGE_COLUMNS = {
    "precision": (np.float32, np.nan),
    "recall": (np.float32, np.nan),
    "difficulty": (np.float32, np.nan),  # loss or gradient norm, for the policies that rank by one
    "change": (np.float32, 0),  # RDE's running total
    "peak": (np.float32, np.nan),  # the best sufficiency so far
    "visits": (np.int32, 0),
    "last": (np.int32, -1),
    "is_changed": (np.bool_, False),  # whether an update concentrates on it
}
OBJECT_COLUMNS = {
    "quality": (np.float32, np.nan),
    "record": (np.float32, 0),  # the sum of its ranks among the objects seen with it, over all its views
    "views": (np.int32, 0),  # epochs in which it was seen
    "last_seen": (np.int32, -1),
    "streak": (np.uint8, 0),  # sightings in a row at which it was known
}
MEMORY = 0.5  # weight of the past in a running quality
LEVELS = 1024
STEADY, SURE = 3, 0.5  # a streak, and a quality
FORGOTTEN = 0.5  # an object that scores below this share of its quality is forgotten


@dataclass(frozen=True)
class AnnotationIndex:
    """The labelled objects of a data set, image after image."""

    counts: np.ndarray  # objects per image
    labels: np.ndarray
    sizes: np.ndarray  # (objects, 2): width and height, as shares of the training size

    @cached_property
    def starts(self) -> np.ndarray:
        """The number of each image's first object."""
        return starts_of(self.counts)

    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.counts), dtype=np.int32), self.counts)


def spans(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The ranges of `counts` numbers from `starts`, joined."""
    return np.arange(counts.sum()) + np.repeat(starts - starts_of(counts), counts)


def starts_of(counts: np.ndarray) -> np.ndarray:
    return np.cumsum(counts, dtype=np.int64) - counts


def ranks(quality: np.ndarray) -> np.ndarray:
    """From 0 for the worst to 1 for the best, with ties and the unknown in the middle. Linear in time."""
    known = ~np.isnan(quality)
    # Levels are finer near 0, where all scores lie early in a run.
    levels = (np.sqrt(np.fmax(quality, 0)) * (LEVELS - 1)).astype(np.int16)
    counts = np.bincount(levels[known], minlength=LEVELS)
    middles = ((np.cumsum(counts) - counts / 2) / max(int(counts.sum()), 1)).astype(np.float32)
    return np.where(known, middles[levels], np.float32(0.5))


class SampleStatistics:
    precision: np.ndarray
    recall: np.ndarray
    difficulty: np.ndarray
    change: np.ndarray
    peak: np.ndarray
    visits: np.ndarray
    last: np.ndarray
    is_changed: np.ndarray
    quality: np.ndarray
    record: np.ndarray
    views: np.ndarray
    last_seen: np.ndarray
    streak: np.ndarray

    def __init__(self, images: int, annotations: AnnotationIndex | None = None) -> None:
        objects = len(annotations.labels) if annotations else 0
        if images < 1:
            raise LeitnerError("The training set is empty.")
        if images > MAX_IMAGES or objects > MAX_OBJECTS:
            raise LeitnerError(
                f"{images:,} images with {objects:,} objects are past the limit of "
                f"{MAX_IMAGES:,} images and {MAX_OBJECTS:,} objects."
            )
        self.annotations = annotations
        self.progress = np.zeros(0)  # the mean score of the objects seen in each epoch
        self.counts = annotations.counts.astype(np.int32) if annotations else np.zeros(images, np.int32)
        for columns, length in ((IMAGE_COLUMNS, images), (OBJECT_COLUMNS, objects)):
            for name, (dtype, unknown) in columns.items():
                setattr(self, name, np.full(length, unknown, dtype))

    def __len__(self) -> int:
        return len(self.last)

    def sufficiency(self) -> np.ndarray:
        """min(precision, recall); 0 for an image that has no score yet."""
        return np.fmax(np.minimum(self.precision, self.recall), 0)

    def visit(self, images: np.ndarray, epoch: int) -> None:
        np.add.at(self.visits, images, np.int32(1))
        self.last[images] = epoch
        np.fmax(self.peak, np.minimum(self.precision, self.recall), out=self.peak, where=~np.isnan(self.difficulty))

    def update_object_scores(self, objects: np.ndarray, scores: np.ndarray, epoch: int) -> None:
        """Take in the scores that training gave to `objects` in one epoch; an object may come many times."""
        times = np.bincount(objects, minlength=len(self.quality))
        seen = np.flatnonzero(times)
        if not len(seen):
            return
        score = np.bincount(objects, scores, len(self.quality))[seen] / times[seen]
        before = np.where(self.views[seen] > 0, self.quality[seen], score)
        forgotten = score < FORGOTTEN * before
        self.quality[seen] = np.where(forgotten, score, MEMORY * before + (1 - MEMORY) * score)
        rank = ranks(score)
        known = ~forgotten & (rank > 0.5)
        self.record[seen] += rank
        self.streak[seen] = np.where(known, np.minimum(self.streak[seen], 254) + 1, 0)
        self.views[seen] += 1
        self.last_seen[seen] = epoch
        self.progress = np.pad(self.progress, (0, max(epoch + 1 - len(self.progress), 0)), constant_values=np.nan)
        self.progress[epoch] = score.mean()

    def estimate_images(self, images: np.ndarray, false_alarms: np.ndarray) -> None:
        """Stand-ins for a scoring pass: recall from each image's objects, precision from its surest false alarm."""
        assert self.annotations is not None
        owners, seen = self.annotations.owners(), self.views > 0
        found = np.bincount(owners, self.quality >= FOUND, len(self))
        known = np.bincount(owners, seen, len(self))
        with np.errstate(invalid="ignore"):
            self.recall[:] = np.where(self.counts, found / known, 1)
        self.precision[np.isnan(self.precision) & (known > 0)] = 1
        self.precision[images] = 1 - false_alarms
        # The best of many noisy estimates would call every image easy, so a peak needs objects that stayed known.
        unsteady = np.bincount(owners, (self.streak < STEADY) | ~(self.quality >= SURE), len(self))
        np.fmax(self.peak, self.precision, out=self.peak, where=(unsteady == 0) & (self.counts > 0))

    def reset_usage(self) -> None:
        """Start a new run from these statistics: keep the scores, and clear what refers to epochs."""
        self.visits[:], self.last[:], self.last_seen[:], self.progress = 0, -1, -1, np.zeros(0)

    def state(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in ("counts", "progress", *IMAGE_COLUMNS, *OBJECT_COLUMNS)}

    def restore(self, state: Mapping[str, np.ndarray], sources: np.ndarray) -> None:
        """Image `i` takes over what `state` knows of image `sources[i]`, or nothing where that is -1."""
        self.progress = state["progress"]
        kept = np.flatnonzero(sources >= 0)
        alike = kept[self.counts[kept] == state["counts"][sources[kept]]]
        here = spans(starts_of(self.counts)[alike], self.counts[alike])
        there = spans(starts_of(state["counts"])[sources[alike]], self.counts[alike])
        for columns, to, source in ((IMAGE_COLUMNS, kept, sources[kept]), (OBJECT_COLUMNS, here, there)):
            for name, (_, unknown) in columns.items():
                column = getattr(self, name)
                column[:] = unknown
                if name in state:  # a column that is newer than the state keeps its initial value
                    column[to] = state[name][source]
