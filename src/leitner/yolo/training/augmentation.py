"""Reads the augmentation parameters from a dataset's transforms, so that changes by callbacks are obeyed too."""

from typing import Any

from ultralytics.data import augment

from leitner.data.augmentation import Augmentation
from leitner.yolo.customization import find_override

STOCK_GEOMETRIC_TRANSFORMS = (
    [augment.Mosaic, augment.CopyPaste, augment.RandomPerspective],
    [augment.Mosaic, augment.RandomPerspective, augment.CopyPaste],
)
STOCK_TRANSFORMS = [
    augment.Compose,
    augment.MixUp,
    augment.CutMix,
    augment.Albumentations,
    augment.RandomHSV,
    augment.RandomFlip,
    augment.RandomFlip,
    augment.Format,
]
# What stock adds without being asked where the package is installed. The renderer leaves these out.
DEFAULT_ALBUMENTATIONS = [("Blur", 0.01), ("MedianBlur", 0.01), ("ToGray", 0.01), ("CLAHE", 0.01)]


def _get_types(transforms: Any) -> list[type]:
    return list(map(type, transforms.transforms)) if type(transforms) is augment.Compose else []


def find_transform_customization(dataset: Any) -> str | None:
    """What the transforms of `dataset` do that the renderer does not."""
    transforms = dataset.transforms
    if _get_types(transforms) != STOCK_TRANSFORMS or _get_types(transforms[0]) not in STOCK_GEOMETRIC_TRANSFORMS:
        return "the dataset's own list of transforms"
    if override := next(filter(None, map(find_override, [transforms, *transforms, *transforms[0]])), None):
        return override
    pipeline = transforms[3].transform
    active = [(type(step).__name__, step.p) for step in getattr(pipeline, "transforms", ()) if step.p]
    if pipeline is not None and active != DEFAULT_ALBUMENTATIONS:
        return "the Albumentations pipeline"
    return None if transforms[0][0].n == 4 else f"a mosaic of {transforms[0][0].n} images"


def read_augmentation(dataset: Any) -> Augmentation:
    """`find_transform_customization(dataset)` must be None."""
    geometric, mixup, cutmix, _, hsv, vertical_flip, horizontal_flip, formatter = dataset.transforms
    by_type = {type(transform): transform for transform in geometric}
    affine, copy_paste = by_type[augment.RandomPerspective], by_type[augment.CopyPaste]
    scales = affine.scale if isinstance(affine.scale, tuple | list) else (1 - affine.scale, 1 + affine.scale)
    return Augmentation(
        mosaic=by_type[augment.Mosaic].p,
        min_scale=max(min(scales), 0.01),
        max_scale=max(scales),
        translate=affine.translate,
        degrees=affine.degrees,
        shear=affine.shear,
        perspective=affine.perspective,
        fliplr=horizontal_flip.p,
        flipud=vertical_flip.p,
        hsv_gains=(hsv.hgain, hsv.sgain, hsv.vgain),
        bgr=formatter.bgr,
        mixup=mixup.p,
        cutmix=cutmix.p,
        copy_paste=copy_paste.p,
        copy_paste_mode=copy_paste.mode,
        flipped_classes=() if horizontal_flip.flip_cls is None else tuple(horizontal_flip.flip_cls),
        flipped_keypoints=tuple(horizontal_flip.flip_idx or ()),
    )
