"""The scoring passes of a run: those that the policy asks for, and the closing one."""

from contextlib import AbstractContextManager, nullcontext
from copy import copy
from typing import Any

import numpy as np
import torch

from leitner.sampling.schedule import Schedule
from leitner.yolo.scoring.families import create_predictor
from leitner.yolo.scoring.predictor import Predictor
from leitner.yolo.scoring.scorer import score
from leitner.yolo.training.distributed import broadcast_tensors

# The closing pass covers at least this many images, and otherwise this fraction of the samples trained.
CLOSING_IMAGE_COUNT, CLOSING_FRACTION = 2000, 0.1
TIME_LIMITED_IMAGE_COUNT = 100


class Scorer:
    def __init__(self, trainer: Any, schedule: Schedule, dataset: Any) -> None:
        self.trainer, self.schedule = trainer, schedule
        self.dtype: torch.dtype | None = None  # of the predictions; None for float32
        self.dataset = copy(dataset)  # keeps the labels that the statistics refer to, if a callback replaces them
        self.predictor: Predictor | None = None

    def get_predictor(self) -> Predictor:
        if self.predictor is None:
            trainer, batch_size = self.trainer, self.trainer.test_loader.batch_size
            self.predictor = create_predictor(
                self.dataset, trainer.args, batch_size, trainer.stride, trainer.device, self.dtype
            )
        return self.predictor

    def use_single_pass_kernels(self, image_count: int = 0) -> AbstractContextManager:
        """On an H100, cuDNN takes 10 s to plan for the shapes of a pass, and then saves 3 ms on each image."""
        is_small = self.trainer.device.type == "cuda" and image_count <= CLOSING_IMAGE_COUNT
        return torch.backends.cudnn.flags(enabled=False) if is_small else nullcontext()

    def score_images(self, images: np.ndarray) -> None:
        if len(images):
            broadcast_tensors(self.trainer.ema.ema.buffers())  # rank 0's batch-norm statistics are the saved ones
            score(self.get_predictor(), self.trainer.ema.ema, images, self.schedule, self.trainer.epoch)

    def score_due_images(self) -> None:
        self.score_images(self.schedule.due_on_all_ranks(self.trainer.epoch))

    def get_closing_image_count(self) -> int:
        if self.trainer.args.time:
            return min(TIME_LIMITED_IMAGE_COUNT, len(self.dataset))
        return max(CLOSING_IMAGE_COUNT, int(CLOSING_FRACTION * self.schedule.ledger.visits.sum()))

    def score_unmeasured_images(self) -> None:
        """Those that have no score, or only `auto`'s estimate, the hardest first."""
        statistics = self.schedule.ledger
        unmeasured = np.flatnonzero(np.isnan(statistics.difficulty))
        hardest = unmeasured[
            np.argsort(statistics.sufficiency()[unmeasured], kind="stable")[: self.get_closing_image_count()]
        ]
        with self.use_single_pass_kernels(len(hardest)):
            self.score_images(hardest)

    def close(self) -> None:
        if self.predictor:
            self.predictor.close()
        self.predictor = None
