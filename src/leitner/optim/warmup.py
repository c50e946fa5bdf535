"""Warm-up and gradient accumulation, for epochs that differ in length."""

from dataclasses import dataclass

import numpy as np
import torch


@dataclass
class WarmupScheduler:
    """Stock's linear ramps, over the same number of epochs. Positions are fractional epochs."""

    bias_lr: float
    start_momentum: float
    end_momentum: float
    full_accumulation: int  # batches per optimizer step after the warm-up
    is_finished: bool = False

    def update(self, optimizer: torch.optim.Optimizer, position: float, length: float, lr_factor: float) -> int:
        """Set the learning rates and momentum for `position`, and return the batches per optimizer step.

        Args:
            length: The warm-up's length in epochs.
            lr_factor: The value of the run's learning-rate schedule in this epoch.
        """
        self.is_finished |= position >= length

        def interpolate(start: float, end: float) -> float:
            return end if self.is_finished else float(np.interp(position, [0, length], [start, end]))

        for group in optimizer.param_groups:
            start_lr = self.bias_lr if group.get("param_group") == "bias" else 0.0
            group["lr"] = interpolate(start_lr, group["initial_lr"] * lr_factor)
            if "momentum" in group and length:
                group["momentum"] = interpolate(self.start_momentum, self.end_momentum)
        return round(interpolate(1, self.full_accumulation))
