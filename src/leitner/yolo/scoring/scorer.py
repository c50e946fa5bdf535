"""A scoring pass: predictions on training images, handed to the schedule."""

import math
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from leitner.policies.rde import Rde
from leitner.sampling.schedule import Schedule
from leitner.utils.distributed import process_group
from leitner.yolo.scoring.predictor import Predictor, Seen


def difficulty(seen: Seen, criterion: Any, measure: str, device: torch.device) -> float:
    """An image's loss, or the norm of that loss's gradient at the network's outputs."""
    arrays = {key: value for key, value in seen.sample.items() if isinstance(value, np.ndarray)}
    batch = {key: torch.from_numpy(value).to(device) for key, value in arrays.items()}
    if "sem_masks" in batch:
        batch["sem_masks"] = batch["sem_masks"][None]
    output = seen.network_output()
    leaves = [leaf.requires_grad_(measure == "gradient") for leaf in tree_leaves(output) if torch.is_tensor(leaf)]
    loss = criterion(output, batch)[0].sum()
    if measure == "loss":
        return loss.item()
    gradients = torch.autograd.grad(loss, leaves, allow_unused=True)
    return math.sqrt(sum(gradient.square().sum().item() for gradient in gradients if gradient is not None))


def score(predictor: Predictor, model: Any, images: np.ndarray, schedule: Schedule, epoch: int) -> None:
    """The ranks share out `images`, and all learn the results."""
    rank, world = process_group()
    own = images[rank::world]
    policy, ledger = schedule.policy, schedule.ledger
    conf = min(policy.conf, policy.change_conf) if isinstance(policy, Rde) else policy.conf
    model = predictor.prepared(model, fuse=not policy.ranks_by)
    # The loss reads the mask layout from `overlap_mask`.
    model.args = getattr(predictor.samples, "args", predictor.args)
    criterion = policy.ranks_by and model.init_criterion()
    assert ledger.annotations
    starts = ledger.annotations.starts
    for seen in predictor.predict(model, own, conf):
        schedule.judge(seen.image, seen.found, seen.labelled, starts[seen.image] + np.arange(len(seen.labelled)))
        if policy.ranks_by:
            ledger.difficulty[seen.image] = difficulty(seen, criterion, policy.ranks_by, predictor.device)
    schedule.gather(epoch)
