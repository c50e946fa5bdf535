"""An in-memory copy of the training state, from which an epoch can be repeated."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class StateSnapshot:
    """Copies and restores in place, so captured graphs and the EMA's references stay valid."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.copies: list[Tensor] = []
        self.stateful_parameters: set[Tensor] = set()

    @torch.no_grad()
    def save(self, models: Sequence[nn.Module], optimizer: torch.optim.Optimizer) -> None:
        tensors = [tensor for model in models for tensor in (*model.parameters(), *model.buffers())]
        tensors += [value for state in optimizer.state.values() for value in state.values()]
        tensors = [tensor for tensor in tensors if isinstance(tensor, Tensor) and tensor.is_floating_point()]
        if list(map(id, tensors)) != list(map(id, self.tensors)):
            self.tensors, self.copies = tensors, [torch.empty_like(tensor) for tensor in tensors]
        torch._foreach_copy_(self.copies, self.tensors)
        self.stateful_parameters = set(optimizer.state)

    @torch.no_grad()
    def restore(self, optimizer: torch.optim.Optimizer) -> None:
        torch._foreach_copy_(self.tensors, self.copies)
        for parameter in set(optimizer.state) - self.stateful_parameters:
            del optimizer.state[parameter]
        optimizer.zero_grad()
