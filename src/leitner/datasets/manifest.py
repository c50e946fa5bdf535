"""The files that describe an import: a stamp with its source and options, and a manifest of what it wrote."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from leitner.utils.errors import LeitnerError

FORMAT_VERSION = 2  # increment it whenever the same source would give different files; this invalidates the cache
DATA_YAML = "data.yaml"
STAMP = "leitner-import.json"
MANIFEST = "leitner-manifest.json"


class ManifestEntry(NamedTuple):
    """One output image and its label file."""

    image_suffix: str
    label_digest: str  # of the label file as generated from the source
    image_key: str  # the source-relative image path and the tile offset; independent of the split
    source_label_file: str


class Manifest(NamedTuple):
    task: str
    class_names: list[str]
    class_renames: dict[str, str]  # name in the source -> name that the user gave it in data.yaml
    entries: dict[str, ManifestEntry]  # by "SPLIT/STEM"


def compute_digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def encode_versioned_json(fields: dict[str, Any], indent: int | None = None) -> bytes:
    """ASCII JSON, whose escapes also preserve file names that are not UTF-8."""
    return json.dumps({"version": FORMAT_VERSION, **fields}, indent=indent).encode() + b"\n"


def read_versioned_json(path: Path) -> dict[str, Any] | None:
    """The fields that `encode_versioned_json` stored, or None if `path` does not exist."""
    try:
        fields = json.loads(path.read_bytes())
        is_supported = fields.pop("version") <= FORMAT_VERSION
    except FileNotFoundError, NotADirectoryError:
        return None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise LeitnerError(f"{path} is corrupt ({error}). Move {path.parent} away and import again.") from None
    if not is_supported:
        raise LeitnerError(f"{path} has a format version above {FORMAT_VERSION}. Upgrade Leitner.")
    return fields


def read_manifest(directory: Path) -> Manifest | None:
    """None if the import in `directory` has no manifest, as in format version 1."""
    if (fields := read_versioned_json(directory / MANIFEST)) is None:
        return None
    entries = {key: ManifestEntry(*values) for key, values in fields.pop("entries").items()}
    return Manifest(**fields, entries=entries)
