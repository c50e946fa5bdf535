"""What is particular to VOC, KITTI, DOTA and DIOR-R, and how splits are made."""

import math

import cv2
import numpy as np
import pytest
from import_sources import SCENE, dior_object, make, one_object, picture, put, tags, turned, voc_object, voc_xml
from PIL import Image

from leitner.utils.errors import LeitnerError

CAT = ("cat", 10, 20, 60, 80)
TEN = {f"{index:02d}": [CAT] for index in range(10)}


def voc(source, *objects, **file):
    picture(source / "JPEGImages" / "a.jpg")
    put(source / "Annotations" / "a.xml", voc_xml(objects or [voc_object(*CAT)], **file))


def test_parts_are_not_objects(source, imported):
    part = tags(part=tags(name="hand", bndbox=tags(xmin=1, ymin=1, xmax=9, ymax=9)))
    voc(source, voc_object(*CAT, extra=part))
    assert imported().boxes() == {"a": [CAT]}


def test_difficult(source, imported):
    voc(source, voc_object(*CAT), voc_object("dog", 1, 1, 9, 9, extra=tags(difficult=1)))
    kept, dropped = imported(), imported("difficult=drop")
    assert (len(kept.rows["a"]), kept.counted("difficult and kept")) == (2, 1)
    assert (dropped.boxes(), dropped.names) == ({"a": [CAT]}, ["cat", "dog"])


def test_one_based(source, imported):
    voc(source, voc_object("cat", 1, 1, 200, 120), voc_object("cat", 5, 5, 5, 5))
    assert imported().boxes() == {"a": [("cat", 1, 1, 200, 120)]}
    assert imported("one_based=true").boxes() == {"a": [("cat", 0, 0, 200, 120), ("cat", 4, 4, 5, 5)]}


@pytest.mark.parametrize("size", [None, (0, 0), ("", ""), ("Unspecified", 120)])
def test_the_image_gives_a_missing_size(size, source, imported):
    voc(source, size=size)
    assert imported().boxes() == {"a": [CAT]}


def test_a_stated_size_that_differs(source, imported):
    voc(source, size=(400, 240))
    assert imported().boxes() == {"a": [("cat", 5, 10, 30, 40)]}
    voc(source, size=(400, 120))
    with pytest.raises(LeitnerError, match=r"size=label.*200x120.*a\.xml says 400x120"):
        imported()
    assert imported("size=image").boxes() == {"a": [CAT]}
    assert imported("size=label").boxes() == {"a": [("cat", 5, 20, 30, 80)]}


def test_filename_counts_only_where_the_label_file_has_no_namesake(source, imported):
    voc(source, filename="b.jpg")
    picture(source / "JPEGImages" / "b.jpg")
    picture(source / "SegmentationClass" / "a.png")
    assert imported().boxes() == {"a": [CAT]}
    (source / "JPEGImages" / "a.jpg").unlink()
    assert imported().boxes() == {"b": [CAT]}


def test_class_names_that_look_the_same_are_one(source, imported):
    voc(source, voc_object("caf\xe9", 1, 1, 9, 9), voc_object(" cafe\u0301\n", 2, 2, 9, 9))
    assert imported().names == ["caf\xe9"]


def test_a_decimal_comma_is_named(source, imported):
    voc(source, voc_object("cat", "10,5", 20, 60, 80))
    with pytest.raises(LeitnerError, match=r"a\.xml: <xmin> is '10,5'"):
        imported()


def test_image_sets_of_two_years(source, imported):
    lists = {
        "VOC2007": {"Main/trainval": "00\n01\n", "Main/test": "02\n", "Main/cat_val": "00 1\n"},
        "VOC2012": {"Main/train": "02\n", "Main/val": "03\n", "Main/trainval": "02\n03\n", "Layout/val": "02\n"},
    }
    for year, files in lists.items():
        make("voc", source / year, dict(list(TEN.items())[:4]))
        for name, text in files.items():
            put(source / year / "ImageSets" / f"{name}.txt", text)
    result = imported()
    assert result.splits == {"train": ["00", "01", "02"], "val": ["03"], "test": ["02"]}
    assert result.counted("none of the split lists") == 3


def test_a_label_folder_finds_its_images_and_lists(source, imported):
    make("voc", source)
    put(source / "ImageSets" / "Main" / "train.txt", "\ufeffimages\\a.jpg\r\n\r\nb\r\nc")
    put(source / "ImageSets" / "Main" / "val.txt", "b")
    assert imported(path=source / "labels").splits == {"train": ["a", "c"], "val": ["b"]}


def test_a_made_split_depends_on_the_seed_and_not_the_format(source, imported):
    first, second = (imported(path=make(form, source / form, TEN)) for form in ("kitti", "coco"))
    assert first.splits == second.splits and len(first.splits["val"]) == 2
    assert "Made a validation split of 2 of the 10" in first.summary
    assert imported("seed=1", path=source / "coco").splits != first.splits
    assert len(imported("val=.5", path=source / "coco").splits["val"]) == 5


@pytest.mark.parametrize("seed", range(4))
def test_a_made_split_shares_out_the_few_images_with_objects(seed, source, imported):
    make("voc", source, dict.fromkeys(TEN, ()) | {"00": [CAT], "01": [CAT]})
    result = imported(f"seed={seed}")
    assert [sum(len(result.rows[stem]) for stem in stems) for stems in result.splits.values()] == [1, 1]


def test_kitti(source, imported):
    car, person, region = (one_object("kitti", *CAT).replace("cat", name) for name in ("Car", "Pedestrian", "DontCare"))
    for stem, text in (("0", person + region), ("1", car.replace("\n", " 0.9\n")), ("2", car)):
        put(source / "training" / "label_2" / f"{stem}.txt", text)
        put(source / "training" / "calib" / f"{stem}.txt", "P0: " + "7.07e+02 " * 12)
        picture(source / "testing" / "image_2" / f"{stem}.png", (50, 50))
    for folder in ("image_2", "image_3"):
        for stem in "01":
            picture(source / "training" / folder / f"{stem}.png")
    result = imported()
    assert result.boxes() == {"0": [("Pedestrian", *CAT[1:])], "1": [("Car", *CAT[1:])]}
    assert result.names == ["Car", "Pedestrian"]
    assert result.counted("DontCare") == result.counted("no such image") == 1


def test_dior_takes_the_boxes_of_the_task(source, imported):
    picture(source / "JPEGImages-trainval" / "a.jpg")
    put(source / "Annotations" / "Horizontal Bounding Boxes" / "a.xml", voc_xml([voc_object(*CAT)]))
    oriented = dior_object("cat", [50, 10, 90, 50, 50, 90, 10, 50])
    put(source / "Annotations" / "Oriented Bounding Boxes" / "a.xml", voc_xml([oriented]))
    assert imported().boxes() == {"a": [("cat", 10, 10, 90, 90)]}
    assert imported("task=detect").boxes() == {"a": [CAT]}


def test_a_clipped_rotated_box_keeps_its_angle(source, imported):
    voc(source, dior_object("cat", turned(30, 60, 90, 20, math.radians(30))))
    (outline,) = imported().outlines("a")
    assert outline.min() == 0
    assert cv2.minAreaRect(outline.astype(np.float32))[2] % 90 == pytest.approx(30, abs=0.1)


def test_tiles_show_what_their_labels_say(source, imported):
    boxes = [(10, 10, 30, 25), (85, 85, 99, 95), (95, 20, 115, 40), (200, 120, 228, 148)]
    image = Image.new("RGB", (230, 150))
    for box in boxes:
        image.paste("white", box)
    for stem in "ab":
        put(source / "labelTxt" / f"{stem}.txt", "".join(one_object("dota", "car", *box) for box in boxes))
        image.save(source / f"{stem}.png")
    result = imported("tile=100", "overlap=30")
    assert sorted({stem[0] for stem in stems} for stems in result.splits.values()) in ([{"a"}, {"b"}], [{"b"}, {"a"}])
    assert set(result.sizes.values()) == {(100, 100)} and len(result.sizes) == 2 * 3 * 2
    found = set()
    for stem, objects in result.boxes().items():
        pixels = cv2.imread(str(next(result.out.glob(f"images/*/{stem}.jpg"))))
        left, top = map(int, stem.split("_")[-2:])
        for _, x1, y1, x2, y2 in objects:
            assert pixels[int(y1) : int(y2), int(x1) : int(x2)].mean() > 245
            found.add((x1 + left, y1 + top, x2 + left, y2 + top))
    assert found == set(boxes)


def test_an_object_larger_than_a_tile_is_kept_once(source, imported):
    make("dota", source, {"a": [("car", 5, 5, 195, 115)]})
    result = imported("tile=64")
    assert sum(map(len, result.rows.values())) == result.counted("too large for a tile") == 1


def test_dota_is_tiled_by_default(source, imported):
    picture(make("dota", source, {"a": [CAT]}) / "images" / "a.jpg", (1900, 60))
    assert imported().splits == {"train": ["a__0_0", "a__824_0", "a__876_0"]}
    assert imported("tile=0").splits == {"train": ["a"]}


def test_names_chooses_and_orders_classes(source, imported):
    make("voc", source)
    result = imported("names=dog, cat")
    assert (result.names, result.boxes()) == (["dog", "cat"], SCENE | {"b": []})
    assert result.counted("not in names=") == 1
