"""The report section for the p-value calibration check, shared by all analyses."""

from functools import partial

import numpy as np

from bychance.inference.calibration import CalibrationCheck
from bychance.report.figure import GREY, LIGHT_GREY, SERIES_STYLES, Figure, create_figure, set_log_scale
from bychance.report.page import FigureSpec, Section

_MIN_PLOTTED_COUNT = 0.06
"""The lower limit of the logarithmic y axis. Counts of 0 are drawn here."""
_X_PADDING_FACTOR = 1.3
_Y_PADDING_FACTOR = 4
_CAPTION = (
    "Each point is one cut-off for the p-value. It shows how many false findings the null data gave, against how "
    "many that cut-off should let through. Points in or below the band are as they should be; points above it "
    "mean that the p-values overstate the evidence. A count of 0 is drawn on the bottom axis."
)


def _plot_calibration(check: CalibrationCheck) -> Figure:
    """Plot observed against expected false positives at each p-value threshold, with the acceptance band."""
    expected_counts = check.table["expected"].to_numpy()
    observed_counts = check.table["observed"].to_numpy()
    lower_bounds = check.table["low"].to_numpy()
    upper_bounds = check.table["high"].to_numpy()
    y_max = _Y_PADDING_FACTOR * max(upper_bounds.max(), observed_counts.max())
    plotted_lower_bounds = np.maximum(lower_bounds, _MIN_PLOTTED_COUNT)
    plotted_counts = np.maximum(observed_counts, _MIN_PLOTTED_COUNT)
    with create_figure("False findings expected", "False findings observed") as (figure, axes):
        axes.fill_between(
            expected_counts, plotted_lower_bounds, upper_bounds, color=LIGHT_GREY, label="Acceptable range"
        )
        axes.plot(expected_counts, expected_counts, color=GREY, linestyle="--", label="Exactly as expected")
        axes.plot(expected_counts, plotted_counts, label="Your null data", clip_on=False, **SERIES_STYLES[0])
        set_log_scale(axes.xaxis, expected_counts[0] / _X_PADDING_FACTOR, expected_counts[-1] * _X_PADDING_FACTOR)
        set_log_scale(axes.yaxis, _MIN_PLOTTED_COUNT, y_max)
        axes.legend(loc="upper left")
    return figure


def build_calibration_section(check: CalibrationCheck, scope_note: str = "", verdict_override: str = "") -> Section:
    """Build the section that reports `check`. It is collapsed unless the displayed verdict is "fails".

    `scope_note` is appended to the text. `verdict_override` replaces `check.verdict`, for analyses in which
    miscalibration does not invalidate the significant results.
    """
    text = (
        "To check them, the same test was run on null data: data made from your input so that there is nothing to "
        f"find. {check} {scope_note}"
    )
    figures = []
    if len(check.table) > 1 and check.verdict != "too little data":
        figures.append(FigureSpec("check", _CAPTION, partial(_plot_calibration, check)))
    verdict = verdict_override or check.verdict
    return Section(
        "Do the p-values hold on this input?", text, figures, verdict=verdict, is_collapsed=verdict != "fails"
    )
