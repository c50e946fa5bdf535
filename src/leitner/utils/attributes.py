"""Temporary attribute values."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def override_attributes(owner: Any, **values: Any) -> Iterator[None]:
    """Set attributes of an object, class or module within the block. Those that it only inherited are then deleted."""
    previous = {name: vars(owner)[name] for name in values if name in vars(owner)}
    for name, value in values.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name in values:
            if name in previous:
                setattr(owner, name, previous[name])
            else:
                delattr(owner, name)
