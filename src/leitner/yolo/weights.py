"""Checks of a checkpoint file before Ultralytics opens it."""

import zipfile
from pathlib import Path

from ultralytics.utils.downloads import GITHUB_ASSETS_NAMES

from leitner.utils.errors import LeitnerError

ZIP_SIGNATURE = b"PK\x03\x04"


class MissingCheckpointError(LeitnerError, FileNotFoundError):
    """Also the exception that Ultralytics raises for it."""


def check_checkpoint_file(name: str | Path) -> None:
    """Ultralytics would try to download a missing file, and reports a truncated one as `[Errno 22]`."""
    path = Path(name)
    if path.suffix != ".pt" or "://" in str(name):
        return
    if not path.exists():
        # Ultralytics looks for a bare name in its weights directory, and downloads its own models to any path.
        if path.name not in GITHUB_ASSETS_NAMES and (len(path.parts) > 1 or path.stem in {"last", "best"}):
            raise MissingCheckpointError(f"{path} does not exist.")
        return
    with path.open("rb") as file:
        if ZIP_SIGNATURE.startswith(file.read(len(ZIP_SIGNATURE))) and not zipfile.is_zipfile(file):
            raise LeitnerError(f"{path} is truncated: its {path.stat().st_size:,} bytes are not a complete checkpoint.")
