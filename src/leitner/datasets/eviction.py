"""The size limit of the import cache: least recently used imports are deleted, unless leased or edited."""

import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from leitner.datasets.manifest import DATA_YAML
from leitner.datasets.previous import load_previous_import
from leitner.datasets.report import print_message
from leitner.utils.errors import LeitnerError

LIMIT_VARIABLE = "LEITNER_CACHE_LIMIT_GB"
DEFAULT_LIMIT_GB = 10
LEASE_DIRECTORY = ".leitner-leases"

_leases: dict[Path, BaseFileLock] = {}


def get_size_limit() -> float:
    """The limit in bytes."""
    text = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise LeitnerError(f"{LIMIT_VARIABLE}={text} must be a non-negative number of gigabytes.")


def get_source_lock(import_directory: Path) -> BaseFileLock:
    """The lock that guards the creation, leasing and deletion of all imports of one source and task."""
    return FileLock(import_directory.with_name(f"{import_directory.name.rpartition('-')[0]}.lock"))


def acquire_lease(import_directory: Path) -> None:
    """Protect an import from eviction until this process exits, and update its time of last use."""
    lease = _leases.get(import_directory)
    if lease is None or not Path(lease.lock_file).exists():
        _remove_expired_leases(import_directory)
        lease = FileLock(import_directory / LEASE_DIRECTORY / f"{uuid.uuid4().hex}.lock", thread_local=False)
        lease.acquire()
        _leases[import_directory] = lease
    os.utime(import_directory)


def evict_imports(cache_directory: Path, size_limit: float) -> None:
    """Delete imports, least recently used first, until they occupy at most `size_limit` bytes."""
    usage = {}
    for directory in cache_directory.glob("imports-v*/*/"):
        with suppress(FileNotFoundError):  # another process is deleting or publishing it
            usage[directory] = directory.stat().st_mtime_ns, _measure_size(directory)
    total_size = sum(size for _, size in usage.values())
    for directory in sorted(usage, key=usage.__getitem__):
        if total_size <= size_limit:
            break
        with suppress(Timeout, OSError, LeitnerError), get_source_lock(directory).acquire(timeout=0):
            if not _remove_expired_leases(directory) and not find_edited_files(directory):
                (directory / DATA_YAML).unlink(missing_ok=True)  # first, so that a partial deletion is never used
                shutil.rmtree(directory)
                total_size -= usage[directory][1]
                print_message(f"Deleted the cached import {directory} ({LIMIT_VARIABLE}={size_limit / 1e9:g}).")


def find_edited_files(import_directory: Path) -> list[str]:
    """The relative paths of the files that were edited in, or added to, a complete import."""
    if not (import_directory / DATA_YAML).exists() or not (previous := load_previous_import(import_directory)):
        return []
    return [f"labels/{key}.txt" for key in previous.find_edited_keys()] + previous.find_added_files()


def _remove_expired_leases(import_directory: Path) -> int:
    """Delete the lease files that no process holds, and return the number of those that remain."""
    active_count = 0
    for path in (import_directory / LEASE_DIRECTORY).glob("*.lock"):
        try:
            FileLock(path).acquire(timeout=0).lock.release()
        except Timeout:
            active_count += 1
        else:
            path.unlink(missing_ok=True)
    return active_count


def _measure_size(directory: Path) -> int:
    """The bytes that deleting `directory` would free. Hard links to existing source images take none."""
    stats = (os.lstat(f"{parent}/{name}") for parent, _, names in os.walk(directory) for name in names)
    return sum(max(stat.st_size, 512 * getattr(stat, "st_blocks", 0)) for stat in stats if stat.st_nlink == 1)
