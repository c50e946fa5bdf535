"""Checkpoints that are complete whenever the process dies, and that carry Leitner's state."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from ultralytics.utils import LOGGER
from ultralytics.utils.patches import torch_load
from ultralytics.utils.torch_utils import strip_optimizer

from leitner.utils.attributes import override_attributes
from leitner.utils.errors import LeitnerError
from leitner.utils.files import atomic_write, write_text

# Inside the optimizer's entry: stock ignores it there, and strips it with the optimizer when the run ends.
STATE_KEY = "leitner"
TRAINING_PER_SAVING_TIME = 100
PackedStates = dict[str, dict[str, Any]]


def read_states(checkpoint_path: str | Path) -> PackedStates | None:
    """None for a checkpoint of stock's."""
    stored = (torch_load(checkpoint_path, map_location="cpu").get("optimizer") or {}).get(STATE_KEY)
    return stored and {
        name: state | {"contents": state["contents"].numpy().tobytes()} if "contents" in state else state
        for name, state in stored.items()
    }


def attach_states(optimizer: torch.optim.Optimizer, get_states: Callable[[], PackedStates]) -> None:
    """From now on, `optimizer.state_dict()` includes the states, as plain tensors."""

    def add_states(_: Any, optimizer_state: dict[str, Any]) -> None:
        optimizer_state[STATE_KEY] = {
            name: state | {"contents": torch.frombuffer(bytearray(state["contents"]), dtype=torch.uint8)}
            for name, state in get_states().items()
        }

    optimizer.register_state_dict_post_hook(add_states)


@contextmanager
def stage_checkpoints(trainer: Any) -> Iterator[None]:
    """Point the trainer's checkpoint paths at a staging directory, and then move what was written into position."""
    staging = trainer.wdir / ".partial"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    # best.pt goes first, so that last.pt never records a better fitness than best.pt has.
    destinations = {"best.pt": trainer.best, "last.pt": trainer.last}
    try:
        with override_attributes(trainer, wdir=staging, last=staging / "last.pt", best=staging / "best.pt"):
            yield
        for path in sorted(staging.iterdir()):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
            path.replace(destinations.get(path.name, trainer.wdir / path.name))
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def strip_checkpoint(path: Path, **updates: Any) -> None:
    with atomic_write(path) as partial, override_attributes(LOGGER, disabled=True):  # it would name the partial file
        strip_optimizer(path, str(partial), updates)
    LOGGER.info(f"Optimizer stripped from {path}")


def truncate_results(path: Path, epoch_count: int) -> None:
    """Keep the rows of results.csv that the checkpoint covers."""
    header, *rows = path.read_text(encoding="utf-8").splitlines(keepends=True) or [""]
    saved = [row for row in rows if row.endswith("\n") and float(row.partition(",")[0]) <= epoch_count]
    write_text(path, "".join([header, *saved]))


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """The operating system releases the lock when the process dies."""
    lock = FileLock(directory / "leitner" / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise LeitnerError(f"Another process is training in {directory}. Stop it, or wait for it to end.") from error
    try:
        yield
    finally:
        lock.release()


class CheckpointScheduler:
    """Saves after each validation and at `save_period`, and otherwise as often as takes 1% of the time."""

    def __init__(self, trainer: Any, is_spaced: bool) -> None:
        self.trainer, self.is_spaced = trainer, is_spaced
        self.next_save_time = 0.0

    def is_due(self, is_validated: bool) -> bool:
        trainer = self.trainer
        is_periodic = trainer.save_period > 0 and trainer.epoch % trainer.save_period == 0
        is_due = is_validated or is_periodic or not self.is_spaced or time.monotonic() >= self.next_save_time
        return trainer.stop or (trainer.args.save and is_due)

    def save(self) -> bool:
        started = time.monotonic()
        is_saved = self.trainer.save_model()
        self.next_save_time = time.monotonic() + TRAINING_PER_SAVING_TIME * (time.monotonic() - started)
        return is_saved
