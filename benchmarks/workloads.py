"""The standard workloads: `train` arguments over datasets unzipped in one directory. All else is stock's default."""

import json
from pathlib import Path
from typing import Any

import yaml

WORKLOADS: dict[str, dict[str, Any]] = {
    "finetune-large": {"data": "wildlife", "model": "yolov8n.pt", "imgsz": 128, "epochs": 30},
    "finetune-small": {"data": "hardhat", "fraction": 0.3, "model": "yolo26n.pt", "imgsz": 192, "epochs": 30},
    "finetune-clutter": {"data": "homeobjects", "fraction": 0.5, "model": "yolo26n.pt", "imgsz": 160, "epochs": 30},
    "finetune-default-length": {
        "data": "ssdd-obb",
        "model": "yolo26n-obb.yaml",
        "pretrained": "yolo26n.pt",
        "imgsz": 128,
        "epochs": 100,
    },
    "scratch": {"data": "hardhat", "fraction": 0.4, "model": "yolo11n.yaml", "imgsz": 128, "epochs": 80},
    "many-steps": {"data": "merged", "model": "yolov8n.pt", "imgsz": 96, "epochs": 30, "nbs": 16},
}
MERGED_DATASETS = ("wildlife", "hardhat", "homeobjects")


def merge_datasets(data_root: Path) -> None:
    """Write `data_root/merged`, with the classes of `MERGED_DATASETS` one after another."""
    merged, names = data_root / "merged", []
    for dataset in MERGED_DATASETS:
        for image in (data_root / dataset / "images").glob("*/*"):
            split, stem = image.parent.name, f"{dataset}-{image.stem}"
            link, label = merged / "images" / split / f"{stem}{image.suffix}", merged / "labels" / split / f"{stem}.txt"
            link.parent.mkdir(parents=True, exist_ok=True)
            label.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.hardlink_to(image)
            source = data_root / dataset / "labels" / split / f"{image.stem}.txt"
            rows = [line.split() for line in source.read_text().splitlines() if line.strip()] if source.exists() else []
            label.write_text("\n".join(" ".join([str(int(row[0]) + len(names)), *row[1:]]) for row in rows))
        names += yaml.safe_load((data_root / dataset / "data.yaml").read_text())["names"].values()
    (merged / "data.yaml").write_text(json.dumps({"train": "images/train", "val": "images/val", "names": names}))


def arguments(workload: str, data_root: Path) -> dict[str, Any]:
    """Weights are taken from `data_root` if they are there. Otherwise Ultralytics downloads them."""
    data_root, chosen = data_root.resolve(), dict(WORKLOADS[workload])
    if chosen["data"] == "merged" and not (data_root / "merged" / "data.yaml").exists():
        merge_datasets(data_root)
    chosen["data"] = str(data_root / chosen["data"] / "data.yaml")
    weights = {key: data_root / chosen[key] for key in ("model", "pretrained") if key in chosen}
    return chosen | {key: str(path) for key, path in weights.items() if path.is_file()}
