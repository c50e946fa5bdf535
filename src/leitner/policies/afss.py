"""The Anti-Forgetting Sampling Strategy of "Does YOLO Really Need to See Every Training Image in Every Epoch?"."""

import math
from dataclasses import dataclass

import numpy as np

from leitner.options import choice, number
from leitner.plan import Plan
from leitner.policies.base import (
    EASY,
    EASY_ABOVE,
    HARD,
    HARD_BELOW,
    MODERATE,
    Policy,
    Run,
    every_image_periodically,
    share_of,
    tiers_of,
)
from leitner.sampling.statistics import SampleStatistics
from leitner.utils.errors import LeitnerError


def draw(rng: np.random.Generator, candidates: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of the images marked in `candidates`."""
    images = np.flatnonzero(candidates)
    return rng.choice(images, min(max(count, 0), len(images)), replace=False, shuffle=False)


@dataclass(frozen=True)
class Afss(Policy):
    """All hard images, some moderate ones and a few easy ones, with the long unseen first."""

    name = "afss"

    hard: float = number(HARD_BELOW, 0, 1)
    easy: float = number(EASY_ABOVE, 0, 1)
    hard_share: float = number(1.0, 0, 1)
    moderate_share: float = number(0.4, 0, 1)
    easy_share: float = number(0.02, 0, 1)
    coverage: bool = True
    coverage_after: int = number(3)
    review: bool = True
    review_after: int = number(10)
    review_share: float = number(0.5, 0, 1)
    warmup: float | None = number(None)
    interval: int = number(5, 1)
    measure: str = choice(("min", "f1", "loss", "gradient"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hard > self.easy:
            raise LeitnerError(f"afss.hard={self.hard} must not be above afss.easy={self.easy}.")

    @property
    def ranks_by(self) -> str | None:
        return self.measure if self.measure in {"loss", "gradient"} else None

    def tiers(self, ledger: SampleStatistics) -> np.ndarray:
        if self.measure == "f1":
            precision, recall = ledger.precision.astype(np.float64), ledger.recall
            f1 = np.fmax(2 * precision * recall / np.maximum(precision + recall, 1e-12), 0)
            return tiers_of(f1.astype(np.float32), self.hard, self.easy)
        tiers = tiers_of(ledger.sufficiency(), self.hard, self.easy)
        if self.ranks_by:  # the same tier sizes, so that only the ordering differs; unscored images sort as hardest
            tiers[np.argsort(ledger.difficulty, kind="stable")[::-1]] = np.sort(tiers)
        return tiers

    def plan(self, ledger: SampleStatistics, epoch: int, run: Run, rng: np.random.Generator) -> Plan:
        tiers = self.tiers(ledger)
        hard, moderate, easy = (tiers == tier for tier in (HARD, MODERATE, EASY))
        idle = epoch - 1 - ledger.last

        def quota(share: float, tier: np.ndarray) -> int:
            return share_of(share, int(np.count_nonzero(tier)))

        overdue = moderate & (idle >= self.coverage_after) & self.coverage
        covered = np.flatnonzero(overdue)
        topped_up = draw(rng, moderate & ~overdue, quota(self.moderate_share, moderate) - len(covered))

        easy_quota = quota(self.easy_share, easy)
        reviewed = draw(rng, easy & (idle >= self.review_after), int(self.review * self.review_share * easy_quota))
        easy[reviewed] = False
        sampled = draw(rng, easy, easy_quota - len(reviewed))

        struggling = draw(rng, hard, quota(self.hard_share, hard)) if self.hard_share < 1 else np.flatnonzero(hard)
        return Plan(rng.permutation(np.concatenate([struggling, covered, topped_up, reviewed, sampled])))

    def due(self, ledger: SampleStatistics, epoch: int, run: Run) -> np.ndarray:
        warmup = run.warmup if self.warmup is None else math.ceil(self.warmup)
        return every_image_periodically(ledger, epoch, run, self.interval, warmup)
