"""Label Studio tasks, and the labeling configuration that they refer to."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lxml.builder import E
from lxml.etree import tostring

from leitner.audit.exports.items import ExportItem, ExportObject
from leitner.utils.files import write_text

# result type: (name of the control, its tag)
CONTROLS = {
    "rectanglelabels": ("box", "RectangleLabels"),
    "polygonlabels": ("polygon", "PolygonLabels"),
    "keypointlabels": ("keypoint", "KeyPointLabels"),
}
MODEL_VERSION = "Leitner suggestions"
KEYPOINT_WIDTH = 0.5  # percent of the image


def _build_regions(entry: ExportObject, region_id: str, size: tuple[int, int], name: str) -> list[dict[str, Any]]:
    """Return a box or polygon, and for a pose one child region for each labelled keypoint. Values are percentages."""

    def build_region(identifier: str, result_type: str, label: str, **value: Any) -> dict[str, Any]:
        return {
            "id": identifier,
            "type": result_type,
            "from_name": CONTROLS[result_type][0],
            "to_name": "image",
            "original_width": size[0],
            "original_height": size[1],
            "image_rotation": 0,
            "value": value | {result_type: [label]},
        }

    points = entry.annotation.get_points() * 100
    if entry.annotation.is_polygon:
        region = build_region(region_id, "polygonlabels", name, points=points.round(4).tolist(), closed=True)
    else:
        (x, y), (width, height) = points[0].round(4).tolist(), (points[2] - points[0]).round(4).tolist()
        region = build_region(region_id, "rectanglelabels", name, x=x, y=y, width=width, height=height, rotation=0)
    if entry.issue:
        region["meta"] = {"text": [f"{'suggestion' if entry.is_suggestion else 'suspect'}: {entry.issue}"]}
    if entry.is_suggestion:
        region["score"] = entry.score
    keypoints = entry.annotation.get_labelled_keypoints()
    return [region] + [
        build_region(f"{region_id}k{index}", "keypointlabels", str(index), x=x * 100, y=y * 100, width=KEYPOINT_WIDTH)
        | {"parentID": region_id}
        for index, (x, y) in keypoints.items()
    ]


def write_label_studio(directory: Path, items: Sequence[ExportItem], names: Mapping[int, str]) -> None:
    """A task's labels are its annotation, and its suggestions are its prediction."""
    tasks, result_types = [], set()
    for item in items:
        labels: list[dict[str, Any]] = []
        suggestions: list[dict[str, Any]] = []
        for index, entry in enumerate(item.objects):
            regions = _build_regions(entry, f"r{index}", item.size, names[entry.annotation.class_id])
            (suggestions if entry.is_suggestion else labels).extend(regions)
            result_types |= {region["type"] for region in regions}
        score = max(entry.score for entry in item.objects)
        issues = ", ".join(dict.fromkeys(entry.issue for entry in item.objects if entry.issue))
        prediction = {"model_version": MODEL_VERSION, "score": score, "result": suggestions}
        tasks.append(
            {
                "data": {"image": f"/data/local-files/?d=images/{quote(item.name)}", "issues": issues, "score": score},
                "annotations": [{"result": labels}],
                "predictions": [prediction] if suggestions else [],
            }
        )
    write_text(directory / "tasks.json", json.dumps(tasks))

    keypoint_count = max((len(entry.annotation.keypoints) for item in items for entry in item.objects), default=0)
    view = E.View(E.Image(name="image", value="$image", zoom="true"))
    for result_type in sorted(result_types or {"rectanglelabels"}):
        control, tag = CONTROLS[result_type]
        values = map(str, range(keypoint_count)) if result_type == "keypointlabels" else names.values()
        view.append(E(tag, *(E.Label(value=value) for value in values), name=control, toName="image"))
    write_text(directory / "config.xml", tostring(view, encoding="unicode", pretty_print=True))
