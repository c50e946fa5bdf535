"""Every private name of Ultralytics that Leitner uses, and a check that each is as expected."""

import inspect
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from ultralytics import cfg
from ultralytics.data import YOLODataset
from ultralytics.engine.trainer import BaseTrainer
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.utils.loss import BboxLoss

from leitner.utils.attributes import override_attributes


@dataclass(frozen=True)
class PrivateMethod:
    """Call it with an instance and `argument_count` positional arguments. The check inspects the class `owner`."""

    owner: type
    name: str
    argument_count: int = 0

    def __call__(self, instance: Any, *arguments: Any) -> Any:
        return getattr(instance, self.name)(*arguments)

    def get_function(self) -> Any:
        return getattr(self.owner, self.name)

    def override(self, target: Any, function: Any) -> AbstractContextManager:
        """Replace the method on `target`, a class or an instance, within the block."""
        return override_attributes(target, **{self.name: function})


PRIVATE_METHODS = (
    PrivateMethod(DetectionTrainer, "_do_train"),
    setup_train := PrivateMethod(DetectionTrainer, "_setup_train"),
    setup_ddp := PrivateMethod(DetectionTrainer, "_setup_ddp"),
    setup_scheduler := PrivateMethod(DetectionTrainer, "_setup_scheduler"),
    build_train_pipeline := PrivateMethod(DetectionTrainer, "_build_train_pipeline"),
    set_train_mode := PrivateMethod(DetectionTrainer, "_model_train"),
    close_mosaic := PrivateMethod(DetectionTrainer, "_close_dataloader_mosaic"),
    load_checkpoint_state := PrivateMethod(DetectionTrainer, "_load_checkpoint_state", 1),
    load_label_cache := PrivateMethod(YOLODataset, "_load_or_scan_cache", 2),
    compute_ious_and_distances := PrivateMethod(BboxLoss, "_iou_and_dist", 3),
)


def find_incompatibility() -> str | None:
    """The first private method that is missing or takes other arguments. The check takes well under a millisecond."""
    for method in PRIVATE_METHODS:
        try:
            inspect.signature(method.get_function()).bind(None, *range(method.argument_count))
        except AttributeError, TypeError:
            return f"{method.owner.__name__}.{method.name}"
    return None


def rename_deprecated_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Without Ultralytics' function, a deprecated name is reported as unknown."""
    return getattr(cfg, "_handle_deprecation", dict)(arguments)


class TrainerHooks(BaseTrainer):
    """Routes the two private methods that Leitner overrides to public ones."""

    def _do_train(self) -> None:
        self.run_training()

    def _build_train_pipeline(self) -> None:
        self.build_pipeline()

    def run_training(self) -> None:
        super()._do_train()

    def build_pipeline(self) -> None:
        """Build the loaders and the optimizer."""
        super()._build_train_pipeline()
