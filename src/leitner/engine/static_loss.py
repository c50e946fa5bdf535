"""A model's whole loss with static shapes and no host synchronization, for one head or YOLO26's two."""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from ultralytics.utils import loss as stock_losses

from leitner.data.pool import to_device
from leitner.engine.box_loss import BoxLoss, OrientedBoxLoss, Tensors
from leitner.engine.mask_loss import MaskAlignedMaskLoss, MaskLoss
from leitner.engine.pose_loss import KeypointAlignedPoseLoss, PoseLoss

HEAD_LOSSES: dict[type, type[BoxLoss]] = {
    stock_losses.v8DetectionLoss: BoxLoss,
    stock_losses.v8OBBLoss: OrientedBoxLoss,
    stock_losses.v8SegmentationLoss: MaskLoss,
    stock_losses.SegmentLoss26: MaskAlignedMaskLoss,
    stock_losses.v8PoseLoss: PoseLoss,
    stock_losses.PoseLoss26: KeypointAlignedPoseLoss,
}
# The argument that holds a term's gain, where it is not the term's name without "_loss".
GAIN_ARGUMENTS = {"seg_loss": "box", "sem_loss": "box", "l1_loss": "dfl"}
LOSS_TOLERANCE, GRADIENT_TOLERANCE = 0.002, 0.02  # relative; ties between anchors may be broken differently


class LossOutput(NamedTuple):
    loss: Tensor
    items: Tensor  # the logged terms
    object_scores: Tensor
    false_positive_scores: Tensor


def get_head_criteria(criterion: Any) -> list[Any]:
    return [criterion.one2many, criterion.one2one] if type(criterion) is stock_losses.E2ELoss else [criterion]


def has_static_equivalent(criterion: Any) -> bool:
    heads = get_head_criteria(criterion)
    return all(type(head) in HEAD_LOSSES and head.assigner.topk2 in {1, head.assigner.topk} for head in heads)


class StaticLoss:
    """Equals stock's `criterion`, for which `has_static_equivalent` holds."""

    def __init__(self, criterion: Any) -> None:
        self.criterion = criterion
        self.heads = [HEAD_LOSSES[type(head)](head) for head in get_head_criteria(criterion)]
        self.loss_names: tuple[str, ...] = self.heads[0].criterion.loss_names

    def prepare_labels(self, batch: dict[str, Any], row_count: int) -> Tensors:
        """The labels of a preprocessed stock `batch`, padded to `row_count` objects, with the current loss weights."""
        head, device = self.heads[0].criterion, batch["img"].device
        padding = row_count - len(batch["cls"])
        is_segment = isinstance(self.heads[0], MaskLoss)
        per_object = ["cls", "bboxes"] + ["keypoints"] * isinstance(self.heads[0], PoseLoss)
        per_object += ["masks"] * (is_segment and not head.overlap)
        labels = {name: batch[name] for name in ("masks", "sem_masks") if is_segment}
        labels |= {name: F.pad(batch[name], [0, 0] * (batch[name].ndim - 1) + [0, padding]) for name in per_object}
        labels["batch_idx"] = F.pad(batch["batch_idx"], [0, padding], value=len(batch["img"]) - 1)
        gains = [getattr(head.hyp, GAIN_ARGUMENTS.get(name, name.removesuffix("_loss"))) for name in self.loss_names]
        head_weights = [self.criterion.o2m, self.criterion.o2o] if len(self.heads) > 1 else [1]
        labels["weights"] = to_device(np.array(head_weights + gains, np.float32), device)
        return labels

    def __call__(self, predictions: dict[str, Any], labels: Tensors) -> LossOutput:
        outputs = [predictions["one2many"], predictions["one2one"]] if len(self.heads) > 1 else [predictions]
        results = [head(output, labels) for head, output in zip(self.heads, outputs, strict=True)]
        head_weights, gains = labels["weights"].tensor_split([len(self.heads)])
        terms = torch.stack([result.terms for result in results]) * gains
        loss = (terms.sum(1) * head_weights).sum() * len(outputs[0]["scores"])
        return LossOutput(loss, terms[-1].detach(), results[0].object_scores, results[0].false_positive_scores)

    def matches_stock(self, predictions: dict[str, Any], batch: dict[str, Any]) -> bool:
        """Whether the loss, and its gradient at `predictions`, equal those of the stock criterion on `batch`."""
        predictions = tree_map_only(Tensor, lambda tensor: tensor.detach().float().requires_grad_(), predictions)
        leaves = tree_leaves(predictions)
        expected = self.criterion(predictions, batch)[0].sum()
        actual = self(predictions, self.prepare_labels(batch, len(batch["cls"]) + 1)).loss
        expected_gradient, actual_gradient = (
            torch.cat([part.flatten() for part in torch.autograd.grad(loss, leaves, materialize_grads=True)])
            for loss in (expected, actual)
        )
        gradient_error = (actual_gradient - expected_gradient).norm() / expected_gradient.norm()
        return bool(torch.isclose(actual, expected, rtol=LOSS_TOLERANCE) & (gradient_error <= GRADIENT_TOLERANCE))
