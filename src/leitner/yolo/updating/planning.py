"""The length of an update and its optimizer settings, from the amount of change.

A short update teaches the model less about an image than a full training does. The remainder is kept as a backlog,
which lengthens later updates, so that a chain of them does not fall further and further behind.
"""

from dataclasses import dataclass

from leitner.settings import UpdateSource

# Samples per changed or backlogged image, as fractions of the visits of an image in a full stock run.
CHANGED_SAMPLES, NEW_CLASS_SAMPLES = 0.55, 0.9
MIN_BUDGET, MAX_BUDGET = 0.04, 0.45  # fractions of stock's samples; the second clears the backlog
EMPHASIS_FRACTION = 0.6  # of the samples for changes; the rest are drawn from all images, which limits overfitting
LR_MULTIPLIER = 0.7  # if the weights are near a minimum already
AVERAGING_FRACTION = 0.5  # the initial window of the weight average, as a fraction of the steps, in that case


@dataclass(frozen=True)
class UpdatePlan:
    sample_count: float
    emphasis_fraction: float  # of the epochs
    lr_multiplier: float
    averaging_fraction: float
    backlog: float  # in images, after the update


def plan_update(changed_count: int, image_count: int, source: UpdateSource, has_new_class: bool) -> UpdatePlan:
    pending_count = min(changed_count + source.backlog, image_count)
    changed_samples = (NEW_CLASS_SAMPLES if has_new_class else CHANGED_SAMPLES) * changed_count
    samples = changed_samples + CHANGED_SAMPLES * (pending_count - changed_count)
    budget = min(max(samples / image_count, MIN_BUDGET), MAX_BUDGET)
    changed_fraction = changed_samples / samples if samples else 1
    # A model with a new class or a backlog has to move further, so it gets a higher rate and a shorter average.
    damping = 0 if has_new_class else changed_fraction
    return UpdatePlan(
        sample_count=budget * image_count * source.full_epochs,
        emphasis_fraction=EMPHASIS_FRACTION * changed_fraction,
        lr_multiplier=1 - (1 - LR_MULTIPLIER) * damping,
        averaging_fraction=AVERAGING_FRACTION * damping**2 * (1 - changed_count / image_count),
        backlog=pending_count * (1 - budget / MAX_BUDGET),
    )
