"""What an update trains with: the earlier run's arguments, unless the user gives others."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ultralytics.cfg import get_cfg
from ultralytics.utils import DEFAULT_CFG_DICT

from leitner.records import read_description
from leitner.settings import UpdateSource
from leitner.utils.errors import LeitnerError
from leitner.yolo.arguments import stock_part
from leitner.yolo.dataset import build_stock_dataset, open_data
from leitner.yolo.logging import log_info
from leitner.yolo.updating.changes import find_changes

UPDATE_EPOCHS = 10
# These define the task, the loss and the augmentation. The optimizer, the length and the hardware are chosen anew.
INHERITED_ARGUMENTS = """
    data imgsz batch single_cls classes fraction split rect tile tile_overlap nms overlap_mask mask_ratio freeze
    box cls cls_pw dfl pose kobj rle angle multi_scale hsv_h hsv_s hsv_v degrees translate scale shear perspective
    flipud fliplr bgr mosaic mixup cutmix copy_paste copy_paste_mode
""".split()  # noqa: SIM905


def prepare_update(model: Any, arguments: Mapping[str, Any]) -> tuple[UpdateSource, dict[str, Any]] | None:
    """The source and the training arguments of an update of `model`; None if the data has not changed."""
    if not model.ckpt or not model.ckpt.get("train_args"):
        raise LeitnerError(f"{model.model_name} is not a trained model. Update a run directory, or its best.pt.")
    if arguments.get("resume"):
        raise LeitnerError("A stopped update resumes like any run: leitner train resume model=RUN/weights/last.pt")
    checkpoint_path, trained_with = Path(model.ckpt_path).resolve(), model.ckpt["train_args"]
    run_directory = checkpoint_path.parent.parent if checkpoint_path.parent.name == "weights" else checkpoint_path
    description = read_description(run_directory)
    inherited = {key: trained_with[key] for key in INHERITED_ARGUMENTS if key in trained_with}
    defaults = {key: value for key, value in inherited.items() if value != DEFAULT_CFG_DICT.get(key)}
    defaults |= {"epochs": UPDATE_EPOCHS, "warmup_epochs": 1.0, "name": "update"}
    if description:
        defaults |= {"project": str(run_directory.parent), "data": description.get("source") or defaults.get("data")}
    arguments = defaults | dict(arguments)
    args = get_cfg(overrides=stock_part(arguments) | {"task": model.task, "cache": False})
    _check_output_directory(args, run_directory)

    full_epochs = description.get("full_epochs", trained_with.get("epochs", DEFAULT_CFG_DICT["epochs"]))
    source = UpdateSource(run_directory, dict(model.names), full_epochs, description.get("backlog", 0))
    data = open_data(args)
    data |= {"names": {0: "item"}} if args.single_cls else {}
    changes = find_changes(build_stock_dataset(args, data, data["train"], "train", 16, 32), source)
    if changes.is_empty:
        log_info(f"nothing in {args.data} has changed since {run_directory}, so there is nothing to train")
        return None
    log_info(f"update: {changes.describe()}")
    return source, arguments


def _check_output_directory(args: Any, run_directory: Path) -> None:
    requested = getattr(args, "save_dir", None)
    is_reused = args.exist_ok and str(args.name) == run_directory.name
    if is_reused and Path(args.project or ".").is_absolute():
        is_reused = Path(args.project).resolve() == run_directory.parent
    if is_reused or (requested and Path(requested).resolve() == run_directory):
        raise LeitnerError(f"An update must not overwrite its source, {run_directory}. Give another name=.")
