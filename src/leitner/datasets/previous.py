"""The state of an existing import: its classes, and the files that the user changed since it was written."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leitner.datasets.data_yaml import read_data_config
from leitner.datasets.manifest import (
    DATA_YAML,
    STAMP,
    Manifest,
    ManifestEntry,
    compute_digest,
    read_manifest,
    read_versioned_json,
)
from leitner.datasets.naming import IMAGE_SUFFIXES, get_suffix

TRAINING_CACHE_SUFFIXES = ("cache", "npy")  # Ultralytics writes these beside the labels and images
UNKNOWN_DIGEST = ""


@dataclass(frozen=True)
class PreviousImport:
    directory: Path
    source: str
    manifest: Manifest  # with the class names of the current data.yaml
    config: dict[str, Any]  # the current data.yaml
    has_digests: bool  # False in format version 1, where edits are inferred from modification times

    def read_label(self, key: str) -> bytes | None:
        return read_label_file(self.directory, key)

    def find_edited_keys(self) -> list[str]:
        """The "SPLIT/STEM" of each label file that was modified or deleted. Deleting a whole split is no edit."""
        return [
            key
            for key, entry in self.manifest.entries.items()
            if (
                (self.directory / "labels" / key).parent.is_dir()
                if (content := self.read_label(key)) is None
                else compute_digest(content) != entry.label_digest
            )
        ]

    def find_added_files(self) -> list[str]:
        """The relative paths of the files in images/ and labels/ that the import did not write."""
        entries = self.manifest.entries
        written = {f"labels/{key}.txt" for key in entries}
        written |= {f"images/{key}.{entry.image_suffix}" for key, entry in entries.items()}
        files = [*_list_files(self.directory, "images"), *_list_files(self.directory, "labels")]
        return [file for file in files if file not in written]


def read_label_file(directory: Path, key: str) -> bytes | None:
    try:
        with open(f"{directory}/labels/{key}.txt", "rb", buffering=0) as stream:  # noqa: PTH123
            return stream.readall()
    except FileNotFoundError:
        return None


def load_previous_import(directory: Path) -> PreviousImport | None:
    """None if `directory` contains no import."""
    if (stamp := read_versioned_json(directory / STAMP)) is None:
        return None
    stored_manifest = read_manifest(directory)
    manifest = stored_manifest or _infer_manifest(directory, stamp)
    config, class_names = read_data_config(directory / DATA_YAML)
    if class_names:
        renames = _update_renames(manifest, class_names)
        manifest = manifest._replace(class_names=class_names, class_renames=renames)
    return PreviousImport(directory, stamp["source"], manifest, config, stored_manifest is not None)


def _update_renames(manifest: Manifest, current_names: list[str]) -> dict[str, str]:
    """Add the classes whose name in data.yaml was replaced by a new one to the manifest's `class_renames`."""
    new_renames = {
        old_name: new_name
        for old_name, new_name in zip(manifest.class_names, current_names, strict=False)
        if old_name not in current_names and new_name not in manifest.class_names
    }
    return new_renames | {source: new_renames.get(name, name) for source, name in manifest.class_renames.items()}


def _infer_manifest(directory: Path, stamp: dict[str, Any]) -> Manifest:
    """A manifest for an import that has none. A label file that is newer than the stamp counts as edited."""
    stamp_time = (directory / STAMP).stat().st_mtime_ns
    entries = {}
    for file in _list_files(directory, "images"):
        key, _, suffix = file.removeprefix("images/").rpartition(".")
        if suffix.lower() in IMAGE_SUFFIXES:
            label_file = directory / "labels" / f"{key}.txt"
            is_original = label_file.exists() and label_file.stat().st_mtime_ns <= stamp_time
            digest = compute_digest(label_file.read_bytes()) if is_original else UNKNOWN_DIGEST
            entries[key] = ManifestEntry(suffix, digest, "", "")
    task = re.search(r" for task=(\w+): ", "".join(stamp.get("summary", [])[:1]))
    return Manifest(task[1] if task else "", [], {}, entries)


def _list_files(directory: Path, subdirectory: str) -> list[str]:
    files = []
    for parent, _, names in (directory / subdirectory).walk(follow_symlinks=True):
        prefix = parent.relative_to(directory).as_posix()
        files += [
            f"{prefix}/{name}" for name in names if name[0] != "." and get_suffix(name) not in TRAINING_CACHE_SUFFIXES
        ]
    return sorted(files)
