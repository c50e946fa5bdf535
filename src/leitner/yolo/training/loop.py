"""The training loop. Callbacks fire in stock's order, and the trainer has the attributes that stock's would."""

import time
import warnings
from functools import partial
from typing import Any

import numpy as np
from ultralytics.utils import LOGGER, colorstr

from leitner.engine.step import StepResult
from leitner.optim.warmup import WarmupScheduler
from leitner.utils.attributes import override_attributes
from leitner.utils.distributed import broadcast_object
from leitner.yolo.training.distributed import IS_LEADER
from leitner.yolo.training.engine import Engine
from leitner.yolo.training.pooled_renderer import PendingBatch
from leitner.yolo.training.recovery import Recovery
from leitner.yolo.training.run import TrainingRun
from leitner.yolo.training.time_limit import TimeLimit


class TrainingLoop:
    def __init__(self, run: TrainingRun) -> None:
        self.run, self.trainer = run, run.trainer
        self.engine = Engine(run.trainer, run.settings)
        self.recovery = Recovery(run.trainer, self.engine, run.data_path)
        self.time_limit = TimeLimit(run)
        self.warmup: WarmupScheduler | None = None
        self.accumulated_batch_count = 0
        run.scorer.dtype = self.engine.dtype

    def train(self) -> None:
        run, trainer = self.run, self.trainer
        is_finished = trainer.stop  # if the process died after the last epoch's checkpoint
        trainer.epoch_time, trainer.epoch_time_start, trainer.train_time_start = None, time.time(), time.time()
        trainer.run_callbacks("on_train_start")
        with run.clock("start"):
            run.start()
        LOGGER.info(f"Logging results to {colorstr('bold', trainer.save_dir)}")
        trainer.optimizer.zero_grad()

        epoch = trainer.start_epoch
        while not is_finished:
            trainer.epoch = epoch
            if not self.try_epoch():
                continue
            trainer.lr = {f"lr/pg{index}": group["lr"] for index, group in enumerate(trainer.optimizer.param_groups)}
            trainer.run_callbacks("on_train_epoch_end")
            trainer.stop = broadcast_object(trainer.stop)
            self.time_limit.update_epoch_count()
            is_validated = self.evaluate_epoch()
            if run.update:
                run.update.end_epoch()
            if IS_LEADER:
                self.save_epoch(is_validated)
            trainer.epoch_time, trainer.epoch_time_start = time.time() - trainer.epoch_time_start, time.time()
            with override_attributes(trainer, metrics=(trainer.metrics or {}) | run.recorder.get_logged_figures()):
                trainer.run_callbacks("on_fit_epoch_end")
            is_finished, epoch = broadcast_object(trainer.stop), epoch + 1

        self.engine.close()
        hours = (time.time() - trainer.train_time_start) / 3600
        LOGGER.info(f"\n{epoch - trainer.start_epoch} epochs completed in {hours:.3f} hours.")

    def try_epoch(self) -> bool:
        """Train one epoch. Returns False if it must be repeated, with the state at its start restored."""
        run, trainer = self.run, self.trainer
        self.recovery.save_state()
        run.planner.plan_epoch(self.time_limit.get_max_epoch_size())
        run.recorder.start_epoch()
        trainer.run_callbacks("on_train_epoch_start")
        with warnings.catch_warnings(action="ignore"):  # that the scheduler steps before the optimizer has
            trainer.scheduler.step()
        try:
            with run.clock("train"):
                run.planner.prepare_epoch()
                self.engine.select_step(run.planner.get_planned_sample_count())
                self.train_batches()
                if not self.recovery.has_diverged():
                    return True
            is_out_of_memory = False
        except RuntimeError as error:
            if not (is_out_of_memory := self.recovery.can_reduce_batch(error)):
                raise
        self.recovery.restore_state()
        run.object_scores.drain()
        if run.planner.muon:
            run.planner.muon.reset()
        if is_out_of_memory:
            self.recovery.reduce_batch()
        elif self.warmup:
            trainer.accumulate = self.warmup.full_accumulation
        self.warmup, self.accumulated_batch_count = None, 0
        return False

    def train_batches(self) -> None:
        run, trainer, args = self.run, self.trainer, self.trainer.args
        batch_count, has_stepped = len(trainer.train_loader), False
        is_shortened = len(run.schedule.current) < len(run.schedule.ledger)
        warmup_epochs = min(args.warmup_epochs, trainer.epochs - 1)
        if self.warmup is None:
            self.warmup = WarmupScheduler(args.warmup_bias_lr, args.warmup_momentum, args.momentum, trainer.accumulate)
        trainer.tloss = None
        for index, pending in enumerate(run.data_path.iterate_batches()):
            trainer.run_callbacks("on_train_batch_start")
            if not self.warmup.is_finished or args.time:
                position, lr_factor = trainer.epoch + index / batch_count, self.time_limit.get_lr_factor()
                trainer.accumulate = self.warmup.update(trainer.optimizer, position, warmup_epochs, lr_factor)

            result = self.recovery.call_within_memory(partial(self.compute_gradients, pending, index, batch_count))
            run.object_scores.add(pending, result)
            update_losses(trainer, result, index)

            self.accumulated_batch_count += 1
            is_last_chance = is_shortened and index + 1 == batch_count and not has_stepped
            if self.accumulated_batch_count >= trainer.accumulate or is_last_chance:
                self.engine.step_optimizer()
                self.time_limit.update(self.accumulated_batch_count * trainer.batch_size)
                self.accumulated_batch_count, has_stepped = 0, True
            run.progress.update_bar(trainer.epoch + (index + 1) / batch_count)
            trainer.run_callbacks("on_train_batch_end")
            if self.time_limit.progress == 1 or (trainer.stop and trainer.world_size <= 1):
                break
        run.progress.end_epoch()

    def compute_gradients(self, pending: PendingBatch, index: int, batch_count: int) -> StepResult:
        batch = pending.load()
        if index == 0 and pending.composition and pending.whole_images is not None:
            self.run.recorder.record_packed_samples(batch, np.flatnonzero(pending.whole_images < 0))
        batch = self.trainer.preprocess_batch(batch)
        self.run.progress.plot_batch(batch, index, batch_count)
        return self.engine.compute_gradients(batch)

    def evaluate_epoch(self) -> bool:
        """Validate if that is due, and update the statistics. Returns whether it validated."""
        run, trainer, model = self.run, self.trainer, self.engine.model
        trainer.ema.update_attr(model, include=["yaml", "nc", "args", "names", "stride", "class_weights"])
        if is_validated := run.validation.update(len(run.schedule.current)):
            with run.clock("val"):
                self.recovery.call_within_memory(run.validation.validate)
            run.planner.record_fitness()
        elif trainer.args.val:  # neither loggers nor best.pt may take an earlier epoch's figures for this one's
            trainer.metrics, trainer.fitness = {}, None
        with run.clock("score"):
            run.planner.update_statistics(*run.object_scores.drain())
            self.recovery.call_within_memory(run.scorer.score_due_images)
        if hasattr(model.criterion, "update"):
            model.criterion.update()
        run.recorder.end_epoch(is_validated)
        return is_validated

    def save_epoch(self, is_validated: bool) -> None:
        """Decide whether to stop, and write what is due."""
        run, trainer = self.run, self.trainer
        if is_validated or not trainer.args.val:
            trainer.save_metrics(metrics=trainer.label_loss_items(trainer.tloss) | trainer.metrics | trainer.lr)
        trainer.stop |= trainer.stopper(trainer.epoch + 1, trainer.fitness) or trainer.epoch + 1 >= trainer.epochs
        if run.checkpoints.is_due(is_validated):
            with run.clock("save"):
                run.recorder.write_records()
                is_saved = run.checkpoints.save()
            if is_saved:
                trainer.run_callbacks("on_model_save")


def update_losses(trainer: Any, result: StepResult, index: int) -> None:
    """Set the trainer's latest and mean losses after batch `index`, without waiting for the device."""
    trainer.loss, trainer.loss_items = result.loss, result.items
    if not trainer.loss_names:
        trainer.loss_names = tuple(result.items)
        if IS_LEADER:
            trainer.metrics.update(dict.fromkeys(trainer.label_loss_items(prefix="val"), 0.0))
    means = trainer.tloss or result.items
    trainer.tloss = {name: (means[name] * index + item) / (index + 1) for name, item in result.items.items()}
