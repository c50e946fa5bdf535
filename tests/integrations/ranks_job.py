"""Run under torchrun by test_several_ranks.py: drives schedules in every way, and writes down what this rank did."""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader
from toy import BATCH, EPOCHS, SIZE, Notes, knowledge, new_schedule, packed_schedule

from leitner import LeitnerError, Schedule


def report(name, schedule, notes):
    (folder / f"{name}-{rank}.json").write_text(json.dumps(vars(notes) | {"knowledge": knowledge(schedule)}))


def plain_loop(name, schedule, epochs):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.BatchNorm1d(1))
    optimizer, notes = torch.optim.SGD(model.parameters()), Notes()
    loader = DataLoader(range(SIZE), BATCH, sampler=schedule.sampler(), num_workers=1, persistent_workers=True)
    for epoch in epochs:
        schedule.plan(epoch)
        for images in loader:
            notes.train(epoch, images, optimizer)
            model(torch.rand(2, 1)).sum().backward()
        for images in DataLoader(schedule.due(epoch), BATCH):
            model(torch.rand(2, 1)).sum().backward()  # hangs unless the ranks have equally many batches
            schedule.observe(images, *notes.score(epoch, images))
        if rank == 0:
            torch.save(schedule.state_dict(), folder / f"{name}-{epoch}.pt")
        dist.barrier()
    report(name, schedule, notes)


def plain():
    for policy in ("afss", "rde"):
        plain_loop(policy, new_schedule(policy), range(EPOCHS))
    (resumed := new_schedule()).load_state_dict(torch.load(folder / "afss-2.pt"))
    plain_loop("resumed", resumed, range(3, EPOCHS))

    schedule, notes = packed_schedule(), Notes()
    for epoch in range(EPOCHS):
        schedule.plan(epoch)
        due = schedule.due(epoch)
        schedule.observe(due, *notes.score(epoch, due))
    report("packed", schedule, notes)

    # Scores from training, which no `due` has asked for; and a rank that leaves its share unscored.
    schedule = new_schedule()
    schedule.plan(0)
    schedule.record(list(schedule.sampler()), 0.25 * rank, 1)
    due = schedule.due(0)
    if rank:
        schedule.record(due, 1, 1)
    schedule.plan(1)
    report("unasked", schedule, Notes())

    try:
        Schedule(SIZE, EPOCHS, seed=rank).plan(0)
    except LeitnerError as error:
        (folder / f"seeds-{rank}.txt").write_text(str(error))
    assert not {"ultralytics", "lightning", "transformers"} & set(sys.modules)


def trainers():
    import toy_lightning
    import toy_transformers

    stop_at = int(sys.argv[2])
    for name, fit, settings in (
        ("transformers", toy_transformers.fit, {"save_steps": stop_at - 1, "ddp_backend": "gloo"}),
        ("lightning", toy_lightning.fit, {"saving": {"every_n_train_steps": stop_at - 1}, "devices": 2}),
    ):
        for part, course in (("first", {"stop_at": stop_at}), ("second", {"resume": True})):
            schedule = new_schedule()
            report(f"{name}-{part}", schedule, fit(folder / name, schedule, **settings, **course).notes)
            dist.barrier()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    plain()
    trainers()
    dist.destroy_process_group()
