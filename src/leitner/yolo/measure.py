"""`python -m leitner.yolo.measure RUN ARGUMENTS`: what stock's validator says of a run's best.pt."""

import json
import sys
from pathlib import Path
from typing import Any

from ultralytics import YOLO

from leitner.records import read_description
from leitner.utils.files import write_text


def measure(run: Path, arguments: dict[str, Any]) -> dict[str, Any]:
    model = YOLO(run / "weights" / "best.pt")
    trained_with = model.ckpt["train_args"]
    arguments = {"imgsz": 640, "single_cls": False} | arguments  # or the arm's own would come from its checkpoint
    if arguments["imgsz"] == -1:  # the trainer chose it
        arguments["imgsz"] = trained_with["imgsz"]
    metrics = model.val(**arguments, plots=False, project=run, name="measured", exist_ok=True)
    own = getattr(metrics, {"segment": "seg", "pose": "pose"}.get(model.task, "box"))
    precision, recall = float(own.mp), float(own.mr)
    found = zip(map(int, own.ap_class_index), map(float, own.ap), strict=True)
    return {
        "map50": float(own.map50),
        "map50_95": float(own.map),
        "f1": 2 * precision * recall / (precision + recall) if precision + recall else 0.0,
        "classes": {label: {"name": model.names[label], "ap": ap} for label, ap in found},
        "optimizer": trained_with["optimizer"],
        "lr0": trained_with["lr0"],
        "epochs": trained_with["epochs"],
    } | {name: value for name, value in read_description(run).items() if name in {"engine", "optimizer"}}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    write_text(folder / "measured.json", json.dumps(measure(folder, json.loads(sys.argv[2]))))
