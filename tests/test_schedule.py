import pickle
from pathlib import Path

import numpy as np
import pytest

from leitner import LeitnerError, Schedule
from leitner.sampling.statistics import MAX_IMAGES, AnnotationIndex

BOX = {"boxes": [[0, 0, 5, 5]], "labels": [0]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy": "afs"}, "Did you mean 'afss'"),
        ({"policy": "afss", "eazy": 0.9}, "Did you mean 'afss.easy'"),
        ({"policy": "afss", "easy": 1.5}, "afss.easy=1.5 must be a number, at least 0 and at most 1"),
        ({"policy": "afss", "easy": 0.5}, "must not be above afss.easy"),
        ({"policy": "afss", "interval": 2.5}, "whole number"),
        ({"policy": "afss", "measure": "los"}, "Did you mean 'loss'"),
        ({"policy": "afss", "budget": 0.5}, "budget= applies to: auto"),
        ({"policy": "rde", "afss.easy": 0.9}, "Add policy=afss"),
        ({"budget": 0}, "budget=0 must be a number, above 0"),
        ({"size": 0}, "empty"),
        ({"size": MAX_IMAGES + 1}, "past the limit"),
        ({"epochs": 0}, "epochs=0"),
    ],
)
def test_bad_settings_are_named(arguments, message):
    with pytest.raises(LeitnerError, match=message):
        Schedule(**{"size": 5, "epochs": 5} | arguments)


def test_an_option_may_be_written_in_three_ways():
    forms = ({"easy": 0.9}, {"afss.easy": 0.9}, {"afss": {"easy": 0.9}})
    assert [Schedule(5, 5, "afss", **form).policy.easy for form in forms] == [0.9] * 3


@pytest.mark.parametrize(
    "call",
    [
        lambda schedule: schedule.record([-1], [1], [1]),
        lambda schedule: schedule.record([5], [1], [1]),
        lambda schedule: schedule.record([0, 1], [1], [1, 1]),
        lambda schedule: schedule.record([0], [float("nan")], [1]),
        lambda schedule: schedule.record([0], [87], [1]),
        lambda schedule: schedule.observe([0, 1], [BOX], [BOX, BOX]),
        lambda schedule: schedule.observe([0], [BOX]),
        lambda schedule: schedule.observe([0, 1], [BOX, {"boxes": [[0, 0, 5]], "labels": [0]}], [BOX, BOX]),
    ],
)
def test_bad_scores_are_refused_and_change_nothing(call):
    schedule = Schedule(5, 5, "afss")
    with pytest.raises(LeitnerError):
        call(schedule)
    assert np.isnan(schedule.ledger.precision).all()


def test_a_newer_damaged_or_foreign_state_is_refused():
    state = Schedule(500, 5).state_dict()
    flipped = bytearray(state["contents"])
    flipped[3000] ^= 1
    for bad, message in (
        (state | {"version": 99}, "version 99"),
        (state | {"contents": bytes(flipped)}, "damaged"),
        (state | {"contents": state["contents"][:-40]}, "damaged"),
        ({}, "damaged"),
        (Schedule(7, 5).state_dict(), "for 7 images"),
    ):
        with pytest.raises(LeitnerError, match=message):
            Schedule(500, 5).load_state_dict(bad)


def annotations(*counts):
    return AnnotationIndex(np.array(counts), np.zeros(sum(counts), int), np.full((sum(counts), 2), 0.1))


def test_knowledge_follows_images_that_have_moved():
    before, after = (
        Schedule(3, 5, "rde", annotations=annotations(1, 2, 1)),
        Schedule(3, 5, annotations=annotations(1, 3, 2)),
    )
    before.observe([0, 2], [BOX, BOX | {"labels": [7]}])
    before.record(range(3), [0.25, 0.5, 0.75], 1)
    before.ledger.update_object_scores(np.arange(4), np.array([0.125, 0.25, 0.5, 1]), 0)
    after.load_state_dict(before.state_dict(), sources=np.array([2, -1, 1]))
    np.testing.assert_equal(after.ledger.precision, [0.75, np.nan, 0.5])
    np.testing.assert_equal(after.ledger.quality, [1, np.nan, np.nan, np.nan, 0.25, 0.5])
    assert (after.history.owners.tolist(), after.history.rows[:, 0].tolist()) == ([0], [7])


def test_state_stays_under_64_bytes_an_image_and_32_an_object():
    def size(objects_each):
        schedule = Schedule(10_000, 10, annotations=annotations(*[objects_each] * 10_000))
        schedule.plan(0)
        return len(pickle.dumps(schedule.state_dict()))

    assert size(0) < 64 * 10_000
    assert size(7) - size(0) < 32 * 70_000


def test_a_state_stored_in_format_1_opens():
    schedule = Schedule(6, 10)
    schedule.load_state_dict(
        {"version": 1, "contents": (Path(__file__).parent / "fixtures/state-format-1.npz").read_bytes()}
    )
    assert (schedule.policy.name, schedule.policy.easy, schedule.epoch) == ("afss", 0.9, 0)
    assert schedule.tier_sizes() == {"hard": 2, "moderate": 3, "easy": 1}
    assert schedule.ledger.visits.tolist() == [1] * 6
