"""Lightning and transformers, in one process."""

import importlib
import math
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import toy_lightning
import toy_transformers
from toy import BATCH, EPOCHS, SIZE, Notes, knowledge, new_schedule, reference
from transformers import TrainingArguments, default_data_collator

from leitner import LeitnerError, Schedule
from leitner.integrations.transformers import ScheduledTrainer

PLANS, UNBROKEN = reference(new_schedule())
STEPS = np.cumsum([math.ceil(len(plan) / BATCH) for plan in PLANS]).tolist()  # by the end of each epoch
WORKERS = {
    toy_lightning: {"loading": {"num_workers": 1, "persistent_workers": True}},
    toy_transformers: {"dataloader_num_workers": 1, "dataloader_persistent_workers": True},
}
ACCUMULATING = {toy_lightning: {"accumulate_grad_batches": 3}, toy_transformers: {"gradient_accumulation_steps": 3}}
DROPPING = {toy_lightning: {"loading": {"drop_last": True}}, toy_transformers: {"dataloader_drop_last": True}}
both = pytest.mark.parametrize("framework", WORKERS, ids=["lightning", "transformers"])


def assert_rates_follow_the_epochs(rates, accumulate=1):
    """Each epoch starts exactly where a full run's would, and goes on within one full run's step of the line."""
    full_steps = EPOCHS * math.ceil(SIZE / BATCH / accumulate)
    for epoch, by_batch in enumerate(rates):
        by_step = by_batch[::accumulate]
        line = 1 - (epoch + np.arange(len(by_step)) / len(by_step)) / EPOCHS
        assert by_step[0] == pytest.approx(line[0])
        assert by_step == pytest.approx(line, abs=1 / full_steps)


def test_the_toys_epochs_grow_as_well_as_shrink():
    assert {-1, 1} <= set(np.sign(np.diff(np.diff(STEPS, prepend=0))))


@both
def test_persistent_workers_deliver_each_plan_and_the_rate_keeps_step(framework, tmp_path):
    schedule = new_schedule()
    notes = framework.fit(tmp_path, schedule, **WORKERS[framework]).notes
    assert notes.trained == PLANS
    assert knowledge(schedule) == knowledge(UNBROKEN)
    assert_rates_follow_the_epochs(notes.rates)


@both
@pytest.mark.parametrize("budget", [0.3, 2.5])
def test_accumulated_steps_keep_the_rate_in_short_and_in_long_epochs(framework, budget, tmp_path):
    notes = framework.fit(tmp_path, new_schedule("auto", budget=budget), **ACCUMULATING[framework]).notes
    assert notes.trained == reference(new_schedule("auto", budget=budget))[0]
    assert_rates_follow_the_epochs(notes.rates, accumulate=3)


@both
def test_a_plan_shorter_than_a_batch_is_not_dropped(framework, tmp_path):
    notes = framework.fit(tmp_path, new_schedule("random", share=0.01), **DROPPING[framework]).notes
    assert notes.trained == [plan * BATCH for plan in reference(new_schedule("random", share=0.01))[0]]


def assert_resumes(first, second, schedule, saved_at):
    """The steps up to the checkpoint, and then the second run's, are those of an unbroken run."""
    batches = [(epoch, plan[i : i + BATCH]) for epoch, plan in enumerate(PLANS) for i in range(0, len(plan), BATCH)]
    left = [[image for at, batch in batches[saved_at:] if at == epoch for image in batch] for epoch in range(EPOCHS)]
    assert second.trained == left
    assert knowledge(schedule) == knowledge(UNBROKEN)
    rates = np.concatenate([np.concatenate(first.rates)[:saved_at], *second.rates])
    return [part.tolist() for part in np.split(rates, STEPS[:-1])]


# Within an epoch; and at the last step of one, before a longer and before a shorter one.
MOMENTS = [STEPS[1] + 2, STEPS[2], STEPS[3]]
LIGHTNING_CHECKPOINTS = [
    *((step, {"saving": {"every_n_train_steps": step}}) for step in MOMENTS),
    *((step, {"saving": {"every_n_train_steps": step}, "validate": True}) for step in MOMENTS),
    *((step, {"validate": validate}) for step in MOMENTS[1:] for validate in (False, True)),
    *((step, {"validate": True, "saving": {"save_on_train_epoch_end": False}}) for step in MOMENTS[1:]),
]


@pytest.mark.parametrize("interval", ["step", "epoch"])
@pytest.mark.parametrize(("step", "settings"), LIGHTNING_CHECKPOINTS)
def test_lightning_resumes_from_any_checkpoint(step, settings, interval, tmp_path):
    first = toy_lightning.fit(tmp_path, new_schedule(), stop_at=step + 1, interval=interval, **settings)
    second = toy_lightning.fit(tmp_path, schedule := new_schedule(), resume=True, interval=interval, **settings)
    rates = assert_resumes(first.notes, second.notes, schedule, step)
    if interval == "step":
        assert_rates_follow_the_epochs(rates)
    else:
        assert [set(epoch) for epoch in rates] == [{1 - epoch / EPOCHS} for epoch in range(EPOCHS)]
    if settings.get("validate"):
        assert set(first.validated + second.validated) == set(range(EPOCHS))


@pytest.mark.parametrize(
    ("step", "settings"),
    [*((step, {"save_steps": step}) for step in MOMENTS), *((s, {"save_strategy": "epoch"}) for s in MOMENTS[1:])],
)
def test_transformers_resumes_from_any_checkpoint(step, settings, tmp_path):
    first = toy_transformers.fit(tmp_path, new_schedule(), stop_at=step + 1, **settings)
    second = toy_transformers.fit(tmp_path, schedule := new_schedule(), resume=True, **settings)
    assert_rates_follow_the_epochs(assert_resumes(first.notes, second.notes, schedule, step))
    assert second.state.global_step == second.state.max_steps == STEPS[-1]
    assert (tmp_path / f"checkpoint-{STEPS[-1]}" / "leitner.pt").exists()


@both
def test_a_finished_run_resumes_to_nothing_and_a_used_schedule_is_refused(framework, tmp_path):
    framework.fit(tmp_path, used := new_schedule())
    assert not any(framework.fit(tmp_path, new_schedule(), resume=True).notes.trained)
    with pytest.raises(LeitnerError, match="has been trained on"):
        framework.fit(tmp_path / "again", used)


@both
def test_a_schedule_for_another_run_is_refused(framework, tmp_path):
    with pytest.raises(LeitnerError, match="for 9 epochs"):
        framework.fit(tmp_path, Schedule(SIZE, 9))
    with pytest.raises(LeitnerError, match="for 7 images"):
        framework.fit(tmp_path, Schedule(7, EPOCHS))
    with pytest.raises(LeitnerError, match="in place of max_steps"):
        framework.fit(tmp_path, new_schedule(), max_steps=5)


def test_lightning_refuses_a_loader_that_ignores_the_plan_and_a_foreign_checkpoint(tmp_path):
    with pytest.raises(LeitnerError, match=r"sampler=callback\.sampler"):
        toy_lightning.fit(tmp_path, new_schedule(), loading={"sampler": None})
    toy_lightning.fit(tmp_path, new_schedule(), stop_at=STEPS[0] + 1)
    checkpoint = torch.load(tmp_path / "saved.ckpt")
    del checkpoint["callbacks"]["ScheduleCallback"]
    torch.save(checkpoint, tmp_path / "saved.ckpt")
    with pytest.raises(LeitnerError, match="holds no schedule"):
        toy_lightning.fit(tmp_path, new_schedule(), resume=True)


def test_transformers_names_what_it_cannot_follow(tmp_path):
    def fit(**settings):
        toy_transformers.fit(tmp_path, new_schedule(), **settings)

    with pytest.raises(LeitnerError, match="ignore_data_skip"):
        fit(ignore_data_skip=True)
    with pytest.raises(LeitnerError, match="processing_class"):
        fit(kind=ScheduledTrainer)
    fit(save_steps=2, stop_at=3)
    with pytest.raises(LeitnerError, match="total batch size"):
        fit(resume=True, gradient_accumulation_steps=2)
    (tmp_path / "checkpoint-2" / "leitner.pt").unlink()
    with pytest.raises(LeitnerError, match=r"has no leitner\.pt"):
        fit(resume=True)


def create_trainer(output_directory, schedule, data_collator=None, **settings):
    settings = {"num_train_epochs": EPOCHS, "per_device_train_batch_size": BATCH, "save_strategy": "no"} | settings
    trainer = toy_transformers.ToyTrainer(
        model_init=lambda: toy_transformers.Toy(),
        args=TrainingArguments(output_directory, use_cpu=True, report_to="none", **settings),
        data_collator=data_collator,
        train_dataset=[{"images": image} for image in range(SIZE)],
        schedule=schedule,
    )
    trainer.notes, trainer.stop_at = Notes(), None
    return trainer


@pytest.mark.parametrize("policy", ["afss", "rde", "auto"])
def test_each_train_call_with_model_init_starts_a_fresh_schedule(policy, tmp_path):
    expected_plans, expected_schedule = reference(new_schedule(policy))
    trainer = create_trainer(tmp_path, schedule := new_schedule(policy))
    for _ in range(2):
        trainer.notes = Notes()
        trainer.train()
        assert trainer.notes.trained == expected_plans
        assert knowledge(schedule) == knowledge(expected_schedule)


def test_a_hyperparameter_search_may_set_the_epoch_count(tmp_path):
    epoch_counts, trained_plans, packed_epoch_counts = [3, 2, EPOCHS], [], []
    trainer = create_trainer(tmp_path, schedule := new_schedule())
    schedule.run = replace(schedule.run, packed_epochs=4)

    def collect_plans():
        trained_plans.append([plan for plan in trainer.notes.trained if plan])
        packed_epoch_counts.append(schedule.run.packed_epochs)
        trainer.notes = Notes()
        return {"objective": 0.0}

    trainer.evaluate = collect_plans
    trainer.hyperparameter_search(
        hp_space=lambda trial: {"num_train_epochs": epoch_counts[trial.number]},
        compute_objective=lambda metrics: metrics["objective"],
        n_trials=len(epoch_counts),
        backend="optuna",
    )
    assert [len(plans) for plans in trained_plans] == epoch_counts
    assert packed_epoch_counts == [2, 1, 4]
    assert trained_plans[-1] == PLANS


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_scoring_uses_dataloader_multiprocessing_context(tmp_path):
    """A lambda cannot be pickled, so it reaches the workers only under fork."""
    trainer = create_trainer(
        tmp_path,
        new_schedule(),
        lambda samples: default_data_collator(samples),
        dataloader_num_workers=1,
        dataloader_persistent_workers=True,
        dataloader_multiprocessing_context="fork",
    )
    trainer.train()
    assert trainer.notes.trained == PLANS
    assert any(trainer.notes.scored)


@pytest.mark.parametrize(("name", "absent"), [("lightning", "lightning.pytorch"), ("transformers", "accelerate")])
def test_a_missing_extra_says_what_to_install(name, absent, monkeypatch):
    monkeypatch.setitem(sys.modules, absent, None)
    monkeypatch.delitem(sys.modules, f"leitner.integrations.{name}")
    with pytest.raises(ImportError, match=rf"needs {absent}\. Run `pip install {name}.*\[{name}\]") as caught:
        importlib.import_module(f"leitner.integrations.{name}")
    assert isinstance(caught.value, LeitnerError)
