"""Pictures for the report, taken as the run goes. They are stored, so the report needs neither model nor images."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from ultralytics.utils.ops import xywh2xyxy

from leitner.detection.detections import FOUND, Detections, as_array
from leitner.report.pictures import picture
from leitner.sampling.statistics import SampleStatistics
from leitner.utils.files import escape_path, write_text
from leitner.yolo.scoring.predictor import Predictor, Seen
from leitner.yolo.tiles import entry_names

STAGES = (0.2, 0.5)  # shares of the epochs; the third stage is the end
HARDEST, FOLLOWED, CANVASES = 12, 4, 12


def picture_of(seen: Seen, predictor: Predictor, caption: str, **more: Detections) -> dict[str, Any]:
    pixels, shape, *_ = predictor.dataset.load_image(seen.image)
    kinds = {"labelled": seen.labelled, "predicted": seen.found.confident(FOUND), **more}
    return picture(pixels, shape, caption, predictor.dataset.data["names"], **kinds)


class Gallery:
    def __init__(self, run: Path, resumed: bool) -> None:
        self.file = run / "leitner" / "pictures.json"
        self.pictures: dict[str, Any] = {"hardest": [], "stages": {}, "canvases": []}
        if resumed and self.file.exists():
            self.pictures = json.loads(self.file.read_text(encoding="utf-8"))

    def save(self) -> None:
        write_text(self.file, json.dumps(self.pictures))

    def take_stage(self, predictor: Predictor, model: Any, ledger: SampleStatistics, epoch: int) -> None:
        """The hardest images now, and again those that were hardest at the first stage."""
        files, stages = [*map(escape_path, entry_names(predictor.dataset))], self.pictures["stages"]
        hardest = np.lexsort((ledger.counts == 0, np.minimum(ledger.precision, ledger.recall)))[:HARDEST]
        stages.update({} if stages else {files[image]: {} for image in hardest[:FOLLOWED]})
        followed = [image for image, file in enumerate(files) if file in stages]
        taken = {
            seen.image: picture_of(seen, predictor, f"{Path(files[seen.image]).name}, after {epoch + 1} epochs")
            for seen in predictor.predict(predictor.prepared(model), np.union1d(hardest, followed).astype(int), FOUND)
        }
        self.pictures["hardest"] = [taken[image] for image in hardest]
        for image in followed:
            stages[files[image]][str(epoch)] = taken[image]

    def take_canvases(self, batch: dict[str, Any], samples: np.ndarray, names: dict[int, str], epoch: int) -> None:
        """Pictures of the packed `samples` of a batch that has not been preprocessed."""
        pixels, owners, classes, boxes = (as_array(batch[key]) for key in ("img", "batch_idx", "cls", "bboxes"))
        side, self.pictures["canvases"] = pixels.shape[3], []
        boxes = boxes * [side, side, side, side, 1] if boxes.shape[1] == 5 else xywh2xyxy(boxes) * side
        labelled = Detections(boxes, classes.ravel(), np.ones(len(boxes)))
        for i in samples[:CANVASES]:
            bgr, own = pixels[i, ::-1].transpose(1, 2, 0), labelled[owners == i]
            caption = f"epoch {epoch + 1}: {len(own)} labelled"
            self.pictures["canvases"].append(picture(bgr, (side, side), caption, names, packed=own))
