"""The two policies that know nothing about learning."""

from dataclasses import dataclass

import numpy as np

from leitner.options import number
from leitner.plan import Plan
from leitner.policies.base import Policy, Run, share_of
from leitner.sampling.statistics import SampleStatistics


@dataclass(frozen=True)
class Uniform(Policy):
    """Every image in every epoch, as stock does."""

    name = "uniform"

    def plan(self, ledger: SampleStatistics, epoch: int, run: Run, rng: np.random.Generator) -> Plan:
        return Plan(rng.permutation(len(ledger)))


@dataclass(frozen=True)
class Random(Policy):
    """A fresh random share of the images in each epoch."""

    name = "random"
    budget_option = "share"

    share: float = number(0.5, 0, 1, above=True)

    def plan(self, ledger: SampleStatistics, epoch: int, run: Run, rng: np.random.Generator) -> Plan:
        return Plan(rng.choice(len(ledger), share_of(self.share, len(ledger)), replace=False))
