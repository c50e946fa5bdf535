"""Relative Detection Error, from "Smarter Sampling: Data Prioritization for Improved Object Detection"."""

import math
from dataclasses import dataclass

import numpy as np

from leitner.options import number
from leitner.plan import Plan
from leitner.policies.base import NOTHING, Policy, Run, share_of
from leitner.sampling.statistics import SampleStatistics

SCORINGS = 20  # in a run, at most, unless an interval is given


@dataclass(frozen=True)
class Rde(Policy):
    """Draw, with replacement, the images whose predictions keep changing and those that were rarely drawn."""

    name = "rde"
    budget_option = "share"

    change_conf: float = number(0.3, 0, 1)
    count_vanished: bool = False
    max_boxes: int = number(100, 1, 10_000)
    exploration: float = number(1.0)
    eps: float = number(0.001, 0, 1, above=True)
    uniform_share: float = number(1 / 3, 0, 1)
    interval: int = number(0)
    share: float = number(1.0, 0, 10, above=True)

    def weights(self, ledger: SampleStatistics) -> np.ndarray:
        most_visits = ledger.visits.max()
        if not most_visits:
            return np.ones(len(ledger))
        unexplored = np.sqrt(2 * np.log(most_visits + self.eps) / (ledger.visits + self.eps))
        weights = ledger.change / max(ledger.change.max(), 1) + self.exploration * unexplored
        return weights if weights.any() else np.ones(len(ledger))

    def plan(self, ledger: SampleStatistics, epoch: int, run: Run, rng: np.random.Generator) -> Plan:
        count = share_of(self.share, len(ledger))
        if epoch < math.ceil(run.epochs * self.uniform_share - 1e-9):
            return Plan(np.resize(rng.permutation(len(ledger)), count))
        weights = self.weights(ledger)
        draws = rng.multinomial(count, weights / weights.sum())
        return Plan(rng.permutation(np.repeat(np.arange(len(ledger)), draws)))

    def due(self, ledger: SampleStatistics, epoch: int, run: Run) -> np.ndarray:
        """Every image equally often, so that a high total means change, and not merely many visits."""
        interval = self.interval or math.ceil(run.epochs / SCORINGS)
        return np.arange(len(ledger)) if epoch % interval == 0 and epoch + 1 < run.epochs else NOTHING
