"""Write compare.html."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from statistics import fmean
from typing import Any

import numpy as np

from leitner.compare.comparison import UNSTABLE_TIMING_NOTICE, Comparison
from leitner.compare.results import Result
from leitner.report.charts import create_epoch_axes
from leitner.report.pages import chart, colours, embedded, write_page


def _stack_curves(results: Sequence[Result]) -> dict[str, np.ndarray]:
    """Return arrays of shape (seeds, epochs), at the epochs that every seed validated. Metrics are in points."""
    all_curves = [result.curves for result in results if result.curves and result.curves.f1 is not None]
    if not all_curves:
        return {}
    common_epochs = reduce(np.intersect1d, (curves.epochs for curves in all_curves))
    rows = defaultdict(list)
    for curves in all_curves:
        assert curves.f1 is not None
        points = {name: 100 * values for name, values in (curves.metrics | {"F1": curves.f1}).items()}
        for name, values in {"epoch": curves.epochs, "elapsed_s": curves.elapsed_s, **points}.items():
            rows[name].append(values[np.isin(curves.epochs, common_epochs)])
    return {name: np.array(values) for name, values in rows.items()}


def _plot_charts(results_by_arm: dict[str, list[Result]]) -> list[dict[str, str]]:
    time_axes = chart("seconds", "mAP50-95")
    epoch_axes = {name: create_epoch_axes(name) for name in ("F1", "mAP50")}
    for (arm, results), colour in zip(results_by_arm.items(), colours(), strict=False):
        final_points = [100 * result.measured["map50_95"] for result in results]
        time_axes.plot([result.wall_s for result in results], final_points, "o", color=colour, label=arm)
        if stacked := _stack_curves(results):
            time_axes.plot(stacked["elapsed_s"].mean(0), stacked["mAP50-95"].mean(0), color=colour, linewidth=1)
            for name, axes in epoch_axes.items():
                epochs, values = stacked["epoch"][0], stacked[name]
                axes.plot(epochs, values.mean(0), color=colour, label=arm)
                axes.fill_between(epochs, values.min(0), values.max(0), color=colour, alpha=0.2, linewidth=0)
    captions = {time_axes: "Accuracy against time. A dot is one run's best.pt at its whole command's wall time."} | {
        axes: f"Mean {name} by epoch. The band runs from the lowest seed to the highest."
        for name, axes in epoch_axes.items()
    }
    return [{"caption": caption, "source": embedded(axes)} for axes, caption in captions.items()]


def _tabulate_classes(results_by_arm: dict[str, list[Result]], baseline: str) -> list[dict[str, Any]]:
    def compute_mean_ap(arm: str, class_id: str) -> float:
        return 100 * fmean(result.measured["classes"].get(class_id, {"ap": 0})["ap"] for result in results_by_arm[arm])

    classes = results_by_arm[baseline][0].measured["classes"] if baseline in results_by_arm else {}
    return [
        {
            "name": entry["name"],
            "baseline": compute_mean_ap(baseline, class_id),
            "changes": [
                compute_mean_ap(arm, class_id) - compute_mean_ap(baseline, class_id)
                for arm in results_by_arm
                if arm != baseline
            ],
        }
        for class_id, entry in classes.items()
    ]


def write_comparison_page(comparison: Comparison, results: Sequence[Result], settings: str, machine: str) -> None:
    results_by_arm = defaultdict(list)
    for result in results:
        if not result.failure:
            results_by_arm[result.arm.name].append(result)
    write_page(
        comparison.path,
        "compare.html",
        comparison=comparison,
        unstable_timing_notice=UNSTABLE_TIMING_NOTICE,
        other_arms=[arm for arm in results_by_arm if arm != comparison.baseline],
        charts=_plot_charts(results_by_arm) if results_by_arm else [],
        classes=_tabulate_classes(results_by_arm, comparison.baseline),
        failures=[result for result in results if result.failure],
        settings=settings,
        machine=machine,
    )
