"""Where a YOLO dataset keeps its files."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

EXTERNAL_DIRECTORY = "external"


@dataclass(frozen=True)
class DatasetLayout:
    root: Path
    settings: dict[str, Any]  # the keys of data.yaml that name no file
    splits: dict[str, dict[Path, list[Path]]]  # for each split, its directories and list files, each with its images
    get_label_path: Callable[[Path], Path]


def get_relative_path(path: str | Path, root: Path) -> Path:
    """Return `path` relative to `root`. A path outside `root` maps to its absolute form under `EXTERNAL_DIRECTORY`."""
    absolute = Path(os.path.abspath(path))  # noqa: PTH100 (removes `..` and keeps symbolic links)
    for parent in (os.path.abspath(root), root.resolve()):  # noqa: PTH100
        if absolute.is_relative_to(parent):
            return absolute.relative_to(parent)
    return Path(EXTERNAL_DIRECTORY, *absolute.parts[1:])
