"""Changing the length of a run while it trains."""

from typing import Any

from leitner.engine.internals import setup_scheduler
from leitner.yolo.customization import is_user_code


def set_epoch_count(trainer: Any, epoch_count: int) -> None:
    """Call after an epoch's batches. The learning-rate schedule is stretched to the new length."""
    trainer.epochs = trainer.args.epochs = epoch_count
    if trainer.args.cos_lr or is_user_code(trainer.lf):  # the linear and the held schedule read `trainer.epochs`
        setup_scheduler(trainer)
    trainer.scheduler.last_epoch = trainer.epoch
