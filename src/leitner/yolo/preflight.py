"""Opening an arm's model and data before a race, so that bad input stops it early and no arm pays for a first scan."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ultralytics.cfg import get_cfg
from ultralytics.data.utils import img2label_paths
from ultralytics.utils.torch_utils import get_cpu_info

from leitner.yolo.arguments import stock_part
from leitner.yolo.dataset import build_stock_dataset, open_data
from leitner.yolo.model import open_model


def opened(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The model and data as every arm should be given them, and the files that they consist of."""
    model = open_model(arguments)
    model.check_detects("compare")
    args = get_cfg(overrides=stock_part(arguments) | {"task": model.task, "cache": False})
    data = open_data(args)
    images = [
        image
        for mode, split in (("train", "train"), ("val", args.split))
        for image in build_stock_dataset(args, data, data[split], mode, batch=16, stride=32).im_files
    ]
    weights = str(model.ckpt_path or model.cfg)
    files = [weights, str(args.pretrained), data["yaml_file"], *images, *img2label_paths(images)]
    named = {"model": weights, "data": data["yaml_file"]}
    return {key: str(Path(name).resolve()) if Path(name).exists() else name for key, name in named.items()}, files


def processor() -> str:
    return get_cpu_info()
