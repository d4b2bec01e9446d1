"""The heat map and tables of the `motifs enrich --groups` report."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import polars as pl
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap
from scipy.cluster.hierarchy import leaves_list, linkage

from bychance.arrays import Float64Array, Int64Array
from bychance.inference.calibration import CalibrationCheck
from bychance.inference.options import ALPHA
from bychance.report.calibration import build_calibration_section
from bychance.report.figure import BLUE, ORANGE, TEXT_COLOUR, WIDE_FIGURE_INCHES, Figure, create_figure
from bychance.report.logos import PositionedLogo, draw_logo_glyphs, use_inch_coordinates
from bychance.report.motifs import QVALUE_DEFINITION
from bychance.report.page import FigureSpec, PageBody, Section, Table, format_value, to_percent
from bychance.sequences.motif import MotifMatrix

_MAX_HEAT_MAP_ROWS = 40
_MAX_NARROW_FIGURE_GROUPS = 5
_MAX_GROUP_LABEL_LENGTH = 20
_MAX_MOTIF_LABEL_LENGTH = 26
_MAX_LOG2_ODDS_RATIO = 3.0
_COLOUR_MAP = LinearSegmentedColormap.from_list("odds", [ORANGE, "white", BLUE], 49)
_GRID_COLOUR = "#e5e7eb"
_FONT_SIZE = 8.5

# Lengths in inches.
_ROW_HEIGHT = 0.32
_MAX_CELL_WIDTH = 0.45
_MOTIF_LABEL_WIDTH = 1.9
_MAX_LOGO_WIDTH = 2.3
_LOGO_COLUMN_WIDTH = 0.13
_LOGO_RIGHT_PADDING = 0.1
_LOGO_VERTICAL_PADDING = 0.03
_TOP_MARGIN = 0.25
_HEADER_HEIGHT_PER_CHARACTER = 0.065
_RIGHT_MARGIN = 0.5
_NARROW_FIGURE_RIGHT_MARGIN = 0.6
_FOOTER_HEIGHT = 0.7
_COLOUR_BAR_BOTTOM = 0.42
_COLOUR_BAR_WIDTH = 2
_COLOUR_BAR_HEIGHT = 0.1


def _order_rows_by_clustering(values: Float64Array) -> Int64Array:
    """Return the row indices of `values` in the optimal leaf order of an average-linkage clustering."""
    if len(values) <= 2:
        return np.arange(len(values))
    return leaves_list(linkage(values, "average", optimal_ordering=True))


def _draw_colour_bar(figure: Figure, mesh: ScalarMappable, left: float) -> None:
    """Draw the odds-ratio scale of `mesh` at the bottom of `figure`, `left` inches from its left edge."""
    width = figure.get_figwidth()
    height = figure.get_figheight()
    bounds = (left / width, _COLOUR_BAR_BOTTOM / height, _COLOUR_BAR_WIDTH / width, _COLOUR_BAR_HEIGHT / height)
    colour_bar = figure.colorbar(mesh, figure.add_axes(bounds), orientation="horizontal")
    if colour_bar.solids:
        # Matplotlib would embed a bitmap, which the page's content security policy blocks.
        colour_bar.solids.set(rasterized=False, edgecolor="face")
    colour_bar.set_ticks([-3, -2, -1, 0, 1, 2, 3], labels=["1/8", "1/4", "1/2", "1", "2", "4", "8"])
    colour_bar.set_label("Odds ratio against the other groups", labelpad=2)


def _draw_heat_map(tests: pl.DataFrame, displayed_motifs: pl.DataFrame, matrices: Mapping[str, MotifMatrix]) -> Figure:
    """Draw log2 odds ratios with a row and a logo for each of `displayed_motifs` and a column for each group.

    `tests` has one row per motif and group, and `matrices` is keyed by motif id. Rows and columns are ordered by
    hierarchical clustering, and a dot marks each significant cell.
    """
    groups = tests["group"].unique(maintain_order=True).to_list()
    unique_tests = tests.unique(["motif", "group"], maintain_order=True)
    cells = displayed_motifs.select("motif").join(unique_tests, on="motif", maintain_order="left_right")
    odds_ratios = cells["odds_ratio"].to_numpy().reshape(len(displayed_motifs), -1)
    qvalues = cells["qvalue"].to_numpy().reshape(len(displayed_motifs), -1)
    log2_odds_ratios = np.log2(odds_ratios).clip(-_MAX_LOG2_ODDS_RATIO, _MAX_LOG2_ODDS_RATIO)
    row_scales = np.abs(log2_odds_ratios).max(axis=1, keepdims=True).clip(1e-9)
    row_order = _order_rows_by_clustering(log2_odds_ratios / row_scales)
    column_order = _order_rows_by_clustering(log2_odds_ratios.T)
    group_labels = [format_value(groups[index], _MAX_GROUP_LABEL_LENGTH) for index in column_order]

    max_motif_width = max(len(matrices[motif_id]) for motif_id in displayed_motifs["motif"])
    logo_width = min(_MAX_LOGO_WIDTH, _LOGO_COLUMN_WIDTH * max_motif_width + _LOGO_RIGHT_PADDING)
    grid_left = _MOTIF_LABEL_WIDTH + logo_width
    cell_width = min((WIDE_FIGURE_INCHES - grid_left - _RIGHT_MARGIN) / len(groups), _MAX_CELL_WIDTH)
    header_height = _TOP_MARGIN + _HEADER_HEIGHT_PER_CHARACTER * max(map(len, group_labels))
    figure_height = header_height + _ROW_HEIGHT * len(row_order) + _FOOTER_HEIGHT
    figure_width = WIDE_FIGURE_INCHES
    if len(groups) <= _MAX_NARROW_FIGURE_GROUPS:
        figure_width = grid_left + _MAX_CELL_WIDTH * _MAX_NARROW_FIGURE_GROUPS + _NARROW_FIGURE_RIGHT_MARGIN
    x_edges = grid_left + cell_width * np.arange(len(groups) + 1)
    y_edges = -header_height - _ROW_HEIGHT * np.arange(len(row_order) + 1)

    with create_figure(width=figure_width, height=figure_height) as (figure, axes):
        ordered_values = log2_odds_ratios[row_order][:, column_order]
        mesh = axes.pcolormesh(
            x_edges, y_edges, ordered_values, cmap=_COLOUR_MAP, vmin=-_MAX_LOG2_ODDS_RATIO, vmax=_MAX_LOG2_ODDS_RATIO
        )
        mesh.set(edgecolor=_GRID_COLOUR, linewidth=0.4)
        use_inch_coordinates(figure, axes)
        for cell_left, label in zip(x_edges, group_labels, strict=False):
            axes.text(
                cell_left + cell_width / 2,
                0.05 - header_height,
                label,
                rotation=60,
                rotation_mode="anchor",
                va="center",
                fontsize=min(_FONT_SIZE, 60 * cell_width),
            )

        logos = []
        logo_height = _ROW_HEIGHT - 2 * _LOGO_VERTICAL_PADDING
        motif_rows = displayed_motifs[row_order].select("motif", "name").rows()
        for row_bottom, (motif_id, name) in zip(y_edges[1:], motif_rows, strict=True):
            label = format_value(f"{name} {motif_id}", _MAX_MOTIF_LABEL_LENGTH)
            axes.text(0.04, row_bottom + _ROW_HEIGHT / 2, label, va="center", fontsize=_FONT_SIZE)
            matrix = matrices[motif_id]
            column_width = min(_LOGO_COLUMN_WIDTH, (_MAX_LOGO_WIDTH - _LOGO_RIGHT_PADDING) / len(matrix))
            logo_bottom = row_bottom + _LOGO_VERTICAL_PADDING
            logos.append(PositionedLogo(matrix, _MOTIF_LABEL_WIDTH, logo_bottom, column_width, logo_height))
        draw_logo_glyphs(axes, logos)

        significant_rows, significant_columns = np.nonzero(qvalues[row_order][:, column_order] <= ALPHA)
        marker_x = x_edges[significant_columns] + cell_width / 2
        marker_y = y_edges[significant_rows] - _ROW_HEIGHT / 2
        axes.plot(marker_x, marker_y, "o", color="white", markeredgecolor=TEXT_COLOUR, markersize=4)
        _draw_colour_bar(figure, mesh, grid_left)
    return figure


def build_groups_body(tests: pl.DataFrame, group_sizes: pl.DataFrame, matrices: Mapping[str, MotifMatrix]) -> PageBody:
    """Build the report's body: a heat map and a table of the `tests` with verdict `finding`, and the group sizes."""
    significant_tests = tests.filter(verdict="finding")
    # Every group's first motif is displayed before any group's second.
    rank_in_group = pl.int_range(pl.len()).over("group")
    ranked_tests = significant_tests.sort(rank_in_group, "log10pvalue")
    displayed_motifs = ranked_tests.unique("cluster", keep="first", maintain_order=True).head(_MAX_HEAT_MAP_ROWS)
    caption = (
        "Each row is a known motif, and each column a group. Blue means that the motif is commoner in that group than "
        "in the others, and orange that it is rarer. A dot marks a significant enrichment (q ≤ 0.05). Of "
        "near-identical motifs, only the surest is shown."
    )
    heat_map = FigureSpec("heat-map", caption, partial(_draw_heat_map, tests, displayed_motifs, matrices))
    motif_table = Table.from_frame(
        significant_tests,
        {
            "Group": "group",
            "Factor": pl.coalesce(pl.col("name").replace("", None), "motif"),
            "Odds ratio": "odds_ratio",
            "q-value": "qvalue",
        },
        {
            "In this group, %": to_percent("sequence_share"),
            "In the others, %": to_percent("others_share"),
            "Motif": "motif",
            "Family": "family",
        },
        "The odds ratio compares the odds of having a site in this group with those in the others. "
        f"{QVALUE_DEFINITION}",
    )
    size_table = Table.from_frame(
        group_sizes,
        {"Group": "group", "Independent sequences": "sequences", "Compared": "compared"},
        {},
        "Copies count once. A sequence is compared only if other groups have some of like GC content and length.",
    )
    has_significant_tests = len(significant_tests) > 0
    sections = [
        Section("Motifs by group", table=motif_table),
        Section("Sizes of the groups", table=size_table, is_collapsed=has_significant_tests),
    ]
    return PageBody(heat_map if has_significant_tests else None, sections)


def build_group_calibration_section(check: CalibrationCheck, summary: str) -> Section:
    """Build the report section of the calibration `check`, with a note on each group's decoy threshold."""
    threshold_note = "A motif is called a finding only if its p-value is below that of every random word in its group."
    return build_calibration_section(check, threshold_note, summary)
