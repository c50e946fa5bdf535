"""A classification dataset of the objects of a detection dataset.

python benchmarks/crops.py DATA_YAML OUTPUT_DIRECTORY TRAINING_IMAGE_COUNT

`val` comes from a quarter as many images as `train`, and `test` from all of the source's validation images.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from ultralytics.cfg import get_cfg
from ultralytics.data.utils import check_det_dataset
from ultralytics.utils.ops import xywh2xyxy

from leitner.yolo.dataset import build_stock_dataset

MIN_SIDE = 16  # pixels
CONTEXT = 1.2  # a crop's side, in sides of its object


def write_crops(data_yaml: Path, output_directory: Path, training_image_count: int) -> None:
    data = check_det_dataset(str(data_yaml))
    for split, image_count in (("train", training_image_count), ("val", training_image_count // 4), ("test", None)):
        for name in data["names"].values():
            (output_directory / split / name).mkdir(parents=True)
        for label in build_stock_dataset(
            get_cfg(), data, data["train" if split == "train" else "val"], "train", 16, 32
        ).labels[:image_count]:
            image, path = cv2.imread(label["im_file"]), Path(label["im_file"])
            boxes = xywh2xyxy(label["bboxes"] * (1, 1, CONTEXT, CONTEXT)).clip(0, 1) * np.tile(image.shape[1::-1], 2)
            for index, (left, top, right, bottom) in enumerate(boxes.round().astype(int)):
                if min(right - left, bottom - top) >= MIN_SIDE:
                    directory = output_directory / split / data["names"][int(label["cls"][index, 0])]
                    cv2.imwrite(str(directory / f"{path.stem}-{index}.jpg"), image[top:bottom, left:right])


if __name__ == "__main__":
    write_crops(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
