"""The loss of one detection head with static shapes: upright and oriented boxes."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from ultralytics.utils.ops import xywh2xyxy
from ultralytics.utils.tal import make_anchors

from leitner.engine.assignment import Assignment, assign_targets, reduce_per_target
from leitner.engine.internals import compute_ious_and_distances

Tensors = dict[str, Tensor]
MIN_ORIENTED_SIDE = 2  # pixels; stock's oriented loss ignores thinner boxes
# Below this, a negative's gradient is under 1e-8 and is dropped. Normalized updates would follow it until it is a
# subnormal number, with which a CPU's backward pass takes three times as long.
MIN_NEGATIVE_LOGIT = -20.0
ANGLE_ASPECT_WIDTH = 3.0  # the angle term fades for elongated boxes, as a Gaussian in the log aspect ratio


@dataclass(frozen=True)
class AnchorGrid:
    points: Tensor  # (anchor count, 2), in units of each anchor's stride
    strides: Tensor  # (anchor count, 1)
    image_size: Tensor  # width, height


@dataclass(frozen=True)
class HeadInputs:
    """One head's predictions, and the batch's labels as a flat list in which a box of zeros is padding."""

    predictions: dict[str, Any]
    labels: Tensors
    grid: AnchorGrid
    samples: Tensor
    boxes: Tensor  # in pixels: corners, or center, size and angle
    is_valid: Tensor

    def gather(self, name: str, anchors: Tensor) -> Tensor:
        """The predictions `name` at each target's `anchors`, as float32 (target count, k, channels)."""
        return self.predictions[name].mT[self.samples[:, None], anchors].float()


@dataclass(frozen=True)
class HeadResult:
    terms: Tensor  # in the order of the criterion's `loss_names`, without gains
    object_scores: Tensor  # per target, the best score for its class among its anchors
    false_positive_scores: Tensor  # per sample, the best score among the anchors outside all targets


class BoxLoss:
    """Equals `criterion`, a stock `v8DetectionLoss`, whose settings and geometric functions it uses."""

    def __init__(self, criterion: Any) -> None:
        self.criterion, self.assigner = criterion, criterion.assigner
        self.grids: dict[tuple[int, ...], AnchorGrid] = {}

    def __call__(self, predictions: dict[str, Any], labels: Tensors) -> HeadResult:
        grid, samples = self._get_grid(predictions["feats"]), labels["batch_idx"].long()
        inputs = HeadInputs(predictions, labels, grid, samples, *self.read_boxes(labels["bboxes"], grid))
        logits, classes = predictions["scores"].float(), labels["cls"].long().view(-1)
        with torch.no_grad():
            scores = logits[samples, classes].sigmoid()
            assignment, is_inside = self._assign(inputs, scores)
            positive_scores = scores[assignment.targets, assignment.anchors] * assignment.is_positive
            is_covered = torch.zeros_like(logits[:, 0]).index_add_(0, samples, is_inside.float()) > 0
            false_positive_scores = (logits.amax(1).sigmoid() * ~is_covered).amax(1)

        # Binary cross-entropy is softplus(x) - x * y, and y is 0 outside the positive entries.
        entry_classes = classes[assignment.targets]
        entry_losses = logits[samples[:, None], entry_classes, assignment.anchors] * assignment.weights
        class_losses = F.softplus(logits.clamp(min=MIN_NEGATIVE_LOGIT)).sum((0, 2))
        if (class_weights := self.criterion.class_weights) is not None:
            class_losses = class_losses * class_weights.view(-1)
            entry_losses = entry_losses * class_weights.view(-1)[entry_classes]
        total_weight = assignment.weights.sum().clamp(min=1)
        weighted_terms = self.compute_box_terms(inputs, assignment)
        terms = {name: (term.view(-1) * assignment.weights.view(-1)).sum() for name, term in weighted_terms.items()}
        terms["cls_loss"] = class_losses.sum() - entry_losses.sum()
        terms = {name: term / total_weight for name, term in terms.items()} | self.compute_task_terms(
            inputs, assignment
        )
        return HeadResult(
            torch.stack([terms[name] for name in self.criterion.loss_names]),
            reduce_per_target(positive_scores, assignment.targets),
            false_positive_scores,
        )

    def _get_grid(self, features: list[Tensor]) -> AnchorGrid:
        """Cached, because creating it copies from the host."""
        if (shape := tuple(features[0].shape[2:])) not in self.grids:
            points, strides = make_anchors([level[:0].float() for level in features], self.assigner.stride, 0.5)
            self.grids[shape] = AnchorGrid(points, strides, points.new_tensor(shape[::-1]) * self.assigner.stride[0])
        return self.grids[shape]

    def _assign(self, inputs: HeadInputs, scores: Tensor) -> tuple[Assignment, Tensor]:
        assigner, grid = self.assigner, inputs.grid
        assigner.anc_strides, is_valid = grid.strides.view(-1), inputs.is_valid[:, None]
        is_inside = assigner.select_candidates_in_gts(grid.points * grid.strides, inputs.boxes[None], is_valid[None])
        is_inside = is_inside[0] & is_valid
        outputs = {name: inputs.predictions[name].mT.float() for name in self.box_outputs}
        predicted_boxes = self.criterion.bbox_decode(grid.points, *(x.contiguous() for x in outputs.values()))
        predicted_boxes[..., :4] *= grid.strides
        overlaps = assigner.iou_calculation(inputs.boxes[:, None], predicted_boxes[inputs.samples])
        overlaps = self.refine_overlaps(inputs, torch.where(is_inside, overlaps, 0), is_inside, scores, predicted_boxes)
        metrics, is_one_to_one = self.get_alignment(scores, overlaps), assigner.topk2 != assigner.topk
        topk, sample_count = min(assigner.topk, metrics.shape[1]), len(predicted_boxes)
        arguments = inputs.samples, inputs.is_valid, sample_count, topk, is_one_to_one
        return assign_targets(metrics, overlaps, is_inside, *arguments), is_inside

    @property
    def box_outputs(self) -> tuple[str, ...]:
        """The predictions that `bbox_decode` takes."""
        return ("boxes",)

    def get_alignment(self, scores: Tensor, overlaps: Tensor) -> Tensor:
        return scores.pow(self.assigner.alpha) * overlaps.pow(self.assigner.beta)

    def read_boxes(self, boxes: Tensor, grid: AnchorGrid) -> tuple[Tensor, Tensor]:
        """The boxes in pixels, and which are not padding."""
        corners = xywh2xyxy(boxes * grid.image_size.repeat(2))
        is_valid = corners.sum(1) > 0
        return torch.where(is_valid[:, None], corners, torch.arange(4.0, device=boxes.device)), is_valid

    def refine_overlaps(
        self, inputs: HeadInputs, overlaps: Tensor, is_inside: Tensor, scores: Tensor, predicted_boxes: Tensor
    ) -> Tensor:
        """A hook for the tasks whose assigner also compares masks or keypoints."""
        return overlaps

    def decode_entries(self, inputs: HeadInputs, assignment: Assignment) -> tuple[Tensor, Tensor]:
        """The predicted and the target box of each entry, flattened, in units of the anchor's stride."""
        anchors, targets = assignment.anchors.view(-1), inputs.boxes[assignment.targets.view(-1)]
        outputs = (inputs.gather(name, assignment.anchors).flatten(0, 1)[None] for name in self.box_outputs)
        predicted = self.criterion.bbox_decode(inputs.grid.points[anchors], *outputs)[0]
        return predicted, torch.cat([targets[:, :4] / inputs.grid.strides[anchors], targets[:, 4:]], 1)

    def compute_box_terms(self, inputs: HeadInputs, assignment: Assignment) -> Tensors:
        """The per-entry terms that are weighted by the classification target."""
        grid, anchors, stock_loss = inputs.grid, assignment.anchors.view(-1), self.criterion.bbox_loss
        boxes = self.decode_entries(inputs, assignment)
        ious, distances = compute_ious_and_distances(stock_loss, *boxes, grid.points[anchors])
        outputs = inputs.gather("boxes", assignment.anchors).flatten(0, 1)
        if stock_loss.dfl_loss:
            bins = outputs.reshape(-1, stock_loss.dfl_loss.reg_max)
            return {"box_loss": 1 - ious, "dfl_loss": stock_loss.dfl_loss(bins, distances)}
        errors = (outputs - distances).abs() * grid.strides[anchors] / grid.image_size.repeat(2)
        return {"box_loss": 1 - ious, "l1_loss": errors.mean(1)}

    def compute_task_terms(self, inputs: HeadInputs, assignment: Assignment) -> Tensors:
        """A hook for further terms, as scalars."""
        return {}


class OrientedBoxLoss(BoxLoss):
    @property
    def box_outputs(self) -> tuple[str, ...]:
        return "boxes", "angle"

    def read_boxes(self, boxes: Tensor, grid: AnchorGrid) -> tuple[Tensor, Tensor]:
        boxes = torch.cat([boxes[:, :4] * grid.image_size.repeat(2), boxes[:, 4:]], 1)
        is_valid = (boxes[:, 2:4] >= MIN_ORIENTED_SIDE).all(1)
        return torch.where(is_valid[:, None], boxes, 1.0), is_valid

    def compute_box_terms(self, inputs: HeadInputs, assignment: Assignment) -> Tensors:
        targets = inputs.boxes[assignment.targets]
        errors = inputs.gather("angle", assignment.anchors)[..., 0] - targets[..., 4]
        aspect_weights = torch.exp(-((targets[..., 2] / targets[..., 3]).log() / ANGLE_ASPECT_WIDTH).square())
        angle_losses = aspect_weights * torch.sin(2 * torch.remainder(errors, math.pi)).square()
        return super().compute_box_terms(inputs, assignment) | {"angle_loss": angle_losses}
