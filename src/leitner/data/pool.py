"""A least-recently-used cache of decoded images in one tensor, on any device."""

from collections.abc import Callable
from concurrent.futures import Executor, Future

import numpy as np
import torch

PADDING_VALUE = 114


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy without waiting for the work that is queued on a CUDA device."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def get_slot_shape(image_sizes: np.ndarray) -> tuple[int, int]:
    """The height and width that hold any image of `image_sizes` with a border of one pixel."""
    width, height = image_sizes.max(0).tolist()
    return height + 2, width + 2


class ImagePool:
    """Each slot holds one image at offset (1, 1), surrounded by `PADDING_VALUE`.

    Args:
        decode: Returns an image as uint8 (height, width, channels), at its size in `image_sizes`.
        capacity: The slot count. It grows only if a single batch shows more images.
    """

    def __init__(
        self,
        decode: Callable[[int], np.ndarray],
        image_sizes: np.ndarray,
        channels: int,
        capacity: int,
        device: torch.device,
    ) -> None:
        self.decode, self.image_sizes, self.channels, self.device = decode, image_sizes, channels, device
        self.pending: dict[int, Future[np.ndarray]] = {}
        self.resize(capacity)

    def resize(self, capacity: int) -> None:
        """Discard the contents, and allocate `capacity` slots."""
        self.capacity = min(capacity, len(self.image_sizes))
        self.pixels = torch.empty(0)  # frees the old allocation first
        # Bilinear sampling reads one row past a slot with weight 0, so the last slot is a spare.
        shape = self.channels, self.capacity + 1, *get_slot_shape(self.image_sizes)
        self.pixels = torch.empty(shape, dtype=torch.uint8, device=self.device)
        self.slot_by_image = np.full(len(self.image_sizes), -1, np.int32)
        self.image_by_slot = np.full(self.capacity, -1)
        self.last_use = np.zeros(self.capacity, np.int64)
        self.request_count = 0

    def prefetch(self, images: np.ndarray, executor: Executor) -> None:
        """Start decoding those of `images` that are not resident."""
        for image in images[self.slot_by_image[images] < 0].tolist():
            if image not in self.pending:
                self.pending[image] = executor.submit(self.decode, image)

    def load(self, images: np.ndarray) -> None:
        """Make the distinct `images` resident."""
        if len(images) > self.capacity:
            self.resize(2 * len(images))
        self.request_count += 1
        slots = self.slot_by_image[images]
        self.last_use[slots[slots >= 0]] = self.request_count
        if len(missing := images[slots < 0]):
            evicted_slots = np.argpartition(self.last_use, len(missing) - 1)[: len(missing)]
            for image, slot in zip(missing.tolist(), evicted_slots.tolist(), strict=True):
                self._store(image, slot)

    def _store(self, image: int, slot: int) -> None:
        decoded = self.pending.pop(image).result() if image in self.pending else self.decode(image)
        source = to_device(decoded, self.device).permute(2, 0, 1)
        self.pixels[:, slot].fill_(PADDING_VALUE)[:, 1 : 1 + source.shape[1], 1 : 1 + source.shape[2]] = source
        if self.image_by_slot[slot] >= 0:
            self.slot_by_image[self.image_by_slot[slot]] = -1
        self.slot_by_image[image], self.image_by_slot[slot], self.last_use[slot] = slot, image, self.request_count

    def get_image(self, image: int) -> torch.Tensor:
        """A view (channels, height, width), valid until the next `load`."""
        self.load(np.array([image]))
        width, height = self.image_sizes[image].tolist()
        return self.pixels[:, self.slot_by_image[image], 1 : 1 + height, 1 : 1 + width]
