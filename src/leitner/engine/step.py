"""The forward and backward pass of one batch. Gradients accumulate in `.grad`, for stock's `optimizer_step`."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leitner.data.pool import to_device
from leitner.engine.box_loss import Tensors
from leitner.engine.class_loss import ClassLoss
from leitner.engine.graphs import GraphCache
from leitner.engine.precision import use_atomic_kernels
from leitner.engine.static_loss import LossOutput, StaticLoss

MIN_GRAPH_ROWS = 128  # a graph's target count is a power of two, at least this
REPLAY_TOLERANCE = 0.05  # relative, of the loss; it allows for half precision, compilation and dropout
OUT_OF_MEMORY_MESSAGES = (
    "out of memory",
    "cublas_status_alloc_failed",
    "cudnn_status_internal_error",
    "unable to find an engine",
)


def is_out_of_memory(error: BaseException) -> bool:
    return any(message in str(error).lower() for message in OUT_OF_MEMORY_MESSAGES)


@dataclass(frozen=True)
class StepResult:
    loss: Tensor
    items: Tensors
    object_scores: Tensor | None = None
    false_positive_scores: Tensor | None = None


class StockStep:
    """Calls the model on the batch as stock does, so any criterion works. `network` is the model, possibly compiled."""

    def __init__(self, model: Any, network: Any, scaler: torch.amp.GradScaler, dtype: torch.dtype | None) -> None:
        self.model, self.network, self.scaler, self.dtype = model, network, scaler, dtype

    def __call__(self, batch: dict[str, Any], loss_scale: float = 1.0) -> StepResult:
        with torch.autocast(batch["img"].device.type, self.dtype, enabled=self.dtype is not None):
            is_compiled = self.network is not self.model
            loss, items = self.model.loss(batch, self.network(batch["img"])) if is_compiled else self.model(batch)
        self.scaler.scale(loss.sum() * loss_scale).backward()
        return StepResult(loss.detach().sum(), items)


class StaticStep:
    """The step with the static loss, which also yields object scores. On CUDA it replays as a graph.

    Args:
        memory_format: That of the model's weights.
        warn: Receives a message when compilation or graph capture is given up.
    """

    def __init__(
        self,
        model: nn.Module,
        loss: StaticLoss | ClassLoss,
        scaler: torch.amp.GradScaler,
        dtype: torch.dtype | None,
        memory_format: torch.memory_format,
        warn: Callable[[str], None],
    ) -> None:
        self.model, self.loss, self.scaler, self.dtype = model, loss, scaler, dtype
        self.memory_format, self.warn = memory_format, warn
        self.modules, self.parameters = list(model.modules()), list(model.parameters())
        self.graphs: GraphCache[LossOutput] | None = None
        self.gradients: dict[Tensor, Tensor] = {}
        self.model_modes: list[bool] = []
        self.is_replay_verified = False
        self.compiled_network: Callable[[Tensor], Any] | None = None
        self.compiled_shape: torch.Size | None = None

    def enable_graphs(self) -> None:
        self.graphs = GraphCache(self.compute_gradients)

    def enable_compilation(self, mode: Any) -> None:
        """Compile for the first input shape. Other shapes, such as that of a last short batch, run uncompiled."""
        # The step is one graph already, so the modes that add graphs of their own map to those that do not.
        mode = "max-autotune-no-cudagraphs" if str(mode).startswith("max-autotune") else "default"
        self.compiled_network = torch.compile(self.model, mode=mode, dynamic=False)

    def matches_stock(self, batch: dict[str, Any]) -> bool:
        """Compare with the stock criterion on `batch`."""
        return self.loss.matches_stock(self._predict_with_copy(batch["img"]), batch)

    def _predict_with_copy(self, images: Tensor) -> Any:
        """An eager forward pass that leaves the batch-norm statistics unchanged."""
        with torch.no_grad(), self._autocast(images):
            return deepcopy(self.model)(images.contiguous(memory_format=self.memory_format))

    def __call__(self, batch: dict[str, Any], loss_scale: float = 1.0) -> StepResult:
        """`loss_scale` applies to the gradients, and not to the reported loss."""
        target_count = len(batch["cls"])
        row_count = max(1 << (target_count - 1).bit_length(), MIN_GRAPH_ROWS) if self.graphs else target_count + 1
        with use_atomic_kernels():
            inputs = self.loss.prepare_labels(batch, row_count) | {"img": batch["img"]}
            if loss_scale != 1:
                inputs["loss_scale"] = to_device(np.float32([loss_scale]), batch["img"].device)
            loss, items, object_scores, false_positive_scores = (tensor.clone() for tensor in self._run(inputs))
        named_items = dict(zip(self.loss.loss_names, items, strict=True))
        return StepResult(loss, named_items, object_scores[:target_count], false_positive_scores)

    def _run(self, inputs: Tensors) -> LossOutput:
        try:
            return self._replay(self.graphs, inputs) if self.graphs else self.compute_gradients(inputs)
        except RuntimeError as error:
            if is_out_of_memory(error) or not (self.graphs or self.compiled_network):
                raise
            reason = str(error).partition("\n")[0]
        if self.compiled_network:
            self.warn(f"torch.compile is off, because the compiled step failed: {reason}")
            self.compiled_network = None
        else:
            self.warn(f"CUDA graphs are off, because the graph failed: {reason}")
            self.graphs = None
        return self._run(inputs)

    def _replay(self, graphs: GraphCache[LossOutput], inputs: Tensors) -> LossOutput:
        """A graph holds the addresses of the gradients, and the train or eval mode of each layer."""
        modes = [module.training for module in self.modules] + [weight.requires_grad for weight in self.parameters]
        if modes != self.model_modes:
            graphs.clear()
            self.model_modes, previous = modes, self.gradients
            trainable = (weight for weight in self.parameters if weight.requires_grad)
            self.gradients = {w: previous[w] if w in previous else torch.zeros_like(w) for w in trainable}
        if reset := [weight for weight, gradient in self.gradients.items() if weight.grad is not gradient]:
            torch._foreach_zero_([self.gradients[weight] for weight in reset])
            for weight in reset:
                weight.grad = self.gradients[weight]
        output = graphs(inputs)
        if graphs.graphs and not self.is_replay_verified:
            self.is_replay_verified = True
            with torch.no_grad():
                expected = self.loss(self._predict_with_copy(inputs["img"]), inputs).loss
            if not torch.isclose(output.loss, expected, rtol=REPLAY_TOLERANCE, equal_nan=True):
                self.model.zero_grad()
                raise RuntimeError(
                    f"its first replay gave a loss of {output.loss:.4g}, and an eager pass {expected:.4g}"
                )
        return output

    def _autocast(self, images: Tensor) -> torch.autocast:
        device_type = "cpu" if self.dtype is None else images.device.type
        return torch.autocast(device_type, self.dtype, enabled=self.dtype is not None, cache_enabled=False)

    def compute_gradients(self, inputs: Tensors) -> LossOutput:
        images = inputs["img"].contiguous(memory_format=self.memory_format)
        self.compiled_shape = self.compiled_shape or images.shape
        network = self.compiled_network if self.compiled_network and images.shape == self.compiled_shape else self.model
        with self._autocast(images):
            predictions = network(images)
        output = self.loss(predictions, inputs)
        self.scaler.scale(output.loss * inputs.get("loss_scale", 1)).backward()
        return output._replace(loss=output.loss.detach())
