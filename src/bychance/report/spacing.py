"""The figures and table of the `motifs spacing` report."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from matplotlib.ticker import MaxNLocator

from bychance.arrays import Int64Array
from bychance.report.figure import BLUE, GREY, TEXT_COLOUR, Figure, create_figure
from bychance.report.logos import LogoRow, draw_logo_panel
from bychance.report.motifs import LOGO_LEGEND, QVALUE_DEFINITION
from bychance.report.page import FigureSpec, Table, format_value
from bychance.sequences.motif import MotifMatrix

_MAX_PLOTTED_PAIRS = 6
_Y_LIMIT_FACTOR = 1.25
_ANNOTATION_OFFSET_POINTS = 5


class SpacingPlotData(NamedTuple):
    """The values that are plotted for one significant spacing."""

    primary_label: str
    secondary_label: str
    gap: int
    side: str
    """`upstream` or `downstream`."""
    strand: str
    """`same` or `opposite`."""
    histogram: dict[str, Int64Array]
    """The secondary motif's site count at each gap, keyed by an orientation such as "upstream same"."""
    joint_matrix: MotifMatrix


def _draw_gap_histogram(pair: SpacingPlotData) -> Figure:
    """Draw the secondary motif's site counts by gap, and highlight the significant gap.

    The primary site is at the centre, with upstream to its left. Sites on its strand point up, and the others down.
    """
    max_count = max(counts.max() for counts in pair.histogram.values())
    gap_count = max(map(len, pair.histogram.values()))
    zero_gap_x = gap_count / 20 + 0.5
    x_label = "Gap in bases: upstream to the left, downstream to the right"
    with create_figure(x_label, "Sites", top_margin=0.35) as (figure, axes):
        for orientation, counts in pair.histogram.items():
            side, strand = orientation.split()
            x_sign = 1 if side == "downstream" else -1
            y_sign = 1 if strand == "same" else -1
            bin_edges = x_sign * (zero_gap_x + np.arange(len(counts) + 1) - 0.5)
            axes.stairs(y_sign * counts, bin_edges, fill=True, color=GREY)
            if (side, strand) == (pair.side, pair.strand):
                bar_x = x_sign * (zero_gap_x + pair.gap)
                bar_height = y_sign * counts[pair.gap]
                axes.bar(bar_x, bar_height, width=1, color=BLUE)
                axes.annotate(
                    f"gap {pair.gap}",
                    (bar_x, bar_height),
                    (_ANNOTATION_OFFSET_POINTS * x_sign, -_ANNOTATION_OFFSET_POINTS * y_sign),
                    textcoords="offset points",
                    ha="left" if x_sign > 0 else "right",
                    va="center",
                    color=BLUE,
                )

        candidate_ticks = MaxNLocator(3, integer=True).tick_values(0, gap_count - 1)
        tick_gaps = [int(gap) for gap in candidate_ticks if gap < gap_count]
        tick_positions = [sign * (zero_gap_x + gap) for sign in (-1, 1) for gap in tick_gaps]
        axes.set_xticks(tick_positions, [str(gap) for gap in tick_gaps + tick_gaps])
        axes.axhline(0, color=TEXT_COLOUR, linewidth=0.6)
        axes.set_ylim(-_Y_LIMIT_FACTOR * max_count, _Y_LIMIT_FACTOR * max_count)
        axes.yaxis.set_major_formatter(lambda value, _: f"{abs(value):g}")
        for label_y, label in ((0.96, "Same strand"), (0.02, "Opposite strand")):
            axes.text(0.02, label_y, label, transform=axes.transAxes, color=GREY, fontsize=8)
        axes.set_title(f"{format_value(pair.secondary_label, 24)} around {format_value(pair.primary_label, 24)}")
    return figure


def build_spacing_figures(pairs: Sequence[SpacingPlotData], symbols: str) -> list[FigureSpec]:
    """Return the first pair's gap histogram, a panel of joint logos, and then the other pairs' histograms.

    `pairs` is sorted by significance, and only the first `_MAX_PLOTTED_PAIRS` are plotted. `symbols` is "ACGT" or
    "ACGU".
    """
    if not pairs:
        return []
    histograms = []
    logo_rows = []
    for rank, pair in enumerate(pairs[:_MAX_PLOTTED_PAIRS], 1):
        histogram_caption = (
            f"How often {format_value(pair.secondary_label, 40)} lies at each distance from "
            f"{format_value(pair.primary_label, 40)}, which is in the middle. Sites on the same strand point up, and "
            "the others down. Chance gives a low, even spread; a spike at one gap suggests that the two factors bind "
            "together."
        )
        histograms.append(FigureSpec(f"gaps-{rank}", histogram_caption, partial(_draw_gap_histogram, pair)))
        logo_label = (
            f"{format_value(pair.primary_label, 26)}\nwith {format_value(pair.secondary_label, 21)}\n"
            f"gap {pair.gap}, {pair.side}\n{pair.strand} strand"
        )
        logo_rows.append(LogoRow(logo_label, [("", pair.joint_matrix)]))
    logo_caption = (
        f"Each pair as one motif, with the bases between, made from the sequences that have it. {LOGO_LEGEND}"
    )
    joint_logos = FigureSpec("joint-logos", logo_caption, partial(draw_logo_panel, logo_rows, symbols))
    return [histograms[0], joint_logos, *histograms[1:]]


def build_spacing_report_table(spacings: pl.DataFrame) -> Table:
    """Build the report's table from `spacings`, which has the columns of spacing.tsv."""
    primary_label = pl.concat_str("primary", "primary_name", separator=" ").str.strip_chars()
    secondary_label = pl.concat_str("secondary", "secondary_name", separator=" ").str.strip_chars()
    return Table.from_frame(
        spacings,
        {"Primary motif": primary_label, "Partner": secondary_label, "Gap": "gap", "q-value": "qvalue"},
        {
            "Side and strand": "orientation",
            "Verdict": "verdict",
            "Sequences with the pair": "sequences",
            "Expected by chance": "expected",
        },
        f"The gap is the number of bases between the two sites. {QVALUE_DEFINITION} An echo lies on the sites of a "
        "stronger pair.",
    )
