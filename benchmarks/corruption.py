"""A copy of a detection dataset in which some labels are wrong, in the four ways that the audit looks for.

python benchmarks/corruption.py DATA_YAML OUTPUT_DIRECTORY FRACTION
"""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ultralytics.cfg import get_cfg
from ultralytics.data.utils import check_det_dataset, img2label_paths
from ultralytics.utils import YAML

from leitner.audit.annotations import Annotation
from leitner.detection.suspects import KINDS, MISSING, SPURIOUS, WRONG_CLASS
from leitner.yolo.dataset import build_stock_dataset

SHIFT_RANGE = (0.25, 0.5)  # of the box's own size, on each axis


@dataclass(frozen=True)
class Corruption:
    kind: str
    image: Path
    line: int | None  # of the wrong label; None for a missing one
    original: Annotation


def corrupt_row(row: np.ndarray, kind: str, class_count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return the rows that replace `row`, the wrong one last. A row is class, center x, center y, width, height."""
    class_id, center, size = row[0], row[1:3], row[3:]
    if kind == MISSING:
        return []
    if kind == WRONG_CLASS:
        return [np.r_[(class_id + rng.integers(1, class_count)) % class_count, center, size]]
    if kind == SPURIOUS:
        return [row, np.r_[class_id, rng.uniform(size / 2, 1 - size / 2), size]]
    center = center + size * rng.uniform(*SHIFT_RANGE, 2) * rng.choice([-1, 1], 2)
    low, high = (center - size / 2).clip(0, 1), (center + size / 2).clip(0, 1)
    return [np.r_[class_id, (low + high) / 2, high - low]]


def corrupt_dataset(
    data_yaml: Path, output_directory: Path, fraction: float, split: str = "train", seed: int = 0
) -> tuple[dict[Path, np.ndarray], list[Corruption]]:
    """Write a dataset whose training split is `split` of `data_yaml`, with `fraction` of its labels corrupted.

    Return the rows of each image, and the corruptions.
    """
    data, rng = check_det_dataset(str(data_yaml)), np.random.default_rng(seed)
    dataset = build_stock_dataset(get_cfg(), data, data[split], "train", 16, 32)
    image_directory, label_directory = (output_directory.resolve() / name / "train" for name in ("images", "labels"))
    for directory in (image_directory, label_directory):
        directory.mkdir(parents=True)
    rows_by_image, corruptions = {}, []
    for labels in dataset.labels:
        image = image_directory / Path(labels["im_file"]).name
        image.symlink_to(labels["im_file"])
        rows = []
        for row in np.hstack([labels["cls"], labels["bboxes"].clip(0, 1)]):
            if rng.random() < fraction:
                kind = str(rng.choice(KINDS))
                rows += corrupt_row(row, kind, data["nc"], rng)
                line = None if kind == MISSING else len(rows)
                corruptions.append(Corruption(kind, image, line, Annotation(int(row[0]), tuple(row[1:]))))
            else:
                rows.append(row)
        rows_by_image[image] = np.reshape(rows, (-1, 5))
        if corruptions and corruptions[-1].image == image:
            np.savetxt(label_directory / f"{image.stem}.txt", rows_by_image[image], "%.6g")
        elif rows:
            shutil.copy(img2label_paths([labels["im_file"]])[0], label_directory)
    settings = {"train": str(image_directory), "val": data["val"], "names": data["names"]}
    YAML.save(output_directory / "data.yaml", settings)
    return rows_by_image, corruptions


if __name__ == "__main__":
    corrupt_dataset(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]))
