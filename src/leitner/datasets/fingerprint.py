"""Content fingerprints of source files. A file is hashed again only if its metadata has changed."""

import hashlib
import os

from leitner.datasets.manifest import compute_digest
from leitner.datasets.report import track_progress

DigestRecords = dict[str, list[str]]  # path -> [metadata, content digest]


class Fingerprinter:
    def __init__(self, known_records: DigestRecords) -> None:
        self._known_records = dict(known_records)
        self.records: DigestRecords = {}  # of the files that this instance has seen

    def compute_fingerprint(self, files: list[str], include_ctime: bool) -> str:
        """A digest of the paths and contents of `files`.

        `include_ctime` also detects edits that preserve the size and mtime. It does not suit images, whose ctime
        changes whenever an import links them.
        """
        digests = []
        for file in track_progress(files, "Checking for changes"):
            stat = os.stat(file)  # noqa: PTH116
            metadata = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns if include_ctime else stat.st_ino}"
            record = self._known_records.get(file)
            if not record or record[0] != metadata:
                with open(file, "rb", buffering=0) as stream:  # noqa: PTH123
                    record = [metadata, hashlib.file_digest(stream, "sha256").hexdigest()[:16]]
            self.records[file] = self._known_records[file] = record
            digests.append((file, record[1]))
        return compute_digest(ascii(digests).encode())
