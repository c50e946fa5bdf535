"""Samples per second of the host side alone, at 640 pixels: planning, layout, targets, decoding and the pool.

    taskset -c 0,1 python benchmarks/loading.py DATA_YAML

The set's images are first enlarged to JPEGs of 640 pixels. Pixels are not rendered, since that is the device's work.
Without a GPU the pool is in host memory, so a copy within it stands in for the transfer.
"""

import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import torch
from ultralytics.cfg import get_cfg
from ultralytics.data.utils import check_det_dataset, img2label_paths

from leitner import Schedule
from leitner.yolo.dataset import build_stock_dataset
from leitner.yolo.images import build_annotation_index
from leitner.yolo.training.loader import PlanLoader
from leitner.yolo.training.rendering import DatasetRenderer, format_targets

IMAGE_COUNT, SIDE, BATCH_SIZE = 2000, 640, 16
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def enlarge_images(image_directory: Path, output_directory: Path) -> Path:
    for kind in ("images", "labels"):
        (output_directory / kind).mkdir()
    for path in sorted(image_directory.iterdir())[:IMAGE_COUNT]:
        image = cv2.imread(str(path))
        factor = SIDE / max(image.shape)
        cv2.imwrite(
            str(output_directory / "images" / f"{path.stem}.jpg"), cv2.resize(image, None, fx=factor, fy=factor)
        )
        shutil.copy(img2label_paths([str(path)])[0], output_directory / "labels")
    return output_directory / "images"


def measure_throughput(dataset, policy: str, pool_fraction: float) -> dict[str, int]:
    """Of the second epoch, in which a pool that holds the dataset is full."""
    annotations = build_annotation_index(dataset)
    schedule = Schedule(len(dataset), 10, policy, annotations=annotations)
    loader = PlanLoader(dataset, schedule, BATCH_SIZE, get_cfg(), DEVICE)
    renderer = loader.renderer = DatasetRenderer(dataset, annotations, DEVICE)
    renderer.pool.resize(round(pool_fraction * len(dataset)))
    schedule.run = replace(schedule.run, packed_epochs=10, share=1, window_size=renderer.window_size)
    for epoch in range(2):
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        sample_count = len(schedule.plan(epoch))
        for batch in loader.iterate_batches():
            composition = batch.composition
            renderer.pool.load(composition.get_images())
            format_targets(dataset, composition.targets, len(composition.is_bgr), composition.output_size)
    wall_s, cpu_s = time.perf_counter() - wall_start, time.process_time() - cpu_start
    renderer.close()
    return {"per second": round(sample_count / wall_s), "per CPU second": round(sample_count / cpu_s)}


if __name__ == "__main__":
    data = check_det_dataset(sys.argv[1])
    with tempfile.TemporaryDirectory() as directory:
        images = enlarge_images(Path(data["train"]), Path(directory))
        dataset = build_stock_dataset(get_cfg(), data, images, "train", BATCH_SIZE, stride=32)
        for pool_fraction in (1, 0.1):
            for policy in ("uniform", "auto"):
                print(f"{policy}, pool of {pool_fraction:.0%}:", measure_throughput(dataset, policy, pool_fraction))
