"""The exports hold each label and suggestion of the suspect images, with its geometry and its mark."""

import json
import zipfile

import numpy as np
import pytest
from faster_coco_eval import COCO
from lxml import etree
from test_audit import CorruptedDataset

from leitner.audit.exports import EXPORT_FORMATS, export_suspects

NAMES = ['<b>"a" & b', "安全帽", "disc"]
SIZE = np.array([96, 72])


def read_coco(directory):
    """Like the other readers, yield (image file, class name, is suggestion, outline or corners, keypoints)."""
    coco = COCO(str(next(directory.glob("annotations/*_default.json"))))
    for entry in coco.anns.values():
        name, is_suggestion = coco.cats[entry["category_id"]]["name"], entry["attributes"]["suggestion"]
        assert name.startswith("suggested: ") == is_suggestion
        points = entry["segmentation"] or np.reshape(entry["bbox"], (2, 2)).cumsum(0)
        keypoints = np.reshape(entry.get("keypoints", []), (-1, 3))[:, :2]
        image = directory / "images/default" / coco.imgs[entry["image_id"]]["file_name"]
        yield image, name.removeprefix("suggested: "), is_suggestion, points, keypoints


def read_cvat(directory):
    root = etree.fromstring(zipfile.ZipFile(directory.with_suffix(".zip")).read("annotations.xml"))
    assert root.xpath("meta/task/labels/label/name/text()") == NAMES

    def parse_points(shape):
        return [[*map(float, point.split(","))] for point in shape.get("points").split(";")]

    for shape in root.xpath("image/box | image/polygon"):
        is_suggestion = shape.findtext("attribute[@name='suggestion']") == "true"
        assert (shape.get("source") == "auto") == is_suggestion
        keys = ("xtl", "ytl", "xbr", "ybr")
        points = parse_points(shape) if shape.tag == "polygon" else [float(shape.get(key)) for key in keys]
        keypoints = [*map(parse_points, shape.xpath("../points[@group_id=$group]", group=shape.get("group_id", "")))]
        yield directory / "images" / shape.getparent().get("name"), shape.get("label"), is_suggestion, points, keypoints


def read_label_studio(directory):
    config = etree.parse(directory / "config.xml")
    for task in json.loads((directory / "tasks.json").read_text()):
        image = directory / task["data"]["image"].removeprefix("/data/local-files/?d=")
        for key in ("annotations", "predictions"):
            regions = [region for entry in task[key] for region in entry["result"]]
            for region in (region for region in regions if "parentID" not in region):
                value = region["value"]
                (name,) = value[region["type"]]
                assert config.xpath("*[@name=$control]/Label[@value=$name]", control=region["from_name"], name=name)
                points = value.get("points") or np.cumsum(
                    [[value["x"], value["y"]], [value["width"], value["height"]]], 0
                )
                children = [child["value"] for child in regions if child.get("parentID") == region["id"]]
                keypoints = [(child["x"], child["y"]) * SIZE / 100 for child in children]
                yield image, name, key == "predictions", points * SIZE / 100, keypoints


READERS = {"coco": read_coco, "cvat": read_cvat, "label-studio": read_label_studio}


@pytest.mark.parametrize("task", ["detect", "obb", "pose"])
def test_each_format_holds_the_labels_and_the_marked_suggestions(tmp_path, monkeypatch, task):
    result = CorruptedDataset(tmp_path, monkeypatch, task, names=NAMES).audit()
    expected = [
        (suspect.image.path, annotation, is_suggestion)
        for suspect in result.suspects
        for annotation, is_suggestion in [
            *((label, False) for label in suspect.image.annotations),
            (suspect.suggestion, True),
        ]
        if annotation
    ]
    assert sum(is_suggestion for *_, is_suggestion in expected) == 3
    for format_name in EXPORT_FORMATS:
        export_suspects(format_name, tmp_path / format_name, result.suspects, result.names)
        exported = READERS[format_name](tmp_path / format_name)
        for (image, name, mark, points, keypoints), (source, annotation, is_suggestion) in zip(
            exported, expected, strict=True
        ):
            assert image.read_bytes() == source.read_bytes()
            assert not image.samefile(source)
            assert (name, mark) == (NAMES[annotation.class_id], is_suggestion)
            outline = annotation.get_points() if annotation.is_polygon else annotation.get_bounds().reshape(2, 2)
            assert np.ravel(points) == pytest.approx((outline * SIZE).ravel(), abs=0.02)
            expected_keypoints = np.reshape(annotation.keypoints, (-1, 3))[:, :2] * SIZE
            assert np.ravel(keypoints) == pytest.approx(expected_keypoints.ravel(), abs=0.02)

        export_suspects(format_name, tmp_path / format_name, [], result.names)
        assert list(READERS[format_name](tmp_path / format_name)) == list((tmp_path / format_name).rglob("*.png")) == []
