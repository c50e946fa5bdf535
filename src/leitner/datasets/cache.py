"""The resolution of `data=`: a source in another format is imported into a cache, which follows its changes."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

lazy import platformdirs

from leitner.datasets.manifest import DATA_YAML, MANIFEST, STAMP, Manifest, read_manifest, read_versioned_json
from leitner.utils.errors import LeitnerError
lazy from leitner.datasets.cache_store import SourceCache
lazy from leitner.datasets.data_yaml import check_data_yaml, contains_data_yaml, read_data_config
lazy from leitner.datasets.eviction import acquire_lease, get_source_lock
lazy from leitner.datasets.options import Options
lazy from leitner.datasets.report import print_message
lazy from leitner.datasets.source import Source

YAML_SUFFIXES = (".yaml", ".yml")
SOURCE_FILE_SUFFIXES = (".json", ".xml", ".data", ".names")


def get_cache_directory() -> Path:
    return Path(os.environ.get("LEITNER_CACHE") or platformdirs.user_cache_dir("leitner")).expanduser().resolve()


def resolve(data: str | Path, task: str, *, class_names: Sequence[str] = ()) -> str | Path:
    """Return `data` itself if Ultralytics can read it, else the data.yaml of an up-to-date cached import.

    Args:
        data: Any value of `data=`. The data.yaml of a cached import stands for that import's source.
        task: The task to import for.
        class_names: The classes of a run that is resumed or updated, by id. An import keeps these ids even if the
            cache was deleted in between. They default to the classes of `data` if that is a cached import.

    Raises:
        LeitnerError: If the source cannot be imported, or a data.yaml is not UTF-8 or has an absurd `nc`.
    """
    if task == "classify":  # its datasets are directories of images, for which no import exists
        return data
    path = Path(os.path.expanduser(data))  # noqa: PTH111 (unlike pathlib, os.path accepts any text, such as a URL)
    if _is_cache_path(path):
        return _resolve_cached_import(path, task, class_names)
    if str(data) and os.path.isdir(path):  # noqa: PTH112
        if contains_data_yaml(path.glob("*.y*ml")):
            return data
    elif not os.path.isfile(path):  # noqa: PTH113
        return data
    elif path.suffix.lower() not in SOURCE_FILE_SUFFIXES:
        if path.suffix.lower() in YAML_SUFFIXES:
            check_data_yaml(path)
        return data
    source = Source(path, Options(task=task))
    if path.is_dir() and contains_data_yaml(map(Path, source.yaml_files)):
        return data  # Ultralytics also finds a data.yaml in a subdirectory
    return SourceCache(get_cache_directory(), source, task).get_current_import(class_names)


def get_import_source(data_yaml: str | Path) -> str | None:
    """The absolute source path of the cached import that `data_yaml` belongs to; None for any other data set."""
    path = Path(data_yaml)
    stamp = read_versioned_json(path.with_name(STAMP)) if _is_cache_path(path) else None
    return stamp["source"] if stamp else None


def get_source_label_file(data_yaml: str | Path, image_path: str | Path) -> Path | None:
    """The source's label file for an image of a cached import; None for any other image or data set."""
    path, image = Path(data_yaml).absolute(), Path(image_path)
    if not _is_cache_path(path) or not (manifest_file := path.with_name(MANIFEST)).exists():
        return None
    manifest = _load_manifest(path.parent, manifest_file.stat().st_mtime_ns)
    entry = manifest.entries.get(f"{image.parent.name}/{image.stem}") if manifest else None
    return Path(entry.source_label_file) if entry else None


@lru_cache(maxsize=2)
def _load_manifest(import_directory: Path, modification_time: int) -> Manifest | None:
    """`modification_time` is only part of the cache key."""
    return read_manifest(import_directory)


def _is_cache_path(path: Path) -> bool:
    return path.name == DATA_YAML and re.fullmatch(r"imports-v\d+", path.absolute().parent.parent.name) is not None


def _resolve_cached_import(data_yaml: Path, task: str, class_names: Sequence[str]) -> str | Path:
    source = get_import_source(data_yaml)
    if source and Path(source).exists():
        return resolve(source, task, class_names=class_names or read_data_config(data_yaml)[1])
    if not data_yaml.exists():
        raise LeitnerError(f"The cached import {data_yaml} was deleted. Give data=SOURCE to import its source again.")
    if source:
        print_message(f"Warning: the source {source} no longer exists. Using its import in {data_yaml.parent}")
    with get_source_lock(data_yaml.absolute().parent):
        acquire_lease(data_yaml.absolute().parent)
    return data_yaml
