"""The packing wrapper, on images whose rectangles say by their colour which class they are."""

import pickle
import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

from leitner import LeitnerError
from leitner.integrations.packed import PackedDataset
from leitner.integrations.sources import POOL_CAPACITY
from leitner.plan import Order

SIDE = 128


def scene(number):
    """Twice as large as a canvas. Every fifth has no objects."""
    rng, pixels = np.random.default_rng(number), np.zeros((160, 256, 3), np.uint8)
    boxes, labels = [], []
    for left in (4, 132)[: 2 * bool(number % 5)]:
        x, y, width, height = 2 * rng.integers([0, 0, 8, 8], [30, 50, 25, 25])
        boxes.append([left + x, y, left + x + width, y + height])
        labels.append(int(rng.integers(3)))
        pixels[y : y + height, left + x : left + x + width, labels[-1]] = 255
    return pixels, {"boxes": torch.tensor(boxes).reshape(-1, 4).float(), "labels": torch.tensor(labels).long()}


class Scenes:
    def __init__(self, count):
        self.count, self.reads = count, 0

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        self.reads += 1
        return scene(number)


def first_epoch(dataset, **options):
    random.seed(0)
    schedule = dataset.schedule(5, **options)
    schedule.plan(0)
    return list(schedule.sampler())


@pytest.mark.parametrize("cache", [True, False])
def test_boxes_lie_on_their_objects_and_every_object_has_one(cache):
    source = Scenes(2 * POOL_CAPACITY)
    dataset = PackedDataset(source, SIDE, cache=cache)
    requests, source.reads = first_epoch(dataset, budget=0.4), 0
    lit = covered = objects = 0
    for request in requests:
        image, target = dataset[request]
        assert image.shape == ((3, SIDE, SIDE) if isinstance(request, Order) else (3, 80, SIDE))
        bright, boxed = image > 180, torch.zeros(image.shape, dtype=torch.bool)
        for (x1, y1, x2, y2), label in zip(target["boxes"].tolist(), target["labels"], strict=True):
            assert bright[label, int(y1) + 1 : int(y2), int(x1) + 1 : int(x2)].all()
            boxed[label, int(y1) : int(y2) + 1, int(x1) : int(x2) + 1] = True
        lit, covered, objects = lit + bright.sum(), covered + (bright & boxed).sum(), objects + len(target["boxes"])
    assert covered / lit > 0.99
    assert objects > 2 * 1.6 * len(requests)
    assert source.reads <= (0 if cache else 1.1 * len(source))
    assert dataset.sources.get_pool().capacity == (len(source) if cache else POOL_CAPACITY)


def test_every_form_of_a_sample_gives_the_same():
    pixels, target = scene(1)
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    corners = tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=(160, 256))
    centred = v2.ConvertBoundingBoxFormat("CXCYWH")(corners)
    flat = {"boxes": [*target["boxes"].tolist(), [9, 9, 9, 30]], "labels": [*target["labels"].tolist(), 0]}
    forms = [(Image.fromarray(pixels), flat), (tensor, target | {"boxes": centred}), (tensor / 255, target)]
    for image, labelled in PackedDataset(forms, SIDE):
        assert torch.equal(image, tensor[:, ::2, ::2])
        assert torch.allclose(labelled["boxes"], target["boxes"] / 2)
        assert torch.equal(labelled["labels"], target["labels"])


def test_transforms_reach_the_samples_that_they_are_for_and_spare_the_cache():
    def whiten(image, target):
        return image.fill_(255), target

    dataset = PackedDataset(Scenes(20), SIDE, v2.ToDtype(torch.float32, True), whole_transform=whiten, cache=True)
    kinds = {(isinstance(request, Order), dataset[request][0].min().item()) for request in first_epoch(dataset)}
    assert kinds == {(True, 0), (False, 1)}
    assert all(image.min() == 0 and image.dtype == torch.uint8 for image, _ in dataset.for_scoring())


def test_persistent_workers_get_canvases_and_then_whole_images():
    dataset = pickle.loads(pickle.dumps(PackedDataset(Scenes(20), SIDE)))  # as for workers that are spawned
    schedule = dataset.schedule(5)
    loader = DataLoader(dataset, None, sampler=schedule.sampler(), num_workers=1, persistent_workers=True)
    for epoch in range(5):
        planned = schedule.plan(epoch)
        canvases = [image.shape[1] == SIDE for image, _ in loader]
        assert canvases == [schedule.current.order(position) is not None for position in range(len(planned))]
        assert any(canvases) == (epoch < 4)


def test_a_worker_reads_the_one_cache_and_no_copy_of_it():
    dataset = PackedDataset(Scenes(20), SIDE, cache=True)
    loader = DataLoader(dataset, None, num_workers=1, persistent_workers=True)
    for (cached, _), (read, _) in zip(loader, PackedDataset(Scenes(20), SIDE), strict=True):
        assert torch.equal(cached, read)
    dataset.sources.get_pool().get_image(0).fill_(7)
    assert next(iter(loader))[0].unique().tolist() == [7]


def test_objects_that_scoring_misses_are_packed_more_often():
    dataset = PackedDataset(Scenes(200), SIDE, cache=True)
    schedule = dataset.schedule(5, warmup_epochs=1)
    schedule.plan(0)
    for image in schedule.due(0):  # one at a time; only the first object is found
        target = dataset[image][1]
        schedule.observe([image], [{name: part[:1] for name, part in target.items()}], [target])
    assert schedule.ledger.quality.tolist() == [1, 0] * 160
    schedule.plan(1)
    found, missed = np.bincount(schedule.current.objects % 2)
    assert missed > 1.3 * found
    with pytest.raises(LeitnerError, match="Image 1 has 2 objects, but was scored against 0"):
        schedule.observe([1], [scene(0)[1]], [scene(0)[1]])


def test_a_source_with_random_augmentation_is_caught():
    source = [scene(number) for number in range(1, POOL_CAPACITY + 2)]
    dataset = PackedDataset(source, SIDE)
    source[0] = scene(2)
    with pytest.raises(LeitnerError, match="Sample 0 has other boxes than before"):
        dataset[0]


PIXELS, TARGET = scene(1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dataset": []}, "empty"),
        ({"dataset": [(PIXELS, [TARGET])]}, "Sample 0 must be an image and a dict"),
        ({"dataset": [("cat.jpg", TARGET)]}, "is a str"),
        ({"dataset": [(torch.zeros(5, 9, 9), TARGET)]}, "1 or 3 channels"),
        ({"dataset": [(-torch.ones(3, 9, 9), TARGET)]}, "Normalise in `transform`"),
        ({"dataset": [scene(1), (PIXELS, {"boxes": []})]}, r"Sample 1: .* lacks \['labels'\]"),
        ({"dataset": [(PIXELS, TARGET | {"masks": []})]}, "upright boxes only"),
        ({"dataset": [(PIXELS, TARGET | {"boxes": torch.ones(2, 5)})]}, "four finite numbers"),
        ({"dataset": [(PIXELS, TARGET | {"labels": [0, -1]})]}, "whole numbers from 0"),
        ({"side": 8}, "side=8"),
        ({"scales": (2, 1)}, "scales="),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(LeitnerError, match=message):
        PackedDataset(**{"dataset": [scene(1)], "side": SIDE} | arguments)
