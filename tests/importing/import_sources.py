"""Small sources in every format, and reading an import back."""

import contextlib
import io
import json
import math
from pathlib import Path
from urllib.parse import quote

import numpy as np
import yaml
from PIL import Image

from leitner.datasets.command import run

SIZE = (200, 120)
NAMES = ["car", "cat", "dog"]
# Image -> (class, left, top, right, bottom)
SCENE = {"a": [("cat", 10, 20, 60, 80), ("dog", 100.5, 5, 200, 120)], "b": [("car", 1, 1, 50, 40)], "c": []}
ORIENTED = ("dota", "dior-r", "rolabelimg")


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text, indent=1), encoding="utf-8")
    return path


def picture(path, size=SIZE, **saving):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, "grey").save(path, **saving)
    return path


def tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>\n" for tag, value in values.items())


def voc_object(name, x1, y1, x2, y2, extra=""):
    return tags(object=tags(name=name) + extra + tags(bndbox=tags(xmin=x1, ymin=y1, xmax=x2, ymax=y2)))


def voc_xml(objects, size=SIZE, filename="unknown.jpg"):
    stated = tags(size=tags(width=size[0], height=size[1])) if size else ""
    return '<?xml version="1.0"?>\n' + tags(annotation=tags(filename=filename) + stated + "".join(objects))


def coco_document(scene, suffix=".jpg", names=NAMES):
    ids = {name: 3 + 4 * index for index, name in enumerate(names)}
    return {
        "images": [{"id": stem, "file_name": stem + suffix, "width": SIZE[0], "height": SIZE[1]} for stem in scene],
        "annotations": [
            {"image_id": stem, "category_id": ids[name], "bbox": [x1, y1, x2 - x1, y2 - y1], "iscrowd": 0}
            for stem, objects in scene.items()
            for name, x1, y1, x2, y2 in objects
        ],
        "categories": [{"id": number, "name": name} for name, number in reversed(ids.items())],
    }


def dior_object(name, points):
    keys = [f"{axis}_{end}" for end in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]
    return tags(object=tags(name=name, robndbox=tags(**dict(zip(keys, points, strict=True)))))


def rolabelimg_object(name, cx, cy, w, h, angle):
    return tags(object=tags(name=name, robndbox=tags(cx=cx, cy=cy, w=w, h=h, angle=angle)))


def turned(cx, cy, w, h, angle):
    cos, sin = math.cos(angle), math.sin(angle)
    offsets = [(-w / 2, -h / 2), (w / 2, -h / 2), (w / 2, h / 2), (-w / 2, h / 2)]
    return [value for x, y in offsets for value in (cx + x * cos - y * sin, cy + x * sin + y * cos)]


def one_object(form, name, x1, y1, x2, y2):
    cx, cy, w, h = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1
    return {
        "voc": voc_object(name, x1, y1, x2, y2),
        "dior-r": dior_object(name, turned(cx, cy, w, h, 0)),
        "rolabelimg": rolabelimg_object(name, cx, cy, w, h, 0),
        "kitti": f"{name} 0.00 0 -1.57 {x1} {y1} {x2} {y2} 2.85 2.63 12.34 0.47 1.49 69.44 -1.56\n",
        "dota": f"{x1} {y1} {x2} {y1} {x2} {y2} {x1} {y2} {name} 0\n",
        "darknet": f"{[*NAMES, name].index(name)} {cx / SIZE[0]} {cy / SIZE[1]} {w / SIZE[0]} {h / SIZE[1]}\n",
        "cvat": f'<box label="{name}" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>\n',
    }[form]


FORMS = ("coco", "voc", "dior-r", "rolabelimg", "kitti", "dota", "darknet", "cvat", "labelme", "label-studio")


def build_labelme_document(shapes, image_path="unknown.jpg", **fields):
    """`shapes` has (label, shape_type, points) or (label, shape_type, points, extra fields)."""
    regions = [
        {"label": label, "points": points, "group_id": None, "shape_type": shape_type, "flags": {}} | dict(*extra)
        for label, shape_type, points, *extra in shapes
    ]
    document = {"version": "5.5.0", "flags": {}, "shapes": regions, "imagePath": image_path, "imageData": None}
    return document | {"imageHeight": SIZE[1], "imageWidth": SIZE[0]} | fields


def build_label_studio_task(image_url, values, **annotation_fields):
    size = {"original_width": SIZE[0], "original_height": SIZE[1]}
    results = [{"id": f"r{index}", "from_name": "label", "value": value} | size for index, value in enumerate(values)]
    return {"id": 1, "annotations": [{"result": results} | annotation_fields], "data": {"image": image_url}}


def build_label_studio_rectangle(name, x1, y1, x2, y2, rotation=0):
    x, y, width, height = np.array([x1, y1, x2 - x1, y2 - y1]) * 100 / (SIZE * 2)
    return {"x": x, "y": y, "width": width, "height": height, "rotation": rotation, "rectanglelabels": [name]}


def make(form, root, scene=SCENE, suffix=".jpg"):
    """Write `scene` as root/images and root/labels."""
    for stem in scene:
        picture(root / "images" / (stem + suffix))
    if form == "coco":
        put(root / "labels" / "all.json", coco_document(scene, suffix))
        return root
    if form == "label-studio":
        values = {stem: [build_label_studio_rectangle(*entry) for entry in objects] for stem, objects in scene.items()}
        urls = {stem: f"/data/local-files/?d=images/{quote(stem)}{suffix}" for stem in scene}
        put(root / "labels" / "all.json", [build_label_studio_task(urls[stem], values[stem]) for stem in scene])
        return root
    if form == "labelme":
        for stem, objects in scene.items():
            shapes = [(name, "rectangle", [box[:2], box[2:]]) for name, *box in objects]
            put(root / "labels" / f"{stem}.json", build_labelme_document(shapes))
        return root
    texts = {stem: "".join(one_object(form, *entry) for entry in objects) for stem, objects in scene.items()}
    if form == "cvat":
        size = f'width="{SIZE[0]}" height="{SIZE[1]}"'
        images = "".join(f'<image name="{stem}{suffix}" {size}>\n{text}</image>\n' for stem, text in texts.items())
        put(root / "labels" / "all.xml", tags(annotations=images))
        return root
    for stem, text in texts.items():
        if form in ("voc", "dior-r", "rolabelimg"):
            put(root / "labels" / f"{stem}.xml", voc_xml([text]))
        else:
            put(root / "labels" / f"{stem}.txt", ("imagesource:GoogleEarth\ngsd:null\n" * (form == "dota")) + text)
    if form == "darknet":
        put(root / "obj.names", "\n".join(NAMES))
    return root


class Imported:
    """Runs `leitner import` and holds the result, with coordinates in pixels of the upright image."""

    def __init__(self, source, out, *options):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            run([str(source), f"out={out}", *options])
        self.out, self.summary = Path(out), printed.getvalue()
        self.data = yaml.safe_load((self.out / "data.yaml").read_text(encoding="utf-8"))
        self.names = list(self.data["names"].values())
        self.splits, self.rows, self.sizes = {}, {}, {}
        for image in sorted(self.out.glob("images/*/*")):
            self.splits.setdefault(image.parent.name, []).append(image.stem)
            with Image.open(image) as opened:
                self.sizes[image.stem] = opened.size[:: -1 if opened.getexif().get(274, 1) >= 5 else 1]
            lines = (self.out / "labels" / image.parent.name / f"{image.stem}.txt").read_text().splitlines()
            self.rows[image.stem] = [(self.names[int(n)], np.array(rest, float)) for n, *rest in map(str.split, lines)]

    def outlines(self, stem):
        return [values.reshape(-1, 2) * self.sizes[stem] for _, values in self.rows[stem]]

    def boxes(self):
        """As SCENE has them, to a hundredth of a pixel."""
        result = {}
        for stem, rows in self.rows.items():
            result[stem] = []
            for (name, values), points in zip(rows, self.outlines(stem), strict=True):
                if len(values) == 4:
                    points = np.array([points[0] - points[1] / 2, points[0] + points[1] / 2])
                result[stem].append((name, *np.round([*points.min(0), *points.max(0)], 2).tolist()))
        return result

    def counted(self, words):
        """The count on the summary's line that has these words."""
        return sum(int(line.split()[0]) for line in self.summary.splitlines() if words in line.split("(e.g.")[0])


def rasterize_polygon(polygon, shape):
    """Whether each pixel center is inside `polygon`, by the even-odd rule."""
    ys, xs = np.indices(shape) + 0.5001
    inside = np.zeros(shape, bool)
    for (x1, y1), (x2, y2) in zip(polygon, np.roll(polygon, 1, axis=0), strict=True):
        if y1 != y2:
            inside ^= ((y1 > ys) != (y2 > ys)) & (xs < x1 + (ys - y1) * (x2 - x1) / (y2 - y1))
    return inside


def snapshot(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
