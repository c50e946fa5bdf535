"""audit.html."""

import hashlib
import json
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from leitner.audit.crops import render_crop
from leitner.audit.decisions import DecisionFile, format_image_key, serialize_change
from leitner.audit.results import AuditResult, SuspectLabel
from leitner.report.images_table import browsable
from leitner.report.pages import write_page
from leitner.utils.files import escape_path

MAX_CARD_COUNT = 1000  # bounds the page's size, at about 25 kB a card


def _build_card(suspect: SuspectLabel, pixels: np.ndarray) -> dict[str, Any]:
    image_key = format_image_key(suspect.image.relative_path)
    return {
        "suspect": suspect,
        "crop": render_crop(pixels, suspect),
        "image": image_key,
        "label_file": escape_path(suspect.image.label_file),
        "label_file_name": escape_path(suspect.image.label_file.name),
        "change": {"kind": suspect.kind} | serialize_change(image_key, suspect.label, suspect.suggestion),
    }


def write_audit_page(
    result: AuditResult,
    title: str,
    dataset: DecisionFile,
    images: pl.DataFrame,
    history_count: int,
    read_image: Callable[[Path], np.ndarray],
) -> None:
    """Write `result.page`.

    `dataset` is the file that the page adds its decisions to. `images` is the table of images.csv. `history_count`
    labels have a training history. `read_image` returns BGR pixels, and is called once for each image.
    """
    suspects = result.suspects[:MAX_CARD_COUNT]
    cards_by_rank: dict[int, dict[str, Any]] = {}
    ranks_by_image = sorted(range(len(suspects)), key=lambda rank: suspects[rank].image.path)
    for path, ranks in groupby(ranks_by_image, key=lambda rank: suspects[rank].image.path):
        pixels = read_image(path)
        cards_by_rank |= {rank: _build_card(suspects[rank], pixels) for rank in ranks}
    cards = [cards_by_rank[rank] for rank in range(len(suspects))]
    state = {"file": dataset.to_dict(), "changes": [card["change"] for card in cards]}
    write_page(
        result.page,
        "audit.html",
        title=title,
        result=result,
        history_count=history_count,
        cards=cards,
        class_ids=sorted({annotation.class_id for suspect in suspects for annotation in suspect.get_annotations()}),
        state=state | {"storageKey": "leitner-audit-" + hashlib.sha256(json.dumps(state).encode()).hexdigest()},
        images=browsable(images, result.names, "suspicion"),
    )
