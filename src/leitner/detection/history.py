"""Each image's previous predictions, which RDE compares with its current ones."""

from collections.abc import Mapping

import numpy as np

from leitner.detection.detections import Detections

ROW = 6  # label, then a box of up to five numbers; an upright box ends in NaN


class PredictionHistory:
    """Rows sorted by image. New ones wait in `fresh`, so that taking in a batch does not copy the rest."""

    def __init__(self) -> None:
        self.owners = np.zeros(0, np.int32)
        self.rows = np.zeros((0, ROW), np.float32)
        self.fresh: dict[int, np.ndarray] = {}

    def swap(self, image: int, current: Detections) -> Detections:
        """Store `current`, and return what it replaces."""
        start, stop = np.searchsorted(self.owners, np.array([image, image + 1], np.int32))
        rows = self.fresh.get(image, self.rows[start:stop])
        self.fresh[image] = np.full((len(current), ROW), np.nan, np.float32)
        self.fresh[image][:, : 1 + current.boxes.shape[1]] = np.column_stack([current.labels, current.boxes])
        return Detections(rows[:, 1 : 5 if np.isnan(rows[:, 5]).all() else 6], rows[:, 0], np.ones(len(rows)))

    def settle(self) -> None:
        if self.fresh:
            images = np.fromiter(self.fresh, np.int32)
            kept = ~np.isin(self.owners, images)
            row_counts = [len(rows) for rows in self.fresh.values()]
            owners: list[np.ndarray] = [self.owners[kept], images.repeat(row_counts)]
            rows: list[np.ndarray] = [self.rows[kept], *self.fresh.values()]
            self._keep(np.concatenate(owners), np.concatenate(rows))

    def _keep(self, owners: np.ndarray, rows: np.ndarray) -> None:
        order = np.argsort(owners, kind="stable")
        self.owners, self.rows, self.fresh = owners[order].astype(np.int32), rows[order], {}

    def state(self) -> dict[str, np.ndarray]:
        self.settle()
        return {"history_owners": self.owners, "history_rows": self.rows}

    def restore(self, state: Mapping[str, np.ndarray], sources: np.ndarray) -> None:
        now = np.full(len(state["last"]), -1)
        now[sources[sources >= 0]] = np.flatnonzero(sources >= 0)
        owners = now[state["history_owners"]]
        self._keep(owners[owners >= 0], state["history_rows"][owners >= 0])
