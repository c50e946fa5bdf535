"""Carrying the class outputs of an earlier model over to a head with other classes."""

from collections.abc import Iterator
from typing import Any

import torch

from leitner.yolo.updating.changes import map_classes


def _get_class_layers(model: Any) -> Iterator[torch.nn.Conv2d]:
    head = model.model[-1]
    for name in ("cv3", "one2one_cv3"):
        yield from (branch[-1] for branch in getattr(head, name, None) or ())
    if semantic_branch := getattr(getattr(head, "proto", None), "semseg", None):
        yield semantic_branch[-1]


@torch.no_grad()
def copy_class_outputs(model: Any, earlier_model: Any, names: dict[int, str]) -> None:
    """Stock's `cls_remap` ignores letter case and numeric names, and may leave a new class an old class's weights."""
    class_map = torch.from_numpy(map_classes(names, earlier_model.names))
    kept, added = class_map >= 0, class_map < 0
    for layer, earlier in zip(_get_class_layers(model), _get_class_layers(earlier_model), strict=False):
        assert layer.bias is not None and earlier.bias is not None
        layer.weight[kept], layer.bias[kept] = (
            earlier.weight[class_map[kept]].float(),
            earlier.bias[class_map[kept]].float(),
        )
        layer.weight[added], layer.bias[added] = 0, earlier.bias.min().float()
