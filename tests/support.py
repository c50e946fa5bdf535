"""Shared by the tests that train."""

import json
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import polars as pl
import yaml
lazy from ultralytics.cfg import get_cfg
lazy from ultralytics.data import build_yolo_dataset
lazy from ultralytics.data.utils import check_det_dataset

import leitner
from leitner.detection.matching import found_with, precision_recall
from leitner.shapes import draw

ROOT = Path(__file__).parents[1]
HEADS = {
    "detect": ["Detect", ["nc"]],
    "obb": ["OBB", ["nc", 1]],
    "segment": ["Segment", ["nc", 8, 16]],
    "pose": ["Pose", ["nc", "kpt_shape"]],
}
QUICK = {"imgsz": 64, "batch": 8, "epochs": 3, "plots": False, "cache": "ram", "warmup_epochs": 1, "exist_ok": True}


def tiny_model(folder, task="detect"):
    """A real YOLO of five layers, which trains in moments."""
    path = Path(folder, f"tiny-{task}.yaml")
    backbone = [[-1, 1, "Conv", [width, 3, 2]] for width in (8, 16, 16, 32, 32)]
    description = {"nc": 3, "kpt_shape": [3, 3], "backbone": backbone, "head": [[[2, 3, 4], 1, *HEADS[task]]]}
    path.write_text(yaml.safe_dump(description))
    return str(path)


def shapes_named(folder, names):
    data = draw(folder, 48, 8)
    data.write_text(json.dumps(json.loads(data.read_text()) | {"names": names}))
    return data


def build_dataset(data_yaml, task="detect", **overrides):
    """Stock's training set, and the arguments that it was built with."""
    args, data = get_cfg(overrides={"task": task} | overrides), check_det_dataset(str(data_yaml))
    return build_yolo_dataset(args, data["train"], 4, data), args


def train(folder, data, task="detect", callbacks=(), model=None, api=None, report=False, **arguments):
    """Returns the trainer. Only `report=True` renders report.html, whose charts take a quarter of a short run."""
    yolo = (api or leitner.YOLO)(model or tiny_model(folder, task), task=task)
    for event, callback in dict(callbacks).items():
        yolo.add_callback(event, callback)
    with nullcontext() if report else patch("leitner.yolo.training.recorder.write_report"):
        yolo.train(**QUICK | {"data": str(data), "project": str(folder), "name": "run"} | arguments)
    return yolo.trainer


def quick_words(folder, data, **arguments):
    chosen = QUICK | {"model": tiny_model(folder), "data": data, "project": folder, "name": "run"} | arguments
    return [f"{key}={value}" for key, value in chosen.items()]


def command(*words, **options):
    return subprocess.run(
        [sys.executable, "-m", "leitner", *map(str, words)], capture_output=True, text=True, **options
    )


def table(run, name):
    return pl.read_csv(Path(getattr(run, "save_dir", run), "leitner", f"{name}.csv"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def measures(predictions, targets, iou):
    return precision_recall(found_with(predictions, targets, iou), len(predictions))


class Stopped(Exception):
    pass


def stop_after_saving(epoch):
    def stop(trainer):
        if trainer.epoch == epoch:
            raise Stopped

    return {"on_model_save": stop}
