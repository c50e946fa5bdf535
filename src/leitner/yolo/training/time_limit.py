"""`time=`: the whole command ends at the limit, with the learning rate decayed."""

import math
import time

from leitner.utils.distributed import broadcast_object
from leitner.yolo.training.epochs import set_epoch_count
from leitner.yolo.training.run import TrainingRun

CLOSING_SECONDS = 4.0  # for the report, the last checkpoint and the process's exit
CLOSING_PLOT_SECONDS = 5.0
INFERENCE_COST = 0.4  # of an image, relative to a training sample; an estimate until a validation has been timed
MIN_EPOCH_COUNT = 25  # the warm-up and the whole-image phase are counted in epochs, and need this resolution
FIRST_EPOCH_BATCH_COUNT = 10  # before the speed is known


class TimeLimit:
    """The learning rate follows the elapsed time. The epoch count is an estimate, for `close_mosaic` and loggers."""

    def __init__(self, run: TrainingRun) -> None:
        self.run, self.trainer = run, run.trainer
        self.sample_count = 0
        self.start_progress = 0.0  # of the schedule; above 0 in a resumed run
        self.progress = 0.0  # of this process's training time

    def _estimate_closing_seconds(self, elapsed: float) -> float:
        """Two validations, the closing scoring pass, the plots and the report."""
        run, trainer = self.run, self.trainer
        validation_count = len(trainer.test_loader.dataset)
        image_seconds = run.validation.last_seconds / validation_count
        image_seconds = image_seconds or INFERENCE_COST * elapsed / max(self.sample_count, 1)
        image_count = 2 * validation_count + run.scorer.get_closing_image_count()
        return image_seconds * image_count + CLOSING_SECONDS + CLOSING_PLOT_SECONDS * trainer.args.plots

    def update(self, sample_count: int) -> None:
        """After an optimizer step on `sample_count` samples. All ranks must call this."""
        trainer = self.trainer
        if not trainer.args.time:
            return
        if not self.sample_count:
            self.start_progress = trainer.start_epoch / trainer.epochs
        self.sample_count += sample_count
        elapsed, deadline = (
            time.time() - trainer.train_time_start,
            self.run.settings.start_time + 3600 * trainer.args.time,
        )
        available = deadline - trainer.train_time_start - self._estimate_closing_seconds(elapsed)
        # The first steps are slow, and give a poor estimate: they end the run only if the limit itself has passed.
        if trainer.epoch == trainer.start_epoch:
            available = max(available, (deadline - trainer.train_time_start) / 2)
        self.progress = broadcast_object(min(elapsed / max(available, 1e-9), 1))
        trainer.stop |= self.progress == 1

    def get_max_epoch_size(self) -> float:
        """The samples that `auto` may plan for the next epoch."""
        if not self.trainer.args.time:
            return math.inf
        if not self.progress:
            return FIRST_EPOCH_BATCH_COUNT * self.trainer.batch_size
        return max(self.sample_count / self.progress / MIN_EPOCH_COUNT, self.trainer.batch_size)

    def get_lr_factor(self) -> float:
        """The schedule's value now."""
        trainer = self.trainer
        if not trainer.args.time:
            return trainer.lf(trainer.epoch)
        return trainer.lf(trainer.epochs * (self.start_progress + (1 - self.start_progress) * self.progress))

    def update_epoch_count(self) -> None:
        """After an epoch's batches. Unless the time is up, at least one more epoch follows."""
        trainer = self.trainer
        if not trainer.args.time or not self.progress:
            return
        estimate = trainer.start_epoch + math.ceil((trainer.epoch + 1 - trainer.start_epoch) / self.progress)
        set_epoch_count(trainer, estimate)
