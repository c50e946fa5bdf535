import cv2
import numpy as np
import pytest
from faster_coco_eval.core import mask as coco_mask
from import_sources import SCENE, SIZE, coco_document, picture, put, rasterize_polygon

from leitner.utils.errors import LeitnerError

TRAIN, VAL = {"a": SCENE["a"]}, {"b": SCENE["b"]}


def one_image(source, *annotations, **category):
    document = coco_document({"a": []}, names=["cat"])
    document["annotations"] = [{"image_id": "a", "category_id": 3, "bbox": [10, 20, 50, 60]} | a for a in annotations]
    document["categories"][0] |= category
    picture(source / "a.jpg")
    return put(source / "labels.json", document)


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("annotations/instances_{}2017.json", "{}2017"),  # official
        ("annotations/instances_{}2017.json", "images/{}2017"),
        ("{}/_annotations.coco.json", "{}"),  # Roboflow
        ("annotations/instances_{}.json", "images/{}"),  # CVAT
    ],
)
def test_layouts_keep_their_splits_though_images_share_a_name(labels, images, source, imported):
    for split, stem in (("train", "a"), ("valid", "b"), ("test", "c")):
        picture(source / images.format(split) / "0.jpg", comment=split)
        put(source / labels.format(split), coco_document({"0": SCENE[stem]}))
    put(source / "annotations" / "captions_train2017.json", {"images": [], "annotations": []})
    out = imported().out
    for split, objects in (("train", 2), ("val", 1), ("test", 0)):
        assert split.encode() in (out / "images" / split / "0.jpg").read_bytes()
        assert len((out / "labels" / split / "0.txt").read_text().splitlines()) == objects


def test_classes_follow_the_training_ids_and_join_by_name(source, imported):
    for split, scene, names in (("train", TRAIN, ["dog", "unused", "cat"]), ("val", VAL, ["car", "cat"])):
        picture(source / f"{min(scene)}.jpg")
        put(source / f"{split}.json", coco_document(scene, names=names))
    result = imported()
    assert result.names == ["dog", "unused", "cat", "car"]
    assert result.boxes() == TRAIN | VAL


def test_roboflows_parent_category_is_no_class(source, imported):
    document = coco_document(TRAIN)
    document["categories"] = [{"id": 0, "name": "pets", "supercategory": "none"}] + [
        category | {"supercategory": "pets"} for category in document["categories"]
    ]
    picture(put(source / "_annotations.coco.json", document).with_name("a.jpg"))
    assert imported().names == ["car", "cat", "dog"]


def test_losses_are_counted(source, imported):
    losses = {
        "crowds": {"iscrowd": 1},
        "no area": {"bbox": [5, 5, 0, 9]},
        "dropped: outside": {"bbox": [300, 5, 9, 9]},
        "clipped": {"bbox": [-10, 100, 30, 50]},
        "exact repeats": {"category_id": "3", "bbox": ["10", "20", "50", "60"]},
        "not among the images": {"image_id": 99},
    }
    one_image(source, {}, *losses.values())
    result = imported()
    assert result.boxes() == {"a": [("cat", 10, 20, 60, 80), ("cat", 0, 100, 20, 120)]}
    assert {words: result.counted(words) for words in losses} == dict.fromkeys(losses, 1)


def test_polygons(source, imported):
    parts = [[10, 10, 30, 10, 30, 30, 10, 30], [100, 50, 140, 50, 120, 90]]
    one_image(source, {"segmentation": parts[1:]}, {"segmentation": parts}, {"segmentation": []})
    result = imported("task=segment")
    single, joined, stand_in = result.outlines("a")
    assert single.ravel() == pytest.approx(parts[1], abs=1e-3)
    assert cv2.contourArea(joined.astype(np.float32)) == pytest.approx(400 + 800, abs=0.1)
    assert stand_in.ravel() == pytest.approx([10, 20, 60, 20, 60, 80, 10, 80], abs=1e-3)
    assert result.counted("stands in") == 1


@pytest.mark.parametrize("compressed", [True, False])
def test_a_mask_keeps_its_hole_and_its_parts(compressed, source, imported):
    mask = np.zeros(SIZE[::-1], np.uint8)
    cv2.circle(mask, (60, 50), 30, 1, thickness=14)
    mask[20:100, 105:190] = 1
    flat = mask.T.ravel()
    counts = np.diff([0, *(np.flatnonzero(np.diff(flat)) + 1), flat.size]).tolist()
    if compressed:
        counts = coco_mask.encode(np.asfortranarray(mask))["counts"].decode()
    one_image(source, {"segmentation": {"size": mask.shape, "counts": counts}})
    assert (rasterize_polygon(imported("task=segment").outlines("a")[0], mask.shape) == mask).all()


def test_keypoints(source, imported):
    points = [[20, 30, 2, 0, 0, 0, 50, 60, 1], [20, 30, 2, 900, 9, 2, 0, 0, 0], [0] * 9]
    one_image(source, *({"keypoints": p} for p in points), keypoints=["nose", "left_ear", "right_ear"])
    result = imported("task=pose")
    assert (result.data["kpt_shape"], result.data["flip_idx"]) == ([3, 3], [0, 2, 1])
    first, second = (values[4:].tolist() for _, values in result.rows["a"])
    assert first == [0.1, 0.25, 2, 0, 0, 0, 0.25, 0.5, 1]
    assert second == [0.1, 0.25, 2, 0, 0, 0, 0, 0, 0]
    assert result.counted("no keypoint") == result.counted("keypoints dropped") == 1


def test_cvats_rotation_attribute(source, imported):
    one_image(source, {"bbox": [60, 50, 80, 20], "attributes": {"rotation": 90.0}})
    assert imported().boxes() == {"a": [("cat", 90, 20, 110, 100)]}


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ({"category_id": 4}, "category_id 4"),
        ({"area": float("nan")}, "NaN"),
        ({"bbox": [1, 2, 3]}, "3 numbers"),
        ({"bbox": ["1,5", 2, 3, 4]}, r"annotations\[0\].bbox\[0\]"),
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "x, y pairs"),
        ({"segmentation": {"size": [120, 200], "counts": [5, 10**12]}}, "do not add up"),
        ({"segmentation": {"size": [10**6, 10**6], "counts": [10**12]}}, "cannot be"),
        ({"segmentation": {"size": [120, 200], "counts": "~~"}}, "compressed form"),
    ],
)
def test_bad_annotations(annotation, message, source, imported):
    one_image(source, annotation)
    with pytest.raises(LeitnerError, match=rf"labels\.json.*{message}"):
        imported("task=segment")


@pytest.mark.parametrize("task", ["segment", "pose"])
def test_a_task_that_the_labels_cannot_serve(task, source, imported):
    one_image(source, {})
    with pytest.raises(LeitnerError, match=f"task={task} needs"):
        imported(f"task={task}")


@pytest.mark.parametrize("name", ["images\\a.jpg", "C:\\Users\\me\\A.JPG", "../../../a.jpg", "{tmp}/a.jpg"])
def test_file_names_only_find_images(name, source, imported, tmp_path):
    document = coco_document(TRAIN)
    document["images"][0]["file_name"] = name.format(tmp=tmp_path)
    put(source / "labels.json", document)
    picture(source / "images" / "a.jpg")
    before = set(tmp_path.rglob("*"))
    result = imported()
    assert result.boxes() == TRAIN
    assert all(path.is_relative_to(result.out) for path in set(tmp_path.rglob("*")) - before)


def test_namesakes_in_subfolders_both_survive(source, imported):
    scene = {"day/0": SCENE["a"], "night/0": SCENE["b"], "dusk/0-2": SCENE["b"]}
    for name in scene:
        picture(source / f"{name}.jpg")
    put(source / "train.json", coco_document(scene))
    put(source / "val.json", coco_document({picture(source / "c.jpg").stem: []}))
    assert imported().boxes() == {"0": SCENE["a"], "0-2": SCENE["b"], "0-2-2": SCENE["b"], "c": []}


def test_an_ambiguous_name_is_refused(source, imported):
    put(source / "labels.json", coco_document(TRAIN))
    for folder in ("day", "night"):
        picture(source / folder / "a.jpg")
    with pytest.raises(LeitnerError, match=r"could be .*day.* or .*night"):
        imported()
    assert imported(f"images={source / 'day'}").boxes() == TRAIN


def test_class_names_stay_text(source, imported):
    names = ["yes", "007", "a: b # c", "!!python/name:x", "null", "猫"]
    put(source / "labels.json", coco_document({"a": [("猫", 1, 2, 30, 40)]}, names=names))
    picture(source / "a.jpg")
    assert imported().names == names
