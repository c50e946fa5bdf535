"""The data path: layouts, the image pool, the renderer, and the labels that it delivers."""

import random
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from support import build_dataset, shapes_named
from ultralytics.utils.ops import xywh2xyxy, xywhr2xyxyxyxy

from leitner import Schedule
from leitner.data.layout import partition_unit_squares
from leitner.data.polygons import Polygons
from leitner.data.renderer import adjust_hsv, render_batch, render_layers
from leitner.shapes import draw
from leitner.yolo.images import build_annotation_index
from leitner.yolo.training.augmentation import find_transform_customization
from leitner.yolo.training.loader import PlanLoader
from leitner.yolo.training.rendering import DatasetRenderer

SIDE = 128
CPU = torch.device("cpu")
NO_COLOR_JITTER = {"hsv_h": 0.0, "hsv_s": 0.0, "hsv_v": 0.0}
DISTORTED = {"degrees": 30.0, "shear": 5.0, "perspective": 0.0005, "flipud": 0.5}


def create_loader(data, task="detect", is_packed=True, capacity=None, budget=1, **overrides):
    dataset, args = build_dataset(data, task, **{"imgsz": SIDE, "workers": 0} | NO_COLOR_JITTER | overrides)
    assert find_transform_customization(dataset) is None
    annotations = build_annotation_index(dataset)
    schedule = Schedule(len(dataset), 5, annotations=annotations, budget=budget)
    loader = PlanLoader(dataset, schedule, 8, args, CPU)
    loader.renderer = DatasetRenderer(dataset, annotations, CPU)
    if capacity:
        loader.renderer.pool.resize(capacity)
    schedule.run = replace(schedule.run, packed_epochs=5 * is_packed, window_size=loader.renderer.window_size)
    schedule.plan(0)
    return loader


def write_dataset(directory, images, label_texts, suffix="png"):
    for kind in ("images", "labels"):
        (directory / kind).mkdir()
    for index, (image, text) in enumerate(zip(images, label_texts, strict=True)):
        cv2.imwrite(str(directory / "images" / f"{index:03}.{suffix}"), image)
        (directory / "labels" / f"{index:03}.txt").write_text(text)
    (directory / "data.yaml").write_text("{train: images, val: images, names: [dot]}")
    return directory / "data.yaml"


def draw_labelled_area(batch, task):
    if task == "segment":
        return batch["masks"].numpy() > 0
    area, boxes = np.zeros(batch["img"][:, 0].shape, np.uint8), batch["bboxes"].clone()
    boxes[:, :4] *= SIDE
    corners = xywhr2xyxyxyxy(boxes) if task == "obb" else xywh2xyxy(boxes)[:, [0, 1, 2, 1, 2, 3, 0, 3]].view(-1, 4, 2)
    for sample, polygon in zip(batch["batch_idx"].long(), corners.numpy(), strict=True):
        cv2.fillConvexPoly(area[sample], polygon.astype(np.int32), 1)
    return area > 0


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(1 / 6, 1), st.floats(1 / 6, 1)), min_size=1, max_size=60))
def test_tiles_cover_each_sample_exactly_once_in_proportion_to_their_areas(tiles):
    samples, sizes = np.array(tiles)[:, 0].astype(int), np.array(tiles)[:, 1:]
    order, _, rectangles = partition_unit_squares(samples, sizes, np.random.default_rng(0))
    samples, areas = samples[order], sizes[order].prod(1)
    assert (rectangles[:, 2:] - rectangles[:, :2]).prod(1) == pytest.approx(
        areas / np.bincount(samples, areas)[samples]
    )
    coverage = np.zeros((4, 101, 101))
    for sample, (left, top, right, bottom) in zip(samples, (101 * rectangles + 0.123).astype(int), strict=True):
        coverage[sample, top:bottom, left:right] += 1
    assert (coverage[samples] == 1).all()


@given(st.lists(st.tuples(*[st.floats(-5, 15)] * 2, st.floats(1, 12), st.floats(1, 12), st.floats(0, 90)), max_size=6))
def test_clipping_leaves_the_intersection(boxes):
    corners = [cv2.boxPoints(((x, y), (width, height), angle)) for x, y, width, height, angle in boxes]
    polygons = Polygons(np.array(corners, np.float32).reshape(-1, 2), np.full(len(boxes), 4))
    clipped = polygons.clip(np.tile([0, 0, 10, 10], (len(boxes), 1))).split()
    grid = np.stack(np.meshgrid(*[np.arange(0.25, 10, 0.5)] * 2), 2).reshape(-1, 2).tolist()
    for polygon, part in zip(corners, clipped, strict=True):
        assert ((part > -1e-4) & (part < 10 + 1e-4)).all()
        expected_area = sum(cv2.pointPolygonTest(polygon, point, False) > 0 for point in grid) / 4
        assert (cv2.contourArea(part) if len(part) else 0) == pytest.approx(expected_area, abs=6)


@given(st.floats(-0.5, 0.5), st.floats(-0.9, 0.9), st.floats(-0.9, 0.9))
def test_color_jitter_equals_a_round_trip_through_hsv(hue, saturation, value):
    image = np.random.default_rng(0).integers(0, 256, (16, 16, 3)).astype(np.float32)
    image[0] = image[0, :, :1]
    hsv = cv2.cvtColor(image / 255, cv2.COLOR_RGB2HSV)
    hsv = np.dstack([(hsv[..., 0] + 360 * hue) % 360, (hsv[..., 1:] * (1 + saturation, 1 + value)).clip(max=1)])
    actual = adjust_hsv(torch.from_numpy(image).permute(2, 0, 1)[:, None], torch.tensor([[hue, saturation, value]]))
    expected = 255 * cv2.cvtColor(hsv.astype(np.float32), cv2.COLOR_HSV2RGB)
    assert np.abs(actual[:, 0].permute(1, 2, 0).numpy() - expected).max() < 0.1


@pytest.mark.parametrize("task", ["detect", "obb", "segment", "pose"])
@pytest.mark.parametrize(
    "options",
    [{}, DISTORTED, DISTORTED | {"is_packed": False, "cutmix": 0.5, "copy_paste": 0.5}, {"tile": 56, "budget": 0.2}],
    ids=["packed", "distorted", "mosaic", "tiled"],
)
def test_labels_lie_on_the_shapes_and_every_shape_has_one(shapes, task, options):
    batches = list(create_loader(shapes(task), task, mask_ratio=1, **options))
    is_bright = np.concatenate([batch["img"].amin(1).numpy() > 135 for batch in batches])
    is_labelled = np.concatenate([draw_labelled_area(batch, task) for batch in batches])
    assert (is_bright & is_labelled).sum() / is_bright.sum() > 0.95
    assert (is_bright & is_labelled).sum() / is_labelled.sum() > (0.8 if task == "segment" else 0.4)
    for batch in batches if task == "pose" else ():
        centers = batch["keypoints"][:, 1]
        x, y = (centers[:, :2] * SIDE).long().clamp(max=SIDE - 1).T
        assert (batch["img"][batch["batch_idx"].long(), :, y, x].amin(1) > 135)[centers[:, 2] > 0].float().mean() > 0.97


def get_statistics(batches):
    images, boxes = (torch.cat([batch[key] for batch in batches]).float() for key in ("img", "bboxes"))
    statistics = {
        "objects per sample": len(boxes) / len(images),
        "width": boxes[:, 2].mean(),
        "height spread": boxes[:, 3].std(),
        "distance from the center": (boxes[:, :2] - 0.5).abs().mean(),
        "brightness": images.mean(),
        "chroma": (images.amax(1) - images.amin(1)).mean(),
        "sharpness": images.diff().abs().mean(),
    }
    if "masks" in batches[0]:
        statistics["mask area"] = (torch.cat([batch["masks"] for batch in batches]) > 0).float().mean()
    return {name: float(value) for name, value in statistics.items()}


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("detect", {"hsv_h": 0.015, "hsv_s": 0.7, "hsv_v": 0.4}),
        ("detect", {"mosaic": 0.0, "translate": 0.4, "scale": 0.2}),
        ("detect", {"mixup": 0.5, "cutmix": 0.5}),
        ("obb", DISTORTED),
        ("segment", {"copy_paste": 0.5}),
        ("segment", {"copy_paste": 0.7, "copy_paste_mode": "mixup"}),
    ],
    ids=str,
)
def test_statistics_equal_those_of_stocks_transforms(shapes, task, options):
    random.seed(0)
    np.random.seed(0)
    loader = create_loader(shapes(task), task, is_packed=False, budget=10, imgsz=64, cache="ram", **options)
    rendered, loader.renderer = list(loader), None
    stock = list(loader)
    assert get_statistics(rendered) == pytest.approx(get_statistics(stock), rel=0.08)
    for key, value in stock[0].items():
        if torch.is_tensor(value) and key != "masks":  # stock's become float32 if a sample has no object
            assert (rendered[0][key].dtype, rendered[0][key].shape[1:]) == (value.dtype, value.shape[1:])


def test_a_quarter_of_the_samples_are_exact_copies_of_their_pixels(tmp_path):
    checkerboard = (np.indices((SIDE, 95)).sum(0) % 2 * 255).astype(np.uint8)
    data = write_dataset(tmp_path, [checkerboard] * 40, ["0 0.5 0.5 0.1 0.1"] * 40)
    for is_packed in (True, False):
        images = torch.cat([batch["img"] for batch in create_loader(data, is_packed=is_packed, budget=5)])
        is_exact = torch.isin(images, torch.tensor([0, 114, 255])).flatten(1).all(1)
        assert is_exact.float().mean() == pytest.approx(0.25, abs=0.08)


def test_an_uncut_box_fits_its_shape_to_a_fraction_of_a_pixel(tmp_path):
    image = np.zeros((SIDE, SIDE, 3), np.uint8)
    image[60:68, 60:68] = 255
    data = write_dataset(tmp_path, [image] * 8, ["0 0.5 0.5 0.0625 0.0625"] * 8)
    batch = next(iter(create_loader(data, scale=(1.5, 1.5))))
    for sample, pixels in enumerate(batch["img"][:, 0].numpy()):
        blobs, count = ndimage.label(pixels)
        centers = np.array(ndimage.center_of_mass(pixels, blobs, range(1, count + 1)))[:, ::-1] + 0.5
        boxes = batch["bboxes"][batch["batch_idx"] == sample].numpy() * SIDE
        uncut = boxes[np.isclose(boxes[:, 2:], 12, atol=0.01).all(1), :2]
        assert np.median(np.abs(uncut[:, None] - centers).max(2).min(1)) < 0.1


@pytest.mark.parametrize("is_packed", [True, False])
def test_a_small_pool_renders_every_planned_tile_with_about_one_decode_per_image(tmp_path, is_packed):
    """Each image has a color of its own, so the pixels say which tiles were rendered."""
    count, capacity = 600, 150
    images = [np.full((32, 32, 3), (0, index // 200, index % 200), np.uint8) for index in range(count)]
    data = write_dataset(tmp_path, images, ["0 0.5 0.5 0.2 0.2"] * count)
    loader = create_loader(data, is_packed=is_packed, capacity=capacity, imgsz=64)
    pool, plan, decoded = loader.renderer.pool, loader.schedule.current, []
    pool.decode = lambda index: (decoded.append(index), loader.renderer.decode_image(index))[1]
    position, background_count = 0, 0
    for pending in loader.iterate_batches():
        batch, targets = pending.load(), pending.composition.targets
        for sample, pixels in enumerate(batch["img"].long()):
            if order := plan.order(position):
                expected = {*order.objects.tolist(), order.background} - {-1}
                assert expected <= set((pixels[0] + 200 * pixels[1])[pixels[2] == 0].tolist())
                assert set(order.objects) <= set(targets.objects[targets.samples == sample])
                background_count += order.background >= 0
            assert batch["im_file"][sample] == loader.dataset.im_files[plan.images[position]]
            position += 1
    assert position == len(plan)
    assert (background_count > 50) == is_packed
    assert pool.capacity == capacity
    assert len(decoded) < 1.2 * count


def test_no_label_of_an_image_with_1500_objects_is_dropped(tmp_path):
    lines = [f"0 {(column + 0.5) / 50} {(row + 0.5) / 30} 0.015 0.02" for column in range(50) for row in range(30)]
    data = write_dataset(tmp_path, [np.zeros((320, 320, 3), np.uint8)] * 2, ["\n".join(lines), lines[0]])
    (batch,) = create_loader(data, is_packed=False, imgsz=320, mosaic=0.0, scale=0.0, translate=0.0)
    assert sorted(batch["batch_idx"].long().bincount().tolist()) == [1, 1500]


def test_a_large_jpeg_is_decoded_at_reduced_size(tmp_path, monkeypatch):
    image = np.zeros((3000, 4000, 3), np.uint8)
    image[:1500, :2000, 2] = 255
    renderer = create_loader(write_dataset(tmp_path, [image], ["0 0.5 0.5 0.5 0.5"], "jpg"), imgsz=640).renderer
    shapes, decode = [], cv2.imdecode
    monkeypatch.setattr(cv2, "imdecode", lambda *arguments: (shapes.append((x := decode(*arguments)).shape), x)[1])
    decoded = renderer.decode_image(0)
    assert (shapes, decoded.shape) == ([(750, 1000, 3)], (480, 640, 3))
    assert decoded[:235, :315, 0].min() > 240 > 15 > decoded[245:].max()


def test_a_flip_swaps_left_and_right_classes_and_keypoints(tmp_path):
    loader = create_loader(shapes_named(tmp_path, ["left hand", "right hand", "head"]), fliplr=1.0)
    targets = next(loader.iterate_batches()).composition.targets
    assert (
        targets.classes.tolist()
        == np.array([1, 0, 2])[loader.schedule.ledger.annotations.labels[targets.objects]].tolist()
    )

    data = draw(tmp_path / "pose", 16, 2, "pose")  # the first keypoint is the highest, and the last the lowest
    data.write_text(data.read_text().replace('"flip_idx": [\n  0,\n  1,\n  2', '"flip_idx": [2, 1, 0'))
    for fliplr, sign in ((0.0, 1), (1.0, -1)):
        heights = next(iter(create_loader(data, "pose", fliplr=fliplr)))["keypoints"][..., 1]
        assert (sign * (heights[:, 2] - heights[:, 0]) > 0).all()


@pytest.mark.parametrize("channels", [1, 5])
def test_any_channel_count_is_rendered(tmp_path, channels):
    data = write_dataset(tmp_path, [np.zeros((40, 64), np.uint8)] * 8, ["0 0.5 0.5 0.3 0.3"] * 8, "tif")
    for path in (tmp_path / "images").iterdir():
        cv2.imwritemulti(str(path), [np.full((40, 64), 10 + band, np.uint8) for band in range(channels)])
    data.write_text(data.read_text().replace("names", f"channels: {channels}, names"))
    assert next(iter(create_loader(data)))["img"].amin((0, 2, 3)).tolist() == list(range(10, 10 + channels))


@pytest.mark.parametrize("is_packed", [True, False])
@pytest.mark.parametrize(("hsv_gain", "max_mean_error"), [(0.0, 0.1), (0.3, 1)])
def test_the_host_renderer_equals_the_device_renderer(shapes, is_packed, hsv_gain, max_mean_error):
    options = dict.fromkeys(("hsv_h", "hsv_s", "hsv_v"), hsv_gain) | {"flipud": 0.5, "imgsz": 96}
    loader = create_loader(shapes(), is_packed=is_packed, **options)
    for pending in loader.iterate_batches():
        pool, composition = loader.renderer.pool, pending.composition
        errors = (render_batch(pool, composition).int() - render_layers(pool, composition)).abs().float()
        assert 0 < errors.mean() < max_mean_error
        assert errors.max() < 10
