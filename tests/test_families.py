"""Classification, RT-DETR, older YOLO versions and a user's own architecture, with the real trainer."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import polars as pl
import pytest
import torch
import ultralytics
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import Stopped, stop_after_saving, table, tiny_model, train
from ultralytics.data.augment import classify_augmentations
from ultralytics.models.utils.ops import HungarianMatcher
from ultralytics.nn import tasks

from leitner import YOLO, LeitnerError, apply_decisions, audit_labels
from leitner.data.crops import render_crops, sample_rectangles
from leitner.data.pool import ImagePool
from leitner.engine.matcher_scores import compute_match_scores
from leitner.yolo.training.crop_rendering import read_crop_augmentation

BRIEF = {"epochs": 1, "fraction": 16}
COLORS = {"blue": (200, 40, 40), "green": (40, 200, 40), "red": (40, 40, 200)}
BACKBONE = [[-1, 1, "Conv", [width, 3, 2]] for width in (8, 16, 16, 32, 32)]


def write_model(path, head, backbone=BACKBONE):
    path.write_text(yaml.safe_dump({"nc": 3, "backbone": backbone, "head": [head]}))
    return str(path)


@pytest.fixture
def color_data(tmp_path):
    """One directory of noisy images per color. train/red/0.png is blue."""
    rng = np.random.default_rng(0)
    for split, count in (("train", 16), ("val", 4)):
        for name, color in COLORS.items():
            (directory := tmp_path / "colors" / split / name).mkdir(parents=True)
            for index in range(count):
                cv2.imwrite(str(directory / f"{index}.png"), np.uint8(color + rng.integers(-30, 30, (40, 50, 3))))
    shutil.copy(tmp_path / "colors/val/blue/0.png", tmp_path / "colors/train/red/0.png")
    return tmp_path / "colors"


def train_classifier(directory, data, **arguments):
    model = write_model(directory / "tiny-cls.yaml", [-1, 1, "Classify", ["nc"]], BACKBONE[:3])
    return train(directory, data, "classify", **{"model": model, "imgsz": 32, "batch": 12} | arguments)


def test_a_classifier_learns_resumes_and_its_audit_corrects_a_wrong_label(tmp_path, color_data, log_text, open_page):
    with pytest.raises(Stopped):
        train_classifier(tmp_path, color_data, callbacks=stop_after_saving(0), epochs=16, budget=1)
    model = YOLO(tmp_path / "run/weights/last.pt")
    assert model.train(resume=True).top1 == 1
    assert "engine: static loss" in log_text()
    assert model.trainer.training_run.data_path.is_rendering
    assert table(model.trainer, "images")["visits"].n_unique() > 1
    assert (tmp_path / "run/leitner/report.html").exists()
    assert ultralytics.YOLO(model.trainer.best)(color_data / "val/green/0.png")[0].probs.top1 == 1

    result = audit_labels(model.trainer.last, out=tmp_path / "audit")
    assert pl.read_csv(result.suspects_csv).select("path", "label", "predicted").rows() == [
        (str(color_data / "train/red/0.png"), "red", "blue")
    ]
    page = open_page(result.page)
    page.get_by_role("button", name="Accept").click()
    with page.expect_download() as download:
        page.click("#download")
    corrected = apply_decisions(download.value.path(), tmp_path / "corrected").data
    assert (corrected / "train/blue/0-moved.png").samefile(color_data / "train/red/0.png")
    assert [len([*(corrected / "train" / name).iterdir()]) for name in COLORS] == [17, 16, 15]
    with pytest.raises(LeitnerError, match="needs boxes"):
        audit_labels(model.trainer.last, out=tmp_path / "audit", export="coco")


def test_a_classifiers_accumulated_gradients_equal_stocks(tmp_path, color_data):
    """Through the dataset's own transforms, on constant batches."""

    class ConstantTrainer(ultralytics.models.yolo.classify.ClassificationTrainer):
        def preprocess_batch(self, batch):
            self.accumulate, classes = 2, torch.arange(12) % 3
            return {"img": torch.eye(3)[classes, :, None, None].repeat(1, 1, 32, 32), "cls": classes}

        def optimizer_step(self):
            raise Stopped(self.model.model[-1].linear.weight.grad)

    gradients = []
    for arguments in ({"api": ultralytics.YOLO}, {"policy": "uniform", "auto_augment": None}):
        with pytest.raises(Stopped) as stopped:
            options = {"warmup_epochs": 0, "nbs": 24, "epochs": 200, "amp": False}
            train_classifier(tmp_path, color_data, trainer=ConstantTrainer, **options | arguments)
        gradients.append(stopped.value.args[0])
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_rendered_crops_have_the_statistics_of_stocks_transforms():
    pipeline = classify_augmentations(32, scale=(0.5, 1), auto_augment="randaugment", erasing=0.4)
    image = np.uint8(np.dstack([*np.mgrid[20:230:48j, 60:200:48j], np.full((48, 48), 90)]))
    pool = ImagePool(lambda _: image, np.array([[48, 48]]), 3, 1, torch.device("cpu"))
    augmentation = read_crop_augmentation(type("Dataset", (), {"torch_transforms": pipeline}))
    rendered = render_crops(pool, np.zeros(1500, int), np.full(1500, 1.5), augmentation, np.random.default_rng(0))
    torch.manual_seed(0)
    source = Image.fromarray(cv2.resize(image, (72, 48)))
    expected = torch.stack([pipeline(source) for _ in range(1500)])
    for reduce in (torch.mean, torch.std):
        actual_map, expected_map = (torch.nn.functional.avg_pool2d(reduce(x, 0), 8) for x in (rendered, expected))
        torch.testing.assert_close(actual_map, expected_map, atol=0.025, rtol=0)


@given(st.floats(0.05, 20), st.floats(0.05, 1), st.integers(0, 100))
def test_a_crop_lies_within_its_image_and_its_range_of_ratios(aspect_ratio, min_area, seed):
    rng = np.random.default_rng(seed)
    origins, sizes = sample_rectangles(np.full(20, aspect_ratio), (min_area, 1), (0.75, 1.25), rng)
    assert (origins >= 0).all()
    assert (origins + sizes <= 1 + 1e-9).all()
    assert sizes[:, 0] / sizes[:, 1] * aspect_ratio == pytest.approx(1, abs=0.25 + 1e-9)


def test_tiled_classification_trains_through_stock(tmp_path, color_data, log_text):
    assert train_classifier(tmp_path, color_data, tile=32, epochs=1).best.exists()
    assert log_text().count("training through stock") == 1


def test_the_matcher_scores_each_object_and_the_best_unmatched_query():
    targets, classes = torch.tensor([[0.2, 0.2, 0.2, 0.2], [0.7, 0.7, 0.2, 0.2]]), torch.tensor([1, 0])
    far = [0.2, 0.8, 0.1, 0.1]
    boxes = torch.tensor([[far, targets[0].tolist()], [[0.6, 0.6, 0.1, 0.1], far]])
    logits = torch.tensor([[[0.3, 0.1], [0.2, 0.8]], [[0.9, 0.1], [0.1, 0.4]]]).logit()
    arguments = torch.stack([boxes.flip(1), boxes]), torch.stack([logits, logits]), targets, classes, [1, 1]
    scores = compute_match_scores(arguments, HungarianMatcher()(*arguments))
    torch.testing.assert_close(scores, (torch.tensor([0.8, 0]), torch.tensor([0.3, 0.4])))


def test_rt_detr_trains_on_packed_stretched_images_and_is_audited(tmp_path, own_shapes):
    for path in own_shapes.parent.glob("images/*/*.png"):
        cv2.imwrite(str(path), cv2.resize(cv2.imread(str(path)), (120, 60)))
    model = write_model(tmp_path / "tiny-rtdetr.yaml", [[2, 3, 4], 1, "RTDETRDecoder", ["nc", 32, 20, 2, 2, 1, 32]])
    sizes = set()
    callbacks = {"on_train_epoch_end": lambda t: sizes.update(map(tuple, t.train_loader.renderer.pool.image_sizes))}
    trainer = train(tmp_path, own_shapes, model=model, callbacks=callbacks, fraction=16, budget=1, report=True)
    assert sizes == {(64, 64)}
    assert trainer.training_run.planner.is_packing
    assert trainer.schedule.ledger.views.max() >= 2
    assert (tmp_path / "run/leitner/report.html").exists()

    predictor, path = trainer.training_run.scorer.get_predictor(), trainer.train_loader.dataset.im_files[0]
    (seen,) = predictor.predict(predictor.prepared(YOLO(trainer.last).model), np.arange(1), 0)
    expected = ultralytics.RTDETR(str(trainer.last))(path, conf=0, imgsz=64)[0].boxes
    assert seen.found.boxes[0].clip(0, [120, 60] * 2) == pytest.approx(expected.xyxy[0].numpy(), abs=1)
    assert audit_labels(trainer.best, out=tmp_path / "audit").image_count == 48


@pytest.mark.parametrize("name", ["yolov3-tiny.yaml", "yolov6n.yaml", "yolov9t.yaml"])
def test_an_older_version_gets_the_fast_engine(tmp_path, shapes, name, monkeypatch, log_text):
    description = tasks.yaml_model_load(name) | {"width_multiple": 0.125, "scales": None, "depth_multiple": 0.1}
    (tmp_path / "model.yaml").write_text(json.dumps(description, default=str))
    monkeypatch.setattr(tasks.Conv, "default_act", tasks.Conv.default_act)  # YOLOv6 sets it for the whole process
    trainer = train(tmp_path, shapes(), model=str(tmp_path / "model.yaml"), epochs=1, fraction=8)
    assert trainer.schedule.ledger.views.any()
    assert "engine: static loss" in log_text()
    assert "because of" not in log_text()


class GroupMixer(torch.nn.Module):
    """A user's own layer, whose view fails in channels_last."""

    def forward(self, features):
        return features.view(len(features) * 2, -1, *features.shape[2:]).softmax(1).view(features.shape)


def test_an_architecture_with_its_own_layer_gets_the_fast_engine(tmp_path, shapes, monkeypatch, log_text):
    monkeypatch.setattr(tasks, "GroupMixer", GroupMixer, raising=False)
    path = Path(tiny_model(tmp_path))
    description = yaml.safe_load(path.read_text())
    description["head"] = [[-1, 1, "GroupMixer", []], [[2, 3, 5], 1, "Detect", ["nc"]]]
    path.write_text(yaml.safe_dump(description))
    assert train(tmp_path, shapes(), model=str(path), **BRIEF).schedule.ledger.views.any()
    assert "channels_last is off" in log_text()
    assert "engine: static loss" in log_text()
