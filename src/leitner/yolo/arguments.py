"""Reading and checking `yolo train`'s arguments."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ultralytics.cfg import (
    TASK2MODEL,
    TASKS,
    get_cfg,
    merge_equals_args,
    parse_key_value_pair,
)
from ultralytics.utils import DEFAULT_CFG_DICT, LOGGER, YAML, remove_colorstr
from ultralytics.utils.checks import check_yaml

from leitner.engine.internals import rename_deprecated_arguments
from leitner.settings import OWN_NAMES, is_own
from leitner.utils.errors import LeitnerError, unknown

STOCK_NAMES = frozenset({*DEFAULT_CFG_DICT, "augmentations", "save_dir"})
BARE_FLAGS = {"half", "end2end", "nms", *(key for key, value in DEFAULT_CFG_DICT.items() if isinstance(value, bool))}
OPTIMIZERS = ("auto", "Adam", "Adamax", "AdamW", "NAdam", "RAdam", "RMSprop", "SGD", "MuSGD")


@contextmanager
def wrap_errors(cause: object, *errors: type[Exception]) -> Iterator[None]:
    """Ultralytics reports bad input through many kinds of exception."""
    try:
        yield
    except errors as error:
        # Its outer message may only say that loading failed; the reason is in the innermost.
        reason: BaseException = error
        while reason.__cause__ and not isinstance(reason, LeitnerError):
            reason = reason.__cause__
        raise LeitnerError(f"{cause}: {remove_colorstr(str(reason)).strip()}") from error


def parse(words: Iterable[str]) -> dict[str, Any]:
    """All the forms that `yolo` accepts: `key=value`, `key = value`, `--key=value`, a task, a bare flag."""
    arguments: dict[str, Any] = {}
    with wrap_errors("Bad arguments", SyntaxError, AssertionError, IndexError):
        for word in merge_equals_args(list(words)):
            word = word.removeprefix("--").removesuffix(",")
            if "=" in word:
                key, value = parse_key_value_pair(word)
                arguments[key] = value
            elif word in TASKS:
                arguments["task"] = word
            elif word in BARE_FLAGS:
                arguments[word] = True
            elif word in STOCK_NAMES or word in OWN_NAMES:
                raise LeitnerError(f"'{word}' needs a value: {word}=...")
            else:
                raise unknown("argument", word, {*STOCK_NAMES, *OWN_NAMES, *TASKS})
    return with_config_file(arguments)


def with_config_file(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Merge in `cfg=FILE`. Such files are mostly copies of the defaults, and those lines are not the user's choice."""
    rest = {key: value for key, value in arguments.items() if key != "cfg"}
    if not arguments.get("cfg"):
        return rest
    with wrap_errors(f"cfg={arguments['cfg']}", Exception):
        stored = YAML.load(check_yaml(arguments["cfg"]))
    changed = {key: value for key, value in stored.items() if value != DEFAULT_CFG_DICT.get(key, ...)}
    return {key: value for key, value in changed.items() if key not in {"cfg", "mode"}} | rest


def stock_part(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that are Ultralytics' own, checked."""
    stock = rename_deprecated_arguments({key: value for key, value in arguments.items() if not is_own(key)})
    for key in stock.keys() - STOCK_NAMES:
        raise unknown("argument", key, {*STOCK_NAMES, *OWN_NAMES})
    with wrap_errors("Bad argument", TypeError, ValueError):
        checked = get_cfg(overrides=stock)
    if str(checked.optimizer).lower() not in {name.lower() for name in OPTIMIZERS}:
        raise unknown("optimizer", checked.optimizer, OPTIMIZERS)
    if checked.task not in TASKS:
        raise unknown("task", checked.task, TASKS)
    return stock


def model_file(arguments: Mapping[str, Any]) -> str:
    """The model that `yolo` would train with these arguments."""
    resume = arguments.get("resume")
    if model := arguments.get("model") or (resume if isinstance(resume, str | Path) else None):
        return str(model)
    if resume:
        raise LeitnerError("Say which run to resume: leitner train resume model=RUN/weights/last.pt")
    model = TASK2MODEL[arguments.get("task", "detect")]
    LOGGER.warning(f"'model' argument is missing. Using default 'model={model}'.")
    return model
