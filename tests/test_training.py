"""The real trainer, on tiny data."""

import os
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np
import polars as pl
import pytest
import torch
import ultralytics
from support import HEADS, QUICK, table, tiny_model, train
from ultralytics.data.utils import check_det_dataset
from ultralytics.models.yolo.detect import DetectionTrainer

from leitner.policies import POLICIES


class Recording(DetectionTrainer):
    """A user's own trainer, which notes what reaches each step."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.batches, self.plans, self.steps, self.pids = defaultdict(list), {}, Counter(), {}
        self.args.workers = kwargs["overrides"].get("workers", 0)  # stock turns them off on a CPU

    def preprocess_batch(self, batch):
        self.batches[self.epoch].append([int(Path(file).stem) for file in batch["im_file"]])
        files = self.train_loader.dataset.im_files
        self.plans[self.epoch] = [int(Path(files[index]).stem) for index in self.schedule.plan(self.epoch)]
        iterator = self.train_loader.host_loader._iterator
        self.pids[self.epoch] = [worker.pid for worker in getattr(iterator, "_workers", [])]
        return super().preprocess_batch(batch)

    def optimizer_step(self):
        self.steps[self.epoch] += 1
        super().optimizer_step()

    def delivered(self):
        return {epoch: [image for batch in batches for image in batch] for epoch, batches in self.batches.items()}


def accumulating(batches, base=DetectionTrainer):
    """Stock does not accumulate in a run as short as a test's."""

    class Accumulating(base):
        def _build_train_pipeline(self):
            super()._build_train_pipeline()
            self.accumulate = batches

    return Accumulating


def learned_from(epoch, share):
    """A callback after which AFSS sees `share` of the images as easy, and the rest as hard."""

    def declare(trainer):
        if trainer.epoch + 1 >= epoch:
            size = len(trainer.train_loader.dataset.im_files)
            trainer.schedule.record(range(size), 1, np.arange(size) < share * size)

    return {"on_fit_epoch_end": declare}


def weights(trainer):
    return torch.cat([value.float().flatten() for value in trainer.model.state_dict().values()])


@pytest.mark.parametrize("policy", POLICIES)
def test_every_policy_leaves_a_run_folder_whose_tables_agree(tmp_path, shapes, policy):
    trainer = train(tmp_path, shapes(), policy=policy)
    epochs, images = table(trainer, "epochs"), table(trainer, "images")
    assert epochs["epoch"].to_list() == [0, 1, 2]
    assert (epochs["easy"] + epochs["moderate"] + epochs["hard"]).to_list() == [48] * 3
    assert images["path"].to_list() == sorted(map(str, (shapes().parent / "images" / "train").iterdir()))
    assert images["visits"].sum() == epochs["samples"].sum()
    assert images["sufficiency"].to_list() == images.select(pl.min_horizontal("precision", "recall"))[:, 0].to_list()
    assert images["sufficiency"].is_between(0, 1).sum() == 48
    assert {path.name for path in trainer.wdir.iterdir()} == {"best.pt", "last.pt"}


@pytest.mark.parametrize("task", HEADS)
@pytest.mark.parametrize("options", [{"policy": "auto"}, {"policy": "afss", "afss.measure": "gradient"}], ids=str)
def test_every_task_trains_and_is_scored(tmp_path, shapes, task, options):
    ledger = train(tmp_path, shapes(task), task, epochs=2, **options).schedule.ledger
    assert np.isfinite(ledger.difficulty).all()
    assert (ledger.views > 0).all()


@pytest.mark.parametrize(
    ("model", "task"),
    [
        ("yolov5n.yaml", "detect"),
        ("yolov8n-pose.yaml", "pose"),
        ("yolov10n.yaml", "detect"),
        ("yolo11n-obb.yaml", "obb"),
        ("yolo12n.yaml", "detect"),
        ("yolo26n-seg.yaml", "segment"),
    ],
)
def test_every_family_trains(tmp_path, shapes, model, task):
    trainer = train(tmp_path, shapes(task), task, model=model, epochs=2, fraction=8, val=False, nms=False)
    assert trainer.loss.isfinite()
    assert trainer.schedule.ledger.progress[0] > 0
    assert table(trainer, "images")["recall"].null_count() == 0


@pytest.mark.parametrize(("task", "policy"), [("detect", "auto"), ("segment", "auto"), ("obb", "afss")])
def test_each_tile_is_an_image_with_its_own_objects(tmp_path, shapes, task, policy):
    trainer = train(tmp_path, shapes(task), task, policy=policy, tile=True, fraction=8, epochs=2, cache=False)
    dataset, ledger = trainer.train_loader.dataset, trainer.schedule.ledger
    assert ledger.counts.tolist() == [len(dataset.get_image_and_label(i)["cls"]) for i in range(4 * 8)]
    assert (ledger.views > 0).all()
    windows = [path.partition("00000.png")[2] for path in table(trainer, "images")["path"][:4]]
    assert windows == [f"#xywh={x},{y},64,64" for y in (0, 8) for x in (0, 32)]


def test_uniform_on_the_stock_engine_is_stock_bit_for_bit(tmp_path, shapes):
    arguments = {"epochs": 4, "warmup_epochs": 1.5, "close_mosaic": 1, "trainer": accumulating(4), "optimizer": "SGD"}
    stock = train(tmp_path, shapes(), api=ultralytics.YOLO, name="stock", **arguments)
    ours = train(tmp_path, shapes(), policy="uniform", engine="stock", **arguments)
    assert torch.equal(weights(stock), weights(ours))
    assert pl.read_csv(stock.csv).drop("time").equals(pl.read_csv(ours.csv).drop("time"))


def test_workers_outlive_epochs_and_deliver_exactly_the_plan(tmp_path, shapes):
    arguments = {"workers": 2, "close_mosaic": 0, "epochs": 4, "policy": "afss", "engine": "stock"}
    trainer = train(tmp_path, shapes(), callbacks=learned_from(2, 0.5), trainer=Recording, **arguments)
    assert trainer.delivered() == trainer.plans
    assert len(trainer.pids[0]) == 2
    assert trainer.pids[0] == trainer.pids[3]


def test_spawned_workers_deliver_the_plan(tmp_path, shapes):
    torch.multiprocessing.set_start_method("spawn", force=True)
    try:
        arguments = {"policy": "random", "engine": "stock", "workers": 1, "epochs": 2, "close_mosaic": 0}
        trainer = train(tmp_path, shapes(), trainer=Recording, **arguments)
    finally:
        torch.multiprocessing.set_start_method(None, force=True)
    assert trainer.delivered() == trainer.plans


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, stock needs the guard too")
def test_a_script_without_a_main_guard_trains_with_workers(tmp_path, shapes):
    arguments = QUICK | {"data": str(shapes()), "project": str(tmp_path), "epochs": 1}
    arguments |= {"policy": "random", "engine": "stock"}
    script = tmp_path / "script.py"
    script.write_text(
        f"import leitner; print('script begins'); model = leitner.YOLO({tiny_model(tmp_path)!r})\n"
        "model.add_callback('on_pretrain_routine_start', lambda trainer: setattr(trainer.args, 'workers', 2))\n"
        f"model.train(**{arguments}); print('workers:', model.trainer.train_loader.num_workers)"
    )
    output = subprocess.check_output([sys.executable, script], text=True)
    assert output.count("script begins") == 1
    assert "workers: 2" in output


def test_bfloat16_holds_for_the_network_in_a_step_and_for_nothing_else(tmp_path, shapes, monkeypatch):
    monkeypatch.setattr("leitner.engine.precision.cpu_has_bfloat16", lambda: True)
    kinds = set()

    def note(trainer):
        kinds.add(("loss", trainer.loss.dtype, torch.is_autocast_enabled("cpu")))

    def watch(trainer):
        trainer.model.model[0].register_forward_hook(lambda _, __, output: kinds.add(("network", output.dtype)))

    train(tmp_path, shapes(), callbacks={"on_train_start": watch, "on_train_batch_end": note}, epochs=1, fraction=16)
    assert kinds == {("network", torch.bfloat16), ("loss", torch.float32, False)}


def test_musgd_multiplies_in_float32_where_the_cpu_lacks_bfloat16(tmp_path, shapes, monkeypatch):
    monkeypatch.setattr("leitner.engine.precision.cpu_has_bfloat16", lambda: False)
    multiply, kinds = torch.baddbmm, set()

    def noting(matrices, *factors, **weights):
        kinds.add(matrices.dtype)
        return multiply(matrices, *factors, **weights)

    monkeypatch.setattr(torch, "baddbmm", noting)
    train(tmp_path, shapes(), optimizer="MuSGD", epochs=1, fraction=16)
    assert kinds == {torch.float32}
    assert torch.ones(1).bfloat16().dtype == torch.bfloat16


def test_pacing_follows_epochs_that_shrink_and_grow(tmp_path, shapes):
    seen = []

    def note(trainer):
        seen.append((trainer.epoch, trainer.optimizer.param_groups[0]["lr"], len(trainer.train_loader)))
        assert 1 <= trainer.accumulate <= 2

    def tiers(trainer):
        learned_from(0, 0.7 if trainer.epoch in {0, 2} else 0)["on_fit_epoch_end"](trainer)

    callbacks = {"on_train_batch_end": note, "on_fit_epoch_end": tiers}
    arguments = {"epochs": 5, "warmup_epochs": 2, "optimizer": "SGD", "lr0": 0.012, "lrf": 1.0}
    trainer = train(
        tmp_path, shapes(), callbacks=callbacks, policy="afss", trainer=accumulating(2, Recording), **arguments
    )
    lengths = [len(trainer.batches[epoch]) for epoch in range(5)]
    assert lengths == [6, 2, 6, 2, 6]
    assert [total for epoch, _, total in seen] == [lengths[epoch] for epoch, _, _ in seen]
    assert [round(1000 * rate) for _, rate, _ in seen] == [0, 1, 2, 3, 4, 5, 6, 9] + [12] * 14
    assert [trainer.steps[epoch] for epoch in range(5)] == [6, 1, 3, 1, 3]
    assert trainer.ema.updates == 14


def test_an_epoch_of_one_image_still_steps(tmp_path, shapes):
    arguments = {"policy": "random", "budget": 0.001, "imgsz": 32, "warmup_epochs": 0}
    trainer = train(tmp_path, shapes(), trainer=Recording, **arguments)
    assert trainer.steps == {0: 1, 1: 1, 2: 1}


def test_no_batch_is_left_with_a_single_image(tmp_path, shapes):
    trainer = train(tmp_path, shapes(), trainer=Recording, policy="random", budget=17 / 48, epochs=1)
    assert list(map(len, trainer.batches[0])) == [8, 5, 4]


def test_rect_batches_hold_one_shape_and_the_whole_plan(tmp_path, own_shapes):
    for file in sorted((own_shapes.parent / "images" / "train").iterdir())[::2]:
        cv2.imwrite(str(file), cv2.resize(cv2.imread(str(file)), (40, 96)))
    trainer = train(tmp_path, own_shapes, trainer=Recording, rect=True, epochs=2, budget=0.7)
    assert {e: sorted(v) for e, v in trainer.delivered().items()} == {e: sorted(v) for e, v in trainer.plans.items()}
    assert all(len({image % 2 for image in batch}) == 1 for batch in trainer.batches[1])


def test_images_without_labels_are_drawn(tmp_path, shapes):
    trainer = train(tmp_path, shapes(), epochs=8, budget=0.5)
    empty = trainer.schedule.ledger.counts == 0
    assert empty.any()
    assert (trainer.schedule.ledger.visits[empty] > 0).all()


def test_validation_is_spaced_and_best_is_always_a_validated_epoch(tmp_path, shapes):
    validated, saved_best = [], []
    callbacks = {
        "on_val_end": lambda validator: validated.append(validator.training),
        "on_model_save": lambda trainer: saved_best.append(torch.load(trainer.best, weights_only=False)["epoch"] + 1),
    }
    arguments = {"policy": "random", "budget": 0.2, "epochs": 12, "save_period": 1}
    trainer = train(tmp_path, shapes(), callbacks=callbacks, **arguments)
    rows = pl.read_csv(trainer.csv)["epoch"].to_list()
    assert rows == [1, 4, 7, 10, 12]
    assert sum(validated) == len(rows)
    assert len(saved_best) == 12
    assert set(saved_best) <= set(rows)


def test_patience_counts_epochs_and_stops_on_a_fresh_measurement(tmp_path, shapes):
    class NeverImproving(DetectionTrainer):
        def validate(self):
            self.best_fitness = 0.5
            return super().validate()[0], 0.5 / (1 + self.epoch)

    trainer = train(tmp_path, shapes(), trainer=NeverImproving, policy="random", budget=0.2, epochs=40, patience=8)
    assert len(table(trainer, "epochs")) == pl.read_csv(trainer.csv)["epoch"][-1] == 9


def test_time_limits_the_run(tmp_path, shapes):
    trainer = train(tmp_path, shapes(), time=1e-9, epochs=500)
    assert len(table(trainer, "epochs")) == 1
    assert trainer.best.exists()


@pytest.mark.parametrize("policy", ["afss", "auto"])
def test_running_out_of_memory_halves_the_batch(tmp_path, shapes, policy):
    class Cramped(Recording):
        def preprocess_batch(self, batch):
            if len(batch["img"]) > 4:
                raise RuntimeError("out of memory")
            return super().preprocess_batch(batch)

    trainer = train(tmp_path, shapes(), trainer=Cramped, policy=policy, epochs=2)
    assert trainer.batch_size == 4
    assert trainer.delivered() == trainer.plans
    assert table(trainer, "images")["visits"].sum() == table(trainer, "epochs")["samples"].sum()


def test_best_loads_and_predicts_without_leitner(tmp_path, shapes):
    best = train(tmp_path, shapes()).best
    program = "import sys; sys.modules['leitner'] = None; from ultralytics import YOLO; m = YOLO(sys.argv[1]); "
    program += "m.val(data=sys.argv[2], imgsz=64, plots=False); m.export(format='onnx', imgsz=64, simplify=False)"
    subprocess.run([sys.executable, "-c", program, best, shapes()], check=True, cwd=tmp_path)
    assert best.with_suffix(".onnx").exists()
    checkpoint = torch.load(best, weights_only=False)
    assert set(checkpoint["train_args"]) <= set(ultralytics.utils.DEFAULT_CFG_DICT)
    assert checkpoint["optimizer"] is None


def test_a_jpeg_with_an_odd_ending_is_used_and_not_rewritten(tmp_path, own_shapes):
    files = []
    for split in ("train", "val"):
        png = own_shapes.parent / "images" / split / "00000.png"
        files.append(png.with_suffix(".jpg"))
        files[-1].write_bytes(cv2.imencode(".jpg", cv2.imread(str(png)))[1].tobytes() + b"camera notes")
        png.unlink()
    trainer = train(tmp_path, own_shapes, epochs=1)
    assert str(files[0]) in trainer.train_loader.dataset.im_files
    assert all(file.read_bytes().endswith(b"camera notes") for file in files)


class WithItsOwnDataset(DetectionTrainer):
    def build_dataset(self, img_path, mode="train", batch=None):
        return ultralytics.data.build_yolo_dataset(self.args, img_path, batch, self.data, mode)


@pytest.mark.parametrize("trainer", [None, WithItsOwnDataset])
@pytest.mark.parametrize("stock_first", [False, True])
def test_a_byte_order_mark_in_a_label_file_or_a_list_loses_nothing(tmp_path, shapes, own_shapes, stock_first, trainer):
    for file in (own_shapes.parent / "labels" / "train").iterdir():
        file.write_text(file.read_text(), encoding="utf-8-sig" if int(file.stem) % 2 else "utf-8")
    if stock_first:  # its cache of the labels lacks those files
        ultralytics.data.YOLODataset(own_shapes.parent / "images" / "train", data=check_det_dataset(own_shapes))
    else:
        listed = "\n".join(f"./images/train/{number:05}.png" for number in range(48))
        own_shapes.with_name("train.txt").write_text(listed, encoding="utf-8-sig")
        own_shapes.write_text(own_shapes.read_text().replace("images/train", "train.txt"))
    counts = train(tmp_path, own_shapes, trainer=trainer, epochs=1).schedule.ledger.counts
    clean = sorted((shapes().parent / "labels" / "train").iterdir())
    assert counts.tolist() == [len(file.read_text().splitlines()) for file in clean]


def test_plots_show_the_samples(tmp_path, shapes):
    trainer = train(tmp_path, shapes(), plots=True, epochs=2)
    assert {"train_batch0.jpg", "results.svg"} <= {path.name for path in trainer.save_dir.iterdir()}


def test_recovery_from_nan_loses_no_training(tmp_path, shapes, monkeypatch):
    monkeypatch.setattr("leitner.yolo.training.checkpoint.TRAINING_PER_SAVING_TIME", 1e9)  # last.pt grows old
    epochs, states = [], []

    def corrupt_weights(trainer):
        epochs.append(trainer.epoch)
        moments = [state["exp_avg"].sum().item() for state in trainer.optimizer.state.values()]
        states.append((weights(trainer).sum().item(), trainer.ema.ema.model[0].bn.bias.tolist(), moments))
        if epochs == [0, 1, 2]:
            next(trainer.model.parameters()).data.fill_(float("nan"))

    trainer = train(tmp_path, shapes(), callbacks={"on_train_epoch_start": corrupt_weights}, epochs=12, budget=0.2)
    assert epochs == [0, 1, 2, *range(2, 12)]
    assert states[3][1:] == states[2][1:] != states[1][1:]
    assert table(trainer, "epochs")["epoch"].to_list() == list(range(12))
    assert table(trainer, "images")["visits"].sum() == table(trainer, "epochs")["samples"].sum()
    assert weights(trainer).isfinite().all()
    assert b"leitner." not in trainer.best.read_bytes()


def test_callbacks_fire_in_stocks_order(tmp_path, shapes):
    def record_events(**arguments):
        events = []
        names = ultralytics.utils.callbacks.get_default_callbacks()
        callbacks = {name: lambda _, name=name: events.append(name) for name in names}
        train(tmp_path, shapes(), callbacks=callbacks, epochs=2, fraction=16, **arguments)
        return events

    assert record_events(policy="uniform") == record_events(api=ultralytics.YOLO)


def test_loggers_get_no_accuracy_for_an_epoch_that_was_not_validated(tmp_path, shapes, monkeypatch):
    monkeypatch.setattr("leitner.yolo.training.validation.is_user_code", lambda _: False)  # as for stock's loggers
    logged, cudnn_states = {}, set()
    callbacks = {
        "on_fit_epoch_end": lambda trainer: logged.update({trainer.epoch + 1: "metrics/mAP50(B)" in trainer.metrics}),
        "on_val_batch_end": lambda _: cudnn_states.add(torch.backends.cudnn.enabled),
    }
    train(tmp_path, shapes(), callbacks=callbacks, policy="random", budget=0.2, epochs=8)
    assert [epoch for epoch, has_accuracy in logged.items() if has_accuracy] == [1, 3, 5, 7, 8, 9]
    assert len(logged) == 9
    assert cudnn_states == {True}  # so the inference speed that is logged is the real one


def test_without_saving_the_final_validation_still_runs(tmp_path, shapes):
    class NeverImproving(DetectionTrainer):
        def validate(self):
            self.best_fitness = 2.0
            return super().validate()

    modes = []
    callbacks = {"on_val_end": lambda validator: modes.append(validator.training)}
    trainer = train(tmp_path, shapes(), callbacks=callbacks, trainer=NeverImproving, save=False, epochs=1)
    assert modes == [True, False]
    assert [path.name for path in trainer.wdir.iterdir()] == ["last.pt"]


def test_a_periodic_checkpoint_is_complete_or_absent(tmp_path, shapes, monkeypatch):
    def write_partially(path, contents, write=Path.write_bytes):
        write(path, contents[:999] if path.name == "epoch1.pt" else contents)
        if path.name == "epoch1.pt":
            raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_partially)
    with pytest.raises(OSError, match="No space"):
        train(tmp_path, shapes(), save_period=1)
    assert {path.name for path in (tmp_path / "run" / "weights").iterdir()} == {"best.pt", "last.pt", "epoch0.pt"}


def test_a_file_name_that_is_not_utf8_trains(tmp_path, own_shapes):
    for path in (own_shapes.parent / "images/train/00001.png", own_shapes.parent / "labels/train/00001.txt"):
        path.rename(path.with_stem(os.fsdecode(b"caf\xe9")))
    trainer = train(tmp_path, own_shapes, epochs=1, report=True)
    assert table(trainer, "images")["path"][-1].endswith("caf\\xe9.png")
    assert (trainer.save_dir / "leitner" / "report.html").exists()


def test_a_failure_to_write_the_tables_costs_no_checkpoint(tmp_path, shapes):
    for name in ("epochs.csv", "pictures.json"):
        (tmp_path / "run" / "leitner" / name).mkdir(parents=True)
    trainer = train(tmp_path, shapes(), epochs=2, report=True)
    assert torch.load(trainer.best, weights_only=False)["train_results"]["epoch"] == [1, 2]


def test_multi_scale_changes_the_size_of_rendered_batches(tmp_path, shapes):
    sizes = set()

    def record_sizes(trainer):
        trainer.model.model[0].register_forward_pre_hook(lambda _, inputs: sizes.add(inputs[0].shape[-1]))

    trainer = train(tmp_path, shapes(), callbacks={"on_train_start": record_sizes}, imgsz=96, multi_scale=0.34)
    assert trainer.training_run.data_path.is_rendering
    assert sizes >= {64, 96, 128}
