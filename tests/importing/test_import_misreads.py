"""Each kind of misread, in every reader that could have it."""

import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from import_sources import FORMS, SCENE, SIZE, coco_document, make, picture, put, tags, voc_object, voc_xml
from PIL import Image

from leitner.datasets import import_dataset
from leitner.datasets.rasters import decode_raster
from leitner.datasets.readers import kitti
from leitner.utils.errors import LeitnerError

CAT = SCENE["a"][0]
NAMED_FORMATS = [name for name in FORMS if name != "darknet"]
CORNERS = "10 20 60 20 60 80 10 80"


def write_file(source, name, content):
    picture(put(source / name, content).with_name("a.jpg"))


def rename_class(source, old_name, new_name):
    for file in source.rglob("*.*"):
        if file.suffix != ".jpg":
            file.write_text(file.read_text("utf-8").replace(old_name, new_name), "utf-8")


@pytest.mark.parametrize("name", ["zone 1", "2 wheeler", "3d printer 2 b", "747", "e"])
@pytest.mark.parametrize("format_name", FORMS)
def test_class_names_with_spaces_and_numbers(format_name, name, source, imported):
    rename_class(make(format_name, source, {"a": [("dog", *CAT[1:])]}), "dog", name)
    assert imported().boxes() == {"a": [(name, *CAT[1:])]}


@given(
    name=st.sampled_from(["Car", "zone 1", "zone 0", "lane 12", "7"]),
    prefix=st.sampled_from(["0.00 0 1.85", "0 0 0", "1 3 -10", "-1 -1 -10", "0.5 1 -0.2"]),
    left=st.integers(0, 900),
    top=st.integers(0, 300),
    suffix=st.sampled_from(
        ["0 0 0 0 0 0 0", "1.67 1.87 3.69 -16.53 2.39 58.49 1.57", "-1 -1 -1 -1000 -1000 -1000 -10"]
    ),
    score=st.sampled_from(["", " 0.93", " 1"]),
)
def test_kitti_separates_numbered_classes_from_scores(name, prefix, left, top, suffix, score):
    box = left, top, left + 40, top + 30
    shape = kitti._parse_shape(f"{name} {prefix} {' '.join(map(str, box))} {suffix}{score}", "line 1")
    assert (shape.name, shape.box) == (name, box)


@pytest.mark.parametrize(
    ("endings", "expected_names", "difficult_count"),
    [
        (["ship", "ship 1", "ship false", "ship TRUE", "ship 2.0", "ship 0.87"], ["ship"], 3),
        (["zone 1", "zone 2", "zone 3"], ["zone 1", "zone 2", "zone 3"], 0),
        (["zone 1 0", "zone 1", "zone 2 1"], ["zone 1", "zone 2"], 1),
    ],
)
def test_dota_flags(endings, expected_names, difficult_count, source, imported):
    write_file(source, "a.txt", "".join(f"{CORNERS} {ending}\n" for ending in endings))
    result = imported()
    assert (result.names, result.counted("difficult and kept")) == (expected_names, difficult_count)


@pytest.mark.parametrize("endings", [["zone 1", "zone 2"], ["ship 0", "ship 3"], ["ship 0", "5 6 ship 0"]])
def test_ambiguous_dota_lines_are_rejected(endings, source, imported):
    write_file(source, "a.txt", "".join(f"{CORNERS} {ending}\n" for ending in endings))
    with pytest.raises(LeitnerError, match=r"a\.txt, line \d: (cannot tell|expected a class)"):
        imported()


@pytest.mark.parametrize("format_name", NAMED_FORMATS)
def test_normalized_coordinates_are_rejected(format_name, source, imported):
    make(format_name, source, {"b": [("cat", 0.1, 0.2, 0.6, 0.9)]})
    with pytest.raises(LeitnerError, match=r"b\.jpg.*normalized"):
        imported()


@pytest.mark.parametrize(
    ("task", "fields"),
    [("segment", {"segmentation": [[0.1, 0.2, 0.3, 0.2, 0.3, 0.6]]}), ("pose", {"keypoints": [0.2, 0.3, 2]})],
)
def test_normalized_geometry_beside_a_pixel_box_is_rejected(task, fields, source, imported):
    document = coco_document({"a": [CAT]})
    document["annotations"][0] |= fields
    write_file(source, "all.json", document)
    with pytest.raises(LeitnerError, match="normalized"):
        imported(f"task={task}")


def test_coco_boxes_given_as_corners_are_rejected(source, imported):
    document = coco_document({"a": [CAT] * 3})
    for index, annotation in enumerate(document["annotations"]):
        annotation["bbox"] = [100 + index, 50, 180, 110]
    write_file(source, "all.json", document)
    with pytest.raises(LeitnerError, match=r"\[left, top, width, height\]"):
        imported()


@pytest.mark.parametrize("format_name", FORMS)
def test_an_image_that_lost_its_objects_is_not_background(format_name, source, imported):
    make(format_name, source, SCENE | {"b": [("car", 30, 30, 30, 60)]})
    result = imported()
    assert (set(result.rows), result.counted("all their objects were dropped")) == ({"a", "c"}, 1)


def test_crowds_unread_shapes_and_mask_images_are_not_background(source, imported):
    document = coco_document(SCENE)
    document["annotations"][-1] |= {"iscrowd": 1, "segmentation": {"size": SIZE[::-1], "counts": [9, 200 * 120 - 9]}}
    put(make("coco", source / "coco") / "labels" / "all.json", document)
    cvat_file = make("cvat", source / "cvat") / "labels" / "all.xml"
    put(cvat_file, cvat_file.read_text().replace('<box label="car"', '<polyline label="car"'))
    picture(make("voc", source / "voc", SCENE | {"b": []}) / "SegmentationClass" / "b.png")
    Image.new("RGB", SIZE).save(source / "voc" / "SegmentationClass" / "c.png")
    for format_name in ("coco", "cvat", "voc"):
        assert set(imported(path=source / format_name).rows) == {"a", "c"}
    assert imported("crowds=keep", path=source / "coco").boxes() == SCENE


def test_a_tile_with_only_part_of_an_object_is_not_background(source, imported):
    make("dota", source, {"a": [("car", 60, 22, 105, 50)]})
    result = imported("tile=100", "overlap=0")
    assert set(result.rows) == {"a__0_0", "a__0_20"} and all(result.rows.values())


@pytest.mark.parametrize("stem", ["license-plate", "README", "test", "classes", "labels", ".hidden", "50%25"])
@pytest.mark.parametrize("format_name", ["voc", "kitti", "dota", "darknet", "labelme"])
def test_no_label_file_is_skipped_for_its_name(format_name, stem, source, imported):
    make(format_name, source, {stem: [CAT], "other": [CAT]})
    assert list(imported().boxes().values()) == [[CAT], [CAT]]


@pytest.mark.parametrize("directory", ["image_1", "runs", "task2", "horizontal_shelves"])
def test_no_directory_is_skipped_for_its_name(directory, source, imported):
    for name, stem in ((directory, "a"), ("image_2", "b")):
        picture(put(source / name / f"{stem}.xml", voc_xml([voc_object(*CAT)])).with_suffix(".jpg"))
    assert imported().boxes() == {"a": [CAT], "b": [CAT]}


@pytest.mark.parametrize("name", ["stuff_shelf.json", "no_keypoints.json"])
def test_no_coco_file_is_skipped_for_its_name(name, source, imported):
    put(make("coco", source, {"a": [CAT]}) / "labels" / name, coco_document({"b": [CAT]}))
    picture(source / "images" / "b.jpg")
    assert imported().boxes() == {"a": [CAT], "b": [CAT]}


@pytest.mark.parametrize("name", ["stuff_train2017.json", "person_keypoints_train2017.json"])
def test_official_coco_files_of_other_tasks_are_counted(name, source, imported):
    for file_name, stem in (("instances_val2017.json", "a"), (name, "b")):
        picture(put(source / file_name, coco_document({stem: [CAT]})).with_name(f"{stem}.jpg"))
    result = imported()
    assert (result.boxes(), result.counted("made for another task")) == ({"a": [CAT]}, 1)


@pytest.mark.parametrize("format_name", ["coco", "cvat"])
def test_percent_encoded_image_names(format_name, source, imported):
    make(format_name, source, {"caf%C3%A9%201": [CAT]})
    (source / "images" / "caf%C3%A9%201.jpg").rename(source / "images" / "café 1.jpg")
    assert imported().boxes() == {"café 1": [CAT]}


@pytest.mark.parametrize(
    "geometry",
    [
        tags(polygon=tags(x1=10, y1=20, x2=60, y2=20, x3=60, y3=80)),
        tags(polygon="".join(tags(pt=tags(x=x, y=y)) for x, y in [(10, 20), (60, 20), (60, 80)])),
        tags(segmentation="[10, 20, 60, 20, 60, 80]"),
    ],
)
def test_voc_polygons(geometry, source, imported):
    for element in (voc_object(*CAT, extra=geometry), tags(object=tags(name="cat") + geometry)):
        write_file(source, "a.xml", voc_xml([element]))
        assert imported("task=segment").outlines("a")[0].round(2).tolist() == [[10, 20], [60, 20], [60, 80]]
        assert imported().counted("polygons and masks dropped") == 1


def test_an_angle_without_a_unit_is_counted(source, imported):
    write_file(source, "a.xml", voc_xml([voc_object(*CAT, extra=tags(angle=angle)) for angle in ("0.0", "30")]))
    assert imported().counted("<angle> elements dropped") == 1


def test_cvat_ellipses_and_row_major_masks(source, imported):
    shapes = '<ellipse label="e" cx="100" cy="60" rx="30" ry="10" rotation="90"/>'
    shapes += '<mask label="m" rle="10, 10, 10, 10" left="5" top="7" width="20" height="2"/>'
    write_file(source, "all.xml", tags(annotations=f'<image name="a.jpg" width="200" height="120">{shapes}</image>'))
    assert imported("task=segment").boxes() == {"a": [("e", 90, 30, 110, 90), ("m", 15, 7, 25, 9)]}


def test_darknet_polygons_with_names_from_the_option(source, imported):
    write_file(source, "a.txt", "1 0.05 0.25 0.3 0.25 0.3 0.5\n")
    assert imported("task=segment", "names=pear,mug").boxes() == {"a": [("mug", 10, 30, 60, 60)]}
    with pytest.raises(LeitnerError, match="names=A,B"):
        imported()


@pytest.mark.parametrize("encoding", ["gb2312", "shift_jis", "utf-16"])
@pytest.mark.parametrize("format_name", ["voc", "cvat"])
def test_xml_in_its_declared_encoding(format_name, encoding, source, imported):
    (file,) = make(format_name, source, {"a": [CAT]}).glob("labels/*")
    body = file.read_text().removeprefix('<?xml version="1.0"?>').replace("cat", "猫")
    file.write_text(f'<?xml version="1.0" encoding="{encoding}"?>{body}', encoding)
    assert imported().boxes() == {"a": [("猫", *CAT[1:])]}


def test_xml_entities_are_not_expanded(source, imported, tmp_path):
    doctype = f'<!DOCTYPE annotation [<!ENTITY name SYSTEM "{put(tmp_path / "name.txt", "cat").as_uri()}">]>'
    write_file(source, "a.xml", doctype + tags(annotation=voc_object("big &name;", *CAT[1:])))
    with pytest.raises(LeitnerError, match=r"a\.xml: the entity &name;"):
        imported()


@pytest.mark.parametrize(
    ("suffix", "dtype", "channel_count"),
    [("png", "uint16", 1), ("png", "uint16", 3), ("png", "uint8", 4), ("tif", "uint8", 4), ("tif", "float32", 1)],
)
def test_tiles_keep_bands_and_bits(suffix, dtype, channel_count, source, tmp_path):
    make("dota", source, {"a": [CAT]}, f".{suffix}")
    pixels = np.random.default_rng(0).integers(0, 4096, (*SIZE[::-1], channel_count)).astype(dtype)
    cv2.imwrite(original := str(source / "images" / f"a.{suffix}"), pixels)
    import_dataset(source, out=tmp_path / "out", tile=120)
    tile = cv2.imread(str(tmp_path / "out" / "images" / "train" / f"a__0_0.{suffix}"), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(tile, cv2.imread(original, cv2.IMREAD_UNCHANGED)[:, :120], strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_tiles_are_cut_from_the_upright_image(suffix, orientation, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(np.arange(12 * 20, dtype=np.uint8).reshape(12, 20)).save(path, exif=exif)
    expected = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_GRAYSCALE)
    np.testing.assert_array_equal(decode_raster(str(path)).pages[0], expected)


@pytest.mark.parametrize("number", ["1e308", "1e999", "9" * 5000, "NaN"], ids=lambda text: text[:5])
@pytest.mark.parametrize("format_name", FORMS)
def test_absurd_numbers_are_rejected(format_name, number, source, imported):
    (file,) = make(format_name, source, {"a": [("cat", 150, 20, 150, 80)]}).glob("labels/*")
    coordinate = {"darknet": "0.75", "label-studio": "75.0", "rolabelimg": "150.0", "dior-r": "150.0"}
    put(file, file.read_text().replace(coordinate.get(format_name, "150"), number))
    with pytest.raises(LeitnerError, match=file.name) as error:
        imported()
    assert "No object is left" not in str(error.value)


@pytest.mark.parametrize("format_name", ["coco", "labelme", "label-studio", "voc", "cvat"])
def test_absurd_nesting_is_rejected(format_name, source, imported):
    (file,) = make(format_name, source, {"a": [CAT]}).glob("labels/*")
    depth = 200_000
    if file.suffix == ".json":
        head, brace, tail = file.read_text().rpartition("}")
        put(file, f'{head}, "extra": {"[" * depth}{"]" * depth}{brace}{tail}')
    else:
        put(file, file.read_text().replace("</annotation", "<a>" * depth + "</a>" * depth + "</annotation"))
    with pytest.raises(LeitnerError, match=rf"{file.name}.*(too deep|depth)"):
        imported()


@pytest.mark.parametrize(
    ("width", "height", "counts", "message"),
    [(40_000, 24_000, [5, 40_000 * 24_000 - 5], "limit of"), (120, 200, [5, 23_995], "aspect ratios differ")],
)
def test_coco_masks_that_cannot_belong_to_the_image(width, height, counts, message, source, imported):
    document = coco_document({"a": [CAT]})
    document["annotations"][0] |= {"id": 77, "segmentation": {"size": [height, width], "counts": counts}}
    write_file(source, "all.json", document)
    with pytest.raises(LeitnerError, match=f"annotation 77 .*{message}"):
        imported("task=segment")


def test_an_ascii_locale(source, tmp_path):
    rename_class(make("coco", source, {"café": [("dog", *CAT[1:])]}), "dog", "汽车")
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}
    command = [sys.executable, "-m", "leitner", "import", source, f"out={tmp_path / 'out'}", "names=汽车"]
    assert rb"\u6c7d\u8f66" in subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    assert "0: 汽车" in (tmp_path / "out" / "data.yaml").read_text("utf-8")
    assert (tmp_path / "out" / "labels" / "train" / "café.txt").read_text().startswith("0 ")
