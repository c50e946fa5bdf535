"""The experiments, as arguments to `leitner compare`. Those with the same `name` share their equal runs."""

import shlex
import sys
from pathlib import Path
from typing import Any

from workloads import WORKLOADS

SMALL = {"workload": "finetune-default-length", "imgsz": 96, "epochs": 40, "name": "afss"}  # for two dozen runs
FINETUNE_LARGE = {"workload": "finetune-large", "name": "finetune-large"}
CORRUPTED = "{root}/wildlife-corrupted/data.yaml"  # made by corruption.py
DISTILL = shlex.join([sys.executable, str(Path(__file__).with_name("distillation.py")), "{args}"])


def define_ablation(base: dict[str, Any], controls: str, **arms: str) -> dict[str, Any]:
    definitions = {f"arm.{name}": words for name, words in arms.items()}
    return base | definitions | {"arms": ",".join([controls, *arms])}


def vary_afss_option(option: str, *values: Any) -> dict[str, Any]:
    return define_ablation(
        SMALL, "stock,afss", **{f"{option}-{value}": f"policy=afss afss.{option}={value}" for value in values}
    )


def define_paper_run(
    data: str, model: str, imgsz: int, epochs: int, arms: str = "stock,short,random,afss"
) -> dict[str, Any]:
    """`data` is a directory under the data root, as downloaded."""
    return {"data": data, "model": model, "imgsz": imgsz, "epochs": epochs, "batch": 64, "arms": arms}


EXPERIMENTS: dict[str, dict[str, Any]] = {
    **{name: {"workload": name, "arms": "stock,short,auto"} for name in WORKLOADS},
    "afss-parts": define_ablation(
        SMALL,
        "stock,afss",
        tiers="policy=afss afss.review=False afss.coverage=False afss.interval=1",
        review="policy=afss afss.coverage=False afss.interval=1",
        coverage="policy=afss afss.review=False afss.interval=1",
        both="policy=afss afss.interval=1",
    ),
    "afss-measure": vary_afss_option("measure", "loss", "gradient", "f1"),
    "afss-review": vary_afss_option("review_after", 5, 15, 20),
    "afss-coverage": vary_afss_option("coverage_after", 2, 4, 5),
    "afss-scoring": vary_afss_option("interval", 1, 10, 15),
    "afss-rivals": SMALL | {"arms": "stock,afss,curriculum,selfpaced,pruning,distilled", "command.distilled": DISTILL},
    "afss-peer": SMALL | {"arms": "afss,peer"},  # needs command.peer=
    "auto-parts": define_ablation(
        FINETUNE_LARGE,
        "stock,auto",
        engine="policy=uniform",
        optimizer="policy=auto auto.pack=False auto.need=False",
        packing="policy=auto auto.need=False",
        full="policy=auto budget=1",
    ),
    "auto-labels": define_ablation(
        FINETUNE_LARGE,
        "stock,auto",
        **{f"{arm}-corrupted": f"policy={arm} data={CORRUPTED}" for arm in ("stock", "auto")},
    ),
    "paper-coco": define_paper_run("coco", "yolo11s.yaml", 640, 600),
    "paper-voc": define_paper_run("voc", "yolo11s.yaml", 640, 300, "stock,short,random,afss,rde"),
    "paper-kitti": define_paper_run("kitti", "yolov8s.yaml", 640, 300, "stock,rde"),
    "paper-dota": define_paper_run("dota", "yolo11s-obb.yaml", 1024, 300),
    "paper-dior-r": define_paper_run("dior-r", "yolo11s-obb.yaml", 800, 300),
}
