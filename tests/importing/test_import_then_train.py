"""`leitner train data=SOURCE` for each format and task."""

import json

import pytest
from import_sources import SCENE, coco_document, make, picture, put, snapshot
from ultralytics.utils import YAML

from leitner.cli import run
from leitner.datasets import import_dataset

CASES = [
    *(("coco", head) for head in ("-seg", "-pose")),
    *((form, "-obb") for form in ("dota", "dior-r")),
    *((form, "") for form in ("voc", "kitti", "darknet", "cvat", "labelme", "label-studio")),
]


@pytest.mark.parametrize(("form", "head"), CASES)
def test_a_source_trains(form, head, source, tmp_path, monkeypatch):
    monkeypatch.setenv("LEITNER_CACHE", str(tmp_path / "cache"))
    make(form, source, dict.fromkeys("abc", SCENE["a"]))
    if form == "coco":
        document = json.loads((source / "labels" / "all.json").read_text())
        for annotation in document["annotations"]:
            x, y, w, h = annotation["bbox"]
            annotation |= {"segmentation": [[x, y, x + w, y, x, y + h]], "keypoints": [x + 5, y + 5, 2, 0, 0, 0]}
        put(source / "labels" / "all.json", document)
    with (source / "images" / "a.jpg").open("ab") as file:
        file.write(b"\0")  # a JPEG that does not end in its end marker tempts a trainer to repair it
    before = snapshot(source)

    settings = "epochs=1 imgsz=64 batch=2 workers=0 device=cpu plots=False amp=False name=run"
    run(["train", f"model=yolo11n{head}.yaml", f"data={source}", f"project={tmp_path}", *settings.split()])

    assert (tmp_path / "run" / "weights" / "last.pt").exists()
    assert len((tmp_path / "run" / "leitner" / "images.csv").read_text().splitlines()) == 1 + 2
    assert snapshot(source) == before


def test_ultralytics_reads_class_names_as_text(source, tmp_path):
    names = ["1e3", "09", "None", "no", "it's", "2 wheeler", "汽车"]
    picture(put(source / "all.json", coco_document({"a": [("no", 5, 5, 50, 50)]}, names=names)).with_name("a.jpg"))
    assert list(YAML.load(import_dataset(source, out=tmp_path / "out").data_yaml)["names"].values()) == names
