"""Time `leitner import` on generated sources, and Ultralytics' `convert_coco` on the COCO one. Needs Linux.

    python benchmarks/import_speed.py WORK [CASE ...]

A case is coco-detect, coco-segment, or a key of READERS, which the suffix -large gives ten times the images. The VOC
cases also time `import_dataset`, and voc times the cache of `data=SOURCE`.

Each figure is one whole process, start-up included. Rows replace those of the same case in results/import.csv.
"""

import csv
import io
import json
import math
import random
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from processes import cost

RESULTS = Path(__file__).parent / "results" / "import.csv"
WIDTH, HEIGHT = 640, 480
CLASSES = [f"class-{index}" for index in range(20)]
COCO_IMAGES, COCO_OBJECTS = 118_000, 860_000
API_SCRIPT = "import sys; from leitner.datasets import import_dataset; import_dataset(*sys.argv[1:])"
CACHE_SCRIPT = (
    "import os, sys; from leitner.datasets.cache import resolve;"
    " os.environ['LEITNER_CACHE'] = sys.argv[2]; resolve(sys.argv[1], 'detect')"
)
Object = tuple[str, int, int, int, int]  # class, left, top, right, bottom


def jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", optimize=True)
    return buffer.getvalue()


def make_images(folder: Path, count: int, content: bytes) -> list[str]:
    folder.mkdir(parents=True)
    stems = [f"{index:012d}" for index in range(count)]
    for stem in stems:
        (folder / f"{stem}.jpg").write_bytes(content)
    return stems


def coco_geometry(rng: random.Random) -> str:
    """An annotation's geometry. As in COCO, one in a hundred is a crowd and one in ten has two parts."""
    width, height = rng.uniform(8, 300), rng.uniform(8, 220)
    left, top = rng.uniform(0, WIDTH - width - 1), rng.uniform(0, HEIGHT - height - 1)

    def ring(points: int) -> list[float]:
        angles = [2 * math.pi * step / points for step in range(points)]
        pairs = [(left + width * (1 + math.cos(a)) / 2, top + height * (1 + math.sin(a)) / 2) for a in angles]
        return [round(value, 2) for pair in pairs for value in pair]

    is_crowd = rng.random() < 0.01
    mask = {"size": [HEIGHT, WIDTH], "counts": [WIDTH * HEIGHT // 800] * 800}
    outline = mask if is_crowd else [ring(rng.randint(6, 40)) for _ in range(2 if rng.random() < 0.1 else 1)]
    box = [round(value, 2) for value in (left, top, width, height)]
    fields = {"segmentation": outline, "area": width * height, "iscrowd": int(is_crowd), "bbox": box}
    return json.dumps(fields, separators=(",", ":"))[1:-1]


def make_coco(root: Path) -> None:
    rng = random.Random(0)
    stems = make_images(root / "train2017", COCO_IMAGES, jpeg(Image.new("L", (WIDTH, HEIGHT))))
    images = [{"id": int(stem), "file_name": f"{stem}.jpg", "width": WIDTH, "height": HEIGHT} for stem in stems]
    categories = [{"id": index, "name": f"class-{index}"} for index in range(1, 81)]
    geometries = [coco_geometry(rng) for _ in range(20_000)]
    (root / "annotations").mkdir()
    with (root / "annotations" / "instances_train2017.json").open("w") as file:
        file.write(json.dumps({"images": images, "categories": categories})[:-1] + ',"annotations":[')
        for index in range(COCO_OBJECTS):
            ids = f'"image_id":{rng.randrange(COCO_IMAGES)},"category_id":{rng.randint(1, 80)},"id":{index}'
            file.write(f"{',' if index else ''}{{{rng.choice(geometries)},{ids}}}")
        file.write("]}")


def voc_file(objects: str) -> str:
    return f"<annotation><size><width>{WIDTH}</width><height>{HEIGHT}</height></size>{objects}</annotation>"


def voc_object(name: str, box_tag: str, **values: int) -> str:
    box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())
    return f"<object><name>{name}</name><difficult>0</difficult><{box_tag}>{box}</{box_tag}></object>\n"


def dior_object(name: str, x1: int, y1: int, x2: int, y2: int) -> str:
    ends = {"left_top": (x1, y1), "right_top": (x2, y1), "right_bottom": (x2, y2), "left_bottom": (x1, y2)}
    values = {f"{axis}_{end}": value for end, point in ends.items() for axis, value in zip("xy", point, strict=True)}
    return voc_object(name, "robndbox", **values)


def darknet_object(name: str, x1: int, y1: int, x2: int, y2: int) -> str:
    shares = (x1 + x2) / 2 / WIDTH, (y1 + y2) / 2 / HEIGHT, (x2 - x1) / WIDTH, (y2 - y1) / HEIGHT
    return " ".join([str(CLASSES.index(name)), *(f"{share:.6f}" for share in shares)]) + "\n"


def format_labelme_shape(name: str, x1: int, y1: int, x2: int, y2: int) -> str:
    return json.dumps({"label": name, "points": [[x1, y1], [x2, y2]], "shape_type": "rectangle"}) + ","


def format_label_studio_result(name: str, x1: int, y1: int, x2: int, y2: int) -> str:
    scale_x, scale_y = 100 / WIDTH, 100 / HEIGHT
    box = {"x": x1 * scale_x, "y": y1 * scale_y, "width": (x2 - x1) * scale_x, "height": (y2 - y1) * scale_y}
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    return json.dumps({"from_name": "label", "value": box | {"rectanglelabels": [name]}} | size) + ","


DOTA_OBJECT = "{1} {2} {3} {2} {3} {4} {1} {4} {0} 0\n".format
# Case -> images in a usual source, objects in each, and the text of one object.
READERS: dict[str, tuple[int, int, Callable[..., str]]] = {
    "voc": (5000, 7, lambda name, x1, y1, x2, y2: voc_object(name, "bndbox", xmin=x1, ymin=y1, xmax=x2, ymax=y2)),
    "dior-r": (5000, 7, dior_object),
    "kitti": (5000, 7, "{} 0.00 0 1.85 {} {} {} {} 1.67 1.87 3.69 -16.53 2.39 58.49 1.57\n".format),
    "darknet": (5000, 7, darknet_object),
    "cvat": (5000, 7, '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>\n'.format),
    "labelme": (5000, 7, format_labelme_shape),
    "label-studio": (5000, 7, format_label_studio_result),
    "dota": (500, 70, DOTA_OBJECT),
    "dota-tiled": (4, 500, DOTA_OBJECT),
}


def random_objects(rng: random.Random, count: int, size: tuple[int, int]) -> Iterator[Object]:
    for _ in range(count):
        left, top = rng.randrange(size[0] - 100), rng.randrange(size[1] - 100)
        yield rng.choice(CLASSES), left, top, left + rng.randint(8, 99), top + rng.randint(8, 99)


def make_source(root: Path, case: str, images: int) -> None:
    _, objects, spell = READERS[case]
    picture = Image.new("L", (WIDTH, HEIGHT))
    if case == "dota-tiled":  # the only case that decodes pixels, so they need texture
        picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (500, 500, 3), np.uint8))
        picture = picture.resize((4000, 4000))
    stems = make_images(root / "images", images, jpeg(picture))
    rng = random.Random(0)
    texts = ((stem, "".join(spell(*o) for o in random_objects(rng, objects, picture.size))) for stem in stems)
    (root / "labels").mkdir()
    (root / "obj.names").write_text("\n".join(CLASSES))
    if case == "cvat":
        entries = (f'<image name="{stem}.jpg" width="{WIDTH}" height="{HEIGHT}">{text}</image>' for stem, text in texts)
        (root / "annotations.xml").write_text(f"<annotations>{''.join(entries)}</annotations>")
        return
    if case == "label-studio":
        task = '{"data": {"image": "%s.jpg"}, "annotations": [{"result": [%s]}]}'
        (root / "export.json").write_text(f"[{','.join(task % (stem, text[:-1]) for stem, text in texts)}]")
        return
    for stem, text in texts:
        if case == "labelme":
            (root / "labels" / f"{stem}.json").write_text(f'{{"shapes": [{text[:-1]}]}}')
            continue
        name, content = (f"{stem}.xml", voc_file(text)) if case in ("voc", "dior-r") else (f"{stem}.txt", text)
        (root / "labels" / name).write_text(content)


def measure(case: str, tool: str, images: int, objects: int, arguments: list[str]) -> dict[str, object]:
    row = {"case": case, "tool": tool, "images": images, "objects": objects, **cost(*arguments)}
    print(*row.values(), flush=True)
    return row


def run_case(case: str, work: Path) -> Iterator[dict[str, object]]:
    """`work` is new, and is removed only afterwards: deleting files slows the file system for a while."""
    if (reader := case.removesuffix("-large")) in READERS:
        image_count, objects_per_image, _ = READERS[reader]
        image_count *= 1 if case == reader else 10
        make_source(source := work / "source", reader, image_count)
        commands = {"leitner": ["-m", "leitner", "import", str(source), f"out={work / 'command'}"]}
        if reader == "voc":
            commands["import_dataset"] = ["-c", API_SCRIPT, str(source), str(work / "api")]
        if case == "voc":
            commands["cache miss"] = commands["cache hit"] = ["-c", CACHE_SCRIPT, str(source), str(work / "cache")]
        for tool, command in commands.items():
            yield measure(case, tool, image_count, image_count * objects_per_image, command)
        return
    task = case.removeprefix("coco-")
    if not (source := work.parent / "coco").exists():
        make_coco(source)
    call = f"convert_coco(*sys.argv[1:], use_segments={task == 'segment'}, cls91to80=False)"
    stock = ["-c", f"import sys; from ultralytics.data.converter import convert_coco; {call}"]
    commands = {
        "convert_coco": [*stock, str(source / "annotations"), str(work / "stock")],
        "leitner": ["-m", "leitner", "import", str(source), f"out={work / 'leitner'}", f"task={task}"],
    }
    for tool, command in commands.items():
        yield measure(case, tool, COCO_IMAGES, COCO_OBJECTS, command)


def main(work: Path, cases: list[str]) -> None:
    work.mkdir(parents=True)
    rows = [row for case in cases for row in run_case(case, work / case)]
    earlier = list(csv.DictReader(RESULTS.read_text().splitlines())) if RESULTS.exists() else []
    RESULTS.parent.mkdir(exist_ok=True)
    with RESULTS.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows([*(row for row in earlier if row["case"] not in cases), *rows])
    shutil.rmtree(work)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["coco-detect", "coco-segment", *READERS, "voc-large"])
