"""The toy detector under Lightning."""

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from toy import BATCH, EPOCHS, SIZE, Notes, Stopped

from leitner.integrations.lightning import ScheduleCallback


class Toy(LightningModule):
    """Its rate falls from 1 to 0 in a straight line."""

    def __init__(self, interval, stop_at):
        super().__init__()
        self.layer, self.notes, self.interval, self.stop_at = torch.nn.Linear(1, 1), Notes(), interval, stop_at
        self.validated = []

    def training_step(self, images):
        if self.global_step == self.stop_at:
            raise Stopped
        assert self.layer.training
        self.notes.train(self.current_epoch, images, self.optimizers())
        return self.layer(images[:, None].float()).mean()

    def validation_step(self, _):
        self.validated.append(self.current_epoch)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 1.0)
        total = self.trainer.estimated_stepping_batches if self.interval == "step" else EPOCHS
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: 1 - done / total)
        return [optimizer], [{"scheduler": scheduler, "interval": self.interval}]


def fit(
    folder, schedule, *, interval="step", stop_at=None, resume=False, validate=False, saving=(), loading=(), **more
):
    """Returns the module. With `stop_at`, the run breaks off before that step."""

    def detect(module, images):
        assert not module.layer.training
        return module.notes.score(schedule.epoch, images)

    module, callback = Toy(interval, stop_at), ScheduleCallback(schedule, detect=detect)
    loader = DataLoader(range(SIZE), **{"batch_size": BATCH, "sampler": callback.sampler} | dict(loading))
    settings = {"max_epochs": EPOCHS, "accelerator": "cpu", "logger": False, "num_sanity_val_steps": 0} | more
    checkpoints = ModelCheckpoint(folder, "saved", enable_version_counter=False, **dict(saving))
    trainer = Trainer(callbacks=[callback, checkpoints], enable_model_summary=False, **settings)
    try:
        validation = DataLoader(range(2), 2) if validate else None
        trainer.fit(module, loader, validation, ckpt_path=folder / "saved.ckpt" if resume else None)
    except Stopped:
        assert stop_at is not None
    return module
