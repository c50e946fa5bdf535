"""The strategies that the AFSS paper compares itself with. Each ranks images by their loss."""

from dataclasses import dataclass

import numpy as np

from leitner.options import number
from leitner.plan import Plan
from leitner.policies.base import NOTHING, Policy, Run, every_image_periodically, share_of
from leitner.sampling.statistics import SampleStatistics


@dataclass(frozen=True)
class Ranked(Policy):
    """Train on everything until the warm-up has given each image a loss, then on a part of the ranking."""

    @property
    def ranks_by(self) -> str:
        return "loss"

    def keep(self, easiest_first: np.ndarray, progress: float) -> np.ndarray:
        raise NotImplementedError

    def plan(self, ledger: SampleStatistics, epoch: int, run: Run, rng: np.random.Generator) -> Plan:
        unranked = np.flatnonzero(np.isnan(ledger.difficulty))
        easiest_first = np.argsort(ledger.difficulty, kind="stable")[: len(ledger) - len(unranked)]
        return Plan(rng.permutation(np.concatenate([unranked, self.keep(easiest_first, run.progress(epoch))])))

    def due(self, ledger: SampleStatistics, epoch: int, run: Run) -> np.ndarray:
        return np.flatnonzero(np.isnan(ledger.difficulty)) if run.warmup <= epoch + 1 < run.epochs else NOTHING


@dataclass(frozen=True)
class Curriculum(Ranked):
    """Fix an easy-to-hard order once, and widen the subset along it."""

    name = "curriculum"

    start: float = number(0.3, 0, 1, above=True)
    full_at: float = number(0.8, 0, 1, above=True)

    def keep(self, easiest_first: np.ndarray, progress: float) -> np.ndarray:
        share = float(np.interp(progress, [0, self.full_at], [self.start, 1]))
        return easiest_first[: share_of(share, len(easiest_first))]


@dataclass(frozen=True)
class SelfPaced(Curriculum):
    """A curriculum that is ranked again by the current loss."""

    name = "selfpaced"

    interval: int = number(5, 1)

    def due(self, ledger: SampleStatistics, epoch: int, run: Run) -> np.ndarray:
        return every_image_periodically(ledger, epoch, run, self.interval, run.warmup)


@dataclass(frozen=True)
class Pruning(Ranked):
    """Drop the easiest images for good, as in "Deep Learning on a Data Diet"."""

    name = "pruning"
    budget_option = "share"

    share: float = number(0.7, 0, 1, above=True)

    def keep(self, easiest_first: np.ndarray, progress: float) -> np.ndarray:
        return easiest_first[::-1][: share_of(self.share, len(easiest_first))]
