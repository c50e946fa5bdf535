"""`audit_labels` and `apply_decisions` from end to end, mostly with a network that outputs the correct labels."""

import json
import os
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
import ultralytics
import yaml
from support import HEADS, ROOT, tiny_model
from test_predictor import install_oracle

from leitner import LeitnerError
from leitner.audit.annotations import read_annotations
from leitner.audit.decisions import Decision, DecisionFile, format_image_key, serialize_change, write_decision_file
from leitner.cli import run
from leitner.detection.detections import Detections
from leitner.shapes import draw
from leitner.yolo.images import image_keys
from leitner.yolo.scoring.audit import audit_labels
from leitner.yolo.scoring.auditors import create_audit
from leitner.yolo.scoring.corrections import apply_decisions
from leitner.yolo.scoring.predictor import Predictor

NAMES = ["triangle", "square", "disc"]
IMAGE_SIZE = 192


def save_model(directory, task="detect", **train_args):
    """Save an untrained model, whose scores are all below the audit's threshold."""
    path = directory / "run" / "weights" / "best.pt"
    path.parent.mkdir(parents=True)
    model = ultralytics.YOLO(tiny_model(directory, task), task=task).model
    model.names = dict(enumerate(NAMES))
    torch.save({"model": model, "train_args": {"task": task, "imgsz": IMAGE_SIZE} | train_args}, path)
    return path


def shift_annotation(annotation):
    """Move `annotation` towards the image's center by 45% of its width."""
    x, _, width, _ = annotation.get_box()
    offset, coordinates = np.array([np.copysign(0.45 * width, 0.5 - x), 0]), np.reshape(annotation.coordinates, (-1, 2))
    coordinates[: None if annotation.is_polygon else 1] += offset
    keypoints = tuple((point[0] + offset[0], *point[1:]) for point in annotation.keypoints)
    return replace(annotation, coordinates=tuple(coordinates.round(5).ravel().tolist()), keypoints=keypoints)


class CorruptedDataset:
    """Drawn shapes with one error of each kind, and a model that predicts the labels as they were before."""

    def __init__(self, directory, monkeypatch, task="detect", model_task=None, names=NAMES):
        self.directory, self.root, self.task, self.names = directory, directory / "data", model_task or task, names
        self.data = draw(self.root, 12, 2, task)
        self.data.write_text(json.dumps(json.loads(self.data.read_text()) | {"names": names}))
        self.keypoint_shape = [3, 3] if task == "pose" else None
        self.correct = self.read_labels(self.root)
        truth = self.read_labels(draw(directory / "truth", 12, 2, self.task).parent)
        install_oracle(monkeypatch, lambda path: "\n".join(row.format_line() for row in truth[Path(path).stem[-5:]]))
        self.model = save_model(directory, self.task, data=str(self.data))

        stems = [stem for stem, rows in self.correct.items() if len(rows) >= 2]
        empty_stem = next(stem for stem, rows in self.correct.items() if not rows)
        self.stems = dict(zip(("missing", "wrong class", "badly placed"), stems, strict=False))
        self.stems["marks nothing"] = empty_stem
        missing, wrong, misplaced = (self.correct[stem] for stem in stems[:3])
        self.write_labels("missing", missing[1:])
        self.write_labels("wrong class", [replace(wrong[0], class_id=(wrong[0].class_id + 1) % 3), *wrong[1:]])
        self.write_labels("badly placed", [*misplaced[:-1], shift_annotation(misplaced[-1])])
        self.write_labels("marks nothing", missing[:1])

    def get_label_file(self, kind):
        return self.root / "labels" / "train" / f"{self.stems[kind]}.txt"

    def write_labels(self, kind, annotations):
        self.get_label_file(kind).write_text("".join(f"{annotation.format_line()}\n" for annotation in annotations))

    def read_labels(self, root):
        files = sorted((root / "labels" / "train").glob("*.txt"))
        return {file.stem: [*read_annotations(file, self.keypoint_shape).values()] for file in files}

    def audit(self, **arguments):
        return audit_labels(self.model, out=self.directory / "audit", **arguments)

    def write_decisions(self, suspects, action):
        decisions = [
            {"action": action}
            | serialize_change(format_image_key(suspect.image.relative_path), suspect.label, suspect.suggestion)
            for suspect in suspects
        ]
        header = {"data": str(self.data), "task": self.task, "names": self.names, "keypoint_shape": self.keypoint_shape}
        path = self.directory / f"{action}.json"
        path.write_text(json.dumps({"version": 1, **header, "decisions": decisions}))
        return path


@pytest.fixture
def corrupted(tmp_path, monkeypatch):
    return CorruptedDataset(tmp_path, monkeypatch)


def read_files(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*.*") if path.suffix != ".cache"}


def get_stems(result):
    return sorted((suspect.kind, suspect.image.path.stem) for suspect in result.suspects)


@pytest.mark.parametrize(
    ("task", "model_task"), [*zip(HEADS, HEADS, strict=True), ("segment", "detect"), ("pose", "detect")]
)
def test_accepting_every_suggestion_restores_the_labels_in_a_copy(tmp_path, monkeypatch, task, model_task):
    dataset = CorruptedDataset(tmp_path, monkeypatch, task, model_task)
    original_files = read_files(dataset.root)
    result = dataset.audit()
    assert get_stems(result) == sorted(dataset.stems.items())

    copy = apply_decisions(dataset.write_decisions(result.suspects, "accept"), tmp_path / "copy")
    assert (copy.added_count, copy.changed_count, copy.removed_count, copy.conflicts) == (1, 2, 1, [])
    assert read_files(dataset.root) == original_files
    for stem, labels in dataset.read_labels(tmp_path / "copy").items():
        assert len(labels) == len(dataset.correct[stem])
        for expected in dataset.correct[stem]:
            label = max(labels, key=expected.compute_iou)
            assert label.compute_iou(expected) > (0.7 if model_task == "segment" else 0.98)
            assert (label.class_id, label.is_polygon) == (expected.class_id, expected.is_polygon)
            assert np.shape(label.keypoints) == np.shape(expected.keypoints)
            if model_task == "pose":
                assert np.array(label.keypoints) == pytest.approx(np.array(expected.keypoints), abs=1e-3)
    again = dataset.audit(data=copy.data)
    assert (again.suspects, again.image_count) == ([], 12)


def test_the_commands_print_counts_and_the_table_has_whole_boxes(corrupted, tmp_path, capsys):
    label_file = corrupted.get_label_file("marks nothing")
    label_file.write_bytes(b"\xef\xbb\xbf\r\n\r\n1 0.5 0.5 0.22 0.3\r\n")
    run(["audit", f"model={corrupted.model}", f"out={tmp_path}/out"])
    output = capsys.readouterr().out
    assert "4 (1 missing, 1 wrong class, 1 badly placed, 1 marks nothing)" in output
    assert output.splitlines()[-1] == f"{tmp_path}/out/audit.html"

    table = pl.read_csv(tmp_path / "out/suspects.csv")
    assert table["score"].is_sorted(descending=True)
    spurious = table.filter(kind="marks nothing").drop("score", "kind", "path").row(0)
    assert spurious == (str(label_file), 3, "square", None, 0.5, 0.5, 0.22, 0.3, None)
    missing, expected = table.filter(kind="missing"), corrupted.correct[corrupted.stems["missing"]][0]
    assert missing.select("x", "y", "width", "height").row(0) == pytest.approx(expected.coordinates, abs=1e-4)
    assert [*map(float, missing["suggestion"].item().split())] == pytest.approx(
        [expected.class_id, *expected.coordinates], abs=1e-4
    )
    images = pl.read_csv(tmp_path / "out/images.csv")
    assert images.columns == ["path", "precision", "recall", "sufficiency", "tier", "classes", "suspicion"]
    assert set(images.filter(pl.col("suspicion") > 0)["path"]) == set(table["path"])

    decisions = corrupted.write_decisions(corrupted.audit().suspects, "accept")
    run(["apply", str(decisions), f"out={tmp_path}/copy"])
    assert capsys.readouterr().out.splitlines()[-2:] == [
        "Labels added: 1, changed: 2, removed: 1. Suspects dismissed: 0.",
        f"{tmp_path}/copy/data.yaml",
    ]


def test_top_min_score_and_classes_shorten_the_list(corrupted):
    everything = corrupted.audit().suspects
    result = audit_labels(ultralytics.YOLO(corrupted.model), corrupted.data, out=corrupted.directory / "audit", top=1)
    assert (result.suspects, result.omitted_count) == (everything[:1], 3)
    assert corrupted.audit(min_score=everything[1].score).suspects == everything[:2]
    class_id = corrupted.correct[corrupted.stems["missing"]][0].class_id
    suspects = corrupted.audit(classes=[class_id]).suspects
    assert {annotation.class_id for suspect in suspects for annotation in suspect.get_annotations()} == {class_id}


def test_dismissed_suspects_stay_dismissed_across_copies(corrupted, tmp_path):
    suspects = corrupted.audit().suspects
    first = corrupted.write_decisions(suspects[:2], "dismiss")
    result = corrupted.audit(decisions=first)
    assert (result.suspects, result.dismissed_count) == (suspects[2:], 2)
    first_copy = apply_decisions(first, tmp_path / "first").data
    second_copy = apply_decisions(corrupted.write_decisions(suspects[2:], "dismiss"), tmp_path / "second", first_copy)
    assert read_files(tmp_path / "second/labels") == read_files(corrupted.root / "labels")
    result = corrupted.audit(data=second_copy.data, imgsz=160)
    assert (result.suspects, result.dismissed_count) == ([], 4)
    assert pl.read_csv(result.images_csv)["suspicion"].max() < result.min_score


def test_a_copy_of_list_file_splits_keeps_the_keys_of_unchanged_images(corrupted, tmp_path):
    images = sorted((corrupted.root / "images/train").iterdir())
    (corrupted.root / "lists").mkdir()
    (corrupted.root / "lists/a.txt").write_text("\n".join(map(str, images[:6])), encoding="utf-8-sig")
    (corrupted.root / "b.txt").write_text("\n".join(f"./images/train/{path.name}" for path in images[6:]))
    settings = {"train": ["lists/a.txt", "b.txt"], "val": "images/val", "test": "images/absent", "names": NAMES}
    corrupted.data = tmp_path / "elsewhere.yaml"
    corrupted.data.write_text(yaml.safe_dump(settings | {"path": str(corrupted.root)}))
    suspects = corrupted.audit(data=corrupted.data).suspects
    copy = apply_decisions(corrupted.write_decisions(suspects, "accept"), tmp_path / "copy")
    assert copy.external_image_count == 0
    moved = (tmp_path / "copy").rename(tmp_path / "moved") / "data.yaml"
    audits = (create_audit(corrupted.model, {"data": str(data)}) for data in (corrupted.data, moved))
    before, after = (set(image_keys(audit.dataset, audit.data["path"]).tolist()) for audit in audits)
    assert (len(before), len(after), len(before & after)) == (12, 12, 8)


def test_images_outside_the_dataset_root_are_copied_and_reported(corrupted, tmp_path):
    corrupted.data = tmp_path / "config" / "data.yaml"
    corrupted.data.parent.mkdir()
    corrupted.data.write_text(
        json.dumps({"train": "../data/images/train", "val": "../data/images/val", "names": NAMES})
    )
    suspects = corrupted.audit(data=corrupted.data).suspects
    copy = apply_decisions(corrupted.write_decisions(suspects, "accept"), tmp_path / "copy")
    assert copy.external_image_count == 14
    result = corrupted.audit(data=copy.data)
    assert (result.suspects, result.image_count) == ([], 12)


def test_a_decision_on_a_label_that_changed_is_reported_and_the_others_apply(corrupted, tmp_path):
    decisions = corrupted.write_decisions(corrupted.audit().suspects, "accept")
    for kind in ("missing", "wrong class"):
        corrupted.write_labels(kind, corrupted.correct[corrupted.stems[kind]])
    (corrupted.root / "images/train" / f"{corrupted.stems['marks nothing']}.png").unlink()
    copy = apply_decisions(decisions, tmp_path / "copy")
    assert (copy.added_count, copy.changed_count, copy.removed_count) == (0, 1, 0)
    for kind, reason in {"missing": "already has", "wrong class": "has changed", "marks nothing": "no such"}.items():
        assert any(corrupted.stems[kind] in conflict and reason in conflict for conflict in copy.conflicts)


def test_apply_refuses_bad_input_and_writes_nothing(corrupted, tmp_path):
    path = corrupted.write_decisions([], "accept")
    valid, files = json.loads(path.read_text()), read_files(corrupted.root)
    for out, message in ((corrupted.root, "never changed in place"), (corrupted.root / "images/val/x", "is inside")):
        with pytest.raises(LeitnerError, match=message):
            apply_decisions(path, out)

    def suggest(line):
        return {"decisions": [{"action": "accept", "image": "a.png", "label": None, "suggestion": line}]}

    for change, message in (
        ({"version": 2}, "version is 2"),
        ({"names": NAMES[::-1]}, "other class names"),
        ({"decisions": [{"action": "maybe"}]}, "maybe"),
        (suggest("3 0.5 0.5 0.1 0.1"), "class id"),
        (suggest("0 50 50 10 10"), "outside the range"),
        (suggest("0 0.5 nan 0.1 0.1"), "finite"),
        (suggest(None), "neither"),
    ):
        path.write_text(json.dumps(valid | change))
        with pytest.raises(LeitnerError, match=rf"accept\.json.*{message}"):
            apply_decisions(path, tmp_path / "copy")
    path.write_text("<html>")
    for argv, message in (
        ([str(path), f"out={tmp_path}/copy"], "Cannot read"),
        ([f"out={tmp_path}/copy"], "Name a decisions file"),
        ([str(path)], "Name a new directory"),
        ([str(path), "output=x"], "Did you mean 'out'"),
    ):
        with pytest.raises(LeitnerError, match=message):
            run(["apply", *argv])
    assert read_files(corrupted.root) == files
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("export=cvta", "Did you mean 'cvat'"),
        ("top=0", "top=0 must"),
        ("min_score=high", "min_score=high must"),
        ("decisions=absent.json", "absent.json"),
        ("model=yolo11n.yaml", "needs a trained model"),
    ],
)
def test_a_bad_audit_option_is_named(argument, message):
    with pytest.raises(LeitnerError, match=message):
        run(["audit", argument])


def test_a_file_name_that_is_not_utf8_is_audited_exported_and_corrected(corrupted, tmp_path):
    stem = corrupted.stems["wrong class"]
    new_stem = os.fsdecode(b"caf\xe9" + stem.encode())
    for path in list(corrupted.root.glob(f"*/train/{stem}.*")):
        path.rename(path.with_stem(new_stem))
    result = corrupted.audit(export="cvat")
    assert pl.read_csv(result.suspects_csv).filter(kind="wrong class")["path"].item().endswith(rf"caf\xe9{stem}.png")
    assert (result.export_directory / "images" / f"caf%E9{stem}.png").exists()
    apply_decisions(corrupted.write_decisions(result.suspects, "accept"), tmp_path / "copy")
    assert corrupted.read_labels(tmp_path / "copy")[new_stem] == corrupted.correct[stem]


def test_the_audit_follows_an_imported_source_and_names_its_files(tmp_path, monkeypatch):
    monkeypatch.setenv("LEITNER_CACHE", str(tmp_path / "cache"))
    source = shutil.copytree(draw(tmp_path / "drawn", 6, 0).parent / "images/train", tmp_path / "voc")

    def write_voc(image, right):
        box = f"<bndbox><xmin>10</xmin><ymin>10</ymin><xmax>{right}</xmax><ymax>40</ymax></bndbox>"
        objects = "".join(f"<object><name>{name}</name>{box}</object>" for name in NAMES)
        image.with_suffix(".xml").write_text(f"<annotation><filename>{image.name}</filename>{objects}</annotation>")

    model = save_model(tmp_path, data=str(tmp_path / "deleted-cache" / "data.yaml"))
    monkeypatch.setattr("leitner.records.read_description", lambda _: {"source": str(source)})
    monkeypatch.setattr("leitner.records.read_ledger", lambda _: {})
    for right in (34, 58):
        for image in source.glob("*.png"):
            write_voc(image, right)
        result = audit_labels(model, out=tmp_path / "audit", min_score=0)
        table = pl.read_csv(result.suspects_csv)
        assert len(table) == result.label_count > 0
        assert table["width"].to_numpy() == pytest.approx((right - 10) / 96, abs=0.011)
        assert table["label_file"].to_list() == [str(source / f"{Path(path).stem}.xml") for path in table["path"]]
        assert table["line"].null_count() == len(table)
    assert list(result.names.values()) == NAMES  # the model's order, where a first import would sort them
    assert json.dumps(str(source)) in result.page.read_text(encoding="utf-8")  # the `data` of its decisions

    source_files, suspect = read_files(source), result.suspects[0]
    decision = Decision(True, format_image_key(suspect.image.relative_path), suspect.label, None)
    write_decision_file(tmp_path / "decisions.json", DecisionFile(str(source), "detect", NAMES, None, [decision]))
    shutil.rmtree(tmp_path / "cache")
    copy = apply_decisions(tmp_path / "decisions.json", tmp_path / "copy")
    shutil.rmtree(tmp_path / "cache")
    assert audit_labels(model, copy.data, out=tmp_path / "audit").label_count == result.label_count - 1
    assert read_files(source) == source_files


def test_classes_that_do_not_fit_the_model_are_refused(corrupted):
    for names, message in ((NAMES[::-1], "different order"), ([*NAMES, "star"], "has 3 classes")):
        corrupted.data.write_text(json.dumps(json.loads(corrupted.data.read_text()) | {"names": names}))
        with pytest.raises(LeitnerError, match=message):
            corrupted.audit()


def test_a_run_of_format_version_1_is_audited_with_its_history(tmp_path, shapes):
    with tarfile.open(ROOT / "tests/fixtures/runs-format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    result = audit_labels(tmp_path / "finished/weights/best.pt", shapes(), out=tmp_path / "audit")
    assert f"The training history of {result.label_count} labels" in result.page.read_text(encoding="utf-8")


@pytest.mark.parametrize(("task", "tile"), [*((task, False) for task in HEADS), ("detect", True)])
def test_a_model_that_finds_nothing_lists_each_label_once_with_its_line(tmp_path, shapes, task, tile):
    model = save_model(tmp_path, task, data=str(shapes(task)), tile=tile, imgsz=64)
    result = audit_labels(model, out=tmp_path / "audit", split="val", min_score=0)
    assert result.image_count == (32 if tile else 8)
    expected = [
        (file, line, annotation)
        for file in sorted((shapes(task).parent / "labels/val").iterdir())
        for line, annotation in read_annotations(file, [3, 3] if task == "pose" else None).items()
    ]
    assert sorted((suspect.image.label_file, suspect.line, suspect.label) for suspect in result.suspects) == expected
    assert max(suspect.score for suspect in result.suspects) < 0.25  # no class is learned, so none is listed by default


def test_an_audit_in_tiles_lists_a_missing_label_once_and_no_clipped_label(tmp_path, monkeypatch):
    data = draw(tmp_path / "data", 1, 8)
    for file in (data.parent / "labels/val").iterdir():
        file.write_text("0 0.75 0.25 0.25 0.25\n")  # the left tiles show a sixth of it
    objects = np.array([[60, 9, 84, 27], [38, 30, 50, 42]], float)  # in pixels; all four tiles show the second
    predict = Predictor.predict

    def predict_whole_objects(predictor, *arguments):
        for seen in predict(predictor, *arguments):
            boxes = objects - np.tile(predictor.dataset.labels[seen.image]["tile"][:2], 2)
            boxes = boxes[((boxes >= 0) & (boxes <= 64)).all(1)]
            yield replace(seen, found=Detections(boxes, np.zeros(len(boxes), int), np.ones(len(boxes))))

    monkeypatch.setattr(Predictor, "predict", predict_whole_objects)
    result = audit_labels(save_model(tmp_path, tile=True, imgsz=64), data, out=tmp_path / "audit", split="val")
    assert [suspect.kind for suspect in result.suspects] == ["missing"] * 8
    assert result.suspects[0].suggestion.get_bounds() * (96, 72, 96, 72) == pytest.approx(objects[1], abs=0.01)
