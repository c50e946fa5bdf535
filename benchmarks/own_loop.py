"""The plain-loop example against its uniform self and a shorter schedule, in process CPU seconds on one thread.

    python benchmarks/own_loop.py DATA_ROOT [SEED ...]

A small FCOS with an ImageNet trunk learns part of the wildlife set. Rows join benchmarks/results/own_loop.csv.
"""

import contextlib
import io
import random
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import cv2
import polars as pl
import torch
from faster_coco_eval import COCO, COCOeval_faster
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.utils.data import DataLoader, Subset
from torchvision.ops import box_convert
from torchvision.transforms import v2

from leitner.integrations.packed import PackedDataset
from leitner.utils.files import write_table

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import plain_loop
from common import FLIP, TO_FLOAT, YoloFolder, collate, small_fcos

RESULTS = Path(__file__).with_name("results") / "own_loop.csv"
IMAGES, SIDE, BATCH, EPOCHS = 224, 96, 16, 20
ARMS = {
    "uniform": {"epochs": EPOCHS, "policy": "uniform"},
    "short": {"epochs": round(EPOCHS * 0.7), "policy": "uniform"},
    "images": {"epochs": EPOCHS, "budget": 0.7, "pack": False},
    "packed": {"epochs": EPOCHS, "budget": 0.7},
}
# Whole images get the range of scales that tiles have, so that packing gains nothing from that alone.
RESCALE = v2.Compose([v2.RandomAffine(0, (0.1, 0.1), (0.5, 1.5), fill=114), v2.SanitizeBoundingBoxes(min_size=2)])


def coco_rows(image: int, objects: dict[str, torch.Tensor]) -> list[dict]:
    boxes = box_convert(objects["boxes"], "xyxy", "xywh").tolist()
    scores = objects.get("scores", torch.ones(len(boxes))).tolist()
    return [
        {"image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3], "iscrowd": 0, "score": score}
        for box, label, score in zip(boxes, objects["labels"].tolist(), scores, strict=True)
    ]


@torch.no_grad()
def accuracy(model: torch.nn.Module, validation: PackedDataset, classes: int) -> dict[str, float]:
    model.eval()
    pairs = [
        pair
        for images, targets in DataLoader(validation, BATCH, collate_fn=collate)
        for pair in zip(model(plain_loop.on_device(images, [])[0]), targets, strict=True)
    ]
    found, labelled = ([row for i, pair in enumerate(pairs) for row in coco_rows(i, pair[side])] for side in (0, 1))
    truth = COCO(
        {
            "images": [{"id": image} for image in range(len(pairs))],
            "categories": [{"id": label} for label in range(classes)],
            "annotations": [row | {"id": number + 1} for number, row in enumerate(labelled)],
        }
    )
    evaluation = COCOeval_faster(truth, truth.loadRes(found), "bbox")
    evaluation.run()
    return {"map50": evaluation.stats[1], "map50_95": evaluation.stats[0]}


def trial(data: Path, arm: str, seed: int, validation: PackedDataset) -> dict:
    random.seed(seed)
    torch.manual_seed(seed)
    source = YoloFolder(data)
    model = small_fcos(len(source.names), SIDE)
    trunk = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    model.backbone.body.load_state_dict({name: trunk[name] for name in model.backbone.body.state_dict()})
    part = Subset(source, random.Random(0).sample(range(len(source)), IMAGES))

    start = time.process_time()
    dataset = PackedDataset(part, SIDE, FLIP, whole_transform=RESCALE, cache=True)
    schedule = dataset.schedule(**ARMS[arm], seed=seed)
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        args = Namespace(out=Path(out), epochs=schedule.run.epochs, batch=BATCH, workers=0)
        plain_loop.train(model, dataset, schedule, args)
    work = {"samples": int(schedule.ledger.visits.sum()), "cpu_s": round(time.process_time() - start, 1)}
    return {"arm": arm, "seed": seed, "epochs": args.epochs} | work | accuracy(model, validation, len(source.names))


if __name__ == "__main__":
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    data = Path(sys.argv[1], "wildlife").resolve(strict=True)
    validation = PackedDataset(YoloFolder(data, "val"), SIDE, TO_FLOAT, cache=True)
    rows = pl.read_csv(RESULTS).to_dicts() if RESULTS.exists() else []
    for seed in map(int, sys.argv[2:] or range(3)):
        for arm in ARMS:
            rows.append(trial(data, arm, seed, validation))
            print(rows[-1], flush=True)
            write_table(RESULTS, pl.DataFrame(rows).unique(["arm", "seed"], keep="last", maintain_order=True))
