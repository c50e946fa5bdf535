"""`resolve`: the cache follows its source, keeps class ids, and stays within its size limit."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from import_sources import make, picture, put

from leitner.datasets import import_dataset
from leitner.datasets.cache import get_import_source, get_source_label_file, resolve
from leitner.utils.errors import LeitnerError

ANT = {"d": [("ant", 5, 5, 50, 50)]}
APPENDED_NAMES = ["car", "cat", "dog", "ant"]
RESOLVE_SCRIPT = """
import sys
from leitner.datasets.cache import resolve
paths = [resolve(source, "detect") for source in sys.argv[1:]]
print(*paths, sep="\\n", file=sys.stderr, flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def cache_directory(source, tmp_path, monkeypatch):
    monkeypatch.setenv("LEITNER_CACHE", str(tmp_path / "cache"))
    make("voc", source)
    return tmp_path / "cache"


def read_names(data_yaml):
    return list(yaml.safe_load(data_yaml.read_text())["names"].values())


def test_a_cached_import_follows_its_source_and_keeps_class_ids(source):
    first = resolve(source, "detect")
    assert resolve(str(first), "detect") == first
    make("voc", source, ANT)
    second = resolve(str(first), "detect")
    assert (read_names(first), read_names(second)) == (APPENDED_NAMES[:3], APPENDED_NAMES)
    assert resolve(source, "detect") == second


def test_a_deleted_cache_is_rebuilt_with_the_class_ids_of_the_run(source, cache_directory):
    first = resolve(source, "detect")
    shutil.rmtree(cache_directory)
    with pytest.raises(LeitnerError, match="was deleted"):
        resolve(first, "detect")
    assert resolve(source, "detect") == first
    shutil.rmtree(cache_directory)
    assert read_names(resolve(make("voc", source, ANT), "detect")) == sorted(APPENDED_NAMES)
    assert read_names(resolve(source, "detect", class_names=APPENDED_NAMES[:3])) == APPENDED_NAMES


def test_the_import_serves_if_its_source_is_gone(source, capsys):
    data_yaml = resolve(source, "detect")
    shutil.rmtree(source)
    assert resolve(data_yaml, "detect") == data_yaml
    assert "no longer exists" in capsys.readouterr().out


@pytest.mark.parametrize("by_data_yaml", [True, False])
def test_a_version_1_cache_passes_on_its_class_ids(by_data_yaml, source, cache_directory):
    old = shutil.copytree(Path(__file__).parent / "import_v1", cache_directory / "imports-v1" / "source-detect-0f")
    stamp = old / "leitner-import.json"
    put(stamp, json.loads(stamp.read_text()) | {"source": str(source)})
    make("voc", source, ANT)
    assert read_names(resolve(old / "data.yaml" if by_data_yaml else source, "detect")) == APPENDED_NAMES


def test_source_lookups(source, tmp_path):
    data_yaml = resolve(source, "detect")
    image = next(data_yaml.parent.glob("images/*/a.jpg"))
    assert get_import_source(data_yaml) == str(source)
    assert get_source_label_file(data_yaml, image) == source / "labels" / "a.xml"
    assert get_source_label_file(data_yaml, image.with_stem("other")) is None
    uncached = import_dataset(source, out=tmp_path / "out").data_yaml
    assert (get_import_source(uncached), get_source_label_file(uncached, image)) == (None, None)
    assert get_import_source("coco8.yaml") is None


def test_touched_files_and_training_outputs_cause_no_import(source, capsys):
    first = resolve(source, "detect")
    for path in source.rglob("*.*"):
        os.utime(path, (2e9, 2e9))
    for name in ("runs/detect/predict/a.jpg", "runs/val/curve.png", "experiments/one/a.jpg"):
        picture(source / name)
    for name in ("runs/detect/predict/labels/a.txt", "experiments/one/args.yaml", "experiments/one/results.csv"):
        put(source / name, "0 0.5 0.5 0.2 0.2")
    put(source / "runs" / "notes.json", {"epochs": 3})
    assert resolve(source, "detect") == first
    assert capsys.readouterr().out.count("Imported") == 1


def test_changes_that_metadata_hides_and_late_images_cause_an_import(source):
    (source / "images" / "b.jpg").unlink()
    imports = {resolve(source, "detect")}
    label = source / "labels" / "a.xml"
    stat = label.stat()
    label.write_text(label.read_text().replace("cat", "cow"))
    os.utime(label, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    imports.add(resolve(source, "detect"))
    picture(source / "images" / "b.jpg")
    imports.add(resolve(source, "detect"))
    assert len(imports) == 3


def test_eviction_spares_imports_that_are_in_use_or_edited(tmp_path, monkeypatch):
    sources = [make("voc", tmp_path / name) for name in ("plain", "edited", "third", "fourth")]
    command = [sys.executable, "-c", RESOLVE_SCRIPT, *sources[:2]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        plain, edited = (Path(process.stderr.readline().strip()) for _ in range(2))
        next(edited.parent.glob("labels/*/a.txt")).write_text("")
        monkeypatch.setenv("LEITNER_CACHE_LIMIT_GB", "0")
        third = resolve(sources[2], "detect")
        assert plain.exists() and edited.exists()
    fourth = resolve(sources[3], "detect")
    assert [path.exists() for path in (plain, edited, third, fourth)] == [False, True, True, True]
    assert read_names(resolve(make("voc", sources[0], ANT), "detect")) == APPENDED_NAMES


def test_an_invalid_size_limit(source, monkeypatch):
    monkeypatch.setenv("LEITNER_CACHE_LIMIT_GB", "lots")
    with pytest.raises(LeitnerError, match="LEITNER_CACHE_LIMIT_GB=lots"):
        resolve(source, "detect")


def test_superseded_edits_are_reported(source, capsys):
    next(resolve(source, "detect").parent.glob("labels/*/a.txt")).write_text("")
    resolve(make("voc", source, ANT), "detect")
    assert "1 file(s) were edited in the previous cached import" in capsys.readouterr().out


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_a_data_yaml_must_be_utf8(encoding, tmp_path):
    data_yaml = put(tmp_path / "outer" / "yolo" / "data.yaml", "\ufefftrain: a\nval: b\nnames: [汽车]\n")
    assert resolve(data_yaml, "detect") == data_yaml
    data_yaml.write_text(data_yaml.read_text("utf-8-sig"), encoding)
    for data in (data_yaml, data_yaml.parent, tmp_path / "outer"):
        with pytest.raises(LeitnerError, match=r"data\.yaml: not UTF-8.*Save it as UTF-8"):
            resolve(data, "detect")


@pytest.mark.parametrize("class_count", ["1000000000000", "1e12", "'99999999'"])
def test_an_absurd_class_count_is_rejected(class_count, tmp_path):
    with pytest.raises(LeitnerError, match=r"data\.yaml: nc=.* above the limit"):
        resolve(put(tmp_path / "data.yaml", f"train: a\nval: b\nnc: {class_count}\n"), "detect")
