"""The format "CVAT for images 1.1"."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from lxml.builder import E
from lxml.etree import tostring

from leitner.audit.exports.items import ExportItem, ExportObject
from leitner.utils.files import write_text

# name: (input type, default value, values)
ATTRIBUTES = {
    "suggestion": ("checkbox", "false", "false"),
    "issue": ("text", "", ""),
    "issue_score": ("number", "0", "0\n1\n0.001"),
}
KEYPOINT_ATTRIBUTE = {"keypoint": ("text", "", "")}


def _format_points(points: np.ndarray) -> str:
    return ";".join(f"{x:.2f},{y:.2f}" for x, y in points.reshape(-1, 2))


def _build_shapes(entry: ExportObject, group_id: int, size: tuple[int, int], name: str) -> list[Any]:
    """Return a box or polygon, and for a pose one point for each labelled keypoint, in the group `group_id`."""

    def build_shape(tag: str, geometry: dict[str, str], **extra_values: str) -> Any:
        values = {"suggestion": str(entry.is_suggestion).lower(), "issue": entry.issue, "issue_score": str(entry.score)}
        attributes = [E.attribute(value, name=key) for key, value in (values | extra_values).items()]
        common = {"label": name, "source": "auto" if entry.is_suggestion else "manual", "occluded": "0", "z_order": "0"}
        group = {"group_id": str(group_id)} if entry.annotation.keypoints else {}
        return E(tag, common | geometry | group, *attributes)

    annotation = entry.annotation
    if annotation.is_polygon:
        return [build_shape("polygon", {"points": _format_points(annotation.get_points() * size)})]
    bounds = zip(("xtl", "ytl", "xbr", "ybr"), annotation.get_bounds() * np.tile(size, 2), strict=True)
    return [build_shape("box", {key: f"{value:.2f}" for key, value in bounds})] + [
        build_shape("points", {"points": _format_points(point * size)}, keypoint=str(index))
        for index, point in annotation.get_labelled_keypoints().items()
    ]


def _build_label(name: str, has_keypoints: bool) -> Any:
    attributes = [
        E.attribute(E.name(key), E.mutable("False"), E.input_type(kind), E.default_value(default), E.values(values))
        for key, (kind, default, values) in (ATTRIBUTES | (KEYPOINT_ATTRIBUTE if has_keypoints else {})).items()
    ]
    return E.label(E.name(name), E.type("any"), E.attributes(*attributes))


def write_cvat(directory: Path, items: Sequence[ExportItem], names: Mapping[int, str]) -> None:
    has_keypoints = any(entry.annotation.keypoints for item in items for entry in item.objects)
    labels = E.labels(*(_build_label(name, has_keypoints) for name in names.values()))
    task = E.task(E.name("Leitner label audit"), E.size(str(len(items))), E.mode("annotation"), labels)
    root = E.annotations(E.version("1.1"), E.meta(task))
    for image_id, item in enumerate(items):
        image = E.image(id=str(image_id), name=item.name, width=str(item.size[0]), height=str(item.size[1]))
        for group_id, entry in enumerate(item.objects, 1):
            image.extend(_build_shapes(entry, group_id, item.size, names[entry.annotation.class_id]))
        root.append(image)
    xml = tostring(root, encoding="utf-8", xml_declaration=True, pretty_print=True)
    write_text(directory / "annotations.xml", xml.decode())
