"""Run every arm at every seed, on a fixed number of slots."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from leitner.compare import inputs
from leitner.compare.arms import STOCK_KINDS, Arm
from leitner.compare.controls import DEFAULT_EPOCHS, build_control_arguments
from leitner.compare.progress import Progress
from leitner.compare.results import Result
from leitner.compare.trial import LEITNER_PROGRAM, STOCK_PROGRAM, Slot, Steps, Trial, words

MEASURE_COMMAND = (sys.executable, "-m", "leitner.yolo.measure")
VALIDATION_ARGUMENTS = (
    "data",
    "imgsz",
    "split",
    "classes",
    "single_cls",
    "tile",
    "tile_overlap",
    "device",
    "max_det",
    "iou",
    "nms",
)
POLL_S = 0.02
Job = tuple[Arm, int]


def expand_command(template: tuple[str, ...], arguments: Mapping[str, Any]) -> list[str]:
    """`{args}` becomes all arguments and `{key}` one value. No shell sees them."""
    command = []
    for word in template:
        for key, value in arguments.items():
            word = word.replace(f"{{{key}}}", str(value))
        command += words(arguments) if word == "{args}" else [word]
    return command


@dataclass
class Experiment:
    arms: list[Arm]
    seeds: list[int]
    output_directory: Path
    slots: list[Slot]
    common: Mapping[str, Any]
    describe_inputs: Callable[[Mapping[str, Any]], str]  # of an arm's data and weights
    results: dict[tuple[str, int], Result] = field(default_factory=dict)

    def list_jobs(self) -> list[Job]:
        """Rotate the order of the arms from seed to seed, so that drift in the machine's speed affects all equally."""
        independent = [arm for arm in self.arms if not arm.is_control]
        controls = [arm for arm in self.arms if arm.is_control]
        offsets = (index % len(independent) for index in range(len(self.seeds)))
        orders = (independent[offset:] + independent[:offset] for offset in offsets)
        return [(arm, seed) for seed, order in zip(self.seeds, orders, strict=True) for arm in order + controls]

    def run(self) -> list[Result]:
        waiting, progress = self.list_jobs(), Progress([arm.name for arm, _ in self.list_jobs()], len(self.slots))
        running: dict[Slot, tuple[Steps, subprocess.Popen | None]] = {}
        try:
            while waiting or running:
                for slot in self.slots:
                    if slot not in running and (job := next(filter(self._is_ready, waiting), None)):
                        waiting.remove(job)
                        running[slot] = self._run_job(*job, slot, progress), None
                for slot, (steps, process) in list(running.items()):
                    if process is None or process.poll() is not None:
                        running[slot] = steps, next(steps, None)
                        if running[slot][1] is None:
                            del running[slot]
                progress.print_if_due()
                time.sleep(POLL_S)
        finally:
            for steps, _ in running.values():
                steps.close()
        return [self.results[arm.name, seed] for arm in self.arms for seed in self.seeds]

    def _is_ready(self, job: Job) -> bool:
        arm, seed = job
        dependencies = (
            [other for other in self.arms if other.is_policy or other.kind == "stock"] if arm.is_control else []
        )
        return all((other.name, seed) in self.results for other in dependencies)

    def _run_job(self, arm: Arm, seed: int, slot: Slot, progress: Progress) -> Steps:
        directory = self.output_directory / "runs" / f"{arm.name}-seed{seed}"
        arguments = self._build_arguments(arm, seed)
        if arguments is None:
            result = Result(arm, seed, directory, failure="the run that it is matched to failed")
        else:
            arguments |= {"seed": seed, "project": directory.parent, "name": directory.name, "exist_ok": True}
            trial = self._create_trial(arm, arguments | ({"device": 0} if slot.gpu else {}), directory, slot)
            record = trial.finished()
            progress.record_start(
                arm.name, directory, arguments.get("epochs", DEFAULT_EPOCHS), reused=record is not None
            )
            record = record or (yield from trial.run(slot))
            if record["exit_code"] == 0 and "measured" not in record:
                record = yield from self._measure_accuracy(trial, record, slot, arm)
            result = Result(arm, seed, directory, record, "" if "measured" in record else f"see {trial.beside('.log')}")
        self.results[arm.name, seed] = result
        progress.record_finish(result)

    def _build_arguments(self, arm: Arm, seed: int) -> dict[str, Any] | None:
        if not arm.is_control:
            return dict(arm.arguments)
        done = [self.results.get((other.name, seed)) for other in self.arms]
        successful = [result for result in done if result and not result.failure]
        stock = next((result for result in successful if result.arm.kind == "stock"), None)
        fastest = min((result for result in successful if result.arm.is_policy), key=lambda r: r.wall_s, default=None)
        return build_control_arguments(arm, stock, fastest, self.common) if stock and fastest else None

    def _create_trial(self, arm: Arm, arguments: Mapping[str, Any], directory: Path, slot: Slot) -> Trial:
        if arm.command:
            command, code = expand_command(arm.command, arguments), inputs.digest_of_contents(arm.command)
        elif arm.kind in STOCK_KINDS:
            command, code = slot.training_command(STOCK_PROGRAM, arguments), ""
        else:
            command, code = slot.training_command(LEITNER_PROGRAM, arguments), inputs.leitner_code()
        described = (code, inputs.environment(), self.describe_inputs(arm.arguments), len(slot.cores))
        return Trial(tuple(command), directory, repr(described))

    def _measure_accuracy(self, trial: Trial, record: dict[str, Any], slot: Slot, arm: Arm) -> Steps:
        """Validate best.pt with stock's validator, under the common arguments and not the arm's own."""
        arguments = {key: self.common[key] for key in VALIDATION_ARGUMENTS if key in self.common}
        request = json.dumps(arguments | ({"device": 0} if slot.gpu else {}))
        output_path = trial.folder / "measured.json"
        if (yield from slot.run([*MEASURE_COMMAND, str(trial.folder), request], trial.beside(".log"))):
            return record
        defaults = {"engine": "outside" if arm.command else "stock"}
        return trial.save(record | {"measured": defaults | json.loads(output_path.read_text(encoding="utf-8"))})
