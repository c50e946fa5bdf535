"""The static losses against stock's criteria, and their independence of the data's values."""

import random
from copy import deepcopy

import pytest
import torch
from support import build_dataset
from ultralytics import YOLO
from ultralytics.utils.loss import v8DetectionLoss

from leitner.engine.static_loss import StaticLoss
from leitner.engine.step import StaticStep

SUFFIXES = {"detect": "", "obb": "-obb", "segment": "-seg", "pose": "-pose"}
FAMILIES_AND_TASKS = [(family, task) for family in ("yolo11n", "yolo26n") for task in SUFFIXES]


def create_model_and_batch(shapes, family, task, **overrides):
    """A stock batch of four mosaics, and a stock model whose predictions differ between anchors."""
    random.seed(0)
    torch.manual_seed(0)
    dataset, args = build_dataset(shapes(task), task, imgsz=96, **overrides)
    batch = dataset.collate_fn([dataset[index] for index in range(4)])
    network = YOLO(f"{family}{SUFFIXES[task]}.yaml").model
    options = {"data_kpt_shape": (3, 3)} if task == "pose" else {}
    model = type(network)(network.yaml, nc=3, verbose=False, **options).train()
    model.args, model.class_weights = args, torch.tensor([0.5, 1.0, 1.5])
    model.criterion = model.init_criterion()
    return model, batch | {"img": batch["img"] / 255}


def create_step(model, loss):
    return StaticStep(model, loss, torch.amp.GradScaler(enabled=False), None, torch.contiguous_format, pytest.fail)


def get_gradient(model):
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    gradient = torch.cat([(weight * 0 if weight.grad is None else weight.grad).flatten() for weight in weights])
    model.zero_grad()
    return gradient


def assert_equals_stock(model, batch):
    expected_loss, expected_items = model(batch)
    expected_loss.sum().backward()
    expected_gradient, loss = get_gradient(model), StaticLoss(model.criterion)
    labels = loss.prepare_labels(batch, len(batch["cls"]) + 7)
    output = create_step(model, loss).compute_gradients(labels | {"img": batch["img"]})
    assert loss.loss_names == tuple(expected_items)
    torch.testing.assert_close(output.items, torch.stack([*expected_items.values()]), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(output.loss, expected_loss.sum(), rtol=1e-4, atol=1e-5)
    assert (get_gradient(model) - expected_gradient).norm() < 1e-3 * expected_gradient.norm()
    return output


@pytest.mark.parametrize(("family", "task"), FAMILIES_AND_TASKS)
def test_loss_and_gradients_equal_stocks_and_the_step_runs_on_the_meta_device(shapes, family, task):
    model, batch = create_model_and_batch(shapes, family, task, mixup=1.0)  # MixUp makes targets compete for anchors
    if family == "yolo26n":
        model.criterion.update()
    assert len(batch["cls"]) > 16
    assert assert_equals_stock(model, batch).object_scores[: len(batch["cls"])].mean() > 0

    # A meta tensor has no values, so any shape or branch that depends on them would raise.
    strides = model.model[-1].stride
    meta_model = deepcopy(model).to("meta")
    meta_model.model[-1].stride = strides
    meta_batch = {name: value.to("meta") for name, value in batch.items() if torch.is_tensor(value)}
    result = create_step(meta_model, StaticLoss(meta_model.init_criterion()))(meta_batch)
    assert result.loss.is_meta
    assert next(meta_model.parameters()).grad.is_meta


def test_very_low_class_logits_give_no_subnormal_gradients_and_positives_keep_theirs(shapes):
    model, batch = create_model_and_batch(shapes, "yolo11n", "detect")
    predictions, loss = model(batch["img"]), StaticLoss(model.criterion)
    logits = torch.full_like(predictions["scores"], -25.0)
    logits[0] = -88.0
    logits.requires_grad_()
    loss(predictions | {"scores": logits}, loss.prepare_labels(batch, len(batch["cls"]) + 1)).loss.backward()
    assert logits.grad.max() == 0
    assert logits.grad[1:].min() < 0


def test_separate_masks_at_another_resolution_in_several_chunks(shapes, monkeypatch):
    monkeypatch.setattr("leitner.engine.mask_loss.CHUNK_ELEMENTS", 2**17)
    assert_equals_stock(*create_model_and_batch(shapes, "yolo26n", "segment", overlap_mask=False, mask_ratio=2))


@pytest.mark.parametrize("task", SUFFIXES)
def test_a_batch_without_objects(shapes, task):
    model, batch = create_model_and_batch(shapes, "yolo26n", task)
    per_object = {name: batch[name][:0] for name in ("batch_idx", "cls", "bboxes", "keypoints") if name in batch}
    assert_equals_stock(model, batch | per_object)


def test_the_start_up_check_detects_a_changed_criterion(shapes):
    model, batch = create_model_and_batch(shapes, "yolo11n", "detect")
    step = create_step(model, StaticLoss(model.criterion))
    assert step.matches_stock(batch)
    model.criterion.loss = lambda *arguments: (1.01 * v8DetectionLoss.loss(model.criterion, *arguments)[0], {})
    assert not step.matches_stock(batch)


class EagerGraphCache:
    """Stands in for `GraphCache` without a GPU, and checks what a replay relies on: fixed gradient addresses."""

    def __init__(self, step):
        self.step, self.addresses, self.row_counts, self.graphs = step, None, [], {"shape": "graph"}

    def clear(self):
        self.addresses = None

    def __call__(self, inputs):
        addresses = [weight.grad.data_ptr() for weight in self.step.parameters if weight.requires_grad]
        assert self.addresses in (None, addresses)
        self.addresses = addresses
        self.row_counts.append(len(inputs["cls"]))
        return self.step.compute_gradients(inputs)


def test_a_graphs_gradients_accumulate_until_they_are_cleared_and_its_shapes_are_bucketed(shapes):
    model, batch = create_model_and_batch(shapes, "yolo11n", "detect")
    step = create_step(model, StaticLoss(model.criterion))
    step(batch)
    expected, step.graphs = get_gradient(model), EagerGraphCache(step)
    for accumulation in (2, 1):
        for _ in range(accumulation):
            step(batch)
        assert (get_gradient(model) - accumulation * expected).norm() < 1e-3 * expected.norm()

    model.model[0].requires_grad_(False)
    boxes = torch.rand(1500, 4) * 0.2 + 0.1
    result = step(batch | {"batch_idx": torch.zeros(1500), "cls": torch.zeros(1500, 1), "bboxes": boxes})
    assert step.graphs.row_counts == [128, 128, 128, 2048]
    assert len(result.object_scores) == 1500
    assert model.model[0].conv.weight.grad is None


def test_a_replay_that_differs_from_the_eager_step_turns_graphs_off(shapes):
    class StaleGraphCache(EagerGraphCache):
        def __call__(self, inputs):
            return super().__call__(inputs | {"bboxes": inputs["bboxes"] * 0})

    model, batch = create_model_and_batch(shapes, "yolo11n", "detect")
    step, warnings = create_step(model, StaticLoss(model.criterion)), []
    expected_loss, expected_gradient = step(batch).loss, get_gradient(model)
    step.graphs, step.warn = StaleGraphCache(step), warnings.append
    assert step(batch).loss == pytest.approx(expected_loss)
    assert (get_gradient(model) - expected_gradient).norm() < 1e-3 * expected_gradient.norm()
    assert step.graphs is None
    assert "CUDA graphs are off" in warnings[0]


def test_the_loss_of_an_image_with_1500_objects_equals_stocks(shapes):
    model, batch = create_model_and_batch(shapes, "yolo26n", "detect")
    boxes = torch.rand(1500, 4) * torch.tensor([0.8, 0.8, 0.2, 0.2]) + 0.05
    assert_equals_stock(model, batch | {"batch_idx": torch.ones(1500), "cls": torch.zeros(1500, 1), "bboxes": boxes})
