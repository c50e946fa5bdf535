"""The programs in docs/own-loop.md run as written, given what the page leaves to its reader."""

from functools import partial
from types import SimpleNamespace

import lightning
import pytest
import torch
import toy_lightning
import toy_transformers
from support import ROOT, blocks
from torch.utils.data import DataLoader, default_collate
from toy import BOX, detections
from transformers import TrainingArguments

import leitner

PLAIN, PACKING, LIGHTNING, TRANSFORMERS = blocks(ROOT / "docs" / "own-loop.md", "python")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Returns a program's variables."""
    monkeypatch.chdir(tmp_path)

    def run(program, **given):
        variables = {"leitner": leitner, "DataLoader": DataLoader, **given}
        exec(program.replace("100", "6"), variables)  # epochs
        return variables

    return run


def test_the_plain_loop_leaves_out_what_is_learned(run):
    program = PLAIN.replace("...  # predict", "predictions, targets = detections(due, epoch=9)  #")
    assert len(run(program, dataset=range(40), detections=detections)["schedule"].current) == 1


def test_the_packed_loader_gives_canvases(run):
    def unchanged(image, target):
        return image, target

    transforms = dict.fromkeys(("flip_and_convert", "rescale", "convert"), unchanged)
    sample = torch.zeros(3, 64, 64), {"boxes": BOX, "labels": [0]}
    made = run(PACKING, dataset=[sample] * 32, collate=list, **transforms)
    made["schedule"].plan(0)
    assert max(len(target["boxes"]) for _, target in next(iter(made["loader"]))) > 1
    assert len(made["scoring_data"]) == 32


def test_both_trainers_follow_the_schedule(run):
    given = {"scoring_data": None, "collate": default_collate}
    module, schedule = toy_lightning.Toy("epoch", None), leitner.Schedule(40, 6, "random")
    run(LIGHTNING, lightning=lightning, module=module, schedule=schedule, dataset=range(40), **given)
    assert list(map(len, module.notes.trained)) == [20] * 6

    never_used = SimpleNamespace(post_process_object_detection=None, save_pretrained=lambda _: None)
    given |= {"model": toy_transformers.Toy(), "dataset": [{"images": 0}] * 40, "image_processor": never_used}
    arguments = partial(TrainingArguments, report_to="none")
    made = run(TRANSFORMERS, TrainingArguments=arguments, schedule=leitner.Schedule(40, 6, "random"), **given)
    assert made["trainer"].state.global_step == 6 * 3
