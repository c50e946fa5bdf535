"""A `DataLoader` whose worker processes persist across epochs."""

import multiprocessing
import sys
from typing import Any

import torch
from torch.utils.data import DataLoader

PREFETCH_FACTOR = 4


def create_data_loader(samples: Any, batches: Any, worker_count: int, device: torch.device, seed: int) -> DataLoader:
    """Load `samples[request]` for each request of each batch in `batches`, and combine them with `samples.collate`.

    Each iteration reads `batches` again and prefetches no further than its end, so two epochs never mix. PyTorch
    seeds the Python, NumPy and PyTorch generators of each worker from `seed`.
    """
    # Python's default start method on Linux, forkserver, would import the user's script again. Ultralytics also forks.
    has_default_start_method = multiprocessing.get_start_method(allow_none=True) in {None, "forkserver"}
    use_fork = worker_count > 0 and sys.platform == "linux" and has_default_start_method
    return DataLoader(
        samples,
        batch_sampler=batches,
        collate_fn=samples.collate,
        num_workers=worker_count,
        multiprocessing_context="fork" if use_fork else None,
        persistent_workers=worker_count > 0,
        prefetch_factor=PREFETCH_FACTOR if worker_count else None,
        pin_memory=device.type == "cuda",
        generator=torch.Generator().manual_seed(seed),
    )


def shutdown_workers(loader: DataLoader) -> None:
    """Stop the worker processes of `loader`. Its next iteration starts new ones."""
    if loader._iterator is not None:
        loader._iterator._shutdown_workers()  # type: ignore[attr-defined]
        loader._iterator = None
