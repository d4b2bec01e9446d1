"""Plots of ROC and precision-recall curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bychance.arrays import Float64Array
from bychance.report.figure import GREY, SERIES_STYLES, Figure, create_figure, downsample_indices

Curve = tuple[Float64Array, Float64Array]
"""The x and y coordinates of a curve's points."""

_Y_AXIS_MAX = 1.02


def plot_curves(
    x_label: str, y_label: str, curves: Mapping[str, Curve], baseline: Curve | None, legend_location: Any
) -> Figure:
    """Plot `curves`, keyed by legend label and with y from 0 to 1, over the `baseline` of a random classifier."""
    with create_figure(x_label, y_label) as (figure, axes):
        if baseline is not None:
            axes.plot(*baseline, color=GREY, linewidth=0.7, label="Chance")
        for (label, (x_values, y_values)), style in zip(curves.items(), SERIES_STYLES, strict=False):
            indices = downsample_indices(len(x_values))
            axes.plot(
                x_values[indices], y_values[indices], label=label, color=style["color"], linestyle=style["linestyle"]
            )
        axes.set_ylim(0, _Y_AXIS_MAX)
        axes.legend(loc=legend_location)
    return figure


def plot_roc_curves(curves: Mapping[str, Curve]) -> Figure:
    """Plot `(false-positive rates, sensitivities)` curves, keyed by legend label, with the diagonal as a baseline."""
    unit_interval = np.array([0.0, 1.0])
    return plot_curves(
        "Share of negatives that pass (false-positive rate)",
        "Share of positives that pass (sensitivity)",
        curves,
        baseline=(unit_interval, unit_interval),
        legend_location="lower right",
    )
