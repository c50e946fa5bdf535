"""The choice, in each epoch, of how batches are made: rendered, by the dataset's code, or by the user's loader."""

from collections.abc import Iterator
from typing import Any

from ultralytics.data import YOLODataset

from leitner.engine import internals
from leitner.sampling.schedule import Schedule
from leitner.yolo.classification import ClassificationView
from leitner.yolo.customization import find_dataset_customization, find_loader_customization
from leitner.yolo.logging import Notices
from leitner.yolo.training.augmentation import find_transform_customization
from leitner.yolo.training.crop_rendering import CropRenderer, find_crop_customization
from leitner.yolo.training.format_check import find_format_mismatch
from leitner.yolo.training.loader import PlanLoader
from leitner.yolo.training.pooled_renderer import PendingBatch, PooledRenderer
from leitner.yolo.training.rendering import DatasetRenderer


def get_training_view(trainer: Any) -> Any:
    """The training set with one entry of `labels` per sample, or None if it has no such form."""
    dataset = trainer.train_loader.dataset
    if isinstance(dataset, YOLODataset):
        return dataset if len(dataset) == len(dataset.labels) else None
    plain_transforms = getattr(trainer.test_loader.dataset, "torch_transforms", None)
    if plain_transforms and ClassificationView.can_view(dataset):
        return ClassificationView(dataset, trainer.data, trainer.args.imgsz, plain_transforms)
    return None


class DataPath:
    """Callbacks may replace the loader or its transforms at any time, so `select` inspects them again."""

    def __init__(self, trainer: Any, view: Any, schedule: Schedule, may_render: bool, image_pools: dict | None) -> None:
        self.trainer, self.schedule, self.may_render, self.image_pools = trainer, schedule, may_render, image_pools
        self.is_classification = isinstance(view, ClassificationView)
        self.renderer: PooledRenderer | None = None
        self.is_rendering = False
        self.notices = Notices()
        self._adopt_dataset(view)

    def _adopt_dataset(self, view: Any) -> None:
        self.view, self.dataset = view, self.trainer.train_loader.dataset
        self.labels, self.is_mosaic_closed = self._get_labels(), False

    def _get_labels(self) -> list[Any]:
        return self.dataset.samples if self.is_classification else self.dataset.labels

    @property
    def follows_plan(self) -> bool:
        return isinstance(self.trainer.train_loader, PlanLoader)

    def select(self) -> None:
        """Replace a stock loader by one that follows the plan, and render unless that would bypass a user's code."""
        trainer, loader, self.is_rendering = self.trainer, self.trainer.train_loader, False
        if not self.follows_plan:
            if obstacle := self._find_selection_obstacle(loader):
                self.notices.log_once(f"sample selection and device rendering are off, to obey {obstacle}")
                return
            loader.close()
            loader = PlanLoader(self.dataset, self.schedule, loader.batch_size, trainer.args, trainer.device)
            trainer.train_loader = loader
        if self.may_render and (obstacle := self._find_rendering_obstacle()):
            self.notices.log_once(f"samples are made on the host, without packing, to obey {obstacle}")
        self.is_rendering = self.may_render and not obstacle
        if self.is_rendering and self.renderer is None:
            self.renderer = self._create_renderer()
        loader.renderer = self.renderer if self.is_rendering else None

    def _create_renderer(self) -> PooledRenderer:
        if self.is_classification:
            return CropRenderer(self.view, self.trainer.device, self.image_pools)
        assert self.schedule.ledger.annotations
        return DatasetRenderer(self.dataset, self.schedule.ledger.annotations, self.trainer.device, self.image_pools)

    def _find_selection_obstacle(self, loader: Any) -> str | None:
        if loader.dataset is not self.dataset or len(self.dataset) != len(self.schedule.ledger):
            return "a replaced or resized dataset"
        return find_loader_customization(loader)

    def _find_rendering_obstacle(self) -> str | None:
        if self._get_labels() is not self.labels:
            return "the dataset's replaced labels"
        find_customization = find_crop_customization if self.is_classification else find_transform_customization
        if obstacle := find_dataset_customization(self.dataset) or find_customization(self.dataset):
            return obstacle
        key = None if self.is_classification else find_format_mismatch(self.dataset)
        return key and f"the format of batch['{key}'], which is not the one that Leitner renders"

    def close_mosaic_if_due(self) -> None:
        trainer = self.trainer
        is_due = trainer.args.close_mosaic and trainer.epoch >= trainer.epochs - trainer.args.close_mosaic
        if is_due and not self.is_mosaic_closed:
            self.is_mosaic_closed = True
            internals.close_mosaic(trainer)
            trainer.train_loader.reset()

    def iterate_batches(self) -> Iterator[PendingBatch]:
        loader = self.trainer.train_loader
        if isinstance(loader, PlanLoader):
            return loader.iterate_batches()
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(self.trainer.epoch)
        return (PendingBatch(batch.copy) for batch in loader)

    def rebuild_loaders(self) -> None:
        """After a change of the trainer's batch size. Stock builds the datasets again too."""
        self.close()
        internals.build_train_pipeline(self.trainer)
        self.trainer.validator.dataloader = self.trainer.test_loader
        self._adopt_dataset(get_training_view(self.trainer))

    def close(self) -> None:
        for loader in (self.trainer.train_loader, self.trainer.test_loader):
            if hasattr(loader, "close"):
                loader.close()
        if self.renderer:
            self.renderer.close()
        self.renderer = None
