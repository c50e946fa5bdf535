"""A small data set of drawn shapes, for the demo and the tests."""

import json
from pathlib import Path

import cv2
import numpy as np

CORNERS = {"triangle": 3, "square": 4, "disc": 16}
KEYPOINTS = 3


def _outline(rng: np.random.Generator, corners: int, centre: np.ndarray, radius: float) -> np.ndarray:
    angles = rng.uniform(0, 2 * np.pi) + np.arange(corners) * 2 * np.pi / corners
    return centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])


def _numbers(task: str, outline: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """An object's line in a label file, after its class."""
    if task == "obb":
        return (cv2.boxPoints(cv2.minAreaRect(outline.astype(np.float32))) / frame).clip(0, 1).ravel()
    points = outline / frame
    if task == "segment":
        return points.ravel()
    box = np.concatenate([(points.min(0) + points.max(0)) / 2, np.ptp(points, axis=0)])
    if task == "pose":
        marks = np.array([points[points[:, 1].argmin()], points.mean(0), points[points[:, 1].argmax()]])
        return np.concatenate([box, np.column_stack([marks, np.full(KEYPOINTS, 2)]).ravel()])
    return box


def _scene(rng: np.random.Generator, task: str, side: int) -> tuple[np.ndarray, list[str]]:
    """Bright shapes on a dim, blotched ground, at most one in each cell of a 3 by 2 grid."""
    frame = np.array([side, side * 3 // 4])
    picture = cv2.resize(rng.integers(0, 90, (6, 8, 3), np.uint8), tuple(frame.tolist()))
    lines, cell = [], frame / (3, 2)
    for place in rng.permutation(6)[: rng.integers(0, 6)]:
        label = int(rng.integers(len(CORNERS)))
        radius = rng.uniform(0.28, 0.45) * cell.min()
        centre = cell * (place % 3, place // 3) + rng.uniform(radius, cell - radius)
        outline = _outline(rng, list(CORNERS.values())[label], centre, radius)
        sixteenths = np.round((outline - 0.5) * 16).astype(np.int32)
        cv2.fillPoly(picture, [sixteenths], rng.integers(150, 256, 3).tolist(), cv2.LINE_AA, shift=4)
        lines.append(" ".join([str(label), *(f"{number:.5f}" for number in _numbers(task, outline, frame))]))
    return picture, lines


def draw(folder: Path, train: int, val: int, task: str = "detect", side: int = 96, seed: int = 0) -> Path:
    """Write the set into `folder`, and return its data.yaml."""
    rng = np.random.default_rng(seed)
    for split, count in (("train", train), ("val", val)):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            picture, lines = _scene(rng, task, side)
            cv2.imencode(".png", picture)[1].tofile(folder / "images" / split / f"{number:05}.png")
            (folder / "labels" / split / f"{number:05}.txt").write_text("\n".join(lines))
    description: dict = {"train": "images/train", "val": "images/val", "names": list(CORNERS)}
    if task == "pose":
        description |= {"kpt_shape": [KEYPOINTS, 3], "flip_idx": list(range(KEYPOINTS))}
    (folder / "data.yaml").write_text(json.dumps(description, indent=1))  # JSON is YAML
    return folder / "data.yaml"
