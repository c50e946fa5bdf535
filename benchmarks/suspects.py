"""The audit's ranking of corrupted labels, against cleanlab's.

    python benchmarks/suspects.py BEST_PT DATA_YAML NAME SPLIT

5% of the labels of SPLIT are corrupted, and both rankers get the predictions of BEST_PT. With `val` that is done for
three seeds, and the predictions are out of sample. With `train`, BEST_PT must have been trained on the corruption of
seed 0, as update.py's scenario `labels` does. Writes results/suspects-NAME.csv.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from cleanlab.object_detection import rank
from corruption import Corruption, corrupt_dataset
from predicting import AS_VALIDATED
from sklearn.metrics import average_precision_score
from ultralytics import YOLO
from ultralytics.utils.ops import xywh2xyxy

from leitner.audit.results import SuspectLabel
from leitner.detection.suspects import MATCH_IOU, MISPLACED, MISSING
from leitner.utils.files import write_table
from leitner.yolo.scoring.audit import DEFAULT_MIN_SCORE, audit_labels

CORRUPTED_FRACTION = 0.05
TOP_COUNT = 50
MIN_PREDICTION_SCORE = 0.01
# cleanlab trusts only scores above 0.95, which a small model rarely gives. A power below 1 raises the scores.
SCORE_POWERS = (1, 0.5, 0.25, 0.1, 0.05, 0.025)

type Predictions = dict[str, tuple[list[np.ndarray], tuple[int, int]]]  # by file name: boxes by class, image shape


def is_match(suspect: SuspectLabel, corruption: Corruption) -> bool:
    """Whether `suspect` names the corrupted line, or suggests a label for the object that lost its own."""
    if suspect.image.path != corruption.image:
        return False
    if suspect.label:
        return suspect.line == corruption.line
    return corruption.kind in {MISSING, MISPLACED} and suspect.suggestion.compute_iou(corruption.original) >= MATCH_IOU


def mark_hits(suspects: list[SuspectLabel], corruptions: list[Corruption]) -> np.ndarray:
    """Return for each suspect whether it is the first to find a corruption."""
    hits = np.zeros(len(suspects), bool)
    for corruption in corruptions:
        if (
            index := next((i for i, suspect in enumerate(suspects) if is_match(suspect, corruption)), None)
        ) is not None:
            hits[index] = True
    return hits


def run_audit(model: Path, directory: Path, images: list[Path], corruptions: list[Corruption]) -> tuple[list, dict]:
    """Return each image's suspicion, and the measures of the list of labels."""
    result = audit_labels(model, directory / "data.yaml", out=directory / "audit", min_score=0)
    hits = mark_hits(result.suspects, corruptions)
    listed = hits[[suspect.score >= DEFAULT_MIN_SCORE for suspect in result.suspects]]
    suspicion = dict(pl.read_csv(result.images_csv).select("path", "suspicion").rows())
    return [suspicion[str(image)] for image in images], {
        "top_50_label_precision": hits[:TOP_COUNT].mean(),
        "min_score_count": len(listed),
        "min_score_precision": listed.mean(),
        "min_score_recall": listed.sum() / len(corruptions),
    }


def predict_images(model_path: Path, images: list[Path]) -> Predictions:
    model, predictions = YOLO(model_path), {}
    for image in images:
        (result,) = model.predict(image, conf=MIN_PREDICTION_SCORE, **AS_VALIDATED)
        boxes = result.boxes.data.numpy()
        predictions[image.name] = [boxes[boxes[:, 5] == class_id, :5] for class_id in model.names], result.orig_shape
    return predictions


def run_cleanlab(rows_by_image: dict[Path, np.ndarray], predictions: Predictions) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name of each variant, and its suspicion for each image."""
    boxes, shapes = zip(*(predictions[image.name] for image in rows_by_image), strict=True)
    labels = [
        {"bboxes": xywh2xyxy(rows[:, 1:]) * np.tile(shape[::-1], 2), "labels": rows[:, 0].astype(int)}
        for rows, shape in zip(rows_by_image.values(), shapes, strict=True)
    ]
    for power in SCORE_POWERS:
        raised = [[class_boxes ** [1, 1, 1, 1, power] for class_boxes in image_boxes] for image_boxes in boxes]
        yield f"cleanlab, power {power}", 1 - rank.get_label_quality_scores(labels, raised, verbose=False)


def main(model: Path, data_yaml: Path, name: str, split: str) -> None:
    results, predictions = [], {}
    for seed in range(3 if split == "val" else 1):
        with tempfile.TemporaryDirectory() as temporary:
            directory = Path(temporary).resolve()
            rows_by_image, corruptions = corrupt_dataset(data_yaml, directory, CORRUPTED_FRACTION, split, seed)
            images = list(rows_by_image)
            predictions = predictions or predict_images(model, images)
            audit_suspicion, audit_measures = run_audit(model, directory, images, corruptions)
        corrupted_images = {corruption.image for corruption in corruptions}
        is_corrupted = np.array([image in corrupted_images for image in images])
        rankers = {"audit": audit_suspicion, "label count": [len(rows) for rows in rows_by_image.values()]}
        for ranker, suspicion in (*rankers.items(), *run_cleanlab(rows_by_image, predictions)):
            row = {
                "seed": seed,
                "ranker": ranker,
                "images": len(images),
                "corrupted_images": len(corrupted_images),
                "corrupted_labels": len(corruptions),
                "image_average_precision": average_precision_score(is_corrupted, suspicion),
            }
            results.append(row | audit_measures if ranker == "audit" else row)
    table = pl.DataFrame(results)
    write_table(Path(__file__).resolve().parent / "results" / f"suspects-{name}.csv", table)
    print(table.drop("seed").group_by("ranker", maintain_order=True).mean().write_csv(float_precision=3))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), *sys.argv[3:5])
