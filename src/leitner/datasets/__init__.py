"""Import of other label formats as YOLO data sets: one reader per format, one record type, one writer.

Paths that occur once per image are plain strings: on COCO, pathlib would cost more than parsing the labels does.
"""

lazy from leitner.datasets.importer import import_dataset
lazy from leitner.datasets.result import ImportResult

__all__ = ["ImportResult", "import_dataset"]
