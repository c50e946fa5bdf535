"""Time each command and Python entry point on drawn shapes, beside its nearest match in stock.

    python benchmarks/commands.py [IMAGE_COUNT ...]

The model has five layers, so that the costs outside the network show. Without arguments it writes results/commands.csv.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl
from processes import cost

from leitner.compare.trial import STOCK_PROGRAM
from leitner.shapes import draw
from leitner.utils.files import write_table

STOCK, LEITNER = ("-c", STOCK_PROGRAM), ("-m", "leitner")
MODEL = {
    "backbone": [[-1, 1, "Conv", [width, 3, 2]] for width in (8, 16, 16, 32, 32)],
    "head": [[[2, 3, 4], 1, "Detect", ["nc"]]],
    "nc": 3,
}
VALIDATION_IMAGE_COUNT, GROWTH = 64, 1.15


def call_python(function: str, *arguments: object, **options: object) -> tuple[str, str]:
    return "-c", f"import leitner; leitner.{function}(*{arguments!r}, **{options!r})"


def generate_commands(directory: Path, image_count: int) -> Iterator[tuple[str, tuple]]:
    """Each command must have run before the next is requested."""
    data, model = str(draw(directory, image_count, VALIDATION_IMAGE_COUNT)), str(directory / "model.yaml")
    Path(model).write_text(json.dumps(MODEL))
    options = {"data": data, "imgsz": 64, "project": str(directory), "plots": False, "epochs": 1}
    argv, run = [f"{key}={value}" for key, value in options.items()], directory / "auto"
    best, audit_directory = str(run / "weights" / "best.pt"), directory / "audit"
    yield "leitner --help", (*LEITNER, "--help")
    yield "yolo train", (*STOCK, "train", f"model={model}", *argv)
    yield "leitner train", (*LEITNER, "train", f"model={model}", *argv, "budget=1", "name=auto")
    yield "YOLO.train", call_python(f"YOLO({model!r}).train", budget=1, **options)
    yield "leitner report", (*LEITNER, "report", run)
    yield "write_report", call_python("write_report", str(run))
    yield "yolo val split=train", (*STOCK, "val", f"model={best}", *argv, "split=train")
    yield "leitner audit", (*LEITNER, "audit", f"model={best}", f"out={audit_directory}", "min_score=0")
    yield "audit_labels", call_python("audit_labels", best, out=str(audit_directory), min_score=0)
    decisions = {"version": 1, "data": data, "task": "detect", "names": [], "keypoint_shape": None, "decisions": []}
    (decisions_file := directory / "decisions.json").write_text(json.dumps(decisions))
    yield "leitner apply", (*LEITNER, "apply", decisions_file, f"out={directory / 'corrected'}")
    yield "apply_decisions", call_python("apply_decisions", str(decisions_file), str(directory / "corrected-2"))
    yield "leitner tune", (*LEITNER, "tune", f"model={model}", *argv, "iterations=2", "budget=0.5")
    yield "YOLO.tune", call_python(f"YOLO({model!r}).tune", iterations=2, budget=0.5, **options)
    yield "leitner compare", (*LEITNER, "compare", f"model={model}", *argv, "arms=stock,auto", "seeds=0")
    yield "leitner update, no change", (*LEITNER, "update", run)
    draw(directory, round(GROWTH * image_count), 0)  # the same seed draws the same first images
    yield "leitner update", (*LEITNER, "update", run, "plots=False")
    yield "YOLO.update", call_python(f"YOLO({best!r}).update", plots=False)


if __name__ == "__main__":
    rows = []
    for image_count in list(map(int, sys.argv[1:])) or [200, 10_000]:
        with tempfile.TemporaryDirectory() as directory:
            for name, argv in generate_commands(Path(directory), image_count):
                rows.append({"command": name, "images": image_count, **cost(*argv)})
                print(*rows[-1].values(), flush=True)
    if not sys.argv[1:]:
        write_table(Path(__file__).parent / "results" / "commands.csv", pl.DataFrame(rows))
