"""The style shared by all figures. Series differ in line style, marker or hatching, never in colour alone."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, NullLocator

BLUE = "#0b5c8e"
ORANGE = "#d97706"
GREEN = "#2e8b57"
GREY = "#6b7280"
LIGHT_GREY = "#d9e2ea"
TEXT_COLOUR = "#1c2430"
_PURPLE = "#9b3d8f"
_DASH_DOT_DOT = (0, (6, 1, 1, 1, 1, 1))
SERIES_STYLES: list[dict[str, Any]] = [
    {"color": BLUE, "linestyle": "-", "marker": "o", "markersize": 4},
    {"color": ORANGE, "linestyle": "--", "marker": "s", "markersize": 4},
    {"color": GREEN, "linestyle": "-.", "marker": "^", "markersize": 4},
    {"color": _PURPLE, "linestyle": ":", "marker": "D", "markersize": 4},
    {"color": GREY, "linestyle": _DASH_DOT_DOT, "marker": "v", "markersize": 4},
]
"""Keyword arguments of `Axes.plot`, one set for each data series."""

WIDE_FIGURE_INCHES = 9.0
_DEFAULT_FIGURE_INCHES = 4.4
_BOTTOM_MARGIN_INCHES = 0.5
_RIGHT_MARGIN_INCHES = 0.15
_X_LABEL_OFFSET_INCHES = 0.3
"""From the bottom of the axes."""
_Y_LABEL_OFFSET_INCHES = 0.17
"""From the left edge of the figure."""
_MAX_LOG_TICKS = 7
_LOG_TICK_MANTISSAS = ((1, 1.2, 1.5, 2, 3, 4, 5, 6, 8), (1, 2, 5), (1,))
"""The candidate ticks within one decade, densest first."""
_RC_PARAMS: Any = {
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "bychance",
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "text.usetex": False,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "axes.titley": 1.0,
    "lines.linewidth": 1.4,
}


class Figure(matplotlib.figure.Figure):
    """A Matplotlib figure that saves its text as text rather than as paths, and displays as SVG in a notebook."""

    @property
    def is_wide(self) -> bool:
        """Whether the figure takes the full width of a report."""
        return self.get_figwidth() >= WIDE_FIGURE_INCHES

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        """Call Matplotlib's `savefig` with this package's rc parameters."""
        with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
            # Text is rendered with the viewer's fonts, so a glyph that Matplotlib's font lacks is harmless.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            super().savefig(*args, **kwargs)

    def to_svg(self) -> str:
        """Return the `<svg>` element for embedding in HTML, without the XML prolog or metadata."""
        buffer = io.StringIO()
        empty_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        self.savefig(buffer, format="svg", metadata=empty_metadata)
        document = buffer.getvalue()
        return document[document.index("<svg") :]

    _repr_svg_ = to_svg


@contextmanager
def create_figure(
    x_label: str = "",
    y_label: str = "",
    width: float = _DEFAULT_FIGURE_INCHES,
    height: float = 3.1,
    left_margin: float = 0.65,
    top_margin: float = 0.15,
) -> Iterator[tuple[Figure, Axes]]:
    """Yield a new figure and its single axes. This package's rc parameters apply inside the `with` block.

    Sizes are in inches. The margins are fixed because automatic layout would render the figure twice.
    """
    with matplotlib.rc_context(_RC_PARAMS):
        figure = Figure((width, height))
        width_fraction = 1 - (left_margin + _RIGHT_MARGIN_INCHES) / width
        height_fraction = 1 - (_BOTTOM_MARGIN_INCHES + top_margin) / height
        axes = figure.add_axes((left_margin / width, _BOTTOM_MARGIN_INCHES / height, width_fraction, height_fraction))
        axes.set(xlabel=x_label, ylabel=y_label)
        axes_width = width - left_margin - _RIGHT_MARGIN_INCHES
        axes_height = height - _BOTTOM_MARGIN_INCHES - top_margin
        axes.xaxis.set_label_coords(0.5, -_X_LABEL_OFFSET_INCHES / axes_height)
        axes.yaxis.set_label_coords(-(left_margin - _Y_LABEL_OFFSET_INCHES) / axes_width, 0.5)
        axes.locator_params(nbins=5)
        yield figure, axes


def _choose_log_ticks(lower_limit: float, upper_limit: float) -> np.ndarray:
    """Return at most `_MAX_LOG_TICKS` round values between the limits of a logarithmic axis."""
    exponents = np.arange(np.floor(np.log10(lower_limit)), np.log10(upper_limit) + 1)
    for mantissas in _LOG_TICK_MANTISSAS:
        ticks = np.outer(10**exponents, mantissas).ravel()
        ticks = ticks[(ticks >= lower_limit) & (ticks <= upper_limit)]
        if len(ticks) <= _MAX_LOG_TICKS:
            return ticks
    stride = math.ceil(len(ticks) / _MAX_LOG_TICKS)
    return ticks[::stride]


def set_log_scale(axis: Axis, lower_limit: float, upper_limit: float) -> None:
    """Make `axis` logarithmic between the limits, with a few major ticks labelled in `%g` format."""
    axis_name = axis.axis_name  # type: ignore[attr-defined]
    set_scale = getattr(axis.axes, f"set_{axis_name}scale")
    set_limits = getattr(axis.axes, f"set_{axis_name}lim")
    set_scale("log")
    axis.set_ticks(_choose_log_ticks(lower_limit, upper_limit))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    set_limits(lower_limit, upper_limit)


def downsample_indices(point_count: int, max_points: int = 400) -> np.ndarray:
    """Return at most `max_points` sorted, distinct indices into a curve of `point_count` points.

    Half are spaced geometrically, which keeps the detail at the start of the curve, and half evenly.
    """
    geometric_indices = np.geomspace(1, point_count, max_points // 2) - 1
    linear_indices = np.linspace(0, point_count - 1, max_points // 2)
    indices = np.append(geometric_indices, linear_indices).round().astype(int)
    return np.unique(indices)
