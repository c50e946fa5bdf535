import json
import math
import os
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import quick_words, shapes_named

from leitner import LeitnerError
from leitner.cli import run
from leitner.compare import inputs
from leitner.compare.arms import Arm, read_arms
from leitner.compare.comparison import build_comparison
from leitner.compare.controls import build_control_arguments
from leitner.compare.differences import Difference, compute_difference
from leitner.compare.experiment import Experiment
from leitner.compare.page import write_comparison_page
from leitner.compare.progress import Progress
from leitner.compare.recommendation import recommend_arm
from leitner.compare.results import Result, build_runs_table
from leitner.compare.session import compare_runs
from leitner.compare.timing import find_unstable_timings
from leitner.compare.trial import Slot
from leitner.yolo.arguments import parse

MARKUP = "<script>document.title='x'</script> 安全帽"


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """A real comparison of every kind of arm."""
    directory = tmp_path_factory.mktemp("comparison")
    data = shapes_named(directory / "data", [MARKUP, "$x$", "=1+1"])
    borrow = "import shutil, sys; shutil.copytree(sys.argv[1] + '/stock-seed4', sys.argv[1] + '/' + sys.argv[2])"
    arguments = parse(quick_words(directory, data, epochs=4)) | {
        "arms": "stock,short,random,half,borrowed,broken",
        "seeds": 4,
        "arm.half": "policy=auto budget=0.5",
        "command.borrowed": shlex.join([sys.executable, "-c", borrow, "{project}", "{name}"]),
        "command.broken": "no-such-program {args}",
    }
    return arguments, compare_runs(**arguments), directory / "run"


def read_record(directory, arm):
    return json.loads((directory / "runs" / f"{arm}-seed4.json").read_text())


def test_every_arm_is_measured_and_a_failed_one_is_shown(compared):
    _, comparison, directory = compared
    runs = comparison.runs
    assert pl.read_csv(directory / "runs.csv").select("arm", "status", "engine").rows() == [
        ("stock", "ok", "stock"),
        ("short", "ok", "stock"),
        ("random", "ok", "fast"),
        ("half", "ok", "fast"),
        ("borrowed", "ok", "outside"),
        ("broken", "failed", None),
    ]
    assert runs["map50"][0] == runs["map50"][4]
    assert runs["wall_s"].drop_nulls().min() > 0
    assert "leitner" not in read_record(directory, "stock")["command"][2]


def test_controls_get_stocks_optimizer_and_the_policys_samples(compared):
    _, comparison, directory = compared
    runs = comparison.runs
    assert runs.select("optimizer", "lr0").head(3).n_unique() == 1
    assert "optimizer=AdamW" in read_record(directory, "short")["command"]
    assert runs["epochs"][1] <= runs["epochs"][0]
    assert runs["samples"].to_list()[2:4] == [96, 96]


def test_progress_counts_epochs_that_were_not_validated(tmp_path, capsys):
    (tmp_path / "leitner").mkdir()
    (tmp_path / "leitner" / "epochs.csv").write_text("epoch\n0\n1\n2\n")
    progress = Progress(["auto"], 1)
    progress.record_start("auto", tmp_path, 10, reused=False)
    progress.last_print_time -= 100
    progress.print_if_due()
    assert " at 30%" in capsys.readouterr().out


def test_the_time_left_for_a_control_is_that_of_the_fastest_arm(tmp_path, capsys):
    progress = Progress(["stock", "auto", "short"], 1)
    for name, seconds in (("stock", 2400), ("auto", 600)):
        progress.record_finish(
            Result(Arm(name, name, {}), 0, tmp_path, {"wall_s": seconds, "measured": {"map50_95": 0.5}})
        )
    assert capsys.readouterr().out.endswith("about 0:10:00 left\n")


def test_runs_are_reused_only_while_settings_and_data_are_the_same(compared, tmp_path):
    arguments, comparison, directory = compared
    assert compare_runs(**arguments).runs.equals(comparison.runs)

    program = "import shutil, sys; open(sys.argv[1] + '/count', 'a').write('x'); shutil.copytree(*sys.argv[2:4])"
    argv = [
        sys.executable,
        "-c",
        program,
        str(tmp_path),
        str(directory / "runs/stock-seed4"),
        "{project}/{name}",
        "{args}",
    ]
    data = shutil.copytree(Path(arguments["data"]).parent, tmp_path / "data") / "data.yaml"
    own = parse(quick_words(tmp_path, data)) | {"arms": "a", "seeds": 0, "command.a": shlex.join(argv)}
    label = data.parent / "labels/train/00000.txt"
    counts = []
    for change in ({}, {}, {"epochs": 5}, {"epochs": 5}):
        compare_runs(**own | change)
        counts.append(len((tmp_path / "count").read_text()))
        if len(counts) == 3:
            label.write_text("0 0.5 0.5 0.2 0.2")
    assert counts == [1, 1, 2, 3]


def test_the_page_works_in_a_browser_and_names_stay_text(compared, open_page):
    page = open_page(compared[2] / "compare.html")
    assert page.title() == "Comparison: run"
    assert page.inner_text("#recommendation h2") == compared[1].recommendation.headline
    assert page.locator("#arms dt").all_inner_texts() == compared[0]["arms"].split(",")
    assert "(leitner train policy=auto). The default policy" in page.inner_text("#arms")
    assert "Own arguments: budget=0.5" in page.inner_text("#arms")
    assert "1 failed" in page.inner_text("#summary")
    assert MARKUP in page.inner_text("#classes")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3


def test_arms_take_turns_and_controls_come_after_their_policies():
    arms = read_arms("stock,short,afss,auto", {}, parse)
    jobs = [f"{arm.name}{seed}" for arm, seed in Experiment(arms, [0, 1], Path(), [], {}, str).list_jobs()]
    assert jobs == ["stock0", "afss0", "auto0", "short0", "afss1", "auto1", "stock1", "short1"]


def test_options_reach_only_the_arms_that_they_are_for():
    given = {"afss.easy": 0.9, "budget": 0.4, "engine": "stock", "epochs": 5, "arm.stock": "nbs=16"}
    assert [arm.arguments for arm in read_arms("stock,afss,auto", given, parse)] == [
        {"epochs": 5, "nbs": 16},
        {"epochs": 5, "engine": "stock", "policy": "afss", "afss.easy": 0.9},
        {"epochs": 5, "engine": "stock", "policy": "auto", "budget": 0.4},
    ]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"arms": "stock,afs"}, "Did you mean 'afss'"),
        ({"arms": "stock,short"}, "Add one to arms"),
        ({"arms": "stock,stock"}, "twice"),
        ({"arms": "../up", "arm.../up": "policy=auto"}, "names a folder"),
        ({"arms": "auto", "afss.easy": 0.9}, "applies to none"),
        ({"arms": "auto", "arm.auto": "epoch=3"}, "Did you mean 'epochs'"),
        ({"arms": "auto", "arm.other": "nbs=8"}, "does not name it"),
        ({"arm.short": "epochs=4"}, "may not exceed the 3 epochs"),
        ({"margin": 0}, "margin=0 must be a positive number"),
        ({"margin": "wide"}, "margin=wide must be a positive number"),
        ({"seeds": (0, 0)}, "different whole numbers"),
        ({"parallel": os.cpu_count() + 1}, "its own cores"),
        ({"data": "nowhere.yaml"}, "nowhere.yaml"),
    ],
)
def test_a_mistake_stops_the_comparison_before_it_starts(tmp_path, shapes, given, message):
    with pytest.raises(LeitnerError, match=message):
        compare_runs(**parse(quick_words(tmp_path, shapes())) | given)
    assert not (tmp_path / "run").exists()


def test_the_command_prints_the_recommendation_first(compared, capsys):
    arguments, comparison, _ = compared
    run(["compare", *(f"{key}={value}" for key, value in arguments.items())])
    assert capsys.readouterr().out.split("\n\n")[1].startswith(comparison.recommendation.headline)


def test_it_is_an_error_if_every_run_fails(tmp_path, shapes):
    arguments = parse(quick_words(tmp_path, shapes())) | {"data": shapes(), "project": tmp_path, "seeds": range(2)}
    with pytest.raises(LeitnerError, match="Every run failed"):
        compare_runs(**arguments, arms=["broken"], **{"command.broken": "no-such-program"})
    assert "broken-seed1 failed" in (tmp_path / "run" / "compare.html").read_text(encoding="utf-8")


def create_result(parent, kind, seed, wall_s, points=50.0, epoch_durations_s=None, arguments=None):
    """A finished run. By default, it has 20 equal epochs and 20 s of fixed costs."""
    directory = parent / f"{kind}-seed{seed}"
    directory.mkdir(parents=True, exist_ok=True)
    elapsed_s = np.cumsum(epoch_durations_s or [(wall_s - 20) / 20] * 20)
    header = "epoch,time," + ",".join(f"metrics/{name}(B)" for name in ("precision", "recall", "mAP50", "mAP50-95"))
    rows = [f"{epoch},{time}" + f",{points / 100 * epoch / (epoch + 1)}" * 4 for epoch, time in enumerate(elapsed_s, 1)]
    (directory / "results.csv").write_text("\n".join([header, *rows]))
    measured = dict.fromkeys(("map50", "map50_95", "f1"), points / 100) | {
        "classes": {"0": {"name": "disc", "ap": points / 100}},
        "optimizer": "AdamW",
        "lr0": 0.002,
        "epochs": len(elapsed_s),
        "engine": "stock",
    }
    return Result(Arm(kind, kind, arguments or {}), seed, directory, {"wall_s": wall_s, "measured": measured})


def test_a_stock_run_with_a_record_of_version_1_is_reused(tmp_path, monkeypatch):
    """The fingerprint is the one that Leitner 0.2.0 computes for this command and these inputs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "executable", "python")
    monkeypatch.setattr(inputs, "environment", lambda: "environment")
    stored = create_result(Path("comparison/runs"), "stock", 0, 123.0, arguments={"epochs": 2})
    (stored.directory / "weights").mkdir()
    (stored.directory / "weights" / "best.pt").touch()
    fingerprint = "dbad9ec8ad0cbb37a21f5ba8c9232b215112722ab8b5f2ea6513cd1f2643d842"
    record = stored.record | {"exit_code": 0, "version": 1, "fingerprint": fingerprint}
    Path("comparison/runs/stock-seed0.json").write_text(json.dumps(record))
    results = Experiment([stored.arm], [0], Path("comparison"), [Slot()], {}, lambda _: "data").run()
    assert build_comparison(results, Path("comparison"), 1, {}).runs["wall_s"].to_list() == [123.0]


@pytest.mark.parametrize(
    ("policy_wall_s", "arguments", "expected_epochs"),
    [
        (270, {"epochs": 20}, 5),
        (2300, {"epochs": 20}, 20),
        (2300, {"epochs": 100}, 20),  # stock stopped early
        (5, {"epochs": 20}, 1),
        (270, {"epochs": 20, "time": 0.3}, 5),
        (270, {"epochs": 20, "arm.short": "epochs=9"}, 9),
        (270, {"epochs": 100, "arm.stock": "epochs=20"}, 5),
    ],
)
def test_short_fits_into_the_policys_time_and_never_exceeds_stock(tmp_path, policy_wall_s, arguments, expected_epochs):
    stock_arm, short_arm, _ = read_arms("stock,short,auto", arguments, parse)
    stock = create_result(tmp_path, "stock", 0, 1020, arguments=stock_arm.arguments)
    matched = build_control_arguments(short_arm, stock, create_result(tmp_path, "auto", 0, policy_wall_s), arguments)
    assert matched["epochs"] == expected_epochs
    assert "time" not in matched


def create_difference(accuracy_changes, wall_s=(200, 205, 195), arm="auto", margin=1.0):
    count = len(accuracy_changes)
    return Difference(arm, "stock", tuple(range(count)), wall_s[:count], (600,) * count, accuracy_changes, margin)


@pytest.mark.parametrize(
    ("accuracy_changes", "outcome", "expected_arm", "headline"),
    [
        ((0.1, -0.1, 0.2), "equivalent", "auto", "Use auto: it saves 7 min of stock's 10 min per run (67%)."),
        ((-0.3, -0.35, -0.4), "equivalent", "auto", "Use auto"),
        ((3, 3.2, 2.8), "better", "auto", "Use auto"),
        ((0.4, 0.9, 1.4), "no worse", "auto", "Use auto"),
        (
            (-4, -3.5, -4.5),
            "worse",
            "stock",
            "Keep stock: auto saves 7 min of stock's 10 min per run (67%), but loses 4.0",
        ),
        ((2, -2, 0), "inconclusive", None, "Undecided: auto saves 7 min"),
        ((0, -6, -3), "inconclusive", "stock", "may lose 3.0 points"),
        ((50,), "inconclusive", None, "accuracy is not confirmed"),
    ],
)
def test_the_recommendation_claims_no_more_than_the_seeds_allow(accuracy_changes, outcome, expected_arm, headline):
    difference = create_difference(accuracy_changes)
    recommendation = recommend_arm([difference])
    assert (difference.outcome, recommendation.arm) == (outcome, expected_arm)
    assert recommendation.time_saved_s == (400 if expected_arm == "auto" else 0)
    assert headline in recommendation.headline


@pytest.mark.parametrize(
    ("accuracy_changes", "wall_s", "headline"),
    [
        ((0, 0.1, -0.1), (300, 700, 500), "speed-up is not confirmed"),
        ((0, 0.1, -0.1), (610, 600, 590), "Keep stock: no arm saves"),
        ((3, 3.1, 2.9), (900, 900, 900), "Use auto for its accuracy: it takes 5 min longer"),
    ],
)
def test_an_arm_is_not_recommended_for_speed_that_it_has_not_shown(accuracy_changes, wall_s, headline):
    assert headline in recommend_arm([create_difference(accuracy_changes, wall_s)]).headline


def test_the_fastest_acceptable_arm_wins_and_accuracy_breaks_a_tie():
    differences = [
        create_difference((-5, -5, -5), (100, 100, 100), "lossy"),
        create_difference((-0.5, -0.5, -0.5), (195, 195, 195), "short"),
        create_difference((0.5, 0.5, 0.5), (200, 200, 200), "auto"),
        create_difference((2, 2, 2), (400, 400, 400), "afss"),
    ]
    assert recommend_arm(differences).arm == "auto"
    assert recommend_arm([]).arm is None


def test_no_arm_is_recommended_if_no_run_learned(tmp_path):
    wall_s = {"stock": 600, "auto": 200}
    results = [create_result(tmp_path, kind, seed, wall_s[kind], points=0) for kind in wall_s for seed in range(3)]
    recommendation = build_comparison(results, tmp_path, 1, {}).recommendation
    assert recommendation.arm is None
    assert "under 1 point" in recommendation.reason


def test_an_inconclusive_result_says_how_many_seeds_would_decide():
    # The deviation is 1, and t(n - 1) / sqrt(n) first falls below the margin of 1 at n = 7.
    assert "About 7 seeds" in recommend_arm([create_difference((-1, 0, 1))]).reason
    assert "even 20 seeds" in recommend_arm([create_difference((-5, 0, 5))]).reason


@given(st.lists(st.tuples(st.integers(-500, 500), st.integers(30, 3000)), min_size=2, max_size=8))
def test_intervals_agree_with_scipy_and_no_recommended_arm_can_lose_the_margin(pairs):
    changes, wall_s = np.array(pairs).T / [[100], [1]]
    difference = create_difference(tuple(changes), tuple(wall_s))
    for interval, values, transform in (
        (difference.accuracy_change, changes, np.asarray),
        (difference.speedup, np.log(600 / wall_s), np.exp),
    ):
        half_width = stats.t.ppf(0.975, len(values) - 1) * np.std(values, ddof=1) / math.sqrt(len(values))
        expected = transform([values.mean() - half_width, values.mean() + half_width])
        assert [interval.low, interval.high] == pytest.approx(expected)
    if recommend_arm([difference]).arm == "auto":
        assert difference.accuracy_change.low > -difference.margin


def test_runs_are_paired_by_seed_and_a_failed_seed_is_left_out(tmp_path):
    results = [create_result(tmp_path, "stock", seed, 600, 50 + seed) for seed in range(3)]
    results += [create_result(tmp_path, "auto", seed, wall_s, 49 + seed) for seed, wall_s in ((2, 300), (0, 200))]
    results.append(Result(results[-1].arm, 1, tmp_path, failure="crashed"))
    difference = compute_difference(build_runs_table(results), "auto", "stock", 1)
    assert (difference.seeds, difference.speedups) == ((0, 2), (3, 2))
    assert difference.accuracy_changes == pytest.approx((-1, -1))


@pytest.mark.parametrize(
    ("runs", "expected_warnings"),
    [
        ([(600, None), (640, None)], []),
        ([(600, None), (900, None)], ["stock took from 600 s to 900 s across seeds."]),
        ([(610, [30] * 20), (310, [30] * 10)], []),  # early stopping
        ([(600, [90] + [30] * 9 + [15] * 10)], []),  # a slow first epoch, and faster epochs without mosaic
        ([(600, [20] * 15 + [50] * 5)], ["Equal epochs of stock-seed0 took from 20.0 s to 50.0 s."]),
    ],
)
def test_unequal_time_for_equal_work_is_flagged(tmp_path, runs, expected_warnings):
    results = [create_result(tmp_path, "stock", seed, wall_s, 50, epochs) for seed, (wall_s, epochs) in enumerate(runs)]
    assert find_unstable_timings(results) == expected_warnings


def test_the_page_leads_with_the_recommendation_and_shows_intervals_seeds_and_warnings(tmp_path, open_page):
    runs = {
        "stock": [(1200, 50.0), (1200, 51.0), (1600, 52.0)],
        "short": [(400, 48.0), (400, 51.5), (400, 50.0)],
        "auto": [(400, 50.1), (400, 50.9), (400, 52.2)],
    }
    results = [
        create_result(tmp_path, kind, seed, *values, arguments={"nbs": MARKUP} if kind == "auto" else None)
        for kind, seeds in runs.items()
        for seed, values in enumerate(seeds)
    ]
    comparison = build_comparison(results, tmp_path, 1, {})
    write_comparison_page(comparison, results, "settings", "machine")
    page = open_page(comparison.path)
    assert page.locator("h2").first.inner_text() == "Use auto: it saves 16 min of stock's 22 min per run (70%)."
    assert [row.split("\t") for row in page.locator("#differences tbody tr").all_inner_texts()[:2]] == [
        [
            "short",
            "stock",
            "3.30x (2.19 to 4.99)",
            "-1.2 ± 3.6",
            "inconclusive",
            "3.00, 3.00, 4.00",
            "-2.0, +0.5, -2.0",
        ],
        ["auto", "stock", "3.30x (2.19 to 4.99)", "+0.1 ± 0.4", "equivalent", "3.00, 3.00, 4.00", "+0.1, -0.1, +0.2"],
    ]
    assert "±" not in page.inner_text("#summary")
    assert "stock took from 1200 s to 1600 s" in page.inner_text("#timing-warnings")
    assert "stock took from 1200 s to 1600 s" in comparison.describe()
    assert "安全帽" in page.inner_text("#arms")
    assert page.locator("#arms script").count() == 0
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
