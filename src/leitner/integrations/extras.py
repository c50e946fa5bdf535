"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from leitner.utils.errors import LeitnerError


class MissingExtra(LeitnerError, ImportError):
    """Also an ImportError, for code that probes for what is installed."""


@contextmanager
def extra(name: str, packages: str) -> Iterator[None]:
    """Goes around the imports that the extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"leitner.integrations.{name} needs {error.name}. "
            f'Run `pip install {packages}`, or `pip install ".[{name}]"` in a clone of Leitner.'
        ) from error
