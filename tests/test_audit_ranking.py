"""The ranking of suspects, and the calibration under it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leitner.detection.calibration import calibrate_scores
from leitner.detection.detections import Detections
from leitner.detection.suspects import measure_evidence, rank_suspects


def build_boxes(lefts, class_ids, scores=1.0):
    boxes = np.array(lefts, float)[:, None] * [1, 0, 1, 0] + [0, 0, 20, 20]
    return Detections(boxes, np.array(class_ids, int), np.broadcast_to(scores, len(lefts)))


def rank_images(images, difficulty=1.0):
    """`images` are pairs of predictions and targets."""
    count = sum(len(targets) for _, targets in images)
    evidence = [measure_evidence(*image) for image in images]
    return rank_suspects(evidence, np.zeros(count, int), np.broadcast_to(difficulty, count))


def test_each_kind_of_error_is_distinguished():
    targets = build_boxes([0, 50, 100, 150], [0, 0, 0, 0])
    predictions = build_boxes([0, 50, 109, 200, 201], [0, 1, 0, 0, 1], [0.9, 0.9, 0.9, 0.9, 0.8])
    suspects = rank_images([(targets, targets), (predictions, targets)])
    assert {(s.kind, s.image_index, s.target_index, s.prediction_index) for s in suspects} == {
        ("wrong class", 1, 1, 1),
        ("badly placed", 1, 2, 2),
        ("marks nothing", 1, 3, None),
        ("missing", 1, None, 3),
    }


def test_a_wrong_class_in_a_learned_class_outranks_the_noise_of_a_weak_class():
    learned = [(build_boxes([0, 50], [0, 1], 0.8), build_boxes([0, 50], [0, 1]))] * 100
    weak_noise = [(build_boxes([0], [2], 0.9), build_boxes([50], [2]))] * 100  # more confident, and never correct
    error = (build_boxes([0], [0], 0.8), build_boxes([0], [1]))
    first, *others = rank_images([error, *learned, *weak_noise])
    assert (first.kind, first.image_index) == ("wrong class", 0)
    assert max(suspect.score for suspect in others) < 0.25 < first.score


def test_a_label_that_ranked_high_in_training_scores_half():
    images = [(build_boxes([0], [0], 0.8), build_boxes([0], [1]))] * 2
    first, second = rank_images(images, difficulty=[0, 1])
    assert (first.image_index, first.score) == (1, pytest.approx(2 * second.score))


def test_a_training_history_does_not_favor_missing_labels():
    images = [(build_boxes([0, 50], [0, 0], 0.8), build_boxes([0], [1]))]
    without_history, with_history = ({s.kind: s.score for s in rank_images(images, value)} for value in (1, 0.5))
    assert with_history == pytest.approx({kind: 0.75 * score for kind, score in without_history.items()})
    assert with_history.keys() == {"missing", "wrong class"}


objects = st.lists(st.tuples(st.integers(0, 80), st.integers(0, 2), st.floats(0.05, 1)), max_size=6).map(
    lambda rows: build_boxes(*np.reshape(rows, (-1, 3)).T)
)


@given(st.lists(st.tuples(objects, objects), min_size=1, max_size=4))
def test_suspects_are_sorted_and_refer_to_each_object_at_most_once(images):
    suspects = rank_images(images)
    scores = [suspect.score for suspect in suspects]
    assert scores == sorted(scores, reverse=True)
    assert all(0 < score <= 1 for score in scores)
    for side, field in enumerate(("prediction_index", "target_index")):
        indices = [(s.image_index, getattr(s, field)) for s in suspects if getattr(s, field) is not None]
        assert len(set(indices)) == len(indices)
        assert all(0 <= index < len(images[image][side]) for image, index in indices)


@given(st.lists(objects, min_size=1, max_size=4))
def test_predictions_that_equal_the_labels_raise_no_suspect(images):
    certain = [Detections(image.boxes, image.labels, np.ones(len(image))) for image in images]
    assert rank_images([(image, image) for image in certain]) == []


def test_calibration_recovers_the_precision_of_each_class():
    rng = np.random.default_rng(0)
    scores, class_ids = rng.uniform(0.05, 0.95, 20_000), rng.integers(0, 2, 20_000)
    odds = scores / (1 - scores) * np.where(class_ids, 0.2, 4)
    expected = odds / (1 + odds)
    assert calibrate_scores(scores, class_ids, rng.random(20_000) < expected) == pytest.approx(expected, abs=0.03)
