"""The loss of one segmentation head with static shapes."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from leitner.engine.assignment import EPSILON, Assignment
from leitner.engine.box_loss import BoxLoss, HeadInputs, Tensors

CHUNK_ELEMENTS = 2**26  # of the prototypes that are gathered for one chunk of targets
MASK_CANDIDATES_PER_TOPK = 3


def _get_prototypes(inputs: HeadInputs) -> Tensor:
    prototypes = inputs.predictions["proto"]
    return (prototypes[0] if isinstance(prototypes, tuple) else prototypes).float()


def _split_targets(inputs: HeadInputs, prototypes: Tensor) -> list[slice]:
    chunk_size = max(CHUNK_ELEMENTS // prototypes[0].numel(), 1)
    return [slice(start, start + chunk_size) for start in range(0, len(inputs.samples), chunk_size)]


def _predict_masks(prototypes: Tensor, samples: Tensor, coefficients: Tensor) -> Tensor:
    """Logits (target count, k, height, width) from `coefficients` (target count, k, prototype count)."""
    return (coefficients @ prototypes.flatten(2).index_select(0, samples)).unflatten(2, prototypes.shape[2:])


def _is_in_box(boxes: Tensor, image_size: Tensor, height: int, width: int) -> Tensor:
    """For `boxes` (..., 4) in pixels, which mask cells have their center inside, as (..., height, width)."""
    x1, y1, x2, y2 = (boxes / image_size.repeat(2))[..., None, None].unbind(-3)
    x = torch.arange(0.5, width, device=boxes.device)
    y = torch.arange(0.5, height, device=boxes.device)[:, None]
    return ((x >= x1 * width) & (x < x2 * width)) & ((y >= y1 * height) & (y < y2 * height))


class MaskLoss(BoxLoss):
    def get_target_masks(self, inputs: HeadInputs, masks: Tensor, targets: Tensor) -> Tensor:
        """The boolean mask of each of `targets`, from either of stock's layouts of `masks`."""
        if not self.criterion.overlap:
            return masks[targets] > 0
        samples = inputs.samples[targets]
        return masks[samples] == (targets - torch.searchsorted(inputs.samples, samples) + 1)[..., None, None]

    def compute_task_terms(self, inputs: HeadInputs, assignment: Assignment) -> Tensors:
        prototypes, mask_size = _get_prototypes(inputs), inputs.labels["masks"].shape[1:]
        if prototypes.shape[2:] != mask_size:
            prototypes = F.interpolate(prototypes, mask_size, mode="bilinear")
        coefficients = inputs.gather("mask_coefficient", assignment.anchors)
        chunks = _split_targets(inputs, prototypes)
        # Recomputing each chunk in the backward pass bounds the memory, whatever the target count.
        compute = partial(self._sum_mask_losses, inputs, assignment)
        if len(chunks) > 1:
            compute = partial(checkpoint, compute, use_reentrant=False, preserve_rng_state=False)
        total = torch.stack([compute(chunk, prototypes, coefficients) for chunk in chunks]).sum()
        positive_count = assignment.is_positive.sum()
        semantic_loss = self._compute_semantic_term(inputs) * (positive_count > 0)
        return {"seg_loss": total / positive_count.clamp(min=1), "sem_loss": semantic_loss}

    def _sum_mask_losses(
        self, inputs: HeadInputs, assignment: Assignment, chunk: slice, prototypes: Tensor, coefficients: Tensor
    ) -> Tensor:
        logits = _predict_masks(prototypes, inputs.samples[chunk], coefficients[chunk])
        targets, image_size = assignment.targets[chunk], inputs.grid.image_size
        masks, boxes = self.get_target_masks(inputs, inputs.labels["masks"], targets), inputs.boxes[targets]
        losses = F.binary_cross_entropy_with_logits(logits, masks.float(), reduction="none")
        losses = (losses * _is_in_box(boxes, image_size, *logits.shape[2:])).mean((2, 3))
        widths, heights = ((boxes[..., 2:] - boxes[..., :2]) / image_size).unbind(2)
        return (losses * assignment.is_positive[chunk] / (widths * heights).clamp(min=EPSILON)).sum()

    def _compute_semantic_term(self, inputs: HeadInputs) -> Tensor:
        if not isinstance(inputs.predictions["proto"], tuple):
            return inputs.boxes.new_zeros(())
        logits = inputs.predictions["proto"][1].float()
        classes, masks = (
            F.interpolate(inputs.labels[name][:, None].float(), logits.shape[2:]) for name in ("sem_masks", "masks")
        )
        if not self.criterion.overlap:
            masks = torch.zeros_like(classes).index_add_(0, inputs.samples, masks)
        expected = torch.zeros_like(logits).scatter_(1, classes.long(), (masks > 0).float())
        return self.criterion.bcedice_loss(logits, expected)


class MaskAlignedMaskLoss(MaskLoss):
    """YOLO26's, whose assigner averages the box overlap with the mask IoU of each target's best anchors."""

    def refine_overlaps(
        self, inputs: HeadInputs, overlaps: Tensor, is_inside: Tensor, scores: Tensor, predicted_boxes: Tensor
    ) -> Tensor:
        prototypes, mask_ious = _get_prototypes(inputs), torch.zeros_like(overlaps)
        masks = F.interpolate(inputs.labels["masks"][None].float(), prototypes.shape[2:])[0]
        candidate_count = min(MASK_CANDIDATES_PER_TOPK * self.assigner.topk, overlaps.shape[1])
        anchors = ((self.get_alignment(scores, overlaps) + EPSILON) * is_inside).topk(candidate_count).indices
        coefficients, boxes = (
            inputs.gather("mask_coefficient", anchors),
            predicted_boxes[inputs.samples[:, None], anchors],
        )
        rows = torch.arange(len(anchors), device=anchors.device)
        for chunk in _split_targets(inputs, prototypes):
            predicted = _predict_masks(prototypes, inputs.samples[chunk], coefficients[chunk]) > 0
            predicted &= _is_in_box(boxes[chunk], inputs.grid.image_size, *prototypes.shape[2:])
            expected = self.get_target_masks(inputs, masks, rows[chunk])[:, None]
            ious = (predicted & expected).sum((2, 3)) / (predicted | expected).sum((2, 3)).clamp(min=1)
            mask_ious[chunk].scatter_(1, anchors[chunk], ious)
        return (overlaps + mask_ious * is_inside) / 2
