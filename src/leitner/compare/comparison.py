"""The result of `compare_runs`, and its tables as text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from leitner.compare.arms import Arm
from leitner.compare.definitions import define_arms
from leitner.compare.differences import Difference, compute_difference
from leitner.compare.recommendation import Recommendation, recommend_arm
from leitner.compare.results import Result, build_runs_table
from leitner.compare.timing import find_unstable_timings
from leitner.report.learning_curve import MIN_ACCURACY

type TextTable = list[dict[str, str]]

UNSTABLE_TIMING_NOTICE = "Timings were unstable, so the speed-ups and the time saved may be wrong."


@dataclass(frozen=True)
class Comparison:
    path: Path  # of compare.html; runs.csv and runs/ are in the same directory
    baseline: str
    margin: float  # points of mAP50-95
    recommendation: Recommendation
    differences: list[Difference]  # every arm against the baseline, then every policy against the controls
    timing_warnings: list[str]
    arm_definitions: dict[str, str]
    runs: pl.DataFrame  # the rows of runs.csv

    def tabulate_differences(self) -> TextTable:
        return [
            {
                "arm": difference.arm,
                "against": difference.reference,
                "speed-up": difference.format_speedup(),
                "mAP50-95 change": difference.format_accuracy_change(),
                "accuracy": difference.outcome,
                "speed-up by seed": ", ".join(f"{speedup:.2f}" for speedup in difference.speedups),
                "change by seed": ", ".join(f"{change:+z.1f}" for change in difference.accuracy_changes),
            }
            for difference in self.differences
        ]

    def tabulate_arms(self) -> TextTable:
        """One row per arm, with means over its finished runs and accuracy in points."""
        rows = []
        for (arm,), attempts in self.runs.group_by("arm", maintain_order=True):
            finished = attempts.filter(status="ok")
            failed_count = len(attempts) - len(finished)
            row = {"arm": str(arm), "runs": f"{len(finished)}" + f", {failed_count} failed" * bool(failed_count)}
            row |= dict.fromkeys(("epochs", "wall s", "mAP50-95", "mAP50", "F1", "optimizer", "engine"), "")
            if len(finished):
                means = finished.select("epochs", "wall_s", "map50_95", "map50", "f1").mean().row(0)
                row["epochs"], row["wall s"] = (f"{mean:.0f}" for mean in means[:2])
                row["mAP50-95"], row["mAP50"], row["F1"] = (f"{100 * mean:.1f}" for mean in means[2:])
                row["optimizer"] = f"{finished['optimizer'][0]} {finished['lr0'][0]:g}"
                row["engine"] = finished["engine"][0]
            rows.append(row)
        return rows

    def describe(self) -> str:
        """Return the text that `leitner compare` prints."""
        paragraphs = [f"{self.recommendation.headline}\n{self.recommendation.reason}"]
        if self.timing_warnings:
            paragraphs.append("\n  ".join([UNSTABLE_TIMING_NOTICE, *self.timing_warnings]))
        if self.differences:
            paragraphs.append(_format_table(self.tabulate_differences()))
        if any(len(difference.seeds) > 1 for difference in self.differences):
            paragraphs[-1] += "\nRanges and ± are 95% confidence intervals, paired by seed."
        return "\n\n".join([*paragraphs, _format_table(self.tabulate_arms()), f"Results: {self.path}"])


def _format_table(rows: TextTable) -> str:
    widths = {title: max(len(title), *(len(row[title]) for row in rows)) for title in rows[0]}
    lines = [{title: title for title in widths}, *rows]
    return "\n".join("  ".join(line[title].ljust(width) for title, width in widths.items()).rstrip() for line in lines)


def select_baseline(arms: Sequence[Arm]) -> Arm:
    return next((arm for arm in arms if arm.kind == "stock"), arms[0])


def build_comparison(
    results: Sequence[Result], output_directory: Path, margin: float, common_arguments: Mapping[str, Any]
) -> Comparison:
    arms = list({result.arm.name: result.arm for result in results}.values())
    baseline, runs = select_baseline(arms).name, build_runs_table(results)
    pairs = [(arm.name, baseline) for arm in arms if arm.name != baseline]
    pairs += [(arm.name, control.name) for arm in arms if arm.is_policy for control in arms if control.is_control]
    differences = [difference for pair in pairs if (difference := compute_difference(runs, *pair, margin))]
    recommendation = recommend_arm([difference for difference in differences if difference.reference == baseline])
    if differences and (runs["map50_95"].drop_nulls() < MIN_ACCURACY).all():
        reason = "Every run is under 1 point of mAP50-95, so equal accuracy means nothing. Train for more epochs."
        recommendation = Recommendation(None, 0, "No recommendation.", reason)
    return Comparison(
        path=output_directory / "compare.html",
        baseline=baseline,
        margin=margin,
        recommendation=recommendation,
        differences=differences,
        timing_warnings=find_unstable_timings(results),
        arm_definitions=define_arms(arms, results, baseline, common_arguments),
        runs=runs,
    )
