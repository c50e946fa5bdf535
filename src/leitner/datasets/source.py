"""The listing and classification of a source's files."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from leitner.datasets.manifest import STAMP
from leitner.datasets.naming import (
    IMAGE_SUFFIXES,
    LABEL_SUFFIXES,
    SPLIT_WORDS,
    get_base_name,
    get_directory,
    get_stem,
    get_suffix,
    infer_split,
    normalize_name,
)
from leitner.datasets.options import Options
from leitner.datasets.parsing import read_head
from leitner.utils.errors import LeitnerError

MAX_FILES = 20_000_000
IMAGE_DIRECTORY = re.compile(r"(jpeg)?(image|img)(?!sets)|(train|val|valid|validation|test)[\W_\d]*$", re.I)
MASK_DIRECTORY = re.compile(r"segmentation(class|object)\w*|panoptic_\w+\d|\w+_pixelmaps", re.I)
KITTI_CAMERA_DIRECTORY = re.compile(r"(image|prev)_[013]", re.I)
RUNS_SUBDIRECTORIES = {"detect", "segment", "pose", "obb", "classify", "semantic", "depth", "audit", "compare", "tune"}
SPLIT_LIST = re.compile(rf"({'|'.join(SPLIT_WORDS)})\.txt", re.I)
CLASS_LIST = re.compile(r".*\.(names|labels)|(classes|labels|class_names|label_list|predefined_classes)\.txt", re.I)
DOCUMENTATION = re.compile(r"(readme|licen[cs]e)\b.*\.txt", re.I)
LABEL_ROW = re.compile(rb"([ \t]+-?[\d.]+(e[-+]?\d+)?){4}|^imagesource", re.I)


class Source:
    """The label files, images and lists that SOURCE stands for, as absolute paths."""

    def __init__(self, path: str | Path, options: Options) -> None:
        self.path = _get_existing_path(path, "source")
        if self.path.suffix.lower() in (".data", ".names") and self.path.is_file():
            self.path = self.path.parent  # Darknet's files only refer to the others
        self.root = self.path if self.path.is_dir() else self.path.parent
        self.label_files: list[str] = []
        self.split_lists: list[str] = []
        self.class_lists: list[str] = []
        self.yaml_files: list[str] = []
        self.external_directories: list[Path] = []  # image directories outside the source

        files = list(_walk_files(self.root))
        self.images = [file for file in files if get_suffix(file) in IMAGE_SUFFIXES]
        if options.images:
            self.external_directories = [_get_existing_path(options.images, "images= directory")]
            self.images = _list_images(self.external_directories)
        elif not self.images:
            self._find_external_images()
        self._classify_text_files(files)
        if self.path.is_file():
            self.label_files = [str(self.path)]
        if options.labels:
            self._filter_label_files(options.labels)

    def _classify_text_files(self, files: list[str]) -> None:
        image_stems = {normalize_name(get_stem(image)) for image in self.images}
        for file in files:
            name, suffix = get_base_name(file), get_suffix(file)
            if suffix in IMAGE_SUFFIXES or (name[0] == "." and normalize_name(get_stem(name)) not in image_stems):
                continue
            if suffix in ("yaml", "yml"):
                self.yaml_files.append(file)
            elif SPLIT_LIST.fullmatch(name) and not _is_label_text(file, image_stems):
                self.split_lists.append(file)
            elif CLASS_LIST.fullmatch(name) and not _is_label_text(file, image_stems):
                self.class_lists.append(file)
            elif suffix in LABEL_SUFFIXES and (not DOCUMENTATION.fullmatch(name) or _is_label_text(file, image_stems)):
                self.label_files.append(file)

    def _filter_label_files(self, patterns: tuple[str, ...]) -> None:
        globs = [f"*{normalize_name(pattern)}*" for pattern in patterns]
        self.label_files = [
            file
            for file in self.label_files
            if any(fnmatchcase(normalize_name(self.get_relative_path(file)), glob) for glob in globs)
        ]
        if not self.label_files:
            raise LeitnerError(f"No label file in {self.path} matches labels={','.join(patterns)}.")

    def _find_external_images(self) -> None:
        """The source contains only labels, so search the siblings of its directory and of its parent."""
        for ancestor in self.root.parents[:2]:
            siblings = [child for child in sorted(ancestor.iterdir()) if child != self.root and child.is_dir()]
            directories = [child for child in siblings if IMAGE_DIRECTORY.match(child.name)]
            if images := _list_images(directories):
                self.images, self.external_directories = images, directories
                lists = [file for child in siblings if child.name.lower() == "imagesets" for file in _walk_files(child)]
                self.split_lists += [file for file in lists if SPLIT_LIST.fullmatch(get_base_name(file))]
                parent_files = sorted(child for child in self.root.parent.iterdir() if child.is_file())
                self.class_lists += [str(file) for file in parent_files if CLASS_LIST.fullmatch(file.name)]
                return

    def get_relative_path(self, path: str) -> str:
        """`path` without the directories above the source, whose names say nothing about the data."""
        for base in (self.root, *(directory.parent for directory in self.external_directories)):
            if path.startswith(prefix := f"{base}{os.sep}"):
                return path[len(prefix) :]
        return ""

    def get_directory_split(self, file: str) -> str | None:
        return infer_split(get_directory(self.get_relative_path(file)))


def _is_label_text(file: str, image_stems: set[str]) -> bool:
    """Whether a file with a reserved name, such as test.txt, contains the labels of an image, such as test.jpg."""
    if get_suffix(file) != "txt":
        return False
    head = read_head(file, 512)
    return bool(LABEL_ROW.search(head)) if head.strip() else normalize_name(get_stem(file)) in image_stems


def _get_existing_path(path: str | Path, role: str) -> Path:
    absolute = Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111 (symbolic links stay unresolved)
    if not absolute.exists():
        raise LeitnerError(f"The {role} {path} does not exist.")
    return absolute


def _list_images(directories: list[Path]) -> list[str]:
    return [file for directory in directories for file in _walk_files(directory) if get_suffix(file) in IMAGE_SUFFIXES]


def _walk_files(root: Path) -> Iterator[str]:
    """Every file under `root` in sorted order, following links, except in hidden and excluded directories."""
    pending, visited, entry_count = [root], set(), 0
    while pending:
        directory = pending.pop()
        if (real_path := directory.resolve()) in visited:
            continue
        visited.add(real_path)
        with os.scandir(directory) as listing:
            entries = [entry for entry in listing if not entry.name.startswith(("._", "__MACOSX", "lost+found"))]
        names = {entry.name for entry in entries}
        if STAMP in names or (directory != root and _is_excluded_directory(directory, names)):
            continue
        if (entry_count := entry_count + len(entries)) > MAX_FILES:
            raise LeitnerError(f"{root} contains more than {MAX_FILES:,} files. Give the data set's own directory.")
        pending += sorted((Path(entry) for entry in entries if entry.is_dir() and entry.name[0] != "."), reverse=True)
        yield from sorted(entry.path for entry in entries if entry.is_file())


def _is_excluded_directory(directory: Path, names: set[str]) -> bool:
    """Whether `directory`, which contains `names`, has pictures that only share their names with the images.

    These are the outputs of training and prediction, segmentation masks, and KITTI's other cameras.
    """
    if directory.parent.name == "runs" and directory.name in RUNS_SUBDIRECTORIES:
        return True
    if "args.yaml" in names and names & {"weights", "results.csv"}:
        return True
    is_other_camera = KITTI_CAMERA_DIRECTORY.fullmatch(directory.name) and any(
        (directory.parent / marker).is_dir() for marker in ("label_2", "calib", "../training/label_2")
    )
    is_auxiliary = is_other_camera or MASK_DIRECTORY.fullmatch(directory.name)
    return bool(is_auxiliary) and not any(get_suffix(name) in LABEL_SUFFIXES for name in names)
