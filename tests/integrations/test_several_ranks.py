"""Real processes under torchrun and gloo, held against one process."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from launch import torchrun
from toy import BATCH, EPOCHS, SIZE, knowledge, new_schedule, packed_schedule, reference

from leitner import LeitnerError

JOB = Path(__file__).with_name("ranks_job.py")
PLANS, UNBROKEN = reference(new_schedule())
STEPS_OF_TWO = [math.ceil(len(plan) / 2 / BATCH) for plan in PLANS]
SAVED_AT = sum(STEPS_OF_TWO[:3]) + 2  # within epoch 3


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """One job for all tests, since starting the ranks is most of the cost."""
    torchrun(2, JOB, folder := tmp_path_factory.mktemp("job"), SAVED_AT + 1)
    return folder


def reports(folder, name):
    return [json.loads(file.read_text()) for file in sorted(folder.glob(f"{name}-?.json"))]


def assert_shared_out(shares, images, spare):
    """Equal shares that hold `images`, and fewer than `spare` repeats to make them equal."""
    joined = np.concatenate(shares).astype(int)
    assert len({len(share) for share in shares}) == 1
    assert set(joined) == set(images)
    assert (np.bincount(joined, minlength=SIZE) >= np.bincount(np.array(images, int), minlength=SIZE)).all()
    assert len(joined) - len(images) < spare


@pytest.mark.parametrize(("name", "policy", "first"), [("afss", "afss", 0), ("rde", "rde", 0), ("resumed", "afss", 3)])
def test_ranks_share_training_and_scoring_and_end_as_one_process_does(job, name, policy, first):
    plans, alone = reference(new_schedule(policy))
    ranks = reports(job, name)
    assert [rank["knowledge"] for rank in ranks] == [knowledge(alone)] * 2
    for epoch in range(first, EPOCHS):
        assert_shared_out([rank["trained"][epoch] for rank in ranks], plans[epoch], spare=2)
        assert_shared_out([rank["scored"][epoch] for rank in ranks], range(SIZE * (epoch < EPOCHS - 1)), spare=2)


def test_the_first_ranks_checkpoint_holds_every_ranks_scores(job):
    (schedule := new_schedule()).load_state_dict(torch.load(job / "afss-0.pt"))
    assert schedule.ledger.recall.tolist() == [1] * 8 + [0] * (SIZE - 8)


def test_ranks_learn_the_same_of_each_object(job):
    _, alone = reference(packed_schedule())
    assert alone.ledger.quality.tolist() == [1] * 8 + [0] * (SIZE - 8)
    assert [rank["knowledge"] for rank in reports(job, "packed")] == [knowledge(alone)] * 2


def test_ranks_agree_on_scores_that_were_not_due_or_not_finished(job):
    first, second = (rank["knowledge"] for rank in reports(job, "unasked"))
    assert first == second
    assert not np.isnan(json.loads(first)["precision"]).any()


def test_ranks_with_different_seeds_are_all_stopped(job):
    assert all("differ in seed: [0, 1]" in (job / f"seeds-{rank}.txt").read_text() for rank in range(2))


@pytest.mark.parametrize("framework", ["lightning", "transformers"])
def test_two_ranks_of_a_trainer_follow_the_plans_through_a_resume(job, framework):
    before, after = reports(job, f"{framework}-first"), reports(job, f"{framework}-second")
    assert [rank["knowledge"] for rank in after] == [knowledge(UNBROKEN)] * 2
    for rank in before:  # the step after the checkpoint is lost
        del rank["trained"][3][-BATCH:], rank["rates"][3][-1]
    for epoch in range(EPOCHS):
        trained, scored, rates = (
            [first[part][epoch] + second[part][epoch] for first, second in zip(before, after, strict=True)]
            for part in ("trained", "scored", "rates")
        )
        assert_shared_out(trained, PLANS[epoch], spare=2 * BATCH)
        assert_shared_out(scored, range(SIZE * (epoch < EPOCHS - 1)), spare=2)
        assert [len(own) for own in rates] == [STEPS_OF_TWO[epoch]] * 2
        assert [own[0] for own in rates] == pytest.approx([1 - epoch / EPOCHS] * 2)


@pytest.mark.parametrize("place", [{"rank": 1}, {"rank": 2, "world_size": 2}, {"rank": -1, "world_size": 2}])
def test_a_rank_outside_its_world_is_refused(place):
    with pytest.raises(LeitnerError, match="world_size"):
        new_schedule().sampler(**place)
