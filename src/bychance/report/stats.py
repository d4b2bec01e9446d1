"""The plots and report pages of `bychance stats`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from bychance.arrays import Float64Array
from bychance.inference.extremes import BestScores
from bychance.inference.matches import Matches
from bychance.inference.options import MatchOptions
from bychance.inference.roc import Roc
from bychance.report.curves import plot_curves, plot_roc_curves
from bychance.report.figure import BLUE, GREY, LIGHT_GREY, ORANGE, TEXT_COLOUR, Figure, create_figure
from bychance.report.page import FigureSpec, Page, Section, Table, format_value

_HISTOGRAM_STYLES: list[dict[str, Any]] = [
    {"fill": True, "facecolor": LIGHT_GREY, "edgecolor": GREY},
    {"hatch": "////", "edgecolor": BLUE},
]
_MARKER_STYLES: list[dict[str, Any]] = [{"color": ORANGE, "linestyle": "-"}, {"color": TEXT_COLOUR, "linestyle": "--"}]
_LEGEND_HEADROOM_FACTOR = 1.4
_MAX_SCORE_BINS = 40
_MAX_MATCH_BINS = 200
_MIN_DISPLAYED_PROBABILITY = 1e-5
_MIN_INTEGER_BINNED_RANGE = 20
_MAX_INTEGER_BINS = 80
_FRACTIONAL_BIN_COUNT = 60
_PVALUE_BIN_COUNT = 20
_MIN_PLOTTED_PVALUES = 10
_MAX_INPUT_COLUMNS = 8
_STATISTIC_LABELS = {
    "auc": "AUC: the chance that a positive outranks a negative",
    "auc_low": "AUC: low end of the interval",
    "auc_high": "AUC: high end of the interval",
    "auc_standard_error": "AUC: standard error",
    "fpr": "Chosen false-positive rate",
    "sensitivity_at_fpr": "Sensitivity at that rate",
    "threshold_at_fpr": "Threshold at that rate",
    "versus_auc": "AUC of the other score",
    "auc_difference": "Difference in AUC",
    "difference_low": "Difference: low end of the interval",
    "difference_high": "Difference: high end of the interval",
    "difference_pvalue": "Difference: p-value",
    "m": "Length of the query",
    "n": "Length of a target",
    "lambda_": "λ of the chance scores",
    "location": "Commonest chance score",
    "log10pvalue": "log10 of that p-value",
    "pvalue": "p-value of one score",
    "best_of_n_pvalue": "p-value as the best of all the scores",
    "evalue": "E-value: the scores as high that chance would give",
    "posterior": "Posterior: the chance of being related",
    "prior": "Prior: that chance before the score is known",
    "per_test_level": "p-value that one score needs",
    "bayes_threshold": "Score from which related is likelier than not",
}


def _build_curve_figure_specs(
    false_positive_rates: Float64Array,
    sensitivities: Float64Array,
    precisions: Float64Array,
    prevalence: float,
    auc: float,
) -> tuple[FigureSpec, FigureSpec]:
    """Return the ROC and precision-recall figures. The arrays have one element per threshold.

    `prevalence`, the fraction of items that are positive, is the precision of a random classifier.
    """
    roc_figure = FigureSpec(
        "roc",
        "The ROC curve. Each point is one threshold on the score, and shows how many true cases (positives) pass "
        "it against how many false ones (negatives) do. A perfect score reaches the top left corner, with an "
        "area under the curve (AUC) of 1; a useless one follows the diagonal, with 0.5.",
        partial(plot_roc_curves, {f"AUC {auc:.3f}": (false_positive_rates, sensitivities)}),
    )
    precision_recall_figure = FigureSpec(
        "precision-recall",
        "Precision is the share of what passes a threshold that is truly positive. It falls as the threshold is "
        "eased to find more of the positives. The flat line is what guessing would give.",
        partial(
            plot_curves,
            x_label="Share of positives that pass (recall)",
            y_label="Precision",
            curves={"Scores": (sensitivities, precisions)},
            baseline=(np.array([0.0, 1.0]), np.full(2, prevalence)),
            legend_location="lower left",
        ),
    )
    return roc_figure, precision_recall_figure


def _plot_histograms(
    x_label: str,
    bin_edges: Float64Array,
    histograms: Mapping[str, Float64Array],
    marker_positions: Mapping[str, float | None],
) -> Figure:
    """Plot up to two `histograms` of per-bin fractions, and up to two vertical lines, all keyed by legend label."""
    with create_figure(x_label, "Share") as (figure, axes):
        for (label, fractions), style in zip(histograms.items(), _HISTOGRAM_STYLES, strict=False):
            axes.stairs(fractions, bin_edges, label=label, linewidth=1, **style)
        for (label, position), style in zip(marker_positions.items(), _MARKER_STYLES, strict=False):
            if position is not None:
                axes.axvline(position, label=label, **style)
        max_fraction = max(fractions.max() for fractions in histograms.values())
        axes.set_ylim(0, _LEGEND_HEADROOM_FACTOR * max_fraction or 1)
        axes.legend(loc="upper center", ncols=2, frameon=True, edgecolor="none", framealpha=1)
    return figure


def _format_statistic_label(name: str) -> str:
    """Return the report's description of the statistic that the command prints as `name`."""
    if name.startswith("roc_"):
        return f"Mean sensitivity up to {name.removeprefix('roc_')} false positives"
    return _STATISTIC_LABELS.get(name, name.replace("_", " ").capitalize())


def _build_statistics_section(statistics: Mapping[str, Any]) -> Section:
    """Return a section with a two-column table of the labels and formatted values of `statistics`."""
    labels = [_format_statistic_label(name) for name in statistics]
    values = [format_value(value) for value in statistics.values()]
    rows = pl.DataFrame({"Quantity": labels, "Value": values})
    return Section("The numbers", table=Table(rows, 2))


def _build_class_histogram_spec(roc: Roc) -> FigureSpec | None:
    """Return the histograms of the finite scores of each class, or None if there are under two distinct ones."""
    is_finite = np.isfinite(roc.thresholds[1:])
    distinct_scores = roc.thresholds[1:][is_finite]
    if len(distinct_scores) < 2:
        return None
    bin_edges = np.histogram_bin_edges(distinct_scores, min(_MAX_SCORE_BINS, len(distinct_scores)))
    histograms = {}
    for label, cumulative_counts in (("Negatives", roc.false_positives), ("Positives", roc.true_positives)):
        bin_counts, _ = np.histogram(distinct_scores, bin_edges, weights=np.diff(cumulative_counts)[is_finite])
        histograms[label] = bin_counts / cumulative_counts[-1]
    caption = "How the scores of each class are spread. The less the two overlap, the better the score separates them."
    return FigureSpec("scores", caption, partial(_plot_histograms, "Score", bin_edges, histograms, {}))


def build_roc_page(summary_text: str, roc: Roc, statistics: Mapping[str, Any]) -> Page:
    """Build the report of `stats roc`: the ROC curve, `statistics`, the precision-recall curve and score histograms."""
    curve = roc.curve
    roc_figure, precision_recall_figure = _build_curve_figure_specs(
        false_positive_rates=curve["false_positive_rate"].to_numpy(),
        sensitivities=curve["sensitivity"].to_numpy(),
        precisions=roc.precision,
        prevalence=roc.positives / len(roc.labels),
        auc=roc.auc,
    )
    detail_figures = [precision_recall_figure]
    if histogram_figure := _build_class_histogram_spec(roc):
        detail_figures.append(histogram_figure)
    sections = [
        _build_statistics_section(statistics),
        Section("Precision, and the scores", figures=detail_figures, is_collapsed=True),
    ]
    citations = ["DeLong, DeLong and Clarke-Pearson 1988: the AUC's variance"]
    return Page("bychance stats roc", summary_text, sections, citations, main_figure=roc_figure)


def _build_match_curves_section(result: Matches) -> Section:
    """Return the section with the exact ROC and precision-recall curves of the match count as a classifier."""
    # The curves start at the strictest threshold, after a point at which no pair passes.
    false_positive_rates = np.append(0, result.table["pvalue"].to_numpy()[::-1])
    sensitivities = np.append(0, result.table["sensitivity"].to_numpy()[::-1])
    true_positive_fractions = result.prior * sensitivities
    passing_fractions = true_positive_fractions + (1 - result.prior) * false_positive_rates
    precisions = np.ones(len(sensitivities))
    np.divide(true_positive_fractions, passing_fractions, out=precisions, where=passing_fractions > 0)
    figures = _build_curve_figure_specs(false_positive_rates, sensitivities, precisions, result.prior, result.auc)
    return Section("How well the count tells related from unrelated", figures=figures, is_collapsed=True)


def build_matches_page(summary_text: str, result: Matches, options: MatchOptions) -> Page:
    """Build the report of `stats matches`: match-count distributions, the table of counts, and the ROC curves."""
    table = result.table
    max_probabilities = table.select(pl.max_horizontal("unrelated", "related", "best_of_n")).to_series()
    displayed_counts = np.flatnonzero(max_probabilities > _MIN_DISPLAYED_PROBABILITY)
    bin_width = (displayed_counts[-1] - displayed_counts[0]) // _MAX_MATCH_BINS + 1
    bin_edges = np.arange(displayed_counts[0], displayed_counts[-1] + bin_width + 1, bin_width) - 0.5

    def build_histogram_spec(name: str, caption: str, columns: dict[str, str], threshold: int | None) -> FigureSpec:
        """Return a figure of the probability `columns`, keyed by legend label, marking the observed match count."""
        histograms = {}
        for label, column_name in columns.items():
            histograms[label], _ = np.histogram(table["matches"], bin_edges, weights=table[column_name])
        marker_positions = {"Observed": options.matches, "Threshold": threshold}
        return FigureSpec(name, caption, partial(_plot_histograms, "Matches", bin_edges, histograms, marker_positions))

    main_figure = build_histogram_spec(
        "scores",
        "How many positions match in unrelated and in related pairs of sequences. The further the observed count lies "
        "to the right of the unrelated pairs, the less likely it is to be chance.",
        {"Unrelated": "unrelated", "Related": "related"},
        threshold=None,
    )
    best_of_n_figures = []
    if options.targets > 1:
        best_of_n_figure = build_histogram_spec(
            "best-of-n",
            "The best of many unrelated targets matches far better than a single one does. A count must reach the "
            f"threshold for chance to give as much with a probability of at most {options.alpha:g}.",
            {"One unrelated pair": "unrelated", f"Best of {options.targets:,}": "best_of_n"},
            result.threshold,
        )
        best_of_n_figures.append(best_of_n_figure)
    key_columns = {
        "Matches": "matches",
        "p-value, one pair": "pvalue",
        f"p-value, best of {options.targets:,}": "best_of_n_pvalue",
    }
    extra_columns = {
        "Share of related pairs with as many": "sensitivity",
        "Log odds": "log_odds",
        "Chance of being related": "posterior",
    }
    counts_table = Table.from_frame(table[displayed_counts[::bin_width]], key_columns, extra_columns)
    sections = [
        Section("Trying many targets", figures=best_of_n_figures),
        Section("Every count of matches", table=counts_table, is_collapsed=True),
        _build_match_curves_section(result),
    ]
    return Page("bychance stats matches", summary_text, sections, main_figure=main_figure)


def _choose_null_bin_edges(null: BestScores, target_count: int) -> Float64Array:
    """Return bin edges from the 0.1% quantile of one `null` score to the 99.9% quantile of the best of `target_count`.

    A wide range has bins of integer width, so that each bin contains equally many integer scores.
    """
    min_score = null.threshold(0.999)
    max_score = null.threshold(0.001, target_count)
    score_range = max_score - min_score
    if score_range > _MIN_INTEGER_BINNED_RANGE:
        bin_width = max(np.ceil(score_range / _MAX_INTEGER_BINS), 1)
    else:
        bin_width = score_range / _FRACTIONAL_BIN_COUNT
    return np.arange(np.floor(min_score / bin_width), max_score / bin_width + 2) * bin_width


def build_tail_page(
    summary_text: str,
    null: BestScores,
    target_count: int,
    score: float,
    score_label: str,
    statistics: Mapping[str, Any],
) -> Page:
    """Build the report of `stats tail` and `stats threshold`: `score` against the best of `target_count` scores."""
    bin_edges = _choose_null_bin_edges(null, target_count)
    histograms = {"One score": -np.diff(null.tail(bin_edges, 1))}
    if target_count > 1:
        histograms[f"Best of {target_count:,}"] = -np.diff(null.tail(bin_edges, target_count))
        caption = (
            f"The scores that chance gives, alone and as the best of {target_count:,}. "
            "The p-value is the share of the best scores that lies to the right of the vertical line."
        )
    else:
        caption = (
            "The scores that chance gives. "
            "The p-value is the share of them that lies to the right of the vertical line."
        )
    plot_null = partial(_plot_histograms, "Score", bin_edges, histograms, {score_label: score})
    main_figure = FigureSpec("best-of-n", caption, plot_null)
    sections = [_build_statistics_section(statistics)]
    citations = ["Karlin and Altschul 1990: the extreme-value law of local scores"]
    return Page("bychance stats", summary_text, sections, citations, main_figure=main_figure)


def _build_pvalue_histogram_spec(pvalues: Float64Array) -> FigureSpec | None:
    """Return a histogram of `pvalues` against the uniform distribution, or None if there are too few to plot."""
    if len(pvalues) < _MIN_PLOTTED_PVALUES:
        return None
    bin_edges = np.linspace(0, 1, _PVALUE_BIN_COUNT + 1)
    bin_counts, _ = np.histogram(pvalues, bin_edges)
    histograms = {
        "Chance alone": np.full(_PVALUE_BIN_COUNT, 1 / _PVALUE_BIN_COUNT),
        "Observed": bin_counts / len(pvalues),
    }
    caption = (
        "The p-values before correction. If no test had anything to find, they would be spread evenly, as the pale "
        "block is. Real effects show as a peak near 0."
    )
    return FigureSpec("pvalues", caption, partial(_plot_histograms, "p-value", bin_edges, histograms, {}))


def build_correction_page(summary_text: str, table: pl.DataFrame, pvalue_column: str) -> Page:
    """Build the report of `stats correct`. The last column of `table` has the adjusted values of `pvalue_column`."""
    adjusted_column = table.columns[-1]
    other_columns = [
        name for name in table.columns[:_MAX_INPUT_COLUMNS] if name not in (pvalue_column, adjusted_column)
    ]
    # The first of the other columns usually identifies the test.
    key_columns: list[str | pl.Expr] = [
        *other_columns[:1],
        pvalue_column,
        pl.col(adjusted_column).alias(f"Corrected ({adjusted_column})"),
    ]
    rows = table.sort(adjusted_column, maintain_order=True).select(*key_columns, *other_columns[1:])
    note = "The corrected p-value allows for the number of tests. The smallest come first."
    sections = [Section("Tests", table=Table(rows, len(key_columns), note))]
    main_figure = _build_pvalue_histogram_spec(table[pvalue_column].drop_nans().to_numpy())
    return Page("bychance stats correct", summary_text, sections, main_figure=main_figure)
