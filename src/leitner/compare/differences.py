"""Differences between two arms in speed and accuracy, paired by seed, with 95% confidence intervals."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from scipy.special import stdtrit

CONFIDENCE = 0.95
MAX_SUGGESTED_SEED_COUNT = 20

type AccuracyOutcome = Literal["equivalent", "better", "worse", "no worse", "inconclusive"]


@dataclass(frozen=True)
class Interval:
    """An estimate and its 95% confidence interval. With one seed, the interval is unbounded."""

    estimate: float
    low: float
    high: float


def _compute_half_width(standard_deviation: float, count: int) -> float:
    return float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * standard_deviation / math.sqrt(count)


def _compute_mean_interval(values: np.ndarray) -> Interval:
    """Student's t interval for the mean."""
    mean = float(values.mean())
    half_width = _compute_half_width(float(values.std(ddof=1)), len(values)) if len(values) > 1 else math.inf
    return Interval(mean, mean - half_width, mean + half_width)


@dataclass(frozen=True)
class Difference:
    """`arm` against `reference`. Each tuple has one element per seed at which both finished."""

    arm: str
    reference: str
    seeds: tuple[int, ...]
    wall_s: tuple[float, ...]
    reference_wall_s: tuple[float, ...]
    accuracy_changes: tuple[float, ...]  # points of mAP50-95
    margin: float  # points; the largest change that counts as equivalent

    @property
    def speedups(self) -> tuple[float, ...]:
        return tuple(reference / own for reference, own in zip(self.reference_wall_s, self.wall_s, strict=True))

    @property
    def speedup(self) -> Interval:
        """The geometric mean of `speedups`, with the interval computed on their logarithms."""
        logarithm = _compute_mean_interval(np.log(self.speedups))
        return Interval(*np.exp([logarithm.estimate, logarithm.low, logarithm.high]).tolist())

    @property
    def time_saved_s(self) -> float:
        """Mean per run; negative if `arm` is slower."""
        return float(np.mean(self.reference_wall_s) - np.mean(self.wall_s))

    @property
    def accuracy_change(self) -> Interval:
        return _compute_mean_interval(np.array(self.accuracy_changes))

    @property
    def outcome(self) -> AccuracyOutcome:
        change = self.accuracy_change
        if -self.margin < change.low and change.high < self.margin:
            return "equivalent"
        if change.low > 0:
            return "better"
        if change.high < 0:
            return "worse"
        return "no worse" if change.low > -self.margin else "inconclusive"

    def estimate_seed_count(self) -> int | None:
        """Return the seed count that would exclude a loss of `margin` if the mean and the deviation stayed the same.

        None with one seed, or if that count exceeds MAX_SUGGESTED_SEED_COUNT.
        """
        if len(self.seeds) < 2:
            return None
        deviation, distance = float(np.std(self.accuracy_changes, ddof=1)), self.accuracy_change.estimate + self.margin
        counts = range(len(self.seeds) + 1, MAX_SUGGESTED_SEED_COUNT + 1)
        return next((count for count in counts if _compute_half_width(deviation, count) < distance), None)

    def format_speedup(self) -> str:
        speedup = self.speedup
        interval = f" ({speedup.low:.2f} to {speedup.high:.2f})" if len(self.seeds) > 1 else ""
        return f"{speedup.estimate:.2f}x{interval}"

    def format_accuracy_change(self) -> str:
        change = self.accuracy_change
        return f"{change.estimate:+z.1f}" + (f" ± {change.high - change.estimate:.1f}" if len(self.seeds) > 1 else "")


def compute_difference(runs: pl.DataFrame, arm: str, reference: str, margin: float) -> Difference | None:
    """`runs` has the columns of runs.csv. Return None if there is no seed at which both arms finished."""
    finished = runs.filter(status="ok")
    pairs = finished.filter(arm=arm).join(finished.filter(arm=reference), on="seed", suffix="_reference").sort("seed")
    if pairs.is_empty():
        return None
    accuracy_changes = 100 * (pairs["map50_95"] - pairs["map50_95_reference"])
    return Difference(
        arm,
        reference,
        tuple(pairs["seed"]),
        tuple(pairs["wall_s"]),
        tuple(pairs["wall_s_reference"]),
        tuple(accuracy_changes),
        margin,
    )
