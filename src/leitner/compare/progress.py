"""Print the progress of an experiment, and an estimate of the remaining time."""

import time
from datetime import timedelta
from pathlib import Path

from leitner.compare.results import Result, try_read_curves
from leitner.records import read_epochs

PRINT_INTERVAL_S = 60


class Progress:
    def __init__(self, arms: list[str], worker_count: int) -> None:
        """`arms` has an entry for each run."""
        self.remaining_arms, self.run_count, self.worker_count = list(arms), len(arms), worker_count
        self.wall_s_by_arm: dict[str, float] = {}
        self.running: dict[Path, tuple[str, int, float]] = {}
        self.last_print_time = time.monotonic()

    def record_start(self, arm: str, directory: Path, epochs: int, reused: bool) -> None:
        if not reused:
            self.running[directory] = arm, epochs, time.monotonic()
            self._print_line(f"{directory.name} started")

    def record_finish(self, result: Result) -> None:
        reused = self.running.pop(result.directory, None) is None
        self.remaining_arms.remove(result.arm.name)
        if result.failure:
            self._print_line(f"{result.directory.name} FAILED: {result.failure}")
        else:
            self.wall_s_by_arm[result.arm.name] = result.wall_s
            outcome = f"{result.wall_s:.0f} s, mAP50-95 {100 * result.measured['map50_95']:.1f}"
            self._print_line(f"{result.directory.name} {'reused' if reused else 'finished'}: {outcome}")

    def print_if_due(self) -> None:
        if self.running and time.monotonic() - self.last_print_time > PRINT_INTERVAL_S:
            self._print_line(
                ", ".join(
                    f"{directory.name} at {self._read_completed_fraction(directory):.0%}" for directory in self.running
                )
            )

    def _read_completed_fraction(self, directory: Path) -> float:
        """Prefer epochs.csv, because a Leitner run's results.csv has only the validated epochs."""
        if (epochs := read_epochs(directory)) is not None:
            return len(epochs) / self.running[directory][1]
        curves = try_read_curves(directory)
        return 0 if curves is None else float(curves.epochs[-1]) / self.running[directory][1]

    def _estimate_remaining_s(self) -> float | None:
        """An arm that has not run yet is taken to match the fastest, as the controls do."""
        estimates_s, total_elapsed_s = dict(self.wall_s_by_arm), 0.0
        for directory, (arm, _, started) in self.running.items():
            elapsed = time.monotonic() - started
            total_elapsed_s += elapsed
            if elapsed > 1 and (fraction := self._read_completed_fraction(directory)):
                estimates_s.setdefault(arm, elapsed / fraction)
        if not estimates_s or not self.remaining_arms:
            return None
        total_s = sum(estimates_s.get(arm, min(estimates_s.values())) for arm in self.remaining_arms)
        return max(total_s - total_elapsed_s, 0) / self.worker_count

    def _print_line(self, message: str) -> None:
        seconds = self._estimate_remaining_s()
        suffix = "" if seconds is None else f"; about {timedelta(seconds=round(seconds))} left"
        print(f"[{self.run_count - len(self.remaining_arms)}/{self.run_count}] {message}{suffix}", flush=True)
        self.last_print_time = time.monotonic()
