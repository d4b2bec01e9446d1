"""The figures and sections of the `dnds genes` report."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl

from bychance.report.figure import (
    BLUE,
    GREEN,
    GREY,
    LIGHT_GREY,
    ORANGE,
    TEXT_COLOUR,
    Figure,
    create_figure,
    downsample_indices,
)
from bychance.report.forest_plot import RatioEstimate, build_forest_plots
from bychance.report.page import (
    ColumnsByHeading,
    FigureSpec,
    PageBody,
    Section,
    Table,
    format_interval_column,
    format_value,
)
from bychance.report.selection import DNDS_DEFINITION
from bychance.selection.options import DRIVER_QVALUE_THRESHOLD

CITATIONS = ("Martincorena et al. 2017: dN/dS by gene, against a fitted background",)
_MAX_BAR_COUNT = 20
_MAX_LOLLIPOP_PLOT_COUNT = 6
_MIN_TABLE_ROW_COUNT = 10
_MIN_QQ_GENE_COUNT = 3
_MAX_QQ_LABEL_COUNT = 3
_MIN_PLOTTED_PVALUE = 1e-20
_MAX_LABEL_LENGTH = 18
_MAX_AXIS_NAME_LENGTH = 20
_MAX_CAPTION_NAME_LENGTH = 40
_MARKER_AND_COLOUR_BY_EFFECT = {
    "missense": ("o", BLUE),
    "nonsense": ("s", ORANGE),
    "synonymous": ("x", GREY),
}


def _plot_pvalue_quantiles(genes: pl.DataFrame) -> Figure:
    """Draw a Q-Q plot of the p-values of `genes`, which is sorted by p-value, and label the top significant genes."""
    gene_count = len(genes)
    observed = -np.log10(genes["Pvalue"].to_numpy().clip(_MIN_PLOTTED_PVALUE))
    expected = -np.log10((np.arange(gene_count) + 0.5) / gene_count)
    plotted_indices = downsample_indices(gene_count)
    is_significant = genes["Qvalue"].to_numpy()[plotted_indices] < DRIVER_QVALUE_THRESHOLD
    significant_indices = plotted_indices[is_significant]
    other_indices = plotted_indices[~is_significant]
    labelled_names = genes["Gene"].head(min(_MAX_QQ_LABEL_COUNT, len(significant_indices)))
    with create_figure("Expected −log10 p", "Observed −log10 p") as (figure, axes):
        axes.plot(expected[[0, -1]], expected[[0, -1]], color=GREY, linestyle="--", label="No selection")
        axes.plot(expected[other_indices], observed[other_indices], ".", color=BLUE, markersize=4)
        axes.plot(expected[significant_indices], observed[significant_indices], "D", color=GREEN, markersize=4)
        for gene_index, name in enumerate(labelled_names):
            label = format_value(name, _MAX_LABEL_LENGTH)
            point = (expected[gene_index], observed[gene_index])
            axes.annotate(label, point, xytext=(-4, 3), textcoords="offset points", ha="right", size=7)
        axes.legend(loc="upper left")
    return figure


def _plot_lollipops(gene_name: str, protein_length: int, gene_calls: pl.DataFrame) -> Figure:
    """Draw a lollipop plot of the number of `gene_calls` at each residue, with a marker for each effect."""
    residue_counts = gene_calls.drop_nulls("residue").group_by("effect", "residue").len().sort("residue")
    max_count = residue_counts["len"].to_numpy().max(initial=0)
    x_label = f"Residue of {format_value(gene_name, _MAX_AXIS_NAME_LENGTH)}"
    with create_figure(x_label, "Mutations", height=2.2, top_margin=0.35) as (figure, axes):
        axes.axhline(0, color=LIGHT_GREY, linewidth=6)
        for effect, (marker, colour) in _MARKER_AND_COLOUR_BY_EFFECT.items():
            residues, counts = residue_counts.filter(effect=effect).select("residue", "len")
            axes.vlines(residues, 0, counts, color=TEXT_COLOUR, linewidth=0.4)
            axes.plot(residues, counts, marker, color=colour, markersize=4, label=effect, clip_on=False)
        axes.set(xlim=(0, protein_length), ylim=(0, 1.15 * max(max_count, 2)))
        axes.locator_params("y", integer=True)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return figure


def _format_gene_label(gene_name: str, qvalue: float) -> str:
    """Return the truncated `gene_name`, followed by "(n.s.)" if `qvalue` is not significant."""
    label = format_value(gene_name, _MAX_LABEL_LENGTH)
    return label if qvalue < DRIVER_QVALUE_THRESHOLD else f"{label} (n.s.)"


def _plot_observed_and_expected(genes: pl.DataFrame) -> Figure:
    """Draw a stacked bar of each gene's protein-changing mutations, with a marker at the expected total."""
    gene_count = len(genes)
    y_positions = np.arange(gene_count)
    gene_labels = [_format_gene_label(name, qvalue) for name, qvalue in genes["Gene", "Qvalue"].rows()]
    # Indels are drawn only if they were tested, since otherwise they have no expected count.
    tested_indel_sites = genes["Indel_Sites"] * genes["Indel_Pvalue"].is_not_nan()
    bar_segments: list[tuple[str, pl.Series, dict[str, Any]]] = [
        ("Missense", genes["Missense"], {"facecolor": BLUE}),
        ("Nonsense or splice", genes["Nonsense"] + genes["Splice"], {"facecolor": ORANGE, "hatch": "////"}),
        ("Indel sites", tested_indel_sites, {"facecolor": LIGHT_GREY}),
    ]
    expected_columns = ("Expected_Missense", "Expected_Truncating", "Expected_Indel_Sites")
    expected_total = pl.sum_horizontal(pl.col(column).fill_nan(0) for column in expected_columns)
    expected_totals = genes.select(expected_total).to_series()
    layout = {
        "height": max(1.25 + 0.2 * gene_count, 2),
        "left_margin": 0.25 + 0.075 * max(map(len, gene_labels)),
        "top_margin": 0.5,
    }
    with create_figure("Protein-changing mutations", "", **layout) as (figure, axes):
        bar_starts = np.zeros(gene_count)
        for label, counts, style in bar_segments:
            if counts.sum():
                axes.barh(
                    y_positions,
                    counts,
                    height=0.7,
                    left=bar_starts,
                    label=label,
                    edgecolor=TEXT_COLOUR,
                    linewidth=0.4,
                    **style,
                )
                bar_starts = bar_starts + counts.to_numpy()
        axes.plot(
            expected_totals,
            y_positions,
            "D",
            label="Expected by chance",
            color="white",
            markeredgecolor=TEXT_COLOUR,
            markersize=4.5,
            clip_on=False,
            zorder=3,
        )
        axes.set_yticks(y_positions, gene_labels, fontsize=8)
        axes.set_ylim(gene_count - 0.4, -0.6)
        axes.locator_params("x", integer=True)
        axes.legend(loc="lower center", bbox_to_anchor=(0.45, 1), ncols=2)
    return figure


def _format_lollipop_caption(gene: dict[str, Any]) -> str:
    """Return the caption of the lollipop plot of `gene`, a row of the gene table, with the mutations that it omits."""
    gene_name = format_value(gene["Gene"], _MAX_CAPTION_NAME_LENGTH)
    caption = (
        f"Where the substitutions fall in {gene_name} (q = {gene['Qvalue']:.2g}). A pin's height is the number of "
        "mutations at that residue."
    )
    omitted_counts = {"splice-site mutations": gene["Splice"], "indels": gene["Indels"]}
    omitted_text = " and ".join(f"{name} ({count:,})" for name, count in omitted_counts.items() if count)
    if omitted_text:
        caption += f" Its {omitted_text} are not drawn."
    return caption


def _build_lollipop_section(significant_genes: pl.DataFrame, counted_calls: pl.DataFrame) -> Section:
    """Build the section with a lollipop plot for each top significant gene that has a missense or nonsense mutation."""
    figures = []
    for rank, gene in enumerate(significant_genes.head(_MAX_LOLLIPOP_PLOT_COUNT).iter_rows(named=True), start=1):
        if gene["Missense"] + gene["Nonsense"] > 0:
            gene_calls = counted_calls.filter(transcript=gene["Transcript"])
            draw_figure = partial(_plot_lollipops, gene["Gene"], gene["Residues"], gene_calls)
            figures.append(FigureSpec(f"gene-{rank}", _format_lollipop_caption(gene), draw_figure))
    text = (
        "Missense changes that pile up at one residue are typical of an oncogene, and nonsense changes scattered along "
        "the protein of a tumour suppressor."
    )
    return Section("Mutations along the top genes", text if figures else "", figures)


def _build_top_genes_figure(top_genes: pl.DataFrame) -> FigureSpec:
    """Build the report's main figure: the observed and expected mutation counts of the first `top_genes`."""
    caption = (
        "The most significant genes. Each bar counts a gene's protein-changing mutations, and the diamond marks how "
        "many its length and mutation rate would give without selection. A bar far beyond its diamond points to a "
        f"driver; n.s. means not significant (q ≥ {DRIVER_QVALUE_THRESHOLD:g})."
    )
    return FigureSpec("top-genes", caption, partial(_plot_observed_and_expected, top_genes.head(_MAX_BAR_COUNT)))


def _build_top_genes_section(top_genes: pl.DataFrame) -> Section:
    """Build the section that tabulates the q-values, dN/dS and mutation counts of `top_genes`."""
    key_columns: ColumnsByHeading = {
        "Gene": "Gene",
        "q-value": "Qvalue",
        "Missense dN/dS": "Missense_dNdS",
        "Truncating dN/dS": "Truncating_dNdS",
    }
    detail_columns: ColumnsByHeading = {
        "Patients": "Patients",
        "Silent": "Synonymous",
        "Missense": "Missense",
        "Nonsense": "Nonsense",
        "Splice": "Splice",
        "Indels": "Indels",
        "On the driver list": "Listed_Driver",
    }
    note = f"{DNDS_DEFINITION} The q-value is the share of false findings to expect among the genes down to this one."
    return Section("The most significant genes", table=Table.from_frame(top_genes, key_columns, detail_columns, note))


def _build_overall_section(genes: pl.DataFrame, overall: pl.DataFrame, level: float) -> Section:
    """Build the collapsed section with the `overall` dN/dS, its intervals at `level`, and a Q-Q plot of `genes`."""
    estimates = [RatioEstimate(*row) for row in overall.select("Kind", "dNdS", "Low_CI", "High_CI").iter_rows()]
    figures = build_forest_plots("overall", f"All genes taken together. {DNDS_DEFINITION}", estimates, "dN/dS", level)
    if len(genes) >= _MIN_QQ_GENE_COUNT:
        caption = (
            "Each point is a gene's p-value, against what chance would give a gene of its rank; higher is more "
            "significant. Selected genes rise above the line, and significant ones are diamonds. Genes with few "
            f"mutations lie below it. Values stop at p = {_MIN_PLOTTED_PVALUE:g}."
        )
        figures.append(FigureSpec("qq", caption, partial(_plot_pvalue_quantiles, genes)))
    key_columns: ColumnsByHeading = {
        "Mutations": "Kind",
        "Number": "Mutations",
        "dN/dS": "dNdS",
        f"{100 * level:g}% interval": format_interval_column("Low_CI", "High_CI"),
    }
    table = Table.from_frame(overall, key_columns, {})
    return Section("All genes together", figures=figures, table=table, is_collapsed=True)


def build_genes_page_body(
    genes: pl.DataFrame, overall: pl.DataFrame, counted_calls: pl.DataFrame, level: float
) -> PageBody:
    """Build the main figure and the result sections of the `dnds genes` report.

    `genes` and `overall` are the tables of a `GenesResult`, and `level` is the confidence level of their intervals.
    """
    significant_genes = genes.filter(pl.col("Qvalue") < DRIVER_QVALUE_THRESHOLD)
    top_genes = genes.head(max(len(significant_genes), _MIN_TABLE_ROW_COUNT))
    main_figure = _build_top_genes_figure(top_genes) if len(genes) > 1 else None
    sections = [
        _build_top_genes_section(top_genes),
        _build_lollipop_section(significant_genes, counted_calls),
        _build_overall_section(genes, overall, level),
    ]
    return PageBody(main_figure, sections)
