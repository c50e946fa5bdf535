"""`leitner demo`."""

import os
from pathlib import Path

lazy from leitner import shapes
lazy from leitner.compare.session import compare_runs
lazy from leitner.yolo.arguments import parse

HELP = """\
Draw a small data set of shapes, train on it with stock Ultralytics and with Leitner, and print both times and
accuracies. Needs no download and no GPU. Takes the arguments of `leitner compare`.

Example:
  leitner demo project=runs name=demo"""
DEFAULTS = {"model": "yolov8n.yaml", "imgsz": 64, "epochs": 30, "cache": "ram", "plots": False, "device": "cpu"}
TRAIN_IMAGES, VAL_IMAGES = 600, 100


def run(argv: list[str]) -> None:
    os.environ["YOLO_OFFLINE"] = "1"  # read when Ultralytics is imported, which `parse` triggers
    arguments = DEFAULTS | {"arms": "stock,auto", "seeds": 0, "project": "runs", "name": "demo"} | parse(argv)
    data_directory = Path(str(arguments["project"]), str(arguments["name"]), "shapes")
    data = str(shapes.draw(data_directory, TRAIN_IMAGES, VAL_IMAGES))
    print(f"\n{compare_runs(**{'data': data} | arguments).describe()}")
