"""Sequence logos."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.textpath import TextPath

from bychance.report.figure import BLUE, GREEN, GREY, ORANGE, TEXT_COLOUR, WIDE_FIGURE_INCHES, Figure, create_figure
from bychance.sequences.motif import MotifMatrix, compute_information_content

_RED = "#b3261e"
_BASE_COLOURS = (GREEN, BLUE, ORANGE, _RED)
"""For A, C, G and T or U."""
_MAX_BITS = 2
_MIN_VISIBLE_BITS = 0.02
_GLYPH_OFFSET_FRACTION = 0.06
_GLYPH_WIDTH_FRACTION = 0.9
"""Of the column width, as is the offset."""
_TICK_INCHES = 0.03

# The layout of a report's panel of logos.
_ROW_LABEL_INCHES = 2.1
_Y_AXIS_INCHES = 0.35
_MIN_COLUMN_INCHES = 0.11
_MAX_COLUMN_INCHES = 0.19
_LOGO_HEIGHT_INCHES = 0.66
_LINE_HEIGHT_INCHES = 1.05
_BASELINE_FRACTION = 0.81
"""The distance from the top of a line to the baseline of its logos, as a fraction of the line height."""
_MAX_LOGOS_PER_LINE = 3

# The layout of `motifs logo`.
_PUBLICATION_COLUMN_INCHES = 0.26
_PUBLICATION_LOGO_HEIGHT_INCHES = 1.1
_PUBLICATION_LINE_HEIGHT_INCHES = 1.85
_PUBLICATION_MARGIN_INCHES = 0.55
_PUBLICATION_TITLE_HEIGHT_INCHES = 0.3
_PUBLICATION_TITLE_CHARACTER_INCHES = 0.095


class LogoRow(NamedTuple):
    """One labelled row of a panel of logos."""

    label: str
    logos: Sequence[tuple[str, MotifMatrix]]
    """`(title, matrix)` of each logo, from left to right."""


class PositionedLogo(NamedTuple):
    """A logo with its position and size, in the data coordinates of the axes that it is drawn on."""

    matrix: MotifMatrix
    left: float
    baseline: float
    column_width: float
    height: float
    """The height of a column with 2 bits of information."""
    symbols: str = "ACGT"


@cache
def _build_unit_glyph(symbol: str) -> Path:
    """Return the outline of the character `symbol`, scaled to fill the unit square."""
    outline = TextPath((0, 0), symbol, size=100, prop=FontProperties(family="DejaVu Sans", weight="bold"))
    vertices = np.asarray(outline.vertices)
    # The coordinates of a CLOSEPOLY vertex are arbitrary, so they must not affect the bounding box.
    visible_vertices = vertices[np.asarray(outline.codes) != Path.CLOSEPOLY]
    scaled_vertices = (vertices - visible_vertices.min(axis=0)) / np.ptp(visible_vertices, axis=0)
    return Path(scaled_vertices, outline.codes)


def draw_logo_glyphs(axes: Axes, logos: Sequence[PositionedLogo]) -> None:
    """Draw the stacked glyphs of `logos`, without ticks or labels, as one compound path for each base.

    A glyph's height is its base's probability times the column's information content. The tallest is on top.
    """
    glyphs_by_base: list[list[Path]] = [[] for _ in _BASE_COLOURS]
    for logo in logos:
        bits_by_column = logo.matrix * compute_information_content(logo.matrix)[:, None]
        for column_index, bits in enumerate(bits_by_column):
            stacking_order = np.argsort(bits, kind="stable")
            glyph_heights = bits * logo.height / _MAX_BITS
            glyph_tops = np.cumsum(glyph_heights[stacking_order])
            glyph_left = logo.left + (column_index + _GLYPH_OFFSET_FRACTION) * logo.column_width
            for base, glyph_top in zip(stacking_order, glyph_tops, strict=True):
                if bits[base] > _MIN_VISIBLE_BITS:
                    unit_glyph = _build_unit_glyph(logo.symbols[base])
                    size = (_GLYPH_WIDTH_FRACTION * logo.column_width, glyph_heights[base])
                    origin = (glyph_left, logo.baseline + glyph_top - glyph_heights[base])
                    vertices = np.asarray(unit_glyph.vertices) * size + origin
                    glyphs_by_base[base].append(Path(vertices, unit_glyph.codes))
    for glyphs, colour in zip(glyphs_by_base, _BASE_COLOURS, strict=True):
        axes.add_artist(PathPatch(Path.make_compound_path(*glyphs), facecolor=colour, linewidth=0))


def _draw_logos_with_ticks(
    axes: Axes, logos: Sequence[PositionedLogo], tick_step: int, font_size: float, colour: str
) -> None:
    """Draw `logos`, each with a y axis in bits and x ticks at position 1 and at every multiple of `tick_step`.

    All axis lines form one polyline, because a Matplotlib `Axes` for each logo would take ten times as long.
    """
    draw_logo_glyphs(axes, logos)
    text_style: dict[str, Any] = {"fontsize": font_size, "color": colour}
    line_break = (np.nan, np.nan)
    vertices = []
    for logo in logos:
        left = logo.left
        baseline = logo.baseline
        right = left + len(logo.matrix) * logo.column_width
        vertices += [(left, baseline + logo.height), (left, baseline), (right, baseline), line_break]
        for bits in range(_MAX_BITS + 1):
            tick_y = baseline + bits * logo.height / _MAX_BITS
            vertices += [(left - _TICK_INCHES, tick_y), (left, tick_y), line_break]
            axes.text(left - 1.5 * _TICK_INCHES, tick_y, str(bits), ha="right", va="center", **text_style)
        tick_positions = {1, *range(tick_step, len(logo.matrix) + 1, tick_step)}
        for position in sorted(tick_positions):
            tick_x = left + (position - 0.5) * logo.column_width
            vertices += [(tick_x, baseline - _TICK_INCHES), (tick_x, baseline), line_break]
            axes.text(tick_x, baseline - 2 * _TICK_INCHES, str(position), ha="center", va="top", **text_style)
    axes.plot(*np.transpose(vertices), color=colour, linewidth=0.6)


def use_inch_coordinates(figure: Figure, axes: Axes) -> None:
    """Hide `axes` and stretch it over `figure`, with data coordinates in inches.

    The origin is the top left corner, so y is negative everywhere on the figure.
    """
    axes.set_axis_off()
    axes.set_position((0, 0, 1, 1))
    axes.set(xlim=(0, figure.get_figwidth()), ylim=(-figure.get_figheight(), 0))


def _lay_out_row(row: LogoRow, first_line_index: int, symbols: str) -> tuple[list[PositionedLogo], int]:
    """Position the logos of `row` in inches, and return them with the number of lines that they occupy.

    Logos wrap to another line rather than make their columns narrower than `_MIN_COLUMN_INCHES`.
    """
    available_width = WIDE_FIGURE_INCHES - _ROW_LABEL_INCHES
    max_column_count = max(len(matrix) for _, matrix in row.logos)
    min_logo_width = max_column_count * _MIN_COLUMN_INCHES + _Y_AXIS_INCHES
    logos_per_line = int(np.clip(available_width // min_logo_width, 1, _MAX_LOGOS_PER_LINE))
    max_logo_width = available_width / min(logos_per_line, len(row.logos))
    column_width = min((max_logo_width - _Y_AXIS_INCHES) / max_column_count, _MAX_COLUMN_INCHES)
    slot_width = max(available_width / logos_per_line, max_column_count * column_width + _Y_AXIS_INCHES)
    logos = []
    for logo_index, (_, matrix) in enumerate(row.logos):
        line_offset, slot_index = divmod(logo_index, logos_per_line)
        left = _ROW_LABEL_INCHES + 0.2 + slot_width * slot_index
        baseline = -(first_line_index + line_offset + _BASELINE_FRACTION) * _LINE_HEIGHT_INCHES
        logos.append(PositionedLogo(matrix, left, baseline, column_width, _LOGO_HEIGHT_INCHES, symbols))
    return logos, math.ceil(len(row.logos) / logos_per_line)


def draw_logo_panel(rows: Sequence[LogoRow], symbols: str) -> Figure:
    """Draw a full-width report figure of labelled rows of logos. `symbols` is "ACGT" or "ACGU"."""
    logos = []
    label_y_coordinates = []
    line_count = 0
    for row in rows:
        label_y_coordinates.append(-(line_count + 0.5) * _LINE_HEIGHT_INCHES)
        row_logos, row_line_count = _lay_out_row(row, line_count, symbols)
        logos += row_logos
        line_count += row_line_count
    titles = [title for row in rows for title, _ in row.logos]
    with create_figure(width=WIDE_FIGURE_INCHES, height=_LINE_HEIGHT_INCHES * line_count + 0.05) as (figure, axes):
        use_inch_coordinates(figure, axes)
        for row, label_y in zip(rows, label_y_coordinates, strict=True):
            axes.text(0.04, label_y, row.label, va="center", fontsize=8.5)
        for logo, title in zip(logos, titles, strict=True):
            axes.text(logo.left, logo.baseline + logo.height + 0.05, title, fontsize=7.5, color=GREY)
        _draw_logos_with_ticks(axes, logos, tick_step=5, font_size=7, colour=GREY)
    return figure


def draw_publication_logos(motifs: Sequence[tuple[str, MotifMatrix, str]]) -> Figure:
    """Draw one large logo with axis labels for each `(title, matrix, symbols)` in `motifs`, from top to bottom."""
    titles = [title for title, _, _ in motifs]
    max_column_count = max(len(matrix) for _, matrix, _ in motifs)
    max_logo_width = max_column_count * _PUBLICATION_COLUMN_INCHES
    max_title_width = max(map(len, titles)) * _PUBLICATION_TITLE_CHARACTER_INCHES
    figure_width = _PUBLICATION_MARGIN_INCHES + max(max_logo_width, max_title_width) + 0.1
    logos = []
    for line_index, (_, matrix, symbols) in enumerate(motifs):
        line_top = -line_index * _PUBLICATION_LINE_HEIGHT_INCHES
        logo = PositionedLogo(
            matrix,
            left=_PUBLICATION_MARGIN_INCHES,
            baseline=line_top - _PUBLICATION_TITLE_HEIGHT_INCHES - _PUBLICATION_LOGO_HEIGHT_INCHES,
            column_width=_PUBLICATION_COLUMN_INCHES,
            height=_PUBLICATION_LOGO_HEIGHT_INCHES,
            symbols=symbols,
        )
        logos.append(logo)
    with create_figure(width=figure_width, height=_PUBLICATION_LINE_HEIGHT_INCHES * len(motifs)) as (figure, axes):
        use_inch_coordinates(figure, axes)
        for title, logo in zip(titles, logos, strict=True):
            centre_x = logo.left + len(logo.matrix) * logo.column_width / 2
            axes.text(logo.left, logo.baseline + logo.height + 0.1, title, fontsize=10)
            axes.text(0.2, logo.baseline + logo.height / 2, "Bits", rotation=90, ha="center", va="center")
            axes.text(centre_x, logo.baseline - 0.37, "Position", ha="center")
        # Three-digit labels would overlap if every column had one.
        tick_step = 1 if max_column_count < 100 else 5
        _draw_logos_with_ticks(axes, logos, tick_step, font_size=8, colour=TEXT_COLOUR)
    return figure
