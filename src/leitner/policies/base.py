"""What every policy has."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from leitner.options import check, number
from leitner.plan import Plan
from leitner.sampling.statistics import SampleStatistics

TIERS = ("hard", "moderate", "easy")
HARD, MODERATE, EASY = range(3)
HARD_BELOW, EASY_ABOVE = 0.55, 0.85  # sufficiencies
NOTHING = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Run:
    """The facts of a run that a plan may depend on."""

    epochs: int
    warmup: int = 3
    batch: int = 1
    share: float | None = None  # of stock's samples, that this trainer's settings should need for stock's accuracy
    packed_epochs: int = 0  # canvases may be planned in this many epochs, from the first
    packed_share: float = 1.0  # of the samples in those epochs
    least_scale: float = 0.5
    most_scale: float = 1.5
    window_size: int = 0  # if not 0, consecutive packed samples draw on about this many images, which limits decoding

    def progress(self, epoch: int) -> float:
        return min(epoch / self.epochs, 1.0)


def tiers_of(sufficiency: np.ndarray, hard: float = HARD_BELOW, easy: float = EASY_ABOVE) -> np.ndarray:
    """Both thresholds belong to the moderate tier, so they are rounded as the stored scores are."""
    return (sufficiency >= np.float32(hard)).astype(np.int8) + (sufficiency > np.float32(easy))


def share_of(share: float, total: int) -> int:
    """A share of a group that is not empty is at least one."""
    return max(round(share * total), 1) if total else 0


@dataclass(frozen=True)
class Policy:
    """A subclass's fields are its options. It keeps no state: a plan follows from the ledger, epoch and generator."""

    name: ClassVar[str]
    budget_option: ClassVar[str | None] = None  # the option that `budget=` sets

    conf: float = number(0.25, 0, 1)
    iou: float = number(0.5, 0, 1, above=True)

    def __post_init__(self) -> None:
        for option in fields(self):
            check(f"{self.name}.{option.name}", option, getattr(self, option.name))

    def plan(self, ledger: SampleStatistics, epoch: int, run: Run, rng: np.random.Generator) -> Plan:
        raise NotImplementedError

    def due(self, ledger: SampleStatistics, epoch: int, run: Run) -> np.ndarray:
        """The images to score once `epoch` has been trained."""
        return NOTHING

    def tiers(self, ledger: SampleStatistics) -> np.ndarray:
        return tiers_of(ledger.sufficiency())

    @property
    def ranks_by(self) -> str | None:
        """'loss' or 'gradient', if scoring must also measure that as each image's difficulty."""
        return None

    def options(self) -> dict[str, Any]:
        return {option.name: getattr(self, option.name) for option in fields(self)}


def every_image_periodically(ledger: SampleStatistics, epoch: int, run: Run, interval: int, warmup: int) -> np.ndarray:
    """All images after the warm-up and then every `interval` epochs, while a plan remains to use the scores."""
    since = epoch + 1 - max(warmup, 1)
    return np.arange(len(ledger)) if since >= 0 and since % interval == 0 and epoch + 1 < run.epochs else NOTHING
