"""`leitner.YOLO`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import ultralytics
from ultralytics.utils import LOGGER

from leitner.datasets.cache import get_import_source, resolve
from leitner.engine.internals import find_incompatibility
from leitner.records import read_description
from leitner.settings import Settings, is_own
from leitner.utils.errors import LeitnerError
from leitner.yolo.arguments import model_file, stock_part, with_config_file, wrap_errors
from leitner.yolo.logging import log_info
from leitner.yolo.training.trainer import STOCK_TRAINERS, create_trainer_class
from leitner.yolo.updating.request import prepare_update
from leitner.yolo.weights import check_checkpoint_file
lazy from leitner.yolo.tuning import TuningResult, tune_model

DETECTION_TASKS = ("detect", "obb", "segment", "pose")
TASKS = (*DETECTION_TASKS, "classify")


class LeitnerModel(ultralytics.engine.model.Model):
    """What Leitner adds to the model class of any family."""

    def find_unsupported_feature(self) -> str | None:
        """What Leitner has no engine for in this model."""
        if not isinstance(self.model, torch.nn.Module):
            return "a model that is not PyTorch's"
        if not isinstance(self, YOLO | RTDETR):
            return type(self).__name__
        return None if self.task in TASKS else f"task={self.task}"

    def check_detects(self, command: str) -> None:
        """For the commands that need a YOLO model for one of `DETECTION_TASKS`."""
        is_other_task = self.task not in DETECTION_TASKS
        feature = "RT-DETR" if isinstance(self, RTDETR) else f"task={self.task}" if is_other_task else None
        if feature := feature or self.find_unsupported_feature():
            tasks = ", ".join(DETECTION_TASKS)
            raise LeitnerError(f"{self.model_name}: {command} needs a YOLO model for {tasks}, not {feature}.")

    def _find_training_obstacle(self, trainer: type | None) -> str | None:
        if feature := self.find_unsupported_feature():
            return f"Leitner has no engine for {feature}"
        if trainer and not (isinstance(trainer, type) and issubclass(trainer, STOCK_TRAINERS)):
            return "the trainer is no subclass of DetectionTrainer or ClassificationTrainer"
        method = find_incompatibility()
        return method and f"{method} of Ultralytics {ultralytics.__version__} is not as Leitner expects"

    def train(self, trainer: type | None = None, **arguments: Any) -> Any:
        arguments = with_config_file(arguments)
        return self.train_with_settings(Settings.read(arguments), arguments, trainer)

    def train_with_settings(self, settings: Settings, arguments: Mapping[str, Any], trainer: type | None = None) -> Any:
        stock = stock_part(arguments)
        if obstacle := self._find_training_obstacle(trainer):
            log_info(f"training through stock, without any speed-up, because {obstacle}")
            return super().train(trainer, **stock)
        if resume := stock.get("resume"):
            if not self._can_resume(resume):
                return None
            if own := sorted(filter(is_own, arguments)):
                LOGGER.warning(f"Resume ignores {own} where the checkpoint has settings of its own.")
            if "data" not in stock and (source := self._get_resumed_source(resume)):
                stock["data"] = source
        if isinstance(data := stock.get("data"), str | Path):
            # An import that is repeated for a resume must give the classes the ids that the model has for them.
            is_resumed_model = str(resume) in {"True", str(self.model_name)} and not self.overrides.get("single_cls")
            class_names = list(self.names.values()) if is_resumed_model else []
            stock["data"] = str(resolve(data, self.task, class_names=class_names))
        return super().train(create_trainer_class(trainer or self.task_map[self.task]["trainer"], settings), **stock)

    def _can_resume(self, resume: Any) -> bool:
        """False for a finished run, for which stock would start a new one on its default dataset."""
        if isinstance(resume, str | Path):
            check_checkpoint_file(resume)
        if resume is True and not self.ckpt:
            raise LeitnerError(f"{self.model_name} is no checkpoint. Resume from RUN/weights/last.pt.")
        if str(resume) in {"True", str(self.model_name)}:
            run_directory = Path(self.ckpt_path).resolve().parent.parent
            if (run_directory / "results.csv").exists() and self.ckpt.get("optimizer") is None:
                log_info(f"{run_directory} is finished. To learn new or changed data: leitner update {run_directory}")
                return False
        return True

    def _get_resumed_source(self, resume: Any) -> str | None:
        """The source that the run's data was imported from, so that a resume follows changes to it."""
        path = Path(self.ckpt_path if resume is True else resume)
        with suppress(LeitnerError):  # a damaged run.json must not prevent a resume
            if source := read_description(path.resolve().parent.parent).get("source"):
                return source
        data = self.overrides.get("data") if resume is True else None
        return data and get_import_source(data)

    def update(self, trainer: type | None = None, **arguments: Any) -> Any:
        """Learn what has changed in the data since this model was trained, in a new run directory.

        Takes the arguments of `train`, and returns its metrics; or None, without training, if nothing has changed.
        """
        self.check_detects("update")
        arguments = with_config_file(arguments)
        settings = Settings.read(arguments)
        if prepared := prepare_update(self, arguments):
            source, arguments = prepared
            return self.train_with_settings(replace(settings, update_source=source), arguments, trainer)
        return None

    def tune(
        self, use_ray: bool = False, iterations: int | None = None, *args: Any, **arguments: Any
    ) -> TuningResult | Any:
        """Search the hyperparameters of `train`, which takes the resulting best_hyperparameters.yaml as `cfg=`."""
        needs_stock = use_ray or args or "mongodb_uri" in arguments or isinstance(arguments.get("data"), list | tuple)
        if obstacle := self._find_training_obstacle(None) or (
            needs_stock and "it uses Ray, MongoDB or several datasets"
        ):
            log_info(f"tuning through stock, because {obstacle}")
            return super().tune(use_ray, *([iterations] if iterations else []), *args, **arguments)
        return tune_model(self, with_config_file(arguments), iterations)


class RTDETR(LeitnerModel, ultralytics.RTDETR):
    pass


class YOLOWorld(LeitnerModel, ultralytics.YOLOWorld):
    pass


class YOLOE(LeitnerModel, ultralytics.YOLOE):
    pass


class YOLO(LeitnerModel, ultralytics.YOLO):
    """`ultralytics.YOLO`, whose `train` also takes `policy`, the policy's options, `budget` and `engine`."""

    def __init__(self, model: Any = "yolo26n.pt", task: str | None = None, verbose: bool = False) -> None:
        if isinstance(model, str | Path):
            check_checkpoint_file(model)
        super().__init__(model, task, verbose)
        for family in (RTDETR, YOLOWorld, YOLOE):  # for these, Ultralytics has swapped the object's class
            if type(self) in family.__bases__:
                self.__class__ = family


def open_model(arguments: Mapping[str, Any]) -> YOLO:
    name = model_file(arguments)
    with wrap_errors(f"model={name}", FileNotFoundError, TypeError, RuntimeError, EOFError, KeyError):
        return YOLO(name, task=arguments.get("task"))


def open_model_for_command(arguments: Mapping[str, Any]) -> tuple[YOLO, dict[str, Any]]:
    """The model that a command's `arguments` name, and the other arguments."""
    stock_part(arguments)  # a typo is reported before a model is downloaded
    Settings.read(arguments)
    return open_model(arguments), {key: value for key, value in arguments.items() if key not in {"model", "task"}}


def train(arguments: Mapping[str, Any], start_time: float) -> None:
    """Train as the command line does. `time=` counts from `start_time`."""
    model, rest = open_model_for_command(arguments)
    model.train_with_settings(replace(Settings.read(rest), start_time=start_time), rest)
