"""Time and memory of planning, packing and saving as the data set grows: `python benchmarks/scale.py [IMAGES ...]`."""

import resource
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from leitner import Schedule
from leitner.sampling.statistics import AnnotationIndex
from leitner.utils.files import write_table

OBJECTS_PER_IMAGE = 7


def seconds(*attempts: Callable[[], object]) -> float:
    """CPU seconds of the quickest attempt."""
    times = []
    for attempt in attempts:
        start = time.process_time()
        attempt()
        times.append(time.process_time() - start)
    return min(times)


def measure(images: int) -> dict[str, float]:
    rng, repeats = np.random.default_rng(0), range(1, 4 if images <= 10**6 else 2)
    afss = Schedule(images, 100, "afss")
    afss.record(np.arange(images), 1, rng.random(images))
    row = {
        "images": images,
        "shuffle_s": seconds(*(partial(rng.permutation, images) for _ in repeats)),
        "afss_plan_s": seconds(*(partial(afss.plan, epoch) for epoch in repeats)),
    }
    counts = rng.poisson(OBJECTS_PER_IMAGE, images)
    objects = int(counts.sum())
    annotations = AnnotationIndex(
        counts, rng.integers(0, 80, objects, np.int32), rng.random((objects, 2), np.float32) ** 3
    )
    auto = Schedule(images, 100, "auto", annotations=annotations)
    auto.run = replace(auto.run, packed_epochs=100, share=0.7)
    auto.plan(0)

    def learn() -> None:
        auto.ledger.update_object_scores(auto.current.objects, auto.current.zooms, 0)
        auto.ledger.estimate_images(np.zeros(0, int), np.zeros(0))

    return row | {
        "auto_ledger_s": seconds(learn),
        "auto_plan_s": seconds(*(partial(auto.plan, epoch) for epoch in repeats)),
        "auto_samples": len(auto.current),
        "save_s": seconds(auto.state_dict),
        "state_mb": len(auto.state_dict()["contents"]) / 1e6,
        "peak_memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
    }


if __name__ == "__main__":
    sizes = sorted(map(int, sys.argv[1:])) or [10**4, 10**5, 10**6, 10**7]
    results = pl.DataFrame([measure(size) for size in sizes])
    print(results.write_csv(float_precision=4))
    if not sys.argv[1:]:
        write_table(Path(__file__).parent / "results" / "scale.csv", results)
