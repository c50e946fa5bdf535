"""`leitner tune`: an Optuna search over training runs in one process, with stock's output files."""

import json
import math
import shutil
import time
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import optuna
import yaml
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState
from ultralytics import RTDETR
from ultralytics.cfg import CFG_INT_KEYS, get_cfg, get_save_dir
from ultralytics.utils.plotting import plot_tune_results

from leitner.sampling.schedule import whole_number
from leitner.sampling.state import FORMAT_VERSION, check_version
from leitner.settings import Settings
from leitner.utils.errors import LeitnerError
from leitner.utils.files import atomic_write, write_text
from leitner.yolo.arguments import stock_part
from leitner.yolo.logging import log_info, log_warning
from leitner.yolo.training.checkpoint import lock_run_directory

DEFAULT_ITERATIONS = 30
LR_MULTIPLIER = "auto.lr_multiplier"
DEFAULT_SPACE: dict[str, tuple[float, ...]] = {
    LR_MULTIPLIER: (0.25, 4.0),
    "cls": (0.2, 2.0),
    "dfl": (0.5, 4.0),
    "scale": (0.1, 0.9),
    "mosaic": (0.2, 1.0),
    "hsv_s": (0.0, 0.9),
    "hsv_v": (0.0, 0.9),
    "flipud": (0.0, 0.5),
}
LOGARITHMIC = {LR_MULTIPLIER, "lr0", "cls", "dfl"}
RANDOM_TRIALS, UNPRUNED_TRIALS = 6, 2
SEED_DEVIATION = 0.005  # the usual standard deviation of a run's fitness between seeds


@dataclass(frozen=True)
class TuningResult:
    directory: Path
    best_run: Path
    best_hyperparameters: dict[str, float]
    best_fitness: float
    default_fitness: float
    trial_count: int

    @property
    def is_within_noise(self) -> bool:
        """Whether the best of as many runs of the defaults, with other seeds, would be expected to gain as much."""
        return self.best_fitness - self.default_fitness <= 2 * SEED_DEVIATION * math.sqrt(math.log(self.trial_count))

    def describe(self) -> str:
        gain = 100 * (self.best_fitness - self.default_fitness)
        summary = (
            f"best fitness {100 * self.best_fitness:.1f} in {self.trial_count} trials, {gain:.1f} above the defaults"
        )
        return summary + ". That is within seed noise, so the defaults are as good a choice" * self.is_within_noise


class Search:
    def __init__(self, model: Any, arguments: Mapping[str, Any]) -> None:
        self.model, self.arguments = model, dict(arguments)
        space, hours, is_resumed = (self.arguments.pop(key, None) for key in ("space", "time", "resume"))
        self.deadline = time.time() + 3600 * hours if hours else math.inf
        self.space = self._get_space(space)
        args = get_cfg(overrides=stock_part(self.arguments) | {"task": model.task, "exist_ok": bool(is_resumed)})
        self.has_ranks = len(str(args.device).split(",")) > 1
        policy_options = {f"auto.{key}": value for key, value in Settings.read(self.arguments).policy.options().items()}
        self.defaults = {key: (vars(args) | policy_options)[key] for key in self.space}
        self.directory = Path(get_save_dir(args, name=args.name or "tune", mkdir=True))
        self.seed = args.seed
        self.image_pools: dict[Any, Any] = {}

    def _get_space(self, space: Mapping[str, tuple[float, ...]] | None) -> dict[str, tuple[float, ...]]:
        if space is None:
            is_auto = Settings.read(self.arguments).policy.name == "auto"
            unused = set() if is_auto else {LR_MULTIPLIER}
            if self.model.task == "classify":
                unused |= {"cls", "dfl", "mosaic", "hsv_s", "hsv_v"}
            elif isinstance(self.model, RTDETR):
                unused |= {"cls", "dfl"}
            return {key: bounds for key, bounds in DEFAULT_SPACE.items() if key not in unused}
        for key, bounds in space.items():
            if len(bounds) < 2 or bounds[0] > bounds[1]:
                raise LeitnerError(f"The search space of {key} must be (minimum, maximum), not {bounds}.")
            stock_part({key: round(bounds[1]) if key in CFG_INT_KEYS else float(bounds[1])})
        if {"lr0", "momentum"} & set(space):  # `optimizer=auto` ignores these, so stock's tuner also turns to SGD
            self.arguments.setdefault("optimizer", "SGD")
        return dict(space)

    def _suggest(self, trial: optuna.Trial) -> dict[str, float]:
        """The range of a hyperparameter is widened to its default for the trial that has the defaults."""
        values: dict[str, float] = {}
        for key, (low, high, *_) in self.space.items():
            if trial.user_attrs.get("is_default"):
                low, high = min(low, self.defaults[key]), max(high, self.defaults[key])
            if key in CFG_INT_KEYS:
                values[key] = trial.suggest_int(key, math.ceil(low), math.floor(high))
            else:
                values[key] = round(trial.suggest_float(key, low, high, log=key in LOGARITHMIC and low > 0), 6)
        return values

    def run_trial(self, trial: optuna.Trial) -> float:
        hyperparameters, is_default = self._suggest(trial), trial.user_attrs.get("is_default")
        run_directory = self.directory / f"trial{trial.number + 1}"
        trial.set_user_attr("hyperparameters", hyperparameters)

        def prune_if_poor(trainer: Any) -> None:
            if trainer.fitness is not None:
                trial.report(trainer.fitness, trainer.epoch)
                if not (is_default or trainer.stop) and trial.should_prune():
                    raise optuna.TrialPruned

        def stop_at_deadline(trainer: Any) -> None:
            if time.time() > self.deadline:
                if not is_default:
                    raise optuna.TrialPruned
                trainer.stop = True

        model = deepcopy(self.model)
        if not self.has_ranks:  # the ranks are other processes, which cannot reach the study
            model.add_callback("on_model_save", prune_if_poor)
            model.add_callback("on_train_batch_end", stop_at_deadline)
        arguments = {"plots": False} | self.arguments | hyperparameters | {"save_dir": str(run_directory)}
        settings = replace(Settings.read(arguments), image_pools=None if self.has_ranks else self.image_pools)
        model.train_with_settings(settings, arguments)
        metrics = {key: float(value) for key, value in model.ckpt["train_metrics"].items()}
        trial.set_user_attr("metrics", metrics)
        return metrics["fitness"]

    def get_result(self, study: optuna.Study) -> TuningResult:
        trials, best = study.get_trials(states=(TrialState.COMPLETE, TrialState.PRUNED)), study.best_trial
        default = next(trial for trial in trials if trial.user_attrs.get("is_default"))
        best_run, hyperparameters = self.directory / f"trial{best.number + 1}", best.user_attrs["hyperparameters"]
        return TuningResult(
            self.directory, best_run, hyperparameters, study.best_value, default.value or 0.0, len(trials)
        )

    def write_outputs(self, study: optuna.Study) -> TuningResult:
        """Stock's files, for the completed trials. Only the best trial's run directory is kept."""
        result, dataset_name = self.get_result(study), Path(str(self.arguments.get("data"))).stem
        rows = [
            {
                "iteration": trial.number + 1,
                "fitness": trial.value,
                "hyperparameters": trial.user_attrs["hyperparameters"],
                "datasets": {dataset_name: trial.user_attrs["metrics"]},
            }
            for trial in study.get_trials(states=(TrialState.COMPLETE,))
        ]
        write_text(self.directory / "tune_results.ndjson", "".join(f"{json.dumps(row)}\n" for row in rows))
        values = result.best_hyperparameters | {key: self.arguments[key] for key in {"optimizer"} & set(self.arguments)}
        write_text(self.directory / "best_hyperparameters.yaml", f"# {result.describe()}.\n{yaml.safe_dump(values)}")
        for checkpoint in (result.best_run / "weights").glob("*.pt"):
            with atomic_write(self.directory / "weights" / checkpoint.name) as partial:
                shutil.copyfile(checkpoint, partial)
        for trial in study.trials:
            if (run_directory := self.directory / f"trial{trial.number + 1}") != result.best_run:
                shutil.rmtree(run_directory, ignore_errors=True)
        return result

    def open_study(self) -> optuna.Study:
        storage = optuna.storages.JournalStorage(JournalFileBackend(str(self.directory / "leitner" / "study.log")))
        pruner = optuna.pruners.MedianPruner(n_startup_trials=UNPRUNED_TRIALS, n_warmup_steps=1)
        study = optuna.create_study(
            storage=storage, pruner=pruner, study_name="tune", direction="maximize", load_if_exists=True
        )
        check_version(study.user_attrs.get("version", FORMAT_VERSION))
        study.set_user_attr("version", FORMAT_VERSION)
        # A resumed search must not draw its first random trials again.
        study.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=self.seed + len(study.trials))
        if not study.get_trials(states=(TrialState.COMPLETE,)):
            study.enqueue_trial(self.defaults, user_attrs={"is_default": True})
        return study

    def run(self, iterations: int) -> TuningResult:
        study = self.open_study()
        while (count := len(study.get_trials(states=(TrialState.COMPLETE, TrialState.PRUNED)))) < iterations:
            durations = [
                trial.duration.total_seconds()
                for trial in study.get_trials(states=(TrialState.COMPLETE,))
                if trial.duration
            ]
            if durations and time.time() + min(durations) > self.deadline:
                break
            log_info(f"tune: trial {count + 1} of {iterations}")
            study.optimize(self.run_trial, n_trials=1)
            self.write_outputs(study)
        result = self.write_outputs(study)
        if time.time() > self.deadline and result.trial_count == 1:
            log_warning("tune: time= ended within the first trial, so nothing was searched")
        plot_tune_results(str(self.directory / "tune_results.ndjson"))
        log_info(f"tune: {result.describe()}. Results are in {self.directory}")
        return result


def tune_model(model: Any, arguments: Mapping[str, Any], iterations: int | None) -> TuningResult:
    iterations = whole_number("iterations", DEFAULT_ITERATIONS if iterations is None else iterations, 1)
    search = Search(model, arguments)
    with lock_run_directory(search.directory):
        return search.run(iterations)
