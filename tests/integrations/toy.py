"""A detector of one weight that knows more images the longer it trains, so that every epoch's length differs."""

import json

import torch

from leitner import Schedule
from leitner.integrations.packed import PackedDataset

SIZE, EPOCHS, BATCH = 41, 6, 4
BOX = torch.tensor([[0.0, 0, 10, 10]])


def new_schedule(policy="afss", **options):
    usual = {"afss": {"interval": 1, "easy_share": 0.1}, "rde": {"interval": 1}}.get(policy, {})
    return Schedule(SIZE, EPOCHS, policy, warmup_epochs=1, **usual | options)


def packed_schedule():
    sample = torch.zeros(3, 32, 32), {"boxes": BOX, "labels": [0]}
    return PackedDataset([sample] * SIZE, 32).schedule(EPOCHS, warmup_epochs=1)


def detections(images, epoch):
    """After `epoch`. Some images are forgotten after the third, so that the fourth is longer."""
    known = 8 * (epoch + 1) if epoch != 2 else 3
    target = {"boxes": BOX, "labels": torch.zeros(1, dtype=torch.long)}
    predictions = [
        target | {"boxes": BOX + 100 * (epoch + 1) * (image >= known), "scores": torch.ones(1)} for image in images
    ]
    return predictions, [target] * len(images)


def reference(schedule):
    """The plans of one unbroken process, and its schedule."""
    plans = []
    for epoch in range(EPOCHS):
        plans.append(schedule.plan(epoch).tolist())
        due = schedule.due(epoch)
        schedule.observe(due, *detections(due, epoch))
    return plans, schedule


def knowledge(schedule):
    """As text, in which NaN equals NaN."""
    columns = schedule.ledger.state() | schedule.history.state()
    return json.dumps({name: column.tolist() for name, column in columns.items()})


class Notes:
    """What one process trained on, at which rates, and scored, in each epoch."""

    def __init__(self):
        self.trained, self.rates, self.scored = ([[] for _ in range(EPOCHS)] for _ in range(3))

    def train(self, epoch, images, optimizer):
        self.trained[epoch] += images.tolist()
        self.rates[epoch].append(optimizer.param_groups[0]["lr"])

    def score(self, epoch, images):
        self.scored[epoch] += images.tolist()
        return detections(images.tolist(), epoch)


class Stopped(Exception):
    pass
