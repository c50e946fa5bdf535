"""The loss of one pose head with static shapes."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from leitner.detection.overlap import BODY_SHARE_OF_BOX
from leitner.engine.assignment import EPSILON, Assignment
from leitner.engine.box_loss import BoxLoss, HeadInputs, Tensors

MAX_NORMALIZED_ERROR = 100


def _read_keypoints(inputs: HeadInputs) -> tuple[Tensor, Tensor]:
    """Each target's keypoints in pixels, and which of them are labelled."""
    keypoints = inputs.labels["keypoints"]
    is_labelled = keypoints[..., 2] != 0 if keypoints.shape[2] > 2 else keypoints[..., 0].isfinite()
    return keypoints[..., :2] * inputs.grid.image_size, is_labelled


def _get_areas(inputs: HeadInputs) -> Tensor:
    return (inputs.boxes[:, 2] - inputs.boxes[:, 0]) * (inputs.boxes[:, 3] - inputs.boxes[:, 1])


class PoseLoss(BoxLoss):
    def get_similarities(self, squared_distances: Tensor, areas: Tensor, sigmas: Tensor) -> Tensor:
        return torch.exp(-squared_distances / (8 * sigmas.square() * (areas + EPSILON)))

    def compute_task_terms(self, inputs: HeadInputs, assignment: Assignment) -> Tensors:
        criterion, anchors, targets = self.criterion, assignment.anchors.view(-1), assignment.targets.view(-1)
        strides, is_positive = inputs.grid.strides[anchors], assignment.is_positive.view(-1, 1)
        outputs = inputs.gather("kpts", assignment.anchors).reshape(1, -1, *criterion.kpt_shape)
        predicted = criterion.kpts_decode(inputs.grid.points[anchors], outputs)[0]
        points, is_labelled = (column[targets] for column in _read_keypoints(inputs))
        is_labelled, positive_count = is_labelled & is_positive, is_positive.sum().clamp(min=1)
        errors = predicted[..., :2] - points / strides[..., None]

        areas = _get_areas(inputs)[targets, None] / strides.square()
        similarities = self.get_similarities(errors.square().sum(2), areas, criterion.keypoint_loss.sigmas.float())
        entry_losses = ((1 - similarities) * is_labelled).sum(1) / is_labelled.sum(1).clamp(min=1)
        terms = {"pose_loss": entry_losses.sum() / positive_count, "kobj_loss": errors.new_zeros(())}
        if predicted.shape[2] > 2:
            losses = F.binary_cross_entropy_with_logits(predicted[..., 2], is_labelled.float(), reduction="none")
            terms["kobj_loss"] = (losses * is_positive).mean(1).sum() / positive_count
        if criterion.rle_loss:
            sigma_logits = inputs.gather("kpts_sigma", assignment.anchors).reshape(errors.shape)
            terms["rle_loss"] = self._compute_likelihood_term(errors, sigma_logits, is_labelled)
        return terms

    def _compute_likelihood_term(self, errors: Tensor, sigma_logits: Tensor, is_labelled: Tensor) -> Tensor:
        """Residual log-likelihood estimation, averaged over the labelled keypoints."""
        sigmas = sigma_logits.sigmoid().clamp(min=torch.finfo(torch.float32).tiny)
        normalized = (errors * is_labelled[..., None] / (sigmas + EPSILON)).clamp(
            -MAX_NORMALIZED_ERROR, MAX_NORMALIZED_ERROR
        )
        log_densities = self.criterion.flow_model.log_prob(normalized.view(-1, 2)).view(*is_labelled.shape, 1)
        losses = (2 * sigmas.log() + math.log(2) + normalized.abs() - log_densities).sum(2)
        return (losses * self.criterion.target_weights.float() * is_labelled).sum() / is_labelled.sum().clamp(min=1)


class KeypointAlignedPoseLoss(PoseLoss):
    """YOLO26's, whose assigner ranks anchors by keypoint similarity."""

    def refine_overlaps(
        self, inputs: HeadInputs, overlaps: Tensor, is_inside: Tensor, scores: Tensor, predicted_boxes: Tensor
    ) -> Tensor:
        grid, outputs = inputs.grid, inputs.predictions["kpts"].mT.unflatten(2, self.criterion.kpt_shape)
        predicted = self.criterion.kpts_decode(grid.points, outputs)[..., :2] * grid.strides[:, None]
        points, is_labelled = _read_keypoints(inputs)
        areas, totals = _get_areas(inputs)[:, None] * BODY_SHARE_OF_BOX, torch.zeros_like(overlaps)
        for index, sigma in enumerate(self.assigner.sigmas.float()):  # one keypoint at a time bounds the memory
            squared_distances = (predicted[:, :, index][inputs.samples] - points[:, index, None]).square().sum(2)
            totals += self.get_similarities(squared_distances, areas, sigma) * is_labelled[:, index, None]
        counts = is_labelled.sum(1, keepdim=True)
        return torch.where(is_inside & (counts > 0), totals / counts.clamp(min=1), overlaps)
