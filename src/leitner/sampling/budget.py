"""The two rules that adjust a run's sample budget: by its validation curve, or without one by its object scores.

All fractions are of stock's samples.
"""

from dataclasses import dataclass

import numpy as np

TOLERANCE = 0.006  # of the fitted limit
MIN_EPOCH_FRACTION = 0.1  # of the dataset, in an epoch whose budget has been spent already
MIN_FIT_RATIO, MAX_FIT_RATIO = 1.3, 3  # of the last fitted `t` to the first
MIN_FITNESS = 0.02  # below this, learning has not begun, and a flat curve is no sign of convergence
# The relative gain of the object scores in the second quarter of a run, and the factor of its second half's samples.
SCORE_GAINS, SCORE_GAIN_FACTORS = (0.5, 1.0), (1, 1.5)

type Curve = list[tuple[float, float]]  # `t` and the fitness, at each validation after the warm-up


@dataclass(frozen=True)
class CurveBudget:
    """For a constant learning rate, where the fitness after a fraction `t` is fitted as `limit - deficit / t`.

    At `parity_fraction`, the run is expected to equal stock's whole run. The budget is the `t` that comes within
    `TOLERANCE` of the fitness there, so a steep curve gets nearly `parity_fraction`, and a flat one `min_fraction`.
    """

    min_fraction: float
    parity_fraction: float

    def estimate_fraction(self, curve: Curve) -> float | None:
        """The budget of the whole run, or None if `curve` is too short for a fit."""
        if not curve or curve[-1][0] < MIN_FIT_RATIO * curve[0][0]:
            return None
        spent, fitness = np.transpose(curve)
        if fitness[-1] < MIN_FITNESS:
            return 1
        first = min(np.searchsorted(spent, spent[-1] / MAX_FIT_RATIO), (MIN_FIT_RATIO * spent <= spent[-1]).sum() - 1)
        deficit, limit = np.polyfit(-1 / spent[first:], fitness[first:], 1)
        fraction = 1 / (1 / self.parity_fraction + TOLERANCE * limit / deficit) if deficit > 0 else 0
        return float(max(fraction, self.min_fraction))

    def get_epoch_fraction(self, curve: Curve, spent: float, epoch: int, epoch_count: int, hold_count: int) -> float:
        """The samples of `epoch` per image, after the fraction `spent`.

        The first `hold_count` epochs share the budget of the constant learning rate. The rest have their mean size.
        """
        if (fraction := self.estimate_fraction(curve)) is None:
            return self.parity_fraction
        if epoch >= hold_count:
            return spent * epoch_count / epoch
        return max((fraction * hold_count - spent * epoch_count) / (hold_count - epoch), MIN_EPOCH_FRACTION)


def adjust_by_object_scores(fraction: float, mean_scores: np.ndarray, epoch: int, epoch_count: int) -> float:
    """Raise `fraction` in the second half of a run whose `mean_scores`, one per epoch, still rose fast before it."""
    half = epoch_count // 2
    if not 0 < half <= min(epoch, len(mean_scores)):
        return fraction
    earlier, later = (mean_scores[end * 3 // 4 : end].mean() for end in (max(half // 2, 1), half))
    gain = np.nan_to_num((later - earlier) / max(earlier, 1e-6))
    return min(fraction * float(np.interp(gain, SCORE_GAINS, SCORE_GAIN_FACTORS)), 1)
