"""The report of `dnds run`, and the sections that the other dN/dS commands share with it."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bychance.arrays import Float64Array
from bychance.inference.calibration import CalibrationCheck
from bychance.inference.density import KernelDensity
from bychance.report.calibration import build_calibration_section
from bychance.report.figure import (
    BLUE,
    GREY,
    LIGHT_GREY,
    ORANGE,
    TEXT_COLOUR,
    WIDE_FIGURE_INCHES,
    Figure,
    create_figure,
)
from bychance.report.forest_plot import RatioEstimate, build_forest_plots
from bychance.report.page import ColumnsByHeading, FigureSpec, PageBody, Section, Table, format_interval_column

CITATIONS = (
    "SOPRANO, by Zapata and the Institute of Cancer Research: dN/dS ON and OFF target",
    "Katz, Baptista, Azen and Pike 1978: the interval of a ratio",
)
DNDS_DEFINITION = (
    "dN/dS is the rate of protein-changing mutations over that of silent ones, and is 1 without selection."
)
ON_OFF_DEFINITION = "ON is your target regions, and OFF is the rest of the same proteins."
RATIO_INTERPRETATION = (
    "ON over OFF below 1 means that protein changes are depleted in the regions, and above 1 that they are enriched."
)

_HISTOGRAM_BIN_COUNT = 40
_DENSITY_POINT_COUNT = 120
_LOWER_QUANTILE = 0.0005
_UPPER_QUANTILE = 0.9995
_SKEWED_UPPER_QUANTILE = 0.995
"""For dN/dS, whose null distribution has a long right tail."""
_PYRIMIDINE_SUBSTITUTIONS = ("C>A", "C>G", "C>T", "T>A", "T>C", "T>G")
_PYRIMIDINE_CODES = [1, 3]
_FLANKING_CONTEXT_COUNT = 16
_SPECTRUM_PANEL_WIDTH = _FLANKING_CONTEXT_COUNT + 1


class _NullFigureLabels(NamedTuple):
    column: str
    """The statistic's name in the table of draws and in the statistics."""
    target_name: str
    """ON or OFF; empty for the contrast between them."""
    x_label: str
    description: str


_NULL_FIGURES = (
    _NullFigureLabels("contrast", "", "Score of ON against OFF, within proteins", "The difference between ON and OFF"),
    _NullFigureLabels("ON_dNdS", "ON", "dN/dS ON", "dN/dS inside the regions"),
    _NullFigureLabels("OFF_dNdS", "OFF", "dN/dS OFF", "dN/dS outside the regions"),
)


def _draw_null_histogram(draws: Float64Array, observed: float, x_label: str, density: KernelDensity | None) -> Figure:
    """Draw a histogram of the null `draws`, with the tail beyond `observed` hatched, and their `density` if given."""
    finite_draws = draws[np.isfinite(draws)]
    upper_quantile = _SKEWED_UPPER_QUANTILE if density else _UPPER_QUANTILE
    range_values = list(np.quantile(finite_draws, [_LOWER_QUANTILE, upper_quantile]))
    if math.isfinite(observed):
        range_values.append(observed)
    bin_edges = np.histogram_bin_edges(range_values, _HISTOGRAM_BIN_COUNT)
    bin_counts, _ = np.histogram(finite_draws, bin_edges)
    heights = bin_counts / np.diff(bin_edges) / len(draws)
    with create_figure(x_label, "Density") as (figure, axes):
        axes.stairs(heights, bin_edges, fill=True, facecolor=LIGHT_GREY, label="Moved regions")
        if math.isfinite(observed):
            is_left_tail = observed < np.median(finite_draws)
            tail_edges = bin_edges.clip(max=observed) if is_left_tail else bin_edges.clip(min=observed)
            axes.stairs(heights, tail_edges, hatch="/////", edgecolor=ORANGE, linewidth=0.8, label="As extreme")
            axes.axvline(observed, color=TEXT_COLOUR, label="Real regions")
        if density:
            x_values = np.linspace(bin_edges[0], bin_edges[-1], _DENSITY_POINT_COUNT)
            axes.plot(x_values, list(map(density, x_values)), color=BLUE, linestyle="--", label="Smoothed")
        axes.set_ylim(0, 1.4 * heights.max())
        axes.legend(loc="upper center", ncols=2, frameon=True, edgecolor="none", framealpha=1)
    return figure


def _collapse_strands(class_counts: Float64Array) -> Float64Array:
    """Sum the 192 `class_counts` with their reverse complements, giving shape (pyrimidine substitution, context).

    The classes are ordered by 5' base, reference base, 3' base and alternate base.
    """
    counts = class_counts.reshape(4, 4, 4, 3)
    reverse_complement_counts = counts[::-1, ::-1, ::-1, ::-1].transpose(2, 1, 0, 3)
    pyrimidine_counts = (counts + reverse_complement_counts)[:, _PYRIMIDINE_CODES]
    return pyrimidine_counts.transpose(1, 3, 0, 2).reshape(len(_PYRIMIDINE_SUBSTITUTIONS), _FLANKING_CONTEXT_COUNT)


def _draw_spectrum(class_counts: Float64Array) -> Figure:
    """Draw the 96-channel mutational spectrum from the mutation counts of the 192 substitution classes."""
    heights = _collapse_strands(class_counts)
    x_label = "Bases before and after, from A_A, A_C to T_T"
    with create_figure(x_label, "Mutations", WIDE_FIGURE_INCHES, 2.4, top_margin=0.3) as (figure, axes):
        label_transform = axes.get_xaxis_transform()
        for panel_index, substitution in enumerate(_PYRIMIDINE_SUBSTITUTIONS):
            x_values = _SPECTRUM_PANEL_WIDTH * panel_index + np.arange(_FLANKING_CONTEXT_COUNT)
            colour = GREY if panel_index % 2 else BLUE
            axes.vlines(x_values, 0, heights[panel_index], color=colour, linewidth=4.5)
            axes.text(x_values.mean(), 1.03, substitution, ha="center", transform=label_transform)
            for base_index, base in enumerate("ACGT"):
                base_centre = x_values[4 * base_index] + 1.5
                axes.text(base_centre, -0.02, f"{base}_", ha="center", va="top", fontsize=7, transform=label_transform)
        x_max = _SPECTRUM_PANEL_WIDTH * len(_PYRIMIDINE_SUBSTITUTIONS)
        axes.set(xticks=[], xlim=(-1, x_max), ylim=(0, 1.05 * max(heights.max(), 1)))
    return figure


def _draw_status_counts(status_counts: Mapping[str, int]) -> Figure:
    """Draw a horizontal bar chart of the number of calls with each filter status."""
    statuses = list(status_counts)
    counts = list(status_counts.values())
    colours = [BLUE if status == "counted" else LIGHT_GREY for status in statuses]
    height = max(0.9 + 0.22 * len(statuses), 1.9)
    with create_figure("Calls", height=height, left_margin=2.3) as (figure, axes):
        bars = axes.barh(statuses, counts, color=colours)
        axes.bar_label(bars, [f"{count:,}" for count in counts], padding=2, fontsize=8)
        axes.set(xlim=(0, 1.4 * max(counts)), ylim=(len(statuses) - 0.4, -0.6), xticks=[])
        axes.tick_params(labelsize=8, length=0)
    return figure


def build_mutations_section(status_counts: Mapping[str, int], spectrum: Float64Array) -> Section:
    """Return the section that plots the 192-class mutation `spectrum` and the call counts by filter status.

    A figure is omitted if it would have fewer than two bars.
    """
    figures = []
    if np.count_nonzero(spectrum) > 1:
        caption = (
            "The mutational spectrum: the counted substitutions by kind, and by the bases on either side. The expected "
            "numbers of mutations allow for it."
        )
        figures.append(FigureSpec("spectrum", caption, partial(_draw_spectrum, spectrum)))
    if len(status_counts) > 1:
        caption = "How many of the input's mutations were counted, and why the others were left out."
        figures.append(FigureSpec("fates", caption, partial(_draw_status_counts, status_counts)))
    return Section("The mutations that went in", figures=figures, is_collapsed=True)


def _build_calibration_sections(
    within_check: CalibrationCheck, pooled_check: CalibrationCheck, inflation_factor: float
) -> list[Section]:
    """Return the section on the within-protein test's calibration, preceded by a warning if `pooled_check` fails.

    A passing `pooled_check` is not shown, since no conclusion depends on the pooled test. `inflation_factor` is the
    multiplier that was applied to the within-protein standard error.
    """
    sections = []
    if pooled_check.verdict == "fails":
        warning_text = (
            "This concerns Pooled_Pvalue, Katz_Pvalue and any comparison of the pooled ON with the pooled OFF. "
            f"{pooled_check} The result at the top compares within proteins, and does not share the fault."
        )
        sections.append(Section("The pooled figures mislead here", warning_text))
    inflation_note = ""
    if inflation_factor > 1:
        inflation_note = (
            f"The result at the top allows for this: its interval was made {inflation_factor:.2g} times as wide."
        )
    sections.append(build_calibration_section(within_check, inflation_note))
    return sections


def _format_null_caption(labels: _NullFigureLabels, null_summary: Mapping[str, Any]) -> str:
    """Return the caption of a null histogram, with the smaller empirical tail probability in `null_summary`."""
    left_tail = (null_summary["data"]["empirical_p_left"], "low")
    right_tail = (null_summary["data"]["empirical_p_right"], "high")
    tail_probability, direction = min(left_tail, right_tail)
    caption = (
        f"{labels.description}, for the real regions (vertical line) and the moved ones (histogram). The chance that "
        f"moved regions give a value as {direction} as the real one is {tail_probability:.2g}"
    )
    if labels.target_name:
        caption += "."
    else:
        caption += f"; allowing for either direction, p = {null_summary['p_value']:.2g}."
    infinite_count = null_summary["samples"]["infinite"]
    if infinite_count:
        caption += f" In {infinite_count:,} of the moves the value is infinite, and is not drawn."
    return caption


def _build_null_sections(
    statistics: Mapping[str, Any], draws: pl.DataFrame, densities: Mapping[str, KernelDensity]
) -> list[Section]:
    """Return a section with a histogram of each statistic's exonic null `draws`, or none if nothing can be plotted.

    A statistic is skipped if it has fewer than two distinct finite draws, or if its observed value is undefined.
    """
    figures = []
    for labels in _NULL_FIGURES:
        values = draws[labels.column].cast(pl.Float64).drop_nans().to_numpy()
        if len(np.unique(values[np.isfinite(values)])) < 2:
            continue
        null_summary = statistics[labels.column]["exonic_only"]
        observed = null_summary["data"]["value"]
        if math.isnan(observed):
            continue
        figure_name = f"null-{labels.target_name.lower() or labels.column}"
        draw_figure = partial(_draw_null_histogram, values, observed, labels.x_label, densities.get(labels.target_name))
        figures.append(FigureSpec(figure_name, _format_null_caption(labels, null_summary), draw_figure))
    if not figures:
        return []
    text = (
        f"The regions were moved to random places {len(draws):,} times, and the same mutations were counted again. If "
        "the real regions are special, they stand apart from the moved ones. Here ON and OFF are taken to "
        "mutate alike, so their values can differ a little from those above."
    )
    return [Section("Would other regions give the same?", text, figures, is_collapsed=True)]


def _list_run_estimates(results: pl.DataFrame) -> list[dict[str, Any]]:
    """Return the within-protein ON/OFF ratio, then each pooled dN/dS in `results`, as rows with the same keys."""
    exonic_row, *intronic_rows = results.to_dicts()
    ratio_estimate = {
        "name": "ON over OFF",
        "dNdS": exonic_row["Ratio"],
        "Low_CI": exonic_row["Ratio_Low_CI"],
        "High_CI": exonic_row["Ratio_High_CI"],
        "na": None,
        "ns": None,
        "pvalue": exonic_row["Pvalue"],
    }
    estimates = [ratio_estimate]
    pooled_rows = [("ON", "ON", exonic_row), ("OFF", "OFF", exonic_row)]
    pooled_rows += [("OFF with introns", "OFF", row) for row in intronic_rows]
    for label, prefix, row in pooled_rows:
        values = {suffix: row[f"{prefix}_{suffix}"] for suffix in ("dNdS", "Low_CI", "High_CI", "na", "ns")}
        estimates.append({"name": f"dN/dS {label}", **values, "pvalue": None})
    return estimates


def build_run_body(
    results: pl.DataFrame, statistics: Mapping[str, Any], draws: pl.DataFrame, densities: Mapping[str, KernelDensity]
) -> PageBody:
    """Return the forest plot, the table of estimates and the null histograms of the report of `dnds run`.

    `draws` are the exonic draws of the randomisation null, and `densities` their kernel densities by "ON" and "OFF".
    """
    level = statistics["options"]["level"]
    estimates = _list_run_estimates(results)
    caption = (
        f"{DNDS_DEFINITION} {ON_OFF_DEFINITION} The top row is the answer: it compares the two inside each protein, so "
        f"it need not equal the quotient of the grey rows, which pool all proteins. {RATIO_INTERPRETATION}"
    )
    plot_rows = [
        RatioEstimate(row["name"], row["dNdS"], row["Low_CI"], row["High_CI"], is_primary=index == 0)
        for index, row in enumerate(estimates)
    ]
    forest_plots = build_forest_plots("ratio", caption, plot_rows, "dN/dS, or the ratio of two", level)
    key_columns: ColumnsByHeading = {
        "Quantity": "name",
        "Estimate": "dNdS",
        f"{100 * level:g}% interval": format_interval_column("Low_CI", "High_CI"),
        "p-value": "pvalue",
    }
    count_columns = {"Protein-changing mutations": "na", "Silent mutations": "ns"}
    table = Table.from_frame(pl.DataFrame(estimates), key_columns, count_columns)
    sections = [Section("The estimates", table=table), *_build_null_sections(statistics, draws, densities)]
    return PageBody(forest_plots[0] if forest_plots else None, sections)


def _build_influential_gene_sections(genes: Sequence[Mapping[str, Any]]) -> list[Section]:
    """Return a section that tabulates the `genes` that contribute most to the ON/OFF ratio, or none without genes."""
    if not genes:
        return []
    table = Table.from_frame(
        pl.DataFrame(genes),
        {"Gene": "Gene", "Pull": "Pull", "Protein-changing ON": "ON_na", "Expected": "Expected_ON_na"},
        {"Silent ON": "ON_ns", "Expected silent": "Expected_ON_ns", "Transcript": "Transcript"},
        "Each gene's mutations in the regions, beside those expected without selection. The pull is how far the "
        "gene moves the overall result: at 0.1, the ratio of ON to OFF is about 10% higher because of this gene, and "
        "at −0.1 about 10% lower.",
    )
    return [Section("The genes that weigh most", table=table, is_collapsed=True)]


def build_diagnostic_sections(
    statistics: Mapping[str, Any],
    spectrum: Float64Array,
    within_check: CalibrationCheck,
    pooled_check: CalibrationCheck,
) -> list[Section]:
    """Return the last sections of the run and cohort reports: influential genes, input mutations and calibration."""
    return [
        *_build_influential_gene_sections(statistics["weightiest_genes"]),
        build_mutations_section(statistics["mutations"], spectrum),
        *_build_calibration_sections(within_check, pooled_check, statistics["widening"]),
    ]
