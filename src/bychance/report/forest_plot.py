"""Forest plots: ratios and their confidence intervals, one per row, on a logarithmic axis."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from bychance.report.figure import BLUE, GREY, TEXT_COLOUR, Figure, create_figure, set_log_scale
from bychance.report.page import FigureSpec

_FIGURE_WIDTH_INCHES = 4.8
_MIN_HEIGHT_INCHES = 1.9
_LABEL_CHARACTER_INCHES = 0.068
_LABEL_LINE_INCHES = 0.2
_MIN_PLOTTED_RATIO = 0.01
_MAX_PLOTTED_RATIO = 100
_X_PADDING_FACTOR = 1.15


class RatioEstimate(NamedTuple):
    """One row of a forest plot: a point estimate and its confidence interval."""

    label: str
    value: float
    lower_bound: float
    upper_bound: float
    is_primary: bool = True
    """Other rows are drawn in grey, with smaller markers."""

    @property
    def is_informative(self) -> bool:
        """Whether the estimate is defined and its interval is narrower than (0, ∞)."""
        return not math.isnan(self.value) and (self.lower_bound > 0 or self.upper_bound < math.inf)


def _compute_x_limits(estimates: Sequence[RatioEstimate]) -> tuple[float, float]:
    """Return axis limits that cover 1 and every positive finite estimate and bound, within the plotted range."""
    ratios: list[float] = [1]
    for estimate in estimates:
        values = (estimate.value, estimate.lower_bound, estimate.upper_bound)
        ratios += [value for value in values if 0 < value < math.inf]
    x_min = max(min(ratios) / _X_PADDING_FACTOR, _MIN_PLOTTED_RATIO)
    x_max = min(max(ratios) * _X_PADDING_FACTOR, _MAX_PLOTTED_RATIO)
    return x_min, x_max


def _draw_estimate(axes: Axes, row_index: int, estimate: RatioEstimate, x_min: float, x_max: float) -> None:
    """Draw one row's label, interval and point estimate. An interval that passes an x limit ends in an arrowhead."""
    text_style: dict[str, Any] = {"va": "center", "transform": axes.get_yaxis_transform()}
    axes.text(-0.02, row_index, estimate.label, ha="right", fontsize=8.5, color=TEXT_COLOUR, **text_style)
    if not estimate.is_informative:
        axes.text(0.02, row_index, "too few mutations", fontsize=8, color=GREY, **text_style)
        return
    colour = BLUE if estimate.is_primary else GREY
    clipped_bounds = np.clip([estimate.lower_bound, estimate.upper_bound], x_min, x_max)
    axes.plot(clipped_bounds, [row_index, row_index], color=colour, linewidth=1.4)
    marker_style: dict[str, Any] = {"color": colour, "markersize": 6 if estimate.is_primary else 4, "clip_on": False}
    if x_min <= estimate.value <= x_max:
        axes.plot(estimate.value, row_index, "s", **marker_style)
    if estimate.lower_bound < x_min:
        axes.plot(x_min, row_index, "<", **marker_style)
    if estimate.upper_bound > x_max:
        axes.plot(x_max, row_index, ">", **marker_style)


def _plot_estimates(estimates: Sequence[RatioEstimate], x_label: str) -> Figure:
    """Draw a forest plot of `estimates` from top to bottom, sized to fit their labels, with a reference line at 1."""
    x_min, x_max = _compute_x_limits(estimates)
    label_lines = [line for estimate in estimates for line in estimate.label.splitlines()]
    left_margin = 0.25 + _LABEL_CHARACTER_INCHES * max(map(len, label_lines), default=0)
    height_in_lines = sum(1.2 + estimate.label.count("\n") for estimate in estimates)
    height = max(0.9 + _LABEL_LINE_INCHES * height_in_lines, _MIN_HEIGHT_INCHES)
    with create_figure(x_label, width=_FIGURE_WIDTH_INCHES, height=height, left_margin=left_margin) as (figure, axes):
        axes.axvline(1, color=GREY, linewidth=0.8, linestyle="--")
        for row_index, estimate in enumerate(estimates):
            _draw_estimate(axes, row_index, estimate, x_min, x_max)
        set_log_scale(axes.xaxis, x_min, x_max)
        axes.set(ylim=(len(estimates) - 0.4, -0.6), yticks=[])
    return figure


def build_forest_plots(
    name: str, caption: str, estimates: Sequence[RatioEstimate], x_label: str, confidence_level: float
) -> list[FigureSpec]:
    """Return a list with one forest plot, or an empty list if fewer than two `estimates` are informative."""
    informative_count = sum(estimate.is_informative for estimate in estimates)
    if informative_count < 2:
        return []
    legend = f"Lines are {100 * confidence_level:g}% intervals: one that crosses the dashed line at 1 could be chance."
    return [FigureSpec(name, f"{caption} {legend}", partial(_plot_estimates, estimates, x_label))]
