"""What the renderers of all tasks share: an image pool, its decoding threads, and the batches that they promise."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import psutil
import torch
from ultralytics.utils.patches import imread

from leitner.data.composition import Composition
from leitner.data.pool import ImagePool, get_slot_shape
from leitner.plan import Plan
from leitner.yolo.tiles import entry_names

POOL_MEMORY_FRACTION = 0.35  # of the free memory
MAX_HOST_POOL_BYTES = 2**31  # without a CUDA device, decoding is cheap beside the network
MIN_POOL_CAPACITY = 128
REDUCED_DECODE_FLAGS = {
    cv2.IMREAD_COLOR: {2: cv2.IMREAD_REDUCED_COLOR_2, 4: cv2.IMREAD_REDUCED_COLOR_4, 8: cv2.IMREAD_REDUCED_COLOR_8},
    cv2.IMREAD_GRAYSCALE: {
        2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
        4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
        8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
    },
}
MIN_DECODE_RATIO = 1.5  # of the decoded to the training size, so that the last resize is as sharp as stock's


@dataclass(frozen=True)
class PendingBatch:
    """`load` returns the batch in stock's format. It may be called again after running out of memory."""

    load: Callable[[], dict[str, Any]]
    objects: np.ndarray | None = None  # per target, its row in the statistics, or -1 if its score is not to be kept
    whole_images: np.ndarray | None = None  # per sample, the image that it shows alone, or -1
    composition: Composition | None = None  # of a rendered detection batch


def get_pool_capacity(image_sizes: np.ndarray, channels: int, device: torch.device) -> int:
    if device.type == "cuda":
        budget = POOL_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]
    else:
        budget = min(POOL_MEMORY_FRACTION * psutil.virtual_memory().available, MAX_HOST_POOL_BYTES)
    return max(int(budget / (channels * np.prod(get_slot_shape(image_sizes)))), MIN_POOL_CAPACITY)


def decode_reduced_jpeg(label: dict[str, Any], size: tuple[int, int], cv2_flag: int) -> np.ndarray | None:
    """The image of `label` at 1/2, 1/4 or 1/8 of its size; None unless it is a JPEG well above `size` (x, y)."""
    max_reduction = min(np.divide(label["shape"][::-1], size)) / MIN_DECODE_RATIO
    flags = [flag for factor, flag in REDUCED_DECODE_FLAGS.get(cv2_flag, {}).items() if factor <= max_reduction]
    is_jpeg = Path(label["im_file"]).suffix.lower() in {".jpg", ".jpeg"}
    return imread(label["im_file"], flags[-1]) if flags and is_jpeg else None


class PooledRenderer:
    """Owns the pool of the images of `dataset`, at `image_sizes`. A pool in `shared_pools` outlives the run."""

    def __init__(
        self, dataset: Any, image_sizes: np.ndarray, channels: int, device: torch.device, shared_pools: dict | None
    ) -> None:
        self.dataset, self.device, self.is_pool_shared = dataset, device, shared_pools is not None
        pools, key = {} if shared_pools is None else shared_pools, (image_sizes.tobytes(), *entry_names(dataset))
        if key not in pools:
            pools.clear()
            capacity = get_pool_capacity(image_sizes, channels, device)
            pools[key] = ImagePool(self.decode_image, image_sizes, channels, capacity, device)
        self.pool: ImagePool = pools[key]
        self.executor = ThreadPoolExecutor(min(os.process_cpu_count() or 1, 8), "leitner-decode")

    @property
    def window_size(self) -> int:
        """The number of images that consecutive samples should draw on; 0 if the pool holds all."""
        return self.pool.capacity // 3 if self.pool.capacity < len(self.dataset) else 0

    def decode_image(self, index: int) -> np.ndarray:
        """RGB, at the image's size in the pool."""
        raise NotImplementedError

    def prepare_batches(
        self, plan: Plan, batches: list[np.ndarray], rng: np.random.Generator
    ) -> Iterator[PendingBatch]:
        """Start decoding the images of each of `batches`, which are positions in `plan`."""
        raise NotImplementedError

    def release_memory(self) -> None:
        self.pool.resize(MIN_POOL_CAPACITY)

    def close(self) -> None:
        self.executor.shutdown(cancel_futures=True)
        self.pool.pending.clear()
        if not self.is_pool_shared:
            self.pool.resize(0)
