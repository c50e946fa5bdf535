"""report.html in a real browser, and the curves and estimates behind it."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, Stopped, quick_words, shapes_named, stop_after_saving, table, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from leitner import LeitnerError
from leitner.cli import run
from leitner.detection.detections import Detections
from leitner.report.curves import read_curves
from leitner.report.label_layout import layout_labels
from leitner.report.learning_curve import estimate_epoch_gain
from leitner.report.pictures import picture
from leitner.report.run import ClassMetrics, write_report

MARKUP = "</script><img src=x onerror=alert(1)> 安全帽 $x$"
COUNT_OVERLAPPING_LABELS = """[...document.querySelectorAll(".picture svg")].flatMap(svg => {
  const boxes = [...svg.querySelectorAll("text")].map(text => text.getBoundingClientRect());
  const overlaps = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
  return boxes.flatMap((box, index) => boxes.slice(index + 1).filter(other => overlaps(box, other)));
}).length"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reported")
    data = shapes_named(directory / "data", [MARKUP, "=1+1", "disc"])
    for kind, suffix in (("images", "png"), ("labels", "txt")):
        (directory / "data" / kind / "train" / f"00001.{suffix}").rename(
            directory / "data" / kind / "train" / f"<b>é.{suffix}"
        )
    return train(directory, data, epochs=12, budget=4, imgsz=96, val=False, report=True)


def read_column(page, number):
    return page.locator(f"#images tbody td:nth-child({number})").all_inner_texts()


def test_the_report_shows_the_run_and_names_stay_text(finished, open_page):
    page = open_page(finished.save_dir / "leitner" / "report.html")
    assert "12 of 12" in page.inner_text("#headline")
    assert [page.locator(f"#{name} svg").count() for name in ("hardest", "stages1")] == [12, 3]
    assert page.locator("#canvases polygon").count() > 10
    assert MARKUP in page.inner_text("#classes")
    assert "<b>é.png" in read_column(page, 1)
    assert page.evaluate(COUNT_OVERLAPPING_LABELS) == 0
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_the_table_sorts_and_filters(finished, open_page):
    page, images = open_page(finished.save_dir / "leitner" / "report.html"), table(finished, "images")
    for descending in (False, True):
        page.get_by_role("button", name="visits").click()
        assert list(map(int, read_column(page, 6))) == images["visits"].sort(descending=descending).to_list()
    page.select_option("#tier", "hard")
    page.select_option("#class", label="disc")
    expected = images.filter(pl.col("classes").str.contains("2"), tier="hard")
    assert 0 < len(expected) < 48
    assert set(read_column(page, 1)) == {Path(path).name for path in expected["path"]}


def test_a_run_in_progress_is_reported_without_its_images(tmp_path, own_shapes):
    with pytest.raises(Stopped):
        train(tmp_path, own_shapes, policy="afss", warmup_epochs=3, epochs=9, callbacks=stop_after_saving(0))
    shutil.rmtree(own_shapes.parent)
    run(["report", str(tmp_path / "run")])
    assert "1 of 9" in (tmp_path / "run/leitner/report.html").read_text()
    with pytest.raises(LeitnerError, match="no Leitner run"):
        run(["report", str(tmp_path)])


def test_a_page_for_100_000_images_stays_under_10_mb(finished, tmp_path):
    directory = shutil.copytree(finished.save_dir, tmp_path / "run") / "leitner"
    many_images = table(finished, "images").sample(100_000, with_replacement=True, seed=0)
    many_images.with_columns(path="/data/" + pl.int_range(100_000).cast(pl.String) + "long name " * 20).write_csv(
        directory / "images.csv"
    )
    run(["report", str(directory.parent)])
    assert 1e6 < (directory / "report.html").stat().st_size < 10e6


def test_figures_reach_tensorboard(tmp_path, shapes):
    program = "import ultralytics; ultralytics.settings.update(tensorboard=True); from leitner.cli import main; main()"
    environment = {name: value for name, value in os.environ.items() if "PYTEST" not in name}  # stock would not log
    argv = quick_words(tmp_path, shapes(), policy="random", budget=0.25)
    subprocess.run(
        [sys.executable, "-c", program, "train", *argv],
        env=environment | {"YOLO_CONFIG_DIR": str(tmp_path)},
        check=True,
    )
    log = EventAccumulator(str(tmp_path / "run")).Reload()
    assert [(event.step, event.value) for event in log.Scalars("leitner/samples")] == [(1, 12), (2, 12), (3, 12)]


@pytest.fixture
def stored_runs(tmp_path):
    """A directory with the `finished` and `unfinished` runs of format version 1."""
    with tarfile.open(ROOT / "tests" / "fixtures" / "runs-format-1.tar.xz") as archive:
        archive.extractall(tmp_path, [member for member in archive if not member.name.endswith(".pt")])
    return tmp_path


def write_results(directory, epochs, accuracy, validation_loss=1.0):
    columns = {"epoch": epochs, "time": 10 * np.asarray(epochs), "train/box_loss": 1.0}
    columns |= {f"metrics/{name}(B)": accuracy for name in ("precision", "recall", "mAP50", "mAP50-95")}
    columns["val/box_loss"] = validation_loss
    rows = np.column_stack(np.broadcast_arrays(*columns.values()))
    np.savetxt(directory / "results.csv", rows, "%g", ",", header=",".join(columns), comments="")
    return directory


def update_json(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


@pytest.mark.parametrize(("name", "best_epoch"), [("finished", 4), ("unfinished", 1)])
def test_a_run_of_format_version_1_is_reported(stored_runs, name, best_epoch):
    report = write_report(str(stored_runs / name))
    assert (report.path, report.best_epoch) == (stored_runs / name / "leitner" / "report.html", best_epoch)
    assert report.classes == []
    assert "too few validations" in report.path.read_text(encoding="utf-8")
    assert "stored no validation AP by class" in report.path.read_text(encoding="utf-8")


def test_the_report_opens_with_curves_class_ap_and_the_epoch_estimate(stored_runs, open_page):
    epochs = np.array([1, 5, 10, 15, 20])
    run_directory = write_results(stored_runs / "finished", epochs, 0.4 + 0.05 * np.log2(epochs))
    classes = [
        {"name": "disc", "instances": 1200, "ap50": 0.9, "ap50_95": 0.7},
        {"name": MARKUP, "instances": 3, "ap50": 0.25, "ap50_95": 0.125},
    ]
    update_json(run_directory / "leitner" / "run.json", validation_by_class=classes)
    corners = np.random.default_rng(0).uniform(0, 280, (2, 60, 2))
    crowds = [Detections(np.hstack([xy, xy + 40]), np.arange(60) % 2, np.ones(60)) for xy in corners]
    pixels, names = np.zeros((320, 320, 3), np.uint8), {0: "disc", 1: MARKUP}
    crowded = picture(pixels, pixels.shape[:2], "crowded", names, labelled=crowds[0], predicted=crowds[1])
    update_json(run_directory / "leitner" / "pictures.json", hardest=[crowded])

    report = write_report(run_directory)
    assert report.classes == [ClassMetrics(**entry) for entry in reversed(classes)]
    assert (report.best_epoch, report.best_metrics["mAP50-95"]) == (20, pytest.approx(0.616, abs=0.001))
    page = open_page(report.path)
    assert page.locator("h2").all_inner_texts()[:2] == ["Accuracy and loss", "Validation AP by class"]
    assert "from 20 to 40 may add roughly 2.0 points" in page.inner_text("#epoch-gain")
    assert page.locator("#curves img").evaluate_all("images => images.map(image => image.naturalWidth > 0)") == [1, 1]
    assert page.locator("#validation-classes td").all_inner_texts()[:5] == [MARKUP, "12.5", "", "25.0", "3"]
    assert page.locator("#hardest text").count() > 20
    for width in (1366, 375):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate(COUNT_OVERLAPPING_LABELS) == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_run_without_validations_is_reported(stored_runs):
    (stored_runs / "finished" / "results.csv").unlink()
    report = write_report(stored_runs / "finished")
    assert (report.best_epoch, report.best_metrics) == (None, {})
    assert "No epoch has been validated" in report.path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("file_name", "contents", "message"),
    [
        ("results.csv", "epoch,time\n1,soon\n", "results.csv is not a valid results table"),
        ("results.csv", "epoch,metrics/mAP50(B)\n1,0.5\n", "results.csv has no column 'metrics/mAP50-95"),
        ("leitner/pictures.json", "{", "pictures.json is damaged"),
        ("leitner/images.csv", None, "images.csv does not exist"),
        ("leitner/epochs.csv", None, "epochs.csv does not exist"),
        ("leitner/run.json", '{"version": 1, "validation_by_class": [{}]}', "run.json: validation_by_class"),
    ],
)
def test_a_damaged_file_is_named(stored_runs, file_name, contents, message):
    path = stored_runs / "finished" / file_name
    path.unlink()
    if contents is not None:
        path.write_text(contents)
    with pytest.raises(LeitnerError, match=message):
        write_report(stored_runs / "finished")


def test_curves_skip_unvalidated_repeated_and_incomplete_rows(tmp_path):
    write_results(tmp_path, [1, 2, 3, 3], [0, 0.2, 0.3, 0.35], validation_loss=[0, 1, 1, 1])
    with (tmp_path / "results.csv").open("a") as file:
        file.write("4,40")
    curves = read_curves(tmp_path)
    assert (curves.epochs.tolist(), curves.accuracy.tolist()) == ([2, 3], [0.2, 0.35])


def test_curves_use_the_metric_of_the_task(tmp_path):
    metrics = [f"metrics/{name}({task})" for task in "BM" for name in ("precision", "recall", "mAP50", "mAP50-95")]
    header = ",".join(["epoch", "time", *metrics, "val/box_loss", "val/seg_loss"])
    (tmp_path / "results.csv").write_text(f"{header}\n1,9,.9,.9,.9,.9,.2,.6,.5,.4,1,2\n")
    curves = read_curves(tmp_path)
    assert [curves.accuracy[0], curves.f1[0], curves.validation_loss[0]] == pytest.approx([0.4, 0.3, 3])
    (tmp_path / "results.csv").write_text("epoch,time,metrics/accuracy_top1,metrics/accuracy_top5\n1,9,.7,.9\n")
    curves = read_curves(tmp_path)
    assert (curves.metric_name, curves.accuracy[0]) == ("top-1 accuracy", 0.7)


EPOCHS = np.arange(1, 41)
RISING_ACCURACY = 0.3 + 0.05 * np.log2(EPOCHS)


@pytest.mark.parametrize(
    ("epochs", "accuracy", "validation_loss", "trend", "gain", "phrase"),
    [
        (EPOCHS, RISING_ACCURACY, 1, "improving", 0.02, "suggests 5.0, but learning-rate decay inflates it"),
        (EPOCHS, RISING_ACCURACY, np.nan, "improving", 0.02, "from 40 to 80 may add roughly 2.0 points"),
        (EPOCHS, RISING_ACCURACY, 1 + 0.5 * (EPOCHS == 40), "improving", 0.02, "would probably help"),
        (EPOCHS, 0.6 + 0.01 * (-1) ** EPOCHS, 1, "converged", 0, "no clear rise"),
        (EPOCHS, RISING_ACCURACY, 1 + abs(EPOCHS - 22) / 50, "overfitting", 0, "risen since epoch 22"),
        (EPOCHS, 0.0001 * EPOCHS, 1, "near_zero", None, "too low to tell"),
        ([1, 20, 40], [0.1, 0.5, 0.6], 1, "too_few_validations", None, "too few validations to tell"),
        ([1, 38, 39, 40], [0.1, 0.5, 0.55, 0.6], 1, "too_few_validations", None, "too few validations to tell"),
        ([1, 2, 3, 4], [0.1, 0.3, 0.5, 0.6], 1, "too_few_validations", None, "too few validations to tell"),
    ],
)
def test_the_epoch_estimate_follows_the_curve(tmp_path, epochs, accuracy, validation_loss, trend, gain, phrase):
    estimate = estimate_epoch_gain(write_results(tmp_path, epochs, accuracy, validation_loss))
    assert (estimate.trend, estimate.gain) == (trend, pytest.approx(gain, abs=1e-4))
    assert phrase in estimate.describe()


@given(st.dictionaries(st.integers(1, 60), st.tuples(st.floats(0, 1), st.floats(0.1, 9)), min_size=1, max_size=40))
def test_the_estimated_gain_stays_within_the_remaining_accuracy(tmp_path_factory, rows):
    accuracy, validation_loss = np.array(list(rows.values())).T
    estimate = estimate_epoch_gain(write_results(tmp_path_factory.mktemp("run"), list(rows), accuracy, validation_loss))
    assert estimate.epoch_count == max(rows)
    assert "nan" not in estimate.describe()
    if estimate.gain is not None:
        assert 0 <= estimate.gain <= estimate.optimistic_gain <= 1 - accuracy.max() + 1e-5


OUTLINES = st.fixed_dictionaries(
    {
        "kind": st.sampled_from(["labelled", "predicted"]),
        "text": st.text(min_size=1, max_size=40),
        "points": st.lists(st.tuples(st.integers(-20, 340), st.integers(-20, 340)), min_size=4, max_size=4),
    }
)


@given(st.tuples(st.integers(20, 320), st.integers(20, 320)), st.lists(OUTLINES, min_size=1, max_size=30))
def test_labels_stay_inside_the_picture_and_apart_and_the_suspect_keeps_its_own(size, outlines):
    labels = layout_labels({"size": size, "outlines": [*outlines, outlines[0] | {"kind": "suspect"}]})
    assert labels[0].kind == "suspect"
    extents = [np.array([[label.x, label.y], [label.x + label.width, label.y + label.height]]) for label in labels]
    assert all((extent >= 0).all() and (extent <= size).all() for extent in extents)
    assert not any(((a[0] < b[1]) & (b[0] < a[1])).all() for a, b in combinations(extents, 2))
