"""The manual's commands and programs work as written, and its tables name every option."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import ultralytics
from support import QUICK, ROOT, Stopped, blocks, stop_after_saving, tiny_model, train

from leitner import YOLO, Schedule, cli
from leitner.compare.experiment import Experiment
from leitner.policies import POLICIES
from leitner.settings import OWN_NAMES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SMALL = [f"{key}={value}" for key, value in (QUICK | {"epochs": 1, "fraction": 8}).items()]


def commands():
    """All that need no data set of the reader's own, and no GPU."""
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    words = [shlex.split(line, comments=True) for line in lines if line.startswith("leitner ")]
    return sorted({shlex.join(command[1:]) for command in words if not re.search("~/|device=", " ".join(command))})


def stop_experiment(experiment):
    raise Stopped


@pytest.fixture(scope="module")
def readers_folder(tmp_path_factory, shapes):
    """A model, a data set and a stopped run, under the names that the manual uses."""
    folder = shutil.copytree(shapes().parent, tmp_path_factory.mktemp("manual"), dirs_exist_ok=True)
    ultralytics.YOLO(tiny_model(folder), task="detect").save(folder / "yolo11n.pt")
    with pytest.raises(Stopped):
        train(
            folder, folder / "data.yaml", callbacks=stop_after_saving(1), project=folder / "runs/detect", name="train"
        )
    return folder


@pytest.mark.parametrize("command", commands())
def test_a_documented_command_works(command, readers_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(readers_folder)
    words = shlex.split(command)
    if words[0] in {"compare", "demo"}:  # whole comparisons take minutes, and test_compare.py runs one
        monkeypatch.setattr(Experiment, "run", stop_experiment)
        with pytest.raises(Stopped):
            cli.run(words)
    elif "resume" in words:
        cli.run(words)
        assert ultralytics.YOLO("runs/detect/train/weights/last.pt").ckpt["train_results"]["epoch"][-1] == 3
    elif words[0] == "tune":
        cli.run([*words, *SMALL, "iterations=1", f"project={tmp_path}"])
        assert (tmp_path / "tune" / "best_hyperparameters.yaml").exists()
    elif words[0] == "update" or words[0] == "train":
        cli.run([*words, *SMALL, f"save_dir={tmp_path}"])
        assert (tmp_path / "weights" / "best.pt").exists()
    else:
        cli.run(words)
        assert Path(capsys.readouterr().out.splitlines()[-1]).read_text(encoding="utf-8").startswith("<!")


def test_the_documented_call_trains(readers_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(readers_folder)
    full_size, small = YOLO.train, QUICK | {"epochs": 1, "save_dir": str(tmp_path)}
    monkeypatch.setattr(YOLO, "train", lambda model, **arguments: full_size(model, **arguments | small))
    exec(*blocks(ROOT / "docs" / "options.md", "python"), {})
    assert (tmp_path / "weights" / "best.pt").exists()


def test_the_documented_report_and_comparison_calls_work(readers_folder, monkeypatch, capsys):
    monkeypatch.chdir(readers_folder)
    exec(*blocks(ROOT / "docs" / "report.md", "python"), {})
    assert Path(capsys.readouterr().out.split()[0]).read_text(encoding="utf-8").startswith("<!")
    monkeypatch.setattr(Experiment, "run", stop_experiment)
    with pytest.raises(Stopped):
        exec(*blocks(ROOT / "docs" / "compare.md", "python"), {})


def test_the_example_policy_plans(monkeypatch):
    defined = {"__name__": __name__}
    exec(*blocks(ROOT / "docs" / "architecture.md", "python"), defined)
    monkeypatch.setitem(POLICIES, "hardest", defined["Hardest"])
    schedule = Schedule(4, 10, "hardest")
    schedule.record(range(4), [0.9, 0.1, 0.8, 0.2], 1)
    assert sorted(schedule.plan(3)) == [1, 3]


def test_every_option_is_documented():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    shared_by_all = ("conf", "iou", "budget")
    assert [name for name in OWN_NAMES if f"`{name}" not in manual and not name.endswith(shared_by_all)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
