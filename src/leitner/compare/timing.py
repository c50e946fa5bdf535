"""Detect timings that cannot be trusted: equal work that took unequal time."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from leitner.compare.arms import STOCK_KINDS
from leitner.compare.results import Result, build_runs_table

MAX_SEED_TIME_RATIO = 1.25  # slowest to fastest seed of one arm
MAX_EPOCH_TIME_RATIO = 1.5  # 90th to 10th percentile of one run's epochs
MIN_EPOCH_COUNT = 4
DEFAULT_CLOSE_MOSAIC = 10


def _check_seeds(results: Sequence[Result]) -> Iterator[str]:
    """Controls are skipped, because their amount of work differs by seed."""
    runs = build_runs_table([result for result in results if not result.arm.is_control])
    for (arm,), rows in runs.group_by("arm", maintain_order=True):
        # Early stopping changes a run's work, so both the wall time and the time per unit of work must vary.
        unit_s = rows.select(pl.col("wall_s") / pl.coalesce("samples", "epochs")).to_series().to_numpy()
        wall_s = rows["wall_s"].to_numpy()
        if min(wall_s.max() / wall_s.min(), unit_s.max() / unit_s.min()) > MAX_SEED_TIME_RATIO:
            yield f"{arm} took from {wall_s.min():.0f} s to {wall_s.max():.0f} s across seeds."


def _check_epochs(result: Result) -> Iterator[str]:
    """Only stock's epochs are equal work: apart from the first, and separately with and without mosaic."""
    curves = result.curves
    if result.arm.kind not in STOCK_KINDS or curves is None:
        return
    durations_s = np.diff(curves.elapsed_s) / np.diff(curves.epochs)
    last_mosaic_epoch = result.measured["epochs"] - result.arm.arguments.get("close_mosaic", DEFAULT_CLOSE_MOSAIC)
    has_mosaic = curves.epochs[1:] <= last_mosaic_epoch
    for phase_s in (durations_s[has_mosaic], durations_s[~has_mosaic]):
        if len(phase_s) >= MIN_EPOCH_COUNT:
            low_s, high_s = np.percentile(phase_s, [10, 90])
            if high_s > MAX_EPOCH_TIME_RATIO * low_s:
                yield f"Equal epochs of {result.directory.name} took from {low_s:.1f} s to {high_s:.1f} s."
                return


def find_unstable_timings(results: Sequence[Result]) -> list[str]:
    """Return one sentence per arm or run whose timing varied more than equal work should."""
    finished = [result for result in results if not result.failure]
    return [*_check_seeds(finished), *(warning for result in finished for warning in _check_epochs(result))]
