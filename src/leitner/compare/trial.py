"""One timed training command, and the record that lets a later race reuse it."""

import ctypes
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leitner.utils.files import write_text

RECORD_VERSION = 1
STOCK_PROGRAM = "from ultralytics.cfg import entrypoint; entrypoint()"
LEITNER_PROGRAM = "from leitner.cli import main; main()"
PR_SET_PDEATHSIG = 1

# Work that yields each process it starts, and goes on once that process has ended.
Steps = Generator[subprocess.Popen, None, Any]


def words(arguments: Mapping[str, Any]) -> list[str]:
    return [f"{key}={value}" for key, value in sorted(arguments.items())]


@dataclass(frozen=True)
class Slot:
    """The share of the machine that one trial has to itself."""

    cores: tuple[int, ...] = ()
    gpu: str | None = None

    def training_command(self, program: str, arguments: Mapping[str, Any]) -> list[str]:
        # Ultralytics counts its loader workers by the machine's cores, not by those that the process may use.
        own_cores = f"import os; os.cpu_count = lambda: {len(self.cores)}; " if self.cores else ""
        return [sys.executable, "-c", own_cores + program, "train", *words(arguments)]

    def _enter(self) -> None:
        if sys.platform == "linux":
            # A trial that outlived a killed race would write into the folder of its own second attempt.
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            if self.cores:
                os.sched_setaffinity(0, self.cores)

    def run(self, command: Sequence[str], log: Path) -> Steps:
        """Returns the exit code."""
        environment = dict(os.environ)
        if self.gpu:
            environment["CUDA_VISIBLE_DEVICES"] = self.gpu
        with log.open("ab") as output:
            try:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=environment,
                    preexec_fn=self._enter if os.name == "posix" else None,
                )
            except OSError as error:
                output.write(f"{error}\n".encode())
                return 127
        try:
            yield process
        finally:
            process.kill()
        return process.returncode


@dataclass(frozen=True)
class Trial:
    """`command` trains into `folder`. `inputs` stands for all else that decides the result: code, data and weights."""

    command: tuple[str, ...]
    folder: Path
    inputs: str

    def beside(self, suffix: str) -> Path:
        return self.folder.with_name(self.folder.name + suffix)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(repr((RECORD_VERSION, self.command, self.inputs)).encode()).hexdigest()

    def finished(self) -> dict[str, Any] | None:
        """The record of a successful run of this very trial, if there is one."""
        if not self.beside(".json").exists() or not (self.folder / "weights" / "best.pt").exists():
            return None
        record = json.loads(self.beside(".json").read_text(encoding="utf-8"))
        return record if record["fingerprint"] == self.fingerprint and record["exit_code"] == 0 else None

    def run(self, slot: Slot) -> Steps:
        """Train from the start, since the wall time of a resumed run would mean nothing. Returns the record."""
        for suffix in (".json", ".log"):
            self.beside(suffix).unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        start = time.perf_counter()
        exit_code = yield from slot.run(self.command, self.beside(".log"))
        return self.save({"exit_code": exit_code, "wall_s": time.perf_counter() - start, "command": self.command})

    def save(self, record: Mapping[str, Any]) -> dict[str, Any]:
        stamped = {**record, "version": RECORD_VERSION, "fingerprint": self.fingerprint}
        write_text(self.beside(".json"), json.dumps(stamped, indent=1))
        return stamped
