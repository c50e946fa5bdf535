"""Where a trained model gains and loses: AP by class and by object size, and false positives on empty images.

    python benchmarks/breakdown.py DATA_ROOT EXPERIMENT

EXPERIMENT is a standard detection workload that run.py has run. Every finished run of stock and auto is measured.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from faster_coco_eval import COCO, COCOeval_faster
from predicting import AS_VALIDATED
from run import HERE, publish
from ultralytics import YOLO
from ultralytics.cfg import get_cfg
from ultralytics.data.utils import check_det_dataset
from ultralytics.utils.ops import xywh2ltwh, xyxy2ltwh
from workloads import arguments

from leitner.detection.detections import FOUND
from leitner.yolo.dataset import build_stock_dataset

SIZES = ("smallest third", "middle third", "largest third")
# Rooms hold no wildlife, and the savanna holds no hard hats or furniture.
EMPTY_FOR = {"wildlife": "homeobjects", "hardhat": "wildlife", "homeobjects": "wildlife"}


def validation_labels(data_file: Path) -> list[dict]:
    data = check_det_dataset(str(data_file))
    return build_stock_dataset(get_cfg(), data, data["val"], "val", 16, 32).labels


def as_coco(labels: list[dict], names: dict[int, str]) -> COCO:
    objects = [
        {"image_id": image, "category_id": int(label), "bbox": box.tolist(), "area": float(box[2] * box[3])}
        for image, own in enumerate(labels)
        for label, box in zip(
            own["cls"].ravel(), xywh2ltwh(own["bboxes"]) * np.tile(own["shape"][::-1], 2), strict=True
        )
    ]
    return COCO(
        {
            "images": [{"id": image} for image in range(len(labels))],
            "categories": [{"id": label, "name": name} for label, name in names.items()],
            "annotations": [own | {"id": i + 1, "iscrowd": 0} for i, own in enumerate(objects)],
        }
    )


def detections(model: YOLO, labels: list[dict], conf: float) -> list[dict]:
    return [
        {"image_id": image, "category_id": int(label), "bbox": box.tolist(), "score": float(score)}
        for image, own in enumerate(labels)
        for found in [model.predict(own["im_file"], conf=conf, **AS_VALIDATED)[0].boxes.cpu().numpy()]
        for label, box, score in zip(found.cls, xyxy2ltwh(found.xyxy), found.conf, strict=True)
    ]


def measure(model: YOLO, labels: list[dict], empty: list[dict]) -> dict[str, float]:
    truth = as_coco(labels, model.names)
    edges = [0, *np.quantile([own["area"] for own in truth.anns.values()], [1 / 3, 2 / 3]), 1e10]
    ranges = {size: edges[i : i + 2] for i, size in enumerate(SIZES)}
    evaluation = COCOeval_faster(truth, truth.loadRes(detections(model, labels, 0.001)), "bbox", ranges=ranges)
    evaluation.evaluate()
    evaluation.accumulate()
    precision = np.ma.masked_less(evaluation.eval["precision"][..., -1], 0)  # IoU, recall, class, size
    return {
        **{name: precision[:, :, label, 0].mean() for label, name in model.names.items()},
        **{size: precision[..., i + 1].mean() for i, size in enumerate(SIZES)},
        "false alarms per empty image": len(detections(model, empty, FOUND)) / len(empty),
    }


def main(data_root: Path, experiment: str) -> None:
    data = Path(arguments(experiment, data_root)["data"])
    labels, empty = map(validation_labels, (data, data_root.resolve() / EMPTY_FOR[data.parent.name] / "data.yaml"))
    rows = [
        {
            "experiment": experiment,
            "seed": int(run.parent.name.partition("-seed")[2]),
            "arm": arm,
            "part": part,
            "value": value,
        }
        for arm in ("stock", "auto")
        for run in sorted(HERE.glob(f"work/{experiment}/runs/{arm}-seed*/measured.json"))
        for part, value in measure(YOLO(run.parent / "weights" / "best.pt"), labels, empty).items()
    ]
    publish(pl.DataFrame(rows), HERE / "results" / "breakdown.csv")
    with pl.Config(tbl_rows=-1):
        print(pl.DataFrame(rows).pivot("arm", index="part", values="value", aggregate_function="mean"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
