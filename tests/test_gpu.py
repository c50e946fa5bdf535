"""Checks that need a GPU; benchmarks/gpu.py runs them."""

import gc

import pytest
import torch
import ultralytics
from support import HEADS, table, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ON_GPU = {"device": 0, "workers": 2}
SUFFIXES = {"detect": "", "obb": "-obb", "segment": "-seg", "pose": "-pose"}


@pytest.fixture
def replays(monkeypatch):
    """The graphs that were replayed, once per replay."""
    graphs, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: (graphs.append(graph), replay(graph)))
    return graphs


@pytest.mark.parametrize("task", HEADS)
@pytest.mark.parametrize("amp", [True, "bf16"])
def test_every_task_learns_from_replayed_graphs(tmp_path, shapes, replays, task, amp):
    trainer = train(tmp_path, shapes(task), task, imgsz=96, single_cls=True, epochs=12, budget=5, amp=amp, **ON_GPU)
    assert trainer.metrics["metrics/mAP50(B)"] > 0.3
    assert len(replays) > 300
    assert table(trainer, "images")["recall"].null_count() == 0


@pytest.mark.parametrize("task", HEADS)
def test_a_step_of_yolo26_never_waits_for_the_device(tmp_path, shapes, replays, task):
    def forbid_synchronization(trainer):
        torch.cuda.set_sync_debug_mode("error" if trainer.epoch == 2 else "default")

    callbacks = {
        "on_train_batch_start": forbid_synchronization,
        "on_train_batch_end": lambda _: torch.cuda.set_sync_debug_mode("default"),
    }
    arguments = {"model": f"yolo26n{SUFFIXES[task]}.yaml", "policy": "uniform", "close_mosaic": 0, "scale": 0.0}
    try:
        trainer = train(tmp_path, shapes(task), task, callbacks=callbacks, **arguments, **ON_GPU)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.loss.isfinite()
    assert len(replays) >= 12


def test_graphs_give_the_weights_of_eager_steps(tmp_path, shapes, replays, monkeypatch):
    arguments = {"policy": "uniform", "amp": False, "optimizer": "SGD", "lr0": 1e-4, "warmup_epochs": 0, **ON_GPU}
    replayed = train(tmp_path, shapes(), **arguments).model.state_dict()
    assert replays
    monkeypatch.setattr("leitner.engine.graphs.MAX_GRAPHS", 0)
    torch.testing.assert_close(
        train(tmp_path, shapes(), **arguments).model.state_dict(), replayed, atol=1e-3, rtol=1e-2
    )


def test_a_layer_that_cannot_be_captured_trains_eagerly(tmp_path, shapes, replays, monkeypatch):
    forward = torch.nn.SiLU.forward
    monkeypatch.setattr(torch.nn.SiLU, "forward", lambda layer, x: forward(layer, x) * bool(x.isfinite().any()))
    assert train(tmp_path, shapes(), **ON_GPU).loss.isfinite()
    assert not replays


def test_a_run_that_just_fits_under_stock_completes(tmp_path, shapes):
    arguments = {"model": "yolo11n.yaml", "imgsz": 640, "batch": 16, "epochs": 3, **ON_GPU}
    torch.cuda.reset_peak_memory_stats()
    train(tmp_path, shapes(), api=ultralytics.YOLO, **arguments)
    fraction = torch.cuda.max_memory_reserved() / torch.cuda.mem_get_info()[1]
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(fraction)
    try:
        assert len(table(train(tmp_path, shapes(), **arguments), "epochs")) == 3
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_stocks_launcher_carries_options_and_callbacks(tmp_path, shapes):
    note = tmp_path / "called"
    callbacks = {"on_train_end": lambda trainer: note.write_text(str(trainer.schedule.policy.share))}
    train(tmp_path, shapes(), callbacks=callbacks, device="0,1", policy="random", budget=0.25)
    assert note.read_text() == "0.25"
    assert table(tmp_path / "run", "epochs")["samples"].to_list() == [12] * 3
