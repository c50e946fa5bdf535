"""Kill real runs at random moments, and check that each resumes and finishes with its tables whole.

    python benchmarks/kill_and_resume.py [KILLS]

Each run is killed several times. A kill comes a random moment after a random entry into training, scoring or saving.
"""

import contextlib
import itertools
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import polars as pl
import psutil
import yaml

from leitner.policies import POLICIES
from leitner.shapes import draw

EPOCHS = 12
KILLS_PER_RUN = 5
LONGEST_DELAY_S = {"train": 0.3, "score": 0.1, "save": 0.1}
MODEL = {
    "nc": 3,
    "backbone": [[-1, 1, "Conv", [16, 3, 2]]] * 5,
    "head": [[[2, 3, 4], 1, "Detect", ["nc"]]],
}
# Ultralytics is imported once, and each attempt is a fork of that. It logs each phase that it enters.
LAUNCHER = """
import contextlib, os, sys, leitner.cli, leitner.records, leitner.yolo.model, torchvision

@contextlib.contextmanager
def logged(clock, phase, timed=leitner.records.Clock.__call__):
    print(f"<{phase}>", flush=True)
    with timed(clock, phase):
        yield
    print("<train>", flush=True)

leitner.records.Clock.__call__ = logged
for line in sys.stdin:
    if not (child := os.fork()):
        log, *words = line.rstrip().split("\\t")
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
        leitner.cli.run(words)
        sys.stdout.flush()
        os._exit(0)
    print(child, file=sys.__stdout__, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=sys.__stdout__, flush=True)
"""


def phases(log: Path) -> list[str]:
    return re.findall(r"<(\w+)>", log.read_text(errors="replace").partition("Starting training")[2])


def attempt(launcher: subprocess.Popen, words: list[str], log: Path, rng: random.Random | None) -> int:
    """Returns the exit code. Without `rng`, there is no kill."""
    log.write_text("")
    print(log, "train", *words, sep="\t", file=launcher.stdin, flush=True)
    child = psutil.Process(int(launcher.stdout.readline()))
    if rng:
        phase, entries = rng.choice(list(LONGEST_DELAY_S)), rng.randint(1, 3)
        while child.is_running() and phases(log).count(phase) < entries:
            time.sleep(0.005)
        time.sleep(rng.uniform(0, LONGEST_DELAY_S[phase]))
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()
    return int(launcher.stdout.readline())


def check(run: Path) -> None:
    epochs, images = (pl.read_csv(run / "leitner" / name) for name in ("epochs.csv", "images.csv"))
    validated = pl.read_csv(run / "results.csv")["epoch"].to_list()
    assert epochs["epoch"].to_list() == list(range(EPOCHS)), run
    assert images["visits"].sum() == epochs["samples"].sum(), run
    assert validated == sorted(set(validated)) and validated[-1] == EPOCHS, run
    assert (run / "weights" / "best.pt").exists(), run


def main(wanted: int) -> None:
    rng, tally, folder = random.Random(0), Counter(), Path(tempfile.mkdtemp(prefix="kill-and-resume-"))
    data, model = draw(folder / "shapes", 48, 8), folder / "small.yaml"
    model.write_text(yaml.safe_dump(MODEL))
    common = f"model={model} data={data} project={folder} epochs={EPOCHS} imgsz=64 plots=False exist_ok save_period=1"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", LAUNCHER], **pipes) as launcher:
        for number, policy in enumerate(itertools.cycle(POLICIES)):
            run, code, limit = folder / f"run{number}", None, min(tally["kills"] + KILLS_PER_RUN, wanted)
            last = run / "weights" / "last.pt"
            while code != 0:
                words = (
                    ["resume", f"model={last}"]
                    if last.exists()
                    else [*common.split(), f"name={run.name}", f"policy={policy}"]
                )
                code = attempt(launcher, words, folder / "log", rng if tally["kills"] < limit else None)
                assert code in {0, -signal.SIGKILL}, f"{run} failed; see {folder / 'log'}"
                if code:
                    tally.update(["kills", f"kills in phase {phases(folder / 'log')[-1]}"])
                    tally["kills that left a file half written"] += any(run.rglob("*.partial"))
            check(run)
            tally["runs finished whole"] += 1
            if tally["kills"] >= wanted:
                break
    print(dict(tally))
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
