"""When to validate, and a cache of the decoded validation batches."""

import time
from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np
import psutil
import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from ultralytics.data import YOLODataset
from ultralytics.data.augment import Format, LetterBox
from ultralytics.data.build import InfiniteDataLoader

from leitner.data.workers import create_data_loader, shutdown_workers
from leitner.utils.attributes import override_attributes
from leitner.utils.distributed import broadcast_object
from leitner.yolo.customization import find_dataset_customization, find_override, is_user_code
from leitner.yolo.logging import Notices
from leitner.yolo.training.loader import DatasetSamples

SAMPLES_PER_VALIDATION_IMAGE = 60  # validation then takes a few percent of the run
# Validations after the first: by default, where their curve decides the sample budget, and in an update.
MIN_VALIDATION_COUNT, MIN_CURVE_VALIDATION_COUNT, MIN_UPDATE_VALIDATION_COUNT = 4, 6, 2
CACHE_MEMORY_FRACTION, MAX_CACHE_BYTES = 0.2, 2**32  # of the available host memory, and at most
CUDA_SHAPE_STEP = 128  # pixels; cuDNN builds execution plans for each distinct batch shape


class CachedLoader:
    """Decodes the batches of a stock validation `loader` once. On CUDA it pads them to fewer distinct shapes."""

    def __init__(self, loader: Any, device: torch.device) -> None:
        self.source = loader
        self.dataset, self.sampler, self.batch_size = copy(loader.dataset), loader.sampler, loader.batch_size
        if device.type == "cuda" and self.dataset.rect:
            longest = self.dataset.batch_shapes.max()
            shortfall = longest - self.dataset.batch_shapes
            self.dataset.batch_shapes = longest - shortfall // CUDA_SHAPE_STEP * CUDA_SHAPE_STEP
        self.batch_indices = list(loader.batch_sampler.sampler)
        self.worker_count = loader.num_workers // 2
        self.batches: list[dict[str, Any]] = []
        self.free_bytes = min(CACHE_MEMORY_FRACTION * psutil.virtual_memory().available, MAX_CACHE_BYTES)

    @staticmethod
    def can_replace(loader: Any) -> bool:
        """Whether `loader` is known to give the same batches in every pass."""
        dataset = loader.dataset
        return (
            type(loader) is InfiniteDataLoader
            and isinstance(dataset, YOLODataset)
            and loader.collate_fn == dataset.collate_fn
            and not find_dataset_customization(dataset)
            and list(map(type, getattr(dataset.transforms, "transforms", ()))) == [LetterBox, Format]
        )

    def __len__(self) -> int:
        return len(self.batch_indices)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yields copies, since a validator may work in place."""
        cached_count = len(self.batches)
        yield from (tree_map_only(torch.Tensor, torch.clone, batch) for batch in self.batches)
        if remaining := self.batch_indices[cached_count:]:
            worker_count = min(self.worker_count, len(remaining) - 1)
            loader = create_data_loader(DatasetSamples(self.dataset), remaining, worker_count, torch.device("cpu"), 0)
            for batch in loader:
                self.free_bytes -= sum(leaf.nbytes for leaf in tree_leaves(batch) if torch.is_tensor(leaf))
                if self.free_bytes >= 0:
                    self.batches.append(tree_map_only(torch.Tensor, torch.clone, batch))
                yield batch
            shutdown_workers(loader)


class ValidationScheduler:
    def __init__(self, trainer: Any, is_spaced: bool) -> None:
        self.trainer, self.is_spaced = trainer, is_spaced
        self.min_count = MIN_VALIDATION_COUNT
        self.last_epoch: int | None = None
        self.sample_count, self.last_seconds = 0, 0.0
        self.cached_loader: CachedLoader | None = None
        self.notices = Notices()

    def start_curve(self) -> None:
        """Validate often enough for the curve to decide the sample budget."""
        self.min_count = MIN_CURVE_VALIDATION_COUNT

    def start_update(self) -> None:
        """The validation of the earlier model counts as the first."""
        self.min_count, self.last_epoch = MIN_UPDATE_VALIDATION_COUNT, self.trainer.start_epoch - 1

    def _find_per_epoch_consumer(self) -> str | None:
        """User code that expects fresh metrics after every epoch."""
        if any(map(is_user_code, self.trainer.callbacks.get("on_fit_epoch_end", ()))):
            return "an on_fit_epoch_end callback"
        return find_override(self.trainer, ("validate", "save_metrics"))

    def _is_due(self) -> bool:
        trainer, stopper = self.trainer, self.trainer.stopper
        if trainer.epoch + 1 >= trainer.epochs or trainer.stop or stopper.possible_stop:
            return True
        if not trainer.args.val:
            return False
        if self.last_epoch is None or not self.is_spaced or trainer.epoch + 1 - stopper.best_epoch >= stopper.patience:
            return True
        if consumer := self._find_per_epoch_consumer():
            self.notices.log_once(f"validating after every epoch, to obey {consumer}")
            return True
        max_gap = min(trainer.epochs, stopper.patience) / self.min_count
        min_sample_count = SAMPLES_PER_VALIDATION_IMAGE * len(trainer.test_loader.dataset)
        return self.sample_count >= min_sample_count or trainer.epoch - self.last_epoch >= max_gap

    def update(self, sample_count: int) -> bool:
        """Count an epoch's samples. Returns whether to validate now, on which all ranks agree."""
        self.sample_count += sample_count
        if is_due := broadcast_object(self._is_due()):
            self.last_epoch, self.sample_count = self.trainer.epoch, 0
        return is_due

    def validate(self) -> None:
        trainer, loader = self.trainer, self.trainer.validator.dataloader
        if not (self.cached_loader and self.cached_loader.source is loader):
            is_cacheable = self.is_spaced and CachedLoader.can_replace(loader)
            self.cached_loader = CachedLoader(loader, trainer.device) if is_cacheable else None
        with override_attributes(trainer.validator, dataloader=self.cached_loader or loader):
            started = time.perf_counter()
            trainer.metrics, trainer.fitness = trainer.validate()
            self.last_seconds = time.perf_counter() - started

    def close(self) -> None:
        self.cached_loader = None


def get_accuracy_by_class(metrics: Any, task: str) -> list[dict[str, Any]]:
    """From a stock validator's `metrics`, by the task's own measure: masks for segments, keypoints for poses."""
    results = getattr(metrics, {"segment": "seg", "pose": "pose"}.get(task, "box"), None)
    return [
        {
            "name": metrics.names[index],
            "instances": int(metrics.nt_per_class[index]),
            "ap50": ap[0],
            "ap50_95": np.mean(ap),
        }
        for index, ap in zip(getattr(results, "ap_class_index", ()), getattr(results, "all_ap", ()), strict=True)
    ]
