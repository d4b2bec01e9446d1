"""Multiple-testing correction, Gumbel fitting and ROC analysis of columns in a table."""

import math
import os
import re
from typing import Unpack

import polars as pl

from bychance.api.common.fork_guard import guard_against_fork
from bychance.api.common.reporting import Provenance
from bychance.api.common.signatures import accepts_options
from bychance.api.common.table_inputs import TableInput, open_table
from bychance.api.stats.results import Correction, Evaluation
from bychance.errors import InputError, collect_warnings
from bychance.formats.cells import normalize_column_name
from bychance.formats.score_tables import ScoreTable, cast_to_numeric_if_possible
from bychance.inference.corrections import adjust
from bychance.inference.extremes import ExtremeValue
from bychance.inference.keywords import RocKeywords
from bychance.inference.options import ALPHA, CorrectionMethod, RocOptions
from bychance.inference.roc import Roc, compare_auc, roc

_DEFAULT_SCORE_COLUMNS = ("score", "scores", "bitscore", "bitscores", "rawscore", "rawscores")
_DEFAULT_PVALUE_COLUMNS = ("p", "pval", "pvalue", "pvalues")
_DEFAULT_LABEL_COLUMNS = ("label", "labels", "class", "truth", "related")
_QUALIFIERS = "adj|adjust|adjusted|corrected|raw|nominal|nom|fdr|fwer|bh|by|holm|hochberg|bonferroni|bonf|sidak|again"
_LOWER_IS_BETTER_PATTERN = re.compile(
    rf"""
    (log(2|10)?|ln)?
    (
        ({_QUALIFIERS})* [epq] (val(ues?)?)? ({_QUALIFIERS})*
        | l?fdr | fwer | pep
        | (?!.*log) .* [pq]values?
    )
    """,
    re.VERBOSE,
)
"""Matches a whole normalised column name."""
_EVALUE_SUFFIX_PATTERN = re.compile(r"(?i)[\W_]e[\W_]?value$")
_NEGATED_PATTERN = re.compile(r"(?i)^\W*[-−]|^x\.+log|neg|minus|phred|^1\s*-")
"""Matches names such as "-log10(p)", R's "X.log10.p." and "1-p", for which higher values are better."""


def is_lower_better(column_name: str) -> bool:
    """Return whether `column_name` denotes a p-value, E-value or false discovery rate, or its logarithm.

    >>> [is_lower_better(name) for name in ("adj.P.Val", "p_bh", "log10(p)", "-log10(p)", "score")]
    [True, True, True, False, False]
    """
    if _NEGATED_PATTERN.search(column_name):
        return False
    normalized_name = normalize_column_name(column_name)
    return bool(_LOWER_IS_BETTER_PATTERN.fullmatch(normalized_name) or _EVALUE_SUFFIX_PATTERN.search(column_name))


def correct_table(
    path: TableInput, column: str | None = None, method: CorrectionMethod = "bh", tests: int | None = None
) -> pl.DataFrame:
    """Return the table at `path` with the adjusted p-values of `column` in a new column named `p_<method>`.

    `method` and `tests` are as for `adjust`.
    """
    table = compute_correction(path, column, method, tests).table
    if isinstance(path, str | os.PathLike):
        return table.select(map(cast_to_numeric_if_possible, table))
    return table


@guard_against_fork()
@collect_warnings()
def compute_correction(
    table_input: TableInput,
    pvalue_column: str | None,
    method: CorrectionMethod,
    test_count: int | None,
    alpha: float = ALPHA,
) -> Correction:
    """Read a table and append the adjusted values of `pvalue_column`, which by default is found by its name.

    The other columns of a file are kept as text, so that they can be written back unchanged.
    """
    expected_columns = [pvalue_column] if pvalue_column else _DEFAULT_PVALUE_COLUMNS
    table = ScoreTable(open_table(table_input, "table"), expected_columns)
    pvalue_index = table.find_column_index(pvalue_column, "--column", _DEFAULT_PVALUE_COLUMNS)
    other_indices = set(range(len(table.column_names))) - {pvalue_index}
    table.read_columns([pvalue_index], other_indices, allow_missing=True)
    pvalues = table.get_numeric_column(pvalue_index)
    table.raise_on_invalid_row(pvalue_index, (pvalues < 0) | (pvalues > 1), "is not a p-value from 0 to 1")

    pvalue_name = table.get_unique_name(pvalue_index)
    columns_by_index = table.get_passthrough_columns() | {pvalue_index: pl.Series(pvalue_name, pvalues)}
    input_columns = [columns_by_index[index] for index in sorted(columns_by_index)]
    adjusted_name = f"p_{method}"
    while adjusted_name in table.column_names:
        adjusted_name += "_again"
    adjusted_column = pl.Series(adjusted_name, adjust(pvalues, method, test_count))
    provenance = Provenance.from_inputs({"method": method, "tests": test_count}, table=table_input)
    return Correction(pl.DataFrame([*input_columns, adjusted_column]), pvalue_name, alpha, provenance=provenance)


@guard_against_fork()
def fit_table(
    path: TableInput,
    column: str | None = None,
    *,
    censor_below: float = -math.inf,
    censor_above: float = math.inf,
    unreported: int = 0,
) -> ExtremeValue:
    """Fit a Gumbel distribution to the null scores in `column` of the table at `path`, as `ExtremeValue.fit` does."""
    expected_columns = [column] if column else _DEFAULT_SCORE_COLUMNS
    table = ScoreTable(open_table(path, "table"), expected_columns)
    score_index = table.find_column_index(column, "--column", _DEFAULT_SCORE_COLUMNS)
    table.read_columns([score_index])
    scores = table.get_numeric_column(score_index)
    try:
        return ExtremeValue.fit(scores, censor_below, censor_above, unreported)
    except InputError as error:
        raise InputError(f"{table.source}: {error}") from None


@accepts_options(RocOptions)
def evaluate_table(path: TableInput, **options: Unpack[RocKeywords]) -> Evaluation:
    """Compute the ROC curve and its summary statistics from the score and label columns of the table at `path`."""
    roc_options = RocOptions(**options)
    requested_columns = [roc_options.score, roc_options.label, roc_options.versus]
    table = ScoreTable(
        open_table(path, "table"), [*requested_columns, *_DEFAULT_SCORE_COLUMNS, *_DEFAULT_LABEL_COLUMNS]
    )
    score_indices = [table.find_column_index(roc_options.score, "--score", _DEFAULT_SCORE_COLUMNS)]
    label_index = table.find_column_index(roc_options.label, "--label", _DEFAULT_LABEL_COLUMNS)
    if roc_options.versus is not None:
        score_indices.append(table.find_column_index(roc_options.versus, "--versus", _DEFAULT_SCORE_COLUMNS))
    table.read_columns(score_indices, [label_index])

    curve = _compute_column_roc(table, score_indices[0], label_index, roc_options)
    statistics = _summarize_roc(curve, roc_options)
    if roc_options.versus is not None:
        versus_curve = _compute_column_roc(table, score_indices[1], label_index, roc_options)
        comparison = compare_auc(curve, versus_curve, roc_options.level)
        statistics |= {
            "versus_auc": versus_curve.auc,
            "auc_difference": comparison.difference,
            "difference_low": comparison.low,
            "difference_high": comparison.high,
            "difference_pvalue": comparison.pvalue,
        }
    return Evaluation(curve, statistics, provenance=Provenance.from_inputs(roc_options, table=path))


def _compute_column_roc(table: ScoreTable, score_index: int, label_index: int, options: RocOptions) -> Roc:
    """Compute the ROC curve of two columns of `table`. The score's direction defaults to what its name implies."""
    scores = table.get_numeric_column(score_index)
    labels = table.parse_labels(label_index, options.positive)
    if labels.all() or not labels.any():
        raise InputError(
            f"{table.source}, column {table.column_names[label_index]}: labels must include both positives and "
            f"negatives; got {labels.sum():,} positive of {len(labels):,}"
        )
    lower_is_better = options.lower_is_better
    if lower_is_better is None:
        lower_is_better = is_lower_better(table.column_names[score_index])
    return roc(scores, labels, lower_is_better)


def _summarize_roc(curve: Roc, options: RocOptions) -> dict[str, float | str]:
    """Return the summary statistics of `curve` by output name, with the confusion matrix at any `options.threshold`."""
    auc_low, auc_high = curve.auc_interval(options.level)
    confusion_at_fpr = curve.at_false_positive_rate(options.fpr)
    statistics: dict[str, float | str] = {
        "better_scores": "lower" if curve.lower_is_better else "higher",
        "positives": curve.positives,
        "negatives": curve.negatives,
        "auc": curve.auc,
        "auc_low": auc_low,
        "auc_high": auc_high,
        "auc_standard_error": curve.auc_standard_error,
        f"roc_{options.roc_n}": curve.roc_n(options.roc_n),
        "average_precision": curve.average_precision,
        "fpr": options.fpr,
        "sensitivity_at_fpr": confusion_at_fpr.sensitivity,
        "threshold_at_fpr": confusion_at_fpr.threshold,
    }
    if options.threshold is not None and not math.isnan(options.threshold):
        confusion = curve.at_threshold(options.threshold)
        statistics |= confusion._asdict()
        statistics["sensitivity"] = confusion.sensitivity
        statistics["false_positive_rate"] = confusion.false_positive_rate
    return statistics
