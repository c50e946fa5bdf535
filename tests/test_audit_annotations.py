"""Properties of label lines, label file edits and crop windows."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from leitner.audit.annotations import Annotation, parse_annotation
from leitner.audit.corrections import LabelFileEditor
from leitner.audit.crops import compute_crop_window
from leitner.audit.decisions import Decision

fractions, class_ids = st.floats(0, 1), st.integers(0, 99)
boxes = st.builds(Annotation, class_ids, st.tuples(*[fractions] * 4))
polygons = st.builds(
    Annotation, class_ids, st.integers(3, 8).flatmap(lambda count: st.tuples(*[fractions] * 2 * count))
)
keypoints = st.tuples(*[st.tuples(fractions, fractions, st.sampled_from([0.0, 2.0]))] * 3)
poses = st.builds(Annotation, class_ids, st.tuples(*[fractions] * 4), keypoints)


@given(boxes | polygons | poses)
def test_a_label_line_round_trips_exactly(annotation):
    assert parse_annotation(annotation.format_line(), [3, 3]) == annotation


@given(st.lists(boxes, min_size=1, max_size=5), st.none() | boxes, st.sampled_from(["\n", "\r\n"]))
def test_an_edit_replaces_every_copy_of_its_label_and_no_other_line(tmp_path_factory, labels, suggestion, terminator):
    lines = [label.format_line().replace(" ", "\t ") for label in [*labels, labels[0]]]
    path = tmp_path_factory.getbasetemp() / "edited.txt"
    path.write_bytes(terminator.join(lines).encode())
    editor = LabelFileEditor(path, None)
    assert editor.apply_decision(Decision(True, "a.png", labels[0], suggestion)) is None
    expected = [suggestion.format_line()] if suggestion else []
    expected += [line for line, label in zip(lines, labels, strict=False) if label != labels[0]]
    assert editor.format_contents().decode().split(terminator) == [*expected, ""]


def test_a_box_is_not_added_to_a_file_of_polygons(tmp_path):
    (path := tmp_path / "a.txt").write_text("0 0.1 0.1 0.2 0.1 0.2 0.2\n")
    editor = LabelFileEditor(path, None)
    assert "mix" in editor.apply_decision(Decision(True, "a.png", None, Annotation(0, (0.7, 0.7, 0.1, 0.1))))
    assert editor.format_contents() == path.read_bytes()


@given(st.tuples(*[st.integers(1, 8000)] * 2), st.tuples(*[fractions] * 4))
def test_a_crop_window_contains_the_suspect_and_lies_in_the_image(image_size, corners):
    low, high = np.sort(np.reshape(corners, (2, 2)), axis=0) * image_size
    origin, size = compute_crop_window(np.r_[low, high], np.array(image_size))
    assert (origin >= 0).all() and (origin + size <= image_size).all()
    assert (origin <= low).all() and (origin + size >= high).all()
