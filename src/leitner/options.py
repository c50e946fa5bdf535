"""Options declared as dataclass fields, and checked when they are set."""

import math
from collections.abc import Sequence
from dataclasses import Field, field
from numbers import Integral, Real
from typing import Any

from leitner.utils.errors import LeitnerError, unknown


def number(default: float | None, low: float = 0, high: float = math.inf, *, above: bool = False) -> Any:
    """A number from `low` (or just `above` it) to `high`. It must be whole if its default is an int."""
    return field(default=default, metadata={"range": (low, high, above)})


def choice(names: Sequence[str]) -> Any:
    """One of `names`; the first is the default."""
    return field(default=names[0], metadata={"choices": names})


def check(name: str, option: Field, value: Any) -> None:
    if "choices" in option.metadata:
        if value not in option.metadata["choices"]:
            raise unknown(name, value, option.metadata["choices"])
    elif isinstance(option.default, bool):
        if not isinstance(value, bool):
            raise LeitnerError(f"{name}={value} must be True or False.")
    elif value is not None or option.default is not None:
        low, high, above = option.metadata["range"]
        whole = isinstance(option.default, int)
        is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
        if not (is_number and math.isfinite(value) and low <= value <= high) or (above and value == low):
            bounds = f"{'above' if above else 'at least'} {low:g}" + (f" and at most {high:g}" * (high < math.inf))
            raise LeitnerError(f"{name}={value} must be a {'whole ' * whole}number, {bounds}.")
