"""AFSS, RDE and their rivals, against their papers."""

import math

import numpy as np
import pytest

from leitner import Schedule

HARD, MODERATE, EASY = np.arange(100), np.arange(100, 600), np.arange(600, 1600)


def tiered(**options):
    schedule = Schedule(1600, 100, "afss", **options)
    schedule.plan(0)
    for images, score in ((HARD, 0.2), (MODERATE, 0.7), (EASY, 0.95)):
        schedule.record(images, np.ones(len(images)), np.full(len(images), score))
    return schedule


def counts(plan):
    return [int(np.isin(plan, tier).sum()) for tier in (HARD, MODERATE, EASY)]


def test_afss_takes_all_hard_two_fifths_of_moderate_and_a_fiftieth_of_easy():
    plan = tiered().plan(1)
    assert counts(plan) == [100, 200, 20]
    assert len(set(plan)) == len(plan)
    assert counts(tiered(hard_share=0.5, moderate_share=0.1, easy_share=0.5).plan(1)) == [50, 50, 500]


def test_afss_thresholds_belong_to_the_moderate_tier():
    schedule = Schedule(4, 10, "afss")
    schedule.record(range(4), [1, 1, 17 / 20, 0.851], [0.549, 11 / 20, 1, 1])
    assert schedule.policy.tiers(schedule.ledger).tolist() == [0, 1, 1, 2]


def test_afss_gives_each_tier_at_least_one_image():
    schedule = Schedule(3, 10, "afss")
    schedule.record(range(3), [0.1, 0.7, 1], [1, 1, 1])
    assert sorted(schedule.plan(0)) == [0, 1, 2]


@pytest.mark.parametrize(("options", "longest"), [({}, 4), ({"coverage_after": 2}, 3)])
def test_afss_brings_every_moderate_image_back_in_time(options, longest):
    schedule, waits = tiered(**options), []
    for epoch in range(1, 30):
        waits.append((epoch - schedule.ledger.last[MODERATE]).max())
        schedule.plan(epoch)
    assert max(waits) == longest


def test_afss_coverage_wins_over_the_quota_unless_it_is_off():
    assert counts(tiered().plan(4))[1] == 500
    assert counts(tiered(coverage=False).plan(4))[1] == 200


def test_afss_reviews_long_unseen_easy_images_with_half_of_the_quota():
    def forgotten_drawn(**options):
        schedule = tiered(**options)
        schedule.ledger.last[:] = 10
        schedule.ledger.last[EASY[:10]] = 0
        plan = schedule.plan(11)
        assert counts(plan)[2] == 20
        return np.isin(plan, EASY[:10]).sum()

    assert forgotten_drawn() == 10
    assert forgotten_drawn(review=False) < 3
    assert forgotten_drawn(review_after=11) < 3


@pytest.mark.parametrize(
    ("options", "epochs"),
    [({}, [2, 7, 12, 17]), ({"warmup_epochs": 1.5}, [1, 6, 11, 16]), ({"warmup": 0, "interval": 10}, [0, 10])],
)
def test_afss_scores_everything_after_the_warm_up_and_then_periodically(options, epochs):
    schedule = Schedule(9, 20, "afss", **options)
    assert {epoch: len(schedule.due(epoch)) for epoch in range(20) if len(schedule.due(epoch))} == dict.fromkeys(
        epochs, 9
    )
    assert sorted(schedule.plan(0)) == list(range(9))


def test_afss_other_measures():
    def tiers(measure):
        schedule = Schedule(3, 10, "afss", measure=measure)
        schedule.record(range(3), [0.5, 0.8, 1], [1, 1, 1], difficulty=[0.1, 9, 5])
        return schedule.policy.tiers(schedule.ledger).tolist()

    assert tiers("min") == [0, 1, 2]
    assert tiers("f1") == [1, 2, 2]
    assert tiers("loss") == tiers("gradient") == [2, 0, 1]


def found(*rows):
    """Rows of (x, class, confidence)."""
    columns = np.array(rows, float).reshape(-1, 3).T
    return {"boxes": columns[0][:, None] + [0, 0, 10, 10], "labels": columns[1], "scores": columns[2]}


@pytest.mark.parametrize(("count_vanished", "change"), [(False, 2), (True, 3)])
def test_rde_counts_new_and_relabelled_boxes_without_labels(count_vanished, change):
    schedule = Schedule(2, 10, "rde", count_vanished=count_vanished)
    schedule.observe([1], [found((0, 0, 0.9), (50, 0, 0.9), (100, 0, 0.9))])
    assert schedule.ledger.change.tolist() == [0, 0]
    schedule.observe([1], [found((1, 0, 0.9), (50, 1, 0.9), (200, 0, 0.3), (300, 0, 0.29))])
    assert schedule.ledger.change.tolist() == [0, change]


def test_rde_keeps_only_the_surest_boxes():
    schedule = Schedule(1, 10, "rde", max_boxes=2)
    schedule.observe([0], [found((0, 0, 0.5), (50, 1, 0.9), (100, 2, 0.7))])
    assert schedule.history.state()["history_rows"][:, 0].tolist() == [1, 2]


def test_rde_weights_follow_the_formula():
    schedule = Schedule(2, 10, "rde", exploration=0.5)
    schedule.ledger.change[:], schedule.ledger.visits[:] = [8, 2], [9, 4]
    expected = [share + 0.5 * math.sqrt(2 * math.log(9.001) / (n + 0.001)) for share, n in ((1, 9), (0.25, 4))]
    assert schedule.policy.weights(schedule.ledger) == pytest.approx(expected)


def test_rde_is_uniform_for_a_third_and_then_draws_with_replacement():
    schedule = Schedule(4000, 9, "rde", exploration=0)
    schedule.ledger.change[:] = np.repeat([3, 1], 2000)
    assert all(sorted(schedule.plan(epoch)) == list(range(4000)) for epoch in range(3))
    plan = schedule.plan(3)
    assert len(plan) == 4000
    assert (plan < 2000).mean() == pytest.approx(0.75, abs=0.03)


def test_random_draws_its_share_afresh():
    schedule = Schedule(100, 5, "random", budget=0.3)
    first, second = set(schedule.plan(0)), set(schedule.plan(1))
    assert len(first) == len(second) == 30
    assert first != second


@pytest.mark.parametrize(
    ("policy", "epoch", "kept", "rescored"),
    [("curriculum", 4, range(65), False), ("selfpaced", 8, range(100), True), ("pruning", 9, range(30, 100), False)],
)
def test_rivals_keep_their_part_of_the_ranking(policy, epoch, kept, rescored):
    schedule = Schedule(100, 10, policy)
    assert len(schedule.due(2)) == 100
    schedule.record(range(100), 1, 1, difficulty=np.arange(100))
    assert sorted(schedule.plan(epoch)) == list(kept)
    assert bool(len(schedule.due(7))) == rescored
