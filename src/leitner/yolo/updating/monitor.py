"""Steers an update: its sample budget, and its length while an old class is below where it was."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from leitner.engine.static_loss import get_head_criteria
from leitner.policies.auto import Auto
from leitner.policies.base import HARD_BELOW
from leitner.sampling.schedule import Schedule
from leitner.settings import UpdateSource
from leitner.utils.attributes import override_attributes
from leitner.utils.distributed import broadcast_object
from leitner.yolo.images import get_fingerprints
from leitner.yolo.logging import log_info, log_warning
from leitner.yolo.training.epochs import set_epoch_count
from leitner.yolo.training.recipe import SAMPLES_PER_STEP
from leitner.yolo.training.recorder import Recorder
from leitner.yolo.training.scoring import Scorer
from leitner.yolo.training.validation import get_accuracy_by_class
from leitner.yolo.updating.changes import find_changes, map_classes
from leitner.yolo.updating.planning import plan_update

MIN_BATCH_COUNT = 40
# An AP has clearly dropped if it is lower by this much, plus the second term over the root of the instance count.
MIN_DROP, DROP_NOISE = 0.02, 0.15
EXTENSION_EPOCHS, MAX_EXTENSION_FACTOR = 3, 2


@dataclass
class UpdateMonitor:
    trainer: Any
    schedule: Schedule
    recorder: Recorder
    accuracy_before: dict[str, float]  # AP50-95 of the old classes
    max_epochs: int
    emphasis_epochs: int  # the first ones, in which the changed images get most samples
    average_step_count: float = 0  # the weight average's initial window; a resumed update has it in its checkpoint

    @classmethod
    def start(
        cls, trainer: Any, schedule: Schedule, recorder: Recorder, scorer: Scorer, source: UpdateSource
    ) -> UpdateMonitor:
        """Take over the earlier run's statistics, set the budget, and validate the earlier model."""
        dataset, statistics = trainer.train_loader.dataset, schedule.ledger
        assert statistics.annotations
        changes = find_changes(dataset, source)
        if changes.statistics:
            statistics.restore(changes.statistics, changes.sources)
            statistics.reset_usage()
            statistics.is_changed[:] = changes.sources < 0
        else:
            scorer.score_images(np.arange(len(dataset)))
            statistics.is_changed[:] = statistics.sufficiency() < HARD_BELOW
        is_new_class = map_classes(trainer.data["names"], source.names) < 0
        statistics.is_changed[statistics.annotations.owners()[is_new_class[statistics.annotations.labels]]] = True

        plan = plan_update(int(statistics.is_changed.sum()), len(dataset), source, bool(changes.new_classes))
        average_step_count = 0.0
        if isinstance(policy := schedule.policy, Auto):
            sample_count = max(plan.sample_count, MIN_BATCH_COUNT * trainer.batch_size)
            budget = policy.budget or min(sample_count / len(dataset) / trainer.epochs, 10)
            schedule.policy = replace(policy, budget=budget, lr_multiplier=policy.lr_multiplier * plan.lr_multiplier)
            step_count = budget * len(dataset) * trainer.epochs / max(trainer.batch_size, SAMPLES_PER_STEP)
            average_step_count = plan.averaging_fraction * step_count

        recorder.facts |= {
            "updated_from": str(source.run_directory),
            "full_epochs": source.full_epochs,
            "backlog": plan.backlog,
        }
        # A run of format version 1 stored no fingerprints. Its unchanged images stand in for them.
        earlier = np.union1d(
            changes.statistics.get("fingerprints", recorder.fingerprints[:0]),
            get_fingerprints(np.array(dataset.im_files)[changes.sources >= 0]),
        )
        recorder.fingerprints = np.union1d(recorder.fingerprints, earlier)
        if leaked_count := np.isin(get_fingerprints(trainer.test_loader.dataset.im_files), earlier).sum():
            log_warning(
                f"{leaked_count} validation images were training images of an earlier run, which inflates the AP"
            )
        before = {
            row["name"]: row["ap50_95"]
            for row in _validate_initial_model(trainer)
            if row["name"] in source.names.values()
        }
        epoch_counts = MAX_EXTENSION_FACTOR * trainer.epochs, math.ceil(plan.emphasis_fraction * trainer.epochs)
        return cls(trainer, schedule, recorder, before, *epoch_counts, average_step_count)

    def get_state(self) -> dict[str, Any]:
        return {
            "accuracy_before": self.accuracy_before,
            "max_epochs": self.max_epochs,
            "emphasis_epochs": self.emphasis_epochs,
        }

    def _find_dropped_classes(self) -> list[str]:
        """In the best epoch, which is the one that best.pt holds."""
        return [
            row["name"]
            for row in self.recorder.facts.get("validation_by_class", ())
            if self.accuracy_before.get(row["name"], 0) - row["ap50_95"]
            > MIN_DROP + DROP_NOISE / math.sqrt(row["instances"])
        ]

    def end_epoch(self) -> None:
        """After an epoch's validation. All ranks must call this."""
        if self.trainer.epoch + 1 == self.emphasis_epochs < self.trainer.epochs:
            self.schedule.ledger.is_changed[:] = False
        self._extend_if_needed()

    def _extend_if_needed(self) -> None:
        trainer, statistics = self.trainer, self.schedule.ledger
        is_ending = trainer.epochs == trainer.epoch + 1 < self.max_epochs and not (trainer.stop or trainer.args.time)
        if dropped := broadcast_object(self._find_dropped_classes() if is_ending else []):
            log_info(f"update: training on, because AP has dropped for {', '.join(dropped)}")
            assert statistics.annotations
            is_dropped = np.isin([*trainer.data["names"].values()], dropped)
            statistics.is_changed[statistics.annotations.owners()[is_dropped[statistics.annotations.labels]]] = True
            set_epoch_count(trainer, min(trainer.epochs + EXTENSION_EPOCHS, self.max_epochs))

    def log_summary(self) -> None:
        log_info("update: AP50-95 by class, before and after, on the same validation images")
        for row in self.recorder.facts.get("validation_by_class", ()):
            before = (
                f"{100 * self.accuracy_before[row['name']]:5.1f}" if row["name"] in self.accuracy_before else "  new"
            )
            log_info(f"{row['name']:>24} {before} -> {100 * row['ap50_95']:5.1f}")
        after = {row["name"]: row["ap50_95"] for row in self.recorder.facts.get("validation_by_class", ())}
        if sum(after[name] - ap for name, ap in self.accuracy_before.items() if name in after) < 0:
            log_warning("the mean AP of the old classes is lower than before. The earlier best.pt is unchanged.")
        if dropped := self._find_dropped_classes():
            log_warning(
                f"AP is still clearly lower for {', '.join(dropped)}. `leitner train` on all the data may do better."
            )


def _validate_initial_model(trainer: Any) -> list[dict[str, Any]]:
    """The EMA model still equals the earlier one, with its classes in the new order."""
    loss_names = get_head_criteria(trainer.ema.ema.init_criterion())[0].loss_names
    with override_attributes(trainer, loss_items=dict.fromkeys(loss_names, torch.zeros((), device=trainer.device))):
        trainer.validator(trainer)
    return broadcast_object(get_accuracy_by_class(trainer.validator.metrics, trainer.args.task))
