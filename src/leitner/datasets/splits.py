"""Deciding which split each image is in."""

import hashlib
from collections import defaultdict
from urllib.parse import unquote

from leitner.datasets.naming import SPLIT_WORDS, get_base_name, get_directory, get_stem, normalize_name
from leitner.datasets.options import Options
from leitner.datasets.parsing import read_lines
from leitner.datasets.records import Sample
from leitner.datasets.report import Report
from leitner.datasets.source import Source

# An image on several lists stays on the first of these. Test is last because KITTI's reuses the training names.
PRECEDENCE = ("val", "train", "trainval", "test")
Listed = defaultdict[str, set[str]]  # image -> the lists that name it


def follow_lists(samples: list[Sample], source: Source, report: Report) -> list[Sample]:
    """Apply lists such as ImageSets/Main/train.txt, leaving out the images that they pass over."""
    scopes = _read_lists(source.split_lists)
    if not scopes:
        return samples
    members: defaultdict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        folder = get_directory(sample.label_file)
        while folder and folder not in scopes:
            folder = get_directory(folder)
        members[folder].append(sample)

    kept = members.pop("", [])
    for folder, group in members.items():
        listed = scopes[folder]
        found = [next((listed[key] for key in _keys(sample) if key in listed), set()) for sample in group]
        if not any(found):
            report.remarks.append(f"The split lists in {folder} name none of the labelled images and were not used.")
            kept += group
            continue
        for sample, lists in zip(group, found, strict=True):
            if not lists:
                report.count_event("images left out: on none of the split lists", sample.image)
                continue
            sample.split = SPLIT_WORDS[min(lists, key=PRECEDENCE.index)]
            if len(lists - {"trainval"}) > 1:
                report.count_event(f"images on two split lists, put in {sample.split} only", sample.image)
            kept.append(sample)
    return kept


def _keys(sample: Sample) -> list[str]:
    return [
        _with_folder(sample.image),
        normalize_name(get_stem(sample.label_file)),
        normalize_name(get_stem(sample.image)),
    ]


def _get_entry_keys(entry: str) -> tuple[str, str]:
    return _with_folder(entry), normalize_name(get_stem(entry))


def _with_folder(path: str) -> str:
    return normalize_name(f"{get_base_name(get_directory(path))}/{get_stem(path)}")


def _read_lists(files: list[str]) -> dict[str, Listed]:
    """The entries of the lists, under the folder whose labels they govern."""
    scopes: defaultdict[str, Listed] = defaultdict(lambda: defaultdict(set))
    for file in files:
        folder = get_directory(file)
        if get_base_name(get_directory(folder)).lower() == "imagesets" and get_base_name(folder).lower() != "main":
            continue  # the lists of VOC's other challenges
        while get_base_name(folder).lower() in ("main", "imagesets"):
            folder = get_directory(folder)
        word = get_stem(file).lower()
        for _, entry in read_lines(file):
            for key in {*_get_entry_keys(entry), *_get_entry_keys(unquote(entry))}:
                scopes[folder][key].add(word if word == "trainval" else SPLIT_WORDS[word])
    return scopes


def complete(samples: list[Sample], source: Source, options: Options, report: Report) -> None:
    """Give every sample a split, such that there are images to train on and, given two, others to validate on."""
    for sample in samples:
        sample.split = (
            sample.split or source.get_directory_split(sample.label_file) or source.get_directory_split(sample.image)
        )
    present = {sample.split for sample in samples}
    for sample in samples:
        if sample.split is None:
            sample.split = "train"
            report.count_event("images in no split, put in train", sample.image, len(present) > 1)
    if not present & {None, "train"}:
        donor = "val" if "val" in present else "test"
        report.remarks.append(f"The source has no training split, so its {donor} images take that place.")
        for sample in samples:
            if sample.split == donor:
                sample.split = "train"
    if not any(sample.split == "val" for sample in samples):
        _hold_out([sample for sample in samples if sample.split == "train"], options, report)


def _hold_out(train: list[Sample], options: Options, report: Report) -> None:
    if len(train) == 1:
        report.remarks.append("With one image there is no validation split: it serves as both, so scores mean nothing.")
        return

    # By a hash of the name, so that the choice depends on neither the format nor the order of the labels.
    def lot(sample: Sample) -> bytes:
        return hashlib.sha256(ascii((options.seed, normalize_name(get_stem(sample.image)))).encode()).digest()

    count = min(max(round(options.val * len(train)), 1), len(train) - 1)
    # Images with objects and without are drawn apart, so that on a small set neither split is all background.
    drawn = sorted(train, key=lot)
    filled, empty = [s for s in drawn if s.shapes], [s for s in drawn if not s.shapes]
    from_filled = max(min(max(round(options.val * len(filled)), 1), len(filled) - 1), count - len(empty), 0)
    for sample in filled[:from_filled] + empty[: count - from_filled]:
        sample.split = "val"
    report.remarks.append(
        f"Made a validation split of {count} of the {len(train)} training images"
        f" (val={options.val:g} seed={options.seed})."
    )
