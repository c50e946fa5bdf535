"""Choose an arm from the differences against the baseline, and state the reason."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from leitner.compare.differences import MAX_SUGGESTED_SEED_COUNT, Difference

MIN_SPEEDUP = 1.05
SPEEDUP_TIE_RATIO = 1.15  # arms within this ratio of the fastest are ranked by accuracy
ACCEPTABLE_OUTCOMES = ("equivalent", "better", "no worse")


@dataclass(frozen=True)
class Recommendation:
    arm: str | None  # None if the runs support no choice
    time_saved_s: float  # per run of `arm`, against the baseline; 0 if `arm` is None or the baseline
    headline: str
    reason: str


def format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _describe_time(difference: Difference) -> str:
    reference_s, saved_s = fmean(difference.reference_wall_s), difference.time_saved_s
    if saved_s < 0:
        return f"takes {format_duration(-saved_s)} longer than {difference.reference}'s {format_duration(reference_s)}"
    return (
        f"saves {format_duration(saved_s)} of {difference.reference}'s {format_duration(reference_s)} "
        f"per run ({saved_s / reference_s:.0%})"
    )


def _describe_evidence(difference: Difference) -> str:
    margin = f"{difference.margin:g}-point margin"
    conclusions = {
        "equivalent": f"equivalent within the {margin}",
        "better": "better",
        "worse": "worse",
        "no worse": f"no worse, since a loss beyond the {margin} is ruled out",
        "inconclusive": f"inconclusive, since a loss beyond the {margin} is not ruled out",
    }
    seed_count = len(difference.seeds)
    return (
        f"Over {seed_count} seed{'s' * (seed_count > 1)}, {difference.arm} ran at {difference.format_speedup()} the "
        f"speed of {difference.reference}. Its accuracy, {difference.format_accuracy_change()} points of mAP50-95, is "
        f"{conclusions[difference.outcome]}."
    )


def _suggest_next_step(difference: Difference) -> str:
    rerun = "Run the same command with more seeds; finished runs are reused."
    if len(difference.seeds) == 1:
        return f"One seed gives no interval. {rerun}"
    if difference.outcome != "inconclusive":
        return f"The speed-up's interval includes 1. {rerun}"
    if (seed_count := difference.estimate_seed_count()) is None:
        return f"At this mean and variance, even {MAX_SUGGESTED_SEED_COUNT} seeds would not rule that loss out."
    return f"About {seed_count} seeds in total would rule it out if the mean and variance hold. {rerun}"


def _get_accuracy_change(difference: Difference) -> float:
    return difference.accuracy_change.estimate


def _select_fastest(differences: Sequence[Difference]) -> Difference:
    min_speedup = max(difference.speedup.estimate for difference in differences) / SPEEDUP_TIE_RATIO
    tied = [difference for difference in differences if difference.speedup.estimate >= min_speedup]
    return max(tied, key=_get_accuracy_change)


def recommend_arm(differences: Sequence[Difference]) -> Recommendation:
    """`differences` all have the baseline as their reference."""
    if not differences:
        return Recommendation(None, 0, "No recommendation.", "No arm finished at the same seed as the baseline.")
    baseline = differences[0].reference
    faster = [item for item in differences if item.speedup.estimate >= MIN_SPEEDUP and item.time_saved_s > 0]

    if confirmed := [item for item in faster if item.outcome in ACCEPTABLE_OUTCOMES and item.speedup.low > 1]:
        best = _select_fastest(confirmed)
        headline = f"Use {best.arm}: it {_describe_time(best)}."
        return Recommendation(best.arm, best.time_saved_s, headline, _describe_evidence(best))

    if better := [item for item in differences if item.outcome == "better"]:
        best = max(better, key=_get_accuracy_change)
        headline = f"Use {best.arm} for its accuracy: it {_describe_time(best)}."
        return Recommendation(best.arm, best.time_saved_s, headline, _describe_evidence(best))

    if plausible := [item for item in faster if item.outcome != "worse" and _get_accuracy_change(item) > -item.margin]:
        best = _select_fastest(plausible)
        uncertain = "accuracy" if best.outcome == "inconclusive" else "speed-up"
        headline = f"Undecided: {best.arm} {_describe_time(best)}, but its {uncertain} is not confirmed."
        return Recommendation(None, 0, headline, f"{_describe_evidence(best)} {_suggest_next_step(best)}")

    if faster:
        best = max(faster, key=_get_accuracy_change)
        verb = "loses" if best.outcome == "worse" else "may lose"
        loss = f"{verb} {-_get_accuracy_change(best):.1f} points of mAP50-95"
        headline = f"Keep {baseline}: {best.arm} {_describe_time(best)}, but {loss}."
    else:
        best = _select_fastest(differences)
        headline = f"Keep {baseline}: no arm saves a useful amount of time."
    return Recommendation(baseline, 0, headline, _describe_evidence(best))
