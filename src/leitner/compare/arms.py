"""The contestants of a race."""

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from leitner.policies import POLICIES
from leitner.settings import Settings, is_own
from leitner.utils.errors import LeitnerError, unknown

STOCK_KINDS = ("stock", "short")
SHARED_BY_ALL = ("seed", "project", "name", "save_dir", "exist_ok", "resume")


@dataclass(frozen=True)
class Arm:
    name: str
    kind: str  # "stock", "short", "command", or a policy
    arguments: dict[str, Any]
    command: tuple[str, ...] = ()

    @property
    def is_control(self) -> bool:
        """Its amount of work is matched to the fastest policy's. `random` with a share of its own is just a policy."""
        return self.kind == "short" or (self.kind == "random" and not {"budget", "random.share"} & set(self.arguments))

    @property
    def is_policy(self) -> bool:
        return self.kind in POLICIES and not self.is_control

    def get_overrides(self, common_arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments in which this arm differs from those given to the whole comparison."""
        return {key: value for key, value in self.arguments.items() if value != common_arguments.get(key, ...)}


def listed(value: Any) -> list[Any]:
    """`a,b`, `[a,b]` or a single value, as Ultralytics' parser leaves them."""
    if isinstance(value, str):
        return [item.strip(" '\"") for item in value.strip("[]()").split(",") if item.strip()]
    return list(value) if isinstance(value, list | tuple) else [value]


def _shell_words(key: str, text: Any) -> list[str]:
    try:
        return shlex.split(str(text))
    except ValueError as error:
        raise LeitnerError(f"{key}: {error}.") from error


def _applies(key: str, kind: str) -> bool:
    """Whether an argument given to the whole race is meant for an arm of this kind."""
    if not is_own(key):
        return True
    if kind not in POLICIES:
        return False
    if key == "budget":
        return kind != "random" and POLICIES[kind].budget_option is not None
    return key == "engine" or key.partition(".")[0] == kind


def read_arms(names: Any, arguments: Mapping[str, Any], parse: Callable[[list[str]], dict]) -> list[Arm]:
    """`arguments` may hold `arm.NAME="key=value ..."` and `command.NAME="program ..."` beside those of `train`."""
    definitions = {key: value for key, value in arguments.items() if key.startswith(("arm.", "command."))}
    common = {key: value for key, value in arguments.items() if key not in definitions}
    names = [str(name) for name in listed(names)]
    for key in definitions:
        if key.partition(".")[2] not in names:
            raise LeitnerError(f"{key} is defined, but arms={','.join(names)} does not name it.")
    if len({name.lower() for name in names}) < len(names):
        raise LeitnerError(f"arms={','.join(names)} names an arm twice.")

    arms = []
    for name in names:
        if not re.fullmatch(r"\w[\w.+-]*", name):
            raise LeitnerError(f"Arm '{name}' names a folder, so it may hold only letters, digits and . + - _")
        own = parse(_shell_words(f"arm.{name}", definitions.get(f"arm.{name}", "")))
        command = tuple(_shell_words(f"command.{name}", definitions.get(f"command.{name}", "")))
        kind = "command" if command else own.pop("policy", name)
        if kind not in {*STOCK_KINDS, *POLICIES} and not command:
            raise unknown("arm", kind, {*STOCK_KINDS, *POLICIES})
        if fixed := [key for key in own if key in SHARED_BY_ALL or (is_own(key) and kind not in POLICIES)]:
            raise LeitnerError(f"arm.{name} cannot set {', '.join(fixed)}.")
        chosen = {key: value for key, value in common.items() if _applies(key, kind)} | own
        if kind in POLICIES:
            chosen["policy"] = kind
            Settings.read(chosen)
        arms.append(Arm(name, kind, chosen, command))

    for key in filter(is_own, common):
        if not any(_applies(key, arm.kind) for arm in arms):
            raise LeitnerError(f"{key}={common[key]} applies to none of arms={','.join(names)}.")
    if controls := [arm.name for arm in arms if arm.is_control]:
        if not any(arm.is_policy for arm in arms):
            raise LeitnerError(f"Arm '{controls[0]}' is matched to the fastest policy. Add one to arms=, such as auto.")
        if not any(arm.kind == "stock" for arm in arms):
            raise LeitnerError(f"Arm '{controls[0]}' takes its optimizer from stock. Add stock to arms=.")
    return arms
