"""The `bychance stats` commands."""

import math
import sys
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter
lazy import polars as pl

from bychance.cli.common import FLATTEN_FIELDS, OutputPath, log_summary, open_report_writer
from bychance.cli.nulls import NullOptions
from bychance.errors import InputError, require
from bychance.homology.options import ScoringOptions
from bychance.inference.options import ALPHA, CorrectionMethod, MatchOptions, RocOptions
lazy from bychance.api.common.reporting import Provenance
lazy from bychance.api.stats.results import BestOfN, matches
lazy from bychance.api.stats.schemes import gapped_statistics, scoring_scheme, ungapped_statistics
lazy from bychance.api.stats.tables import compute_correction, evaluate_table
lazy from bychance.formats.output_files import open_atomic_writer
lazy from bychance.formats.table_writers import write_table
lazy from bychance.inference.bayes import posterior
lazy from bychance.inference.corrections import per_test_level
lazy from bychance.inference.extremes import BestScores
lazy from bychance.inference.logspace import MAX_EXP_ARGUMENT

stats_app = App(name="stats", help="Tail probabilities, thresholds, p-value corrections and ROC curves, for any score.")
ScoringFlags = Annotated[ScoringOptions, FLATTEN_FIELDS]
NullFlags = Annotated[NullOptions, FLATTEN_FIELDS]
ReportPath = Annotated[Path | None, Parameter(help="Output file for an HTML report.")]


def _format_statistic(value: Any) -> str:
    """Format a float to 6 significant digits, None and NaN as "NA", and any other value with `str`."""
    if isinstance(value, float):
        return "NA" if math.isnan(value) else f"{value:.6g}"
    return "NA" if value is None else str(value)


def _print_statistics(statistics: Mapping[str, Any]) -> None:
    """Print one tab-separated name and value per line, without the trailing underscore of names such as `lambda_`."""
    for name, value in statistics.items():
        sys.stdout.write(f"{name.rstrip('_')}\t{_format_statistic(value)}\n")


def _get_scalar_fields(instance: Any) -> dict[str, Any]:
    """Return the fields of the dataclass `instance` by name, excluding nested dataclasses, `table` and `warnings`."""
    field_values = {field.name: getattr(instance, field.name) for field in fields(instance)}
    return {
        name: value
        for name, value in field_values.items()
        if not is_dataclass(value) and name not in ("table", "warnings")
    }


def _save_table(table: pl.DataFrame, output_path: Path | None, full_precision: bool = False) -> None:
    """Write `table` atomically to `output_path`, or to standard output if that is None."""
    with open_atomic_writer(output_path) as handle:
        write_table(table, handle, full_precision)


def _output_best_of_n(
    *,
    distribution: BestScores,
    target_count: int,
    score: float,
    score_label: str,
    statistics: dict[str, Any],
    report_path: Path | None,
    null_options: NullOptions,
    scoring: ScoringOptions,
) -> None:
    """Print the parameters of `distribution` and `statistics`, and write an HTML report to any `report_path`.

    The report plots `score` against the best of `target_count` null scores, and records both sets of options.
    """
    statistics = _get_scalar_fields(distribution) | statistics
    if report_path:
        # The fitted table is recorded as an input file, not as an option.
        recorded_options = asdict(null_options) | asdict(scoring) | {"targets": target_count, "fit": None}
        provenance = Provenance.from_inputs(recorded_options, scores=null_options.fit)
        with open_report_writer(report_path, [], [null_options.fit, scoring.matrix]) as write_report:
            write_report(BestOfN(distribution, target_count, score, score_label, statistics, provenance=provenance))
    _print_statistics(statistics)


@stats_app.command(name="correct")
def run_correct_command(
    table: Path | None = None,
    /,
    *,
    column: str | None = None,
    method: CorrectionMethod = "bh",
    tests: int | None = None,
    alpha: float = ALPHA,
    output: OutputPath = None,
    report: ReportPath = None,
) -> None:
    """Adjust a table's p-values for multiple testing; without a table, print the per-test significance level.

    Example: `bychance stats correct results.csv --method holm --tests 20000`

    Parameters
    ----------
    table
        Table with a column of p-values.
    column
        Column of p-values, by name or number. By default the one named p or pvalue.
    method
        Correction method: bh is Benjamini-Hochberg, and by is Benjamini-Yekutieli.
    tests
        Total number of tests, if some are not in the table.
    alpha
        Error rate over all tests.
    output
        Output file for the table. Standard output by default.
    """
    if table:
        with open_report_writer(report, [output], [table]) as write_report:
            correction = compute_correction(table, column, method, tests, alpha)
            write_report(correction)
            _save_table(correction.table, output, full_precision=True)
        log_summary(correction.finding)
        return
    if tests is None or output or report:
        raise InputError(
            "specify a table of p-values, or --tests without --output and --report for the per-test significance level"
        )
    _print_statistics({"bonferroni": per_test_level(alpha, tests, "bonferroni"), "sidak": per_test_level(alpha, tests)})


@stats_app.command(name="threshold")
def run_threshold_command(
    *,
    alpha: float = ALPHA,
    targets: int = 1,
    report: ReportPath = None,
    null: NullFlags = NullOptions(),
    scoring: ScoringFlags = ScoringOptions(),
) -> None:
    """Compute the significance threshold for the best of N scores, and the Bayesian threshold.

    Example: `bychance stats threshold --matrix BLOSUM62 -m 300 -n 300 --targets 20000`

    Parameters
    ----------
    alpha
        Probability that any unrelated target reaches the threshold.
    targets
        Number of scores from which the best is chosen, N.
    """
    distribution = null.build_distribution(scoring)
    threshold = distribution.threshold(alpha, targets)
    statistics = {
        "threshold": threshold,
        "per_test_level": per_test_level(alpha, targets),
        "bayes_threshold": distribution.score_at(-math.log(targets)),
    }
    _output_best_of_n(
        distribution=distribution,
        target_count=targets,
        score=threshold,
        score_label="Threshold",
        statistics=statistics,
        report_path=report,
        null_options=null,
        scoring=scoring,
    )


@stats_app.command(name="tail")
def run_tail_command(
    score: float,
    /,
    *,
    targets: int = 1,
    prior: float | None = None,
    report: ReportPath = None,
    null: NullFlags = NullOptions(),
    scoring: ScoringFlags = ScoringOptions(),
) -> None:
    """Compute a score's p-value, alone and as the best of N, its E-value and its posterior probability.

    Example: `bychance stats tail 62 --fit shuffled_scores.tsv --targets 5000`

    Parameters
    ----------
    score
        Observed score.
    targets
        Number of scores from which it was chosen as the best, N.
    prior
        Prior probability that a target is related. 1 / (targets + 1) by default.
    """
    require(math.isfinite(score), f"the score must be a finite number; got {score}")
    distribution = null.build_distribution(scoring)
    log_evalue = float(distribution.compute_log_evalue(score, targets))
    if prior is None:
        prior = 1 / (targets + 1)
    statistics = {
        "pvalue": float(distribution.tail(score)),
        "log10pvalue": float(distribution.log_tail(score)) / math.log(10),
        "best_of_n_pvalue": float(distribution.tail(score, targets)),
        "evalue": math.exp(log_evalue) if log_evalue < MAX_EXP_ARGUMENT else math.inf,
        "prior": prior,
        "posterior": float(posterior(-distribution.log_expected(score), prior)),
    }
    _output_best_of_n(
        distribution=distribution,
        target_count=targets,
        score=score,
        score_label="Observed",
        statistics=statistics,
        report_path=report,
        null_options=null,
        scoring=scoring,
    )


def _parse_background(background: str) -> dict[str, float]:
    """Parse the value of `--background`: SYMBOL=NUMBER entries, separated by commas or spaces."""
    frequencies = {}
    for entry in background.replace(",", " ").split():
        try:
            symbol, frequency_text = entry.split("=")
            frequencies[symbol] = float(frequency_text)
        except ValueError:
            raise InputError(
                f"--background {background}: expected SYMBOL=NUMBER entries, as in A=3,C=2,G=2,T=3"
            ) from None
    return frequencies


@stats_app.command(name="karlin")
def run_karlin_command(*, background: str | None = None, scoring: ScoringFlags = ScoringOptions()) -> None:
    """Compute a scoring scheme's ungapped and gapped Karlin-Altschul parameters λ, K and H.

    Example: `bychance stats karlin --matrix BLOSUM62 --gap-open 11 --gap-extend 1`

    Parameters
    ----------
    background
        Residue frequencies or counts, as in A=3,C=2,G=2,T=3. With this, only the ungapped parameters are computed.
    """
    frequencies = None if background is None else _parse_background(background)
    scoring_keywords = asdict(scoring)
    ungapped_parameters = ungapped_statistics(frequencies, **scoring_keywords)
    statistics = {f"ungapped_{name}": value for name, value in asdict(ungapped_parameters).items()}
    if background is None:
        scheme = scoring_scheme(**scoring_keywords)
        gapped_parameters = gapped_statistics(**scoring_keywords)
        statistics |= {"gap_open": scheme.gap_open, "gap_extend": scheme.gap_extend}
        statistics |= {f"gapped_{name}": value for name, value in asdict(gapped_parameters).items()}
    _print_statistics(statistics)


@stats_app.command(name="roc")
def run_roc_command(
    table: Path,
    /,
    *,
    output: OutputPath = None,
    report: ReportPath = None,
    options: Annotated[RocOptions, FLATTEN_FIELDS] = RocOptions(),
) -> None:
    """Evaluate scores against labels: AUC, ROC_n, precision and recall, and errors at a threshold.

    Example: `bychance stats roc scores.csv --score ours --versus theirs --label related`

    Parameters
    ----------
    table
        Table with a column of scores and a column of labels.
    output
        Output file for the ROC and precision-recall curves.
    """
    with open_report_writer(report, [output], [table]) as write_report:
        evaluation = evaluate_table(table, **asdict(options))
        write_report(evaluation)
        if output:
            _save_table(evaluation.roc.curve, output)
    _print_statistics(evaluation.figures)


@stats_app.command(name="matches")
def run_matches_command(
    *,
    output: OutputPath = None,
    report: ReportPath = None,
    options: Annotated[MatchOptions, FLATTEN_FIELDS] = MatchOptions(),
) -> None:
    """Compute the statistics of the teaching example: k matches between two DNA sequences of length n.

    Example: `bychance stats matches --length 100 --matches 40 --targets 1000 -o table.tsv`

    Parameters
    ----------
    output
        Output file for the distributions and the ROC curve, with one row per match count.
    """
    with open_report_writer(report, [output], []) as write_report:
        result = matches(**asdict(options))
        write_report(result)
        if output:
            _save_table(result.table, output)
    _print_statistics(_get_scalar_fields(result))
