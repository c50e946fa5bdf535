"""Talking to the other ranks without importing PyTorch: a program that is distributed has imported it already."""

import sys
from typing import Any


def process_group() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def all_gather_object[T](value: T) -> list[T]:
    """Every rank's `value`, in the order of the ranks. All of them must call this."""
    values: list[Any] = [value] * process_group()[1]
    if len(values) > 1:
        sys.modules["torch.distributed"].all_gather_object(values, value)
    return values


def broadcast_object[T](value: T) -> T:
    """Rank 0's `value`. All ranks must call this."""
    return all_gather_object(value)[0]
