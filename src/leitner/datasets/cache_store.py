"""The cached imports of one source and task. A changed source gets a new directory, as a run may use the old one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from leitner.datasets import eviction
from leitner.datasets.data_yaml import read_data_config
from leitner.datasets.finder import filter_queried_images
from leitner.datasets.fingerprint import DigestRecords, Fingerprinter
from leitner.datasets.importer import Importer
from leitner.datasets.manifest import (
    DATA_YAML,
    FORMAT_VERSION,
    STAMP,
    compute_digest,
    encode_versioned_json,
    read_versioned_json,
)
from leitner.datasets.options import Options
from leitner.datasets.readers import recognize_format
from leitner.datasets.report import print_message
from leitner.datasets.source import Source
lazy from leitner.utils.files import atomic_write


@dataclass
class CacheState:
    """The latest import and its inputs. It is stored outside the import, so class ids survive eviction."""

    directory_name: str = ""
    class_names: list[str] = field(default_factory=list)
    label_fingerprint: str = ""
    image_fingerprint: str = ""
    queried_stems: list[str] = field(default_factory=list)
    digest_records: DigestRecords = field(default_factory=dict)


class SourceCache:
    def __init__(self, cache_directory: Path, source: Source, task: str) -> None:
        self.cache_directory, self.source, self.task = cache_directory, source, task
        self.directory = cache_directory / f"imports-v{FORMAT_VERSION}"
        path_digest = compute_digest(ascii(str(source.path)).encode())[:8]
        self.prefix = f"{source.path.stem[:40]}-{task}-{path_digest}"
        self.state_file = self.directory / f"{self.prefix}.json"

    def get_current_import(self, required_names: Sequence[str]) -> Path:
        """The data.yaml of a leased import of the source as it is now, whose classes start with `required_names`."""
        size_limit = eviction.get_size_limit()
        self.directory.mkdir(parents=True, exist_ok=True)
        with eviction.get_source_lock(self.directory / f"{self.prefix}-"):
            stored_fields = read_versioned_json(self.state_file)
            state = CacheState(**stored_fields) if stored_fields else self._recover_state()
            is_new = self._refresh_state(state, list(required_names))
            if (fields := vars(state)) != stored_fields:
                with atomic_write(self.state_file) as temporary_file:
                    temporary_file.write_bytes(encode_versioned_json(fields))
            eviction.acquire_lease(self.directory / state.directory_name)
        if is_new:
            eviction.evict_imports(self.cache_directory, size_limit)
        return self.directory / state.directory_name / DATA_YAML

    def _refresh_state(self, state: CacheState, required_names: list[str]) -> bool:
        """Update `state`, importing the source if its latest import is stale. Returns whether it did import."""
        source = self.source
        label_files = recognize_format(source, None)
        fingerprinter = Fingerprinter(state.digest_records)

        def compute_image_fingerprint() -> str:
            images = filter_queried_images(source.images, set(state.queried_stems))
            return fingerprinter.compute_fingerprint(images, include_ctime=False)

        text_files = [*label_files.paths, *source.split_lists, *source.class_lists]
        label_fingerprint = fingerprinter.compute_fingerprint(text_files, include_ctime=True)
        has_required_ids = state.class_names[: len(required_names)] == required_names
        latest = self.directory / state.directory_name
        is_current = (
            has_required_ids
            and label_fingerprint == state.label_fingerprint
            and (latest / DATA_YAML).exists()
            and compute_image_fingerprint() == state.image_fingerprint
        )
        if is_current:
            print_message(f"Using the import of {source.path} in {latest}")
        else:
            existing_names = state.class_names if has_required_ids else required_names
            importer = Importer(source, label_files, Options(task=self.task), existing_names)
            result = importer.write_dataset(self._find_unused_directory(label_fingerprint))
            print_message(str(result))
            _warn_about_edits(latest)
            state.directory_name, state.class_names = result.data_yaml.parent.name, list(result.class_names)
            state.queried_stems = sorted(importer.queried_stems)
            state.label_fingerprint, state.image_fingerprint = label_fingerprint, compute_image_fingerprint()
        state.digest_records = fingerprinter.records
        return not is_current

    def _find_unused_directory(self, key: str) -> Path:
        """Deterministic, so that an unchanged source gets its first path again after the cache was deleted."""
        while ((directory := self.directory / f"{self.prefix}-{key[:8]}") / DATA_YAML).exists():
            key = compute_digest(key.encode())
        return directory

    def _recover_state(self) -> CacheState:
        """Take the class ids from the newest import of the source in any format version, if there is one."""
        stamps = self.cache_directory.glob(f"imports-v*/*-{self.task}-*/{STAMP}")
        own_stamps = [
            path for path in stamps if (read_versioned_json(path) or {}).get("source") == str(self.source.path)
        ]
        if not own_stamps:
            return CacheState()
        newest = max(own_stamps, key=lambda path: path.stat().st_mtime_ns).parent
        return CacheState(f"../{newest.parent.name}/{newest.name}", read_data_config(newest / DATA_YAML)[1])


def _warn_about_edits(import_directory: Path) -> None:
    if edited_files := eviction.find_edited_files(import_directory):
        print_message(
            f"Warning: {len(edited_files)} file(s) were edited in the previous cached import, such as"
            f" {import_directory.resolve() / edited_files[0]}. They stay there but are not used:"
            " edit the source instead."
        )
