"""The result classes of the statistics commands."""

from dataclasses import dataclass, field
from typing import Any, TextIO, Unpack

import polars as pl

from bychance.api.common.reporting import REPORT_FILENAME, Provenance, Reportable, open_result_files
from bychance.api.common.signatures import accepts_options
from bychance.errors import format_count
from bychance.formats.input_files import FilePath
from bychance.formats.table_writers import write_table
from bychance.inference.extremes import BestScores
from bychance.inference.keywords import MatchKeywords
from bychance.inference.matches import Matches, compute_match_statistics
from bychance.inference.options import MatchOptions
from bychance.inference.roc import Roc
lazy from bychance.report.page import Page
lazy from bychance.report.stats import build_correction_page, build_matches_page, build_roc_page, build_tail_page


def _save_table_and_report(
    result: Reportable, table: pl.DataFrame, output_directory: FilePath, table_filename: str, include_report: bool
) -> None:
    """Write `table` to `output_directory`, and the HTML report of `result` if `include_report` is true."""

    def write_result_table(handle: TextIO) -> None:
        write_table(table, handle)

    report_filename = REPORT_FILENAME if include_report else ""
    with open_result_files(output_directory, [table_filename], report_filename) as save_result:
        save_result(result, write_result_table)


@dataclass(frozen=True, eq=False)
class Evaluation(Reportable):
    """The ROC curve of a table of scores and labels, with its summary statistics."""

    roc: Roc
    """The ROC curve."""
    figures: dict[str, float | str]
    """The statistics that `bychance stats roc` prints, by name."""

    @property
    def finding(self) -> str:
        auc_low = self.figures["auc_low"]
        auc_high = self.figures["auc_high"]
        return (
            f"A positive outranks a negative {self.roc.auc:.1%} of the time (AUC {auc_low:.3f} to {auc_high:.3f}), "
            f"among {format_count(self.roc.positives, 'positive')} and {format_count(self.roc.negatives, 'negative')}."
        )

    def build_page(self, include_check: bool = True) -> Page:
        return build_roc_page(self.finding, self.roc, self.figures)

    def save(self, folder: FilePath, report: bool = True) -> None:
        """Write `curve.tsv` to the directory `folder`, and the HTML report if `report` is true."""
        _save_table_and_report(self, self.roc.curve, folder, "curve.tsv", report)


@dataclass(frozen=True, eq=False)
class MatchResult(Matches, Reportable):
    """The statistics of the teaching example, with a report."""

    @property
    def finding(self) -> str:
        options = MatchOptions(**self.provenance.options)
        verb = "has" if options.matches == 1 else "have"
        return (
            f"{format_count(options.matches, 'match', 'matches')} of {options.length} "
            f"{verb} p = {self.pvalue:.2g} for one pair, "
            f"and p = {self.best_of_n_pvalue:.2g} as the best of {options.targets:,}."
        )

    def build_page(self, include_check: bool = True) -> Page:
        return build_matches_page(self.finding, self, MatchOptions(**self.provenance.options))

    def save(self, folder: FilePath, report: bool = True) -> None:
        """Write `matches.tsv` to the directory `folder`, and the HTML report if `report` is true."""
        _save_table_and_report(self, self.table, folder, "matches.tsv", report)


@accepts_options(MatchOptions)
def matches(**options: Unpack[MatchKeywords]) -> MatchResult:
    """Compute the statistics of the teaching example: k matches between two DNA sequences of length n.

    >>> round(matches(length=100, matches=30).pvalue, 4)
    0.1495
    """
    match_options = MatchOptions(**options)
    statistics = compute_match_statistics(match_options)
    return MatchResult(**vars(statistics), provenance=Provenance.from_inputs(match_options))


@dataclass(frozen=True, eq=False)
class Correction(Reportable):
    """A table whose last column contains the adjusted p-values of `column`, with the significance level `alpha`."""

    table: pl.DataFrame
    column: str
    alpha: float

    @property
    def finding(self) -> str:
        raw_pvalues = self.table[self.column].drop_nans()
        adjusted_pvalues = self.table[self.table.columns[-1]].drop_nans()
        raw_significant_count = (raw_pvalues <= self.alpha).sum()
        adjusted_significant_count = (adjusted_pvalues <= self.alpha).sum()
        return (
            f"{adjusted_significant_count:,} of {len(raw_pvalues):,} p-values are at most {self.alpha:g} "
            f"after correction; {raw_significant_count:,} were before."
        )

    def build_page(self, include_check: bool = True) -> Page:
        return build_correction_page(self.finding, self.table, self.column)


@dataclass(frozen=True, eq=False)
class BestOfN(Reportable):
    """An observed score or a threshold, compared with the maximum of `targets` scores from `null`."""

    null: BestScores
    targets: int
    score: float
    label: str
    """The legend label of `score` in the plot."""
    statistics: dict[str, Any] = field(repr=False)

    @property
    def finding(self) -> str:
        pvalue = float(self.null.tail(self.score, self.targets))
        null_scores_text = format_count(self.targets, "chance score")
        return f"The best of {null_scores_text} reaches {self.score:.4g} with p = {pvalue:.2g}."

    def build_page(self, include_check: bool = True) -> Page:
        return build_tail_page(self.finding, self.null, self.targets, self.score, self.label, self.statistics)
