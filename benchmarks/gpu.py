"""The GPU checks, then whole-command measurements at 640 pixels, the most important first, within 15 minutes.

    python benchmarks/gpu.py DATA_ROOT [--epochs 30] [--only NAME ...]

DATA_ROOT holds the wildlife dataset and the weights. Each result is appended to work/gpu/results.csv at once, and a
second call continues with the measurements that are missing there.
"""

import argparse
import csv
import os
import subprocess
import sys
import time
from pathlib import Path

from workloads import arguments

HERE = Path(__file__).resolve().parent
OUTPUT_DIRECTORY = HERE / "work" / "gpu"
TIMEOUT_S = 15 * 60
STOCK = [sys.executable, "-c", "from ultralytics.cfg import entrypoint; entrypoint()", "train"]
AUTO = [sys.executable, "-m", "leitner", "train"]
UNIFORM = [*AUTO, "policy=uniform"]
TWO_CORES = ["taskset", "-c", "0,1"]
# name: (command, model)
MEASUREMENTS = {
    "yolo26n-uniform": (UNIFORM, "yolo26n.pt"),
    "yolo26n-stock": (STOCK, "yolo26n.pt"),
    "yolo26n-auto": (AUTO, "yolo26n.pt"),
    "yolo26n-uniform-two-cores": ([*TWO_CORES, *UNIFORM], "yolo26n.pt"),
    "yolov8n-uniform": (UNIFORM, "yolov8n.pt"),
    "yolov8n-stock": (STOCK, "yolov8n.pt"),
    "yolo26n-stock-two-cores": ([*TWO_CORES, *STOCK], "yolo26n.pt"),
    "yolo26n-stock-compile": ([*STOCK, "compile=True"], "yolo26n.pt"),
    "yolo26m-uniform": (UNIFORM, "yolo26m.yaml"),
    "yolo26m-stock": (STOCK, "yolo26m.yaml"),
}


def run_measurement(name: str, data_root: Path, epochs: int, timeout_s: float) -> dict:
    command, model = MEASUREMENTS[name]
    settings = arguments("finetune-large", data_root) | {"imgsz": 640, "epochs": epochs, "device": 0}
    settings |= {"project": OUTPUT_DIRECTORY, "name": name, "exist_ok": True}
    settings["model"] = path if (path := data_root.resolve() / model).exists() else model
    started = time.perf_counter()
    with (OUTPUT_DIRECTORY / f"{name}.log").open("w") as log:
        argv = [*command, *(f"{key}={value}" for key, value in settings.items())]
        subprocess.run(argv, stdout=log, stderr=subprocess.STDOUT, check=True, timeout=timeout_s)
    wall_s = time.perf_counter() - started
    with (OUTPUT_DIRECTORY / name / "results.csv").open() as file:
        accuracy = max(float(row["metrics/mAP50-95(B)"]) for row in csv.DictReader(file))
    return {"name": name, "epochs": epochs, "wall_s": round(wall_s, 1), "map50_95": accuracy}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_root", type=Path)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, help="these measurements, without the checks")
    options, deadline = parser.parse_args(), time.monotonic() + TIMEOUT_S
    if subprocess.call([sys.executable, "-c", "import sys, torch; sys.exit(not torch.cuda.is_available())"]):
        sys.exit("PyTorch finds no GPU.")
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    results = OUTPUT_DIRECTORY / "results.csv"
    if not results.exists():
        if not options.only:
            checks = ["-m", "pytest", "-q", f"-n={min(os.cpu_count() or 1, 8)}", HERE.parent / "tests" / "test_gpu.py"]
            subprocess.run([sys.executable, *checks], check=True)
        results.write_text("name,epochs,wall_s,map50_95\n")
    for name in options.only or MEASUREMENTS:
        if f"\n{name},{options.epochs}," not in results.read_text():
            try:
                row = run_measurement(name, options.data_root, options.epochs, deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                sys.exit(f"Stopped during {name}, after {TIMEOUT_S} s. Run this again to continue.")
            with results.open("a") as file:
                print(*row.values(), sep=",", file=file)
            print(row, flush=True)


if __name__ == "__main__":
    main()
