"""PASCAL VOC XML, and the rotated boxes and polygons that labelling tools add to it."""

import re
from functools import cache
from pathlib import Path

from PIL import Image

from leitner.datasets.finder import ImageFinder
from leitner.datasets.geometry import compute_bounds, compute_corners, join_rings
from leitner.datasets.images import any_size
from leitner.datasets.naming import get_directory, get_stem
from leitner.datasets.options import Options
from leitner.datasets.parsing import Element, parse_class_name, parse_number, parse_numbers, read_xml
from leitner.datasets.readers.selection import select_box_type
from leitner.datasets.readers.shapes import create_box_shape, create_polygon_shape
from leitner.datasets.records import Dataset, Points, Sample, Size, collect_class_names
from leitner.datasets.report import Report, track_progress
from leitner.utils.errors import LeitnerError

SIGNATURE = re.compile(rb"<annotation[\s>/]")
PATH_PATTERN = r"/annotations/"
BOX_TAGS = ["xmin", "ymin", "xmax", "ymax"]
DIOR_TAGS = [f"{axis}_{corner}" for corner in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]
VERTEX_TAG = re.compile(r"[xy]\d*")
UNREAD_GEOMETRY_TAGS = {"angle", "mask", "segm", "point", "points", "keypoints", "line", "circle", "ellipse"}
Children = dict[str, Element]  # by tag


def read_dataset(files: list[str], finder: ImageFinder, options: Options, report: Report) -> Dataset:
    samples = []
    find_mask_directory = cache(_find_mask_directory)
    for file in track_progress(select_box_type(files, options.task, report), "Reading labels"):
        root = read_xml(file, "annotation")
        children = _index_children(root)
        if image := finder.find_by_label_file(file, _get_text(children, "filename") or ""):
            sample = Sample(image, file, [], _parse_size(children))
            # Only direct children count: a <part> inside an object has a name and a box of its own.
            objects = list(root.iterchildren("object"))
            if not objects and root.find(".//object") is not None:
                raise LeitnerError(f"{file}: its <object> elements are not directly inside <annotation>.")
            for element in objects:
                _add_shape(sample, element, options, report)
            if mask_directory := find_mask_directory(get_directory(file)):
                _count_mask_image(sample, mask_directory / f"{get_stem(file)}.png", report)
            samples.append(sample)
    return Dataset(samples, collect_class_names(samples))


def _index_children(element: Element) -> Children:
    """The first child with each tag. One pass is several times faster than a `find` per tag."""
    return {child.tag: child for child in element[::-1]}


def _get_text(children: Children, tag: str) -> str | None:
    return (children[tag].text or "").strip() if tag in children else None


def _parse_values(children: Children, tags: list[str], file: str) -> list[float]:
    return [parse_number((children[tag].text or "") if tag in children else None, f"<{tag}>", file) for tag in tags]


def _parse_size(children: Children) -> Size | None:
    try:
        width, height = _parse_values(_index_children(children["size"]), ["width", "height"], "")
    except KeyError, LeitnerError:
        return None  # the image header gives it
    return width, height


def _is_true(text: str | None) -> bool:
    return text is not None and text.strip().lower() in ("1", "1.0", "true", "yes")


def _add_shape(sample: Sample, element: Element, options: Options, report: Report) -> None:
    file, children = sample.label_file, _index_children(element)
    if "deleted" in children and _is_true(children["deleted"].text):
        report.count_event("objects dropped: marked deleted", file)
        return
    name = parse_class_name(_get_text(children, "name"), file)
    box_children = _index_children(children["bndbox"]) if "bndbox" in children else {}
    fields = children | box_children
    unread_tags = UNREAD_GEOMETRY_TAGS.intersection(fields)
    polygon = _parse_polygon(element, file) if "polygon" in children or "segmentation" in children else ()
    if "robndbox" in children:
        shape = create_polygon_shape(name, _parse_rotated_box(children["robndbox"], file), rotated=True)
        unread_tags.discard("angle")
    elif box_children and "xmin" not in box_children and len(corners := _parse_vertices(children["bndbox"], file)) == 8:
        shape = create_polygon_shape(name, corners, rotated=True)
    elif "bndbox" in children:
        # Some tools store the corners in the order in which they were drawn.
        left, top, right, bottom = compute_bounds(_parse_values(box_children, BOX_TAGS, file))
        box = left - options.one_based, top - options.one_based, right, bottom
        shape = create_box_shape(name, box, _parse_rotation(fields, file))
        shape.polygon = shape.polygon or polygon
    elif polygon:
        shape = create_polygon_shape(name, polygon)
    elif unread_tags:
        report.count_dropped_objects(sample, f"their <{min(unread_tags)}> is not read")
        return
    else:
        raise LeitnerError(f"{file}: the object {name!r} has no <bndbox>, <robndbox> or <polygon>.")
    shape.difficult = _is_true(_get_text(children, "difficult"))
    sample.shapes.append(shape)
    for tag in unread_tags:
        if (_get_text(fields, tag) or "").strip("0.") or len(children.get(tag, ())):
            report.count_event(f"<{tag}> elements dropped, their objects kept", file)
    if "part" in children:
        report.count_event("parts of objects dropped, such as hands", file, len(element.findall("part")))


def _parse_rotation(children: Children, file: str) -> float:
    """Degrees, from CVAT's `rotation` attribute or a <rotation> element."""
    text = _get_text(children, "rotation")
    for attribute in children.get("attributes", ()):
        fields = _index_children(attribute)
        if attribute.tag == "rotation":
            text = attribute.text
        elif _get_text(fields, "name") == "rotation":
            text = _get_text(fields, "value")
    return parse_number(text, "rotation", file) if text else 0


def _parse_rotated_box(element: Element, file: str) -> Points:
    """DIOR-R's four corners, or roLabelImg's center, size and angle in radians."""
    children = _index_children(element)
    if "cx" in children:
        x, y, width, height, radians = _parse_values(children, ["cx", "cy", "w", "h", "angle"], file)
        return compute_corners((x - width / 2, y - height / 2, x + width / 2, y + height / 2), radians)
    corners = _parse_vertices(element, file)
    return corners if len(corners) == 8 else _parse_values(children, DIOR_TAGS, file)


def _parse_polygon(element: Element, file: str) -> Points:
    rings = (_parse_vertices(child, file) for child in element.iterchildren("polygon", "segmentation"))
    return join_rings([ring for ring in rings if len(ring) >= 6])


def _parse_vertices(element: Element, file: str) -> Points:
    """Vertices as <x1><y1><x2>..., as <pt><x><y></pt>..., or as numbers in the text of `element` or its children."""
    if nodes := [node for node in element.iter() if VERTEX_TAG.fullmatch(node.tag)]:
        xs, ys = ([parse_number(n.text, f"<{n.tag}>", file) for n in nodes if n.tag[0] == axis] for axis in "xy")
    elif element.tag in ("polygon", "segmentation"):
        texts = re.findall(r"[^\s,;()\[\]]+", " ".join(element.itertext()))
        values = parse_numbers(texts, f"a <{element.tag}> coordinate", file) if len(texts) > 1 else []
        xs, ys = values[0::2], values[1::2]
    else:
        return ()
    if len(xs) != len(ys):
        raise LeitnerError(f"{file}: <{element.tag}> has {len(xs)} x values and {len(ys)} y values.")
    return [value for vertex in zip(xs, ys, strict=True) for value in vertex]


def _find_mask_directory(label_directory: str) -> Path | None:
    candidates = (Path(label_directory).parent / name for name in ("SegmentationObject", "SegmentationClass"))
    return next((candidate for candidate in candidates if candidate.is_dir()), None)


def _count_mask_image(sample: Sample, mask_file: Path, report: Report) -> None:
    """CVAT exports polygons and masks only as mask images, so an XML file without objects may not be background."""
    if not mask_file.exists():
        return
    if sample.shapes:
        report.count_event("mask images dropped, the boxes of their objects kept", str(mask_file))
        return
    try:
        with any_size(), Image.open(mask_file) as mask:
            is_empty = mask.getbbox(alpha_only=False) is None
    except OSError, SyntaxError, ImportError:
        is_empty = False
    report.count_dropped_objects(sample, "only in a mask image, which is not read", not is_empty)
