"""COCO JSON, in the directory layout that CVAT and Datumaro import."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from leitner.audit.annotations import Annotation
from leitner.audit.exports.items import ExportItem
from leitner.utils.files import write_text

SUGGESTION_PREFIX = "suggested: "


def _convert_geometry(annotation: Annotation, size: tuple[int, int]) -> dict[str, Any]:
    points = annotation.get_points() * size
    geometry: dict[str, Any] = {
        "bbox": np.concatenate([points.min(0), np.ptp(points, axis=0)]).round(2).tolist(),
        "area": round(cv2.contourArea(points.astype(np.float32)), 2),
        "segmentation": [points.round(2).ravel().tolist()] if annotation.is_polygon else [],
    }
    if annotation.keypoints:
        labelled = annotation.get_labelled_keypoints()
        keypoints = [
            [*(labelled[index] * size).round(2).tolist(), int([*keypoint, 2][2])] if index in labelled else [0, 0, 0]
            for index, keypoint in enumerate(annotation.keypoints)
        ]
        geometry |= {"keypoints": [value for row in keypoints for value in row], "num_keypoints": len(labelled)}
    return geometry


def write_coco(directory: Path, items: Sequence[ExportItem], names: Mapping[int, str]) -> None:
    """Suggestions have categories of their own, because most readers ignore `attributes` and `score`."""
    objects = [(image_id, item, entry) for image_id, item in enumerate(items, 1) for entry in item.objects]
    suggested_ids = sorted({entry.annotation.class_id for *_, entry in objects if entry.is_suggestion})
    category_keys = [*((class_id, False) for class_id in names), *((class_id, True) for class_id in suggested_ids)]
    category_ids = {key: category_id for category_id, key in enumerate(category_keys, 1)}
    keypoint_count = max((len(entry.annotation.keypoints) for *_, entry in objects), default=0)
    skeleton = {"keypoints": list(map(str, range(keypoint_count))), "skeleton": []} if keypoint_count else {}
    contents = {
        "info": {"description": "Leitner label audit. Suggestions are model-labelled."},
        "licenses": [],
        "categories": [
            {"id": category_id, "name": SUGGESTION_PREFIX * is_suggestion + names[class_id], "supercategory": ""}
            | skeleton
            for (class_id, is_suggestion), category_id in category_ids.items()
        ],
        "images": [
            {"id": image_id, "file_name": item.name, "width": item.size[0], "height": item.size[1]}
            for image_id, item in enumerate(items, 1)
        ],
        "annotations": [
            {
                "id": annotation_id,
                "image_id": image_id,
                "category_id": category_ids[entry.annotation.class_id, entry.is_suggestion],
                "iscrowd": 0,
                **_convert_geometry(entry.annotation, item.size),
                "attributes": {"suggestion": entry.is_suggestion, "issue": entry.issue, "issue_score": entry.score},
            }
            for annotation_id, (image_id, item, entry) in enumerate(objects, 1)
        ],
    }
    file_name = "person_keypoints_default.json" if keypoint_count else "instances_default.json"
    write_text(directory / "annotations" / file_name, json.dumps(contents))
