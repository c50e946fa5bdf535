"""Errors that the user can fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class LeitnerError(ValueError):
    """Bad input. The command line prints the message and no traceback."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> LeitnerError:
    """The error for a name that is not among the valid ones, pointing to the nearest."""
    names = sorted(valid)
    spelling = {valid_name.lower(): valid_name for valid_name in names}
    nearest = get_close_matches(str(name).lower(), spelling, n=1, cutoff=0.5)
    hint = f" Did you mean '{spelling[nearest[0]]}'?" if nearest else ""
    listing = f" Valid: {', '.join(names)}." if 0 < len(names) <= 15 else ""
    return LeitnerError(f"Unknown {kind} '{name}'.{hint}{listing}")
