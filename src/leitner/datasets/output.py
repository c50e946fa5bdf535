"""The validation, locking and replacement of the output directory.

An import is built in a staging directory and committed by one rename. Its files then move into the output directory,
data.yaml last. If that is interrupted, the next import completes it, so edits that were merged cannot be lost.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from leitner.datasets.manifest import DATA_YAML, MANIFEST, STAMP
from leitner.datasets.source import Source
from leitner.utils.errors import LeitnerError

STAGING, COMMITTED, LOCK = ".leitner-partial", ".leitner-committed", ".leitner-lock"
BACKUP_DIRECTORY = "replaced-labels"
PUBLISHED_NAMES = (STAMP, MANIFEST, "images", "labels", DATA_YAML)


def check_output_directory(directory: Path, source: Source, overwrite: bool) -> None:
    """Raise if `directory` overlaps the source or contains anything that may not be replaced."""
    for input_path in (source.path, *source.external_directories):
        if directory.is_relative_to(input_path.resolve()) or input_path.resolve().is_relative_to(directory):
            raise LeitnerError(f"out={directory} overlaps {input_path}, which is read-only. Choose another directory.")
    if not directory.exists():
        return
    if not directory.is_dir():
        raise LeitnerError(f"out={directory} is a file. Choose a new or empty directory.")
    names = {child.name for child in directory.iterdir()}
    expected_names = {*PUBLISHED_NAMES, BACKUP_DIRECTORY} if names & {STAMP, COMMITTED} else set()
    if foreign_names := [name for name in names - expected_names if not name.startswith(".")]:
        raise LeitnerError(
            f"out={directory} already exists and contains {min(foreign_names)}, which no import made."
            " Choose a new or empty directory."
        )
    if DATA_YAML in names and not overwrite:
        raise LeitnerError(f"out={directory} already exists and contains an import. Give overwrite=true to replace it.")


@contextmanager
def stage_import(directory: Path, source: Source, overwrite: bool) -> Iterator[Path]:
    """Lock `directory` and yield an empty staging directory, whose files are published if the block succeeds.

    The staging directory is inside `directory`, which may be a mount point.
    """
    check_output_directory(directory, source, overwrite)
    with _lock_directory(directory):
        check_output_directory(directory, source, overwrite)  # another import may have finished in between
        _publish_committed_import(directory)
        staging_directory = directory / STAGING
        shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed process
        staging_directory.mkdir()
        try:
            yield staging_directory
            staging_directory.rename(directory / COMMITTED)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
        _publish_committed_import(directory)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / LOCK).acquire(timeout=0)
    except Timeout:
        raise LeitnerError(f"Another import is writing to {directory}.") from None
    try:
        with lock:
            yield
    finally:
        with suppress(OSError):
            (directory / LOCK).unlink(missing_ok=True)
            if is_new:
                directory.rmdir()  # succeeds only if the import failed


def _publish_committed_import(directory: Path) -> None:
    if not (committed := directory / COMMITTED).exists():
        return
    if (committed / DATA_YAML).exists():
        (directory / DATA_YAML).unlink(missing_ok=True)
    for name in PUBLISHED_NAMES:
        if (committed / name).exists():
            if (directory / name).exists():
                (directory / name).rename(committed / f"old-{name}")
            (committed / name).rename(directory / name)
    shutil.rmtree(committed)
