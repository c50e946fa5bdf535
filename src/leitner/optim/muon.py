"""BlockMuon: orthogonalized momentum on blocks of filters, cheap enough to run on every batch."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

MAX_BLOCK_SIZE = 16  # filters that are orthogonalized together; the cost grows with it, and 64 was no more accurate
MIN_LINEAR_WIDTH = 128
MOMENTUM = 0.9
NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 5  # Keller Jordan's
ADAM_UPDATE_RMS = 0.2  # of AdamW's update, in units of its learning rate


def find_hidden_convolutions(model: nn.Module) -> dict[Tensor, bool]:
    """The weights that BlockMuon updates, and for each whether it is pretrained.

    A convolution with a bias is an output layer, whose rows should not be forced to move equally.
    """
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)]
    return {
        # A batch norm that has seen no data still has its initial mean of zero.
        layer.weight: bool(getattr(next_layer, "running_mean", torch.zeros(1)).any())
        for layer, next_layer in zip(layers, [*layers[1:], None], strict=True)
        if isinstance(layer, nn.Conv2d) and layer.bias is None and layer.groups == 1
    }


def find_hidden_linear_weights(module: nn.Module) -> list[Tensor]:
    """Those of a transformer's linear layers that are wide on both sides, which leaves out its inputs and outputs."""
    layers = (layer for layer in module.modules() if isinstance(layer, nn.Linear))
    return [layer.weight for layer in layers if min(layer.weight.shape) >= MIN_LINEAR_WIDTH]


def compute_whitening(grams: Tensor) -> Tensor:
    """For each `block @ block.mT`, the matrix that orthogonalizes that block.

    Newton-Schulz steps on these small matrices avoid all but two passes over the filters. They amplify rounding errors
    ten thousand times, so they run in double precision where the device has it.
    """
    grams = grams.float() if grams.is_mps else grams.double()
    squared_norms = grams.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-24
    grams = grams / squared_norms
    product = torch.eye(grams.shape[1], device=grams.device) * squared_norms.rsqrt()
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        polynomial = torch.baddbmm(grams, grams, grams, beta=cubic, alpha=quintic)
        polynomial.diagonal(dim1=1, dim2=2).add_(linear)
        product, grams = polynomial @ product, polynomial @ grams @ polynomial
    return product.float()


def _view_as_blocks(tensor: Tensor, block_size: int) -> Tensor:
    """(block count, `block_size`, filter size), in the order in which the tensor is stored."""
    stored = tensor if tensor.is_contiguous() else tensor.permute(0, 2, 3, 1)
    return stored.view(len(tensor) // block_size, block_size, -1)


@dataclass(frozen=True)
class ShapeGroup:
    """Weights with equal block and filter sizes, which share each kernel launch."""

    weights: list[Tensor]
    blocks: list[Tensor]  # views of the weights
    step_sizes: Tensor  # per block, in units of the learning rate
    momentum: Tensor


class BlockMuon:
    """A step pre-hook of stock's AdamW. It updates `weights` and removes their gradients, so that AdamW skips them.

    The optimizer, and so the checkpoint, stay stock's. The momentum is not stored: it recovers within ten steps.
    """

    def __init__(self, weights: Sequence[Tensor], lr_multipliers: Sequence[float]) -> None:
        self.lr_multipliers = dict(zip(weights, lr_multipliers, strict=True))
        self.reset()

    def reset(self) -> None:
        self.active_ids: list[int] = []
        self.groups: dict[int, list[ShapeGroup]] = {}

    def _create_groups(self, weights: list[Tensor]) -> None:
        by_shape = defaultdict(list)
        for weight in weights:
            block_size = max(size for size in range(1, MAX_BLOCK_SIZE + 1) if len(weight) % size == 0)
            by_shape[block_size, weight[0].numel()].append(weight)
        self.groups = defaultdict(list)
        for shape, members in by_shape.items():
            blocks = [_view_as_blocks(weight.detach(), shape[0]) for weight in members]
            multipliers = [self.lr_multipliers[w] for w, block in zip(members, blocks, strict=True) for _ in block]
            step_sizes = blocks[0].new_tensor(multipliers)[:, None, None] * ADAM_UPDATE_RMS * math.sqrt(max(shape))
            self.groups[shape[0]].append(ShapeGroup(members, blocks, step_sizes, torch.cat(blocks).zero_()))

    def __call__(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        """By now the trainer's `optimizer_step` has unscaled and clipped the gradients."""
        settings = next(group for group in optimizer.param_groups if group["param_group"] == "weight")
        # GradScaler does not call an unfused optimizer after an overflow, and hands a fused one `found_inf`.
        self.step(settings["lr"], settings["weight_decay"], getattr(optimizer, "found_inf", None))

    @torch.no_grad()
    def step(self, learning_rate: float, weight_decay: float, found_inf: Tensor | None = None) -> None:
        """Where `found_inf` is set, weights and momentum stay unchanged, without a host sync."""
        weights = [weight for weight in self.lr_multipliers if weight.grad is not None]
        if (active_ids := list(map(id, weights))) != self.active_ids:
            self.active_ids = active_ids
            self._create_groups(weights)
        gate: Any = 1.0 if found_inf is None else (found_inf == 0).float().reshape(())
        momentum_weight, learning_rate = gate * (1 - MOMENTUM), gate * learning_rate
        for block_size, groups in self.groups.items():
            directions = []
            for group in groups:
                gradients = torch.cat(
                    [_view_as_blocks(w.grad, block_size) for w in group.weights if w.grad is not None]
                )
                if found_inf is not None:
                    gradients.nan_to_num_(0, 0, 0)
                directions.append(gradients.lerp_(group.momentum.lerp_(gradients, momentum_weight), MOMENTUM))
            whitening = compute_whitening(torch.cat([direction @ direction.mT for direction in directions]))
            whitening *= torch.cat([group.step_sizes for group in groups]) * learning_rate
            updates: list[Tensor] = []
            for group, matrices, direction in zip(
                groups, whitening.split([*map(len, directions)]), directions, strict=True
            ):
                updates += (matrices @ direction).split([*map(len, group.blocks)])
            blocks = [block for group in groups for block in group.blocks]
            torch._foreach_mul_(blocks, 1 - learning_rate * weight_decay)
            torch._foreach_sub_(blocks, updates)
        for weight in weights:
            weight.grad = None
