"""What decides a trial's result besides its command: code, data, weights and machine."""

import hashlib
import os
import platform
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
NOT_TRAINING_CODE = {"compare", "datasets"}


def digest_of_contents(files: Iterable[str | Path]) -> str:
    """Names that are no files, such as a model built into Ultralytics, add nothing."""
    digest = hashlib.sha256()
    for file in files:
        if os.path.isfile(file):  # noqa: PTH113 (unlike pathlib's, it accepts any text)
            digest.update(Path(file).read_bytes())
    return digest.hexdigest()


def digest_of_listing(files: Iterable[str]) -> str:
    """By size and time of change, since a data set is too large to read."""
    digest = hashlib.sha256()
    for file in filter(os.path.exists, files):
        status = Path(file).stat()
        digest.update(os.fsencode(f"{file}:{status.st_size}:{status.st_mtime_ns}"))
    return digest.hexdigest()


def leitner_code() -> str:
    files = sorted(PACKAGE.rglob("*.py"))
    return digest_of_contents(file for file in files if file.relative_to(PACKAGE).parts[0] not in NOT_TRAINING_CODE)


def environment() -> str:
    return f"Ultralytics {version('ultralytics')}, PyTorch {version('torch')}, Python {platform.python_version()}"
