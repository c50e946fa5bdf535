"""The records that every reader returns and the writer takes."""

from collections.abc import Sequence

from msgspec import Struct

Box = tuple[float, float, float, float]  # left, top, right, bottom
Points = Sequence[float]  # x, y, x, y, ...
Size = tuple[float, float]  # width, height

SPLITS = ("train", "val", "test")


class Shape(Struct, gc=False):
    """One labelled object."""

    name: str
    box: Box
    polygon: Points = ()
    rotated: bool = False  # `polygon` is the four corners of an oriented box
    keypoints: Points = ()  # x, y, visibility, ...
    difficult: bool = False


class Sample(Struct, gc=False):
    """One image and its objects."""

    image: str
    label_file: str
    shapes: list[Shape]
    size: Size | None = None  # as the label file states it, until `frames.align_sample` sets the image's own
    split: str | None = None
    relative: bool = False  # coordinates are normalized by the image size
    needs_copy: bool = False
    dropped_count: int = 0  # objects that the image contains and `shapes` lacks

    @property
    def location(self) -> str:
        """The label file and image name, for messages."""
        return f"{self.label_file}, for {self.image.rpartition('/')[2]}"


class Dataset(Struct):
    samples: list[Sample]
    names: list[str]  # indexed by class id
    keypoint_names: list[str] = []


def collect_class_names(samples: list[Sample], standard_order: Sequence[str] = ()) -> list[str]:
    """The class names in use: those of `standard_order` first, then the others alphabetically."""
    ranks = {name.casefold(): index for index, name in enumerate(standard_order)}
    used_names = {shape.name for sample in samples for shape in sample.shapes}
    return sorted(used_names, key=lambda name: (ranks.get(name.casefold(), len(ranks)), name.casefold(), name))
