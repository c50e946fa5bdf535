"""The conversion of shapes to a task's geometry, and their clipping to an image or a tile."""

from leitner.datasets import geometry
from leitner.datasets.records import Box, Sample, Shape
from leitner.datasets.report import Report

TOLERANCE = 0.01  # pixels: a smaller overhang or side is a rounding error
POLYGONS_DROPPED = "polygons and masks dropped, their boxes kept (see task=segment)"
ROTATIONS_DROPPED = "rotations dropped, their enclosing boxes kept (see task=obb)"


def fit_shapes(sample: Sample, task: str, report: Report) -> None:
    """Give the shapes of `sample` the geometry of `task` and clip them to the image. Counts what they lose."""
    assert sample.size
    width, height = sample.size
    kept = []
    for shape in sample.shapes:
        if task == "pose" and not any(shape.keypoints[2::3]):
            report.count_dropped_objects(sample, "no keypoint is labelled")
            continue
        if task in ("segment", "obb"):
            _ensure_polygon(shape, task, sample, report)
        elif shape.polygon:
            report.count_event(ROTATIONS_DROPPED if shape.rotated else POLYGONS_DROPPED, sample.location)
            shape.polygon = ()
        left, top, right, bottom = shape.box
        if not _has_area(shape):
            report.count_dropped_objects(sample, "no area")
        elif left >= 0 and top >= 0 and right <= width and bottom <= height and not shape.keypoints:
            kept.append(shape)
        elif clipped := clip_shape(shape, (0, 0, width, height)):
            kept.append(clipped)
            if max(-left, -top, right - width, bottom - height) > TOLERANCE:
                report.count_event("objects clipped: partly outside the image", sample.location)
            hidden_count = clipped.keypoints[2::3].count(0) - shape.keypoints[2::3].count(0)
            report.count_event("keypoints dropped: outside the image", sample.location, hidden_count)
        else:
            report.count_dropped_objects(sample, "outside the image")
    sample.shapes = kept


def _ensure_polygon(shape: Shape, task: str, sample: Sample, report: Report) -> None:
    if not shape.polygon:
        shape.polygon = geometry.compute_corners(shape.box)
        shape.rotated = task == "obb"
        report.count_event("objects whose upright box stands in for a missing polygon", sample.location)
        return
    if task == "obb" and not shape.rotated:
        shape.polygon, shape.rotated = geometry.enclosing_rectangle(shape.polygon), True
    shape.box = geometry.compute_bounds(shape.polygon)


def _has_area(shape: Shape) -> bool:
    left, top, right, bottom = shape.box
    if shape.rotated and shape.polygon:
        # The signed area of a self-intersecting quadrilateral can be zero; that of its triangles is not.
        triangles = shape.polygon[:6], shape.polygon[2:]
        return max(map(geometry.compute_area, triangles)) > TOLERANCE
    return right - left > TOLERANCE and bottom - top > TOLERANCE


def clip_shape(shape: Shape, window: Box) -> Shape | None:
    """The part of `shape` inside `window`, or None."""
    left, top, right, bottom = window
    polygon = geometry.clip_polygon(shape.polygon, window) if shape.polygon else ()
    if shape.polygon and len(polygon) < 6:
        return None
    if polygon and shape.rotated:
        polygon = geometry.four_corners(polygon)
    x1, y1, x2, y2 = geometry.compute_bounds(polygon) if polygon else shape.box
    box = max(x1, left), max(y1, top), min(x2, right), min(y2, bottom)
    keypoints: list[float] = []
    for index in range(0, len(shape.keypoints), 3):
        x, y, visibility = shape.keypoints[index : index + 3]
        keypoints += (x, y, visibility) if visibility and left <= x <= right and top <= y <= bottom else (left, top, 0)
    clipped = Shape(shape.name, box, polygon, shape.rotated, keypoints)
    return clipped if _has_area(clipped) else None
