"""One progress bar for the whole run, and stock's plots of training batches, drawn on a background thread."""

import logging
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch.utils._pytree import tree_map_only
from tqdm import tqdm
from ultralytics.utils import LOGGER

from leitner.yolo.customization import find_override
from leitner.yolo.training.distributed import IS_LEADER

PLOTTED_BATCH_COUNT = 3  # at the start of the run, and after `close_mosaic`
BAR_FORMAT = "{desc} {percentage:3.0f}% |{bar:20}| {elapsed} elapsed, {remaining} left"


class Progress:
    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self.executor = ThreadPoolExecutor(1, "leitner-plot")
        self.plots: list[Future] = []
        self.bar: tqdm | None = None

    def update_bar(self, position: float) -> None:
        """`position` is in epochs. A log that is not a terminal gets only the line at the end of each epoch."""
        trainer = self.trainer
        if self.bar is None:
            is_shown = IS_LEADER and LOGGER.isEnabledFor(logging.INFO)
            is_interactive = sys.stdout.isatty() or "ipykernel" in sys.modules
            options = {"file": sys.stdout, "bar_format": BAR_FORMAT, "smoothing": 0, "miniters": 0, "leave": False}
            self.bar = tqdm(
                initial=trainer.start_epoch, total=trainer.epochs, disable=not (is_shown and is_interactive), **options
            )
        self.bar.total, self.bar.desc = trainer.epochs, f"epoch {trainer.epoch + 1}/{trainer.epochs}"
        self.bar.update(position - self.bar.n)

    def plot_batch(self, batch: dict[str, Any], index: int, batch_count: int) -> None:
        """Plots the batches that stock would. `batch` has been preprocessed."""
        trainer = self.trainer
        is_plotted_epoch = trainer.epoch in {0, trainer.epochs - trainer.args.close_mosaic}
        if IS_LEADER and trainer.args.plots and is_plotted_epoch and index < PLOTTED_BATCH_COUNT:
            on_host = tree_map_only(torch.Tensor, torch.Tensor.cpu, batch)
            number = trainer.epoch * batch_count + index
            self.plots.append(self.executor.submit(trainer.plot_training_samples, on_host, number))

    def end_epoch(self) -> None:
        """Clears the bar for the log, and waits for the plots, which loggers upload after the epoch."""
        if self.bar is not None:
            self.bar.clear()
        if IS_LEADER and find_override(self.trainer, ("progress_string",)):
            LOGGER.info(self.trainer.progress_string())
        while self.plots:
            self.plots.pop().result()

    def close(self) -> None:
        self.executor.shutdown(cancel_futures=True)
        if self.bar is not None:
            self.bar.close()
