"""A plan becomes PyTorch indices, sharded by rank."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from leitner.plan import Order, Plan
from leitner.utils.distributed import process_group
from leitner.utils.errors import LeitnerError


class Planner(Protocol):
    current: Plan


def shard(length: int, rank: int, world: int) -> np.ndarray:
    """One rank's positions in a plan. The plan wraps around to give all ranks as many, or they would hang."""
    return np.arange(rank, -(-length // world) * world, world) % length


class PlanSampler:
    """Follows the current plan. It lives in the main process, so persistent workers never see a stale one."""

    def __init__(self, planner: Planner, rank: int | None = None, world_size: int | None = None) -> None:
        if (rank is None) != (world_size is None) or not 0 <= (rank or 0) < (1 if world_size is None else world_size):
            raise LeitnerError(f"rank={rank} and world_size={world_size}: give both, with rank the lower, or neither.")
        self.planner = planner
        self.place = None if rank is None or world_size is None else (rank, world_size)

    def positions(self) -> np.ndarray:
        return shard(len(self.planner.current), *self.place or process_group())

    def requests(self, positions: np.ndarray) -> list[int | Order]:
        """An index for each whole image, and an order for each canvas."""
        plan = self.planner.current
        images = plan.images[positions].tolist()
        if not len(plan.ends):
            return images
        return [plan.order(position) or image for position, image in zip(positions.tolist(), images, strict=True)]

    def __iter__(self) -> Iterator[int | Order]:
        yield from self.requests(self.positions())

    def __len__(self) -> int:
        return len(self.positions())

    def set_epoch(self, epoch: int) -> None:
        """Loops written for DistributedSampler call this; the plan has set the order already."""
