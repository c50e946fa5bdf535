"""Recovery from non-finite values and from running out of device memory."""

import gc
from collections.abc import Callable
from typing import Any

import torch

from leitner.engine.step import is_out_of_memory
from leitner.optim.snapshot import StateSnapshot
from leitner.utils.distributed import all_gather_object, process_group
from leitner.yolo.logging import log_warning
from leitner.yolo.training.data_path import DataPath
from leitner.yolo.training.engine import Engine

MAX_ATTEMPTS = 3


def clear_memory() -> None:
    gc.collect()
    if torch.accelerator.is_available():
        torch.accelerator.empty_cache()


class Recovery:
    """An epoch that fails is repeated from the state at its start, so no earlier training is lost."""

    def __init__(self, trainer: Any, engine: Engine, data_path: DataPath) -> None:
        self.trainer, self.engine, self.data_path = trainer, engine, data_path
        self.snapshot = StateSnapshot()
        self.ema_update_count = self.divergence_count = self.batch_reduction_count = 0
        self.is_memory_released = False

    def save_state(self) -> None:
        self.snapshot.save([self.engine.model, self.trainer.ema.ema], self.trainer.optimizer)
        self.ema_update_count = self.trainer.ema.updates

    def restore_state(self) -> None:
        trainer = self.trainer
        self.snapshot.restore(trainer.optimizer)
        trainer.ema.updates, trainer.scheduler.last_epoch = self.ema_update_count, trainer.epoch - 1

    def has_diverged(self) -> bool:
        """Whether the last loss or any weight, on any rank, is not finite. Raises if that keeps happening."""
        model = self.engine.model
        tensors = [self.trainer.loss, *model.parameters(), *filter(torch.is_floating_point, model.buffers())]
        if all(all_gather_object(bool(torch.nn.utils.get_total_norm(tensors).isfinite()))):
            self.divergence_count = 0
            return False
        self.divergence_count += 1
        if self.divergence_count > MAX_ATTEMPTS:
            raise RuntimeError(
                f"Training failed: epoch {self.trainer.epoch + 1} gave NaN or Inf {MAX_ATTEMPTS + 1} times."
            )
        log_warning(
            f"NaN or Inf in epoch {self.trainer.epoch + 1}: repeating it ({self.divergence_count}/{MAX_ATTEMPTS})"
        )
        return True

    def call_within_memory[T](self, function: Callable[[], T]) -> T:
        """If `function` runs out of memory, free the graphs and the image pool, and call it again."""
        try:
            return function()
        except RuntimeError as error:
            if self.is_memory_released or not is_out_of_memory(error):
                raise
        self.is_memory_released = True
        self.engine.release_memory()
        if self.data_path.renderer:
            self.data_path.renderer.release_memory()
        clear_memory()
        return function()

    def can_reduce_batch(self, error: RuntimeError) -> bool:
        """As in stock, only a single process can: other ranks would be waiting for its gradients."""
        is_possible = self.batch_reduction_count < MAX_ATTEMPTS and self.trainer.batch_size > 1
        return is_possible and is_out_of_memory(error) and process_group()[1] == 1

    def reduce_batch(self) -> None:
        trainer = self.trainer
        self.batch_reduction_count += 1
        log_warning(f"out of memory with batch={trainer.batch_size}: repeating the epoch with half of that")
        trainer.args.batch = trainer.batch_size = trainer.batch_size // 2
        clear_memory()
        self.data_path.rebuild_loaders()
