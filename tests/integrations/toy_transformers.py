"""The toy detector under the Trainer of `transformers`."""

import torch
from toy import BATCH, EPOCHS, SIZE, Notes, Stopped
from transformers import TrainingArguments

from leitner.integrations.transformers import ScheduledTrainer


class Toy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def forward(self, images):
        assert self.training
        return {"loss": self.layer(images[:, None].float()).mean()}


class ToyTrainer(ScheduledTrainer):
    def detect(self, inputs):
        assert not self.model.training
        return self.notes.score(self.schedule.epoch, inputs["images"])

    def training_step(self, model, inputs, *more):
        if self.state.global_step == self.stop_at:
            raise Stopped
        self.notes.train(self.schedule.epoch, inputs["images"], self.optimizer)
        return super().training_step(model, inputs, *more)


def fit(folder, schedule, *, stop_at=None, resume=None, kind=ToyTrainer, **more):
    """Returns the trainer. Its rate falls from 1 to 0. With `stop_at`, the run breaks off before that step."""
    settings = {"num_train_epochs": EPOCHS, "per_device_train_batch_size": BATCH, "learning_rate": 1.0} | more
    args = TrainingArguments(folder, use_cpu=True, report_to="none", **settings)
    trainer = kind(Toy(), args, train_dataset=[{"images": image} for image in range(SIZE)], schedule=schedule)
    trainer.notes, trainer.stop_at = Notes(), stop_at
    try:
        trainer.train(resume_from_checkpoint=resume)
    except Stopped:
        assert stop_at is not None
    return trainer
