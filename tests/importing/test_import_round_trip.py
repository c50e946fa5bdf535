"""What is written in any format comes back from the import, however the files were saved."""

import math
import tempfile
import unicodedata
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from import_sources import (
    FORMS,
    NAMES,
    ORIENTED,
    SCENE,
    SIZE,
    Imported,
    dior_object,
    make,
    picture,
    put,
    rolabelimg_object,
    turned,
    voc_object,
    voc_xml,
)
from PIL import Image

from leitner.datasets import geometry
from leitner.utils.errors import LeitnerError

quick = settings(max_examples=12, derandomize=True, deadline=None, database=None)


def span(length):
    return st.lists(st.integers(0, 4 * length), min_size=2, max_size=2, unique=True).map(sorted)


objects = st.builds(
    lambda name, xs, ys: (name, xs[0] / 4, ys[0] / 4, xs[1] / 4, ys[1] / 4),
    st.sampled_from(NAMES),
    span(SIZE[0]),
    span(SIZE[1]),
).filter(lambda entry: max(entry[1:]) > 4)  # a box inside the unit square is rejected as normalized
scenes = st.dictionaries(
    st.sampled_from(["a", "b c", "é.v2", "007"]), st.lists(objects, min_size=1, max_size=4, unique=True), min_size=1
)


@pytest.mark.parametrize("form", FORMS)
@quick
@given(scene=scenes)
def test_boxes_come_back(form, scene):
    with tempfile.TemporaryDirectory() as folder:
        result = Imported(make(form, Path(folder, "source"), scene), Path(folder, "out"))
    assert result.boxes() == scene
    assert {len(values) for rows in result.rows.values() for _, values in rows} == {8 if form in ORIENTED else 4}


@quick
@given(st.tuples(st.floats(60, 140), st.floats(50, 70), st.floats(2, 60), st.floats(2, 60), st.floats(0, math.pi)))
def test_rotated_boxes_come_back(box):
    points = turned(*box)
    labels = {
        "dota.txt": " ".join(map(str, points)) + " car",
        "dior.xml": voc_xml([dior_object("car", points)]),
        "rolabelimg.xml": voc_xml([rolabelimg_object("car", *box)]),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, text in labels.items():
            picture(put(Path(folder, name, name), text).with_suffix(".png"))
            result = Imported(Path(folder, name), Path(folder, f"{name}-out"))
            assert result.outlines(Path(name).stem)[0].ravel() == pytest.approx(points, abs=1e-3)


@settings(quick, max_examples=60)
@given(st.tuples(st.floats(0, 100), st.floats(0, 100), st.floats(5, 150), st.floats(5, 150), st.floats(0, math.pi)))
def test_clipping_agrees_with_opencv(box):
    points, window = turned(*box), (0, 0, 100, 100)
    clipped = geometry.clip_polygon(points, window)
    _, expected = cv2.rotatedRectangleIntersection(((50, 50), (100, 100), 0), (box[:2], box[2:4], math.degrees(box[4])))
    assert geometry.compute_area(clipped) == pytest.approx(cv2.contourArea(cv2.convexHull(expected)), rel=0.01)
    quad = geometry.four_corners(clipped)
    assert len(quad) == 8 and min(quad) >= 0 and max(quad) <= 100


SAVINGS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n \n" + text.replace("\n", " \n\n"),
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("saving", SAVINGS)
def test_ways_of_saving_text(form, saving, source, imported):
    for file in make(form, source).rglob("*.*"):
        if file.suffix != ".jpg":
            file.write_bytes(SAVINGS[saving](file.read_text()).encode())
    assert imported().boxes() == SCENE


@pytest.mark.parametrize("form", FORMS)
def test_file_names_as_people_have_them(form, tmp_path, imported):
    scene = {"café au lait": SCENE["a"], "b": SCENE["b"]}
    root = make(form, tmp_path / "mes données [1]", scene)
    (root / "images" / "café au lait.jpg").rename(root / "images" / unicodedata.normalize("NFD", "café au lait.jpg"))
    for file in list(root.rglob("*.*")):
        file.rename(file.with_suffix(file.suffix.upper()))
        file.with_name(f"._{file.name}").write_bytes(b"\0\5")
    put(root / "labels" / "README.txt", "Labelled in spring.")
    assert {unicodedata.normalize("NFC", stem): boxes for stem, boxes in imported(path=root).boxes().items()} == scene


@pytest.mark.parametrize("form", FORMS)
def test_a_broken_label_file_is_named(form, source, imported, tmp_path):
    file = min((make(form, source) / "labels").iterdir())
    file.write_text(file.read_text()[:-25])
    with pytest.raises(LeitnerError, match=file.name):
        imported()
    assert not (tmp_path / "out0").exists()


@pytest.mark.parametrize("form", ["kitti", "dota", "darknet"])
def test_a_utf16_file_among_others_is_not_passed_over(form, source, imported):
    file = make(form, source) / "labels" / "a.txt"
    file.write_text(file.read_text(), encoding="utf-16")
    with pytest.raises(LeitnerError, match=r"a\.txt: not UTF-8"):
        imported()


def marked(path, orientation):
    """A stored image that is white inside the box (20, 10, 60, 40)."""
    image, exif = Image.new("RGB", SIZE), Image.Exif()
    image.paste("white", (20, 10, 60, 40))
    exif[274] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, exif=exif)
    x, y, w, h = cv2.boundingRect((cv2.imread(str(path))[..., 0] > 128).astype(np.uint8))
    return ("cat", x, y, x + w, y + h)  # where training sees it


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_labels_drawn_on_stored_pixels_turn_with_the_image(orientation, suffix, source, imported):
    seen = marked(source / f"a.{suffix}", orientation)
    put(source / "a.xml", voc_xml([voc_object("cat", 20, 10, 60, 40)]))
    # The stated size gives a quarter turn away; nothing gives away a mirror or a half turn.
    assert imported(*["exif=stored"] * (orientation < 5)).boxes() == {"a": [seen]}


@pytest.mark.parametrize("stated", [SIZE[::-1], None])
def test_labels_drawn_on_the_upright_image_stay(stated, source, imported):
    seen = marked(source / "a.jpg", 6)
    put(source / "a.xml", voc_xml([voc_object(*seen)], stated))
    result = imported()
    assert result.boxes() == {"a": [seen]}
    assert result.counted("exif=stored") == (stated is None)
