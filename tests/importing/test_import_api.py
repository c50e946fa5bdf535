"""`import_dataset` and its result."""

import os

import pytest
from import_sources import Imported, make

from leitner.datasets import ImportResult, import_dataset
from leitner.utils.errors import LeitnerError


def test_the_result_describes_the_import(source, tmp_path, capsys):
    make("voc", source / "train")
    make("voc", source / "val", {"d": [("cat", 5, 5, 50, 50)]})
    result = import_dataset(source, out=tmp_path / "out", names=["dog", "cat"], images=source, task=None)
    assert isinstance(result, ImportResult) and capsys.readouterr().out == ""
    assert (result.data_yaml, result.source) == (tmp_path / "out" / "data.yaml", source)
    assert (result.format, result.task, result.class_names) == ("voc", "detect", ("dog", "cat"))
    assert result.image_counts == {"train": 3, "val": 1}
    assert result.object_counts == {"train": {"dog": 1, "cat": 1}, "val": {"dog": 0, "cat": 1}}
    assert [(event.count, "names=" in event.description) for event in result.events] == [(1, True)]
    assert Imported(source, tmp_path / "out", "names=dog,cat", "overwrite=true").summary == f"{result}\n"


def test_names_accepts_the_dict_of_a_model(source, tmp_path):
    result = import_dataset(make("voc", source), out=str(tmp_path / "out"), names={1: "cat", 0: "dog"})
    assert result.class_names == ("dog", "cat")


def test_a_file_name_that_is_not_utf8(source, tmp_path):
    stem = os.fsdecode(b"caf\xe9")
    make("voc", source, {stem: [("cat", 5, 5, 50, 50)]})
    for _ in range(2):
        import_dataset(source, out=tmp_path / "out", overwrite=True)
    assert [path.stem for path in tmp_path.glob("out/labels/train/*")] == [stem]


@pytest.mark.parametrize("option", [{"val": 2}, {"names": 5}, {"images": 5}, {"tile": 1.5}, {"tsak": "obb"}])
def test_invalid_options_are_named(option, source, tmp_path):
    with pytest.raises(LeitnerError, match=min(option)):
        import_dataset(make("voc", source), out=tmp_path / "out", **option)
