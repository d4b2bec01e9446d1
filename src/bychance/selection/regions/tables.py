"""The tables and statistics that `dnds run` writes."""

import math
from typing import Any

import numpy as np
import polars as pl

from bychance.inference.density import KernelDensity
from bychance.inference.empirical import compute_empirical_tails
from bychance.selection.estimate import TRAILING_COLUMNS, build_result_row
from bychance.selection.regions.analysis import EXONIC_ONLY, RegionAnalysis
from bychance.selection.regions.preprocessing import TARGET_NAMES

_EMPTY_DRAWS_SCHEMA = {
    "draw": pl.Int64,
    "Coverage": pl.String,
    "ON_dNdS": pl.Float64,
    "OFF_dNdS": pl.Float64,
    "contrast": pl.Float64,
}
_TIE_TOLERANCE = 1e-5
"""Draws are summed in fixed point, so one that equals the observed value can differ from it by rounding error."""
_STANDARD_CONFIDENCE_LEVELS = (0.68, 0.95, 0.98)


def _summarise_draws(draws: pl.Series, observed: float) -> dict[str, Any]:
    """Return the moments and non-finite counts of the null `draws`, and the empirical p-values of `observed`."""
    values = draws.to_numpy()
    finite_values = values[np.isfinite(values)]
    tails = compute_empirical_tails(observed, values, _TIE_TOLERANCE)
    return {
        "samples": {
            "mean_value": finite_values.mean() if len(finite_values) else math.nan,
            "std_dev": finite_values.std(ddof=1) if len(finite_values) > 1 else math.nan,
            "zero": int(np.count_nonzero(values == 0)),
            "infinite": int(np.count_nonzero(np.isinf(values))),
            "undefined": int(np.count_nonzero(np.isnan(values))),
        },
        "data": {"value": observed, "empirical_p_left": tails.left, "empirical_p_right": tails.right},
    }


def build_estimate_statistics(
    analysis: RegionAnalysis, densities: dict[tuple[str, str], KernelDensity], level: float
) -> dict[str, Any]:
    """Return the `ON_dNdS`, `OFF_dNdS` and `contrast` entries of NAME.statistics.json, each keyed by coverage.

    An entry has an estimate, its intervals at the standard confidence levels and at `level`, and a summary of its null
    distribution if one was sampled. `densities` has the kernel density of those draws by (coverage, "ON" or "OFF").
    """
    statistics: dict[str, Any] = {"ON_dNdS": {}, "OFF_dNdS": {}, "contrast": {}}
    levels = {f"{100 * fraction:g}": fraction for fraction in sorted({*_STANDARD_CONFIDENCE_LEVELS, level})}
    ratios = {percent: analysis.estimate_ratio(fraction) for percent, fraction in levels.items()}
    for coverage, (on_counts, off_counts) in analysis.counts_by_coverage.items():
        coverage_key = coverage.lower()
        null = analysis.nulls_by_coverage.get(coverage)
        for target_name, counts in zip(TARGET_NAMES.values(), (on_counts, off_counts), strict=True):
            column = f"{target_name}_dNdS"
            intervals = {percent: counts.trials.compute_interval(fraction) for percent, fraction in levels.items()}
            dnds_entry: dict[str, Any] = {"estimate": counts.trials.odds_factor, "intervals": intervals}
            if null:
                observed = null.observed[column].item()
                density = densities[coverage, target_name]
                left_pvalue, right_pvalue = density.tails(observed)
                dnds_entry |= _summarise_draws(null.draws[column], observed)
                dnds_entry["data"] |= {"p_value_left": left_pvalue, "p_value_right": right_pvalue}
                dnds_entry["kde"] = {"bandwidth": density.bandwidth, "bounds": density.bounds}
            statistics[column][coverage_key] = dnds_entry

        contrast_entry: dict[str, Any] = {
            "ratio": ratios["95"].value,
            "intervals": {percent: (ratio.low, ratio.high) for percent, ratio in ratios.items()},
            "pooled_ratio": math.exp(on_counts.trials.log_factor - off_counts.trials.log_factor),
        }
        if null:
            observed = null.observed["contrast"].item()
            tails = compute_empirical_tails(observed, null.draws["contrast"].to_numpy(), _TIE_TOLERANCE)
            contrast_entry |= _summarise_draws(null.draws["contrast"], observed)
            contrast_entry["p_value"] = tails.two_sided
        statistics["contrast"][coverage_key] = contrast_entry
    return statistics


def build_results_table(analysis: RegionAnalysis, statistics: dict[str, Any], level: float) -> pl.DataFrame:
    """Return NAME.results.tsv, one row per coverage. `statistics` is the result of `build_estimate_statistics`."""
    ratio = analysis.estimate_ratio(level)
    rows = [
        {"Coverage": coverage, **build_result_row(on_counts, off_counts, ratio, level)}
        for coverage, (on_counts, off_counts) in analysis.counts_by_coverage.items()
    ]
    # Introns affect OFF only, so every row reports the exonic tests of ON against OFF.
    exonic_pvalues = pl.col("Pooled_Pvalue", "Katz_Pvalue").first()
    empirical_pvalue = statistics["contrast"][EXONIC_ONLY.lower()].get("p_value", math.nan)
    table = pl.DataFrame(rows).with_columns(exonic_pvalues, Empirical_Pvalue=empirical_pvalue)
    return table.select(pl.exclude(TRAILING_COLUMNS), *TRAILING_COLUMNS)


def build_draws_table(analysis: RegionAnalysis) -> pl.DataFrame:
    """Return NAME.samples_df.csv: one row per coverage and draw of the randomisation null, or none without draws."""
    if not analysis.nulls_by_coverage:
        return pl.DataFrame(schema=_EMPTY_DRAWS_SCHEMA)
    draw_index = pl.int_range(pl.len()).alias("draw")
    coverage_tables = [
        null.draws.select(draw_index, pl.lit(coverage).alias("Coverage"), pl.all())
        for coverage, null in analysis.nulls_by_coverage.items()
    ]
    return pl.concat(coverage_tables)
