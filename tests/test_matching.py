import numpy as np
import pytest
import torch
from faster_coco_eval import COCO, COCOeval_faster
from hypothesis import given
from hypothesis import strategies as st
from support import measures
from ultralytics.models.yolo.obb import OBBValidator
from ultralytics.utils.metrics import OKS_SIGMA, box_iou, kpt_iou

from leitner import Schedule
from leitner.detection.detections import Detections
from leitner.detection.matching import match
from leitner.detection.overlap import keypoint_similarity, oriented_iou

SEEDS = st.integers(0, 10_000)


def crowd(rng, count):
    corners = rng.uniform(0, 25, (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(20, 40, (count, 2))])
    return Detections(boxes, rng.integers(1, 3, count), rng.random(count))


def coco_pairs(predictions, targets, iou):
    def annotations(objects):
        sized = np.hstack([objects.boxes[:, :2], objects.boxes[:, 2:] - objects.boxes[:, :2]])
        return [
            {
                "id": i + 1,
                "image_id": 1,
                "category_id": int(label),
                "bbox": box,
                "area": 1,
                "iscrowd": 0,
                "score": score,
            }
            for i, (box, label, score) in enumerate(
                zip(sized.tolist(), objects.labels, objects.scores.tolist(), strict=True)
            )
        ]

    truth = COCO({"images": [{"id": 1}], "categories": [{"id": 1}, {"id": 2}], "annotations": annotations(targets)})
    evaluation = COCOeval_faster(truth, truth.loadRes(annotations(predictions)), "bbox", extra_calc=True)
    evaluation.params.iouThrs = np.array([iou])
    evaluation.evaluate()
    evaluation.accumulate()
    return {tuple(int(number) - 1 for number in pair.split("_")) for pair in evaluation.eval["matched"]}


@given(SEEDS, st.integers(1, 15), st.integers(1, 15), st.sampled_from([0.3, 0.5, 0.7]))
def test_pairs_are_those_of_a_coco_evaluator(seed, found, labelled, iou):
    rng = np.random.default_rng(seed)
    predictions, targets = crowd(rng, found), crowd(rng, labelled)
    pairs = {(row, target) for row, target in enumerate(match(predictions, targets, iou).tolist()) if target >= 0}
    assert pairs == coco_pairs(predictions, targets, iou)


@given(SEEDS)
def test_oriented_boxes_are_found_at_the_overlaps_at_which_stocks_validator_finds_them(seed):
    a, b = np.random.default_rng(seed).uniform([0, 0, 5, 5, -1], [30, 30, 40, 40, 2], (2, 6, 5))
    validator, labels = OBBValidator.__new__(OBBValidator), torch.zeros(1)
    validator.iouv = torch.linspace(0.05, 0.95, 19)
    for box, label in zip(a[:, None], b[:, None], strict=True):
        hits = validator._process_batch(*({"bboxes": torch.tensor(side), "cls": labels} for side in (box, label)))["tp"]
        assert hits[0].tolist() == (oriented_iou(box, label).item() >= validator.iouv).tolist()
    assert oriented_iou(a, b) == pytest.approx(box_iou(torch.tensor(a), torch.tensor(b)).numpy(), abs=1e-4)


@pytest.mark.parametrize("angle", [0, 0.3, np.pi / 2])
def test_oriented_overlap_is_exact_where_edges_coincide_or_a_box_has_no_area(angle):
    box, beside = [0, 0, 8, 2, angle], [8 * np.cos(angle), 8 * np.sin(angle), 8, 2, angle]
    others = [box, [0, 0, 2, 8, angle + np.pi / 2], [0, 0, 4, 2, angle], [0, 0, 2, 8, angle], beside, [0, 0, 0, 0, 0]]
    assert oriented_iou(np.array([box]), np.array(others))[0] == pytest.approx([1, 1, 0.5, 1 / 7, 0, 0], abs=1e-9)
    assert oriented_iou(np.array([box]), np.array([[50, 50, 2, 2, 0]])) == 0


@given(SEEDS)
def test_keypoint_similarity_is_that_of_stocks_validator(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(0, 10, (2, 4, 17, 3))
    b[:, 1:, 2] = rng.integers(0, 3, (4, 16))
    area = rng.uniform(200, 900, 4)
    expected = kpt_iou(torch.tensor(b), torch.tensor(a), torch.tensor(area), OKS_SIGMA).numpy().T
    assert keypoint_similarity(a, b, area, None) == pytest.approx(expected, abs=1e-5)


def test_masks_and_poses_are_matched_by_their_shape_and_not_their_box():
    box, upper = {"boxes": [[0, 0, 40, 40]], "labels": [0]}, np.triu(np.ones((1, 8, 8)))
    for key, right, wrong in (("masks", upper, 1 - upper), ("keypoints", [[[5, 5, 2]] * 17], [[[35, 35, 2]] * 17])):
        target, other = Detections.from_dict(box | {key: right}), Detections.from_dict(box | {key: wrong})
        assert measures(target, target, 0.5) == (1, 1)
        assert measures(other, target, 0.5) == (0, 0)


def test_a_pose_with_no_labelled_keypoint_is_matched_by_its_box():
    hidden = Detections.from_dict({"boxes": [[0, 0, 40, 40]], "labels": [0], "keypoints": np.zeros((1, 17, 3))})
    assert measures(hidden, hidden, 0.5) == (1, 1)


def test_empty_sides_doubles_and_unsure_boxes():
    def boxes(*scores):
        tensor = torch.tensor([[0.0, 0, 9, 9]] * len(scores), requires_grad=True)
        return {"boxes": tensor, "labels": torch.ones(len(scores), dtype=torch.long), "scores": torch.tensor(scores)}

    schedule = Schedule(5, 5, "afss")
    predictions = [boxes(), boxes(0.9), boxes(), boxes(0.9, 0.8), boxes(0.25, 0.24)]
    schedule.observe(range(5), predictions, [boxes(), boxes(), boxes(1), boxes(1), boxes(1)])
    assert schedule.ledger.precision.tolist() == [1, 0, 1, 0.5, 1]
    assert schedule.ledger.recall.tolist() == [1, 1, 0, 1, 1]


def test_an_image_with_two_thousand_objects():
    corners = np.stack(np.divmod(np.arange(2000), 50), 1) * 12.0
    targets = Detections(np.hstack([corners, corners + 10]), np.zeros(2000), np.ones(2000))
    assert measures(targets[np.arange(1500)], targets, 0.5) == (1, 0.75)
