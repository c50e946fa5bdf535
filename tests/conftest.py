import os
import tempfile

# Before Ultralytics is imported, here and in every process that a test starts.
os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=tempfile.mkdtemp(prefix="yolo-settings-"))

import logging
import multiprocessing
import shutil
from functools import cache
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings
lazy from playwright.sync_api import sync_playwright

from leitner.shapes import draw

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# Loader workers would each spend seconds on these imports.
multiprocessing.set_forkserver_preload(["leitner.integrations.lightning", "leitner.integrations.transformers"])

FONT = Path(os.environ["YOLO_CONFIG_DIR"], "Ultralytics", "Arial.ttf")
FONT.parent.mkdir()
shutil.copy(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), FONT)


def pytest_configure(config):
    """Ultralytics starts a thread on every core that it may use, and threads that share a core spin for each other."""
    if hasattr(config, "workerinput") and hasattr(os, "sched_setaffinity"):
        cores, worker = sorted(os.sched_getaffinity(0)), int(config.workerinput["workerid"].removeprefix("gw"))
        os.sched_setaffinity(0, cores[worker % len(cores) :: config.workerinput["workercount"]])


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A task's data.yaml: 48 training images that no test may change."""
    return cache(lambda task="detect": draw(tmp_path_factory.mktemp(task), 48, 8, task))


@pytest.fixture
def own_shapes(tmp_path):
    return draw(tmp_path / "shapes", 48, 8)


@pytest.fixture
def log_text(caplog):
    """Returns what has been written to Ultralytics' log, which does not propagate to the root logger."""
    logger = logging.getLogger("ultralytics")
    logger.addHandler(caplog.handler)
    yield lambda: caplog.text
    logger.removeHandler(caplog.handler)


@pytest.fixture
def open_page():
    """Opens a file in Chromium, and fails if it asks for anything else or a script of its own breaks."""
    if not (browser_path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium or google-chrome on PATH")
    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browser_path, args=["--disable-quic"])

        def load(path):
            page = browser.new_context(offline=True).new_page()
            page.on("pageerror", problems.append)
            page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
            page.goto(path.as_uri())
            return page

        yield load
        browser.close()
    assert not problems
