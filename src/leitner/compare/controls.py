"""The arguments of the two controls, each matched to the fastest policy of its seed."""

from collections.abc import Mapping, Sequence
from typing import Any

from leitner.compare.arms import Arm
from leitner.compare.results import Result
from leitner.policies.base import TIERS
from leitner.records import read_epochs
from leitner.utils.errors import LeitnerError

DEFAULT_EPOCHS = 100


def check_short_epochs(arms: Sequence[Arm], baseline: Arm, common_arguments: Mapping[str, Any]) -> None:
    """Refuse a `short` arm whose own `epochs` argument exceeds the baseline's."""
    max_epochs = baseline.arguments.get("epochs", DEFAULT_EPOCHS)
    for arm in arms:
        if arm.kind == "short" and (epochs := arm.get_overrides(common_arguments).get("epochs", 0)) > max_epochs:
            raise LeitnerError(
                f"Arm '{arm.name}' has epochs={epochs}, but a short arm may not exceed the {max_epochs} epochs of "
                f"'{baseline.name}'. Define a longer arm with policy=stock."
            )


def get_resolved_optimizer(stock: Result) -> dict[str, Any]:
    """Return the arguments that `optimizer=auto` resolved to: in a shorter run it might resolve to others."""
    if str(stock.arm.arguments.get("optimizer", "auto")).lower() != "auto":
        return {}
    resolved = {"optimizer": stock.measured["optimizer"], "lr0": stock.measured["lr0"], "warmup_bias_lr": 0.0}
    # Stock gives AdamW a first beta of 0.9. MuSGD's momentum warms up to the `momentum` argument either way.
    return resolved | ({"momentum": 0.9} if resolved["optimizer"] == "AdamW" else {})


def _compute_short_epochs(target_wall_s: float, stock: Result) -> int:
    """Return the epoch count at which stock would take `target_wall_s`, at least 1."""
    assert stock.curves is not None
    training_s = float(stock.curves.elapsed_s[-1])
    fixed_s = stock.wall_s - training_s
    return max(round((target_wall_s - fixed_s) * stock.epoch_count / training_s), 1)


def build_control_arguments(
    arm: Arm, stock: Result, fastest: Result, common_arguments: Mapping[str, Any]
) -> dict[str, Any]:
    overrides = arm.get_overrides(common_arguments)
    arguments = arm.arguments | get_resolved_optimizer(stock) | overrides
    if arm.kind == "short":
        if "time" not in overrides:
            arguments.pop("time", None)  # Ultralytics ignores `epochs` where `time` is set
        epoch_count = overrides.get("epochs") or _compute_short_epochs(fastest.wall_s, stock)
        return arguments | {"epochs": min(epoch_count, stock.epoch_count)}
    epochs = read_epochs(fastest.directory)
    assert epochs is not None
    image_count = sum(epochs[tier][0] for tier in TIERS)
    fraction = epochs["samples"].sum() / (image_count * arguments.get("epochs", stock.measured["epochs"]))
    return arguments | {"random.share": min(round(fraction, 5), 1), "engine": fastest.measured["engine"]} | overrides
