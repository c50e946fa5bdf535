"""The files in a run folder's `leitner/`, and the account of where the time went."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from leitner.detection.detections import FOUND
from leitner.policies.base import TIERS
from leitner.sampling.schedule import Schedule
from leitner.sampling.state import FORMAT_VERSION, check_version, pack_state, unpack_state
from leitner.sampling.statistics import AnnotationIndex, SampleStatistics
from leitner.utils.errors import LeitnerError
from leitner.utils.files import atomic_write, escape_path, write_table, write_text

PHASES = {
    "start": "start-up",
    "train": "training",
    "score": "scoring",
    "val": "validation",
    "save": "saving",
    "report": "report",
}
# Where each size ends, in the object's side as a share of the image's. At 640 pixels, the first two are COCO's.
SIZES = {"under 5%": 0.05, "5% to 15%": 0.15, "15% to 40%": 0.4, "over 40%": np.inf}


class Clock:
    """Seconds spent, by phase: `with clock("val"): ...`. The time outside all phases counts as "other"."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.started = time.perf_counter()

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[phase] += time.perf_counter() - start

    def add_earlier_seconds(self, seconds: Mapping[str, float]) -> None:
        """Count the time that a resumed run took before it stopped."""
        for phase, spent in seconds.items():
            self.seconds[phase] += spent
            self.started -= spent

    def summary(self) -> str:
        total = time.perf_counter() - self.started
        parts = {label: self.seconds[phase] for phase, label in PHASES.items()}
        parts["other"] = total - sum(parts.values())
        return f"{total:.1f} s: " + ", ".join(
            f"{name} {spent:.1f} s ({spent / total:.0%})" for name, spent in parts.items()
        )


def epoch_line(row: dict[str, Any], images: int) -> str:
    tiers = ", ".join(f"{row[tier]} {tier}" for tier in TIERS)
    return f"epoch {row['epoch'] + 1}: {tiers}; {row['samples']} samples, {row['samples'] / images:.0%} of the data"


def write_epochs(folder: Path, rows: Sequence[dict[str, Any]]) -> None:
    columns = ("epoch", "samples", "easy", "moderate", "hard", "train_s", "score_s", "val_s")
    write_table(folder / "epochs.csv", pl.DataFrame({name: [row[name] for row in rows] for name in columns}))


def images_table(paths: Sequence[str], schedule: Schedule) -> pl.DataFrame:
    ledger = schedule.ledger
    assert ledger.annotations is not None
    sufficiency = np.minimum(ledger.precision, ledger.recall)
    labels = pl.DataFrame({"image": ledger.annotations.owners(), "classes": ledger.annotations.labels})
    classes = labels.unique(maintain_order=True).group_by("image").agg(pl.col("classes").cast(pl.String).str.join(" "))
    columns = {
        "image": np.arange(len(ledger), dtype=np.int32),
        "path": [*map(escape_path, paths)],
        "precision": ledger.precision,
        "recall": ledger.recall,
        "sufficiency": sufficiency,
        "tier": pl.Series(TIERS).gather(schedule.policy.tiers(ledger)),
        "visits": ledger.visits,
        "last_epoch": ledger.last,
        "peak": np.fmax(ledger.peak, sufficiency),
    }
    return pl.DataFrame(columns).fill_nan(None).join(classes, "image", "left", maintain_order="left").drop("image")


def size_groups(annotations: AnnotationIndex) -> np.ndarray:
    """Each object's place in SIZES."""
    return np.digitize(np.sqrt(annotations.sizes.prod(1)), list(SIZES.values()))


def found_by_group(ledger: SampleStatistics, groups: np.ndarray, names: Sequence[str]) -> list[dict[str, Any]]:
    seen = ledger.views > 0
    counts, found = (np.bincount(groups, weights, len(names)) for weights in (seen, ledger.quality >= FOUND))
    return [
        {"name": names[i], "objects": int(counts[i]), "found": found[i] / counts[i]}
        for i in np.flatnonzero(counts).tolist()
    ]


def write_knowledge(
    folder: Path, paths: Sequence[str], identities: dict[str, np.ndarray], schedule: Schedule, **facts: Any
) -> None:
    """images.csv, ledger.npz and run.json. `identities` recognize images later, and `facts` hold the class names."""
    ledger = schedule.ledger
    assert ledger.annotations is not None
    write_table(folder / "images.csv", images_table(paths, schedule))
    with atomic_write(folder / "ledger.npz") as partial:
        partial.write_bytes(pack_state({}, ledger.state() | identities)["contents"])
    description = {
        "version": FORMAT_VERSION,
        "policy": schedule.policy.name,
        "options": schedule.policy.options(),
        "epochs": schedule.run.epochs,
        **facts,
        "by_class": found_by_group(ledger, ledger.annotations.labels, list(facts["names"].values())),
        "by_size": found_by_group(ledger, size_groups(ledger.annotations), list(SIZES)),
    }
    write_text(folder / "run.json", json.dumps(description, indent=1, default=float))


def read_description(run: Path) -> dict[str, Any]:
    """Empty for a run that is not Leitner's."""
    path = run / "leitner" / "run.json"
    if not path.exists():
        return {}
    try:
        description = json.loads(path.read_text(encoding="utf-8"))
        check_version(description["version"])
    except (ValueError, KeyError, TypeError) as error:
        raise LeitnerError(f"{path}: {error}") from error
    return description


def read_ledger(run: Path) -> dict[str, np.ndarray]:
    """Empty for a run that is not Leitner's."""
    if not (description := read_description(run)):
        return {}
    contents = (run / "leitner" / "ledger.npz").read_bytes()
    return unpack_state({"version": description["version"], "contents": contents})[1]


def read_epochs(run: Path) -> pl.DataFrame | None:
    """None for a run that is not Leitner's."""
    path = run / "leitner" / "epochs.csv"
    return pl.read_csv(path) if path.exists() else None
