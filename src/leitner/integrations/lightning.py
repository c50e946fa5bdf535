"""A schedule under Lightning's Trainer."""

import math
from collections.abc import Callable
from typing import Any

from torch.utils.data import DistributedSampler

from leitner.integrations.driving import DetectionBatch, PacedScheduler, TrainerSampler, begin_epoch, check_fit
from leitner.integrations.extras import extra
from leitner.sampling.schedule import Schedule
from leitner.utils.errors import LeitnerError

with extra("lightning", "lightning"):
    from lightning.pytorch import Callback, LightningModule, Trainer


def call_module(module: LightningModule, batch: Any) -> DetectionBatch:
    """For a batch of images and targets, and a module that acts as torchvision's detectors do."""
    images, targets = batch
    return module(images), targets


class ShardedSampler(TrainerSampler, DistributedSampler):
    """Lightning would shuffle and shard again any sampler that is not a DistributedSampler."""


class ScheduleCallback(Callback):
    """Plans each epoch for a loader with `sampler=callback.sampler`, scores what is due, and joins the checkpoints.

    `detect` turns a batch of `scoring_data`, or else of the training set, into predictions and targets.
    """

    def __init__(
        self,
        schedule: Schedule,
        scoring_data: Any = None,
        detect: Callable[[LightningModule, Any], DetectionBatch] = call_module,
    ) -> None:
        self.schedule, self.scoring_data, self.detect = schedule, scoring_data, detect
        self.sampler = ShardedSampler(schedule)
        self.trained = 0  # samples of the current plan

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            trainer.reload_dataloaders_every_n_epochs = 1  # only then does Lightning ask for each epoch's length
            self.sampler.following, self.trained = False, 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loader = trainer.train_dataloader
        if getattr(loader, "sampler", None) is not self.sampler:
            raise LeitnerError("The training loader must be one DataLoader, with sampler=callback.sampler.")
        if not trainer.fast_dev_run:
            if trainer.max_steps != -1:
                raise LeitnerError("A schedule needs max_epochs in place of max_steps.")
            check_fit(self.schedule, trainer.max_epochs, loader.dataset, self._scoring_data(trainer))
        self._pace_schedulers(trainer)
        self.sampler.following, self.sampler.least = True, loader.batch_size if loader.drop_last else 1
        self.sampler.trained = self.trained
        self._begin(trainer.current_epoch, trainer, pl_module)
        loop = trainer.fit_loop
        if not self.trained:  # else a resumed loop counts the batches of the epoch before towards this one
            for part in (loop, loop.epoch_loop, loop.epoch_loop.val_loop):
                part.on_iteration_done()
        loop._last_train_dl_reload_epoch = -math.inf  # the loader has been measured at full length

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.trained += trainer.train_dataloader.batch_size * trainer.world_size

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Lightning starts the next epoch's loader before it calls any hook of that epoch."""
        if trainer.current_epoch + 1 < trainer.max_epochs:
            self._begin(trainer.current_epoch + 1, trainer, pl_module)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit" and self.state_key not in checkpoint["callbacks"]:
            raise LeitnerError("The checkpoint holds no schedule. Load its weights, and start a new run.")

    def state_dict(self) -> dict[str, Any]:
        return {"schedule": self.schedule.state_dict(), "trained": self.trained}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.schedule.load_state_dict(state_dict["schedule"])
        self.trained = state_dict["trained"]

    def _scoring_data(self, trainer: Trainer) -> Any:
        return trainer.train_dataloader.dataset if self.scoring_data is None else self.scoring_data

    def _begin(self, epoch: int, trainer: Trainer, module: LightningModule) -> None:
        def detect(batch: Any) -> DetectionBatch:
            batch = module._on_before_batch_transfer(trainer.precision_plugin.convert_input(batch))
            with trainer.precision_plugin.forward_context():
                return self.detect(module, trainer.strategy.batch_to_device(batch))

        if epoch != self.schedule.epoch:
            self.trained = self.sampler.trained = 0
        loading = ("batch_size", "collate_fn", "num_workers", "worker_init_fn", "multiprocessing_context")
        like_training = {name: getattr(trainer.train_dataloader, name) for name in loading}
        begin_epoch(self.schedule, epoch, module, detect, self._scoring_data(trainer), **like_training)

    def _pace_schedulers(self, trainer: Trainer) -> None:
        def steps(batches: int) -> int:
            return math.ceil(batches / trainer.accumulate_grad_batches)

        def position() -> tuple[int, int]:
            return steps(trainer.fit_loop.batch_idx + 1), steps(trainer.num_training_batches)

        for config in trainer.lr_scheduler_configs:
            if config.interval == "step" and not config.reduce_on_plateau:
                if config.frequency != 1:
                    raise LeitnerError('With epochs of changing length, interval="step" needs frequency=1.')
                config.scheduler = PacedScheduler(config.scheduler, steps(trainer.num_training_batches), position)
