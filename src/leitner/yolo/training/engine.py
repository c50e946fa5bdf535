"""Runs the steps of a trainer: selects the fastest step that equals the user's, and steps the optimizer."""

import gc
from typing import Any

import torch
from ultralytics.utils.torch_utils import unwrap_model

from leitner.engine.class_loss import ClassLoss
from leitner.engine.matcher_scores import MatchingStep, has_matcher
from leitner.engine.precision import avoid_bfloat16_emulation, select_autocast_dtype
from leitner.engine.static_loss import StaticLoss
from leitner.engine.step import StaticStep, StepResult, StockStep
from leitner.settings import Settings
from leitner.yolo.customization import find_loss_customization, has_module_hooks
from leitner.yolo.logging import Notices, log_warning
from leitner.yolo.training.distributed import broadcast_tensors, sum_gradients

# The planned training pixels from which compilation should repay its minutes on CUDA. On a CPU it gained nothing.
MIN_PIXELS_TO_COMPILE = 400_000 * 640**2


class Engine:
    def __init__(self, trainer: Any, settings: Settings) -> None:
        self.trainer, self.is_fast = trainer, settings.fast
        self.may_compile = settings.fast and "compile" not in settings.explicit and not trainer.args.multi_scale
        self.notices = Notices()
        self.static_step: StaticStep | None = None
        self.is_verified = False
        self.obstacle: str | None = f"quantize={trainer.args.quantize}" if trainer.args.quantize == 8 else None
        self.dtype = (torch.bfloat16 if trainer.args.amp == "bf16" else torch.float16) if trainer.amp else None
        self.stock_dtype = self.dtype

        # `sum_gradients` replaces stock's DDP wrapper.
        if isinstance(trainer.model, torch.nn.parallel.DistributedDataParallel):
            trainer.model = trainer.model.module
            gc.collect()  # the wrapper keeps autograd nodes of the default stream, which a capture cannot use
        self.model = unwrap_model(trainer.model)
        broadcast_tensors([*self.model.state_dict().values(), *trainer.ema.ema.state_dict().values()])
        if self.is_fast:
            self._configure_precision()

    def _configure_precision(self) -> None:
        trainer = self.trainer
        self.dtype = select_autocast_dtype(trainer.device, trainer.args.amp, trainer.amp, trainer.optimizer)
        if trainer.device.type != "cpu":
            self.stock_dtype = self.dtype
            if self.dtype is torch.bfloat16:
                trainer.scaler = torch.amp.GradScaler(enabled=False)
        elif type(trainer.optimizer) in {torch.optim.Adam, torch.optim.AdamW}:
            for group in trainer.optimizer.param_groups:
                group["fused"] = not group["foreach"]

    def select_step(self, planned_sample_count: float) -> None:
        """Called in each epoch, since callbacks may replace the criterion or add hooks."""
        trainer, model = self.trainer, self.model
        if getattr(model, "criterion", None) is None:
            model.criterion = model.init_criterion()
        if has_matcher(model.criterion):
            self.notices.log_once("engine: the model's own criterion, with object scores from its matcher")
            self.static_step = None
        elif obstacle := self.obstacle or find_loss_customization(model):
            self._use_stock_step(obstacle)
        elif not self.static_step or self.static_step.loss.criterion is not model.criterion:
            self.static_step, self.is_verified = self._create_static_step(planned_sample_count), False
        if self.static_step and self.static_step.graphs and has_module_hooks(model):
            self.notices.log_once("CUDA graphs are off, to obey a hook on one of the model's layers")
            self.static_step.graphs = None
        if self.static_step:
            self.static_step.scaler = trainer.scaler

    def _use_stock_step(self, obstacle: str) -> None:
        self.notices.log_once(f"training eagerly with the model's own criterion, because of {obstacle}")
        self.static_step = None

    def _create_static_step(self, planned_sample_count: float) -> StaticStep:
        trainer, device_type = self.trainer, self.trainer.device.type
        filters = (weight for weight in self.model.parameters() if weight.ndim == 4)
        layout = torch.contiguous_format if all(map(torch.Tensor.is_contiguous, filters)) else torch.channels_last
        loss = (ClassLoss if trainer.args.task == "classify" else StaticLoss)(self.model.criterion)
        step = StaticStep(self.model, loss, trainer.scaler, self.dtype, layout, log_warning)
        features = [str(self.dtype or torch.float32), str(layout)]
        if self.is_fast and device_type == "cuda":
            step.enable_graphs()
            features.append("CUDA graphs")
        is_long = device_type == "cuda" and planned_sample_count * trainer.args.imgsz**2 >= MIN_PIXELS_TO_COMPILE
        if trainer.args.compile or (self.may_compile and is_long and not trainer.args.rect):
            step.enable_compilation(trainer.args.compile)
            features.append("compilation")
        self.notices.log_once(f"engine: static loss, {', '.join(features).replace('torch.', '')}")
        return step

    def compute_gradients(self, batch: dict[str, Any]) -> StepResult:
        """`batch` has been preprocessed. The first one with labels checks the static loss against the criterion."""
        trainer = self.trainer
        if self.static_step and not self.is_verified and len(batch["cls"]):
            self.is_verified, self.obstacle = True, self._find_mismatch(self.static_step, batch)
            if self.obstacle:
                self._use_stock_step(self.obstacle)
        eager_step_class = MatchingStep if has_matcher(self.model.criterion) else StockStep
        step = self.static_step or eager_step_class(self.model, trainer.model, trainer.scaler, self.stock_dtype)
        # The classification loss is a mean over the batch, so stock averages it over the accumulated batches.
        return step(batch, 1 / trainer.accumulate if trainer.args.task == "classify" else 1)

    @staticmethod
    def _find_mismatch(step: StaticStep, batch: dict[str, Any]) -> str | None:
        try:
            return None if step.matches_stock(batch) else "a difference between the static loss and that criterion"
        except Exception as error:  # a head of the user's own, or a device that lacks an operator, may raise anything
            return f"an error in the check of the static loss ({type(error).__name__}: {str(error)[:200]})"

    def step_optimizer(self) -> None:
        sum_gradients(self.model)
        with avoid_bfloat16_emulation(self.trainer.optimizer, self.trainer.device, self.is_fast):
            self.trainer.optimizer_step()

    def release_memory(self) -> None:
        """Use no more device memory for a step than stock does."""
        self.obstacle = "too little device memory"
        self._use_stock_step(self.obstacle)

    def close(self) -> None:
        self.static_step = None
