"""The classification loss, behind the interface of `StaticLoss`."""

from typing import Any

import torch
from torch import Tensor

from leitner.engine.box_loss import Tensors
from leitner.engine.static_loss import LossOutput


class ClassLoss:
    """Calls stock's `criterion`, which has static shapes already. An image's score is the probability of its class."""

    loss_names = ("loss",)

    def __init__(self, criterion: Any) -> None:
        self.criterion = criterion

    def prepare_labels(self, batch: dict[str, Any], row_count: int) -> Tensors:
        return {"cls": batch["cls"]}

    def __call__(self, predictions: Tensor, labels: Tensors) -> LossOutput:
        logits, classes = predictions.float(), labels["cls"][:, None]
        loss = self.criterion(logits, labels)[0]
        probabilities = logits.detach().softmax(1)
        best_others = probabilities.scatter(1, classes, 0).amax(1)
        return LossOutput(loss, loss.detach()[None], probabilities.gather(1, classes)[:, 0], best_others)

    def matches_stock(self, predictions: Tensor, batch: dict[str, Any]) -> bool:
        """False for soft labels, as from a user's mixup, and for a criterion that logs other terms."""
        is_index = batch["cls"].dtype is torch.int64 and batch["cls"].ndim == 1
        return is_index and tuple(self.criterion(predictions.float(), batch)[1]) == self.loss_names
