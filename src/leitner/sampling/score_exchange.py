"""Scores that one rank has taken, on their way into every rank's ledger."""

import numpy as np

from leitner.detection.history import PredictionHistory
from leitner.sampling.statistics import SampleStatistics
from leitner.utils.distributed import all_gather_object

SCORED_COLUMNS = ("precision", "recall", "difficulty", "change")


class ScoreExchange:
    """Objects wait here even in one process, because each is ranked among all that were scored with it."""

    def __init__(self, ledger: SampleStatistics, history: PredictionHistory) -> None:
        self.ledger, self.history = ledger, history
        self.clear()

    def clear(self) -> None:
        self.scored = np.zeros(len(self.ledger), bool)
        self.awaited = np.zeros(len(self.ledger), bool)
        self.outstanding = 0  # of the awaited; to look through them after each batch would take quadratic time
        self.sightings: list[tuple[np.ndarray, np.ndarray]] = []  # objects, and the scores that they were found with

    def expect(self, images: np.ndarray) -> None:
        self.awaited[images] = True
        self.outstanding = int(np.count_nonzero(self.awaited))

    def completed_by(self, images: np.ndarray) -> bool:
        """Whether these were the last of the awaited images."""
        arrived = len(np.unique(images[self.awaited[images]]))
        self.awaited[images] = False
        self.outstanding -= arrived
        return arrived > 0 and not self.outstanding

    def exchange[T](self, epoch: int, message: T) -> list[T]:
        """Every rank calls this, and gets each one's `message`. Where two have scored an image, the later counts."""
        own = np.flatnonzero(self.scored)
        columns = [getattr(self.ledger, name) for name in SCORED_COLUMNS]
        parcels = all_gather_object(
            (message, own, [column[own] for column in columns], self.history.fresh, self.sightings)
        )
        messages, sightings = [], []
        for their_message, images, values, predictions, their_sightings in parcels:
            messages.append(their_message)
            sightings += their_sightings
            self.history.fresh = self.history.fresh | predictions  # a new dict: the old one may be in a parcel
            for column, part in zip(columns, values, strict=True):
                column[images] = part
        self.history.settle()
        if sightings:
            objects, scores = map(np.concatenate, zip(*sightings, strict=True))
            self.ledger.update_object_scores(objects, scores, epoch)
        self.clear()
        return messages
