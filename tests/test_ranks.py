"""Real processes under torchrun and gloo."""

import json
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import cloudpickle
from support import table, tiny_model
from ultralytics.models.yolo.detect import DetectionTrainer

from leitner.settings import Settings
from leitner.yolo.training.trainer import create_trainer_class


def torchrun(ranks, folder, data, runs, model=None):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}", Path(__file__).with_name("ranks_program.py")]
    arguments = [folder, data, model or tiny_model(folder), json.dumps(runs)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run([*launcher, *arguments], timeout=300, env=environment).returncode


def assert_ranks_agree(folder, name, ranks):
    assert len({(folder / f"{name}-{rank}.json").read_text() for rank in range(ranks)}) == 1
    assert table(folder / name, "images")["recall"].null_count() == 0


def test_three_ranks_agree_on_uneven_sizes_and_on_a_plan_smaller_than_the_world(tmp_path, shapes):
    uneven = {"batch": 6, "fraction": 41, "epochs": 2}
    runs = {
        "auto": uneven | {"epochs": 5},
        "update": {"update_of": "auto", "fraction": 1.0, "epochs": 2, "budget": 0.5, "plots": False},
        "rde": uneven | {"policy": "rde", "rde.change_conf": 0.001},
        "tiny": uneven | {"policy": "random", "budget": 0.01},
    }
    assert torchrun(3, tmp_path, shapes(), runs) == 0
    for name in runs:
        assert_ranks_agree(tmp_path, name, 3)
    assert json.loads((tmp_path / "tiny-2.json").read_text())["batches"] == [0, 1]
    assert json.loads((tmp_path / "update-2.json").read_text())["ledger"]["is_changed"] == [False] * 41 + [True] * 7


def test_a_dead_rank_ends_the_job_and_another_number_of_ranks_resumes_it(tmp_path, shapes):
    assert torchrun(2, tmp_path, shapes(), {"run": {"policy": "afss", "rank_1_dies_in": 2}}) != 0
    last = tmp_path / "run" / "weights" / "last.pt"
    assert torchrun(3, tmp_path, shapes(), {"run": {"resume": True, "batch": 6}}, model=last) == 0
    assert_ranks_agree(tmp_path, "run", 3)
    assert table(tmp_path / "run", "epochs")["epoch"].to_list() == [0, 1, 2]


def test_settings_travel_with_the_class_that_stocks_launcher_sends():
    settings = Settings.read({"policy": "afss", "afss.easy": 0.9, "nbs": 8})
    sent = cloudpickle.dumps(create_trainer_class(DetectionTrainer, settings))
    program = (
        "import pickle, sys; sys.stdout.buffer.write(pickle.dumps(pickle.load(sys.stdin.buffer).initial_settings))"
    )
    assert pickle.loads(subprocess.check_output([sys.executable, "-c", program], input=sent)) == settings
