"""overwrite=true keeps class ids and never loses an edit."""

import json
import os
import shutil
from pathlib import Path

import pytest
from import_sources import SCENE, Imported, make, picture, put, snapshot

from leitner.datasets import import_dataset
from leitner.utils.errors import LeitnerError

EDIT = "1 0.5 0.5 0.25 0.25\n"
ANT = {"d": [("ant", 5, 5, 50, 50)]}
CHANGED_A = {"a": [("dog", 5, 5, 50, 50)]}


@pytest.fixture
def output(source, tmp_path):
    return import_dataset(make("voc", source), out=tmp_path / "out").data_yaml.parent


@pytest.fixture
def output_v1(source, tmp_path):
    """An import of `source` that format version 1 wrote."""
    make("voc", source)
    directory = shutil.copytree(Path(__file__).parent / "import_v1", tmp_path / "out")
    for path in directory.rglob("*"):
        os.utime(path, (1e9, 1e9))
    return directory


@pytest.fixture(params=["output", "output_v1"])
def any_output(request):
    return request.getfixturevalue(request.param)


def find_label(output, stem):
    (path,) = output.glob(f"labels/*/{stem}.txt")
    return path


def test_new_classes_are_appended_and_absent_ones_keep_their_ids(source, any_output):
    (make("voc", source, ANT) / "labels" / "b.xml").unlink()
    result = Imported(source, any_output, "overwrite=true")
    assert result.names == ["car", "cat", "dog", "ant"]
    assert result.boxes() == {"a": SCENE["a"], "c": []} | ANT


def test_an_edit_survives_repeated_imports_and_a_change_of_split(source, output):
    find_label(output, "a").write_text(EDIT)
    make("voc", source, ANT)
    for split, other_split in (("train", "val"), ("val", "train")):
        put(source / f"{split}.txt", "a\nb\n")
        put(source / f"{other_split}.txt", "c\nd\n")
        result = import_dataset(source, out=output, overwrite=True)
        assert find_label(output, "a") == output / "labels" / split / "a.txt"
        assert find_label(output, "a").read_text() == EDIT
        assert [event.count for event in result.events if "files kept" in event.description] == [1]


def test_a_conflict_changes_nothing_until_edits_resolves_it(source, any_output):
    find_label(any_output, "a").write_text(EDIT)
    make("voc", source, CHANGED_A)
    before = snapshot(any_output)
    with pytest.raises(LeitnerError, match=r"a\.txt.*edits=keep.*edits=discard"):
        import_dataset(source, out=any_output, overwrite=True)
    assert snapshot(any_output) == before
    import_dataset(source, out=any_output, overwrite=True, edits="keep")
    assert find_label(any_output, "a").read_text() == EDIT
    assert Imported(source, any_output, "overwrite=true", "edits=discard").boxes() == SCENE | CHANGED_A


def test_an_edit_whose_image_left_the_source(source, output):
    find_label(output, "a").write_text(EDIT)
    (source / "images" / "a.jpg").unlink()
    with pytest.raises(LeitnerError, match=r"a\.txt"):
        import_dataset(source, out=output, overwrite=True)
    for mode in ("keep", "auto"):
        assert Imported(source, output, "overwrite=true", f"edits={mode}").boxes()["a"] == [("cat", 75, 45, 125, 75)]


def test_added_and_deleted_files_are_edits(source, output):
    picture(output / "images" / "train" / "extra.jpg")
    put(output / "labels" / "train" / "extra.txt", EDIT)
    put(output / "labels" / "train.cache", "written by training")
    find_label(output, "b").unlink()
    next(output.glob("images/*/b.jpg")).unlink()
    assert set(Imported(source, output, "overwrite=true").rows) == {"a", "c", "extra"}
    assert not (output / "labels" / "train.cache").exists()


@pytest.mark.parametrize("option", [{"task": "obb"}, {"names": ["dog", "cat", "car"]}])
def test_edits_are_not_carried_into_other_geometry_or_class_ids(option, source, any_output):
    find_label(any_output, "a").write_text(EDIT)
    with pytest.raises(LeitnerError, match="edits=discard"):
        import_dataset(source, out=any_output, overwrite=True, edits="keep", **option)
    assert find_label(any_output, "a").read_text() == EDIT


def test_edits_to_data_yaml_are_kept(source, output):
    data_yaml = output / "data.yaml"
    data_yaml.write_text(data_yaml.read_text().replace("cat", "kitten") + "  3: bird\nchannels: 1\n")
    make("voc", source, ANT)
    for _ in range(2):
        result = Imported(source, output, "overwrite=true")
        assert (result.names, result.data["channels"]) == (["car", "kitten", "dog", "bird", "ant"], 1)
        assert result.boxes()["a"][0] == ("kitten", *SCENE["a"][0][1:])


def test_a_version_1_edit_with_an_old_modification_time_is_backed_up(source, output_v1):
    label = find_label(output_v1, "a")
    label.write_text(EDIT)
    os.utime(label, (1e9, 1e9))
    for _ in range(2):
        import_dataset(source, out=output_v1, overwrite=True)
    assert [path.read_text() for path in output_v1.glob("replaced-labels/**/*.txt")] == [EDIT]


@pytest.mark.parametrize("interrupted_name", ["images", "old-labels", "labels", "data.yaml"])
def test_an_interrupted_replacement_loses_nothing(interrupted_name, source, output, monkeypatch):
    find_label(output, "a").write_text(EDIT)
    make("voc", source, ANT)
    rename = Path.rename

    def rename_or_interrupt(path, target):
        if target.name == interrupted_name:
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", rename_or_interrupt)
        import_dataset(source, out=output, overwrite=True)
    assert not (output / "data.yaml").exists()
    assert import_dataset(source, out=output, overwrite=True).class_names == ("car", "cat", "dog", "ant")
    assert find_label(output, "a").read_text() == EDIT


def test_a_newer_format_version_is_not_overwritten(source, output):
    stamp = output / "leitner-import.json"
    put(stamp, json.loads(stamp.read_text()) | {"version": 99})
    with pytest.raises(LeitnerError, match="Upgrade"):
        import_dataset(source, out=output, overwrite=True)
