"""Leitner's own arguments to `train`, told apart from Ultralytics'."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from leitner.policies import DEFAULT_POLICY, POLICIES, make_policy, option_names
from leitner.policies.base import Policy
from leitner.utils.errors import unknown

ENGINES = ("fast", "stock")
OWN_NAMES = ("policy", "engine", "budget", *(option for policy in POLICIES for option in option_names(policy)))


def is_own(key: str) -> bool:
    return key in OWN_NAMES or key in POLICIES or "." in key


@dataclass(frozen=True)
class UpdateSource:
    """The model that an update starts from."""

    run_directory: Path  # or the checkpoint file, if that lies outside a run directory
    names: dict[int, str]
    full_epochs: int  # of the full training that began the chain of updates
    backlog: float  # the images that earlier updates have yet to train as thoroughly as a full training would


@dataclass(frozen=True)
class Settings:
    policy: Policy
    engine: str
    explicit: frozenset[str]  # the Ultralytics arguments that the user set, which `auto` must leave alone
    start_time: float = field(default_factory=time.time)  # from which `time=` counts
    update_source: UpdateSource | None = None
    image_pools: dict[Any, Any] | None = None  # if given, decoded images are kept here for the next run

    @classmethod
    def read(cls, arguments: Mapping[str, Any]) -> Settings:
        own = {key: value for key, value in arguments.items() if is_own(key) and value is not None}
        engine = own.pop("engine", ENGINES[0])
        if engine not in ENGINES:
            raise unknown("engine", engine, ENGINES)
        policy = make_policy(own.pop("policy", DEFAULT_POLICY), own)
        return cls(policy, engine, frozenset(key for key in arguments if not is_own(key)))

    @property
    def fast(self) -> bool:
        return self.engine == "fast"
