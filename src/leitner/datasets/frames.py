"""Bringing labels into the frame that training sees: the pixels of the image, turned upright by its EXIF tag."""

from collections.abc import Callable

from leitner.datasets.geometry import compute_bounds
from leitner.datasets.images import MAX_PIXELS, read_header
from leitner.datasets.options import Options
from leitner.datasets.records import Points, Sample, Shape, Size
from leitner.datasets.report import Report

MIN_SIDE = 10  # Ultralytics skips smaller images
Move = Callable[[float, float], tuple[float, float]]

# Where each EXIF orientation sends a point, in shares of the image's sides.
UPRIGHT: dict[int, Move] = {
    1: lambda x, y: (x, y),
    2: lambda x, y: (1 - x, y),
    3: lambda x, y: (1 - x, 1 - y),
    4: lambda x, y: (x, 1 - y),
    5: lambda x, y: (y, x),
    6: lambda x, y: (1 - y, x),
    7: lambda x, y: (1 - y, 1 - x),
    8: lambda x, y: (y, 1 - x),
}


def align_sample(sample: Sample, options: Options, report: Report) -> bool:
    """Make the sample's size and coordinates those of its upright image. False if the image must be left out."""
    header = read_header(sample.image)
    if header is None:
        report.count_event("images left out: not a readable image", sample.image)
        return False
    stored = header.width, header.height
    if min(stored) < MIN_SIDE or header.width * header.height > MAX_PIXELS:
        report.count_event(
            f"images left out: a side under {MIN_SIDE} pixels, or over {MAX_PIXELS:,} in all", sample.image
        )
        return False
    upright = stored[::-1] if header.orientation >= 5 else stored
    stated = sample.size if sample.size and min(sample.size) >= 1 else None
    turn = 1 if header.orientation == 1 else _turn(sample, stated, stored, header.orientation, options, report)

    frame: Size = upright if turn == 1 else stored
    if sample.relative:
        frame = 1, 1
    elif stated and stated != frame and options.size != "image":
        resized = _same_proportions(stated, frame) and _fits(sample.shapes, stated)
        if not resized and options.size == "auto":
            report.count_event(
                "images left out: the labels state another size; give size=label if the image was resized after"
                " labelling, or size=image if the stated size is wrong",
                f"{sample.image} is {frame[0]}x{frame[1]}, {sample.label_file} says {stated[0]:g}x{stated[1]:g}",
            )
            return False
        report.count_event("images whose labels were scaled from the size that they state (see size=)", sample.image)
        frame = stated

    if turn != 1 or frame != upright:

        def move(x: float, y: float) -> tuple[float, float]:
            across, down = UPRIGHT[turn](x / frame[0], y / frame[1])
            return across * upright[0], down * upright[1]

        sample.shapes = [transform_shape(shape, move) for shape in sample.shapes]
    sample.size, sample.relative, sample.needs_copy = upright, False, header.unterminated
    return True


def _turn(sample: Sample, stated: Size | None, stored: Size, orientation: int, options: Options, report: Report) -> int:
    """The orientation to apply to the labels: the image's if they were drawn on its stored pixels, else 1."""
    telling = stated and orientation >= 5 and not _same_proportions(stored, stored[::-1])
    on_stored = options.exif == "stored"
    if options.exif == "auto":
        on_stored = bool(telling and stated and _same_proportions(stated, stored))
        if not telling:
            report.count_event(
                "EXIF-rotated images taken as labelled upright; if they were not: exif=stored", sample.image
            )
    if on_stored:
        report.count_event("EXIF-rotated images whose labels were turned with them", sample.image)
    return orientation if on_stored else 1


def _same_proportions(a: Size, b: Size) -> bool:
    return abs(a[0] * b[1] / (a[1] * b[0]) - 1) < 0.01


def _fits(shapes: list[Shape], size: Size) -> bool:
    return all(shape.box[2] <= size[0] * 1.05 and shape.box[3] <= size[1] * 1.05 for shape in shapes)


def transform_shape(shape: Shape, move: Move) -> Shape:
    def each(values: Points, step: int = 2) -> Points:
        result = list(values)
        for at in range(0, len(result), step):
            result[at : at + 2] = move(result[at], result[at + 1])
        return result

    left, top, right, bottom = shape.box
    # Bounds would put the sides of an inside-out box in order, and so hide that it has no area.
    box = compute_bounds(each(shape.box)) if left < right and top < bottom else shape.box
    return Shape(shape.name, box, each(shape.polygon), shape.rotated, each(shape.keypoints, 3), shape.difficult)
