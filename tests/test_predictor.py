"""The predictor and the scoring pass on a real dataset, with a network that outputs the label files' contents."""

import zipfile
from copy import copy
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import ultralytics
from support import HEADS, ROOT, tiny_model
from ultralytics.cfg import get_cfg
from ultralytics.data.build import build_yolo_dataset
from ultralytics.data.utils import check_det_dataset, img2label_paths

from leitner.detection.suspects import measure_evidence, rank_suspects
from leitner.sampling.schedule import Schedule
from leitner.yolo.images import build_annotation_index
from leitner.yolo.scoring.predictor import Predictor
from leitner.yolo.scoring.scorer import score

MAX_OBJECTS = 64


def encode_labels(text, task, class_count, scale, offset, shape):
    """Return the decoded head output and the mask prototypes of a network that predicts the label file `text`."""
    extra_count = {"detect": 0, "obb": 1, "segment": MAX_OBJECTS, "pose": 9}[task]
    decoded = np.zeros((MAX_OBJECTS, 4 + class_count + extra_count), np.float32)
    prototypes = np.zeros((MAX_OBJECTS, shape[0] // 4, shape[1] // 4), np.float32)
    for index, line in enumerate(filter(str.strip, text.splitlines())):
        class_id, *values = map(float, line.split())
        values, extra = np.array(values), []
        if task in {"detect", "pose"}:
            box = np.r_[values[:2] * scale + offset, values[2:4] * scale]
            extra = (values[4:].reshape(-1, 3) * (*scale, 1) + (*offset, 0)).ravel()
        else:
            points = (values.reshape(-1, 2) * scale + offset).astype(np.float32)
            box = np.r_[(points.min(0) + points.max(0)) / 2, np.ptp(points, axis=0)]
        if task == "obb":
            center, size, degrees = cv2.minAreaRect(points)
            box, extra = np.r_[center, size], [np.radians(degrees)]
        if task == "segment":
            mask = cv2.fillPoly(np.zeros(shape, np.uint8), [points.astype(np.int32)], 1)
            prototypes[index] = cv2.resize(mask, prototypes.shape[:0:-1]) - 0.5
            extra = np.eye(MAX_OBJECTS)[index]
        decoded[index] = np.r_[box, 0.95 * np.eye(class_count)[int(class_id)], extra]
    return torch.from_numpy(decoded.T), torch.from_numpy(prototypes)


def read_label_text(image_path):
    return Path(img2label_paths([image_path])[0]).read_text()


def install_oracle(monkeypatch, get_label_text=read_label_text):
    """Replace the network's forward pass with one that predicts `get_label_text(image_path)` for each image."""
    predict_batch = Predictor._predict_batch

    def predict_labels(predictor, model, pixels, samples, conf):
        shape, outputs = tuple(pixels.shape[2:]), []
        for sample in samples:
            scale = np.array(predictor.dataset.load_image(sample["image"])[2][::-1])
            offset = np.round((np.array(shape[::-1]) - scale) / 2 - 0.1)
            text, class_count = get_label_text(sample["im_file"]), model.model[-1].nc
            outputs.append(encode_labels(text, predictor.args.task, class_count, scale, offset, shape))
        decoded, prototypes = map(torch.stack, zip(*outputs, strict=True))
        predictor._forward = lambda *_: ((decoded, prototypes) if predictor.args.task == "segment" else decoded, None)
        return predict_batch(predictor, model, pixels, samples, conf)

    monkeypatch.setattr(Predictor, "_predict_batch", predict_labels)


def build_predictor(directory, data_yaml, task, **overrides):
    """Return a predictor over the training dataset as the trainer builds it, and an untrained model."""
    args = get_cfg(overrides={"task": task, "imgsz": 160, "workers": 0} | overrides)
    data = check_det_dataset(str(data_yaml))
    dataset = build_yolo_dataset(args, data["train"], 8, data, "train")
    model_class = ultralytics.YOLO(tiny_model(directory, task), task=task).model.__class__
    model = model_class(tiny_model(directory, task), nc=data["nc"], verbose=False)
    return Predictor(dataset, args, 8, 32, torch.device("cpu"), None), model


def run_scoring_pass(predictor, model, policy="afss", **options):
    image_count = len(predictor.dataset)
    schedule = Schedule(image_count, 10, policy, annotations=build_annotation_index(predictor.dataset), **options)
    score(predictor, model, np.arange(image_count), schedule, 0)
    return schedule.ledger


def assert_perfect_scores(predictor, model):
    statistics = run_scoring_pass(predictor, model)
    assert statistics.precision.tolist() == statistics.recall.tolist() == [1.0] * len(predictor.dataset)
    results = list(predictor.predict(predictor.prepared(model), np.arange(len(predictor.dataset)), 0.05))
    assert sum(len(result.labelled) for result in results) == len(statistics.annotations.labels) > 0
    for result in results:
        assert result.labelled.labels.tolist() == predictor.dataset.labels[result.image]["cls"].ravel().tolist()
    evidence = [measure_evidence(result.found, result.labelled) for result in results]
    label_count = len(statistics.annotations.labels)
    assert rank_suspects(evidence, np.zeros(label_count, int), np.ones(label_count)) == []


@pytest.mark.parametrize(("task", "overlap_mask"), [*((task, True) for task in HEADS), ("segment", False)])
def test_perfect_predictions_score_one_and_raise_no_suspect(tmp_path, shapes, monkeypatch, task, overlap_mask):
    install_oracle(monkeypatch)
    assert_perfect_scores(*build_predictor(tmp_path, shapes(task), task, overlap_mask=overlap_mask))


def test_perfect_predictions_score_one_on_overlapping_and_tiny_coco_masks(tmp_path, monkeypatch):
    if not (archive := ROOT.parent / "shared/data/coco128-seg.zip").exists():
        pytest.skip("needs ../shared/data/coco128-seg.zip")
    zipfile.ZipFile(archive).extractall(tmp_path)
    install_oracle(monkeypatch)
    assert_perfect_scores(*build_predictor(tmp_path, next(tmp_path.rglob("data.yaml")), "segment", iou=1.0))


def test_the_loss_of_an_image_equals_the_training_loss_on_an_index_map(tmp_path, shapes):
    predictor, model = build_predictor(tmp_path, shapes("segment"), "segment", fraction=0.25, overlap_mask=True)
    with torch.no_grad():  # an untrained head outputs logits near 0, for which every mask has the same loss
        model.model[-1].proto.cv3.bn.bias.fill_(1)
    losses = run_scoring_pass(predictor, model, "selfpaced").difficulty
    assert predictor.args.overlap_mask  # the caller's arguments are unchanged

    dataset, model = copy(predictor.dataset), predictor.prepared(model, fuse=False)
    dataset.transforms = dataset.build_transforms(predictor.args)
    dataset.transforms.transforms[-1].mask_overlap = True
    model.args = predictor.args
    for index, loss in enumerate(losses):
        sample = dataset.get_image_and_label(index) | {"rect_shape": tuple(predictor.shapes[index].tolist())}
        batch = dataset.collate_fn([dataset.transforms(sample)])
        expected = model.init_criterion()(model(batch["img"].float() / 255), batch)[0].sum()
        assert loss == pytest.approx(expected.item(), rel=1e-4)


def test_worker_processes_deliver_each_request_and_stop_on_close(tmp_path, shapes):
    predictor, model = build_predictor(tmp_path, shapes(), "detect", workers=1, imgsz=64)
    for images in (np.arange(48), np.arange(4, 44)):
        assert sorted(result.image for result in predictor.predict(predictor.prepared(model), images, 0.5)) == [*images]
    (worker,) = predictor.loader._iterator._workers
    predictor.close()
    assert not worker.is_alive()
