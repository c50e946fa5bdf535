"""A torchvision detector in a plain PyTorch loop, with object packing, DDP and checkpoints.

python examples/plain_loop.py shapes
torchrun --nproc-per-node=2 examples/plain_loop.py shapes
"""

import math
import os
import random

import torch
import torch.distributed as dist
from common import FLIP, TO_FLOAT, YoloFolder, collate, command_line, small_fcos
from torch.utils.data import DataLoader

from leitner.integrations.packed import PackedDataset

RATE, WARM_UP = 1e-3, 0.05
GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if GPU else torch.device("cpu")


def on_device(images, targets):
    return [image.to(DEVICE) for image in images], [{k: v.to(DEVICE) for k, v in each.items()} for each in targets]


def train(model, dataset, schedule, args):
    model.to(DEVICE, memory_format=torch.channels_last)
    wrapped = torch.nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    parts, checkpoint = {"model": model, "optimizer": optimizer, "schedule": schedule}, args.out / "last.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, map_location=DEVICE).items():
            parts[name].load_state_dict(state)

    loading = {"batch_size": args.batch, "collate_fn": collate, "num_workers": args.workers}
    loader = DataLoader(dataset, sampler=schedule.sampler(), persistent_workers=args.workers > 0, **loading)
    for epoch in range(schedule.epoch + 1, args.epochs):
        planned = schedule.plan(epoch)
        model.train()
        for step, batch in enumerate(loader):
            progress = (epoch + (step + 0.5) / len(loader)) / args.epochs  # not by steps: epochs differ in length
            optimizer.param_groups[0]["lr"] = RATE * min(progress / WARM_UP, (1 + math.cos(math.pi * progress)) / 2)
            loss = sum(wrapped(*on_device(*batch)).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        if len(due := schedule.due(epoch)):  # this rank's share
            model.eval()
            for number, batch in enumerate(DataLoader(dataset.for_scoring(TO_FLOAT), sampler=due, **loading)):
                images, targets = on_device(*batch)
                with torch.no_grad():
                    schedule.observe(due[number * args.batch :][: args.batch], model(images), targets)

        if not dist.is_initialized() or dist.get_rank() == 0:
            print(f"epoch {epoch}: {len(planned)} samples, loss {loss.item():.3f}, {schedule.tier_sizes()}")
            args.out.mkdir(parents=True, exist_ok=True)
            torch.save({name: part.state_dict() for name, part in parts.items()}, args.out / "partial.pt")
            (args.out / "partial.pt").replace(checkpoint)


if __name__ == "__main__":
    args = command_line(__doc__, epochs=20)
    if GPU:
        torch.cuda.set_device(DEVICE)
    if "RANK" in os.environ:
        dist.init_process_group("nccl" if GPU else "gloo")
    for seed in (random.seed, torch.manual_seed):
        seed(args.seed + int(os.environ.get("RANK", 0)))
    source = YoloFolder(args.data)
    dataset = PackedDataset(source, args.side, FLIP, cache=True)
    schedule = dataset.schedule(args.epochs, args.policy, args.seed)
    train(small_fcos(len(source.names), args.side), dataset, schedule, args)
    if dist.is_initialized():
        dist.destroy_process_group()
