"""The sample budget that `auto` derives from the validation curve, and the schedule that it needs."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import Stopped, stop_after_saving, table, tiny_model, train
from ultralytics import YOLO as StockYOLO
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.optim import MuSGD

from leitner import YOLO
from leitner.sampling.budget import TOLERANCE, CurveBudget, adjust_by_object_scores
from leitner.shapes import draw
from leitner.yolo.training import recipe

BUDGET = CurveBudget(min_fraction=0.3, parity_fraction=0.6)


def simulate_run(get_fitness, epoch_count=100, validation_interval=10):
    """The fraction of stock's samples that a run spends, if its fitness is a function of that fraction."""
    curve, spent = [], 0
    for epoch in range(epoch_count):
        spent += BUDGET.get_epoch_fraction(curve, spent, epoch, epoch_count, round(0.8 * epoch_count)) / epoch_count
        if (epoch + 1) % validation_interval == 0:
            curve.append((spent, get_fitness(spent)))
    return spent


@given(limit=st.floats(0.5, 1), relative_deficit=st.floats(0.005, 0.03), epoch_count=st.integers(20, 300))
def test_the_samples_that_are_left_out_would_gain_the_tolerance(limit, relative_deficit, epoch_count):
    def get_fitness(spent):
        return limit * (1 - relative_deficit / spent)

    spent = simulate_run(get_fitness, epoch_count, epoch_count // 6)
    assert get_fitness(BUDGET.parity_fraction) - get_fitness(spent) == pytest.approx(TOLERANCE * limit, rel=0.01)


@given(fitness=st.lists(st.floats(0, 1), min_size=10, max_size=10))
def test_no_curve_gives_a_budget_outside_the_bounds(fitness):
    values = iter(fitness)
    assert BUDGET.min_fraction - 1e-9 <= simulate_run(lambda _: next(values)) <= 1 + 1e-9


@pytest.mark.parametrize(
    ("get_fitness", "expected"),
    [
        (lambda _: 0.7, 0.3),
        (lambda spent: 0.7 - spent / 10, 0.3),
        (lambda _: 0.001, 1),
        (lambda spent: spent / 2, 0.6),
    ],
)
def test_a_flat_curve_gets_the_minimum_unless_nothing_is_learned_and_a_steep_one_the_parity(get_fitness, expected):
    assert simulate_run(get_fitness) == pytest.approx(expected, abs=0.02)


def test_without_enough_validations_the_parity_fraction_is_spent():
    assert simulate_run(lambda _: 0.7, validation_interval=90) == pytest.approx(BUDGET.parity_fraction)


@pytest.mark.parametrize(
    ("mean_scores", "epoch", "expected"),
    [(np.full(20, 0.5), 20, 0.3), (np.arange(20) / 40, 20, 0.45), (np.arange(19) / 40, 19, 0.3)],
)
def test_steep_object_scores_raise_the_budget_of_the_second_half(mean_scores, epoch, expected):
    assert adjust_by_object_scores(0.3, mean_scores, epoch, 40) == pytest.approx(expected)


@pytest.fixture
def train_pretrained(tmp_path, monkeypatch):
    """Trains a tiny model that counts as pretrained, with the gradient accumulation of a long run."""
    model = StockYOLO(tiny_model(tmp_path))
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.running_mean += 0.01
    model.save(tmp_path / "pretrained.pt")
    data = draw(tmp_path / "shapes", 80, 8)
    monkeypatch.setattr(recipe, "MIN_VALIDATION_IMAGES", 8)
    monkeypatch.setattr(recipe, "MIN_BATCHES", 1)

    def run(callbacks=(), **arguments):
        callbacks = {"on_train_start": lambda trainer: setattr(trainer, "accumulate", 8), **dict(callbacks)}
        return train(tmp_path, data, callbacks=callbacks, model=tmp_path / "pretrained.pt", **arguments)

    return run


class SaturatingTrainer(DetectionTrainer):
    def validate(self):
        fitness = 0.5 * (1 - 0.01 / (self.schedule.ledger.visits.mean() / self.epochs))
        return self.metrics, fitness


def test_a_resumed_run_keeps_its_curve_its_schedule_and_its_average(tmp_path, train_pretrained):
    with pytest.raises(Stopped):
        train_pretrained(stop_after_saving(6), trainer=SaturatingTrainer, epochs=10)
    model = YOLO(tmp_path / "run/weights/last.pt")
    model.train(trainer=SaturatingTrainer, resume=True)
    trainer, planner = model.trainer, model.trainer.training_run.planner

    assert len(planner.curve) == 6
    expected_fraction = 1 / (1 / planner.recipe.sample_fraction + TOLERANCE / 0.01)
    assert table(trainer, "epochs")["samples"].sum() / 800 == pytest.approx(expected_fraction, abs=0.02)
    rates = np.array(trainer.read_results_csv()["lr/pg0"]) / recipe.HELD_LEARNING_RATE
    assert rates[1:] == pytest.approx([1] * 8 + [0.505])
    assert trainer.ema.decay(98) == pytest.approx(0.97)


@pytest.mark.parametrize(
    ("arguments", "holds_lr", "follows_curve"),
    [
        ({}, True, True),
        ({"budget": 0.5}, True, False),
        ({"val": False}, True, False),
        ({"time": 1}, True, False),
        ({"cos_lr": True}, False, False),
        ({"optimizer": "SGD"}, False, False),
    ],
)
def test_settings_that_rule_out_the_curve_or_the_schedule_are_obeyed(
    train_pretrained, arguments, holds_lr, follows_curve
):
    def stop(trainer):
        raise Stopped((trainer.lf(trainer.epochs / 2) == 1, bool(trainer.training_run.planner.recipe.curve_budget)))

    with pytest.raises(Stopped) as stopped:
        train_pretrained({"on_train_epoch_start": stop}, **arguments)
    assert stopped.value.args[0] == (holds_lr, follows_curve)


LONG_RUN = {"epochs": 1001, "nbs": 8}  # 10,010 optimizer steps, for which stock takes MuSGD


def test_stocks_musgd_is_replaced_also_in_a_resumed_run(tmp_path, train_pretrained):
    with pytest.raises(Stopped):
        train_pretrained(stop_after_saving(0), **LONG_RUN)
    model = YOLO(tmp_path / "run/weights/last.pt")
    model.add_callback("on_model_save", stop_after_saving(1)["on_model_save"])
    with pytest.raises(Stopped):
        model.train(resume=True)
    trainer, planner = model.trainer, model.trainer.training_run.planner

    assert type(trainer.optimizer) is torch.optim.AdamW
    assert {group["initial_lr"] for group in trainer.optimizer.param_groups} == {recipe.HELD_LEARNING_RATE}
    assert planner.muon.groups
    assert planner.recipe.curve_budget.parity_fraction < 0.8


@pytest.mark.parametrize("arguments", [{"optimizer": "MuSGD"}, {"cos_lr": True}, {"mosaic": 0.0}])
def test_musgd_stays_with_all_samples_where_the_recipe_is_ruled_out(train_pretrained, arguments):
    def stop(trainer):
        raise Stopped((type(trainer.optimizer), len(trainer.schedule.current)))

    with pytest.raises(Stopped) as stopped:
        train_pretrained({"on_train_epoch_start": stop}, **LONG_RUN | arguments)
    assert stopped.value.args[0] == (MuSGD, 80)
