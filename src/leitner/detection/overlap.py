"""How alike each prediction is to each target, from 0 to 1."""

import numpy as np

from leitner.detection.detections import Detections

EPSILON = 1e-9
MIN_MASK_PIXELS = 16
CORNERS: np.ndarray = np.array([[1, -1, -1, 1], [1j, 1j, -1j, -1j]]) / 2  # (width, height) @ this gives a box's corners
COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
BODY_SHARE_OF_BOX = 0.53  # COCO scales keypoint error by the mask's area; this estimates it from the box


def box_area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def _divide_by_union(intersections: np.ndarray, areas_a: np.ndarray, areas_b: np.ndarray) -> np.ndarray:
    return intersections / (areas_a[:, None] + areas_b - intersections + EPSILON)


def box_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # Without these annotations, mypy spends minutes on the unions that it infers from NumPy's overloads.
    first: np.ndarray = np.maximum(a[:, None, :2], b[:, :2])
    last: np.ndarray = np.minimum(a[:, None, 2:], b[:, 2:])
    sides: np.ndarray = (last - first).clip(min=0)
    shared = sides[..., 0] * sides[..., 1]
    return _divide_by_union(shared, box_area(a), box_area(b))


def _shared_area(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Row by row, of oriented boxes. Pressed into `a`, the outline of `b` encloses just what they share."""
    centres: np.ndarray = (b[:, :2] - a[:, :2]) @ np.array([[1], [1j]])
    corners: np.ndarray = b[:, 2:4] @ CORNERS
    rotation_a, rotation_b = (np.exp(boxes[:, 4:] * 1j) for boxes in (a, b))
    corners = corners * rotation_b + centres
    starts: np.ndarray = (corners / rotation_a)[..., None]  # in the frame of `a`
    edges: np.ndarray = np.roll(starts, -1, axis=1) - starts
    across, down = (side[:, None, None] / 2 for side in a[:, 2:4].T)
    # A pressed edge bends only where it crosses the line of one of a's sides.
    with np.errstate(divide="ignore", invalid="ignore"):
        bends = [(sign * across - starts.real) / edges.real for sign in (-1, 1)]
        bends += [(sign * down - starts.imag) / edges.imag for sign in (-1, 1)]
    fractions: np.ndarray = np.dstack([0 * edges.real, *bends])
    fractions = np.nan_to_num(fractions).clip(0, 1)
    fractions.sort()
    points: np.ndarray = starts + edges * fractions
    outline: np.ndarray = (points.real.clip(-across, across) + 1j * points.imag.clip(-down, down)).reshape(
        len(a), 4 * 5
    )
    return np.abs((outline.conj() * np.roll(outline, -1, axis=1)).imag.sum(1)) / 2


def oriented_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """By exact areas, as Ultralytics' validator measures it."""
    reach_a, reach_b = (np.hypot(boxes[:, 2], boxes[:, 3]) / 2 for boxes in (a, b))
    offsets: np.ndarray = a[:, None, :2] - b[:, :2]
    near: np.ndarray = np.linalg.norm(offsets, axis=2) < np.add.outer(reach_a, reach_b)
    shared, (rows, columns) = np.zeros(near.shape), near.nonzero()
    shared[near] = _shared_area(a[rows].astype(float), b[columns].astype(float))
    return _divide_by_union(shared, a[:, 2] * a[:, 3], b[:, 2] * b[:, 3])


def mask_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = (masks.reshape(len(masks), -1).astype(np.float32) for masks in (a, b))
    shared = a @ b.T
    return _divide_by_union(shared, a.sum(1), b.sum(1))


def keypoint_similarity(a: np.ndarray, b: np.ndarray, area: np.ndarray, sigmas: np.ndarray | None) -> np.ndarray:
    """COCO's OKS over the labelled keypoints of `b`; NaN where it has none."""
    count = b.shape[1]
    if sigmas is None:
        sigmas = COCO_SIGMAS if count == len(COCO_SIGMAS) else np.full(count, 1 / count)
    labelled = b[..., 2] > 0 if b.shape[2] > 2 else np.ones(b.shape[:2], bool)
    total = np.zeros((len(a), len(b)))
    for k, sigma in enumerate(sigmas):
        squared = ((a[:, None, k, :2] - b[:, k, :2]) ** 2).sum(-1)
        total += np.exp(-squared / (8 * sigma**2 * area + EPSILON)) * labelled[:, k]
    with np.errstate(invalid="ignore"):
        return total / labelled.sum(1)


def overlap(predictions: Detections, targets: Detections, sigmas: np.ndarray | None = None) -> np.ndarray:
    """Compare by the finest shape that both sides have."""
    if not len(predictions) or not len(targets):
        return np.zeros((len(predictions), len(targets)))
    by_box = (oriented_iou if targets.boxes.shape[1] == 5 else box_iou)(predictions.boxes, targets.boxes)
    if predictions.masks is not None and targets.masks is not None:
        # A few pixels of mask measure rasterization, not shape, so such targets are compared by their boxes.
        has_shape = targets.masks.sum((1, 2)) >= MIN_MASK_PIXELS
        return np.where(has_shape, mask_iou(predictions.masks, targets.masks), by_box)
    if targets.boxes.shape[1] == 5 or predictions.keypoints is None or targets.keypoints is None:
        return by_box
    area = box_area(targets.boxes) * BODY_SHARE_OF_BOX
    by_pose = keypoint_similarity(predictions.keypoints, targets.keypoints, area, sigmas)
    return np.where(np.isnan(by_pose), by_box, by_pose)
