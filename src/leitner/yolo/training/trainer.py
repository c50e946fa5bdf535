"""The subclass of stock's trainer that hands the training to our loop. A user's own subclass stands above it."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

import torch
from ultralytics.models.yolo.classify import ClassificationTrainer
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.nn.tasks import load_checkpoint
from ultralytics.utils import LOGGER

from leitner.engine import internals
from leitner.engine.precision import supports_channels_last
from leitner.policies.uniform import Uniform
from leitner.records import Clock
from leitner.sampling.schedule import Schedule
from leitner.sampling.state import unpack_state
from leitner.settings import Settings
from leitner.utils.attributes import override_attributes
from leitner.utils.distributed import broadcast_object, process_group
from leitner.yolo.arguments import wrap_errors
from leitner.yolo.dataset import skip_byte_order_marks, wrap_dataset_errors
from leitner.yolo.logging import log_info
from leitner.yolo.training import checkpoint
from leitner.yolo.training.data_path import get_training_view
from leitner.yolo.training.distributed import IS_LEADER, join_process_group
from leitner.yolo.training.loop import TrainingLoop
from leitner.yolo.training.recovery import clear_memory
from leitner.yolo.training.run import TrainingRun, get_resumed_settings
from leitner.yolo.training.stock_loop import StockLoopObserver
from leitner.yolo.updating.head import copy_class_outputs

STOCK_TRAINERS = (DetectionTrainer, ClassificationTrainer)


class LeitnerTrainer(internals.TrainerHooks):
    initial_settings: ClassVar[Settings]  # on the class, because stock's DDP launcher sends the class, not the object
    training_run: TrainingRun | None = None
    resumed_states: checkpoint.PackedStates | None = None
    world_size: int

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.clock, self.settings = Clock(), self.initial_settings
        with self.clock("start"):
            super().__init__(*args, **kwargs)

    @property
    def schedule(self) -> Schedule | None:
        return self.training_run.schedule if self.training_run else None

    def run_training(self) -> None:
        join_process_group(self)
        with ExitStack() as stack:
            if IS_LEADER:
                stack.enter_context(checkpoint.lock_run_directory(self.save_dir))
            with self.clock("start"):
                run = self.training_run = self._create_run()
            if run is None:
                dataset_name = type(self.train_loader.dataset).__name__
                log_info(f"training through stock, because Leitner cannot index the labels of this {dataset_name}")
                self._run_stock_loop()
                return
            stack.callback(run.close)
            is_stock = isinstance(self.settings.policy, Uniform) and not self.settings.fast
            has_cpu_ranks = self.device.type == "cpu" and self.world_size > 0  # which stock's loop does not support
            if is_stock and not has_cpu_ranks and not self.stop:
                StockLoopObserver(run)
                self._run_stock_loop()
            else:
                TrainingLoop(run).train()
                self.final_eval()
                if IS_LEADER:
                    if self.args.plots:
                        self.plot_metrics()
                    self.run_callbacks("on_train_end")
        clear_memory()
        run.recorder.log_summary()
        if run.update:
            run.update.log_summary()

    def _create_run(self) -> TrainingRun | None:
        """Run stock's set-up. Returns None for a dataset whose labels we cannot read."""
        if self.resume:
            with wrap_errors(self.args.resume, ValueError):
                self.resumed_states = checkpoint.read_states(self.args.resume)
                self.settings = get_resumed_settings(self.settings, self.resumed_states)
        elif self.settings.update_source:
            copy_class_outputs(self.model, load_checkpoint(self.args.model)[0], self.data["names"])
        is_optimizer_auto = str(self.args.optimizer).lower() == "auto"
        if self.device.type == "cpu":
            self.world_size = 0  # until `build_pipeline`, or stock would wrap the model for a GPU
        internals.setup_train(self)
        if (dataset := get_training_view(self)) is None:
            return None
        run = TrainingRun(self, dataset, self.settings, self.clock, is_optimizer_auto)
        if self.resumed_states:
            with wrap_errors(self.args.resume, ValueError):
                run.load_states(self.resumed_states)
        elif self.settings.update_source:
            run.start_update(self.settings.update_source)
        return run

    def _run_stock_loop(self) -> None:
        # Both set-up steps have run.
        with internals.setup_ddp.override(self, lambda: None), internals.setup_train.override(self, lambda: None):
            super().run_training()

    def build_pipeline(self) -> None:
        if self.device.type == "cpu":
            self.world_size = process_group()[1] if torch.distributed.is_initialized() else 0
            if self.settings.fast and self.args.channels_last is not False and torch.backends.mkldnn.is_available():
                self._use_channels_last()
        with skip_byte_order_marks():
            super().build_pipeline()

    def _use_channels_last(self) -> None:
        if supports_channels_last(self.model, self.data["channels"], self.args.imgsz):
            self.model.to(memory_format=torch.channels_last)
        else:
            self.args.channels_last = False  # the final validation would use it too
            log_info("channels_last is off, because a layer of the model fails with it")

    def get_dataset(self) -> dict[str, Any]:
        with wrap_errors(f"data={self.args.data}", RuntimeError, KeyError):
            return super().get_dataset()

    def build_dataset(self, img_path: str, mode: str = "train", batch: int | None = None) -> Any:
        with wrap_dataset_errors(self.args, mode), skip_byte_order_marks():
            return super().build_dataset(img_path, mode, batch)

    def check_resume(self, overrides: dict[str, Any]) -> None:
        super().check_resume(overrides)
        if self.resume and "save_dir" not in overrides and Path(self.args.resume).parent.name == "weights":
            self.args.save_dir = str(Path(self.args.resume).resolve().parents[1])  # the directory may have moved

    def resume_training(self, ckpt: dict[str, Any] | None) -> None:
        if ckpt and self.resume and IS_LEADER and self.csv.exists() and ckpt["epoch"] >= 0:
            checkpoint.truncate_results(self.csv, ckpt["epoch"] + 1)
        if ckpt and self.resumed_states and unpack_state(self.resumed_states["trainer"])[0]["finished"]:
            internals.load_checkpoint_state(self, ckpt)
            self.epoch, self.start_epoch, self.stop = ckpt["epoch"], ckpt["epoch"] + 1, True
        else:
            super().resume_training(ckpt)

    def save_model(self) -> bool:
        with checkpoint.stage_checkpoints(self):
            return super().save_model()

    def final_eval(self) -> None:
        """As stock's, but last.pt stays resumable until all else is done, and no file is rewritten in place."""
        if run := self.training_run:
            with self.clock("score"):
                run.scorer.score_unmeasured_images()
            run.recorder.write_report()
        if IS_LEADER and self.best.exists():
            with self.clock("save"):
                checkpoint.strip_checkpoint(self.best, train_results=self.read_results_csv())
        if path := broadcast_object(next((path for path in (self.best, self.last) if path.exists()), None)):
            LOGGER.info(f"\nValidating {path}...")
            with self.clock("val"):
                self.metrics = self._validate_checkpoint(path)
            self.metrics.pop("fitness", None)
            with override_attributes(self, epoch=self.epoch + 1):  # loggers file these figures after the last epoch's
                self.run_callbacks("on_fit_epoch_end")
        if IS_LEADER and self.last.exists():
            with self.clock("save"):
                checkpoint.strip_checkpoint(self.last)

    def _validate_checkpoint(self, path: Path) -> dict[str, Any]:
        if self.device.type == "cpu" and self.world_size:  # given a file, the validator would look for this rank's GPU
            model, stored = load_checkpoint(path)
            losses = [name.removeprefix("val/") for name in stored["train_metrics"] if name.startswith("val/")]
            self.ema.ema, self.loss_items = model, dict.fromkeys(losses, torch.zeros(()))
            model.args = self.args
            return self.validator(self) or {}
        self.validator.args.plots, self.validator.args.compile = self.args.plots, False
        return self.validator(model=path)


def create_trainer_class(stock: type, settings: Settings) -> type:
    """`stock` is one of `STOCK_TRAINERS` or a subclass, such as a user's, whose methods take precedence over ours."""
    family = next(base for base in STOCK_TRAINERS if issubclass(stock, base))
    members = {"initial_settings": settings, "__module__": __name__}
    ours = type("LeitnerTrainer", (LeitnerTrainer, family), members)
    return ours if stock is family else type("LeitnerTrainer", (stock, ours), members)
