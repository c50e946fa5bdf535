"""A three-way merge, per label file, of the user's edits to an import into the import that replaces it."""

import filecmp
import itertools
from collections import defaultdict
from pathlib import Path

from leitner.datasets import images
from leitner.datasets.manifest import Manifest
from leitner.datasets.output import BACKUP_DIRECTORY
from leitner.datasets.previous import PreviousImport, read_label_file
from leitner.datasets.report import Report
from leitner.utils.errors import LeitnerError


class EditMerger:
    """Applies the edits of `previous` to the new import in `staging_directory`, which `manifest` describes."""

    def __init__(self, previous: PreviousImport, staging_directory: Path, manifest: Manifest, report: Report) -> None:
        self.previous, self.staging_directory, self.manifest, self.report = (
            previous,
            staging_directory,
            manifest,
            report,
        )
        self._new_keys = _match_entries(previous.manifest, manifest)

    def merge_edits(self, mode: str) -> None:
        """`mode` is the value of edits=. Raises LeitnerError on a conflict that it does not resolve."""
        edited_keys = [key for key in self.previous.find_edited_keys() if self._differs_from_source(key)]
        added_files = [file for file in self.previous.find_added_files() if not self._is_staged_already(file)]
        edited_files = [f"labels/{key}.txt" for key in edited_keys] + added_files
        if mode == "discard":
            self._count_files("edited or added files discarded (edits=discard)", edited_files)
            return
        if edited_files:
            self._check_compatibility(edited_files)
        if mode == "auto":
            self._check_conflicts(edited_keys, added_files)
        for key in edited_keys:
            self._apply_edit(key)
        for file in added_files:
            self._carry_over_file(file, file)
        self._count_files("edited or added files kept; the counts above are the source's (see edits=)", edited_files)
        if not self.previous.has_digests:
            self._back_up_replaced_labels(set(edited_keys))

    def _differs_from_source(self, key: str) -> bool:
        new_key = self._new_keys.get(key)
        return self.previous.read_label(key) != (read_label_file(self.staging_directory, new_key) if new_key else None)

    def _is_staged_already(self, file: str) -> bool:
        staged = self.staging_directory / file
        return staged.exists() and filecmp.cmp(self.previous.directory / file, staged, shallow=False)

    def _check_compatibility(self, edited_files: list[str]) -> None:
        old, new = self.previous.manifest, self.manifest
        if old.task not in ("", new.task):
            cause = f"that are for task={old.task}, not task={new.task}"
        elif new.class_names[: len(old.class_names)] != old.class_names:
            cause = f"that use the class ids of names={','.join(old.class_names)}, which this import would change"
        else:
            return
        raise self._build_error(edited_files, f"{cause}. Choose another out=, or give edits=discard to delete them")

    def _check_conflicts(self, edited_keys: list[str], added_files: list[str]) -> None:
        old_entries, new_entries = self.previous.manifest.entries, self.manifest.entries
        conflicts = [
            f"labels/{key}.txt"
            for key in edited_keys
            if key not in self._new_keys
            or new_entries[self._new_keys[key]].label_digest != old_entries[key].label_digest
        ]
        conflicts += [file for file in added_files if (self.staging_directory / file).exists()]
        if conflicts:
            cause = (
                "whose labels in the source have changed too"
                if self.previous.has_digests
                else "that differ from the source"
            )
            raise self._build_error(
                conflicts, f"{cause}. Give edits=keep to keep them, or edits=discard to delete them"
            )

    def _build_error(self, files: list[str], explanation: str) -> LeitnerError:
        listing = ", ".join(files[:5]) + ", ..." * (len(files) > 5)
        return LeitnerError(f"out={self.previous.directory} has {len(files)} edited file(s) ({listing}) {explanation}.")

    def _apply_edit(self, key: str) -> None:
        old_image = f"images/{key}.{self.previous.manifest.entries[key].image_suffix}"
        has_image = (self.previous.directory / old_image).exists()
        if (new_key := self._new_keys.get(key)) is None:  # the source no longer has the image
            new_key = self._find_unused_key(key)
            if has_image:
                self._carry_over_file(old_image, f"images/{new_key}{Path(old_image).suffix}")
        if self.previous.read_label(key) is not None:
            self._carry_over_file(f"labels/{key}.txt", f"labels/{new_key}.txt")
            return
        (self.staging_directory / f"labels/{new_key}.txt").unlink()
        if not has_image:
            (self.staging_directory / f"images/{new_key}.{self.manifest.entries[new_key].image_suffix}").unlink()

    def _find_unused_key(self, key: str) -> str:
        candidates = itertools.chain([key], (f"{key}-{number}" for number in itertools.count(2)))
        return next(candidate for candidate in candidates if candidate not in self.manifest.entries)

    def _carry_over_file(self, old_file: str, new_file: str) -> None:
        old_path, new_path = self.previous.directory / old_file, self.staging_directory / new_file
        new_path.parent.mkdir(parents=True, exist_ok=True)
        new_path.unlink(missing_ok=True)  # it may be a link to a source image, which must not be written through
        images.copy(str(old_path), str(new_path))

    def _back_up_replaced_labels(self, edited_keys: set[str]) -> None:
        """Modification times can hide an edit, so save every other label file that the new import changes."""
        keys = [
            key for key in self.previous.manifest.entries if key not in edited_keys and self._differs_from_source(key)
        ]
        candidates = (self.previous.directory / BACKUP_DIRECTORY / str(number) for number in itertools.count(1))
        backup_directory = next(candidate for candidate in candidates if not candidate.exists())
        for key in keys:
            if (content := self.previous.read_label(key)) is not None:
                backup = backup_directory / f"{key}.txt"
                backup.parent.mkdir(parents=True, exist_ok=True)
                backup.write_bytes(content)
                self.report.count_event("label files replaced by the source's, and backed up", str(backup))

    def _count_files(self, description: str, files: list[str]) -> None:
        if files:
            self.report.count_event(description, str(self.previous.directory / files[0]), len(files))


def _match_entries(old: Manifest, new: Manifest) -> dict[str, str]:
    """Map each old "SPLIT/STEM" to the new one of the same image: by source path, else by key, else by unique stem."""
    by_image = {entry.image_key: key for key, entry in new.entries.items()}
    matches = {key: by_image[entry.image_key] for key, entry in old.entries.items() if entry.image_key in by_image}
    unmatched_keys = new.entries.keys() - matches.values()
    matches |= {key: key for key in old.entries if key not in matches and key in unmatched_keys}
    by_stem = defaultdict(list)
    for key in unmatched_keys - set(matches.values()):
        by_stem[key.partition("/")[2]].append(key)
    for key in old.entries:
        if key not in matches and len(candidates := by_stem[key.partition("/")[2]]) == 1:
            matches[key] = candidates.pop()
    return matches
