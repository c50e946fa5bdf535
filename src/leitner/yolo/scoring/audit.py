"""`audit_labels`: per-image scores and suspect labels, for any trained model on any split."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import ultralytics
from ultralytics.utils.patches import imread

from leitner.audit.decisions import DecisionPaths, DismissalIndex, collect_decisions, read_decision_files
from leitner.audit.exports import EXPORT_FORMATS, export_suspects
from leitner.audit.page import write_audit_page
from leitner.audit.results import AuditResult, SuspectLabel, build_suspects_table
from leitner.detection.suspects import Suspect
from leitner.utils.errors import LeitnerError, unknown
from leitner.utils.files import write_table
from leitner.yolo.scoring.auditors import create_audit
from leitner.yolo.scoring.locator import ClassLocator, SuspectLocator
from leitner.yolo.tiles import has_best_view

DEFAULT_MIN_SCORE, DEFAULT_TOP = 0.25, 200


@dataclass(frozen=True)
class Selection:
    suspects: list[SuspectLabel]
    dismissed_count: int
    suspicion: np.ndarray  # for each image, the highest score that was not dismissed


def select_suspects(
    ranked: list[Suspect], locator: SuspectLocator | ClassLocator, dismissals: DismissalIndex, min_score: float
) -> Selection:
    """Locate those of `ranked` that reach `min_score` and are not in `dismissals`."""
    suspects, dismissed_count, suspicion = [], 0, np.zeros(len(locator.dataset))
    for suspect in ranked:
        is_listed = suspect.score >= min_score
        if not is_listed and suspicion[suspect.image_index]:
            continue
        located = locator.locate_suspect(suspect)
        # Tiles overlap, and the part of an object at a tile's edge always looks wrong.
        if not has_best_view(locator.dataset, suspect.image_index, located.get_annotations()[0].get_box()[:2]):
            continue
        if located in dismissals:
            dismissed_count += is_listed
            continue
        suspicion[suspect.image_index] = max(suspicion[suspect.image_index], suspect.score)
        if is_listed:
            suspects.append(located)
    return Selection(suspects, dismissed_count, suspicion)


def _check_options(export: object, min_score: object, top: object) -> None:
    if export is not None and str(export) not in EXPORT_FORMATS:
        raise unknown("export format", export, EXPORT_FORMATS)
    if isinstance(min_score, bool) or not isinstance(min_score, int | float) or not 0 <= min_score <= 1:
        raise LeitnerError(f"min_score={min_score} must be a number from 0 to 1.")
    if isinstance(top, bool) or not isinstance(top, int) or top < 1:
        raise LeitnerError(f"top={top} must be an integer of at least 1.")


def audit_labels(
    model: str | Path | ultralytics.YOLO,
    data: str | Path | None = None,
    *,
    out: str | Path = "audit",
    export: str | None = None,
    min_score: float = DEFAULT_MIN_SCORE,
    top: int = DEFAULT_TOP,
    decisions: DecisionPaths = (),
    **arguments: Any,
) -> AuditResult:
    """Rank the labels of `data` that disagree with `model`, and write audit.html, suspects.csv and images.csv to `out`.

    `data` defaults to the model's training data. At most `top` suspects with a score of `min_score` or more are listed,
    except those dismissed in the files `decisions` or in the dataset itself. `export` is a key of `EXPORT_FORMATS`.
    `arguments` are Ultralytics', such as `split`, `imgsz`, `batch` and `device`.
    """
    _check_options(export, min_score, top)
    decision_files, output_directory = read_decision_files(decisions), Path(out).expanduser()
    audit = create_audit(model, arguments | ({"data": str(data)} if data else {}))
    if export and audit.args.task == "classify":
        raise LeitnerError(f"export={export} needs boxes. For task=classify, read suspects.csv.")
    dataset, names = audit.describe_dataset(), audit.data["names"]
    earlier = collect_decisions(decision_files, Path(audit.data["path"]), dataset.names)
    dataset = replace(dataset, decisions=[decision for decision in earlier if not decision.is_accepted])
    output_directory.mkdir(parents=True, exist_ok=True)

    difficulty = audit.read_training_difficulty()
    selection = select_suspects(*audit.find_suspects(difficulty), DismissalIndex(dataset.decisions), min_score)
    result = AuditResult(
        suspects=selection.suspects[:top],
        names=names,
        image_count=len(audit.dataset),
        label_count=len(difficulty),
        min_score=min_score,
        omitted_count=len(selection.suspects[top:]),
        dismissed_count=selection.dismissed_count,
        page=output_directory / "audit.html",
        suspects_csv=output_directory / "suspects.csv",
        images_csv=output_directory / "images.csv",
        export_directory=output_directory / f"export-{export}" if export else None,
    )
    images = audit.build_images_table(selection.suspicion)
    write_table(result.images_csv, images)
    write_table(result.suspects_csv, build_suspects_table(result.suspects, names))
    write_audit_page(result, audit.title, dataset, images, int(np.isfinite(difficulty).sum()), imread)
    if export and result.export_directory:
        export_suspects(export, result.export_directory, result.suspects, names)
    return result
