"""`compare_runs`: from the arguments of `leitner compare` to runs.csv and compare.html."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from leitner.compare import inputs
from leitner.compare.arms import listed, read_arms
from leitner.compare.comparison import Comparison, build_comparison, select_baseline
from leitner.compare.controls import check_short_epochs
from leitner.compare.experiment import Experiment
from leitner.compare.page import write_comparison_page
from leitner.compare.trial import Slot, words
from leitner.policies import DEFAULT_POLICY
from leitner.utils.errors import LeitnerError
from leitner.utils.files import write_table
from leitner.yolo import preflight
from leitner.yolo.arguments import parse, stock_part, with_config_file

DEFAULT_SEEDS = (0, 1, 2)
DEFAULT_MARGIN = 1.0
INPUT_FILE_ARGUMENTS = ("model", "data", "task", "pretrained", "fraction", "split", "single_cls")


def parse_seeds(value: Any) -> list[int]:
    seeds = [str(seed) for seed in (value if isinstance(value, range) else listed(value))]
    if not seeds or not all(map(str.isdecimal, seeds)) or len(set(map(int, seeds))) < len(seeds):
        raise LeitnerError(f"seeds={','.join(seeds)} must be different whole numbers, such as seeds=0,1,2.")
    return list(map(int, seeds))


def parse_margin(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise LeitnerError(f"margin={value} must be a positive number of mAP50-95 points, such as margin=1.")
    return float(value)


def create_slots(worker_count: Any, device: Any) -> list[Slot]:
    """Divide the cores equally among `worker_count` slots, each with one of the GPUs that `device` names, if any."""
    if worker_count == 1:
        return [Slot()]
    if not hasattr(os, "sched_getaffinity"):
        raise LeitnerError("parallel= needs Linux, to give each run its own cores.")
    cores = sorted(os.sched_getaffinity(0))
    gpus = [str(gpu) for gpu in listed(device) if str(gpu).isdecimal()]
    max_count = min(len(cores), len(gpus) or len(cores))
    if not isinstance(worker_count, int) or not 1 <= worker_count <= max_count:
        raise LeitnerError(
            f"parallel={worker_count} must be from 1 to {max_count}: each run needs its own cores and GPU."
        )
    if visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES"):
        gpus = [visible_devices.split(",")[int(gpu)] for gpu in gpus]
    core_count = len(cores) // worker_count
    return [
        Slot(tuple(cores[index * core_count : (index + 1) * core_count]), gpus[index] if gpus else None)
        for index in range(worker_count)
    ]


def compare_runs(**arguments: Any) -> Comparison:
    """Train every arm at every seed, reusing finished runs, and write runs.csv and compare.html.

    Takes the arguments of `leitner compare`, with dotted names as `**{"arm.half": "policy=auto budget=0.5"}`.
    Raises LeitnerError for bad arguments, before anything is trained, and if every run fails.
    """
    common = with_config_file(arguments)
    for key in {"resume", "save_dir"} & set(common):
        raise LeitnerError(f"compare does not take {key}. To continue a comparison, run the same command again.")
    output_directory = (Path(common.pop("project", "runs")) / str(common.pop("name", "compare"))).resolve()
    seeds = parse_seeds(common.pop("seeds", common.pop("seed", DEFAULT_SEEDS)))
    margin = parse_margin(common.pop("margin", DEFAULT_MARGIN))
    slots = create_slots(common.pop("parallel", 1), common.get("device"))
    arm_names = common.pop("arms", None) or ["stock", "short", common.pop("policy", DEFAULT_POLICY)]
    arms = read_arms(arm_names, common, parse)
    for arm in arms:
        if not arm.command:  # an outside command may accept arguments that Ultralytics does not
            stock_part(arm.arguments)
    check_short_epochs(arms, select_baseline(arms), common)

    cache: dict[str, tuple[dict[str, Any], str]] = {}

    def resolve_inputs(arm_arguments: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
        """Return the resolved `model` and `data` arguments, and a digest of their files."""
        key = {name: arm_arguments[name] for name in INPUT_FILE_ARGUMENTS if name in arm_arguments}
        if repr(key) not in cache:
            resolved, files = preflight.opened(key)
            cache[repr(key)] = cache[repr(key | resolved)] = resolved, inputs.digest_of_listing(files)
        return cache[repr(key)]

    arms = [replace(arm, arguments=arm.arguments | resolve_inputs(arm.arguments)[0]) for arm in arms]
    common |= resolve_inputs(common)[0]
    results = Experiment(arms, seeds, output_directory, slots, common, lambda given: resolve_inputs(given)[1]).run()

    comparison = build_comparison(results, output_directory, margin, common)
    write_table(output_directory / "runs.csv", comparison.runs)
    write_comparison_page(
        comparison,
        results,
        settings=" ".join(words(common | {"seeds": seeds, "margin": margin})),
        machine=f"{preflight.processor()}, {len(slots)} run(s) at a time. {inputs.environment()}.",
    )
    if all(result.failure for result in results):
        raise LeitnerError(f"Every run failed. The logs are in {output_directory / 'runs'}.")
    return comparison
