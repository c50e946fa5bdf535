"""Task-aligned assignment with static shapes.

Stock pads each sample to the largest object count of the batch, and selects anchors with `nonzero`. Here the targets of
a batch are one flat list of N rows, and the result is a table of N x k entries with a mask, so that no shape depends on
the data and one crowded sample does not multiply the cost of the others.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

EPSILON = 1e-9


@dataclass(frozen=True)
class Assignment:
    """Entry (i, j) is an anchor of the sample of target i. Each positive anchor has exactly one positive entry."""

    anchors: Tensor
    targets: Tensor  # the target that the anchor regresses; it differs from i where targets competed for the anchor
    is_positive: Tensor
    weights: Tensor  # the classification target; 0 where the entry is not positive


def reduce_per_target(values: Tensor, targets: Tensor, reduction: str = "amax") -> Tensor:
    """Reduce the entries' `values` by their target; 0 for a target without entries."""
    initial = values.new_zeros(len(targets))
    return initial.scatter_reduce(0, targets.flatten(), values.flatten(), reduction, include_self=False)


def assign_targets(
    metrics: Tensor,
    overlaps: Tensor,
    is_inside: Tensor,
    samples: Tensor,
    is_valid: Tensor,
    sample_count: int,
    topk: int,
    is_one_to_one: bool,
) -> Assignment:
    """Give each target its `topk` anchors by `metrics`. An anchor with several targets goes to the highest overlap.

    Args:
        metrics: Alignment of each target with each anchor of its sample, (N, anchor count); 0 outside `is_inside`.
        overlaps: Likewise, the overlap.
        samples: The sample of each target.
        is_valid: False for padding.
        is_one_to_one: Keep only the best anchor of each target.
    """
    target_count, anchor_count = metrics.shape
    rows = torch.arange(target_count, device=metrics.device)[:, None]
    anchors = metrics.topk(topk).indices
    is_candidate = is_inside.gather(1, anchors)
    cells = samples[:, None] * anchor_count + anchors

    def reduce_per_anchor(values: Tensor, reduction: str) -> Tensor:
        table = values.new_zeros(sample_count * anchor_count)
        return table.scatter_reduce_(0, cells.flatten(), values.flatten(), reduction, include_self=False)[cells]

    first_claimants = reduce_per_anchor(torch.where(is_candidate, rows, target_count), "amin")
    is_contested = reduce_per_anchor(is_candidate.long(), "sum") > 1
    is_positive = is_candidate & (first_claimants == rows)

    by_sample = samples[:, None].expand(-1, anchor_count)
    best_overlaps = overlaps.new_zeros(sample_count, anchor_count).scatter_reduce_(0, by_sample, overlaps, "amax")
    last_row = target_count - 1
    best_rows = torch.where((overlaps == best_overlaps[samples]) & is_valid[:, None], rows, last_row)
    best_rows = rows.new_full((sample_count, anchor_count), last_row).scatter_reduce_(0, by_sample, best_rows, "amin")
    targets = torch.where(is_contested, best_rows.view(-1)[cells], rows)

    entry_metrics = metrics[targets, anchors] * is_positive
    best_metrics = reduce_per_target(entry_metrics, targets)[targets]
    if is_one_to_one:
        is_best = (entry_metrics == best_metrics) & (entry_metrics > 0)
        best_anchors = reduce_per_target(torch.where(is_best, anchors, anchor_count), targets, "amin")
        is_positive = is_best & (anchors == best_anchors[targets])
    max_overlaps = reduce_per_target(overlaps[targets, anchors] * is_positive, targets)[targets]
    return Assignment(
        anchors, targets, is_positive, entry_metrics * is_positive * max_overlaps / (best_metrics + EPSILON)
    )
