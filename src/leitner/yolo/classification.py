"""A classification dataset, viewed as a detection dataset in which each image is one object."""

from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from ultralytics.data import ClassificationDataset
from ultralytics.data.utils import exif_size

WHOLE_IMAGE_BOX = 0.5, 0.5, 1.0, 1.0  # center and size


def read_image_shape(path: str) -> tuple[int, int]:
    with Image.open(path) as image:
        return exif_size(image)[::-1]


def add_root_path(data: dict[str, Any]) -> dict[str, Any]:
    """Ultralytics' check of a dataset returns a `path` for every task but classification."""
    return data if "path" in data else data | {"path": Path(data["train"]).parent}


class ClassificationView:
    """Has the attributes of a `YOLODataset` that the statistics, the records and the audit read.

    Args:
        source: A dataset for which `can_view` holds.
        data: The result of Ultralytics' check of the dataset.
        plain_transforms: Those of the validation set.
    """

    tile = False

    def __init__(self, source: ClassificationDataset, data: dict[str, Any], imgsz: int, plain_transforms: Any) -> None:
        self.source, self.imgsz = source, imgsz
        self.data = add_root_path(data)
        self.im_files = [str(path) for path, _ in source.samples]
        with ThreadPoolExecutor() as executor:  # for the latency of network drives
            shapes = executor.map(read_image_shape, self.im_files)
        boxes = np.array([WHOLE_IMAGE_BOX], np.float32)
        classes = np.array([class_id for _, class_id in source.samples], np.float32)[:, None, None]
        self.labels: list[dict[str, Any]] = [
            {"im_file": path, "shape": shape, "cls": class_id, "bboxes": boxes, "segments": ()}
            for path, shape, class_id in zip(self.im_files, shapes, classes, strict=True)
        ]
        self.plain = copy(source)
        self.plain.torch_transforms, self.plain.flip_cls = plain_transforms, None

    @staticmethod
    def can_view(dataset: Any) -> bool:
        """Whether each sample is one file with one class. It is not with `tile=` or `multi_label`."""
        return (
            isinstance(dataset, ClassificationDataset)
            and len(dataset) == len(dataset.samples)
            and all(len(sample) == 2 and isinstance(sample[1], int) for sample in dataset.samples)
        )

    def __len__(self) -> int:
        return len(self.labels)

    def load_image(self, index: int) -> tuple[np.ndarray, tuple[int, int]]:
        """The BGR pixels and their shape."""
        return self.source.imread(self.im_files[index]), self.labels[index]["shape"]

    def __getitem__(self, request: tuple[int, Any]) -> dict[str, Any]:
        """An image without augmentation, for a `Predictor`."""
        return self.plain[request[0]] | {"image": request[0]}

    def collate(self, samples: list[dict[str, Any]]) -> tuple[torch.Tensor, list[dict[str, Any]]]:
        pixels = torch.stack([sample["img"] for sample in samples])
        return pixels, [{"image": sample["image"], "cls": np.array([sample["cls"]])} for sample in samples]
