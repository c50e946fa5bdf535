"""The lookup of the image that a label describes.

A name in a label file is only looked up among the images that the source lists. It is never opened, so it cannot
refer to any other file.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from leitner.datasets.naming import get_directory, get_stem, normalize_name, sanitize_stem
from leitner.datasets.report import Report
from leitner.datasets.source import Source
from leitner.utils.errors import LeitnerError

Attribute = tuple[str, str | None]
NOT_FOUND = "images left out: labelled, but no such image file was found"
UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(-|__)(?=.)")  # Label Studio prepends it to the name of an uploaded file


class ImageFinder:
    def __init__(self, source: Source, report: Report, scratch_directory: Path) -> None:
        self.source, self.report, self.scratch_directory = source, report, scratch_directory
        self.queried_stems: set[str] = set()  # an image with any other stem cannot affect the import
        self._by_stem: defaultdict[str, list[str]] = defaultdict(list)
        self._by_attribute: dict[int, defaultdict[Attribute, set[str]]] = {}
        self._extracted_count = 0
        for image in source.images:
            self._by_stem[normalize_name(get_stem(image))].append(image)

    def find_by_name(self, name: str, label_file: str, split: str | None) -> str | None:
        """The image that `label_file`, which describes many images, calls `name`. Counts a missing one."""
        name = name.strip()
        candidates = self._get_exact_matches(name) or self._get_sanitized_matches(name)
        if not candidates:
            self.report.count_event(NOT_FOUND, f"{name} in {label_file}")
            return None
        if len(candidates) == 1:
            return candidates[0]
        subset = normalize_name(get_stem(label_file)).rpartition("_")[2]  # instances_train2017.json
        attributes = [*_list_path_tails(name), *_list_path_tails(unquote(name)), *_list_ancestors(label_file)]
        attributes += [("directory", subset), ("split", split), ("stem", get_stem(name))]
        return self._select_candidate(candidates, attributes, label_file)

    def find_by_label_file(self, label_file: str, stated_name: str = "", is_optional: bool = False) -> str | None:
        """The image with the stem of `label_file`, or else of `stated_name`. Counts a missing one unless optional."""
        split = self.source.get_directory_split(label_file)
        for get_matches in (self._get_exact_matches, self._get_sanitized_matches):
            for name in (label_file, stated_name):
                if not name or not (candidates := get_matches(name)):
                    continue
                image = candidates[0]
                if len(candidates) > 1:
                    attributes = [*_list_ancestors(label_file), ("split", split), *self._list_directories(label_file)]
                    attributes += [*_list_path_tails(stated_name), ("stem", get_stem(name))]
                    image = self._select_candidate(candidates, attributes, label_file)
                # KITTI's testing/ reuses the names of training/ for other images.
                if split is None or self.source.get_directory_split(image) in (None, split):
                    return image
        self.report.count_event(NOT_FOUND, label_file, not is_optional)
        return None

    def store_embedded_image(self, label_file: str, content: bytes) -> str:
        """Write the JPEG or PNG image that `label_file` embeds to the scratch directory, and return its path."""
        self._extracted_count += 1
        suffix = "jpg" if content.startswith(b"\xff\xd8") else "png"
        path = self.scratch_directory / str(self._extracted_count) / f"{get_stem(label_file)}.{suffix}"
        path.parent.mkdir(parents=True)
        path.write_bytes(content)
        self.report.count_event("images extracted from their label files", label_file)
        return str(path)

    def _get_exact_matches(self, name: str) -> list[str] | None:
        self.queried_stems.add(stem := normalize_name(get_stem(name)))
        return self._by_stem.get(stem)

    def _get_sanitized_matches(self, name: str) -> list[str] | None:
        """Matches despite percent-encoding, an upload prefix, or a double suffix such as .jpg.xml."""
        stems = [sanitize_stem(get_stem(unquote(get_stem(name))))]
        prefix = UPLOAD_PREFIX.match(stems[0])
        if prefix and ("/upload/" in name or not stems[0][:8].isdecimal()):  # eight digits may be a date
            stems.append(stems[0][prefix.end() :])
        self.queried_stems.update(stems)
        return next((self._by_sanitized_stem[stem] for stem in stems if stem and stem in self._by_sanitized_stem), None)

    @cached_property
    def _by_sanitized_stem(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for image in self.source.images:
            index.setdefault(sanitize_stem(get_stem(image)), []).append(image)
        return index

    def _select_candidate(self, candidates: list[str], attributes: list[Attribute], label_file: str) -> str:
        """Filter `candidates` by each attribute in turn. Indexed, because videos give thousands of 'frame_0'."""
        if (index := self._by_attribute.get(id(candidates))) is None:
            index = self._by_attribute[id(candidates)] = defaultdict(set)
            for image in candidates:
                for attribute in self._list_attributes(image):
                    index[attribute].add(image)
        remaining = everything = index["any", None]
        for attribute in attributes:
            if len(matching := index.get(attribute, set())) < len(everything):
                remaining = (matching if remaining is everything else remaining & matching) or remaining
        if len(remaining) > 1:
            first, second = sorted(remaining)[:2]
            raise LeitnerError(f"{label_file}: its image could be {first} or {second}. Give images=DIR to choose.")
        return next(iter(remaining))

    def _list_attributes(self, image: str) -> list[Attribute]:
        return [
            ("any", None),
            ("stem", get_stem(image)),
            ("split", self.source.get_directory_split(image)),
            *_list_path_tails(image),
            *_list_ancestors(image),
            *self._list_directories(image),
        ]

    def _list_directories(self, file: str) -> list[Attribute]:
        parts = normalize_name(self.source.get_relative_path(file)).split("/")[:-1]
        return [("directory", part) for part in reversed(parts)]


def filter_queried_images(images: Iterable[str], queried_stems: set[str]) -> list[str]:
    """The images that a lookup of `queried_stems`, as an `ImageFinder` recorded them, can return."""
    stems = ((image, get_stem(image)) for image in images)
    return [
        image for image, stem in stems if normalize_name(stem) in queried_stems or sanitize_stem(stem) in queried_stems
    ]


def _list_path_tails(path: str) -> list[Attribute]:
    parts = normalize_name(path).split("/")
    return [("tail", "/".join(parts[start:])) for start in range(len(parts))[-8:]]


def _list_ancestors(path: str) -> Iterator[Attribute]:
    while path := get_directory(path):
        yield "ancestor", path
