"""Reads from a stock trainer what the choice of a recipe depends on, and applies the recipe to that trainer."""

from typing import Any

import torch
from ultralytics.nn.modules import RTDETRDecoder
from ultralytics.optim import MuSGD
from ultralytics.utils.torch_utils import unwrap_model

from leitner.engine.internals import setup_scheduler
from leitner.optim.averaging import hold_learning_rate, use_long_average
from leitner.optim.muon import BlockMuon, find_hidden_convolutions, find_hidden_linear_weights
from leitner.policies.auto import WHOLE_EPOCH_FRACTION
from leitner.sampling.statistics import AnnotationIndex
from leitner.yolo.customization import find_override, is_user_code
from leitner.yolo.training.recipe import Recipe, StockPlan

ADAMW_BETA1 = 0.9  # that of stock's `optimizer=auto`
MUSGD_HEAD_LR_FACTOR = 3  # stock's, for the class branch


def _find_decoders(model: torch.nn.Module) -> list[RTDETRDecoder]:
    return [layer for layer in model.modules() if isinstance(layer, RTDETRDecoder)]


def _find_hidden_weights(trainer: Any) -> dict[torch.Tensor, bool]:
    """The weights that BlockMuon updates, and for each whether it is pretrained."""
    model = unwrap_model(trainer.model)
    model = getattr(model, "student_model", model)
    weights = find_hidden_convolutions(model)
    for head in _find_decoders(model):
        is_pretrained = any(find_hidden_convolutions(head).values())
        weights |= dict.fromkeys(find_hidden_linear_weights(head.get_submodule("decoder")), is_pretrained)
    return weights


def _has_default_schedule(trainer: Any) -> bool:
    is_stock = getattr(trainer.scheduler, "lr_lambdas", [None])[0] is trainer.lf and not is_user_code(trainer.lf)
    return is_stock and not trainer.args.cos_lr


def read_stock_plan(
    trainer: Any, explicit: frozenset[str], annotations: AnnotationIndex, default_optimizer: Any
) -> StockPlan:
    """`default_optimizer` is the one that `optimizer=auto` built, or None."""
    args, optimizer = trainer.args, trainer.optimizer
    head_factor = MUSGD_HEAD_LR_FACTOR if type(optimizer) is MuSGD else 1
    is_default = (
        optimizer is default_optimizer
        and {group.get("initial_lr") for group in optimizer.param_groups} == {args.lr0, args.lr0 * head_factor}
        and args.quantize != 8
        and not find_override(trainer, ("build_optimizer", setup_scheduler.name))
    )
    return StockPlan(
        args,
        explicit,
        annotations,
        _find_hidden_weights(trainer),
        trainer.batch_size,
        trainer.accumulate,
        has_default_adamw=is_default and type(optimizer) is torch.optim.AdamW,
        has_default_musgd=is_default and type(optimizer) is MuSGD,
        has_decoder=bool(_find_decoders(trainer.model)),
        has_default_schedule=_has_default_schedule(trainer),
        validation_count=len(trainer.test_loader.dataset),
    )


def _replace_musgd(trainer: Any) -> None:
    """Build stock's AdamW, of which BlockMuon is a hook."""
    trainer.args.optimizer = "AdamW"
    trainer.optimizer = trainer.build_optimizer(trainer.model, trainer.args.optimizer, trainer.args.lr0, ADAMW_BETA1)
    setup_scheduler(trainer)
    trainer.scheduler.last_epoch = trainer.start_epoch - 1


def apply_arguments(trainer: Any, recipe: Recipe) -> None:
    """For a new run. The arguments go into the checkpoint, so a resume, also by stock, sets up the same optimizer."""
    args = trainer.args
    if recipe.lr_multipliers and type(trainer.optimizer) is MuSGD:
        _replace_musgd(trainer)
    lr_ratio = recipe.arguments["lr0"] / args.lr0 if "lr0" in recipe.arguments else 1
    vars(args).update(recipe.arguments)
    trainer.accumulate = min(trainer.accumulate, max(round(args.nbs / trainer.batch_size), 1))
    if "lr0" in recipe.arguments:
        trainer.scheduler.base_lrs = [rate * lr_ratio for rate in trainer.scheduler.base_lrs]
        for group in trainer.optimizer.param_groups:
            group["lr"] = group["initial_lr"] = group["initial_lr"] * lr_ratio
            if "weight_decay" in recipe.arguments and group["param_group"] == "weight":
                group["weight_decay"] = args.weight_decay


def install_hooks(trainer: Any, recipe: Recipe) -> BlockMuon | None:
    """Set up what no argument expresses, in a new or a resumed run: the schedule, the average and BlockMuon."""
    if recipe.holds_lr and _has_default_schedule(trainer):
        hold_learning_rate(trainer, WHOLE_EPOCH_FRACTION)
    if recipe.holds_lr and not is_user_code(getattr(trainer.ema, "decay", None)):
        use_long_average(trainer.ema)
    if not recipe.lr_multipliers:
        return None
    muon = BlockMuon(list(_find_hidden_weights(trainer)), recipe.lr_multipliers)
    trainer.optimizer.register_step_pre_hook(muon)
    return muon
