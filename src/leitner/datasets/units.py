"""The detection of normalized coordinates in formats that specify pixels or percentages."""

from leitner.datasets.records import Points, Sample, Shape
from leitner.utils.errors import LeitnerError


def reject_normalized_coordinates(sample: Sample, unit: str = "pixels") -> None:
    """Raise if all boxes of `sample`, or one of its polygons or keypoint lists, lie in the unit square."""
    if _has_normalized_boxes(sample.shapes):
        raise _build_error(sample, "box", sample.shapes[0].box, unit)
    for shape in sample.shapes:
        if shape.polygon and shape.polygon[0] <= 1 and _is_normalized(shape.polygon, shape):
            raise _build_error(sample, "polygon", shape.polygon, unit)
        if shape.keypoints and _is_normalized([*shape.keypoints[0::3], *shape.keypoints[1::3]], shape):
            raise _build_error(sample, "keypoint", shape.keypoints, unit)


def _has_normalized_boxes(shapes: list[Shape]) -> bool:
    # The upper bound is 2 because a normalized center or corner, read as a corner or size, adds up to that.
    boxes = [shape.box for shape in shapes]
    return all(min(box) >= -1 and max(box) <= 2 for box in boxes) and any(
        0 < abs(right - left) < 1 or 0 < abs(bottom - top) < 1 for left, top, right, bottom in boxes
    )


def _is_normalized(values: Points, shape: Shape) -> bool:
    """Whether `values` are fractions although the box of `shape` extends beyond the unit square."""
    return max(values) <= 1 and max(shape.box) > 2 and any(0 < value < 1 for value in values)


def _build_error(sample: Sample, kind: str, values: Points, unit: str) -> LeitnerError:
    excerpt = ", ".join(f"{value:.4g}" for value in values[:4])
    return LeitnerError(
        f"{sample.location}: the {kind} coordinates ({excerpt}) are normalized to the range 0 to 1,"
        f" but this format specifies {unit}."
    )
