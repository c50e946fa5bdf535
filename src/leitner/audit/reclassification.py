"""Writing a copy of a classification dataset with the accepted suggestions applied."""

from dataclasses import replace
from pathlib import Path

from leitner.audit.corrections import CorrectionResult, check_output_directory, stage_directory
from leitner.audit.decisions import DISMISSED_FILE_NAME, DecisionFile, format_image_key, write_decision_file
from leitner.datasets import images


def _get_unused_path(path: Path, used_paths: set[Path]) -> Path:
    """Class directories often number their images alike."""
    while path in used_paths:
        path = path.with_stem(f"{path.stem}-moved")
    used_paths.add(path)
    return path


def write_reclassified_dataset(root: Path, file: DecisionFile, output_directory: Path) -> CorrectionResult:
    """Link each file of `root`/SPLIT/CLASS into `output_directory`, under its accepted class if it has one."""
    output_directory = output_directory.resolve()
    check_output_directory(output_directory, [root])
    new_names = {
        decision.image: file.names[decision.suggestion.class_id]
        for decision in file.decisions
        if decision.is_accepted and decision.suggestion
    }
    dismissed = [decision for decision in file.decisions if not decision.is_accepted]
    entries = [path.relative_to(root) for path in root.glob("*/*/**", recurse_symlinks=True)]
    used_paths, changed_count = set(entries), 0
    with stage_directory(output_directory) as staging:
        for entry in entries:
            if (root / entry).is_dir():  # a class that becomes empty keeps its id
                (staging / entry).mkdir(parents=True, exist_ok=True)
                continue
            split, class_name, *rest = entry.parts
            new_name, destination = new_names.pop(format_image_key(entry), class_name), entry
            if new_name != class_name:
                destination, changed_count = (
                    _get_unused_path(Path(split, new_name, *rest), used_paths),
                    changed_count + 1,
                )
            (staging / destination).parent.mkdir(parents=True, exist_ok=True)
            images.link(str(root / entry), str(staging / destination))
        write_decision_file(
            staging / DISMISSED_FILE_NAME, replace(file, data=str(output_directory), decisions=dismissed)
        )
    conflicts = [f"{image}: the dataset has no such image" for image in new_names]
    return CorrectionResult(output_directory, 0, changed_count, 0, len(dismissed), conflicts, external_image_count=0)
