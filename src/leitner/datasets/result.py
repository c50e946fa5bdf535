"""The result of an import."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ImportEvent:
    """One kind of thing that the import dropped or changed."""

    description: str
    count: int
    example: str  # the first file that it applied to

    def __str__(self) -> str:
        return f"{self.count:>8} {self.description} (e.g. {self.example})"


@dataclass(frozen=True)
class ImportResult:
    """What `import_dataset` wrote. `str(result)` is the summary that `leitner import` prints."""

    data_yaml: Path
    source: Path
    format: str
    task: str
    class_names: tuple[str, ...]  # indexed by class id
    image_counts: dict[str, int]  # by split
    object_counts: dict[str, dict[str, int]]  # by split, then by class name
    events: tuple[ImportEvent, ...]
    remarks: tuple[str, ...]

    def __str__(self) -> str:
        title = f"Imported {self.source} (format={self.format}) for task={self.task}: {self.data_yaml}"
        events = list(map(str, self.events)) or ["Nothing was dropped or clipped."]
        return "\n\n".join("\n".join(lines) for lines in ([title], self._format_table(), events, self.remarks) if lines)

    def _format_table(self) -> list[str]:
        splits = list(self.image_counts)
        counts = [
            ("images", list(self.image_counts.values())),
            ("objects", [sum(self.object_counts[split].values()) for split in splits]),
            *((f"  {name}", [self.object_counts[split][name] for split in splits]) for name in self.class_names),
        ]
        rows = [("", [*splits, "all"]), *((header, [*map(str, row), str(sum(row))]) for header, row in counts)]
        width = max(len(header) for header, _ in rows)
        return [header.ljust(width) + "".join(cell.rjust(9) for cell in row) for header, row in rows]
