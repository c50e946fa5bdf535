"""The default policy: it weights each labelled object by its score and staleness, and packs crops of them."""

import math
from dataclasses import dataclass

import numpy as np

from leitner.options import number
from leitner.plan import Plan
from leitner.policies.base import EASY, NOTHING, Policy, Run, every_image_periodically
from leitner.policies.weights import draw_systematically, get_object_weights, get_rank_weights, get_staleness
from leitner.sampling.crops import BACKGROUND_AREA, crop_areas, cut_into_canvases
from leitner.sampling.locality import create_window_sorter
from leitner.sampling.statistics import AnnotationIndex, SampleStatistics

WHOLE_IMAGE_FRACTION = 0.25  # of the samples while packing; with fewer, the model expects more objects than images have
BACKGROUND_PROBABILITY = 0.3  # share of canvases
EASY_LEFT_OUT = 0.6
WHOLE_EPOCH_FRACTION = 0.2  # of the epochs, at the end, that have no packed samples
CHANGED_FRACTION = 0.8  # of the samples, for the images that an update has marked as changed
SCORING_INTERVAL = 10  # epochs, where training gives no signal


def emphasize_changes(weights: np.ndarray, is_changed: np.ndarray) -> np.ndarray:
    """Give the changed items `CHANGED_FRACTION` of the total weight, if there are any."""
    if is_changed.all() or not is_changed.any():
        return weights
    changed_total, other_total = weights[is_changed].sum(), weights[~is_changed].sum()
    fraction = max(CHANGED_FRACTION, is_changed.mean())
    return weights * np.where(is_changed, fraction / changed_total, (1 - fraction) / other_total)


@dataclass(frozen=True)
class Auto(Policy):
    name = "auto"
    budget_option = "budget"

    budget: float | None = number(None, 0, 10, above=True)
    pack: bool = True
    need: bool = True
    lr_multiplier: float = number(1.0, 0, 100, above=True)

    def _get_epoch_fraction(self, ledger: SampleStatistics, run: Run) -> float:
        if self.budget is not None:
            return self.budget
        if run.share is None:  # another trainer makes no more of a sample, so only what is learned can be left out
            return 1 - EASY_LEFT_OUT * float(np.mean(self.tiers(ledger) == EASY))
        return run.share

    def plan(self, ledger: SampleStatistics, epoch: int, run: Run, rng: np.random.Generator) -> Plan:
        count = self._get_sample_count(self._get_epoch_fraction(ledger, run) * len(ledger), epoch, run.batch)
        weights = get_rank_weights(np.minimum(ledger.precision, ledger.recall)) if self.need else 1
        images = draw_systematically(
            emphasize_changes(weights * get_staleness(ledger.last, epoch), ledger.is_changed), count, rng
        )
        annotations = ledger.annotations
        if not (self.pack and epoch < run.packed_epochs and annotations and len(annotations.labels)):
            return Plan(images)
        # Images without labels never reach a canvas through an object, so they keep their share of the samples.
        whole = max(WHOLE_IMAGE_FRACTION, float((ledger.counts == 0).mean()) / 2)
        packed = rng.random(count) < run.packed_share * (1 - whole)
        return self._pack(images, packed, ledger, annotations, epoch, run, rng) if packed.any() else Plan(images)

    @staticmethod
    def _get_sample_count(mean_count: float, epoch: int, batch: int) -> int:
        """Whole batches where there are any, rounded up in some epochs and down in others so that the total holds."""
        unit = batch if mean_count >= batch else 1
        return max(round(mean_count * (epoch + 1) / unit) - round(mean_count * epoch / unit), 1) * unit

    def _pack(
        self,
        images: np.ndarray,
        packed: np.ndarray,
        ledger: SampleStatistics,
        annotations: AnnotationIndex,
        epoch: int,
        run: Run,
        rng: np.random.Generator,
    ) -> Plan:
        """Turn the samples marked in `packed` into canvases."""
        canvases = int(packed.sum())
        sampling_weights = get_staleness(ledger.last_seen, epoch) * (
            get_object_weights(ledger, annotations) if self.need else 1
        )
        sampling_weights = emphasize_changes(sampling_weights, ledger.is_changed.repeat(annotations.counts))
        mean_area = np.average(
            crop_areas(annotations.sizes, (run.least_scale + run.most_scale) / 2), weights=sampling_weights
        )
        total_area = canvases * (1 - BACKGROUND_PROBABILITY * BACKGROUND_AREA)
        objects = draw_systematically(sampling_weights, math.ceil(total_area / mean_area), rng).astype(np.int32)
        owners, sort_by_window = annotations.owners(), create_window_sorter(len(ledger), run.window_size, rng)
        images, objects = images[sort_by_window(images)], objects[sort_by_window(owners[objects])]
        zooms = rng.random(len(objects), np.float32)
        areas = crop_areas(annotations.sizes[objects], run.least_scale + zooms * (run.most_scale - run.least_scale))

        object_counts = np.zeros(len(images), np.int64)
        object_counts[packed] = np.diff(cut_into_canvases(areas, canvases), prepend=0)
        ends = np.cumsum(object_counts)
        images[object_counts > 0] = owners[objects[(ends - object_counts)[object_counts > 0]]]

        # Background comes above all from images in which the model sees things that are not there.
        hard_negative_weights = get_rank_weights(ledger.precision) ** 2 * np.where(ledger.counts, 1, 3)
        backgrounds = draw_systematically(hard_negative_weights, len(images), rng)
        backgrounds = np.where(
            rng.random(len(images)) < BACKGROUND_PROBABILITY, backgrounds[sort_by_window(backgrounds)], -1
        )
        return Plan(images, ends, objects, zooms.astype(np.float16), backgrounds.astype(np.int32))

    def due(self, ledger: SampleStatistics, epoch: int, run: Run) -> np.ndarray:
        if run.share is not None or not self.need:  # our own trainer reads the scores from its loss
            return NOTHING
        return every_image_periodically(ledger, epoch, run, SCORING_INTERVAL, run.warmup)
