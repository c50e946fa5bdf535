"""The charts of report.html. Each is a caption and an embedded SVG, as the `figures` macro takes them."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from leitner.policies.base import TIERS
from leitner.report.curves import TrainingCurves
from leitner.report.pages import chart, embedded

TIER_COLOURS = ("#d55e00", "#e69f00", "#009e73")
PRIMARY_COLOUR, SECONDARY_COLOUR = "#0072b2", "#888888"


def create_epoch_axes(y_label: str) -> Axes:
    axes = chart("epoch", y_label)
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    return axes


def plot_training_curves(curves: TrainingCurves) -> list[dict[str, str]]:
    accuracy_axes, loss_axes = create_epoch_axes("points"), create_epoch_axes("loss")
    series = {
        accuracy_axes: {name: 100 * values for name, values in curves.metrics.items()},
        loss_axes: {"validation": curves.validation_loss, "training": curves.train_loss},
    }
    for axes, lines in series.items():
        for (name, values), colour in zip(lines.items(), (PRIMARY_COLOUR, SECONDARY_COLOUR), strict=True):
            axes.plot(curves.epochs, values, marker="o", markersize=3, color=colour, label=name)
    accuracy_axes.set_ylim(0, max(accuracy_axes.get_ylim()[1], 1))
    return [
        {"caption": "Validation accuracy. Each dot is a validated epoch.", "source": embedded(accuracy_axes)},
        {
            "caption": "Sum of the loss terms. Training loss is measured on augmented samples that the policy chose, "
            "so compare the trends and not the levels.",
            "source": embedded(loss_axes),
        },
    ]


def plot_sampling(epochs: pl.DataFrame, images: pl.DataFrame) -> list[dict[str, str]]:
    tier_axes, visit_axes = create_epoch_axes("images"), chart("visits", "images")
    tier_axes.stackplot(
        epochs["epoch"] + 1, *(epochs[tier] for tier in TIERS), labels=TIERS, colors=TIER_COLOURS, alpha=0.7
    )
    tier_axes.plot(epochs["epoch"] + 1, epochs["samples"], color="black", label="samples trained")
    image_counts = np.bincount(images["visits"].to_numpy())
    visit_axes.stairs(image_counts, np.arange(len(image_counts) + 1) - 0.5, fill=True)
    return [
        {"caption": "The tiers from which each epoch was planned.", "source": embedded(tier_axes)},
        {
            "caption": "How often each image was planned. Use as a crop or in another image's mosaic is not counted.",
            "source": embedded(visit_axes),
        },
    ]
