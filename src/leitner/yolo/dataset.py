"""Building stock's dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ultralytics.data import YOLODataset, base, build, utils
from ultralytics.data.utils import check_cls_dataset, check_det_dataset

from leitner.datasets.cache import resolve
from leitner.engine.internals import load_label_cache
from leitner.utils.attributes import override_attributes
from leitner.utils.errors import LeitnerError
from leitner.yolo.arguments import wrap_errors
from leitner.yolo.classification import add_root_path


def _open_without_mark(file: Any, mode: str = "r", encoding: str | None = None) -> IO:
    return Path(file).open(mode, encoding="utf-8-sig" if encoding == "utf-8" else encoding)


@contextmanager
def skip_byte_order_marks() -> Iterator[None]:
    """Stock drops an image whose label file or list entry starts with a byte-order mark. A dataset built here keeps it.

    Stock opens these files in module-level functions, which no subclass can override.
    """
    load_or_scan = load_label_cache.get_function()

    def load_complete_cache(dataset: YOLODataset, cache_path: Path, cache_hash: str) -> tuple[dict[str, Any], bool]:
        cache, was_stored = load_or_scan(dataset, cache_path, cache_hash)
        if was_stored and any(r"'\ufeff" in message for message in cache["msgs"]):  # stock scanned these files
            return dataset.cache_labels(cache_path), False
        return cache, was_stored

    with (
        override_attributes(base, open=_open_without_mark),
        override_attributes(utils, open=_open_without_mark),
        load_label_cache.override(YOLODataset, load_complete_cache),
    ):
        yield


def wrap_dataset_errors(args: Any, mode: str) -> Any:
    return wrap_errors(f"The {mode} set of {args.data}", FileNotFoundError, RuntimeError, ValueError)


def build_stock_dataset(args: Any, data: dict, path: Any, mode: str, batch: int | None, stride: int) -> YOLODataset:
    with wrap_dataset_errors(args, mode), skip_byte_order_marks():
        return build.build_yolo_dataset(args, path, batch, data, mode, rect=mode != "train", stride=stride)


def open_data(args: Any) -> dict[str, Any]:
    if not args.data:
        raise LeitnerError("Say which dataset to use: data=path/to/data.yaml")
    source = str(resolve(args.data, args.task))
    with wrap_errors(f"data={source}", Exception):
        data = (check_cls_dataset if args.task == "classify" else check_det_dataset)(source, split=args.split)
    if not data.get(args.split):
        raise LeitnerError(f"{source} has no split '{args.split}'.")
    return add_root_path(data)
