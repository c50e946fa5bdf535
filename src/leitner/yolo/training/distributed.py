"""Running as one of several ranks, started by stock's launcher or by torchrun."""

import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from ultralytics.utils import RANK

from leitner.engine.internals import setup_ddp
from leitner.utils.distributed import broadcast_object, process_group

IS_LEADER = RANK in {-1, 0}


def join_process_group(trainer: Any) -> None:
    """Stock counts ranks by the devices of one machine, and has none on CPUs."""
    if RANK == -1:
        return
    trainer.world_size = int(os.environ["WORLD_SIZE"])
    trainer.args.rect = False  # as stock's launcher does
    if trainer.device.type != "cpu":
        if trainer.device.type == "cuda" and not trainer.args.device:
            trainer.args.device = ",".join(map(str, range(torch.cuda.device_count())))
        setup_ddp(trainer)
    elif not dist.is_initialized():  # stock leaves the group of an earlier run open
        dist.init_process_group("gloo", timeout=timedelta(hours=3))
    # Under torchrun each rank has chosen a run directory by itself.
    paths = {name: getattr(trainer, name) for name in ("save_dir", "wdir", "last", "best", "csv")}
    vars(trainer).update(broadcast_object(paths))


@torch.no_grad()
def broadcast_tensors(tensors: Any) -> None:
    """Overwrite `tensors` with rank 0's."""
    for tensor in tensors if process_group()[1] > 1 else ():
        dist.broadcast(tensor, 0)


@torch.no_grad()
def sum_gradients(model: torch.nn.Module) -> None:
    """One all-reduce per optimizer step. It stays outside the CUDA graph, which DDP's autograd hooks could not."""
    if process_group()[1] == 1:
        return
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
    total = torch.cat([gradient.flatten() for gradient in gradients])
    dist.all_reduce(total)
    parts = total.split([gradient.numel() for gradient in gradients])
    for weight, gradient, part in zip(weights, gradients, parts, strict=True):
        weight.grad = gradient.copy_(part.view(gradient.shape))
