"""Positions for the text labels of a picture, such that no two overlap."""

import math
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

# In pixels of the picture. base.html sets a 10-pixel monospace font, and textLength makes the text fit its rectangle.
CHARACTER_WIDTH = 6
LABEL_HEIGHT = 14
PADDING = 2
MAX_TEXT_LENGTH = 24
KIND_PRIORITIES = {"suspect": 0, "labelled": 1}  # other kinds come after these


@dataclass(frozen=True)
class Label:
    kind: str
    text: str
    x: float
    y: float
    width: float
    height: float = LABEL_HEIGHT

    def overlaps(self, other: Label) -> bool:
        return (
            self.x < other.x + other.width
            and other.x < self.x + self.width
            and self.y < other.y + other.height
            and other.y < self.y + self.height
        )


def _truncate_text(text: str) -> str:
    """Elide the middle, so that a trailing confidence stays visible."""
    return text if len(text) <= MAX_TEXT_LENGTH else f"{text[: MAX_TEXT_LENGTH - 7]}…{text[-6:]}"


def _generate_candidates(outline: Mapping[str, Any], picture_width: int, picture_height: int) -> Iterator[Label]:
    """Yield positions along the top and bottom edges of the outline's bounding box, the preferred one first."""
    text = _truncate_text(outline["text"])
    column_count = sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
    width = min(column_count * CHARACTER_WIDTH + 2 * PADDING, picture_width)
    xs, ys = zip(*outline["points"], strict=True)
    top, bottom = max(min(ys), 0), min(max(ys), picture_height)
    for x in (min(xs), max(xs) - width):
        for y in (top - LABEL_HEIGHT, top, bottom, bottom - LABEL_HEIGHT, top + LABEL_HEIGHT):
            clipped_x, clipped_y = min(max(x, 0), picture_width - width), min(max(y, 0), picture_height - LABEL_HEIGHT)
            yield Label(outline["kind"], text, clipped_x, clipped_y, width)


def layout_labels(picture: Mapping[str, Any]) -> list[Label]:
    """Assign each outline the first free position next to it. Outlines with none, and packed objects, get no label."""
    width, height = picture["size"]
    if height < LABEL_HEIGHT or width < CHARACTER_WIDTH + 2 * PADDING:
        return []
    outlines = [outline for outline in picture["outlines"] if outline["text"] and outline["kind"] != "packed"]
    labels: list[Label] = []
    for outline in sorted(outlines, key=lambda outline: KIND_PRIORITIES.get(outline["kind"], math.inf)):
        for candidate in _generate_candidates(outline, width, height):
            if not any(map(candidate.overlaps, labels)):
                labels.append(candidate)
                break
    return labels
