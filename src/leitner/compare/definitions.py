"""A plain-language definition of each arm, for readers who did not set up the comparison."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from leitner.compare.arms import Arm
from leitner.compare.results import Result
from leitner.compare.trial import words
from leitner.policies import DEFAULT_POLICY, POLICIES


def _define_short(results: Sequence[Result], baseline_results: Sequence[Result]) -> str:
    definition = (
        "A control: plain Ultralytics with the epochs that fit into the fastest policy's time, and the baseline's "
        "optimizer. It shows what training for less time achieves by itself."
    )
    baseline_epochs = {result.seed: result.epoch_count for result in baseline_results}
    if results:
        definition += f" Epochs by seed: {', '.join(str(result.epoch_count) for result in results)}."
    if any(result.epoch_count == baseline_epochs.get(result.seed) for result in results):
        definition += " It reached the baseline's epoch count, which is its limit."
    return definition


def _define_kind(arm: Arm, results: Sequence[Result], baseline_results: Sequence[Result]) -> str:
    if arm.command:
        return f"An outside command: {shlex.join(arm.command)}"
    if arm.kind == "stock":
        return "Plain Ultralytics (yolo train), with none of Leitner's code loaded."
    if arm.kind == "short":
        return _define_short(results, baseline_results)
    if arm.is_control:
        return (
            "A control: Leitner on a new random subset in each epoch, with the fastest policy's sample count and "
            "engine. It shows whether the choice of samples matters."
        )
    if arm.kind == DEFAULT_POLICY:
        summary = "The default policy, which decides how many samples each epoch trains on, and which."
    else:
        summary = (POLICIES[arm.kind].__doc__ or "").partition("\n")[0]
    return f"Leitner (leitner train policy={arm.kind}). {summary}"


def define_arms(
    arms: Sequence[Arm], results: Sequence[Result], baseline: str, common_arguments: Mapping[str, Any]
) -> dict[str, str]:
    """Return each arm's definition by name, with the arguments in which it differs from `common_arguments`."""
    finished = {arm.name: [item for item in results if item.arm.name == arm.name and not item.failure] for arm in arms}
    definitions = {}
    for arm in arms:
        overrides = {key: value for key, value in arm.get_overrides(common_arguments).items() if key != "policy"}
        definition = _define_kind(arm, finished[arm.name], finished[baseline]).strip()
        definitions[arm.name] = definition + (f" Own arguments: {shlex.join(words(overrides))}" if overrides else "")
    return definitions
