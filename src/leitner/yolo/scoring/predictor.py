"""Predictions on a data set's un-augmented images, beside their labels, in each image's own pixels."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only
from ultralytics.nn.tasks import BaseModel
from ultralytics.utils import nms, ops

from leitner.data.workers import create_data_loader, shutdown_workers
from leitner.detection.detections import Detections, as_array
from leitner.engine.precision import supports_channels_last
from leitner.yolo.images import get_relative_sizes

MOST_DETECTIONS = 10_000  # per image
NMS_IOU = 0.7  # that of stock's validator
MASK_RATIO = 4  # that of a segment model's prototypes
FEW_BATCHES = 4  # for so few, workers are not worth starting


class PlainSamples:
    """A dataset without augmentation, in the index order of `dataset`. A validation dataset would sort its images.

    A sample's objects keep their label order, and have one mask each. `args` describes that layout to a loss.
    """

    def __init__(self, dataset: Any, args: Any) -> None:
        self.dataset, self.args = copy(dataset), copy(args)
        self.dataset.augment = False
        self.args.mask_ratio, self.args.overlap_mask = MASK_RATIO, False
        self.dataset.transforms = self.dataset.build_transforms(self.args)

    def __getitem__(self, request: tuple[int, tuple[int, int]]) -> dict[str, Any]:
        image, shape = request
        sample = self.dataset.get_image_and_label(image) | {"rect_shape": shape}
        return self.dataset.transforms(sample) | {"image": image}

    def collate(self, samples: list[dict[str, Any]]) -> tuple[torch.Tensor, list[dict[str, Any]]]:
        pixels = torch.stack([sample.pop("img") for sample in samples])
        # Each tensor that leaves a worker holds a file descriptor; arrays do not.
        return pixels, [tree_map_only(torch.Tensor, torch.Tensor.numpy, sample) for sample in samples]


@dataclass(frozen=True)
class Seen:
    """One image, as the model saw it."""

    sample: dict[str, Any]
    found: Detections
    labelled: Detections
    batch_output: Any
    position: int

    @property
    def image(self) -> int:
        return self.sample["image"]

    def network_output(self) -> Any:
        return tree_map_only(torch.Tensor, lambda part: part[self.position][None].float(), self.batch_output)


@contextmanager
def random_state_kept() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        yield
    random.setstate(python)
    np.random.set_state(numpy)


def undo_letterbox(sample: dict[str, Any], points: np.ndarray) -> np.ndarray:
    """Map `points` (..., 2) from the network's input to the pixels of the image file."""
    gains, padding = sample["ratio_pad"]
    return (points - padding) / gains[::-1]


def _create_detections(sample: dict[str, Any], boxes: np.ndarray, keypoints: Any, **rest: Any) -> Detections:
    """`boxes` and `keypoints` are in the network's input pixels, and the result in those of the image file."""
    if boxes.shape[1] == 5:
        (gain, _), _ = sample["ratio_pad"]
        boxes = np.hstack([undo_letterbox(sample, boxes[:, :2]), boxes[:, 2:] / (gain, gain, 1)])
    else:
        boxes = undo_letterbox(sample, boxes.reshape(-1, 2)).reshape(-1, 4)
    if keypoints is not None:
        keypoints = np.dstack([undo_letterbox(sample, keypoints[..., :2]), keypoints[..., 2:]])
    return Detections(boxes, keypoints=keypoints, **rest)


class Predictor:
    pixel_range = 255  # of the samples; the network takes them divided by this

    def __init__(self, dataset: Any, args: Any, batch: int, stride: int, device: Any, dtype: Any) -> None:
        """`dtype` is the half precision to predict in, or None."""
        self.args, self.batch, self.device, self.dtype = args, batch, device, dtype
        self.samples, self.dataset = self.create_samples(dataset)
        cell_counts = np.ceil(get_relative_sizes(dataset)[:, ::-1] * dataset.imgsz / stride - 1e-4)
        self.shapes = (cell_counts * stride).astype(np.int32)
        self.batches: list[list] = []
        self.can_use_channels_last: bool | None = None  # until the first model has been probed
        self.loader = create_data_loader(self.samples, self.batches, args.workers, device, seed=0)

    def create_samples(self, dataset: Any) -> tuple[Any, Any]:
        """The samples without augmentation, and the dataset that they are read from."""
        samples = PlainSamples(dataset, self.args)
        return samples, samples.dataset

    def close(self) -> None:
        shutdown_workers(self.loader)

    def configure_head(self, head: Any) -> None:
        if getattr(head, "one2one_cv2", None) is not None:
            head.end2end = self.args.nms is False  # the head that stock validates
        head.max_det, head.shape = MOST_DETECTIONS, None
        if self.dtype:  # the head decodes pixel coordinates, for which half precision is too coarse
            head.register_forward_pre_hook(lambda _, inputs: ([level.float() for level in inputs[0]],))
            for layer in head.modules():
                if isinstance(layer, torch.nn.Conv2d) and layer.bias is not None:
                    layer.register_forward_hook(lambda _, __, output: output.float())

    def prepared(self, model: Any, fuse: bool = True) -> Any:
        """A copy, so that nothing here can touch the weights that are trained and saved."""
        model = deepcopy(getattr(model, "student_model", model)).float().eval()
        if isinstance(model, BaseModel):
            self.configure_head(model.model[-1])
            with random_state_kept():
                model = model.fuse(verbose=False) if fuse else model
        model.requires_grad_(False)
        is_faster = self.dtype or self.device.type == "cpu"
        if is_faster and self.can_use_channels_last is None:
            self.can_use_channels_last = supports_channels_last(
                model, self.dataset.data["channels"], self.dataset.imgsz
            )
        if self.can_use_channels_last:
            model.to(memory_format=torch.channels_last)
        return model

    def predict(self, model: Any, images: np.ndarray, conf: float) -> Iterator[Seen]:
        """`model` comes from `prepared`. Images of like shape share a batch, so the order is not that of `images`."""
        images = images[np.argsort(self.shapes[images, 0] / self.shapes[images, 1], kind="stable")]
        self.batches.clear()
        for start in range(0, len(images), self.batch):
            batch = images[start : start + self.batch]
            shape = tuple(self.shapes[batch].max(0).tolist())
            self.batches.append([(image, shape) for image in batch.tolist()])
        made_here = (self.samples.collate([self.samples[request] for request in batch]) for batch in self.batches)
        with random_state_kept():
            for pixels, samples in self.loader if len(self.batches) > FEW_BATCHES else made_here:
                yield from self._predict_batch(model, pixels, samples, conf)

    @torch.no_grad()
    def _forward(self, model: Any, pixels: torch.Tensor) -> Any:
        with torch.autocast(self.device.type, self.dtype, enabled=bool(self.dtype)):
            return model(pixels.to(self.device, non_blocking=self.device.type == "cuda").float() / self.pixel_range)

    def _predict_batch(self, model: Any, pixels: torch.Tensor, samples: list, conf: float) -> Iterator[Seen]:
        decoded, output = self._forward(model, pixels)
        decoded, prototypes = decoded if isinstance(decoded, tuple) else (decoded, [None] * len(samples))
        shape = pixels.shape[2:]
        for i, rows in enumerate(self.suppress(decoded.float(), model, conf)):
            found = self._found(rows, prototypes[i], samples[i], shape)
            yield Seen(samples[i], found, self._labelled(samples[i], shape), output, i)

    def suppress(self, decoded: torch.Tensor, model: Any, conf: float) -> list[torch.Tensor]:
        head = model.model[-1]
        return nms.non_max_suppression(
            decoded,
            max(conf - 1e-6, 0),
            NMS_IOU if self.args.iou is None else self.args.iou,
            agnostic=self.args.single_cls or self.args.agnostic_nms,
            max_det=MOST_DETECTIONS,
            nc=head.nc,
            max_time_img=math.inf,  # at its time limit it would silently return nothing for the rest of the batch
            rotated=self.args.task == "obb",
            end2end=head.end2end,
        )

    def _found(self, rows: torch.Tensor, prototypes: Any, sample: dict[str, Any], shape: Any) -> Detections:
        masks = keypoints = None
        if prototypes is not None and len(rows):
            masks = as_array(ops.process_mask(prototypes.float(), rows[:, 6:], rows[:, :4], shape)) > 0
        table = as_array(rows)
        if self.args.task == "pose":
            keypoints = table[:, 6:].reshape(len(table), *self.dataset.data["kpt_shape"])
        boxes = table[:, [0, 1, 2, 3, 6]] if self.args.task == "obb" else table[:, :4]
        return _create_detections(
            sample, boxes, keypoints, labels=table[:, 5].astype(int), scores=table[:, 4], masks=masks
        )

    def _labelled(self, sample: dict[str, Any], shape: Any) -> Detections:
        (height, width), labels = shape, sample["cls"].ravel().astype(int)
        boxes = sample["bboxes"].copy()
        boxes[:, :4] *= (width, height, width, height)
        masks = keypoints = None
        if "keypoints" in sample and len(labels):
            keypoints = sample["keypoints"] * (width, height, 1)
        boxes = boxes if boxes.shape[1] == 5 else ops.xywh2xyxy(boxes)
        if "masks" in sample:  # cropped to their boxes like predicted masks, which otherwise differ along thin objects
            masks = ops.crop_mask(torch.from_numpy(sample["masks"] > 0), torch.from_numpy(boxes / MASK_RATIO)).numpy()
        return _create_detections(sample, boxes, keypoints, labels=labels, scores=np.ones(len(labels)), masks=masks)
