"""Run experiments, and put their rows in results/experiments.csv.

    python benchmarks/run.py DATA_ROOT [EXPERIMENT ...] [key=value ...]

With no EXPERIMENT, runs the six standard workloads. Any key=value goes to `leitner compare`. All rows of a seed are
replaced together, so that the times in one ratio come from one machine.
"""

import shlex
import sys
from pathlib import Path

import polars as pl
from experiments import EXPERIMENTS
from workloads import WORKLOADS, arguments

from leitner.compare.session import compare_runs
from leitner.utils.errors import LeitnerError, unknown
from leitner.utils.files import write_table
from leitner.yolo.arguments import parse

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results" / "experiments.csv"


def run(experiment: str, data_root: Path, overrides: dict) -> pl.DataFrame:
    root = shlex.quote(str(data_root.resolve()))
    chosen = {
        key: value.format(root=root) if key.startswith("arm.") else value
        for key, value in EXPERIMENTS[experiment].items()
    }
    if "workload" in chosen:
        chosen = arguments(chosen.pop("workload"), data_root) | chosen
    else:
        chosen["data"] = str(data_root / chosen["data"])
    if "arms" in overrides:  # the arms that are left out take their definitions with them
        names = str(overrides["arms"]).split(",")
        chosen = {key: value for key, value in chosen.items() if "." not in key or key.partition(".")[2] in names}
    comparison = compare_runs(**{"project": str(HERE / "work"), "name": experiment} | chosen | overrides)
    print(f"\n{comparison.describe()}")
    return comparison.runs


def publish(runs: pl.DataFrame, table: Path = RESULTS) -> None:
    stored = pl.read_csv(table, schema=runs.schema) if table.exists() else runs.clear()
    others = stored.join(runs, ["experiment", "seed"], "anti", maintain_order="left")
    write_table(table, pl.concat([others, runs]).sort("experiment", "seed", maintain_order=True))


def main(words: list[str]) -> None:
    positional = [word for word in words if "=" not in word]
    if not positional:
        raise LeitnerError(f"{__doc__}\nExperiments: {', '.join(EXPERIMENTS)}")
    data_root, *experiments = positional
    overrides = parse(word for word in words if "=" in word)
    for experiment in set(experiments) - set(EXPERIMENTS):
        raise unknown("experiment", experiment, EXPERIMENTS)
    for experiment in experiments or WORKLOADS:
        runs = run(experiment, Path(data_root), overrides).select(pl.lit(experiment).alias("experiment"), pl.all())
        # An experiment with other training arguments is not the published one.
        if all(key in {"arms", "seeds", "parallel", "margin"} or key.startswith("command.") for key in overrides):
            publish(runs)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except LeitnerError as error:
        sys.exit(str(error))
