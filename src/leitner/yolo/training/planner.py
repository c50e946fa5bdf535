"""Joins a schedule to a trainer: chooses `auto`'s recipe, plans each epoch, and feeds scores back."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from leitner.engine.internals import set_train_mode
from leitner.optim.freezing import freeze_batch_norm, freeze_early_layers
from leitner.optim.muon import BlockMuon
from leitner.policies.auto import Auto
from leitner.policies.uniform import Uniform
from leitner.sampling.budget import Curve, adjust_by_object_scores
from leitner.sampling.schedule import Schedule
from leitner.settings import Settings
from leitner.utils.distributed import all_gather_object, broadcast_object
from leitner.yolo.logging import log_info
from leitner.yolo.training.augmentation import read_augmentation
from leitner.yolo.training.data_path import DataPath
from leitner.yolo.training.distributed import broadcast_tensors
from leitner.yolo.training.recipe import Recipe, choose_recipe, get_whole_image_epochs
from leitner.yolo.training.recipe_setup import apply_arguments, install_hooks, read_stock_plan

MIN_STEPS_TO_FREEZE = 300
EARLY_LAYERS_PROGRESS, BATCH_NORM_PROGRESS = 0.5, 0.75  # fractions of the epochs from which each may be frozen


class Planner:
    def __init__(
        self, trainer: Any, settings: Settings, schedule: Schedule, data_path: DataPath, is_optimizer_auto: bool
    ) -> None:
        self.trainer, self.settings, self.schedule, self.data_path = trainer, settings, schedule, data_path
        self.default_optimizer = trainer.optimizer if is_optimizer_auto else None
        self.recipe: Recipe | None = None
        self.muon: BlockMuon | None = None
        self.curve: Curve = []

    def start(self) -> None:
        """Call after the user's callbacks have had their chance to change the loader and the optimizer."""
        trainer, policy = self.trainer, self.schedule.policy
        self._select_data_path()
        if not isinstance(policy, Auto) or not self.data_path.follows_plan:
            return
        if self.recipe is None:
            annotations = self.schedule.ledger.annotations
            assert annotations
            stock = read_stock_plan(trainer, self.settings.explicit, annotations, self.default_optimizer)
            self.recipe = choose_recipe(stock, self._find_packing_obstacle(policy), policy)
            apply_arguments(trainer, self.recipe)
            for line in self.recipe.describe(policy.budget):
                log_info(f"auto: {line}")
        self.muon = install_hooks(trainer, self.recipe)

    def _select_data_path(self) -> None:
        self.data_path.select()
        if not self.data_path.follows_plan:
            self.schedule.policy = Uniform()

    def _find_packing_obstacle(self, policy: Auto) -> str:
        args = self.trainer.args
        obstacles = {
            "auto.pack=False": not policy.pack,
            "rect=True": args.rect,
            "mosaic=0": not args.mosaic,
            f"close_mosaic={args.close_mosaic}": "close_mosaic" in self.settings.explicit
            and args.close_mosaic >= self.trainer.epochs,
            "the dataset's own code": not self.data_path.is_rendering,
        }
        return next((name for name, is_present in obstacles.items() if is_present), "")

    @property
    def is_packing(self) -> bool:
        return self.recipe is not None and not self.recipe.packing_obstacle and self.data_path.is_rendering

    def _get_spent_fraction(self) -> float:
        """Of stock's samples, in the epochs that have been planned."""
        return float(self.schedule.ledger.visits.mean()) / self.trainer.epochs

    def _get_hold_count(self) -> int:
        return self.trainer.epochs - get_whole_image_epochs(self.trainer.epochs)

    def record_fitness(self) -> None:
        """After a validation. All ranks must call this."""
        trainer, budget = self.trainer, self.recipe and self.recipe.curve_budget
        if budget and trainer.args.warmup_epochs <= trainer.epoch < self._get_hold_count() - 1:
            fitness = broadcast_object(trainer.fitness)
            if fitness is not None and math.isfinite(fitness):
                self.curve.append((self._get_spent_fraction(), float(fitness)))
            if fraction := budget.estimate_fraction(self.curve):
                log_info(f"auto: the validation curve so far requires {fraction:.0%} of stock's samples")

    def _get_epoch_fraction(self, recipe: Recipe) -> float:
        position = self.trainer.epoch, self.trainer.epochs
        if budget := recipe.curve_budget:
            return budget.get_epoch_fraction(self.curve, self._get_spent_fraction(), *position, self._get_hold_count())
        return adjust_by_object_scores(recipe.sample_fraction, self.schedule.ledger.progress, *position)

    def get_planned_sample_count(self) -> float:
        """An estimate for the rest of the run, from the current plan."""
        return len(self.schedule.current) * (self.trainer.epochs - self.trainer.epoch)

    def plan_epoch(self, max_sample_count: float = math.inf) -> None:
        trainer, data_path = self.trainer, self.data_path
        trainer.epochs = broadcast_object(trainer.epochs)  # under `time=`, each rank has its own estimate
        run = replace(self.schedule.run, epochs=trainer.epochs, packed_epochs=0)
        if self.recipe:
            fraction = min(self._get_epoch_fraction(self.recipe), max_sample_count / len(self.schedule.ledger))
            run = replace(run, share=fraction, batch=trainer.batch_size)
            if "close_mosaic" in self.recipe.arguments.keys() - self.settings.explicit:
                trainer.args.close_mosaic = get_whole_image_epochs(trainer.epochs)
        if self.is_packing and data_path.renderer and not data_path.is_mosaic_closed:
            augmentation = read_augmentation(data_path.dataset)
            run = replace(
                run,
                packed_epochs=trainer.epochs - trainer.args.close_mosaic,
                packed_share=augmentation.mosaic,
                least_scale=augmentation.min_scale,
                most_scale=augmentation.max_scale,
                window_size=min(filter(None, all_gather_object(data_path.renderer.window_size)), default=0),
            )
        self.schedule.run = run
        self.schedule.plan(trainer.epoch)

    def prepare_epoch(self) -> None:
        """Set the data path and the layers' modes, after the callbacks at the start of the epoch."""
        trainer = self.trainer
        self.data_path.close_mosaic_if_due()
        self._select_data_path()
        set_train_mode(trainer)
        if not self.recipe or trainer.ema.updates < MIN_STEPS_TO_FREEZE:
            return
        if self.recipe.freeze_early_layers and trainer.epoch >= EARLY_LAYERS_PROGRESS * trainer.epochs:
            freeze_early_layers(trainer.model)
        first_whole_epoch = trainer.epochs - trainer.args.close_mosaic
        if self.is_packing and trainer.epoch >= first_whole_epoch >= BATCH_NORM_PROGRESS * trainer.epochs:
            broadcast_tensors(trainer.model.buffers())
            freeze_batch_norm(trainer.model)

    def update_statistics(self, *local_scores: np.ndarray) -> None:
        """Take in this rank's `ObjectScoreCollector.drain()`. Only `auto` plans from the training signal."""
        objects, scores, images, false_positive_scores = map(
            np.concatenate, zip(*all_gather_object(local_scores), strict=True)
        )
        if self.recipe and len(objects):
            self.schedule.ledger.update_object_scores(objects, scores, self.trainer.epoch)
            self.schedule.ledger.estimate_images(images, false_positive_scores)
