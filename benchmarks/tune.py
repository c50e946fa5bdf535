"""`leitner tune` against stock's tuner, with a tenth of its time.

    python benchmarks/tune.py DATA_ROOT

Both tuners run with their default search space. Rows go to results/tune.csv.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import polars as pl
from workloads import arguments

from leitner.utils.files import write_table

HERE = Path(__file__).resolve().parent
SMALL_WORKLOAD = {"fraction": 0.15, "imgsz": 96, "epochs": 10}
STOCK_ITERATIONS, TIME_FRACTION = 12, 0.1
PROGRAM = """
import importlib, json, sys
settings = json.loads(sys.argv[2])
importlib.import_module(sys.argv[1]).YOLO(settings.pop("model")).tune(**settings)
"""


def run_tuner(package: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Run the tuner of `package` in a new process, and return its row."""
    project, name = HERE / "work", f"tune-{package}-{time.time_ns()}"
    settings = settings | {"project": str(project), "name": name, "plots": False}
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", PROGRAM, package, json.dumps(settings)], check=True)
    wall_s = round(time.perf_counter() - started)
    lines = (project / name / "tune_results.ndjson").read_text().splitlines()
    accuracies = [round(100 * json.loads(line)["fitness"], 2) for line in lines]
    return {
        "tuner": package,
        "wall_s": wall_s,
        "completed_trials": len(accuracies),
        "first_map50_95": accuracies[0],
        "best_map50_95": max(accuracies),
    }


def main(data_root: Path) -> None:
    settings = arguments("finetune-large", data_root) | SMALL_WORKLOAD
    # Ultralytics' tuning guide validates only the last epoch of each trial.
    stock = run_tuner("ultralytics", settings | {"iterations": STOCK_ITERATIONS, "val": False})
    ours = run_tuner("leitner", settings | {"time": TIME_FRACTION * stock["wall_s"] / 3600})
    write_table(HERE / "results" / "tune.csv", pl.DataFrame([stock, ours]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
