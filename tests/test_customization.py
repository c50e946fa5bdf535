"""Whatever a user overrides is obeyed, and one log line names the speed-up that this turns off."""

import inspect
import re
from copy import deepcopy
from pathlib import Path

import pytest
import torch
import ultralytics
from support import HEADS, ROOT, build_dataset, table, tiny_model, train
from torch.utils.data import WeightedRandomSampler
from ultralytics.data import YOLODataset, augment, build
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.loss import v8DetectionLoss

from leitner import YOLO
from leitner.engine.internals import find_incompatibility
from leitner.yolo.training.format_check import find_format_mismatch

BRIEF = {"epochs": 2, "fraction": 16}


def test_a_loader_with_its_own_sampler_is_used(tmp_path, shapes, log_text):
    files = set()

    class SamplingTrainer(DetectionTrainer):
        def get_dataloader(self, dataset_path, batch_size=16, rank=0, mode="train"):
            if mode != "train":
                return super().get_dataloader(dataset_path, batch_size, rank, mode)
            dataset = self.build_dataset(dataset_path, mode, batch_size)
            sampler = WeightedRandomSampler([0, 1] + [0] * 14, len(dataset))
            return build.InfiniteDataLoader(dataset, batch_size, sampler=sampler, collate_fn=dataset.collate_fn)

        def preprocess_batch(self, batch):
            files.update(path[-9:] for path in batch["im_file"])
            return super().preprocess_batch(batch)

    train(tmp_path, shapes(), trainer=SamplingTrainer, **BRIEF)
    assert files == {"00001.png"}
    assert log_text().count("off, to obey the sampler WeightedRandomSampler") == 1


def test_a_dataset_class_serves_the_planned_samples(tmp_path, shapes, monkeypatch, log_text):
    indices = []

    class CountingDataset(YOLODataset):
        def __getitem__(self, index):
            indices.extend([index] * self.augment)
            return super().__getitem__(index)

    monkeypatch.setattr(build, "YOLODataset", CountingDataset)
    trainer = train(tmp_path, shapes(), **BRIEF)
    assert len(indices) == table(trainer, "epochs")["samples"].sum()
    assert log_text().count("on the host, without packing, to obey CountingDataset.__getitem__") == 1


def test_a_transform_that_a_callback_inserts_sees_plain_classes(tmp_path, shapes, log_text):
    classes = set()

    def record_classes(sample):
        classes.update(sample["cls"].ravel().tolist())
        return sample

    def insert_transform(trainer):
        trainer.train_loader.dataset.transforms.insert(1, record_classes)
        trainer.train_loader.reset()

    train(tmp_path, shapes(), callbacks={"on_train_start": insert_transform}, close_mosaic=0, **BRIEF)
    assert classes == {0, 1, 2}
    assert log_text().count("to obey the dataset's own list of transforms") == 1


@pytest.mark.parametrize("probability", [0.01, 0.5])
def test_only_a_changed_albumentations_pipeline_takes_the_host_path(tmp_path, shapes, probability):
    """The pipeline stands in for the one that stock builds where that package is installed."""

    class Pipeline:
        transforms = tuple(type(name, (), {"p": probability})() for name in ("Blur", "MedianBlur", "ToGray", "CLAHE"))

        def __call__(self, image):
            return {"image": image}

    def install(trainer):
        vars(trainer.train_loader.dataset.transforms[3]).update(transform=Pipeline(), contains_spatial=False)

    trainer = train(tmp_path, shapes(), callbacks={"on_train_start": install}, close_mosaic=0, epochs=1, fraction=16)
    assert trainer.training_run.data_path.is_rendering == (probability == 0.01)


def test_a_wrapped_loss_is_called_on_packed_samples(tmp_path, shapes, monkeypatch, log_text):
    calls = []

    class WrappedLoss:
        def __init__(self, model):
            self.inner = v8DetectionLoss(model)

        def __call__(self, predictions, batch):
            loss, items = self.inner(predictions, batch)
            calls.append(loss.requires_grad)
            return loss + 1e-4 * loss.square(), items

    monkeypatch.setattr(DetectionModel, "init_criterion", lambda model: WrappedLoss(model))
    trainer = train(tmp_path, shapes(), budget=1, **BRIEF)
    assert sum(calls) == 4
    assert trainer.training_run.planner.is_packing
    assert log_text().count("because of the criterion WrappedLoss") == 1


def test_a_loss_that_differs_from_ours_is_found_at_start_up(tmp_path, shapes, monkeypatch, log_text):
    monkeypatch.setattr("leitner.engine.static_loss.GAIN_ARGUMENTS", {"cls_loss": "box"})
    assert train(tmp_path, shapes(), **BRIEF).loss.isfinite()
    assert log_text().count("because of a difference between the static loss and that criterion") == 1


def test_a_trainers_own_save_model_gets_real_paths(tmp_path, shapes):
    class FullPrecisionTrainer(DetectionTrainer):
        def save_model(self):
            model = deepcopy(self.ema.ema)
            model.criterion = None
            for path in (self.last, self.best):
                torch.save({"epoch": self.epoch, "model": model, "train_args": vars(self.args), "own": 1}, path)
            return True

    assert torch.load(train(tmp_path, shapes(), trainer=FullPrecisionTrainer, **BRIEF).best, weights_only=False)["own"]


def test_a_callback_that_reads_metrics_gets_them_in_every_epoch(tmp_path, shapes, log_text):
    accuracies = []
    callbacks = {"on_fit_epoch_end": lambda trainer: accuracies.append(trainer.metrics["metrics/mAP50(B)"])}
    train(tmp_path, shapes(), callbacks=callbacks, epochs=8, budget=0.2)
    assert len(accuracies) == 9
    assert log_text().count("validating after every epoch") == 1


def test_other_families_keep_their_class():
    model = YOLO("yolov8n-worldv2.yaml")
    assert isinstance(model, ultralytics.YOLOWorld)
    assert model.find_unsupported_feature() == "YOLOWorld"


def test_a_changed_private_method_leaves_the_training_to_stock(tmp_path, shapes, monkeypatch, log_text):
    assert find_incompatibility() is None
    monkeypatch.setattr(DetectionTrainer, "_setup_ddp", lambda trainer, backend: None)
    trainer = train(tmp_path, shapes(), model=tiny_model(tmp_path), epochs=1, fraction=16)
    assert type(trainer) is DetectionTrainer
    assert "DetectionTrainer._setup_ddp" in log_text()


def test_no_other_module_uses_a_private_name_of_ultralytics():
    sources = (path.read_text(encoding="utf-8") for path in Path(ultralytics.__file__).parent.rglob("*.py"))
    private_names = {name for source in sources for name in re.findall(r"def (_[a-z]\w+)", source)}
    paths = [path for package in ("yolo", "engine") for path in (ROOT / "src/leitner" / package).rglob("*.py")]
    code = "".join(path.read_text(encoding="utf-8") for path in paths if path.name != "internals.py")
    other_names = set(re.findall(r"\b_\w+", code)) - set(re.findall(r"def (_\w+)", code))
    assert other_names & private_names == {"_replace"}  # of NamedTuple


@pytest.mark.parametrize("task", HEADS)
@pytest.mark.parametrize("overlap_mask", [True, False])
def test_the_rendered_format_is_stocks(shapes, task, overlap_mask):
    assert find_format_mismatch(build_dataset(shapes(task), task, overlap_mask=overlap_mask, imgsz=64)[0]) is None


def test_a_changed_mask_layout_turns_the_renderer_off(tmp_path, shapes, monkeypatch, log_text):
    stock_function = augment.polygons2masks_overlap

    def number_from_the_end(*arguments, **options):
        masks, order = stock_function(*arguments, **options)
        return (len(order) + 1 - masks) * (masks > 0), order

    monkeypatch.setattr(augment, "polygons2masks_overlap", number_from_the_end)
    assert not train(tmp_path, shapes("segment"), "segment", **BRIEF).training_run.data_path.is_rendering
    assert log_text().count("to obey the format of batch['masks']") == 1


def test_a_dataset_that_a_callback_shortens_is_trained_as_it_is(tmp_path, shapes, log_text):
    def shorten(trainer):
        dataset = trainer.train_loader.dataset
        dataset.labels, dataset.im_files = dataset.labels[:8], dataset.im_files[:8]
        trainer.train_loader.reset()

    assert train(tmp_path, shapes(), callbacks={"on_train_start": shorten}, **BRIEF).best.exists()
    assert "to obey a replaced or resized dataset" in log_text()


def test_every_public_method_of_the_trainer_is_called_with_what_stock_passes(tmp_path, shapes):
    def describe_value(value):
        if isinstance(value, dict):
            return tuple(sorted((key, describe_value(item)) for key, item in value.items() if key != "name"))
        if torch.is_tensor(value):
            return value.dtype, value.ndim
        return "path" if isinstance(value, str | Path) else type(value)

    def record_calls(api):
        calls = set()

        def wrap_method(name):
            signature = inspect.signature(getattr(DetectionTrainer, name))

            def method(self, *arguments, **options):
                values = list(signature.bind(self, *arguments, **options).arguments.values())[1:]
                calls.add((name, *map(describe_value, values)))
                return getattr(super(trainer_class, self), name)(*arguments, **options)

            return method

        names = [name for name, _ in inspect.getmembers(DetectionTrainer, inspect.isfunction) if name[0] != "_"]
        trainer_class = type("RecordingTrainer", (DetectionTrainer,), {name: wrap_method(name) for name in names})
        train(tmp_path, shapes(), api=api, trainer=trainer_class, plots=True, cls_pw=0.5, **BRIEF)
        return calls

    expected = record_calls(ultralytics.YOLO)
    assert len({call[0] for call in expected}) >= 28
    assert expected - record_calls(YOLO) == set()
