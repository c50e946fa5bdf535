"""The components of a training run, and its stored state."""

from dataclasses import replace
from typing import Any

import numpy as np
from ultralytics.models.rtdetr.val import RTDETRDataset

from leitner.optim.averaging import extend_weight_average
from leitner.policies import make_policy
from leitner.policies.auto import Auto
from leitner.policies.uniform import Uniform
from leitner.records import Clock
from leitner.sampling.schedule import Schedule
from leitner.sampling.state import pack_state, unpack_state
from leitner.settings import Settings, UpdateSource
from leitner.utils.errors import LeitnerError
from leitner.yolo.images import build_annotation_index, match_images
from leitner.yolo.logging import log_info
from leitner.yolo.training.checkpoint import CheckpointScheduler, PackedStates, attach_states
from leitner.yolo.training.data_path import DataPath
from leitner.yolo.training.object_scores import ObjectScoreCollector
from leitner.yolo.training.planner import Planner
from leitner.yolo.training.progress import Progress
from leitner.yolo.training.recipe import Recipe
from leitner.yolo.training.recorder import Recorder
from leitner.yolo.training.scoring import Scorer
from leitner.yolo.training.validation import ValidationScheduler
from leitner.yolo.updating.monitor import UpdateMonitor


def get_resumed_settings(settings: Settings, states: PackedStates | None) -> Settings:
    """A resumed run keeps its policy and engine. `states` is None if stock began it."""
    if states:
        stored, engine = unpack_state(states.get("schedule"))[0], unpack_state(states.get("trainer"))[0]["engine"]
        return replace(settings, policy=make_policy(stored["policy"], stored["options"]), engine=engine)
    if not isinstance(settings.policy, Auto):
        return settings
    log_info("stock began this run, and auto's shorter schedule needs its own start: continuing with policy=uniform")
    return replace(settings, policy=Uniform())


class TrainingRun:
    """`trainer` is a stock trainer that has been set up, and `dataset` its training view. No component imports ours."""

    def __init__(self, trainer: Any, dataset: Any, settings: Settings, clock: Clock, is_optimizer_auto: bool) -> None:
        self.trainer, self.settings, self.clock = trainer, settings, clock
        policy, args = settings.policy, trainer.args
        if policy.ranks_by and isinstance(dataset, RTDETRDataset):
            raise LeitnerError(
                f"policy={policy.name} needs the {policy.ranks_by} per image, which RT-DETR does not give."
            )
        self.schedule = Schedule(
            len(dataset),
            trainer.epochs,
            policy.name,
            args.seed,
            warmup_epochs=args.warmup_epochs,
            annotations=build_annotation_index(dataset),
            **policy.options(),
        )
        if sigmas := trainer.data.get("kpt_oks_sigmas"):
            self.schedule.keypoint_sigmas = np.ravel(sigmas)
        may_render = settings.fast or isinstance(policy, Auto)
        self.data_path = DataPath(trainer, dataset, self.schedule, may_render, settings.image_pools)
        self.planner = Planner(trainer, settings, self.schedule, self.data_path, is_optimizer_auto)
        self.object_scores = ObjectScoreCollector()
        self.scorer = Scorer(trainer, self.schedule, dataset)
        self.validation = ValidationScheduler(trainer, settings.fast)
        self.checkpoints = CheckpointScheduler(trainer, settings.fast)
        self.recorder = Recorder(trainer, settings, self.planner, self.scorer, clock)
        self.progress = Progress(trainer)
        self.update: UpdateMonitor | None = None

    def start_update(self, source: UpdateSource) -> None:
        self.update = UpdateMonitor.start(self.trainer, self.schedule, self.recorder, self.scorer, source)

    def start(self) -> None:
        """Call after the user's `on_train_start` callbacks."""
        self.planner.start()
        attach_states(self.trainer.optimizer, self.get_states)  # a callback or the planner may have replaced it
        if self.update:
            self.validation.start_update()
            if self.update.average_step_count:
                extend_weight_average(self.trainer.ema, self.update.average_step_count)
        elif self.planner.recipe and self.planner.recipe.curve_budget:
            self.validation.start_curve()

    def get_states(self) -> PackedStates:
        facts = {
            "engine": self.settings.engine,
            "recipe": self.planner.recipe and self.planner.recipe.to_dict(),
            "curve": self.planner.curve,
            "update": self.update and self.update.get_state(),
            "rows": self.recorder.rows,
            "finished": bool(self.trainer.stop),
        }
        return {
            "schedule": self.schedule.state_dict(),
            "trainer": pack_state(facts, {"keys": self.recorder.image_keys}),
        }

    def load_states(self, states: PackedStates) -> None:
        facts, arrays = unpack_state(states.get("trainer"))
        sources = match_images(self.data_path.view, arrays["keys"])
        self.schedule.load_state_dict(states.get("schedule", {}), sources)
        self.planner.recipe, self.recorder.rows = facts["recipe"] and Recipe.from_dict(facts["recipe"]), facts["rows"]
        self.planner.curve = facts.get("curve", [])
        if update := facts.get("update"):
            self.update = UpdateMonitor(self.trainer, self.schedule, self.recorder, **update)
        added_count, removed_count = (
            int((sources < 0).sum()),
            len(np.setdiff1d(np.arange(len(arrays["keys"])), sources)),
        )
        if added_count or removed_count:
            log_info(
                f"the data has changed: {added_count} new or relabelled images count as unlearned, "
                f"{removed_count} earlier ones are gone"
            )

    def close(self) -> None:
        for component in (self.progress, self.scorer, self.validation, self.data_path):
            component.close()
