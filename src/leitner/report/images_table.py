"""The data behind a page's table of images, which the page sorts and filters."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

MOST_ROWS = 20_000
LONGEST_NAME = 120  # characters; with MOST_ROWS, this bounds the page's size


def browsable(images: pl.DataFrame, names: Mapping[Any, str], last_column: str) -> dict[str, Any]:
    """The least sufficient rows of an images.csv."""
    shown = images.sort("sufficiency", nulls_last=True, maintain_order=True).head(MOST_ROWS)
    first, last = (str(path) for path in (shown["path"].min(), shown["path"].max()))
    folder = next((f"{parent}{os.sep}" for parent in Path(first).parents if last.startswith(f"{parent}{os.sep}")), "")
    rows = shown.select(
        pl.col("path").str.strip_prefix(folder).str.tail(LONGEST_NAME),
        pl.col("precision", "recall", "sufficiency").cast(pl.Float64).round(2),
        pl.col("tier", last_column),
        pl.col("classes").cast(pl.String).fill_null(""),
    )
    return {"titles": rows.columns[:-1], "rows": rows.rows(), "total": len(images), "names": dict(names)}
