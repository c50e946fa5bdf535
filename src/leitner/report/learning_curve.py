"""Estimate from one run's validation curve what a run with twice the epochs would gain.

The curve's slope is fitted against log2(epoch) over the second half of the run, which gives the gain per doubling
within the run. That overstates the gain between runs: the learning rate decays to its minimum and mosaic augmentation
ends in every run, whatever its length, and both raise the late slope. So the slope serves as the optimistic value,
and `SLOPE_DISCOUNT` times the slope as the estimate.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from leitner.report.curves import TrainingCurves, read_curves

SLOPE_DISCOUNT = 0.4
MIN_VALIDATION_COUNT = 3
MIN_EPOCH_COUNT = 6  # the second half of a shorter run overlaps the default warm-up of 3 epochs
MIN_EPOCH_RATIO = 1.3  # last to first fitted epoch; over a narrower range, noise dominates the slope
MIN_ACCURACY = 0.01
MIN_GAIN = 0.003
OVERFITTING_LOSS_INCREASE = 0.03  # relative to the minimum validation loss

type Trend = Literal["improving", "converged", "overfitting", "near_zero", "too_few_validations"]


@dataclass(frozen=True)
class EpochGainEstimate:
    """Gains are fractions from 0 to 1 of `metric_name`. They are None where the curve permits no estimate."""

    trend: Trend
    epoch_count: int = 0
    metric_name: str = "mAP50-95"
    gain: float | None = None
    optimistic_gain: float | None = None  # the undiscounted slope
    min_loss_epoch: int | None = None  # set if `trend` is "overfitting"

    def describe(self) -> str:
        """Return one sentence for the log and the report."""
        doubling = f"doubling the epochs from {self.epoch_count} to {2 * self.epoch_count}"
        if self.trend == "near_zero":
            return f"{self.metric_name} is still under 1 point, too low to tell whether more epochs would help."
        if self.gain is None or self.optimistic_gain is None:
            return "There are too few validations to tell whether more epochs would help."
        if self.trend == "overfitting":
            return (
                f"More epochs are unlikely to help much: validation loss has risen since epoch {self.min_loss_epoch}, "
                "which indicates overfitting."
            )
        if self.trend == "converged":
            return f"More epochs are unlikely to help: {self.metric_name} shows no clear rise late in the run."
        return (
            f"More epochs would probably help: {doubling} may add roughly {100 * self.gain:.1f} points of "
            f"{self.metric_name} (the curve's late slope suggests {100 * self.optimistic_gain:.1f}, but learning-rate "
            "decay inflates it)."
        )


def _select_late_validations(epochs: np.ndarray) -> np.ndarray | None:
    """Return a mask of the run's second half, or of its last three quarters where validations are sparse."""
    for start_fraction in (0.5, 0.25):
        mask = epochs >= start_fraction * epochs[-1]
        if mask.sum() >= MIN_VALIDATION_COUNT and epochs[-1] >= MIN_EPOCH_RATIO * epochs[mask][0]:
            return mask
    return None


def _fit_slope(epochs: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """Return the least-squares change of `values` per doubling of `epochs`, and its standard error."""
    (slope, _), covariance = np.polyfit(np.log2(epochs), values, 1, cov=True)
    return float(slope), float(np.sqrt(covariance[0, 0]))


def _find_overfitting_epoch(curves: TrainingCurves, late: np.ndarray) -> int | None:
    """Return the epoch of minimum validation loss, if the loss trends upward and the last two values exceed it."""
    loss = curves.validation_loss
    if not np.isfinite(loss[late]).all():
        return None
    min_index = int(np.nanargmin(loss))
    has_risen = loss[-2:].min() > (1 + OVERFITTING_LOSS_INCREASE) * loss[min_index]
    return int(curves.epochs[min_index]) if has_risen and _fit_slope(curves.epochs[late], loss[late])[0] > 0 else None


def estimate_epoch_gain(run_directory: str | Path) -> EpochGainEstimate:
    """Estimate the gain from doubling the epochs of the finished run in `run_directory`, from its results.csv."""
    curves = read_curves(run_directory)
    if curves is None:
        return EpochGainEstimate("too_few_validations")
    epoch_count, best_accuracy = int(curves.epochs[-1]), float(curves.accuracy.max())
    late = _select_late_validations(curves.epochs)
    if late is None or epoch_count < MIN_EPOCH_COUNT:
        return EpochGainEstimate("too_few_validations", epoch_count, curves.metric_name)
    if best_accuracy < MIN_ACCURACY:
        return EpochGainEstimate("near_zero", epoch_count, curves.metric_name)

    slope, standard_error = _fit_slope(curves.epochs[late], curves.accuracy[late])
    optimistic_gain = max(min(slope, 1 - best_accuracy), 0.0)
    if (min_loss_epoch := _find_overfitting_epoch(curves, late)) is not None:
        return EpochGainEstimate("overfitting", epoch_count, curves.metric_name, 0.0, optimistic_gain, min_loss_epoch)
    gain = SLOPE_DISCOUNT * optimistic_gain
    if gain < MIN_GAIN or slope < standard_error:
        return EpochGainEstimate("converged", epoch_count, curves.metric_name, 0.0, optimistic_gain)
    return EpochGainEstimate("improving", epoch_count, curves.metric_name, gain, optimistic_gain)
