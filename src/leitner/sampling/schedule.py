"""A ledger and a policy, joined: all that a training loop needs."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from leitner.detection.detections import Detections, as_array
from leitner.detection.history import PredictionHistory
from leitner.detection.matching import detection_change, found_with, precision_recall
from leitner.plan import Plan
from leitner.policies import DEFAULT_POLICY, make_policy
from leitner.policies.base import TIERS, Run
from leitner.policies.rde import Rde
from leitner.sampling.sampler import PlanSampler, shard
from leitner.sampling.score_exchange import ScoreExchange
from leitner.sampling.state import pack_state, unpack_state
from leitner.sampling.statistics import AnnotationIndex, SampleStatistics
from leitner.utils.distributed import process_group
from leitner.utils.errors import LeitnerError

# Keys of the stored format. They do not change with the fields of `Run` and `Plan`.
STORED_RUN_KEYS = ("epochs", "warmup", "batch", "share", "packed_epochs", "packed_share", "least_scale", "most_scale")
STORED_PLAN_KEYS = ("images", "ends", "objects", "zooms", "backgrounds")


def whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise LeitnerError(f"{name}={value} must be a whole number, at least {least}.")
    return int(value)


class Schedule:
    """Decides which of `size` images each epoch trains on. Epochs count from 0.

    `options` are the policy's: `Schedule(n, epochs=100, policy="afss", easy=0.9)`.
    Under `torch.distributed`, every rank makes the same calls on a schedule of its own, and they stay equal.
    """

    def __init__(
        self,
        size: int,
        epochs: int,
        policy: str = DEFAULT_POLICY,
        seed: int = 0,
        *,
        warmup_epochs: float = 3,
        annotations: AnnotationIndex | None = None,
        **options: Any,
    ) -> None:
        self.policy = make_policy(policy, options)
        self.run = Run(whole_number("epochs", epochs, 1), math.ceil(warmup_epochs))
        self.seed = whole_number("seed", seed, 0)
        self.ledger = SampleStatistics(whole_number("size", size, 0), annotations)
        self.history = PredictionHistory()
        self.score_exchange = ScoreExchange(self.ledger, self.history)
        self.keypoint_sigmas: np.ndarray | None = None
        self.epoch = -1
        self.current = Plan(np.arange(size))

    def plan(self, epoch: int) -> np.ndarray:
        """The epoch's indices, which now count as used. Asking again for the same epoch changes nothing."""
        if whole_number("epoch", epoch, 0) != self.epoch:
            self._meet_to_plan(epoch)
            self.current = self.policy.plan(self.ledger, epoch, self.run, np.random.default_rng([self.seed, epoch]))
            self.ledger.visit(self.current.images, epoch)
            self.epoch = epoch
        return self.current.images.copy()

    def _meet_to_plan(self, epoch: int) -> None:
        """Take in the last scores, until every rank has come this far. Unlike schedules would train on parts."""
        facts = {"size": len(self.ledger), "policy": self.policy.name, "seed": self.seed, "epoch": (self.epoch, epoch)}
        everyones: list[Any] = [None]
        while None in everyones:
            everyones = self.score_exchange.exchange(max(self.epoch, 0), facts)
        for name in facts:
            if len(set(values := [theirs[name] for theirs in everyones])) > 1:
                raise LeitnerError(
                    f"The ranks' schedules differ in {name}: {values}. "
                    "Give every rank the same arguments, and load a checkpoint's state on all of them."
                )

    def sampler(self, rank: int | None = None, world_size: int | None = None) -> PlanSampler:
        """A sampler that follows the latest plan, sharded over the ranks of `torch.distributed` if there are any."""
        return PlanSampler(self, rank, world_size)

    def due(self, epoch: int) -> np.ndarray:
        """This rank's indices to score once `epoch` has been trained; often none. All ranks get as many.

        The call to `observe` or `record` that completes them exchanges the scores with the other ranks.
        """
        images = self.due_on_all_ranks(epoch)
        own = images[shard(len(images), *process_group())]
        self.score_exchange.expect(own)
        return own

    def due_on_all_ranks(self, epoch: int) -> np.ndarray:
        return self.policy.due(self.ledger, epoch, self.run)

    def gather(self, epoch: int | None = None) -> None:
        """Exchange scores with the other ranks now, and not at the next plan. All of them must call this."""
        self.score_exchange.exchange(max(self.epoch, 0) if epoch is None else epoch, None)

    def observe(self, indices: Any, predictions: Sequence[Mapping], targets: Sequence[Mapping] | None = None) -> None:
        """Score images from torchvision-style dicts. RDE alone can do without targets."""
        images = self._images(indices)
        if targets is None and not isinstance(self.policy, Rde):
            raise LeitnerError(f"policy={self.policy.name} needs targets to score predictions against.")
        for name, given in (("predictions", predictions), ("targets", targets)):
            if given is not None and len(given) != len(images):
                raise LeitnerError(f"Got {len(images)} indices but {len(given)} {name}.")
        found = [Detections.from_dict(prediction) for prediction in predictions]
        labelled = found if targets is None else [Detections.from_dict(target) for target in targets]
        objects = self._objects_of(images, None if targets is None else labelled)
        for scene in zip(images.tolist(), found, labelled, objects, strict=True):
            self.judge(*scene)
        if self.score_exchange.completed_by(images):
            self.gather()

    def _objects_of(self, images: np.ndarray, targets: list[Detections] | None) -> list[np.ndarray | None]:
        """Where each image's targets stand in the annotations, if there is one."""
        if self.ledger.annotations is None or targets is None:
            return [None] * len(images)
        counts = self.ledger.counts[images]
        for image, count, target in zip(images, counts, targets, strict=True):
            if len(target) != count:
                raise LeitnerError(
                    f"Image {image} has {count} objects, but was scored against {len(target)}. "
                    "Score images without the augmentations that add or drop objects."
                )
        starts = self.ledger.annotations.starts[images]
        return [np.arange(start, start + count) for start, count in zip(starts, counts, strict=True)]

    def judge(
        self, image: int, predictions: Detections, targets: Detections, objects: np.ndarray | None = None
    ) -> np.ndarray:
        """Score one image, and its targets as `objects` of the annotations. Returns the score that found each, or 0."""
        policy, ledger = self.policy, self.ledger
        if isinstance(policy, Rde):
            sure = predictions.confident(policy.change_conf)
            current = Detections(*(part[: policy.max_boxes] for part in (sure.boxes, sure.labels, sure.scores)))
            previous = self.history.swap(image, current)
            if not np.isnan(ledger.precision[image]):  # the first predictions have nothing to differ from
                ledger.change[image] += detection_change(current, previous, policy.iou, policy.count_vanished)
        predictions = predictions.confident(policy.conf)
        found = found_with(predictions, targets, policy.iou, self.keypoint_sigmas)
        scores = precision_recall(found, len(predictions))
        ledger.precision[image], ledger.recall[image] = scores
        ledger.difficulty[image] = 1 - min(scores)
        found = np.nan_to_num(found)
        self.score_exchange.scored[image] = True
        if objects is not None:
            self.score_exchange.sightings.append((objects, found))
        return found

    def record(self, indices: Any, precision: Any, recall: Any, difficulty: Any = None) -> None:
        """Store your own measures. `difficulty` orders images for the policies that rank them by loss."""
        images = self._images(indices)
        precision, recall = (
            self._measure(*given, len(images)) for given in (("precision", precision), ("recall", recall))
        )
        sufficiency = np.minimum(precision, recall)
        if not ((sufficiency >= 0) & (np.maximum(precision, recall) <= 1)).all():
            raise LeitnerError("Precision and recall must be numbers from 0 to 1.")
        ledger = self.ledger
        ranking = 1 - sufficiency if difficulty is None else self._measure("difficulty", difficulty, len(images))
        if isinstance(self.policy, Rde):  # with no boxes to compare, the change in the measures stands in
            moved = np.abs(precision - ledger.precision[images]) + np.abs(recall - ledger.recall[images])
            ledger.change[images] += np.nan_to_num(moved)
        ledger.precision[images], ledger.recall[images], ledger.difficulty[images] = precision, recall, ranking
        self.score_exchange.scored[images] = True
        if self.score_exchange.completed_by(images):
            self.gather()

    def tier_sizes(self) -> dict[str, int]:
        return dict(zip(TIERS, np.bincount(self.policy.tiers(self.ledger), minlength=3).tolist(), strict=True))

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of plain values, which `torch.load` opens with `weights_only=True`. One rank may ask alone."""
        settings = {
            "policy": self.policy.name,
            "options": self.policy.options(),
            "run": {key: getattr(self.run, key) for key in STORED_RUN_KEYS},
            "seed": self.seed,
            "epoch": self.epoch,
        }
        plan = {f"plan_{key}": getattr(self.current, key) for key in STORED_PLAN_KEYS}
        history = copy(self.history).state()  # which settles it, and the pool has yet to send what is fresh
        return pack_state(settings, self.ledger.state() | history | plan)

    def load_state_dict(self, state: Mapping[str, Any], sources: np.ndarray | None = None) -> None:
        """Continue from `state`, with its policy, options and seed.

        If the data has changed, `sources` gives each image's index at that time, or -1 for a new one.
        """
        settings, arrays = unpack_state(state)
        stored, size = len(arrays["last"]), len(self.ledger)
        if sources is None and stored != size:
            raise LeitnerError(f"The stored schedule is for {stored} images, but this one has {size}.")
        sources = np.arange(size) if sources is None else sources
        self.policy = make_policy(settings["policy"], settings["options"])
        self.run, self.seed = replace(self.run, **settings["run"] | {"epochs": self.run.epochs}), settings["seed"]
        self.ledger.restore(arrays, sources)
        self.history.restore(arrays, sources)
        self.score_exchange.clear()
        if np.array_equal(sources, np.arange(stored)):
            self.epoch = settings["epoch"]
            self.current = Plan(*(arrays[f"plan_{key}"] for key in STORED_PLAN_KEYS))
        else:
            self.epoch, self.current = -1, Plan(np.arange(size))

    def _images(self, indices: Any) -> np.ndarray:
        images = as_array(indices).reshape(-1)
        if len(images) and (images.dtype.kind not in "iu" or images.min() < 0 or images.max() >= len(self.ledger)):
            raise LeitnerError(f"Indices must be whole numbers from 0 to {len(self.ledger) - 1}.")
        return images.astype(np.int64)

    @staticmethod
    def _measure(name: str, values: Any, count: int) -> np.ndarray:
        array = as_array(values).astype(np.float32)
        if array.shape not in {(), (count,)}:
            raise LeitnerError(f"Got {count} indices, but {name} has shape {array.shape}.")
        return array
