"""A schedule under the Trainer of `transformers`."""

import math
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torchvision.ops import box_convert

from leitner.integrations.driving import DetectionBatch, PacedScheduler, TrainerSampler, begin_epoch, check_fit
from leitner.integrations.extras import extra
from leitner.sampling.schedule import Schedule
from leitner.utils.errors import LeitnerError
from leitner.utils.files import atomic_write

with extra("transformers", "transformers accelerate"):
    import accelerate  # noqa: F401  # the Trainer would miss it only later
    from transformers import ProgressCallback, Trainer
    from transformers.optimization import GreedyLR

STATE_FILE = "leitner.pt"
BY_METRIC = (torch.optim.lr_scheduler.ReduceLROnPlateau, GreedyLR)


class ScheduledTrainer(Trainer):
    """A Trainer whose epochs follow `schedule`. It scores `scoring_dataset`, or else the training set, by `detect`."""

    lr_scheduler: Any

    def __init__(self, *args: Any, schedule: Schedule, scoring_dataset: Any = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.schedule = schedule
        self.scoring_dataset = self.train_dataset if scoring_dataset is None else scoring_dataset
        self.sampler = TrainerSampler(schedule, 0, 1)  # Accelerate deals the batches out to the ranks
        self.first_step = 0  # the global step at which the current plan began
        self.initial_schedule: Schedule | None = None  # copied by the first train() with model_init

    def detect(self, inputs: dict[str, Any]) -> DetectionBatch:
        """A batch's predictions and targets. Override this for a model whose labels are not laid out as DETR's."""
        outputs = self.model(**{name: value for name, value in inputs.items() if name != "labels"})
        targets = [
            {"boxes": box_convert(label["boxes"], "cxcywh", "xyxy"), "labels": label["class_labels"]}
            for label in inputs["labels"]
        ]
        # Given no sizes, the boxes stay shares of the image, as the labels are.
        return self.processing_class.post_process_object_detection(outputs, threshold=0), targets

    def _inner_training_loop(self, batch_size: int | None = None, *, trial: Any = None, **keywords: Any) -> Any:
        """With `model_init`, each train() starts from a new model, so the schedule returns to its initial state."""
        if self.model_init is not None:
            is_first_call = self.initial_schedule is None
            if self.initial_schedule is None:
                self.initial_schedule = deepcopy(self.schedule)
            if trial is not None or not is_first_call:
                self._reset_schedule(self.initial_schedule)
        return super()._inner_training_loop(batch_size, trial=trial, **keywords)

    def _reset_schedule(self, initial: Schedule) -> None:
        """Reset in place, and scale to `num_train_epochs`, which a hyperparameter search may have changed."""
        self.schedule.load_state_dict(initial.state_dict())
        epochs = math.ceil(self.args.num_train_epochs)
        packed_epochs = initial.run.packed_epochs * epochs // initial.run.epochs
        self.schedule.run = replace(initial.run, epochs=epochs, packed_epochs=packed_epochs)

    def get_train_dataloader(self) -> Any:
        args = self.args
        if self.train_dataset is None or args.max_steps > 0:
            raise LeitnerError("A schedule needs a train_dataset, and num_train_epochs in place of max_steps.")
        if args.ignore_data_skip:
            raise LeitnerError("ignore_data_skip=True would repeat a part of the plan, and skipping it costs nothing.")
        if self.is_deepspeed_enabled or self.is_fsdp_enabled:
            raise LeitnerError("ScheduledTrainer runs in one process or under DDP, not under DeepSpeed or FSDP.")
        can_detect = hasattr(self.processing_class, "post_process_object_detection")
        if not can_detect and type(self).detect is ScheduledTrainer.detect:
            raise LeitnerError("Scoring needs the model's image processor as processing_class, or your own detect().")
        check_fit(self.schedule, args.num_train_epochs, self.train_dataset, self.scoring_dataset)
        self.sampler.following = False
        self.sampler.least = self._train_batch_size * args.world_size if args.dataloader_drop_last else 1
        return super().get_train_dataloader()

    def _get_train_sampler(self, train_dataset: Any = None) -> TrainerSampler:
        return self.sampler

    def _init_training_state(
        self, max_steps: int, full_steps: int, epochs: int, checkpoint: str | None, trial: Any
    ) -> tuple[int, int]:
        """The epoch to start in, and its batches that are done. The Trainer would divide by a full epoch's length."""
        super()._init_training_state(max_steps, full_steps, epochs, checkpoint, trial)
        if checkpoint is None:
            self.first_step = 0
            return 0, 0
        if not (file := Path(checkpoint, STATE_FILE)).exists():
            raise LeitnerError(f"{checkpoint} has no {STATE_FILE}, so it was not saved by a ScheduledTrainer.")
        stored = torch.load(file, weights_only=True)
        self.schedule.load_state_dict(stored["schedule"])
        self.first_step = stored["first_step"]
        if self.state.epoch >= self.schedule.epoch + 1:
            return self.schedule.epoch + 1, 0
        if stored["step_samples"] != self.get_total_train_batch_size(self.args):
            raise LeitnerError(
                f"{checkpoint} is from within an epoch, with {stored['step_samples']} samples in a step. "
                "Keep that total batch size, or resume from the end of an epoch."
            )
        return self.schedule.epoch, (self.state.global_step - self.first_step) * self.args.gradient_accumulation_steps

    def _run_epoch(self, *, epoch: int, train_dataloader: Any, **loop: Any) -> None:
        if epoch != self.schedule.epoch:
            self.first_step = self.state.global_step
            self._begin(epoch)
        self.sampler.following = True
        batches = len(train_dataloader)
        steps = math.ceil(batches / self.args.gradient_accumulation_steps)
        self._expect(self.first_step + steps * (self.schedule.run.epochs - epoch))

        scheduler = self.lr_scheduler
        if not isinstance(scheduler, BY_METRIC):
            self.lr_scheduler = PacedScheduler(
                scheduler,
                loop["num_update_steps_per_epoch"],
                lambda: (self.state.global_step - self.first_step + 1, steps),
            )
        loop |= {"steps_in_epoch": batches, "num_update_steps_per_epoch": steps}
        try:
            super()._run_epoch(epoch=epoch, train_dataloader=train_dataloader, **loop)
        finally:
            self.lr_scheduler = scheduler

    def _begin(self, epoch: int) -> None:
        def detect(batch: Any) -> DetectionBatch:
            with self.accelerator.autocast():
                return self.detect(self._prepare_inputs(batch))

        begin_epoch(
            self.schedule,
            epoch,
            self.model,
            detect,
            self.scoring_dataset,
            batch_size=self.args.per_device_eval_batch_size,
            collate_fn=self._get_collator_with_removed_columns(self.data_collator),
            num_workers=self.args.dataloader_num_workers,
            multiprocessing_context=self.args.dataloader_multiprocessing_context,
        )

    def _expect(self, total_steps: int) -> None:
        """The Trainer stops and saves at this step. It is a guess until the last epoch, and then exact."""
        self.state.max_steps = total_steps
        for callback in self.callback_handler.callbacks:
            if isinstance(callback, ProgressCallback) and callback.training_bar is not None:
                callback.training_bar.total = total_steps

    def _save_checkpoint(self, model: torch.nn.Module, trial: Any) -> None:
        """Ours comes first, since the Trainer ends by uploading the folder and deleting older ones."""
        if self.args.should_save:
            folder = Path(self._get_output_dir(trial), f"checkpoint-{self.state.global_step}")
            state = {
                "schedule": self.schedule.state_dict(),
                "first_step": self.first_step,
                "step_samples": self.get_total_train_batch_size(self.args),
            }
            with atomic_write(folder / STATE_FILE) as partial:
                torch.save(state, partial)
        super()._save_checkpoint(model, trial)

    def _finalize_training(self, trial: Any, num_train_samples: int, start_time: float) -> Any:
        """The reported speed counts the samples that were planned, not those of full epochs."""
        return super()._finalize_training(trial, int(self.schedule.ledger.visits.sum()), start_time)
