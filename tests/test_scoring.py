"""Scoring passes, with a model that has learned something."""

import random
import shutil

import cv2
import numpy as np
import pytest
import torch
import ultralytics
from support import measures, table, train

from leitner.detection.detections import Detections
from leitner.shapes import draw


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    data = draw(folder / "data", 48, 8)
    return train(folder, data, epochs=12, budget=4, imgsz=96, single_cls=True, val=False)


def test_auto_learns(taught):
    assert taught.metrics["metrics/mAP50(B)"] > 0.6


def test_each_image_gets_its_own_score_despite_corrupt_files_equal_names_and_mixed_shapes(taught, tmp_path):
    root = shutil.copytree(taught.data["path"], tmp_path / "data")
    images, labels = root / "images" / "train", root / "labels" / "train"
    (images / "00001.png").write_bytes(b"not an image")
    (labels / "00002.txt").write_text("0 7 7 7 7")
    for folder in (images, labels):
        (folder / "again").mkdir()
    for number in range(10, 20):  # the same names, upright, and labelled where nothing is
        cv2.imwrite(str(images / "again" / f"{number:05}.png"), np.zeros((96, 40, 3), np.uint8))
        (labels / "again" / f"{number:05}.txt").write_text("0 0.5 0.5 0.3 0.1")

    frozen = {"optimizer": "SGD", "lr0": 0.0, "warmup_epochs": 0, "freeze": 5, "amp": False, "single_cls": True}
    trainer = train(
        tmp_path, root / "data.yaml", model=taught.best, policy="random", budget=0.02, epochs=1, imgsz=96, **frozen
    )
    scores = table(trainer, "images")
    assert len(scores) == 56
    assert scores.filter(scores["path"].str.contains("again"))["recall"].to_list() == [0] * 10

    predictor, agreeing = ultralytics.YOLO(trainer.best), []
    for row, label in zip(scores.iter_rows(named=True), trainer.train_loader.dataset.labels, strict=True):
        boxes = predictor(row["path"], imgsz=96, verbose=False)[0].boxes
        found = Detections.from_dict({"boxes": boxes.xyxyn, "labels": boxes.cls, "scores": boxes.conf})
        labelled = Detections.from_dict(
            {"boxes": ultralytics.utils.ops.xywh2xyxy(label["bboxes"]), "labels": label["cls"]}
        )
        agreeing.append(measures(found, labelled, 0.5) == pytest.approx((row["precision"], row["recall"]), abs=1e-4))
    assert np.mean(agreeing) > 0.9  # best.pt is rounded to half precision
    assert scores["recall"].mean() > 0.4


def test_scoring_leaves_the_model_and_the_generators_as_they_were(taught):
    def snapshot():
        tensors = [*taught.model.state_dict().values(), *taught.ema.ema.state_dict().values(), torch.get_rng_state()]
        modes = [module.training for model in (taught.model, taught.ema.ema) for module in model.modules()]
        return [tensor.tolist() for tensor in tensors], modes, random.getstate(), np.random.get_state()[1].tolist()

    before = snapshot()
    taught.schedule.ledger.recall[:] = np.nan
    taught.training_run.scorer.score_images(np.arange(48))
    assert np.isfinite(taught.schedule.ledger.recall).all()
    assert snapshot() == before


def test_no_detection_is_lost_to_max_det_or_to_the_time_limit(taught, monkeypatch):
    corners = torch.cartesian_prod(torch.arange(40.0), torch.arange(50.0)) * 12
    decoded = torch.cat([corners, torch.full((2000, 2), 10.0), torch.full((2000, 1), 0.9)], 1).T.repeat(2, 1, 1)
    hours = iter(range(0, 10**9, 3600))
    monkeypatch.setattr(ultralytics.utils.nms.time, "time", lambda: next(hours))
    assert [
        len(rows) for rows in taught.training_run.scorer.get_predictor().suppress(decoded, taught.ema.ema, 0.25)
    ] == [2000, 2000]
