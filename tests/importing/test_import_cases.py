"""The inputs in cases/, each of which stands for one kind of misread."""

from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest

from leitner.datasets import import_dataset
from leitner.utils.errors import LeitnerError

CASES = Path(__file__).parent / "cases"
BOX = (0.3, 0.5, 0.4, 0.5)


def count_rows(result):
    return Counter((name, *values.round(4).tolist()) for rows in result.rows.values() for name, values in rows)


@pytest.mark.parametrize(
    ("case", "options", "expected"),
    [
        ("cvat-voc-rotation", ["task=detect"], {("rod", 0.5, 0.5, 0.1, 0.75): 2}),
        ("cvat-xml-mask", [], {("leaf", *BOX): 3}),
        ("cvat-coco-brush-masks", [], {("leaf", *BOX): 3}),
        ("voc-gb2312", [], {("汽车", *BOX): 2}),
        ("labelstudio-percent-names", [], {("sign", *BOX): 4}),
        ("makesense-labels-txt", [], {("pear", *BOX): 1, ("mug", *BOX): 1}),
        ("makesense-labels-txt", ["names=pear,mug"], {("pear", *BOX): 1, ("mug", *BOX): 1}),
        ("labelimg-classes-per-folder", [], {("nut", *BOX): 2, ("washer", *BOX): 2}),
    ],
)
def test_boxes(case, options, expected, imported):
    assert count_rows(imported(*options, path=CASES / case)) == expected


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("cvat-xml-mask", [("leaf", 10, 20, 50, 60)] * 3),
        ("cvat-coco-brush-masks", [("leaf", 10, 20, 50, 60)] * 3),
        ("coco-rle-size", [("c", 320, 120, 480, 360)]),
    ],
)
def test_masks(case, expected, imported):
    result = imported("task=segment", path=CASES / case)
    assert [box for boxes in result.boxes().values() for box in boxes] == expected
    assert result.counted("stands in") == 0


@pytest.mark.parametrize(
    ("case", "class_counts"),
    [
        ("kitti-class-with-number", {"zone 1": 1, "zone 2": 1}),
        ("dota-flag-spellings", {"ship": 5}),
        ("voc-license-plate", {"dog": 2}),
        ("labelimg-classes-per-folder", {"nut": 2, "bolt": 0, "washer": 2}),
    ],
)
def test_classes(case, class_counts, imported):
    result = imported(path=CASES / case)
    assert result.names == list(class_counts)
    assert Counter(row[0] for row in count_rows(result).elements()) == Counter(class_counts)


def test_kitti_columns_follow_a_numbered_class(imported):
    assert imported(path=CASES / "kitti-class-with-number").rows["a"][0][1].tolist() == [0.2, 0.5, 0.2, 0.25]


def test_a_rotation_attribute_selects_obb(tmp_path):
    assert import_dataset(CASES / "cvat-voc-rotation", out=tmp_path).task == "obb"


@pytest.mark.parametrize(
    ("case", "message"),
    [("coco-rle-oversized", r"annotation of image_id 1: .*32768x32768"), ("coco-normalized-boxes", "are normalized")],
)
def test_rejections(case, message, imported):
    with pytest.raises(LeitnerError, match=rf"instances\.json.*{message}"):
        imported("task=segment", path=CASES / case)


@pytest.mark.parametrize("case", ["dota-multipage-tiff", "dota-12-bit-tiff"])
def test_tiles_keep_all_pages_and_bits(case, tmp_path):
    import_dataset(CASES / case, out=tmp_path)
    _, original = cv2.imreadmulti(str(CASES / case / "images" / "a.tif"), flags=cv2.IMREAD_UNCHANGED)
    for left in (0, 176):
        _, pages = cv2.imreadmulti(str(tmp_path / "images" / "train" / f"a__{left}_0.tif"), flags=cv2.IMREAD_UNCHANGED)
        np.testing.assert_array_equal(np.array(pages), np.array(original)[:, :, left : left + 1024], strict=True)
