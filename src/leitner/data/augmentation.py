"""Augmentation parameters, under Ultralytics' names. The defaults disable everything but scaling."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Augmentation:
    mosaic: float = 0.0
    min_scale: float = 0.5
    max_scale: float = 1.5
    translate: float = 0.0
    degrees: float = 0.0
    shear: float = 0.0
    perspective: float = 0.0
    fliplr: float = 0.0
    flipud: float = 0.0
    hsv_gains: tuple[float, float, float] = (0.0, 0.0, 0.0)
    bgr: float = 0.0
    mixup: float = 0.0
    cutmix: float = 0.0
    copy_paste: float = 0.0
    copy_paste_mode: str = "flip"
    flipped_classes: tuple[int, ...] = ()  # class index after a horizontal flip, such as "left hand" for "right hand"
    flipped_keypoints: tuple[int, ...] = ()  # the dataset's `flip_idx`
