"""The steps of an import, in order."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from leitner.datasets import classes, fitting, frames, splits
from leitner.datasets.data_yaml import write_data_config
from leitner.datasets.edits import EditMerger
from leitner.datasets.finder import ImageFinder
from leitner.datasets.manifest import DATA_YAML, MANIFEST, STAMP, Manifest, encode_versioned_json
from leitner.datasets.options import Options, parse_options
from leitner.datasets.output import stage_import
from leitner.datasets.previous import PreviousImport, load_previous_import
from leitner.datasets.readers import LabelFiles, recognize_format
from leitner.datasets.records import SPLITS, Dataset, Sample
from leitner.datasets.report import Report, track_progress
from leitner.datasets.result import ImportResult
from leitner.datasets.source import Source
from leitner.datasets.tiles import create_tiling
from leitner.datasets.units import reject_normalized_coordinates
from leitner.datasets.writer import Writer
from leitner.utils.errors import LeitnerError

GENERATED_CONFIG_KEYS = {*SPLITS, "names", "nc", "kpt_shape"}


def import_dataset(source: str | os.PathLike[str], out: str | os.PathLike[str], **options: Any) -> ImportResult:
    """Convert the data set at `source` to YOLO format in the directory `out`.

    Args:
        source: The data set's directory, its label directory, or one label file. It is never modified.
        out: A new or empty directory, or an earlier import if `overwrite=True`.
        **options: The options of `leitner import`, such as `task="segment"` or `names=["cat", "dog"]`.

    Raises:
        LeitnerError: If an option or a label file is invalid. `out` is then unchanged.
    """
    parsed_options = parse_options(options)
    if not os.fspath(source) or not os.fspath(out):
        raise LeitnerError(f"source={source!r} and out={out!r} must not be empty.")
    listing = Source(os.fspath(source), parsed_options)
    importer = Importer(listing, recognize_format(listing, parsed_options.format), parsed_options)
    return importer.write_dataset(Path(out).expanduser().resolve())


class Importer:
    """One import of `label_files`. `existing_names` are classes whose ids it must keep."""

    def __init__(
        self, source: Source, label_files: LabelFiles, options: Options, existing_names: Sequence[str] = ()
    ) -> None:
        self.source, self.label_files, self.options, self.existing_names = source, label_files, options, existing_names
        self.report = Report()
        self.queried_stems: set[str] = set()

    def write_dataset(self, output_directory: Path) -> ImportResult:
        options, report = self.options, self.report
        tiling = create_tiling(
            self.label_files.format.tile_size if options.tile is None else options.tile, options.overlap
        )
        with stage_import(output_directory, self.source, options.overwrite) as staging_directory:
            previous = load_previous_import(output_directory)
            dataset = self._read_dataset(staging_directory / "embedded")
            task = self._select_task(dataset)
            classes.select_objects(dataset, options, report)
            renames = self._assign_class_ids(dataset, previous)
            self._fit_samples(dataset, task)
            splits.complete(dataset.samples, self.source, options, report)

            writer = Writer(staging_directory, dataset, self.source, report)
            writer.write_samples(tiling)
            manifest = Manifest(task, dataset.names, renames, writer.entries)
            config = writer.build_data_config(task)
            if previous:
                EditMerger(previous, staging_directory, manifest, report).merge_edits(options.edits)
                if options.edits != "discard":
                    config |= {key: value for key, value in previous.config.items() if key not in GENERATED_CONFIG_KEYS}
            result = self._build_result(output_directory, manifest)
            self._write_metadata(staging_directory, config, manifest, result)
        return result

    def _read_dataset(self, scratch_directory: Path) -> Dataset:
        """The samples that have a usable image, in pixel coordinates of the upright image."""
        source, options, report = self.source, self.options, self.report
        finder = ImageFinder(source, report, scratch_directory)
        dataset = self.label_files.format.read_dataset(self.label_files.paths, finder, options, report)
        self.queried_stems = finder.queried_stems
        self._check_image_coverage(dataset.samples)
        for sample in dataset.samples:
            if not sample.relative:
                reject_normalized_coordinates(sample)
        if self.label_files.format.is_per_image:
            dataset.samples = splits.follow_lists(dataset.samples, source, report)
        samples = track_progress(dataset.samples, "Checking images")
        dataset.samples = [sample for sample in samples if frames.align_sample(sample, options, report)]
        if not dataset.samples:
            hint = "" if options.images else " If its images are elsewhere, give images=DIR."
            raise report.build_error(f"{source.path} has no usable labelled image.{hint}")
        if source.external_directories and not options.images:
            directories = ", ".join(map(str, source.external_directories))
            report.remarks.append(f"Images were looked for in {directories} (images=).")
        return dataset

    def _check_image_coverage(self, samples: list[Sample]) -> None:
        """Reject two sets of labels for one image, and count the images that have none."""
        by_image: dict[str, Sample] = {}
        for sample in samples:
            if (first := by_image.setdefault(sample.image, sample)) is not sample:
                if first.label_file == sample.label_file:
                    raise LeitnerError(f"{sample.label_file}: lists the image {sample.image} twice.")
                raise LeitnerError(
                    f"{sample.image} is labelled twice, in {first.label_file} and in {sample.label_file}."
                    " Choose the label files with labels=PART_OF_THEIR_PATH, or name one as the source."
                )
        if unlabelled := [image for image in self.source.images if image not in by_image]:
            self.report.count_event("images left out: no label file describes them", unlabelled[0], len(unlabelled))

    def _select_task(self, dataset: Dataset) -> str:
        task = self.options.task
        shapes = (shape for sample in dataset.samples for shape in sample.shapes)
        if task is None:
            return "obb" if any(shape.rotated for shape in shapes) else "detect"
        if task == "pose" and not dataset.keypoint_names:
            raise self.report.build_error(f"{self.source.path} has no keypoints in COCO JSON, which task=pose needs.")
        if task == "segment" and not any(shape.polygon for shape in shapes):
            raise self.report.build_error(f"{self.source.path} has no polygons or masks, which task=segment needs.")
        return task

    def _assign_class_ids(self, dataset: Dataset, previous: PreviousImport | None) -> dict[str, str]:
        """Keep the class ids and names of `previous`, unless names= sets the ids. Returns the renames that applied."""
        existing_names, renames = self.existing_names, {}
        if previous:
            renames = previous.manifest.class_renames
            classes.rename_classes(dataset, renames)
            shares_classes = not set(dataset.names).isdisjoint(previous.manifest.class_names)
            if not self.options.names and (shares_classes or previous.source == str(self.source.path)):
                existing_names = previous.manifest.class_names
        classes.preserve_class_ids(dataset, existing_names, self.report)
        return renames

    def _fit_samples(self, dataset: Dataset, task: str) -> None:
        kept = []
        for sample in track_progress(dataset.samples, "Checking objects"):
            fitting.fit_shapes(sample, task, self.report)
            if sample.shapes or not sample.dropped_count:
                kept.append(sample)
            else:
                self.report.count_event("images left out: all their objects were dropped", sample.image)
        if not any(sample.shapes for sample in kept):
            raise self.report.build_error(f"{self.source.path}: No object is left to train on.")
        dataset.samples = kept

    def _build_result(self, output_directory: Path, manifest: Manifest) -> ImportResult:
        report = self.report
        image_counts = {split: count for split in SPLITS if (count := report.image_counts[split])}
        return ImportResult(
            data_yaml=output_directory / DATA_YAML,
            source=self.source.path,
            format=self.label_files.format.name,
            task=manifest.task,
            class_names=tuple(manifest.class_names),
            image_counts=image_counts,
            object_counts={
                split: {name: report.object_counts[split][name] for name in manifest.class_names}
                for split in image_counts
            },
            events=report.get_events(),
            remarks=tuple(report.remarks),
        )

    def _write_metadata(
        self, directory: Path, config: dict[str, Any], manifest: Manifest, result: ImportResult
    ) -> None:
        stamp = {
            "source": str(self.source.path),
            "options": msgspec.structs.asdict(self.options),
            "summary": str(result).splitlines(),
        }
        (directory / STAMP).write_bytes(encode_versioned_json(stamp, indent=2))
        (directory / MANIFEST).write_bytes(encode_versioned_json(manifest._asdict()))
        write_data_config(directory / DATA_YAML, config)
