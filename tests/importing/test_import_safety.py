"""The source is never changed, `out` is never half made or overwritten, and the cache is never stale."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from import_sources import SCENE, Imported, make, picture, put, snapshot

from leitner.datasets import images
from leitner.datasets.cache import resolve
from leitner.datasets.command import HELP, run
from leitner.datasets.options import Options
from leitner.utils.errors import LeitnerError


@pytest.fixture(autouse=True)
def voc_source(source, tmp_path, monkeypatch):
    monkeypatch.setenv("LEITNER_CACHE", str(tmp_path / "cache"))
    make("voc", source)


def placed(result, stem):
    return next(result.out.glob(f"images/*/{stem}.jpg"))


def test_images_are_linked_unless_training_would_save_them_again(source, imported):
    unterminated = source / "images" / "b.jpg"
    unterminated.write_bytes(unterminated.read_bytes() + b"\0\0")
    before = snapshot(source)
    result = imported()
    assert placed(result, "a").samefile(source / "images" / "a.jpg")
    assert not placed(result, "b").samefile(unterminated)
    assert snapshot(source) == before


@pytest.mark.parametrize("refused", [["link"], ["link", "symlink"]])
def test_file_systems_with_fewer_kinds_of_link(refused, source, imported, monkeypatch):
    def refuse(*_):
        raise OSError("not supported")

    for name in refused:
        monkeypatch.setattr(os, name, refuse)
    result = imported()
    assert result.boxes() == SCENE
    assert placed(result, "a").is_symlink() == (refused == ["link"])


def test_a_source_of_relative_links(source, imported):
    (source / "images" / "a.jpg").rename(source.parent / "blob")
    (source / "images" / "a.jpg").symlink_to("../../blob")
    (source / "images" / "loop").symlink_to("..")
    assert imported().boxes() == SCENE


def test_unusable_images_are_named(source, imported):
    import ultralytics  # noqa: F401 (as under `leitner train`, where it has patched Pillow)

    put(source / "images" / "b.jpg", "<html>Not found</html>")
    picture(source / "images" / "c.jpg", (5, 5))
    result = imported()
    assert list(result.rows) == ["a"]
    assert f"not a readable image (e.g. {source / 'images' / 'b.jpg'})" in result.summary


@pytest.mark.parametrize("saving", [{}, {"progressive": True}, {"icc_profile": bytes(9000)}, {"format": "TIFF"}])
def test_headers(saving, tmp_path):
    assert images.read_header(str(picture(tmp_path / "a.jpg", (301, 17), **saving))) == (301, 17, 1, False)


def test_only_an_earlier_import_is_overwritten_and_only_when_asked(source, tmp_path):
    out = Imported(source, tmp_path / "out").out
    before = snapshot(out)
    with pytest.raises(LeitnerError, match="overwrite=true"):
        Imported(source, out)
    with pytest.raises(LeitnerError, match="no keypoints"):
        Imported(source, out, "overwrite=true", "task=pose")
    assert snapshot(out) == before
    (source / "labels" / "c.xml").unlink()
    assert set(Imported(source, out, "overwrite=true").rows) == {"a", "b"}
    mine = put(tmp_path / "mine" / "labels" / "a.txt", "precious")
    with pytest.raises(LeitnerError, match="no import made"):
        Imported(source, tmp_path / "mine", "overwrite=true")
    assert mine.read_text() == "precious"


@pytest.mark.parametrize("out", [".", "yolo", "..", "images/yolo"])
def test_out_may_not_overlap_the_source(out, source):
    before = sorted(source.rglob("*"))
    with pytest.raises(LeitnerError, match="overlaps"):
        Imported(source, source / out, "overwrite=true")
    assert sorted(source.rglob("*")) == before


def test_an_interrupted_import_leaves_nothing(source, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(images, "link", interrupt)
    with pytest.raises(KeyboardInterrupt):
        Imported(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_what_a_killed_import_left_is_cleared(source, tmp_path):
    put(tmp_path / "out" / ".leitner-partial" / "labels" / "train" / "a.txt", "0 0.5")
    assert Imported(source, tmp_path / "out").boxes() == SCENE
    assert not list((tmp_path / "out").glob(".*"))


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("tiel=5", "Did you mean 'tile'"),
        ("task=seg", "Did you mean 'segment'"),
        ("format=vok", "Did you mean 'voc'"),
        ("format=coco", "no .json file"),
        ("val=20", "val=20"),
        ("seed=x", "seed=x"),
        ("tile=8", "tile=8"),
        ("names=Cat", "Did you mean 'cat'"),
        ("labels=zebra", "labels=zebra"),
        ("images=nowhere", "nowhere does not exist"),
        ("another", "2 sources"),
    ],
)
def test_bad_options(option, message, imported):
    with pytest.raises(LeitnerError, match=message):
        imported(option)


def test_out_is_required(source):
    with pytest.raises(LeitnerError, match="out=DIR"):
        run([str(source)])


def test_help_has_every_option():
    assert [name for name in Options.__struct_fields__ if f" {name}=" not in HELP] == []


def test_several_formats_or_versions_need_a_choice(source, imported):
    make("coco", source)
    with pytest.raises(LeitnerError, match=r"format=coco.*format=voc"):
        imported()
    put(source / "old.json", (source / "labels" / "all.json").read_text())
    with pytest.raises(LeitnerError, match="labelled twice"):
        imported("format=coco")
    assert imported("labels=all.json").boxes() == SCENE


def test_what_ultralytics_takes_is_passed_through(tmp_path):
    data_yaml = put(tmp_path / "outer" / "yolo" / "data.yaml", "train: a\nval: b\nnames: [cat]\n")
    local = [
        data_yaml,
        data_yaml.parent,
        tmp_path / "outer",
        put(tmp_path / "a.zip", ""),
        put(tmp_path / "a.ndjson", ""),
    ]
    for data in [*local, "coco8", "coco8.yaml", "https://example.com/a.json", "ul://me/datasets/a", ""]:
        assert resolve(data, "detect") is data
    assert not (tmp_path / "cache").exists()


def test_the_cache_follows_the_source(source):
    put(source / "settings.yaml", "tool: labelImg")
    first = resolve(source, "detect")
    written = first.stat().st_mtime_ns
    assert resolve(str(source), "detect") == first and first.stat().st_mtime_ns == written
    seen = {first, resolve(source, "obb")}
    label = source / "labels" / "a.xml"
    for change in (
        lambda: put(label, label.read_text().replace("cat", "lion")),
        lambda: picture(source / "images" / "a.jpg", (400, 240)),
        label.unlink,
    ):
        change()
        seen.add(resolve(source, "detect"))
    assert len(seen) == 5 and all(path.exists() for path in seen)


def test_callers_at_once_share_one_import(source, capsys):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(resolve, [source] * 4, ["detect"] * 4))) == 1
    assert capsys.readouterr().out.count("Imported") == 1
