"""The training settings that `auto` fits to a run with fewer samples. It changes nothing that the user set."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from torch import Tensor

from leitner.optim.muon import ADAM_UPDATE_RMS
from leitner.policies.auto import WHOLE_EPOCH_FRACTION, Auto
from leitner.sampling.budget import CurveBudget
from leitner.sampling.crops import crop_areas
from leitner.sampling.statistics import AnnotationIndex

SAMPLES_PER_STEP = 16
LEARNING_RATE = 0.003  # of AdamW, and of BlockMuon for layers that are not pretrained
PRETRAINED_RELATIVE_STEP = 0.003  # the RMS of a pretrained layer's update, over that of its weights
MAX_LR_MULTIPLIER = 5
# Where the learning rate is held: that of AdamW, and the factor of BlockMuon's.
HELD_LEARNING_RATE, HELD_STEP_FACTOR = 0.006, 2 / 3
HELD_WARMUP_FRACTION = 1 / 30  # of the epochs, at most
MIN_VALIDATION_IMAGES = 50  # with fewer, the curve is too noisy to decide the budget
MIN_CURVE_FRACTION = 0.3  # of stock's samples, for a flat validation curve

# From pretrained weights, the sample efficiency by packing gain: the number of stock's samples that one of ours equals.
EFFICIENCY_PACKING_GAINS, EFFICIENCIES = (1, 4, 8), (1.55, 1.85, 2.85)
# Those hold at the second step ratio, where stock takes few steps. Otherwise, half of the advantage remains.
MIN_STEP_RATIO, FULL_STEP_RATIO, MIN_ADVANTAGE_FACTOR = 2, 4, 0.5
UNHELD_FACTOR = 1.25  # of the samples, with a learning rate that is not held
NEW_DECODER_FACTOR = 0.5  # for RT-DETR on a pretrained backbone; BlockMuon gains most on untrained layers
# From scratch, the fraction of stock's samples that gives its accuracy, and its factor for each gain that is ruled out.
PACKING_GAINS, SCRATCH_FRACTIONS = (1.5, 3.5), (0.35, 0.28)
WITHOUT_MUON, WITHOUT_PACKING, WITHOUT_MORE_STEPS = 1.5, 1.25, 1.4
# The gains were measured where stock plans few steps. With many, stock has most of them itself.
FEW_STEPS, MANY_STEPS, MANY_STEPS_FRACTION = 2500, 10_000, 0.6
# A very short run has little to leave out.
MIN_PASSES, MIN_BATCHES, SHORT_RUN_FRACTION = 3, 400, 0.7
MAX_STEPS_TO_FREEZE = 2000  # of stock's; in longer runs the early layers keep improving, and frozen ones fall behind
MAX_UNFROZEN_FRACTION = 0.32  # from scratch, with packing, when those layers are not frozen
# Classification keeps stock's AdamW and its rate, with which it learned faster than with BlockMuon.
CLASSIFICATION_FRACTION, CLASSIFICATION_SAMPLES_PER_STEP = 0.75, 32
# The stored keys of the fields of `Recipe` that format version 1 named differently.
STORED_KEYS = {
    "sample_fraction": "share",
    "lr_multipliers": "paces",
    "packing_obstacle": "no_packing",
    "freeze_early_layers": "settles",
}


@dataclass(frozen=True)
class Recipe:
    sample_fraction: float  # of stock's samples, at which its accuracy is expected
    arguments: dict[str, Any]  # replace stock's
    lr_multipliers: list[float]  # of BlockMuon, per hidden weight; empty if the optimizer is not ours to choose
    packing_obstacle: str  # empty if samples are packed
    freeze_early_layers: bool
    holds_lr: bool = False  # whether the learning rate is constant before a short decay, and the weight average long
    curve_budget: CurveBudget | None = None

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Recipe:
        names = {key: name for name, key in STORED_KEYS.items()}
        values = {names.get(key, key): value for key, value in stored.items()}
        budget = values.pop("curve_budget", None)
        return cls(**values, curve_budget=budget and CurveBudget(**budget))

    def to_dict(self) -> dict[str, Any]:
        return {STORED_KEYS.get(name, name): value for name, value in asdict(self).items()}

    def describe(self, budget: float | None) -> list[str]:
        work = f"{self.sample_fraction:.0%} of stock's samples"
        work += ", and more if the model still learns fast at half time" * (self.sample_fraction < 1)
        if self.curve_budget:
            work = f"{self.sample_fraction:.0%} of stock's samples, until the validation curve decides the budget"
        packing = "packing objects into samples, and finishing on whole images"
        settings = " ".join(f"{name}={value:g}" for name, value in self.arguments.items()) or "your settings"
        return [
            work if budget is None else f"budget={budget:g} of stock's samples",
            f"no packing, because of {self.packing_obstacle}" if self.packing_obstacle else packing,
            f"using {settings}" + ", with BlockMuon for the hidden convolutions" * bool(self.lr_multipliers),
            *["holding the learning rate until the last fifth, and averaging the weights"] * self.holds_lr,
        ]


@dataclass(frozen=True)
class StockPlan:
    """What stock has set up for this run. Its optimizer already ignores the arguments that stock ignores."""

    args: Any
    explicit: frozenset[str]  # the arguments that the user set
    annotations: AnnotationIndex
    hidden_weights: dict[Tensor, bool]  # those for BlockMuon, and whether each is pretrained
    batch_size: int
    accumulation: int  # batches per optimizer step
    has_default_adamw: bool  # whether `optimizer=auto` chose AdamW, and the user's code left it alone
    has_decoder: bool = False  # whether the head is RT-DETR's transformer
    has_default_schedule: bool = True  # whether the learning rate decays linearly, by stock's own scheduler
    has_default_musgd: bool = False  # as `has_default_adamw`, for the optimizer that stock takes in long runs
    validation_count: int = 0  # of images

    @property
    def step_count(self) -> int:
        return math.ceil(len(self.annotations.counts) / max(self.batch_size, self.args.nbs)) * self.args.epochs

    @property
    def may_step_more(self) -> bool:
        return self.has_default_adamw and "nbs" not in self.explicit

    @property
    def step_ratio(self) -> float:
        """The optimizer steps per sample that `auto` may take, over stock's."""
        return max(self.accumulation * min(self.batch_size / SAMPLES_PER_STEP, 1), 1) if self.may_step_more else 1

    @property
    def is_pretrained(self) -> bool:
        return any(self.hidden_weights.values())


def get_whole_image_epochs(epochs: int) -> int:
    return max(round(epochs * WHOLE_EPOCH_FRACTION), 1)


def get_packing_gain(annotations: AnnotationIndex) -> float:
    """The objects in a packed sample, per object in an image. It is low where objects are large or many."""
    return len(annotations.counts) / max(float(crop_areas(annotations.sizes, 1.0).sum()), 1e-9)


def _get_lr_multiplier(weight: Tensor, is_pretrained: bool) -> float:
    """Before a batch norm, only the size of an update relative to the weights counts."""
    update_rms = PRETRAINED_RELATIVE_STEP * weight.detach().square().mean().sqrt().item()
    return min(update_rms / (ADAM_UPDATE_RMS * LEARNING_RATE), MAX_LR_MULTIPLIER) if is_pretrained else 1


def _get_scratch_fraction(stock: StockPlan, is_packed: bool) -> float:
    gain = get_packing_gain(stock.annotations) if is_packed else 1
    fraction = float(np.interp(gain, PACKING_GAINS, SCRATCH_FRACTIONS))
    if is_packed and stock.step_count > MAX_STEPS_TO_FREEZE:
        fraction = min(fraction, MAX_UNFROZEN_FRACTION)
    fraction *= (1 if stock.has_default_adamw else WITHOUT_MUON) * (1 if is_packed else WITHOUT_PACKING)
    fraction *= float(np.interp(math.log2(stock.step_ratio), [0, 2], [WITHOUT_MORE_STEPS, 1]))
    fractions = [fraction, max(fraction, MANY_STEPS_FRACTION)]
    return float(np.interp(math.log(stock.step_count), np.log([FEW_STEPS, MANY_STEPS]), fractions))


def _get_pretrained_fraction(stock: StockPlan, holds_lr: bool) -> float:
    advantage = np.interp(get_packing_gain(stock.annotations), EFFICIENCY_PACKING_GAINS, EFFICIENCIES) - 1
    step_count_factor = np.interp(
        math.log(stock.step_count), np.log([FEW_STEPS, MANY_STEPS]), [1, MIN_ADVANTAGE_FACTOR]
    )
    advantage *= max(min(stock.step_ratio / FULL_STEP_RATIO, step_count_factor), MIN_ADVANTAGE_FACTOR)
    has_new_decoder = stock.has_decoder and not all(stock.hidden_weights.values())
    return float((1 if holds_lr else UNHELD_FACTOR) * (NEW_DECODER_FACTOR if has_new_decoder else 1) / (1 + advantage))


def _get_optimizer_arguments(stock: StockPlan, holds_lr: bool) -> dict[str, float]:
    args = stock.args
    learning_rate = HELD_LEARNING_RATE if holds_lr else LEARNING_RATE
    if stock.has_decoder:  # a transformer keeps stock's rate, scaled to the smaller step as stock scales it
        learning_rate = args.lr0 / math.sqrt(stock.step_ratio)
    # AdamW's decay is the rate times the coefficient in each step. This keeps it equal per sample.
    weight_decay = args.weight_decay * args.lr0 / (learning_rate * stock.step_ratio)
    nominal_batch = {"nbs": max(stock.batch_size, SAMPLES_PER_STEP)} if stock.may_step_more else {}
    arguments = {"lr0": learning_rate, **nominal_batch, "weight_decay": weight_decay}
    if holds_lr and "warmup_epochs" not in stock.explicit:
        arguments["warmup_epochs"] = min(args.warmup_epochs, math.ceil(HELD_WARMUP_FRACTION * args.epochs))
    return arguments


def _create_curve_budget(stock: StockPlan, min_fraction: float, parity_fraction: float) -> CurveBudget | None:
    if not stock.args.val or stock.args.time or stock.validation_count < MIN_VALIDATION_IMAGES:
        return None
    return CurveBudget(max(min_fraction, MIN_CURVE_FRACTION), parity_fraction)


def _choose_detection_recipe(stock: StockPlan, packing_obstacle: str, policy: Auto) -> Recipe:
    args, is_packed = stock.args, not packing_obstacle
    may_hold_lr = stock.is_pretrained and stock.has_default_schedule and not stock.has_decoder
    replaces_musgd = stock.has_default_musgd and may_hold_lr
    uses_muon = stock.has_default_adamw or replaces_musgd
    if not stock.is_pretrained:
        fraction = _get_scratch_fraction(stock, is_packed)
    elif is_packed and (stock.step_ratio >= MIN_STEP_RATIO or replaces_musgd):
        fraction = _get_pretrained_fraction(stock, may_hold_lr)
    else:  # no saving is known to keep the accuracy here
        fraction, uses_muon = 1, uses_muon and policy.budget is not None
    min_fraction = max(MIN_PASSES, MIN_BATCHES * stock.batch_size / len(stock.annotations.counts)) / args.epochs
    min_fraction = min(min_fraction, SHORT_RUN_FRACTION)
    fraction = min(max(fraction, min_fraction), 1)
    holds_lr = uses_muon and may_hold_lr
    budget = _create_curve_budget(stock, min_fraction, fraction) if holds_lr and policy.budget is None else None

    arguments, lr_multipliers = {}, []
    if uses_muon:
        arguments = _get_optimizer_arguments(stock, holds_lr)
        lr_ratio = LEARNING_RATE * (HELD_STEP_FACTOR if holds_lr else 1) / arguments["lr0"]
        lr_multipliers = [lr_ratio * _get_lr_multiplier(*item) for item in stock.hidden_weights.items()]
    if "close_mosaic" not in stock.explicit and (is_packed or fraction < 1):
        arguments["close_mosaic"] = get_whole_image_epochs(args.epochs)
    may_freeze = stock.step_count <= MAX_STEPS_TO_FREEZE and "freeze" not in stock.explicit and not args.compile
    may_freeze &= not (stock.is_pretrained or stock.has_decoder)
    return Recipe(fraction, arguments, lr_multipliers, packing_obstacle, may_freeze, holds_lr, budget)


def _choose_classification_recipe(stock: StockPlan) -> Recipe:
    """It leaves out samples only where it can take twice as many steps per sample as stock."""
    samples_per_step = max(stock.batch_size, CLASSIFICATION_SAMPLES_PER_STEP)
    is_shortened = stock.step_ratio > 1 and stock.accumulation * stock.batch_size >= 2 * samples_per_step
    fraction, arguments = (CLASSIFICATION_FRACTION, {"nbs": samples_per_step}) if is_shortened else (1, {})
    return Recipe(fraction, arguments, [], "task=classify", freeze_early_layers=False)


def choose_recipe(stock: StockPlan, packing_obstacle: str, policy: Auto) -> Recipe:
    if stock.args.task == "classify":
        recipe = _choose_classification_recipe(stock)
    else:
        recipe = _choose_detection_recipe(stock, packing_obstacle, policy)
    if policy.lr_multiplier != 1:
        recipe.arguments["lr0"] = recipe.arguments.get("lr0", stock.args.lr0) * policy.lr_multiplier
    return recipe
