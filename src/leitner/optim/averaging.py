"""A constant learning rate with a short decay, and the long weight average that removes its noise."""

from bisect import bisect_left
from typing import Any

AVERAGE_EXPONENT = 2  # step `n` has a weight of about `n` to this power in the average; stock's exponent is 16
MAX_AVERAGE_DECAY = 0.9999
MAX_EMA_UPDATES = 10**6


def hold_learning_rate(trainer: Any, decay_fraction: float) -> None:
    """Replace stock's schedule by one that decays linearly in the last `decay_fraction` of `trainer.epochs`."""

    def get_lr_factor(epoch: float) -> float:
        remaining_fraction = max(1 - epoch / trainer.epochs, 0)
        return trainer.args.lrf + (1 - trainer.args.lrf) * min(remaining_fraction / decay_fraction, 1)

    trainer.lf = get_lr_factor
    trainer.scheduler.lr_lambdas = [get_lr_factor] * len(trainer.scheduler.lr_lambdas)


def use_long_average(ema: Any) -> None:
    """Make stock's `ema` a polynomial-decay average over about the last third of its updates."""
    ema.decay = lambda count: min(max(count - 1, 0) / (count + AVERAGE_EXPONENT), MAX_AVERAGE_DECAY)


def extend_weight_average(ema: Any, step_count: float) -> None:
    """Make stock's `ema` average over `step_count` steps from the start, so that its initial weights stay a part of it.

    Its decay grows with `updates`, which checkpoints store. From 0, it would drop those weights in the first step.
    """
    decay = min(1 - 1 / max(step_count, 1), ema.decay(MAX_EMA_UPDATES))
    ema.updates = bisect_left(range(MAX_EMA_UPDATES), decay, key=ema.decay)
