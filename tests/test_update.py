"""`leitner update`, `leitner tune` and `time=`, with the real trainer."""

import json
import shutil
import tarfile
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
import ultralytics
import yaml
from support import QUICK, ROOT, Stopped, build_dataset, stop_after_saving, table, tiny_model, train

from leitner import YOLO, LeitnerError
from leitner.cli import run as run_command
from leitner.records import read_description
from leitner.settings import UpdateSource
from leitner.shapes import draw
from leitner.yolo.images import image_keys, match_images
from leitner.yolo.training.rendering import DatasetRenderer
from leitner.yolo.updating.planning import plan_update
from leitner.yolo.updating.request import prepare_update

SHORT = {"epochs": 2, "budget": 0.5, "plots": False}


@pytest.fixture
def earlier_run(tmp_path, own_shapes):
    """A finished run of format version 1, whose data `own_shapes` is a copy of."""
    with tarfile.open(ROOT / "tests" / "fixtures" / "runs-format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "finished"


def add_images(data, count, prefix="new", seed=1):
    source = draw(data.parent.parent / prefix, count, 0, seed=seed).parent
    for path in source.glob("*/train/*"):
        path.rename(data.parent / path.parent.relative_to(source) / f"{prefix}{path.name}")


def update(run, data, callbacks=(), **arguments):
    model = YOLO(run / "weights" / "best.pt")
    for event, callback in dict(callbacks).items():
        model.add_callback(event, callback)
    model.update(data=str(data), **arguments)
    return model.trainer


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_an_update_trains_mostly_on_the_changes_and_can_be_updated_again(earlier_run, own_shapes, log_text):
    before = read_files(earlier_run)
    assert update(earlier_run, own_shapes) is None
    add_images(own_shapes, 6)
    (own_shapes.parent / "labels/train/00003.txt").write_text("1 0.5 0.5 0.25 0.25")
    (own_shapes.parent / "images/train/00004.png").unlink()
    shutil.copy(own_shapes.parent / "images/train/00005.png", own_shapes.parent / "images/val/renamed.png")
    run_command(["update", str(earlier_run), f"data={own_shapes}", "plots=False", "epochs=3"])

    assert "6 images added, 1 relabelled, 1 removed" in log_text()
    assert "1 validation images were training images" in log_text()
    assert "before and after" in log_text()
    updated = earlier_run.with_name("update")
    images = table(updated, "images")
    assert images["visits"].sum() == table(updated, "epochs")["samples"].sum()
    assert images.filter(images["path"].str.contains("new0|00003"))["visits"].sum() > 0.5 * images["visits"].sum()
    assert read_files(earlier_run) == before
    assert update(updated, own_shapes) is None
    with pytest.raises(LeitnerError, match="must not overwrite"):
        update(updated, own_shapes, exist_ok=True)
    add_images(own_shapes, 1, prefix="newer", seed=2)
    source, _ = prepare_update(YOLO(updated / "weights/best.pt"), {"data": str(own_shapes)})
    assert 0 < source.backlog == read_description(updated)["backlog"] < 7


def test_updates_in_a_row_grow_longer_up_to_a_limit():
    source, budgets = UpdateSource(ROOT, {}, full_epochs=100, backlog=0), []
    for _ in range(30):
        plan = plan_update(130, 1000, source, has_new_class=False)
        source = replace(source, backlog=plan.backlog)
        budgets.append(plan.sample_count / 100_000)
    assert budgets == sorted(budgets)
    assert (budgets[0], budgets[-1]) == pytest.approx((0.07, 0.18), abs=0.005)
    assert plan_update(1000, 1000, source, has_new_class=False).backlog == 0


def test_the_last_epochs_of_an_update_treat_all_images_alike(earlier_run, own_shapes):
    changed_counts = []
    callbacks = {
        "on_train_epoch_start": lambda trainer: changed_counts.append(trainer.schedule.ledger.is_changed.sum())
    }
    add_images(own_shapes, 6)
    update(earlier_run, own_shapes, callbacks, **SHORT | {"epochs": 5})
    assert changed_counts[:5] == [6, 6, 6, 0, 0]


def test_the_earlier_weights_remain_a_part_of_an_updates_average(earlier_run, own_shapes):
    def stop(trainer):
        step_count = trainer.epochs * len(trainer.schedule.current) // 16
        raise Stopped(np.prod([trainer.ema.decay(trainer.ema.updates + step) for step in range(step_count)]))

    add_images(own_shapes, 6)
    with pytest.raises(Stopped) as stopped:
        update(earlier_run, own_shapes, {"on_train_epoch_start": stop}, budget=4, plots=False)
    assert stopped.value.args[0] == pytest.approx(0.18, abs=0.04)


def test_images_are_recognized_whether_the_data_path_was_relative_or_absolute(own_shapes, monkeypatch):
    absolute = build_dataset(own_shapes)[0]
    monkeypatch.chdir(own_shapes.parent)
    relative = build_dataset("data.yaml")[0]
    assert match_images(absolute, image_keys(relative, relative.data["path"])).tolist() == list(range(48))
    assert match_images(relative, image_keys(relative, None)).tolist() == list(range(48))  # as format 1 stored them


def test_old_classes_keep_their_weights_by_name(earlier_run, own_shapes, log_text):
    own_shapes.write_text(
        json.dumps(json.loads(own_shapes.read_text()) | {"names": ["star", "disc", "triangle", "square"]})
    )
    for path in own_shapes.parent.glob("labels/*/*.txt"):
        path.write_text("\n".join("231"[int(line[0])] + line[1:] for line in path.read_text().splitlines()))
    (own_shapes.parent / "labels/train/00003.txt").write_text("0 0.5 0.5 0.25 0.25")

    def stop(trainer):
        raise Stopped(trainer.model.model[-1].cv3[0][-1].weight, trainer.schedule.ledger.is_changed)

    with pytest.raises(Stopped) as stopped:
        update(earlier_run, own_shapes, {"on_train_start": stop}, **SHORT)
    weight, is_changed = stopped.value.args
    assert torch.equal(weight[[2, 3, 1]], YOLO(earlier_run / "weights/best.pt").model.model[-1].cv3[0][-1].weight)
    assert np.flatnonzero(is_changed).tolist() == [3]
    assert "0 images added, 1 relabelled, 0 removed; new classes: star" in log_text()


def test_a_resumed_update_goes_on_while_an_old_class_is_below_where_it_was(earlier_run, own_shapes, log_text):
    def raise_baseline(trainer):
        trainer.training_run.update.accuracy_before["disc"] = 1.0

    add_images(own_shapes, 6)
    with pytest.raises(Stopped):
        update(earlier_run, own_shapes, stop_after_saving(0) | {"on_train_start": raise_baseline}, **SHORT)
    model = YOLO(earlier_run.with_name("update") / "weights" / "last.pt")
    model.train(resume=True)
    assert table(model.trainer, "epochs")["epoch"].to_list() == [0, 1, 2, 3]
    assert model.trainer.schedule.ledger.is_changed[-6:].all()
    assert "still clearly lower for disc" in log_text()
    assert "mean AP of the old classes is lower" in log_text()


@pytest.mark.parametrize("task", ["obb", "segment", "pose"])
def test_a_model_without_history_is_updated_after_a_scoring_pass(tmp_path, shapes, task, log_text):
    ultralytics.YOLO(tiny_model(tmp_path, task), task=task).save(tmp_path / "model.pt")
    checkpoint = torch.load(tmp_path / "model.pt", weights_only=False)
    torch.save(checkpoint | {"train_args": {"imgsz": 64, "batch": 8, "task": task}}, tmp_path / "model.pt")
    model = YOLO(tmp_path / "model.pt")
    model.update(data=str(shapes(task)), project=str(tmp_path), **SHORT | {"epochs": 1})
    assert table(model.trainer, "epochs")["samples"].to_list() == [24]
    assert model.trainer.schedule.ledger.is_changed.any()
    assert "a scoring pass stands in" in log_text()


def test_a_search_starts_from_the_defaults_shares_its_images_and_resumes(tmp_path, shapes, monkeypatch):
    decoded, decode = [], DatasetRenderer.decode_image
    monkeypatch.setattr(
        DatasetRenderer, "decode_image", lambda *arguments: (decoded.append(arguments[1]), decode(*arguments))[1]
    )
    arguments = QUICK | {"data": str(shapes()), "project": str(tmp_path), "epochs": 1, "fraction": 16}
    first = YOLO(tiny_model(tmp_path)).tune(iterations=2, **arguments)
    assert len(decoded) == len(set(decoded)) <= 16
    result = YOLO(tiny_model(tmp_path)).tune(iterations=3, resume=True, **arguments)

    assert (result.directory, result.trial_count) == (first.directory, 3)
    rows = [json.loads(line) for line in (result.directory / "tune_results.ndjson").read_text().splitlines()]
    assert (rows[0]["hyperparameters"]["auto.lr_multiplier"], rows[0]["hyperparameters"]["scale"]) == (1, 0.5)
    assert len({str(row["hyperparameters"]) for row in rows}) == 3
    assert result.best_fitness == max(row["fitness"] for row in rows)
    assert "within seed noise" in result.describe()
    assert [path.name for path in result.directory.glob("trial*")] == [result.best_run.name]
    assert (result.directory / "weights" / "best.pt").exists()

    config = result.directory / "best_hyperparameters.yaml"
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | {"auto.lr_multiplier": 2.0}))
    trainer = train(tmp_path, shapes(), cfg=str(config), epochs=1, fraction=16)
    assert trainer.optimizer.param_groups[0]["initial_lr"] == pytest.approx(0.006)


def test_a_time_limit_decays_the_learning_rate_and_leaves_time_for_the_end(tmp_path, shapes, monkeypatch):
    """On a simulated clock, on which a batch takes 10 s."""
    start, rates = time.time(), []
    monkeypatch.setattr(
        "leitner.yolo.training.time_limit.time", type("Clock", (), {"time": lambda: start + 10 * len(rates)})
    )
    callbacks = {"on_train_batch_end": lambda trainer: rates.append(trainer.optimizer.param_groups[0]["lr"])}
    trainer = train(tmp_path, shapes(), callbacks=callbacks, time=0.1, epochs=500, policy="uniform", nbs=8)
    assert 0.9 * 360 <= 10 * (len(rates) - 1) <= 360
    assert rates[-1] < 0.07 * max(rates)
    assert len(table(trainer, "epochs")) == trainer.epochs


def test_under_a_time_limit_auto_has_enough_epochs_for_its_phases(tmp_path, shapes, monkeypatch):
    """The simulated time allows ten passes over the data."""
    start, is_packed = time.time(), []
    monkeypatch.setattr(
        "leitner.yolo.training.time_limit.time", type("Clock", (), {"time": lambda: start + 10 * len(is_packed)})
    )
    callbacks = {"on_train_batch_end": lambda trainer: is_packed.append(len(trainer.schedule.current.objects) > 0)}
    trainer = train(tmp_path, shapes(), callbacks=callbacks, time=600 / 3600, epochs=100)
    assert trainer.epochs >= 18
    assert 0.1 <= is_packed[::-1].index(True) / len(is_packed) <= 0.3
