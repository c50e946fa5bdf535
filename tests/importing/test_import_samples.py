"""Real files, as their makers saved them, with known answers."""

import zipfile
from collections import Counter
from pathlib import Path

import pytest

ARCHIVE = Path(__file__).parents[3] / "shared" / "data" / "formats.zip"
pytestmark = pytest.mark.skipif(not ARCHIVE.exists(), reason="needs the format samples in ../shared/data/formats.zip")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(folder)
    return next(folder.rglob("voc-100")).parent


def classes(result):
    return Counter(name for rows in result.rows.values() for name, _ in rows)


def test_bccd(samples, imported):
    result = imported(path=samples / "voc-bccd")
    assert {split: len(stems) for split, stems in result.splits.items()} == {"train": 205, "val": 87, "test": 72}
    assert classes(result) == {"RBC": 4155 - 2, "WBC": 372, "Platelets": 361}
    assert result.counted("no area") == 2


def test_the_five_copies_of_voc_100_agree(samples, imported):
    voc = imported(path=samples / "voc-100" / "voc")
    assert (len(voc.rows), classes(voc).total(), len(voc.names), voc.counted("difficult")) == (100, 273, 20, 38)
    expected = {stem: sorted(boxes) for stem, boxes in voc.boxes().items()}
    for copy in ("coco/v1.json", "coco/v2.json", "darknet", "cvat.xml"):
        other = imported(path=samples / "voc-100" / copy)
        assert {stem: sorted(boxes) for stem, boxes in other.boxes().items()} == expected
        assert other.splits == voc.splits


@pytest.mark.parametrize("task", ["detect", "segment"])
def test_coco_tiny(task, samples, imported):
    result = imported(f"task={task}", path=samples / "coco-tiny")
    assert (len(result.rows), classes(result).total(), result.counted("crowds")) == (50, 382 - 5, 5)
    assert (len(result.names), result.names[11], sum(not rows for rows in result.rows.values())) == (80, "stop sign", 2)


def test_coco_tiny_keypoints(samples, imported):
    result = imported("task=pose", path=samples / "coco-tiny")
    assert (result.names, result.data["kpt_shape"]) == (["person"], [17, 3])
    assert result.data["flip_idx"] == [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]


def test_kitti_sample(samples, imported):
    result = imported(path=samples / "kitti")
    assert (len(result.rows), classes(result).total(), result.counted("DontCare")) == (3, 6, 4)


def test_dota_sample(samples, imported):
    whole, tiled = imported("tile=0", path=samples / "dota"), imported(path=samples / "dota")
    assert {stem: len(rows) for stem, rows in whole.rows.items()} == {"P0706": 536, "P1888": 64}
    assert whole.counted("difficult") == 6
    assert classes(tiled).total() - tiled.counted("repeated where tiles overlap") == 536 + 64


def test_dior_sample(samples, imported):
    assert imported(path=samples / "dior-r").boxes() == {"00001": [("golffield", 133, 237, 684, 672)]}
