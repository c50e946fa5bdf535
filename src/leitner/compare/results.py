"""The result of one arm at one seed, and the table of runs.csv."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from leitner.compare.arms import Arm
from leitner.records import read_epochs
from leitner.report.curves import TrainingCurves, read_curves
from leitner.utils.errors import LeitnerError

METRICS = ("map50", "map50_95", "f1")
RUNS_SCHEMA = pl.Schema(
    {
        **{"arm": pl.String, "seed": pl.Int64, "epochs": pl.Int64, "wall_s": pl.Float64},
        **dict.fromkeys(METRICS, pl.Float64),
        **{"optimizer": pl.String, "lr0": pl.Float64, "engine": pl.String, "samples": pl.Int64, "status": pl.String},
    }
)


def try_read_curves(run_directory: Path) -> TrainingCurves | None:
    """Also return None for a results.csv in another format, which an outside command may write."""
    try:
        return read_curves(run_directory)
    except LeitnerError:
        return None


@dataclass(frozen=True)
class Result:
    arm: Arm
    seed: int
    directory: Path
    record: dict[str, Any] = field(default_factory=dict)  # wall_s, and `measured` from stock's validator
    failure: str = ""

    @property
    def wall_s(self) -> float:
        return self.record["wall_s"]

    @property
    def measured(self) -> dict[str, Any]:
        return self.record["measured"]

    @cached_property
    def curves(self) -> TrainingCurves | None:
        return try_read_curves(self.directory)

    @property
    def epoch_count(self) -> int:
        """The epochs that were trained: fewer than the `epochs` argument after early stopping."""
        return self.measured["epochs"] if self.curves is None else int(self.curves.epochs[-1])

    def to_row(self) -> dict[str, Any]:
        row: dict[str, Any] = {"arm": self.arm.name, "seed": self.seed, "status": "failed" if self.failure else "ok"}
        if self.failure:
            return row
        epochs = read_epochs(self.directory)
        return row | {
            "epochs": self.epoch_count,
            "wall_s": self.wall_s,
            **{name: self.measured[name] for name in (*METRICS, "optimizer", "lr0", "engine")},
            "samples": None if epochs is None else epochs["samples"].sum(),
        }


def build_runs_table(results: Sequence[Result]) -> pl.DataFrame:
    return pl.DataFrame([result.to_row() for result in results], schema=RUNS_SCHEMA)
