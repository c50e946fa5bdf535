"""Templates and charts."""

import base64
import io
import warnings
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from leitner.report.label_layout import layout_labels
from leitner.utils.files import write_text

# Text is left to the browser, which has fonts for every script, and a dollar sign in a name is not mathematics.
PLAIN_TEXT: Any = {"svg.fonttype": "none", "text.parse_math": False}


def colours() -> Iterator[str]:
    return cycle(("#555555", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#999933"))


def chart(across: str, up: str) -> Axes:
    axes = Figure(figsize=(5.4, 3.4), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def as_svg(axes: Axes) -> bytes:
    svg = io.BytesIO()
    with matplotlib.rc_context(PLAIN_TEXT), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        if handles := axes.get_legend_handles_labels()[0]:
            axes.figure.legend(handles=handles, frameon=False, loc="outside upper center", ncols=4, columnspacing=1)
        axes.figure.figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()


def data_address(kind: str, contents: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(contents).decode()}"


def embedded(axes: Axes) -> str:
    return data_address("svg+xml", as_svg(axes))


def write_page(path: Path, template: str, **content: Any) -> None:
    environment = Environment(loader=PackageLoader("leitner.report"), autoescape=True, undefined=StrictUndefined)
    environment.filters["layout_labels"] = layout_labels
    write_text(path, environment.get_template(template).render(**content))
