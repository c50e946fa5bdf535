"""What must hold for every policy in the table."""

import io
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from leitner import LeitnerError, Schedule
from leitner.policies import POLICIES

EPOCHS = 14
pytestmark = pytest.mark.parametrize("policy", POLICIES)


def detections(image, epoch):
    """Every third image is never found, and every fifth one's box keeps moving."""
    shift = 100 * epoch * (image % 5 == 0)
    boxes = [[shift, 0, shift + 10, 10]] if image % 3 else []
    return {"boxes": boxes, "labels": [0] * len(boxes), "scores": [0.9] * len(boxes)}


def run(schedule, epochs):
    plans = []
    for epoch in epochs:
        plans.append(schedule.plan(epoch).tolist())
        due = schedule.due(epoch)
        targets = [{"boxes": [[0, 0, 10, 10]], "labels": [0]}] * len(due)
        schedule.observe(due, [detections(image, epoch) for image in due], targets)
    return plans


@given(size=st.integers(1, 30), seed=st.integers(0, 5))
def test_plans_are_never_empty_and_are_counted_as_visits(policy, size, seed):
    schedule = Schedule(size, EPOCHS, policy, seed)
    plans = run(schedule, range(EPOCHS))
    assert all(plans)
    assert np.bincount(np.concatenate(plans), minlength=size).tolist() == schedule.ledger.visits.tolist()
    assert schedule.ledger.last[plans[-1]].tolist() == [EPOCHS - 1] * len(plans[-1])
    assert sum(schedule.tier_sizes().values()) == size


def test_plans_follow_from_the_seed(policy):
    first, again, other = (run(Schedule(60, EPOCHS, policy, seed), range(EPOCHS)) for seed in (1, 1, 2))
    assert first == again != other
    assert first[-1] != first[-2]


def test_asking_twice_changes_nothing(policy):
    schedule = Schedule(60, EPOCHS, policy)
    planned = run(schedule, range(8))[-1]
    visits = schedule.ledger.visits.copy()
    schedule.plan(7)[:] = 0
    assert schedule.plan(7).tolist() == planned
    assert schedule.ledger.visits.tolist() == visits.tolist()


@pytest.mark.parametrize("stop", [0, 4, 9])
def test_a_restored_schedule_plans_what_the_unbroken_one_would(policy, stop):
    unbroken, restored, stored = Schedule(60, EPOCHS, policy, 3), Schedule(60, EPOCHS, policy), io.BytesIO()
    run(unbroken, range(stop))
    torch.save(unbroken.state_dict(), stored)
    restored.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    assert run(restored, range(stop, EPOCHS)) == run(unbroken, range(stop, EPOCHS))


def test_persistent_workers_deliver_exactly_the_plan(policy):
    schedule = Schedule(40, EPOCHS, policy)
    loader = DataLoader(range(40), sampler=schedule.sampler(), batch_size=4, num_workers=2, persistent_workers=True)
    for epoch in range(EPOCHS):
        (planned,) = run(schedule, [epoch])
        assert torch.cat(list(loader)).tolist() == planned


@given(size=st.integers(1, 12), world=st.integers(1, 5))
def test_ranks_get_equal_shares_that_cover_the_plan(policy, size, world):
    schedule = Schedule(size, EPOCHS, policy)
    planned = schedule.plan(0).tolist()
    shares = [list(schedule.sampler(rank, world)) for rank in range(world)]
    assert {len(share) for share in shares} == {-(-len(planned) // world)}
    assert np.array(shares).T.ravel()[: len(planned)].tolist() == planned


def test_every_option_refuses_nonsense_by_name(policy):
    for option in fields(POLICIES[policy]):
        for value in ("lots", -1, float("nan")):
            with pytest.raises(LeitnerError, match=option.name):
                Schedule(5, EPOCHS, policy, **{option.name: value})


def test_needs_neither_ultralytics_nor_torch(policy):
    program = f"import leitner, sys; leitner.Schedule(5, 3, {policy!r}).plan(0); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"ultralytics", "torch"} & set(loaded)
