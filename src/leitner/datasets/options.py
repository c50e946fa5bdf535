"""The options of an import, and their validation."""

import os
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from leitner.datasets.naming import normalize_unicode
from leitner.utils.errors import LeitnerError, unknown

CHOICES = {
    "task": ("detect", "segment", "pose", "obb"),
    "difficult": ("keep", "drop"),
    "crowds": ("auto", "keep", "drop"),
    "exif": ("auto", "upright", "stored"),
    "size": ("auto", "image", "label"),
    "edits": ("auto", "keep", "discard"),
}


class Options(Struct, frozen=True):
    """`command.HELP` documents each field."""

    task: str | None = None
    format: str | None = None
    images: str | None = None
    labels: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    val: Annotated[float, Meta(gt=0, lt=1)] = 0.2
    seed: int = 0
    difficult: str = "keep"
    crowds: str = "auto"
    one_based: bool = False
    tile: Annotated[int, Meta(ge=0, le=2**30)] | None = None
    overlap: Annotated[int, Meta(ge=0, le=2**30)] | None = None
    exif: str = "auto"
    size: str = "auto"
    overwrite: bool = False
    edits: str = "auto"

    def __post_init__(self) -> None:
        for key, valid_values in CHOICES.items():
            if (value := getattr(self, key)) is not None and value not in valid_values:
                raise unknown(f"{key}= value", value, valid_values)
        if len(set(self.names)) < len(self.names):
            raise LeitnerError(f"names={','.join(self.names)} names a class twice.")


def parse_options(arguments: Mapping[str, Any]) -> Options:
    """Options from Python values or their command-line strings. None selects the default."""
    field_types = {field.name: field.type for field in msgspec.structs.fields(Options)}
    values = {}
    for key, value in arguments.items():
        if key not in field_types:
            raise unknown("option", key, [*field_types, "out"])
        if value is not None:
            try:
                values[key] = _convert_value(key, value, field_types[key])
            except (ValueError, TypeError, OverflowError) as error:
                raise LeitnerError(f"Cannot use {key}={value}: {error}.") from None
    return Options(**values)


def _convert_value(key: str, value: Any, field_type: Any) -> Any:
    if key == "images":
        return os.fsdecode(value)
    if key in ("labels", "names"):
        return _parse_list(value)
    if key == "val":
        value = float(value)
    return msgspec.convert(value.lower() if isinstance(value, str) else value, field_type, strict=False)


def _parse_list(value: str | Iterable[object]) -> tuple[str, ...]:
    if isinstance(value, str):
        value = [item for part in value.strip("[]").split(",") if (item := part.strip(" '\""))]
    elif isinstance(value, Mapping):  # such as `model.names`
        value = [value[class_id] for class_id in sorted(value)]
    return tuple(normalize_unicode(str(item)) for item in value)
