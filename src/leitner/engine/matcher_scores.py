"""Object scores for RT-DETR, from the Hungarian matching of its own loss."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from ultralytics.models.utils.ops import HungarianMatcher
from ultralytics.utils.metrics import bbox_iou

from leitner.engine.step import StepResult, StockStep

MIN_MATCH_IOU = 0.5  # below it, a matched query has not found its object


def has_matcher(criterion: Any) -> bool:
    return type(getattr(criterion, "matcher", None)) is HungarianMatcher


@torch.no_grad()
def compute_match_scores(arguments: tuple[Any, ...], matches: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """From one call of the matcher, for the last decoder layer: each object's score, and each sample's best other."""
    boxes, logits, target_boxes, classes, target_counts = arguments
    sample_count, device = len(target_counts), logits.device
    boxes, logits = (tensor.flatten(0, -3)[-sample_count:].float() for tensor in (boxes, logits))
    matches = matches[-sample_count:]
    samples = torch.cat([torch.full_like(queries, sample) for sample, (queries, _) in enumerate(matches)]).to(device)
    queries, targets = (torch.cat(column).to(device) for column in zip(*matches, strict=True))
    is_found = bbox_iou(boxes[samples, queries], target_boxes[targets]).view(-1) >= MIN_MATCH_IOU
    object_scores = logits.new_zeros(len(classes))
    object_scores[targets] = logits[samples, queries, classes[targets]].sigmoid() * is_found
    query_scores = logits.amax(2).sigmoid()
    query_scores[samples, queries] = 0
    return object_scores, query_scores.amax(1)


class MatchingStep(StockStep):
    """The model's criterion must satisfy `has_matcher`. It matches on the host, so no graph can hold this step."""

    def __call__(self, batch: dict[str, Any], loss_scale: float = 1.0) -> StepResult:
        scores = []
        with self.model.criterion.matcher.register_forward_hook(
            lambda _, arguments, matches: scores.append(compute_match_scores(arguments, matches))
        ):
            result = super().__call__(batch, loss_scale)
        return replace(result, object_scores=scores[0][0], false_positive_scores=scores[0][1]) if scores else result
