"""What `auto` chooses, and what it leaves to the user."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import ultralytics
from support import Stopped, table, train
from torch import nn
from ultralytics.cfg import get_cfg
from ultralytics.models.yolo.detect import DetectionTrainer

from leitner import Schedule
from leitner.optim.muon import BlockMuon, compute_whitening, find_hidden_convolutions
from leitner.policies.auto import Auto
from leitner.sampling.statistics import AnnotationIndex
from leitner.yolo.training import recipe


def packing(labels, **options):
    """One small object per image."""
    count = len(labels)
    schedule = Schedule(
        count,
        40,
        annotations=AnnotationIndex(np.ones(count, int), np.array(labels), np.full((count, 2), 0.1)),
        **options,
    )
    schedule.run = replace(schedule.run, packed_epochs=40)
    return schedule


def draws(schedule, scores):
    """How often each object is packed, if it always scores the same."""
    drawn = []
    for epoch in range(40):
        schedule.plan(epoch)
        drawn.append(schedule.current.objects)
        schedule.ledger.update_object_scores(drawn[-1], scores[drawn[-1]], epoch)
    return np.bincount(np.concatenate(drawn[10:]), minlength=len(scores))


def test_weak_objects_come_back_sooner_but_hopeless_ones_are_capped_and_none_starves():
    counts = draws(packing([0] * 900, budget=0.05), np.repeat([0.9, 0.4, 0.01], [400, 400, 100]))
    known, weak, hopeless = counts[:400].mean(), counts[400:800].mean(), counts[800:].mean()
    assert weak > 1.4 * known
    assert hopeless < 0.85 * weak
    assert counts.min() > 0


def test_a_rare_class_is_drawn_more_often():
    counts = draws(packing([0] * 880 + [1] * 20, budget=0.05), np.full(900, 0.5))
    assert counts[880:].mean() > 1.5 * counts[:880].mean()


def test_a_forgotten_object_loses_its_streak_and_its_quality_at_once():
    ledger = packing([0, 0]).ledger
    for epoch in range(3):
        ledger.update_object_scores(np.arange(2), np.array([0.875, 0.125]), epoch)
    assert ledger.streak.tolist() == [3, 0]
    ledger.update_object_scores(np.arange(2), np.array([0.25, 0.125]), 3)
    assert (ledger.streak[0], ledger.quality[0]) == (0, 0.25)


def test_one_lucky_sighting_does_not_make_an_image_once_easy():
    ledger = packing([0] * 3).ledger
    for epoch, lucky in enumerate([0.1, 0.9, 0.1, 0.1]):
        ledger.update_object_scores(np.arange(3), np.array([0.95, lucky, 0.05]), epoch)
        ledger.estimate_images(np.zeros(0, int), np.zeros(0))
        ledger.visit(np.arange(3), epoch + 1)
    assert (ledger.peak > 0.85).tolist() == [True, False, False]


def test_background_comes_from_images_with_false_alarms():
    schedule = packing([0] * 1000, budget=2)
    schedule.record(range(1000), np.repeat([0.1, 1], 500), 1)
    schedule.plan(0)
    backgrounds = schedule.current.backgrounds
    assert (backgrounds[backgrounds >= 0] < 500).mean() > 0.6


@pytest.mark.parametrize(("budget", "expected"), [(None, 300), (0.1, 100)])
def test_a_budget_overrides_the_trainers_sample_fraction(budget, expected):
    schedule = packing([0] * 1000, budget=budget)
    schedule.run = replace(schedule.run, share=0.3)
    assert len(schedule.plan(20)) == expected


def test_in_another_trainer_it_leaves_out_only_what_is_learned():
    schedule = Schedule(1000, 40)
    assert len(schedule.plan(0)) == 1000
    schedule.record(range(1000), 1, np.repeat([1, 0.6], 500))
    assert len(schedule.plan(1)) == 700


def network(trained=False, size=0.01):
    layers = nn.Sequential(nn.Conv2d(8, 32, 3, bias=False), nn.BatchNorm2d(32), nn.Conv2d(32, 4, 1))
    nn.init.constant_(layers[0].weight, size)
    layers[1].running_mean += trained
    return layers


def choose(images=1000, model=None, size=0.1, has_default_adamw=True, **explicit):
    """The recipe where stock accumulates as `nbs` says, and has chosen a learning rate of 0.00125."""
    args = get_cfg(overrides=explicit | {"lr0": 0.00125})
    annotations = AnnotationIndex(np.ones(images, int), np.zeros(images, int), np.full((images, 2), size))
    convolutions, sizes = find_hidden_convolutions(model or network()), (args.batch, max(args.nbs // args.batch, 1))
    stock = recipe.StockPlan(
        args,
        frozenset(explicit),
        annotations,
        convolutions,
        *sizes,
        has_default_adamw,
        has_default_schedule=not args.cos_lr,
    )
    return recipe.choose_recipe(stock, "", Auto())


def test_each_gain_that_is_ruled_out_raises_the_sample_fraction():
    for obstacle in ({"has_default_adamw": False}, {"nbs": 64}, {"batch": 64}, {"epochs": 4}, {"images": 100_000}):
        assert 1.3 * choose().sample_fraction < choose(**obstacle).sample_fraction < 1
    assert (choose(size=0.1).sample_fraction, choose(size=0.7).sample_fraction) == (0.28, 0.35)


def test_from_pretrained_weights_samples_are_left_out_only_with_more_optimizer_steps():
    situations = ({"batch": 8}, {}, {"batch": 32}, {"images": 6400}, {"size": 1}, {"size": 1, "cos_lr": True})
    fractions = [choose(model=network(trained=True), **given).sample_fraction for given in situations]
    assert fractions == pytest.approx([0.35, 0.35, 0.52, 0.52, 0.65, 0.81], abs=0.005)
    for obstacle in ({"has_default_adamw": False}, {"nbs": 64}, {"batch": 64}):
        chosen = choose(model=network(trained=True), **obstacle)
        assert (chosen.sample_fraction, chosen.lr_multipliers, list(chosen.arguments)) == (1, [], ["close_mosaic"])


def test_early_layers_are_frozen_only_where_stock_takes_few_steps():
    assert choose(epochs=100).freeze_early_layers
    assert not any(choose(**longer).freeze_early_layers for longer in ({"epochs": 300}, {"nbs": 16}, {"images": 3000}))
    assert [choose(size=0.7, epochs=epochs).sample_fraction for epochs in (120, 130)] == [0.35, 0.32]


@pytest.mark.parametrize("size", [0.01, 0.2])
def test_a_pretrained_layer_moves_in_proportion_to_its_weights(size):
    model = network(trained=True, size=size)
    chosen, weight = choose(model=model), model[0].weight
    weight.grad = torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    BlockMuon([weight], chosen.lr_multipliers).step(chosen.arguments["lr0"], 0)
    assert (weight - size).square().mean().sqrt().item() == pytest.approx(0.002 * size, rel=0.25)


def get_optimizer_settings(tmp_path, data, **arguments):
    """Those of a run that is long enough for stock to accumulate gradients."""

    def stop(trainer):
        group = next(group for group in trainer.optimizer.param_groups if group["param_group"] == "weight")
        raise Stopped({"lr": group["initial_lr"], "decay": group["weight_decay"], "accumulate": trainer.accumulate})

    with pytest.raises(Stopped) as stopped:
        train(tmp_path, data, callbacks={"on_train_epoch_start": stop}, epochs=600, **arguments)
    return stopped.value.args[0]


def test_a_learning_rate_that_stock_ignores_changes_nothing(tmp_path, shapes):
    assert get_optimizer_settings(tmp_path, shapes(), lr0=0.008, momentum=0.98) == get_optimizer_settings(
        tmp_path, shapes()
    )


def test_the_weight_decay_per_sample_is_stocks(tmp_path, shapes):
    def compare(**arguments):
        return [get_optimizer_settings(tmp_path, shapes(), api=api, **arguments) for api in (None, ultralytics.YOLO)]

    ours, stock = compare(optimizer="SGD")
    assert ours == stock
    ours, stock = compare(weight_decay=0.05)
    assert (ours["accumulate"], stock["accumulate"]) == (2, 8)
    assert ours["lr"] * ours["decay"] / 2 == pytest.approx(stock["lr"] * stock["decay"] / 8)
    assert get_optimizer_settings(tmp_path, shapes(), nbs=24)["accumulate"] == 3


def test_explicit_settings_reach_the_trainer(tmp_path, shapes):
    explicit = {"optimizer": "SGD", "lr0": 0.02, "nbs": 24, "close_mosaic": 0, "fliplr": 0.0, "scale": 0.1}
    trainer = train(tmp_path, shapes(), **explicit)
    assert {name: getattr(trainer.args, name) for name in explicit} == explicit
    assert (type(trainer.optimizer), trainer.training_run.planner.muon) == (torch.optim.SGD, None)
    assert len(trainer.schedule.current.objects)
    assert trainer.train_loader.dataset.transforms[-2].p == 0
    assert (trainer.schedule.run.least_scale, trainer.schedule.run.most_scale) == (0.9, 1.1)


def test_a_trainers_own_step_decides_which_gradients_reach_the_filters(tmp_path, shapes):
    class SparingTheFirstLayer(DetectionTrainer):
        def optimizer_step(self):
            self.model.model[0].conv.weight.grad = None
            super().optimizer_step()

    filters = []

    def note(trainer):
        filters.append([layer.conv.weight.detach().clone() for layer in trainer.model.model[:2]])

    callbacks = {"on_train_start": note, "on_train_epoch_end": note}
    trainer = train(tmp_path, shapes(), callbacks=callbacks, trainer=SparingTheFirstLayer)
    assert list(map(torch.equal, filters[0], filters[-1], strict=True)) == [True, False]
    assert trainer.model.model[1].conv.weight not in trainer.optimizer.state  # so Muon moved it, and not AdamW


def test_a_trainers_own_optimizer_is_the_users_choice(tmp_path, shapes):
    class WithRMSprop(DetectionTrainer):
        def build_optimizer(self, model, **_):
            return torch.optim.RMSprop(model.parameters(), lr=0.0001)

    trainer = train(tmp_path, shapes(), trainer=WithRMSprop)
    assert trainer.training_run.planner.recipe.lr_multipliers == []
    assert trainer.model.model[1].conv.weight in trainer.optimizer.state


@pytest.mark.parametrize(("setting", "reason"), [({"mosaic": 0.0}, "mosaic=0"), ({"rect": True}, "rect=True")])
def test_without_mosaic_it_chooses_whole_images_and_says_so(tmp_path, shapes, setting, reason):
    packed = []
    callbacks = {"on_train_epoch_start": lambda trainer: packed.append(len(trainer.schedule.current.objects))}
    trainer = train(tmp_path, shapes(), callbacks=callbacks, budget=0.5, **setting)
    assert packed == [0, 0, 0]
    assert table(trainer, "epochs")["samples"].sum() == 72
    assert reason in trainer.training_run.planner.recipe.describe(None)[1]


def test_late_in_a_run_the_first_layers_are_frozen_and_then_the_batch_norms(tmp_path, shapes):
    states = []

    def note(trainer):
        trainer.ema.updates += 1000
        first = trainer.model.model[0]
        states.append((first.conv.weight.requires_grad, first.bn.training))

    train(tmp_path, shapes(), callbacks={"on_train_epoch_end": note}, epochs=5, budget=0.2)
    assert states == [(True, True)] * 3 + [(False, True), (False, False)]


@pytest.mark.parametrize("shape", [(3, 16, 72), (3, 16, 4)])
def test_orthogonalising_evens_out_the_singular_values(shape):
    blocks = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.linspace(0.1, 1, 16)[:, None]
    values = torch.linalg.svdvals(compute_whitening(blocks @ blocks.mT) @ blocks)
    assert 0.6 < values.min() < values.max() < 1.25


@pytest.mark.parametrize("size", [0, 1e-12, 1, 1e6])
def test_filters_that_all_point_one_way_do_not_blow_up(size):
    generator = torch.Generator().manual_seed(0)
    blocks = size * torch.randn(50, 16, 1, generator=generator) * torch.randn(50, 1, 4608, generator=generator)
    assert torch.linalg.svdvals(compute_whitening(blocks @ blocks.mT) @ blocks).max() < 1.25


def test_a_muon_step_is_the_same_in_either_memory_format():
    gradient, results = torch.randn(32, 8, 3, 3, generator=torch.Generator().manual_seed(0)), []
    for layout in (torch.contiguous_format, torch.channels_last):
        (weight,) = find_hidden_convolutions(network(size=0).to(memory_format=layout))
        weight.grad = torch.empty_like(weight).copy_(gradient)
        BlockMuon([weight], [1]).step(learning_rate=1, weight_decay=0)
        results.append(weight.detach())
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)
    assert results[0].square().mean().sqrt() == pytest.approx(0.2, abs=0.05)
    assert (results[0] * gradient).sum() < 0


@pytest.mark.parametrize("fused", [True, False])
def test_adamw_and_muon_both_skip_a_step_that_overflowed(fused):
    torch.manual_seed(0)
    model, scaler = network(), torch.amp.GradScaler("cpu", init_scale=4)
    optimizer = torch.optim.AdamW([{"params": model.parameters(), "param_group": "weight"}], fused=fused)
    optimizer.register_step_pre_hook(muon := BlockMuon([model[0].weight], [1]))

    def step(has_overflow):
        scaler.scale(model(torch.randn(2, 8, 5, 5)).square().sum()).backward()
        model[2].bias.grad[0] *= torch.inf if has_overflow else 1
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return [tensor.clone() for tensor in (model[0].weight, model[2].weight, muon.groups[16][0].momentum)]

    first, skipped, last = map(step, (False, True, False))
    assert all(map(torch.equal, first, skipped, strict=True))
    assert not any(map(torch.equal, skipped, last, strict=True))
