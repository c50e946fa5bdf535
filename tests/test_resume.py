import errno
import json
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import polars as pl
import pytest
import torch
import ultralytics
from support import ROOT, Stopped, command, quick_words, stop_after_saving, table, train

from leitner import YOLO, LeitnerError
from leitner.cli import run as run_command


def interrupted(folder, data, after=1, callbacks=(), **arguments):
    with pytest.raises(Stopped):
        train(folder, data, callbacks=stop_after_saving(after) | dict(callbacks), **{"epochs": 4} | arguments)
    return folder / "run" / "weights" / "last.pt"


def resume(last, callbacks=(), **arguments):
    model = YOLO(last)
    for event, callback in dict(callbacks).items():
        model.add_callback(event, callback)
    model.train(resume=True, **arguments)
    return model.trainer


def noting_plans(plans):
    def note(trainer):
        plans[trainer.epoch] = trainer.schedule.current.images.tolist(), trainer.schedule.current.objects.tolist()

    return {"on_train_epoch_start": note}


@pytest.mark.parametrize(
    "options", [{"policy": "auto", "budget": 0.6}, {"policy": "rde", "rde.exploration": 0.2}], ids=str
)
def test_a_resumed_run_plans_what_the_unbroken_one_did(tmp_path, shapes, options):
    unbroken, resumed = {}, {}
    whole = train(tmp_path, shapes(), callbacks=noting_plans(unbroken), epochs=4, name="whole", **options)
    trainer = resume(interrupted(tmp_path, shapes(), **options), noting_plans(resumed))
    assert list(resumed) == [2, 3]
    assert resumed[2] == unbroken[2]
    assert trainer.schedule.policy == whole.schedule.policy
    assert trainer.training_run.planner.recipe == whole.training_run.planner.recipe
    assert table(trainer, "epochs")["epoch"].to_list() == [0, 1, 2, 3]


def test_a_run_killed_while_saving_resumes_with_no_epoch_lost_or_doubled(tmp_path, shapes):
    program = """
import os, pathlib, signal, sys
from leitner.cli import run
write, saves = pathlib.Path.write_bytes, []
def dying(path, contents):
    saves.append("last" in path.name)
    if sum(saves) == 3:
        write(path, contents[:999])
        os.kill(os.getpid(), signal.SIGKILL)
    return write(path, contents)
pathlib.Path.write_bytes = dying
run(sys.argv[1:])
"""
    words = quick_words(tmp_path, shapes(), epochs=4, policy="afss")
    assert subprocess.run([sys.executable, "-c", program, "train", *words]).returncode == -signal.SIGKILL
    run = tmp_path / "run"
    assert command("train", "resume", f"model={run}/weights/last.pt").returncode == 0
    assert table(run, "epochs")["epoch"].to_list() == [0, 1, 2, 3]
    assert pl.read_csv(run / "results.csv")["epoch"].to_list() == [1, 2, 3, 4]
    assert table(run, "images")["visits"].sum() == table(run, "epochs")["samples"].sum()


def test_a_run_stopped_after_its_last_save_only_finishes(tmp_path, shapes):
    last = interrupted(tmp_path, shapes(), after=3)
    assert table(resume(last), "epochs")["epoch"].to_list() == [0, 1, 2, 3]
    assert torch.load(last, weights_only=False)["optimizer"] is None
    assert resume(last) is None


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, shapes, monkeypatch):
    def full(path, contents, write=Path.write_bytes):
        write(path, contents[:999])
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        train(tmp_path, shapes(), callbacks={"on_model_save": lambda _: monkeypatch.setattr(Path, "write_bytes", full)})
    stored = (tmp_path / "run" / "weights").iterdir()
    assert {path.name: torch.load(path, weights_only=False)["epoch"] for path in stored} == {"best.pt": 0, "last.pt": 0}


def test_knowledge_stays_with_its_image_when_folders_move_and_data_changes(tmp_path, own_shapes):
    interrupted(tmp_path, own_shapes, policy="random")
    before = {Path(row["path"]).name: row["visits"] for row in table(tmp_path / "run", "images").iter_rows(named=True)}
    run, data = (tmp_path / "run").rename(tmp_path / "moved run"), own_shapes.parent.rename(tmp_path / "moved data")
    (data / "images/train/00000.png").unlink()
    shutil.copy(data / "images/train/00001.png", data / "images/train/00005b.png")
    relabelled = max(before.keys() - {"00000.png"}, key=before.get)
    (data / "labels/train" / relabelled).with_suffix(".txt").write_text("1 0.5 0.5 0.25 0.25")

    known = {}

    def note(trainer):
        known.update(
            zip(
                (Path(file).name for file in trainer.train_loader.dataset.im_files),
                trainer.schedule.ledger.visits.tolist(),
                strict=True,
            )
        )

    trainer = resume(run / "weights/last.pt", {"on_train_start": note}, data=str(data / "data.yaml"))
    del before["00000.png"]
    assert known == before | {"00005b.png": 0, relabelled: 0}
    assert trainer.save_dir == run
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("policy", ["afss", "auto"])
def test_mosaic_stays_closed_after_a_late_resume(tmp_path, shapes, policy):
    mixing = []

    def note(trainer):
        mosaic = trainer.train_loader.dataset.transforms[0][0]
        mixing.append(mosaic.p + len(trainer.schedule.current.objects))

    resume(interrupted(tmp_path, shapes(), after=2, close_mosaic=3, policy=policy), {"on_train_batch_end": note})
    assert set(mixing) == {0}


def test_stock_finishes_our_run_and_we_finish_stocks(tmp_path, shapes):
    model = ultralytics.YOLO(interrupted(tmp_path, shapes()))
    model.train(resume=True)
    assert pl.read_csv(model.trainer.csv)["epoch"].to_list() == [1, 2, 3, 4]
    assert model.trainer.loss.isfinite()

    (tmp_path / "stock").mkdir()
    trainer = resume(interrupted(tmp_path / "stock", shapes(), api=ultralytics.YOLO))
    assert table(trainer, "epochs")["samples"].to_list() == [48, 48]
    assert all(state["exp_avg"].stride() == weight.stride() for weight, state in trainer.optimizer.state.items())


@pytest.mark.parametrize(
    ("change", "message"), [({"version": 99}, "format version 99"), ({"contents": torch.ones(9).byte()}, "damaged")]
)
def test_a_newer_or_damaged_state_names_the_checkpoint(tmp_path, shapes, change, message):
    last = interrupted(tmp_path, shapes(), after=0)
    checkpoint = torch.load(last, weights_only=False)
    checkpoint["optimizer"]["leitner"]["schedule"] |= change
    torch.save(checkpoint, last)
    with pytest.raises(LeitnerError, match=f"last.pt.*{message}"):
        resume(last)


def test_a_run_that_format_1_left_unfinished_resumes(tmp_path, shapes):
    with tarfile.open(ROOT / "tests" / "fixtures" / "runs-format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    before = table(tmp_path / "unfinished", "epochs")
    trainer = resume(tmp_path / "unfinished" / "weights" / "last.pt", data=str(shapes()))
    after = table(trainer, "epochs")
    assert (after["epoch"].to_list(), after["samples"][:2].to_list()) == ([0, 1, 2, 3, 4], before["samples"].to_list())
    assert table(trainer, "images")["visits"].sum() == after["samples"].sum() == 168
    assert trainer.training_run.planner.muon
    assert trainer.optimizer.param_groups[0]["initial_lr"] == 0.003


def test_the_time_before_a_resume_is_counted(tmp_path, shapes):
    last = interrupted(tmp_path, shapes(), save_period=1)
    path = tmp_path / "run" / "leitner" / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"seconds": {"train": 1e6}}))
    resume(last)
    assert json.loads(path.read_text())["seconds"]["train"] > 1e6


def test_a_second_resume_of_a_running_run_is_refused(tmp_path, shapes):
    last, attempts = interrupted(tmp_path, shapes(), engine="stock"), []
    resume(last, {"on_train_start": lambda _: attempts.append(command("train", "resume", f"model={last}"))})
    assert attempts[0].returncode == 1
    assert f"Another process is training in {tmp_path / 'run'}" in attempts[0].stderr
    assert pl.read_csv(tmp_path / "run" / "results.csv")["epoch"].to_list() == [1, 2, 3, 4]


@pytest.mark.parametrize(("size", "cause"), [(None, "does not exist"), (0, "is truncated"), (5000, "is truncated")])
def test_a_missing_or_truncated_checkpoint_is_named(tmp_path, size, cause):
    last = tmp_path / "last.pt"
    if size is not None:
        torch.save({"weights": torch.zeros(9999)}, last)
        last.write_bytes(last.read_bytes()[:size])
    for words in (["resume", f"model={last}"], [f"resume={last}"], ["model=yolo11n.yaml", f"resume={last}"]):
        with pytest.raises(LeitnerError, match=f"{last} {cause}"):
            run_command(["train", *words])


def test_a_resume_follows_a_changed_source_after_the_cache_is_deleted(tmp_path, own_shapes, monkeypatch):
    monkeypatch.setenv("LEITNER_CACHE", str(tmp_path / "cache"))
    source = shutil.copytree(own_shapes.parent / "images", tmp_path / "voc")
    element = (
        "<object><name>a</name><bndbox><xmin>{}</xmin><ymin>9</ymin><xmax>60</xmax><ymax>50</ymax></bndbox></object>"
    )
    for image in source.glob("*/*.png"):
        image.with_suffix(".xml").write_text(f"<annotation>{element.format(9)}</annotation>")
        image.rename(image.with_stem(image.parent.name + image.stem))
        image.with_suffix(".xml").rename(image.with_name(f"{image.parent.name}{image.stem}.xml"))
    last = interrupted(tmp_path, source, save_period=1)
    shutil.rmtree(tmp_path / "cache")
    (source / "train" / "train00000.xml").write_text(
        f"<annotation>{element.format(9)}{element.format(30)}</annotation>"
    )
    assert resume(last).schedule.ledger.counts.tolist() == [2] + [1] * 47
