"""LabelMe JSON and Label Studio JSON."""

import base64
import io
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from import_sources import (
    SCENE,
    SIZE,
    build_label_studio_rectangle,
    build_label_studio_task,
    build_labelme_document,
    picture,
    put,
    rasterize_polygon,
)
from PIL import Image

from leitner.datasets.readers import masks
from leitner.utils.errors import LeitnerError

CAT = SCENE["a"][0]
CAT_RECTANGLE = build_label_studio_rectangle(*CAT)


def encode_png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def encode_brush(mask):
    """Label Studio's rle: runs of one value are literals, and longer runs are repeats."""
    values = np.repeat(mask.ravel() * 255, 4).tolist()
    bits = f"{len(values):032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}" + f"0{0:02b}{0:03b}{values[0]:08b}"
    for value, run in itertools.groupby(values[1:]):
        for chunk in itertools.batched(run, 2**16, strict=False):
            bits += f"1{3:02b}{len(chunk) - 1:016b}{value:08b}"
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


def write_labelme(source, *shapes):
    picture(source / "a.jpg")
    put(source / "a.json", build_labelme_document(shapes))


def write_label_studio(source, *values):
    picture(source / "a.jpg")
    put(source / "export.json", [build_label_studio_task("/data/upload/3/12345678-a.jpg", values)])


@given(arrays(bool, (6, 9)))
def test_traced_polygons_cover_exactly_their_masks(mask):
    def count_runs(values):
        return [0] * int(values[0]) + [len(list(run)) for _, run in itertools.groupby(values)]

    for polygon in (
        masks.trace_run_lengths(count_runs(mask.ravel()), 9, 6),
        masks.trace_run_lengths(count_runs(mask.T.ravel()), 9, 6, column_major=True),
        masks.trace_run_lengths(masks.unpack_label_studio_counts(bytes(encode_brush(mask)), 54), 9, 6),
    ):
        assert (rasterize_polygon(np.reshape(polygon, (-1, 2)), mask.shape) == mask).all()


def test_labelme_shape_types(source, imported):
    write_labelme(
        source,
        ("box", "rectangle", [[60, 80], [10, 20]]),
        ("disc", "circle", [[100, 60], [106, 68]]),
        ("blob", "mask", [[30, 40], [39, 44]], {"mask": encode_png(np.ones((5, 10), np.uint8))}),
        ("parts", "polygon", [[5, 5], [20, 5], [20, 20]], {"group_id": 1}),
        ("parts", None, [[105, 5], [120, 5], [120, 30]], {"group_id": 1}),
        ("tip", "point", [[50, 50]]),
    )
    expected = [("box", 10, 20, 60, 80), ("disc", 90, 50, 110, 70), ("blob", 30, 40, 40, 45), ("parts", 5, 5, 120, 30)]
    for task in ("detect", "segment"):
        result = imported(f"task={task}")
        assert (result.boxes(), result.counted("shape_type point")) == ({"a": expected}, 1)


def test_labelme_rotated_boxes(source, imported):
    corners = [[50, 10], [90, 50], [50, 90], [10, 50]]
    write_labelme(source, ("cat", "rotation", corners))
    np.testing.assert_allclose(imported().outlines("a")[0], corners, atol=1e-3)


def test_labelme_images_are_found_by_image_path_or_extracted(source, imported):
    shapes = [("cat", "rectangle", [CAT[1:3], CAT[3:]])]
    picture(source / "photos" / "renamed.jpg")
    put(source / "a.json", build_labelme_document(shapes, "..\\photos\\renamed.jpg"))
    put(source / "b.json", build_labelme_document(shapes, imageData=encode_png(np.zeros(SIZE[::-1], np.uint8))))
    put(source / "settings.json", {"theme": "dark"})
    result = imported()
    assert result.boxes() == {"renamed": [CAT], "b": [CAT]}
    assert {path.name for path in result.out.iterdir() if path.is_dir()} == {"images", "labels"}


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (("cat", "circle", [[1, 2]]), r"shapes\[0\].*needs 2 points"),
        (("cat", "mask", [[1, 2], [9, 9]], {"mask": "AAAA"}), "not a PNG"),
        ((None, "polygon", [[1, 2], [9, 9], [9, 2]]), "no name"),
    ],
)
def test_invalid_labelme_shapes(shape, message, source, imported):
    write_labelme(source, shape)
    with pytest.raises(LeitnerError, match=rf"a\.json.*{message}"):
        imported()


def test_label_studio_region_types(source, imported):
    mask = np.zeros(SIZE[::-1], bool)
    mask[30:50, 100:160] = True
    write_label_studio(
        source,
        {"points": [[5, 10], [30, 10], [30, 50]], "polygonlabels": ["triangle"]},
        {"x": 50, "y": 50, "radiusX": 10, "radiusY": 5, "rotation": 90, "ellipselabels": ["ellipse"]},
        {"format": "rle", "rle": encode_brush(mask), "brushlabels": ["blob"]},
        {"x": 5, "y": 5, "width": 0.3, "keypointlabels": ["tip"]},
        {"choices": ["daytime"]},
    )
    result = imported("task=segment")
    expected = [("triangle", 10, 12, 60, 60), ("ellipse", 94, 40, 106, 80), ("blob", 100, 30, 160, 50)]
    assert (result.boxes(), result.counted("objects dropped")) == ({"a": expected}, 1)


def test_label_studio_rotates_about_the_top_left_corner_in_pixels(source, imported):
    write_label_studio(source, build_label_studio_rectangle("cat", 100, 20, 160, 30, rotation=90))
    np.testing.assert_allclose(imported().outlines("a")[0], [[100, 20], [100, 80], [90, 80], [90, 20]], atol=1e-3)


def test_label_studio_results_with_one_id_are_one_region(source, imported):
    geometry = {key: value for key, value in CAT_RECTANGLE.items() if key != "rectanglelabels"}
    values = [geometry, geometry | {"labels": ["cat"]}, geometry | {"choices": ["blurred"]}]
    task = build_label_studio_task("a.jpg", values)
    for result in task["annotations"][0]["result"]:
        result["id"] = "same"
    picture(put(source / "export.json", [task]).with_name("a.jpg"))
    result = imported()
    assert (result.boxes(), result.counted("objects dropped")) == ({"a": [CAT]}, 0)


def test_label_studio_uses_only_the_latest_submitted_annotation(source, imported):
    revised = build_label_studio_task("revised.jpg", [CAT_RECTANGLE], updated_at="2025-02-01")
    revised["annotations"] += build_label_studio_task("", [], updated_at="2025-01-01")["annotations"]
    predicted = build_label_studio_task("predicted.jpg", [CAT_RECTANGLE])
    predicted["predictions"], predicted["annotations"] = predicted["annotations"], []
    skipped = build_label_studio_task("skipped.jpg", [], was_cancelled=True)
    put(source / "export.json", [revised, predicted, skipped, build_label_studio_task("empty.jpg", [])])
    for stem in ("revised", "predicted", "skipped", "empty"):
        picture(source / f"{stem}.jpg")
    result = imported()
    assert (result.boxes(), result.counted("no submitted annotation")) == ({"revised": [CAT], "empty": []}, 2)


@pytest.mark.parametrize(
    "url", ["/data/upload/1/0a1b2c3d-my_photo_1.jpg", "s3://bucket/my%20photo%20(1).jpg?Signature=a/b.c"]
)
def test_label_studio_json_min_and_image_urls(url, source, imported):
    region = CAT_RECTANGLE | {"original_width": SIZE[0], "original_height": SIZE[1]}
    put(source / "export.json", [{"photo": url, "id": 1, "label": [region], "annotation_id": 7}])
    picture(source / "my photo (1).jpg")
    assert imported().boxes() == {"my photo (1)": [CAT]}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (CAT_RECTANGLE | {"x": 120, "width": 70}, "percentages, not pixels"),
        ({"rle": encode_brush(np.ones((3, 3), bool)), "brushlabels": ["cat"]}, "has 9 pixels"),
        ({"rle": encode_brush(np.ones(SIZE, bool))[:-3], "brushlabels": ["cat"]}, "truncated"),
    ],
)
def test_invalid_label_studio_regions(value, message, source, imported):
    write_label_studio(source, value)
    with pytest.raises(LeitnerError, match=rf"export\.json.*{message}"):
        imported()
