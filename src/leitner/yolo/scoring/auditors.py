"""A trained model and one split of a dataset, and the ranking of its labels."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl
import ultralytics
from ultralytics.cfg import get_cfg
from ultralytics.data import ClassificationDataset
from ultralytics.models.rtdetr.val import RTDETRValidator
from ultralytics.nn.tasks import RTDETRDetectionModel
from ultralytics.utils import TQDM
from ultralytics.utils.torch_utils import select_device

from leitner import records
from leitner.audit.decisions import DecisionFile
from leitner.datasets.cache import get_import_source, resolve
from leitner.detection.class_suspects import rank_class_suspects
from leitner.detection.suspects import Suspect, measure_evidence, rank_suspects
from leitner.sampling.schedule import Schedule
from leitner.sampling.statistics import SampleStatistics
from leitner.utils.errors import LeitnerError
from leitner.utils.files import escape_path
from leitner.yolo.arguments import stock_part
from leitner.yolo.classification import ClassificationView
from leitner.yolo.dataset import build_stock_dataset, open_data, skip_byte_order_marks, wrap_dataset_errors
from leitner.yolo.images import build_annotation_index, match_images
from leitner.yolo.model import TASKS, open_model
from leitner.yolo.scoring.families import create_predictor
from leitner.yolo.scoring.locator import ClassLocator, SuspectLocator
from leitner.yolo.scoring.predictor import Seen
from leitner.yolo.scoring.suggestions import PredictedGeometry
from leitner.yolo.tiles import entry_names

MIN_PREDICTION_SCORE = 0.05
INHERITED_ARGUMENTS = ("data", "imgsz", "single_cls", "classes", "nms", "tile", "tile_overlap")


def _load_model(model: str | Path | ultralytics.YOLO) -> tuple[Any, Path]:
    """Return the model and the path of its checkpoint."""
    is_path = isinstance(model, str | Path)
    yolo: Any = open_model({"model": Path(model).expanduser()}) if is_path and str(model).endswith(".pt") else model
    if not (checkpoint := getattr(getattr(yolo, "model", None), "pt_path", None)):
        raise LeitnerError("The audit needs a trained model in a .pt file: model=RUN/weights/best.pt")
    if yolo.task not in TASKS:
        raise LeitnerError(f"{checkpoint} has task={yolo.task}. The audit supports: {', '.join(TASKS)}.")
    return yolo, Path(checkpoint)


class Audit:
    """A model and one split of a dataset. `arguments` are Ultralytics', and default to those of the training."""

    def __init__(self, yolo: Any, checkpoint: Path, arguments: dict[str, Any]) -> None:
        self.run = checkpoint.resolve().parent.parent
        inherited = {key: value for key, value in yolo.ckpt.get("train_args", {}).items() if key in INHERITED_ARGUMENTS}
        if source := records.read_description(self.run).get("source"):
            inherited["data"] = source
        self.args = args = get_cfg(overrides=inherited | {"split": "train"} | arguments | {"task": yolo.task})
        device = select_device(args.device)
        args.workers *= device.type == "cuda"
        self.title = f"{escape_path(checkpoint.name)} on the {args.split} split of {escape_path(str(args.data))}"
        model_names = list(yolo.names.values())
        if source and not args.single_cls and Path(args.data).resolve() == Path(source).resolve():
            args.data = str(resolve(source, args.task, class_names=model_names))  # a new import keeps the run's ids
        self.data = data = open_data(args)
        if len(yolo.names) != data["nc"] and not args.single_cls:
            raise LeitnerError(f"{checkpoint} has {len(yolo.names)} classes, but {args.data} has {data['nc']}.")
        data_names = list(data["names"].values())
        if data_names != model_names and sorted(data_names) == sorted(model_names):
            raise LeitnerError(f"{checkpoint} and {args.data} have the same class names in a different order.")
        stride = max(int(yolo.model.stride.max()), 32)
        self.dataset = self.build_dataset(yolo.model, stride)
        self.predictor = create_predictor(self.dataset, args, args.batch, stride, device, None)
        self.model = self.predictor.prepared(yolo.model).to(device)
        self.annotations = build_annotation_index(self.dataset)
        self.schedule = Schedule(len(self.dataset), 1, "uniform", annotations=self.annotations)
        self.schedule.keypoint_sigmas = data.get("kpt_oks_sigmas")

    def build_dataset(self, model: Any, stride: int) -> Any:
        args, path = self.args, self.data[self.args.split]
        if not isinstance(model, RTDETRDetectionModel):
            return build_stock_dataset(args, self.data, path, "val", args.batch, stride)
        with wrap_dataset_errors(args, args.split), skip_byte_order_marks():
            return RTDETRValidator.build_dataset(SimpleNamespace(args=args, data=self.data), path, "val", args.batch)

    def describe_dataset(self) -> DecisionFile:
        """Return a decisions file for this dataset that has no decisions yet."""
        location = self.data.get("yaml_file", self.data["path"])
        source = get_import_source(location) or str(Path(location).absolute())
        return DecisionFile(source, self.args.task, list(self.data["names"].values()), self.data.get("kpt_shape"))

    def read_training_difficulty(self) -> np.ndarray:
        """Return 1 minus each label's mean rank during training, or NaN where the run has no record of it.

        A model ends up memorizing a wrong label, but learns it later than the correct ones.
        """
        statistics = SampleStatistics(len(self.dataset), self.annotations)
        if stored := records.read_ledger(self.run):
            statistics.restore(stored, match_images(self.dataset, stored["keys"]))
        return np.where(statistics.views > 0, 1 - statistics.record / np.maximum(statistics.views, 1), np.nan)

    def predict_images(self) -> Iterator[Seen]:
        """Predict on every image, in any order, and record its scores in `schedule`."""
        results = self.predictor.predict(self.model, np.arange(len(self.dataset)), MIN_PREDICTION_SCORE)
        try:
            for seen in TQDM(results, total=len(self.dataset), desc="Auditing"):
                if self.args.classes is not None and not self.args.single_cls:  # other classes' labels are not loaded
                    seen = replace(seen, found=seen.found[np.isin(seen.found.labels, self.args.classes)])
                self.schedule.judge(seen.image, seen.found, seen.labelled)
                yield seen
        finally:
            self.predictor.close()

    def find_suspects(self, difficulty: np.ndarray) -> tuple[list[Suspect], SuspectLocator | ClassLocator]:
        """Rank the labels. `difficulty` comes from `read_training_difficulty`."""
        evidence, geometry, indices = {}, {}, range(len(self.dataset))
        for seen in self.predict_images():
            evidence[seen.image] = measure_evidence(seen.found, seen.labelled, self.schedule.keypoint_sigmas)
            geometry[seen.image] = PredictedGeometry(seen, self.dataset.labels[seen.image])
        size_groups = records.size_groups(self.annotations)
        suspects = rank_suspects([evidence[index] for index in indices], size_groups, np.nan_to_num(difficulty, nan=1))
        return suspects, SuspectLocator(self.dataset, geometry)

    def build_images_table(self, suspicion: np.ndarray) -> pl.DataFrame:
        table = records.images_table([escape_path(name) for name in entry_names(self.dataset)], self.schedule)
        return table.drop("visits", "last_epoch", "peak").with_columns(suspicion=suspicion.round(5))


class ClassificationAudit(Audit):
    def build_dataset(self, model: Any, stride: int) -> Any:
        args, data = self.args, self.data
        with wrap_dataset_errors(args, args.split):
            dataset = ClassificationDataset(data[args.split], args, prefix=args.split, names=data["names"], data=data)
        if not ClassificationView.can_view(dataset):
            raise LeitnerError(f"{args.data}: the audit needs one class per image, without tile= or multi_label.")
        return ClassificationView(dataset, data, args.imgsz, dataset.torch_transforms)

    def find_suspects(self, difficulty: np.ndarray) -> tuple[list[Suspect], SuspectLocator | ClassLocator]:
        label_scores, rival_scores = np.zeros((2, len(self.dataset)))
        rival_classes = np.zeros(len(self.dataset), int)
        for seen in self.predict_images():
            is_label = seen.found.labels == seen.labelled.labels[0]
            label_scores[seen.image] = seen.found.scores[is_label].sum()
            if len(rivals := seen.found[~is_label]):
                rival_scores[seen.image], rival_classes[seen.image] = rivals.scores[0], rivals.labels[0]
        suspects = rank_class_suspects(label_scores, rival_scores, self.annotations.labels, difficulty)
        return suspects, ClassLocator(self.dataset, rival_classes)


def create_audit(model: str | Path | ultralytics.YOLO, arguments: Mapping[str, Any]) -> Audit:
    stock_arguments = stock_part(arguments)
    yolo, checkpoint = _load_model(model)
    return (ClassificationAudit if yolo.task == "classify" else Audit)(yolo, checkpoint, stock_arguments)
