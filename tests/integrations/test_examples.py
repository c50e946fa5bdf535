"""The examples, at small size."""

import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from launch import torchrun

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch):
    """Runs an example as a script, and returns its variables."""

    def script(name, *words):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return script


@pytest.fixture
def words(run, tmp_path):
    """Four epochs, so that one follows the first scoring pass."""
    run("draw_shapes.py", tmp_path / "data", "--images=6")
    return [tmp_path / "data", "--out", tmp_path / "out", "--epochs=4", "--side=64", "--batch=4", "--workers=0"]


def assert_packed_and_scored(schedule):
    assert schedule.epoch == 3
    assert not np.isnan(schedule.ledger.recall).any()
    assert (schedule.ledger.views == 1).all()


def test_the_plain_loop_trains_on_two_ranks_and_one_resumes_it(words, run, capsys):
    printed = torchrun(2, EXAMPLES / "plain_loop.py", *words, "--workers=1")
    assert printed.count("samples") == 4
    assert_packed_and_scored(run("plain_loop.py", *words)["schedule"])
    run("plain_loop.py", *words, "--epochs=5")
    assert re.findall(r"epoch (\d):", capsys.readouterr().out) == ["4"]


def test_the_lightning_module_ends_its_one_cycle(run, words):
    example = run("lightning_module.py", *words)
    assert_packed_and_scored(example["schedule"])
    cycle = example["trainer"].lr_scheduler_configs[0].scheduler
    assert example["trainer"].global_step == cycle.last_epoch == cycle.total_steps


def test_detr_is_fine_tuned_and_its_boxes_are_scored_in_the_frame_of_its_labels(run, words, tmp_path):
    example = run("detr.py", *words)
    assert_packed_and_scored(schedule := example["schedule"])
    (checkpoint,) = (tmp_path / "out").glob("checkpoint-*")
    losses = [row["loss"] for row in json.loads((checkpoint / "trainer_state.json").read_text())["log_history"]]
    assert len(losses) == 4
    assert np.isfinite(losses).all()

    # A model that answers with the labels must score as perfect, if both are read in the same frame.
    trainer, image = example["trainer"], int(schedule.ledger.counts.argmax())
    batch = trainer._prepare_inputs(trainer.data_collator([trainer.scoring_dataset[image]]))
    (label,) = batch["labels"]

    def answer_with_the_labels(model, inputs, outputs):
        outputs.logits = 20.0 * torch.nn.functional.one_hot(label["class_labels"], outputs.logits.shape[2])[None]
        outputs.pred_boxes = label["boxes"][None]

    trainer.model.eval().register_forward_hook(answer_with_the_labels)
    schedule.observe([image], *trainer.detect(batch))
    assert schedule.ledger.sufficiency()[image] == 1
