"""`leitner update` against training again on all the data, and against fine-tuning with stock for as long.

    python benchmarks/update.py DATA_ROOT WORKLOAD SEED SCENARIO...

Each scenario trains on an earlier version of the workload's dataset, and updates to the whole of it. Finished runs are
reused. Rows go to results/update.csv.
"""

import csv
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from corruption import corrupt_dataset
from workloads import arguments

from leitner.report.curves import read_curves

HERE = Path(__file__).resolve().parent
GROWTH, CORRECTED_FRACTION = 1.15, 0.05
type Labels = dict[Path, list[str]]  # the lines of each image's label file


class Benchmark:
    def __init__(self, data_root: Path, workload: str, seed: int) -> None:
        self.settings, self.key = arguments(workload, data_root) | {"seed": seed}, (workload, seed)
        self.source = Path(self.settings.pop("data")).parent
        self.directory = HERE / "work" / f"update-{workload}-{seed}"
        self.names = list(yaml.safe_load((self.source / "data.yaml").read_text())["names"].values())
        self.training = self.read_labels("train", self.settings.pop("fraction", 1))
        self.validation = self.read_labels("val", 1)

    def read_labels(self, split: str, fraction: float) -> Labels:
        images = sorted((self.source / "images" / split).iterdir())
        paths = {image: self.source / "labels" / split / f"{image.stem}.txt" for image in images}
        return {image: paths[image].read_text().splitlines() for image in images[: round(fraction * len(images))]}

    def write_dataset(self, name: str, training: Labels, class_count: int | None = None) -> Path:
        root, names = self.directory / "data" / name, self.names[:class_count]
        if not root.exists():
            for split, labels in (("train", training), ("val", self.validation)):
                for kind in ("images", "labels"):
                    (root / kind / split).mkdir(parents=True)
                for image, lines in labels.items():
                    shutil.copy(image, root / "images" / split)
                    known_lines = (line for line in lines if float(line.split()[0]) < len(names))
                    (root / "labels" / split / f"{image.stem}.txt").write_text("\n".join(known_lines))
            (root / "data.yaml").write_text(json.dumps({"train": "images/train", "val": "images/val", "names": names}))
        return root / "data.yaml"

    def run_command(self, name: str, command: list[str], settings: dict[str, Any]) -> float:
        """Returns the wall time. A run that has a row already is not repeated."""
        with (HERE / "results" / "update.csv").open("a+", buffering=1) as file:
            file.seek(0)
            for *key, wall_s, _ in csv.reader(file):
                if key == [*map(str, self.key), name]:
                    return float(wall_s)
            settings = settings | {"project": self.directory, "name": name, "exist_ok": True}
            argv = [str(Path(sys.executable).with_name(command[0])), *command[1:]]
            started = time.perf_counter()
            subprocess.run([*argv, *(f"{key}={value}" for key, value in settings.items())], check=True)
            wall_s = time.perf_counter() - started
            accuracy = 100 * read_curves(self.directory / name).accuracy.max()
            print(*self.key, name, f"{wall_s:.0f}", f"{accuracy:.2f}", sep=",", file=file)
            return wall_s

    def train(self, name: str, training: Labels, class_count: int | None = None) -> None:
        data = self.write_dataset(name, training, class_count)
        self.run_command(name, ["leitner", "train"], self.settings | {"data": data})

    def update(self, name: str, earlier_name: str, data: Path) -> float:
        settings = {"data": data, "seed": self.settings["seed"]}
        return self.run_command(name, ["leitner", "update", str(self.directory / earlier_name)], settings)

    def select_images(self, fraction: float) -> Labels:
        """A larger fraction includes each smaller one."""
        images = np.random.default_rng(self.settings["seed"]).permutation(list(self.training))
        return {image: self.training[image] for image in images[: round(fraction * len(images))]}

    def run_scenario(self, scenario: str) -> None:
        whole, earlier_name = self.write_dataset("all", self.training), f"{scenario}-before"
        match scenario:
            case "retrain":
                return self.train("all", self.training)
            case "images":
                self.train(earlier_name, self.select_images(1 / GROWTH))
            case "labels":
                if not (corrupted := self.directory / "data" / earlier_name).exists():
                    corrupt_dataset(whole, corrupted, CORRECTED_FRACTION, seed=self.settings["seed"])
                self.run_command(earlier_name, ["leitner", "train"], self.settings | {"data": corrupted / "data.yaml"})
            case "class":  # the last class and its images arrive together
                last = f"{len(self.names) - 1} "
                earlier = {i: lines for i, lines in self.training.items() if not any(x.startswith(last) for x in lines)}
                self.train(earlier_name, earlier, len(self.names) - 1)
            case "chain":
                self.train(earlier_name, self.select_images(GROWTH**-5))
                for step in range(1, 5):
                    data = self.write_dataset(f"chain-{step}", self.select_images(GROWTH ** (step - 5)))
                    self.update(f"chain-{step}", earlier_name, data)
                    earlier_name = f"chain-{step}"
            case "stock":
                return self.run_stock_controls(whole)
        self.update(f"{scenario}-update", earlier_name, whole)

    def run_stock_controls(self, whole: Path) -> None:
        """After the scenario `images`. Stock's `time=` leaves out its start-up and last validation, so it gets more."""
        hours, earlier = self.update("images-update", "images-before", whole) / 3600, self.select_images(1 / GROWTH)
        added = self.write_dataset("added", {i: lines for i, lines in self.training.items() if i not in earlier})
        settings = self.settings | {"model": self.directory / "images-before/weights/best.pt", "time": hours}
        for name, data in (("images-stock-all", whole), ("images-stock-added", added)):
            self.run_command(name, ["yolo", "train"], settings | {"data": data})


if __name__ == "__main__":
    for scenario in sys.argv[4:]:
        Benchmark(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])).run_scenario(scenario)
