"""Progress bars, and the counts that an import collects while it runs."""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from tqdm import tqdm

from leitner.datasets.records import Sample, Shape
from leitner.datasets.result import ImportEvent
from leitner.utils.errors import LeitnerError


def track_progress[T](items: Collection[T], description: str) -> Iterable[T]:
    """Show a progress bar after two seconds. If stderr is not a terminal, update it every ten seconds."""
    return tqdm(items, desc=description, unit="", delay=2, mininterval=0.2 if sys.stderr.isatty() else 10)


def print_message(text: str) -> None:
    """Print `text`, with backslash escapes for the characters that stdout cannot encode."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


class Report:
    def __init__(self) -> None:
        self.remarks: list[str] = []
        self.image_counts: Counter[str] = Counter()
        self.object_counts: defaultdict[str, defaultdict[str, int]] = defaultdict(lambda: defaultdict(int))
        self._event_counts: Counter[str] = Counter()
        self._event_examples: dict[str, str] = {}

    def count_image(self, split: str, shapes: Iterable[Shape]) -> None:
        self.image_counts[split] += 1
        class_counts = self.object_counts[split]
        for shape in shapes:
            class_counts[shape.name] += 1

    def count_event(self, description: str, example: str, count: int = 1) -> None:
        """Count something that was dropped or changed. `description` is plural and includes the reason."""
        if count:
            self._event_counts[description] += count
            self._event_examples.setdefault(description, example)

    def count_dropped_objects(self, sample: Sample, reason: str, count: int = 1) -> None:
        """Count objects that stay unlabelled in the image, which therefore cannot serve as background."""
        sample.dropped_count += count
        self.count_event(f"objects dropped: {reason}", sample.location, count)

    def get_events(self) -> tuple[ImportEvent, ...]:
        counts = sorted(self._event_counts.items())
        return tuple(
            ImportEvent(description, count, self._event_examples[description]) for description, count in counts
        )

    def build_error(self, message: str) -> LeitnerError:
        """An error with `message`, followed by the events that explain it."""
        return LeitnerError("\n".join([message, *map(str, self.get_events())]))
