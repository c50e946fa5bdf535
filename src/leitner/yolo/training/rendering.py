"""Batches in stock's format, rendered on the device from a stock dataset's images and labels."""

from collections.abc import Iterator
from copy import copy
from functools import partial
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
import torch

from leitner.data.composition import Composition, compose_batch
from leitner.data.labels import LabelTable
from leitner.data.layout import LayoutSampler
from leitner.data.masks import rasterize_polygons
from leitner.data.polygons import Polygons
from leitner.data.pool import to_device
from leitner.data.renderer import render_batch
from leitner.data.targets import Targets
from leitner.plan import Plan
from leitner.sampling.statistics import AnnotationIndex
from leitner.yolo.images import get_relative_sizes
from leitner.yolo.tiles import labels_in_view
from leitner.yolo.training.augmentation import read_augmentation
from leitner.yolo.training.pooled_renderer import PendingBatch, PooledRenderer, decode_reduced_jpeg

MIN_SCORED_VISIBILITY = 0.6  # with less of an object in view, its score says little about it


def build_label_table(dataset: Any, annotations: AnnotationIndex) -> LabelTable:
    image_sizes = np.ceil(get_relative_sizes(dataset) * dataset.imgsz - 1e-9).astype(int)
    entries, sizes = labels_in_view(dataset), image_sizes.repeat(annotations.counts, axis=0).astype(np.float32)
    outlines = [outline for entry in entries for outline in entry["segments"]]
    if outlines:
        polygons = Polygons(np.concatenate(outlines), np.array([*map(len, outlines)]))
    else:
        centers, extents = np.split(np.concatenate([entry["bboxes"] for entry in entries]), 2, axis=1)
        polygons = Polygons.from_boxes(np.hstack([centers - extents / 2, centers + extents / 2]))
    polygons = Polygons(polygons.points * polygons.repeat_per_vertex(sizes), polygons.counts)
    keypoints = angles = None
    if dataset.use_keypoints:
        keypoints = np.concatenate([entry["keypoints"] for entry in entries], dtype=np.float32)
        keypoints[..., :2] *= sizes[:, None]
    if dataset.use_obb:
        rectangles = map(cv2.minAreaRect, polygons.split())
        angles = np.radians([angle + 90 * (width < height) for _, (width, height), angle in rectangles])
    return LabelTable(annotations, image_sizes, polygons, bool(outlines), keypoints, angles)


def format_targets(dataset: Any, targets: Targets, sample_count: int, size: np.ndarray) -> dict[str, np.ndarray]:
    """The labels of a batch as stock's `collate_fn` returns them. `size` is a sample's width and height."""
    if dataset.use_obb:
        boxes = targets.get_oriented_boxes() / (*size, *size, 1)
    else:
        first, last = np.split(targets.polygons.get_bounds() / np.tile(size, 2), 2, axis=1)
        boxes = np.hstack([(first + last) / 2, last - first])
    arrays = {"batch_idx": targets.samples, "cls": targets.classes[:, None], "bboxes": boxes}
    if dataset.use_keypoints:
        arrays["keypoints"] = targets.keypoints / (*size, 1)
    arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
    return (
        arrays | _format_masks(dataset.transforms[-1], targets, sample_count, size) if dataset.use_segments else arrays
    )


def _format_masks(formatter: Any, targets: Targets, sample_count: int, size: np.ndarray) -> dict[str, np.ndarray]:
    polygons, starts = targets.polygons.split(), np.searchsorted(targets.samples, np.arange(sample_count + 1))
    groups = [polygons[start:end] for start, end in pairwise(starts)]
    masks = np.stack([rasterize_polygons(group, size, formatter.mask_ratio) for group in groups])
    classes = np.concatenate([[0], targets.classes], dtype=np.float32)[(starts[:-1, None, None] + masks) * (masks > 0)]
    if not formatter.mask_overlap:
        separate = [rasterize_polygons([polygon], size, formatter.mask_ratio) for polygon in polygons]
        masks = np.array(separate, np.uint8).reshape(-1, *masks.shape[1:])
    return {"masks": masks, "sem_masks": classes}


class DatasetRenderer(PooledRenderer):
    def __init__(
        self, dataset: Any, annotations: AnnotationIndex, device: torch.device, shared_pools: dict | None = None
    ) -> None:
        self.labels = build_label_table(dataset, annotations)
        super().__init__(dataset, self.labels.image_sizes, dataset.channels, device, shared_pools)

    def decode_image(self, index: int) -> np.ndarray:
        dataset, size = self.dataset, tuple(self.labels.image_sizes[index].tolist())
        is_file = not (dataset.tile or dataset.cache)
        if not is_file or (image := decode_reduced_jpeg(dataset.labels[index], size, dataset.cv2_flag)) is None:
            # A copy without `augment` keeps no buffer of images, and shares no state with other threads.
            reader = copy(dataset)
            reader.augment = False
            image = reader.load_image(index)[0]
        if image.shape[1::-1] != size:
            image = cv2.resize(image, size).reshape(*size[::-1], -1)
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if dataset.channels == 3 else image

    def prepare_batches(
        self, plan: Plan, batches: list[np.ndarray], rng: np.random.Generator
    ) -> Iterator[PendingBatch]:
        dataset, augmentation = self.dataset, read_augmentation(self.dataset)
        partner_images = np.arange(0 if self.window_size else len(dataset))
        for positions in batches:
            images = plan.images[positions]
            if self.window_size:  # as under stock's `cache=False`, partners are images that were decoded recently
                partner_images = np.concatenate([partner_images[-self.window_size :], images])
            size = dataset.batch_shapes[dataset.batch[images[0]]][::-1] if dataset.rect else np.full(2, dataset.imgsz)
            orders = {index: order for index, position in enumerate(positions) if (order := plan.order(position))}
            sampler = LayoutSampler(self.labels, augmentation, size, rng)
            composition = compose_batch(sampler, images, orders, partner_images, use_mosaic=not len(plan.ends))
            self.pool.prefetch(composition.get_images(), self.executor)
            targets, load = composition.targets, partial(self.render, composition, images)
            objects = np.where(targets.get_visibility() > MIN_SCORED_VISIBILITY, targets.objects, -1)
            yield PendingBatch(load, objects, composition.get_whole_images(), composition)

    def render(self, composition: Composition, images: np.ndarray) -> dict[str, Any]:
        """A batch as stock's `collate_fn` returns it, but on the device. `images` are the planned ones."""
        size, entries = composition.output_size, [self.dataset.labels[image] for image in images]
        ratios = self.labels.image_sizes[images, ::-1] / [entry["shape"] for entry in entries]
        arrays = format_targets(self.dataset, composition.targets, len(images), size)
        return {name: to_device(array, self.device) for name, array in arrays.items()} | {
            "img": render_batch(self.pool, composition),
            "im_file": tuple(entry["im_file"] for entry in entries),
            "ori_shape": tuple(entry["shape"] for entry in entries),
            "ratio_pad": tuple(map(tuple, ratios.tolist())),
            "resized_shape": (tuple(size[::-1].tolist()),) * len(images),
        }
