"""The choice of floating-point type and memory format, and CPU equivalents of what stock does on a GPU."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from ultralytics.optim import MuSGD

MAX_PROBE_SIDE = 64


def cpu_has_bfloat16() -> bool:
    """In hardware. Emulated, it is slower than float32."""
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def select_autocast_dtype(
    device: torch.device, amp_argument: Any, is_amp_enabled: bool, optimizer: torch.optim.Optimizer
) -> torch.dtype | None:
    """The fast engine's type for the network; None for float32.

    Args:
        amp_argument: Stock's `amp`.
        is_amp_enabled: The result of stock's AMP check, which is False on a CPU.
    """
    if device.type == "cpu":
        return torch.bfloat16 if amp_argument is True and cpu_has_bfloat16() else None
    if not is_amp_enabled:
        return None
    # With loss scaling, an optimizer that is not fused waits for the device in every step. bfloat16 needs no scaling.
    avoids_sync = amp_argument is True and device.type == "cuda" and not optimizer.defaults.get("fused")
    if amp_argument == "bf16" or (avoids_sync and torch.cuda.is_bf16_supported(including_emulation=False)):
        return torch.bfloat16
    return torch.float16


@torch.no_grad()
def supports_channels_last(model: torch.nn.Module, channel_count: int, imgsz: int) -> bool:
    """False if a layer fails in that format, as `Tensor.view` does where it merges the channels with another axis."""
    model, side = deepcopy(model).eval(), min(imgsz, MAX_PROBE_SIDE)
    images = next(model.parameters()).new_zeros(2, channel_count, side, side)
    try:
        with torch.random.fork_rng(devices=[]):
            model.to(memory_format=torch.channels_last)(images)  # type: ignore[call-overload]
    except RuntimeError:
        return False
    return True


class Float32InsteadOfBfloat16(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (torch.Tensor.float if function is torch.Tensor.bfloat16 else function)(*args, **kwargs or {})


def avoid_bfloat16_emulation(
    optimizer: torch.optim.Optimizer, device: torch.device, is_enabled: bool
) -> AbstractContextManager:
    """MuSGD orthogonalizes in bfloat16, which takes seconds per step on a CPU that emulates it."""
    is_emulated = device.type == "cpu" and isinstance(optimizer, MuSGD) and not cpu_has_bfloat16()
    return Float32InsteadOfBfloat16() if is_enabled and is_emulated else nullcontext()


@contextmanager
def use_atomic_kernels() -> Iterator[None]:
    """Suspend PyTorch's deterministic mode, whose scatter kernels sort and synchronize.

    The static loss scatters maxima, integers and one non-zero value per cell, none of which depends on the order.
    The exception is the gradient of the mask prototypes. cuDNN's own deterministic flag stays as it is.
    """
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("default")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
