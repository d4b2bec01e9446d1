"""The report bodies of `search` and `align`."""

from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl

from bychance.inference.extremes import ExtremeValue
from bychance.report.figure import (
    BLUE,
    GREY,
    LIGHT_GREY,
    ORANGE,
    TEXT_COLOUR,
    Figure,
    create_figure,
    downsample_indices,
    set_log_scale,
)
from bychance.report.page import ColumnsByHeading, FigureSpec, PageBody, Section, Table, format_value
from bychance.report.search_hits import (
    EVALUE_DEFINITION,
    MAX_BROWSER_QUERIES,
    MAX_PLOTTED_TARGETS,
    TARGET_DESCRIPTION,
    TARGET_ROW_INDEX,
    build_hit_table,
    build_query_browser,
    format_alignments,
)
from bychance.sequences.matrix import SubstitutionMatrix

CITATIONS = (
    "Smith and Waterman 1981: local alignment",
    "Karlin and Altschul 1990: the statistics of local scores",
    "Frith 2011: masking repeats",
    "Benjamini and Hochberg 1995: q-values",
)
_MAX_PLOTTED_QUERIES = 3
"""The number of per-query figures in `plots()`. The HTML report can draw any query."""
_MAX_PLOTTED_HSPS = 200
_EVALUE_BIN_EDGES = (1e-50, 1e-10, 1e-3, 0.01, 1, 10)


def _bin_evalues(evalues: pl.Series, query_count: int, max_evalue: float) -> pl.DataFrame:
    """Return a histogram of `evalues` up to `max_evalue`, with the columns `label`, `observed` and `expected`.

    The expected number of random hits in a bin is `query_count` times its width.
    """
    edges = [edge for edge in _EVALUE_BIN_EDGES if edge < max_evalue]
    if np.isfinite(max_evalue):
        edges.append(max_evalue)
    upper_edges = np.array(edges)
    labels = [f"{upper_edges[0]:g} or less"]
    labels += [f"{lower:g} to {upper:g}" for lower, upper in pairwise(upper_edges)]
    bin_count = len(upper_edges)
    bin_indices = np.searchsorted(upper_edges, evalues)
    observed_counts = np.bincount(bin_indices, minlength=bin_count)[:bin_count]
    expected_counts = query_count * np.diff(upper_edges, prepend=0)
    return pl.DataFrame({"label": labels, "observed": observed_counts, "expected": expected_counts})


def _format_expected_count(count: float) -> str:
    """Format `count` as a whole number from 10 up, and otherwise with two significant digits and three decimals."""
    return f"{count:,.0f}" if count >= 10 else f"{round(count, 3):.2g}"


def _plot_evalue_histogram(histogram: pl.DataFrame) -> Figure:
    """Draw horizontal bars of the observed and the expected hit count in each E-value bin of `histogram`."""
    bin_indices = np.arange(len(histogram))
    height = 1.1 + 0.36 * len(histogram)
    bar_height = 0.38
    with create_figure("Hits", "E-value", height=height, left_margin=1.35, top_margin=0.35) as (figure, axes):
        observed_bars = axes.barh(bin_indices - 0.2, histogram["observed"], bar_height, color=BLUE, label="Found")
        expected_bars = axes.barh(
            bin_indices + 0.2,
            histogram["expected"],
            bar_height,
            color=LIGHT_GREY,
            edgecolor=GREY,
            linewidth=0.5,
            label="Expected by chance",
        )
        observed_labels = [f"{count:,}" for count in histogram["observed"]]
        expected_labels = [_format_expected_count(count) for count in histogram["expected"]]
        axes.bar_label(observed_bars, observed_labels, padding=2, fontsize=8)
        axes.bar_label(expected_bars, expected_labels, padding=2, fontsize=8, color=GREY)
        axes.set_yticks(bin_indices, histogram["label"], fontsize=8)
        _, x_max = axes.get_xlim()
        axes.set(xlim=(0, 1.17 * x_max), ylim=(len(histogram) - 0.45, -0.55))
        axes.locator_params("x", nbins=4, integer=True)
        axes.legend(loc="lower center", bbox_to_anchor=(0.45, 1), ncols=2)
    return figure


def _plot_score_survival(
    bit_scores: np.ndarray, null_distribution: ExtremeValue, query_count: int, significance_threshold: float
) -> Figure:
    """Plot the number of hits with at least each bit score, beside the number that `null_distribution` predicts.

    A vertical line marks the score at which one query's E-value equals `significance_threshold`.
    """
    descending_scores = np.sort(bit_scores)[::-1]
    hit_count = len(descending_scores)
    max_score = descending_scores[0]
    min_score = descending_scores[-1]
    threshold_score = null_distribution.score_at(np.log(significance_threshold))
    score_of_two_random_hits = null_distribution.score_at(np.log(2 / query_count))
    x_min = min(min_score, score_of_two_random_hits) - 2
    x_max = min(max(max_score, threshold_score) + 5, threshold_score + 40)
    score_grid = np.linspace(x_min, x_max, 50)
    expected_counts = query_count * np.exp(null_distribution.log_expected(score_grid))
    plotted_indices = downsample_indices(hit_count)
    # The first point lies below the logarithmic axis, so that the curve rises vertically at the best score.
    step_scores = np.append(max_score, descending_scores[plotted_indices])
    step_counts = np.append(0.01, plotted_indices + 1)
    marker = "o" if hit_count < 10 else ""
    with create_figure("Bit score", "Hits with this score or more", left_margin=0.8) as (figure, axes):
        axes.plot(score_grid, expected_counts, color=GREY, linestyle="--", label="By chance")
        axes.step(step_scores, step_counts, where="post", color=BLUE, label="Found", marker=marker, markersize=4)
        if min_score > x_max:
            axes.plot(x_max, hit_count, ">", color=BLUE, clip_on=False)
            axes.annotate(f"{min_score:.0f} bits or more ", (x_max, hit_count), ha="right", va="center")
        axes.axvline(threshold_score, color=ORANGE, linestyle=":", label=f"E = {significance_threshold:g}")
        y_min = min(0.3, query_count * significance_threshold / 3)
        set_log_scale(axes.yaxis, y_min, 30 * hit_count)
        axes.set_xlim(x_min, x_max)
        axes.legend(loc="upper center", ncols=3, frameon=True, edgecolor="none", framealpha=1, columnspacing=1)
    return figure


def _plot_query_coverage(hits: pl.DataFrame, significance_threshold: float) -> Figure:
    """Draw one query's `hits` as bars over the query intervals that they cover, with one row for each top target.

    Hits with an E-value up to `significance_threshold` are dark.
    """
    hits = hits.with_columns(row_index=TARGET_ROW_INDEX)
    hits = hits.filter(pl.col("row_index") < MAX_PLOTTED_TARGETS).head(_MAX_PLOTTED_HSPS)
    targets = hits.unique("row_index", keep="first", maintain_order=True)
    query_length = hits["qlen"][0]
    query_name = format_value(hits["qseqid"][0], max_length=24)
    height = max(0.8 + 0.3 * len(targets), 1.6)
    hits_by_significance = hits.group_by(pl.col("evalue") <= significance_threshold, maintain_order=True)
    with create_figure(f"Position in {query_name}", height=height, left_margin=0.7) as (figure, axes):
        for (is_significant,), group in hits_by_significance:
            starts = group["qstart"].to_numpy()
            ends = group["qend"].to_numpy()
            axes.barh(
                group["row_index"],
                width=np.abs(ends - starts) + 1,
                height=0.36,
                left=np.minimum(starts, ends) - 1,
                color=BLUE if is_significant else LIGHT_GREY,
                edgecolor=TEXT_COLOUR,
                linewidth=0.4,
            )
        evalue_x = -0.02 * query_length
        for row_index, title, evalue in targets.select("row_index", "stitle", "evalue").iter_rows():
            axes.text(0.01 * query_length, row_index - 0.3, format_value(title, max_length=50), fontsize=7.5)
            axes.text(evalue_x, row_index, f"{evalue:.2g}", ha="right", va="center", fontsize=7.5)
        axes.text(evalue_x, -0.6, "E-value", ha="right", fontsize=7.5, color=GREY)
        axes.set(xlim=(0, query_length), ylim=(len(targets) - 0.5, -0.9), yticks=[])
    return figure


def _plot_pair_ribbons(hits: pl.DataFrame, significance_threshold: float) -> Figure:
    """Draw a query above its only target, with a ribbon between the aligned intervals of each HSP in `hits`.

    Ribbons with an E-value up to `significance_threshold` are dark.
    """
    query_y = 1
    target_y = 0
    first_hit = hits.row(0, named=True)
    sequence_tracks = [
        (first_hit["qseqid"], first_hit["qlen"], query_y, query_y + 0.24),
        (first_hit["sseqid"], first_hit["slen"], target_y, target_y - 0.26),
    ]
    with create_figure("Position", height=2.2, left_margin=0.25) as (figure, axes):
        for hit in hits.head(_MAX_PLOTTED_HSPS).iter_rows(named=True):
            axes.fill(
                [hit["qstart"], hit["qend"], hit["send"], hit["sstart"]],
                [query_y, query_y, target_y, target_y],
                alpha=0.6,
                facecolor=BLUE if hit["evalue"] <= significance_threshold else LIGHT_GREY,
                edgecolor=TEXT_COLOUR,
                linewidth=0.4,
            )
        for name, length, track_y, label_y in sequence_tracks:
            axes.plot([1, length], [track_y, track_y], color=TEXT_COLOUR, linewidth=4, solid_capstyle="butt")
            axes.text(1, label_y, f"{format_value(name, max_length=34)}, {length:,} letters", va="center")
        axes.set(ylim=(-0.55, 1.4), yticks=[])
        axes.spines["left"].set_visible(False)
    return figure


def _build_query_figure(hits: pl.DataFrame, significance_threshold: float, allow_ribbons: bool = False) -> FigureSpec:
    """Build the figure of one query's `hits`: ribbons if `allow_ribbons` and there is one target, otherwise bars."""
    figure_name = f"query{hits['qindex'][0] + 1}"
    colour_legend = f"is unlikely to be chance (E ≤ {significance_threshold:g}), and a pale one could be."
    if allow_ribbons and hits["sindex"].n_unique() == 1:
        caption = (
            f"The two lines are the sequences, and a ribbon joins the parts that align. A dark ribbon {colour_legend}"
        )
        return FigureSpec(figure_name, caption, partial(_plot_pair_ribbons, hits, significance_threshold))
    caption = (
        "Each row is one of the best targets, with its E-value, and its bar shows the part of the query that it "
        f"matches. A dark bar {colour_legend}"
    )
    return FigureSpec(figure_name, caption, partial(_plot_query_coverage, hits, significance_threshold))


def _build_histogram_figure(
    hits: pl.DataFrame, query_count: int, max_evalue: float, caption_suffix: str
) -> FigureSpec | None:
    """Build the histogram of each query-target pair's best E-value, or return None if under two bins have hits."""
    best_evalues = hits.group_by("qindex", "sindex").agg(pl.min("evalue"))["evalue"]
    histogram = _bin_evalues(best_evalues, query_count, max_evalue)
    nonempty_bin_count = (histogram["observed"] > 0).sum()
    if nonempty_bin_count < 2:
        return None
    caption = (
        f"The hits of all queries by E-value, with the strongest at the top. {EVALUE_DEFINITION}. Where no more hits "
        f"were found than chance would give, they are no evidence of a relationship.{caption_suffix}"
    )
    return FigureSpec("evalues", caption, partial(_plot_evalue_histogram, histogram))


def _build_best_hits_section(hits: pl.DataFrame, query_summary: pl.DataFrame) -> Section:
    """Build the section whose table has one row for each query, with its best hit if it has one."""
    best_titles = hits.group_by("qindex").agg(pl.col("stitle").first())
    indexed_queries = query_summary.with_columns(qindex=pl.int_range(pl.len()))
    rows = indexed_queries.join(best_titles, on="qindex", how="left", maintain_order="left")
    primary_columns = {"Query": "qseqid", "Best target": "sseqid", "E-value": "evalue"}
    secondary_columns: ColumnsByHeading = {
        "Identity, %": "pident",
        "Query covered, %": "coverage",
        "Hits": "hits",
        "Description": TARGET_DESCRIPTION,
    }
    note = f"{EVALUE_DEFINITION}. The count of hits includes the weak ones."
    return Section("Each query's best hit", table=Table.from_frame(rows, primary_columns, secondary_columns, note))


def _build_score_sections(
    hits: pl.DataFrame,
    null_distribution: ExtremeValue | None,
    query_count: int,
    significance_threshold: float,
    caption_suffix: str,
) -> list[Section]:
    """Return a list with the section that compares bit scores with the null; it is empty without a null or two hits."""
    if not null_distribution or len(hits) < 2:
        return []
    caption = (
        "The solid line counts the hits that reach each score, and the dashed line those that unrelated sequences "
        "would give. Where the solid line is far above the dashed one, the hits are real. The dotted line is the "
        f"score that a typical query needs for E = {significance_threshold:g}.{caption_suffix}"
    )
    bit_scores = hits["bitscore"].to_numpy()
    draw_figure = partial(_plot_score_survival, bit_scores, null_distribution, query_count, significance_threshold)
    return [Section("Scores against chance", figures=[FigureSpec("scores", caption, draw_figure)], is_collapsed=True)]


def _build_browser_section(
    hits: pl.DataFrame, query_summary: pl.DataFrame, significance_threshold: float, matrix: SubstitutionMatrix
) -> Section:
    """Build the section in which the user selects a query. Its figures of the first queries serve `plots()`."""
    plotted_query_indices = hits["qindex"].unique(maintain_order=True).head(_MAX_PLOTTED_QUERIES)
    figures = [
        _build_query_figure(hits.filter(qindex=query_index), significance_threshold)
        for query_index in plotted_query_indices
    ]
    browser = build_query_browser(hits, query_summary, significance_threshold, matrix)
    text = ""
    if len(query_summary) > MAX_BROWSER_QUERIES:
        text = f"The first {MAX_BROWSER_QUERIES:,} queries can be chosen."
    return Section("One query's hits", text, figures, browser=browser)


def build_search_body(
    hits: pl.DataFrame,
    query_summary: pl.DataFrame,
    null_distribution: ExtremeValue | None,
    significance_threshold: float,
    max_evalue: float,
    matrix: SubstitutionMatrix,
    pruning_reason: str,
) -> PageBody:
    """Build the report body of a search from its `hits` and its `query_summary`, which has one row for each query.

    `null_distribution` gives a typical query's expected number of random hits by bit score. Hits were reported up to
    the E-value `max_evalue`, and are significant up to `significance_threshold`.

    `pruning_reason` says why non-significant hits are missing, and is empty if none are. Their count is then not
    comparable with the null, so the score and E-value figures omit them.
    """
    query_count = len(query_summary)
    if hits.is_empty():
        sections = [_build_best_hits_section(hits, query_summary)] if query_count > 1 else []
        return PageBody(None, sections)

    plotted_hits = hits
    caption_suffix = ""
    if pruning_reason and max_evalue > significance_threshold:
        plotted_hits = hits.filter(pl.col("evalue") <= significance_threshold)
        max_evalue = significance_threshold
        caption_suffix = (
            f" {pruning_reason}, so those with E above {significance_threshold:g} cannot be set against chance and are "
            "not drawn."
        )
    score_sections = _build_score_sections(
        plotted_hits, null_distribution, query_count, significance_threshold, caption_suffix
    )

    if query_count == 1:
        main_figure = _build_query_figure(hits, significance_threshold, allow_ribbons=True)
        alignments = [alignment for _, alignment in format_alignments(hits, matrix)]
        sections = [Section("Hits", table=build_hit_table(hits)), Section("Alignments", alignments=alignments)]
        return PageBody(main_figure, sections + score_sections)

    histogram_figure = _build_histogram_figure(plotted_hits, query_count, max_evalue, caption_suffix)
    # `queries.js` expects the table of best hits in the section that follows its own.
    sections = [
        _build_browser_section(hits, query_summary, significance_threshold, matrix),
        _build_best_hits_section(hits, query_summary),
    ]
    return PageBody(histogram_figure, sections + score_sections)
