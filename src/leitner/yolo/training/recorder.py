"""What a run tells its user: lines in the log, files in `leitner/`, and figures for stock's loggers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from leitner import records
from leitner.datasets.cache import get_import_source
from leitner.report.learning_curve import estimate_epoch_gain
from leitner.report.run import write_report
from leitner.settings import Settings
from leitner.yolo.images import get_fingerprints, image_keys
from leitner.yolo.logging import log_info, log_warning
from leitner.yolo.scoring.gallery import STAGES, Gallery
from leitner.yolo.tiles import entry_names
from leitner.yolo.training.distributed import IS_LEADER
from leitner.yolo.training.planner import Planner
from leitner.yolo.training.scoring import Scorer
from leitner.yolo.training.validation import get_accuracy_by_class

TIMED_PHASES = ("train", "score", "val")
RESUMED_FACTS = ("validation_by_class", "updated_from", "full_epochs", "backlog")


class Recorder:
    def __init__(
        self, trainer: Any, settings: Settings, planner: Planner, scorer: Scorer, clock: records.Clock
    ) -> None:
        self.trainer, self.planner, self.scorer, self.clock = trainer, planner, scorer, clock
        self.schedule, dataset = planner.schedule, scorer.dataset
        self.image_files, self.image_keys = entry_names(dataset), image_keys(dataset, dataset.data["path"])
        self.fingerprints = get_fingerprints(dataset.im_files)  # of the training images of this run and its sources
        self.directory = trainer.save_dir / "leitner"
        self.rows: list[dict[str, Any]] = []
        self.epoch_start_seconds: dict[str, float] = {}
        self.facts: dict[str, Any] = {"engine": settings.engine, "source": get_import_source(trainer.args.data)}
        self.gallery = Gallery(trainer.save_dir, resumed=False)
        if trainer.resume:
            with self._tolerate_failure():
                description = records.read_description(trainer.save_dir)
                clock.add_earlier_seconds(description.get("seconds", {}))
                self.facts |= {key: description[key] for key in RESUMED_FACTS if key in description}
                earlier = records.read_ledger(trainer.save_dir).get("fingerprints", self.fingerprints)
                self.fingerprints = np.union1d(self.fingerprints, earlier)
                self.gallery = Gallery(trainer.save_dir, resumed=True)

    @contextmanager
    def _tolerate_failure(self) -> Iterator[None]:
        """No failure of a table or of the report may cost a checkpoint."""
        try:
            yield
        except Exception as error:
            log_warning(f"could not update the files in {self.directory}, and went on without them: {error!r}")

    def start_epoch(self) -> None:
        epoch = self.trainer.epoch
        row = {"epoch": epoch, "samples": len(self.schedule.current), **self.schedule.tier_sizes()}
        self.rows = [*(earlier for earlier in self.rows if earlier["epoch"] < epoch), row]
        self.epoch_start_seconds = {phase: self.clock.seconds[phase] for phase in TIMED_PHASES}

    def _is_stage_end(self, fraction: float) -> bool:
        return self.trainer.epoch == int(fraction * self.trainer.epochs)

    def record_packed_samples(self, batch: dict[str, Any], samples: np.ndarray) -> None:
        """Takes the first batch of an epoch."""
        if (
            IS_LEADER
            and len(self.schedule.current.objects)
            and (not self.trainer.epoch or self._is_stage_end(STAGES[-1]))
        ):
            with self._tolerate_failure():
                self.gallery.take_canvases(batch, samples, self.trainer.data["names"], self.trainer.epoch)

    def _record_stage(self) -> None:
        with self.clock("report"), self._tolerate_failure(), self.scorer.use_single_pass_kernels():
            predictor, trainer = self.scorer.get_predictor(), self.trainer
            self.gallery.take_stage(predictor, trainer.ema.ema, self.schedule.ledger, trainer.epoch)

    def update_times(self) -> None:
        for phase, start in self.epoch_start_seconds.items():
            self.rows[-1][f"{phase}_s"] = self.clock.seconds[phase] - start

    def end_epoch(self, is_validated: bool) -> None:
        trainer = self.trainer
        self.update_times()
        if not IS_LEADER:
            return
        losses = "".join(f"; {name} {float(value):.3f}" for name, value in (trainer.tloss or {}).items())
        log_info(records.epoch_line(self.rows[-1], len(self.image_files)) + losses)
        if any(map(self._is_stage_end, STAGES)):
            self._record_stage()
        with self._tolerate_failure():
            if is_validated and trainer.fitness == trainer.best_fitness:
                self.facts["validation_by_class"] = get_accuracy_by_class(trainer.validator.metrics, trainer.args.task)
            records.write_epochs(self.directory, self.rows)

    def get_logged_figures(self) -> dict[str, float]:
        """Stock's loggers record whatever is in the trainer's `metrics` at the end of an epoch."""
        return {f"leitner/{name}": value for name, value in self.rows[-1].items() if name != "epoch"}

    def write_records(self) -> None:
        trainer = self.trainer
        if not IS_LEADER:
            return
        with self._tolerate_failure():
            self.gallery.save()
            records.write_epochs(self.directory, self.rows)
            records.write_knowledge(
                self.directory,
                self.image_files,
                {"keys": self.image_keys, "fingerprints": self.fingerprints},
                self.schedule,
                optimizer=trainer.args.optimizer + "+Muon" * bool(self.planner.muon),
                names=trainer.data["names"],
                seconds=self.clock.seconds,
                **self.facts,
            )

    def write_report(self) -> None:
        if IS_LEADER:
            self._record_stage()
            with self.clock("report"), self._tolerate_failure():
                self.write_records()
                write_report(self.trainer.save_dir)

    def log_summary(self) -> None:
        samples, stock_samples = sum(row["samples"] for row in self.rows), len(self.rows) * len(self.image_files)
        log_info(f"trained on {samples:,} samples, {samples / stock_samples:.0%} of what stock would in these epochs")
        log_info(self.clock.summary())
        with self._tolerate_failure():
            log_info(estimate_epoch_gain(self.trainer.save_dir).describe())
        log_info(f"report: {self.directory / 'report.html'}")
