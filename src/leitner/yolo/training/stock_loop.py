"""Records for a run in stock's own loop, as with `policy=uniform engine=stock`."""

import time
from typing import Any

from leitner.yolo.training.checkpoint import attach_states
from leitner.yolo.training.run import TrainingRun


class StockLoopObserver:
    """Keeps the files in `leitner/` up to date through callbacks, and changes nothing in the training."""

    def __init__(self, run: TrainingRun) -> None:
        self.run, self.phase_start = run, 0.0
        attach_states(run.trainer.optimizer, run.get_states)
        run.trainer.add_callback("on_train_epoch_start", self.start_epoch)
        run.trainer.add_callback("on_train_epoch_end", self.end_training)
        run.trainer.callbacks["on_fit_epoch_end"].insert(0, self.end_epoch)

    def _end_phase(self, phase: str) -> None:
        self.run.clock.seconds[phase] += time.perf_counter() - self.phase_start
        self.phase_start = time.perf_counter()

    def start_epoch(self, trainer: Any) -> None:
        self.run.planner.plan_epoch()
        self.run.recorder.start_epoch()
        self.phase_start = time.perf_counter()

    def end_training(self, trainer: Any) -> None:
        self._end_phase("train")
        self.run.recorder.update_times()

    def end_epoch(self, trainer: Any) -> None:
        if trainer.epoch == self.run.schedule.epoch:  # the final validation fires this event too
            self._end_phase("val")
            self.run.recorder.end_epoch(is_validated=trainer.fitness is not None)
            self.run.recorder.write_records()
