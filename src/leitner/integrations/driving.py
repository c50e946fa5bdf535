"""What it takes to drive a schedule from inside someone else's training loop."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from leitner.plan import Order
from leitner.sampling.sampler import PlanSampler, shard
from leitner.sampling.schedule import Schedule
from leitner.utils.distributed import process_group
from leitner.utils.errors import LeitnerError

DetectionBatch = tuple[Sequence[Mapping], Sequence[Mapping]]  # a batch's predictions and targets


def check_fit(schedule: Schedule, epochs: Any, *datasets: Any) -> None:
    if epochs != schedule.run.epochs:
        raise LeitnerError(f"The schedule is for {schedule.run.epochs} epochs, but the trainer is set to {epochs}.")
    for dataset in datasets:
        if len(dataset) != len(schedule.ledger):
            raise LeitnerError(f"The schedule is for {len(schedule.ledger)} images, but got a set of {len(dataset)}.")


def begin_epoch(
    schedule: Schedule,
    epoch: int,
    model: torch.nn.Module,
    detect: Callable[[Any], DetectionBatch],
    dataset: Any,
    **loading: Any,
) -> None:
    """Score what is due from the epoch before, then plan. A checkpoint from any moment thus misses no scores."""
    if epoch == schedule.epoch:
        return
    if epoch < schedule.epoch:
        raise LeitnerError("This schedule has been trained on. Make a new one, or resume from a checkpoint.")
    due = schedule.due(schedule.epoch) if schedule.epoch >= 0 else np.zeros(0, np.int64)
    if len(due):
        batches = np.split(due, range(size := loading.pop("batch_size"), len(due), size))
        loader = DataLoader(dataset, batch_sampler=[batch.tolist() for batch in batches], **loading)
        modes = {module: module.training for module in model.modules()}  # some may be frozen in eval mode
        model.eval()
        with torch.no_grad():
            for indices, batch in zip(batches, loader, strict=True):
                schedule.observe(indices, *detect(batch))
        for module, training in modes.items():
            module.training = training
    schedule.plan(epoch)


class TrainerSampler(PlanSampler):
    """Until it is `following`, it has a full epoch's length, by which trainers lay out the learning rate."""

    planner: Schedule
    following = False
    least = 1  # samples for each rank; a loader that drops short batches must still have one
    trained = 0  # samples of the plan that a resumed epoch has had already, on all ranks together

    def positions(self) -> np.ndarray:
        rank, world = self.place or process_group()
        length = len(self.planner.current if self.following else self.planner.ledger)
        return shard(max(length, self.least * world), rank, world) % len(self.planner.current)

    def __iter__(self) -> Iterator[int | Order]:
        yield from self.requests(self.positions()[self.trained // (self.place or process_group())[1] :])


class PacedScheduler:
    """Stands in for a learning-rate scheduler that is laid out for full epochs, and keeps it in step with real ones."""

    def __init__(self, scheduler: Any, full_steps: int, position: Callable[[], tuple[int, int]]) -> None:
        """`position` gives the number of the step just taken within its epoch, from 1, and that epoch's steps."""
        self.scheduler, self.full_steps, self.position = scheduler, full_steps, position

    def step(self, *arguments: Any, **keywords: Any) -> None:
        taken, steps = self.position()
        for _ in range(self.full_steps * taken // steps - self.full_steps * (taken - 1) // steps):
            self.scheduler.step(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "scheduler"), name)
