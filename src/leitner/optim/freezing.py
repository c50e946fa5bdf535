"""Freezing parts of a model late in a run."""

import numpy as np
from torch import nn

EARLY_LAYERS_FRACTION = 0.02  # of the parameters; these work at the highest resolutions, in about a quarter of a step


def freeze_early_layers(model: nn.Module) -> None:
    """Saves their backward pass. It costs accuracy in long runs, in which these layers keep improving."""
    weights = list(model.parameters())
    counts = np.cumsum([weight.numel() for weight in weights])
    for weight in weights[: np.searchsorted(counts, EARLY_LAYERS_FRACTION * counts[-1])]:
        weight.requires_grad = False


def freeze_batch_norm(model: nn.Module) -> None:
    """Keeps the running statistics of packed samples when the learning rate is too low to adapt to other ones."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.eval()
