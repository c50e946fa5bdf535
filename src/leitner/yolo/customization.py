"""Detection of user code inside stock's objects. A speed-up that would bypass such code is turned off."""

import inspect
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import ultralytics
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler, SequentialSampler
from ultralytics.data import YOLODataset
from ultralytics.data.build import InfiniteDataLoader
from ultralytics.nn.tasks import BaseModel
from ultralytics.utils.loss import v8ClassificationLoss

from leitner.engine.static_loss import get_head_criteria, has_static_equivalent

LIBRARY_DIRECTORIES = tuple(
    f"{directory}{os.sep}" for directory in (*ultralytics.__path__, *torch.__path__, Path(__file__).parents[1])
)
SAMPLE_METHODS = (
    "__getitem__",
    "__getitems__",
    "__len__",
    "get_image_and_label",
    "load_image",
    "update_labels_info",
    "collate_fn",
)


def is_user_code(function: Any) -> bool:
    """Whether `function`, or a function that it wraps, is defined outside Ultralytics, PyTorch and Leitner."""
    layers = (function, inspect.unwrap(function))
    return not all(
        hasattr(layer, "__code__") and layer.__code__.co_filename.startswith(LIBRARY_DIRECTORIES) for layer in layers
    )


def find_override(owner: Any, names: Iterable[str] | None = None) -> str | None:
    """The first method among `names`, or else among all, that a user has overridden or patched on `owner`."""
    if names is None:
        classes = [base for base in type(owner).__mro__ if base not in {object, torch.nn.Module}]
        members = [member for holder in (owner, *classes) for member in vars(holder).items()]
        names = [name for name, value in members if inspect.isroutine(value) and not name.startswith("__annotate")]
    for name in names:
        if callable(method := getattr(owner, name, None)) and is_user_code(method):
            return f"{type(owner).__name__}.{name}"
    return None


def find_loader_customization(loader: Any) -> str | None:
    """What makes `loader` choose or combine samples in a way of its own."""
    if type(loader) is not InfiniteDataLoader or find_override(loader, ("__iter__", "__len__")):
        return f"the loader {type(loader).__name__}"
    sampler, batch_sampler = loader.sampler, loader.batch_sampler.sampler
    if type(batch_sampler) is not BatchSampler:
        return f"the batch sampler {type(batch_sampler).__name__}"
    is_stock_sampler = type(sampler) in {RandomSampler, DistributedSampler} or (
        type(sampler) is SequentialSampler and getattr(loader.dataset, "rect", False)
    )
    if not is_stock_sampler or getattr(sampler, "replacement", False):
        return f"the sampler {type(sampler).__name__}"
    return None if loader.collate_fn == loader.dataset.collate_fn else "the loader's collate_fn"


def find_dataset_customization(dataset: YOLODataset) -> str | None:
    """What makes `dataset` produce samples in a way of its own, apart from its transforms."""
    return find_override(dataset, SAMPLE_METHODS)


def find_loss_customization(model: Any) -> str | None:
    """What makes the loss of `model` differ from those that have a static equivalent."""
    methods = ("forward", "loss")
    if override := find_override(model, methods):
        return override
    if any(getattr(type(model), name, None) is not getattr(BaseModel, name) for name in methods):
        return f"the model {type(model).__name__}"
    if model._forward_hooks or model._forward_pre_hooks:
        return "a hook on the model"
    if type(model.criterion) is v8ClassificationLoss:
        return find_override(model.criterion)
    if not has_static_equivalent(model.criterion):
        return f"the criterion {type(model.criterion).__name__}"
    heads = get_head_criteria(model.criterion)
    for head in heads:
        if type(head.bce) is not torch.nn.BCEWithLogitsLoss or head.bce.pos_weight is not None:
            return "the criterion's class loss"
    modules = [part for head in heads for part in vars(head).values() if isinstance(part, torch.nn.Module)]
    return next(filter(None, map(find_override, [model.criterion, *heads, *modules])), None)


def has_module_hooks(model: torch.nn.Module) -> bool:
    """Python hooks would not run during the replay of a CUDA graph."""
    module_hooks = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return any(getattr(module, name) for module in model.modules() for name in module_hooks) or any(
        weight._backward_hooks or weight._post_accumulate_grad_hooks for weight in model.parameters()
    )
