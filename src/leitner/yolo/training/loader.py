"""A loader that delivers exactly each epoch's plan: rendered on the device, or through the dataset's own code."""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from leitner.data.workers import create_data_loader, shutdown_workers
from leitner.sampling.sampler import shard
from leitner.sampling.schedule import Schedule
from leitner.utils.distributed import process_group
from leitner.yolo.training.pooled_renderer import PendingBatch, PooledRenderer

PREFETCHED_BATCHES = 4


def split_into_batches(positions: np.ndarray, size: int) -> list[np.ndarray]:
    """A last batch of under half the `size` is evened out with the one before, since it would give a noisy step."""
    batches = np.split(positions, range(size, len(positions), size))
    if len(batches) > 1 and len(batches[-1]) < size / 2:
        batches[-2:] = np.array_split(np.concatenate(batches[-2:]), 2)
    return batches


class PlanBatchSampler:
    """This rank's batches of the current plan."""

    def __init__(self, schedule: Schedule, dataset: Any, size: int, args: Any) -> None:
        self.schedule, self.size, self.has_fixed_size = schedule, size, bool(args.compile)
        # Below 64 pixels the last feature map is one cell, and batch norm needs two values.
        self.min_size = 2 if args.imgsz * (1 - args.multi_scale) < 64 else 1
        self.shape_groups = None
        if getattr(dataset, "rect", False):
            self.shape_groups = np.unique(dataset.batch_shapes, axis=0, return_inverse=True)[1].ravel()[dataset.batch]

    def get_positions(self) -> list[np.ndarray]:
        """Each batch as positions in the plan."""
        images = self.schedule.current.images
        groups = [shard(len(images), *process_group())]
        if self.shape_groups is not None:
            shapes = self.shape_groups[images[groups[0]]]
            groups = [groups[0][shapes == shape] for shape in np.unique(shapes)]
        if self.has_fixed_size:  # for a compiled model; repeating a few images loses none of the plan
            groups = [np.resize(group, -(-len(group) // self.size) * self.size) for group in groups]
        batches = sorted((batch for group in groups for batch in split_into_batches(group, self.size)), key=min)
        return [np.resize(batch, max(len(batch), self.min_size)) for batch in batches]

    def __iter__(self) -> Iterator[list[int]]:
        for positions in self.get_positions():
            yield self.schedule.current.images[positions].tolist()

    def __len__(self) -> int:
        return len(self.get_positions())


@dataclass(frozen=True)
class DatasetSamples:
    dataset: Any

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.dataset[index]

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        return self.dataset.collate_fn(samples)


class PlanLoader:
    """Has all that stock's trainer and callbacks expect of a loader. It renders while `renderer` is set."""

    drop_last = False

    def __init__(self, dataset: Any, schedule: Schedule, batch_size: int, args: Any, device: torch.device) -> None:
        self.dataset, self.schedule, self.sampler, self.batch_size = dataset, schedule, schedule.sampler(), batch_size
        self.renderer: PooledRenderer | None = None
        core_count = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        self.num_workers = min(args.workers, max(core_count, 2), len(dataset) // batch_size)
        self.batch_sampler = PlanBatchSampler(schedule, dataset, batch_size, args)
        self.rng = np.random.default_rng([args.seed, process_group()[0], schedule.epoch + 1, 1])
        seed = int(self.rng.integers(2**32))
        self.host_loader = create_data_loader(
            DatasetSamples(dataset), self.batch_sampler, self.num_workers, device, seed
        )

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (batch.load() for batch in self.iterate_batches())

    def iterate_batches(self) -> Iterator[PendingBatch]:
        if self.renderer is None:
            yield from (PendingBatch(batch.copy) for batch in self.host_loader)
            return
        queue: deque[PendingBatch] = deque()
        for batch in self.renderer.prepare_batches(self.schedule.current, self.batch_sampler.get_positions(), self.rng):
            queue.append(batch)
            if len(queue) > PREFETCHED_BATCHES:
                yield queue.popleft()
        yield from queue

    def close(self) -> None:
        shutdown_workers(self.host_loader)

    def reset(self) -> None:
        """Workers hold copies of the dataset. New ones start when it has changed, as at `close_mosaic`."""
        self.close()
