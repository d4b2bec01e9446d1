"""The p-value calibration check: observed against expected false positives in data drawn from the null."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from bychance.errors import format_count

TOLERANCE_FACTOR = 2.0
MAX_CHECKED_LEVEL = 0.2
_BAND_TAIL_PROBABILITY = 0.001
_MIN_TABULATED_EXPECTED_COUNT = 0.1
_MIN_INFORMATIVE_EXPECTED_COUNT = 5
"""With fewer expected false positives, only a gross excess is detectable."""
_LEVEL_GRID = np.array([mantissa * 10.0**exponent for exponent in range(-12, 0) for mantissa in (1, 2, 5)])
_LEVEL_ROUNDING_MARGIN = 0.001

Verdict = Literal["holds", "fails", "too little data"]


def _compute_poisson_quantile(mean: float, probability: float) -> int:
    """Return the smallest k with P(X ≤ k) ≥ `probability`, for X ~ Poisson(`mean`).

    SciPy provides this, but importing it would add 10% to a short run.
    """
    count_limit = mean + 10 * mean**0.5 + 30
    successive_mass_ratios = mean / np.arange(1, count_limit)
    log_masses = np.append(0, np.log(successive_mass_ratios)).cumsum() - mean
    return int(np.searchsorted(np.exp(log_masses).cumsum(), probability))


@dataclass(frozen=True, eq=False)
class CalibrationCheck:
    """The result of testing whether p-values computed on null data are uniform or conservative."""

    verdict: Verdict
    test_count: int
    null_description: str
    """A noun phrase that describes the null data."""
    tested_range: tuple[float, float] | None
    """The lowest and highest levels at which enough false positives are expected; None if there are under two."""
    min_pvalue: float
    """The smallest p-value in the null data."""
    table: pl.DataFrame = field(repr=False)
    """For each `level`: the `expected` and `observed` false positives, and the acceptance band from `low` to `high`."""

    @classmethod
    def from_pvalues(
        cls,
        pvalues: ArrayLike,
        test_count: int,
        null_description: str,
        max_level: float = MAX_CHECKED_LEVEL,
        min_level: float = 0,
    ) -> Self:
        """Check calibration at significance levels from `min_level` to `max_level`.

        `pvalues` must include all of the `test_count` null p-values that are at most `max_level`. The acceptance band
        allows a factor of `TOLERANCE_FACTOR` plus Poisson noise. Only an excess fails: a deficit is conservative.
        """
        sorted_pvalues = np.sort(np.asarray(pvalues, float))
        lowest_level = min_level * (1 - _LEVEL_ROUNDING_MARGIN)
        highest_level = max_level * (1 + _LEVEL_ROUNDING_MARGIN)
        levels = _LEVEL_GRID[(lowest_level <= _LEVEL_GRID) & (highest_level >= _LEVEL_GRID)]
        levels = levels[levels * test_count >= _MIN_TABULATED_EXPECTED_COUNT]
        expected_counts = test_count * levels
        observed_counts = np.searchsorted(sorted_pvalues, levels, "right")
        upper_limits = np.array(
            [
                _compute_poisson_quantile(TOLERANCE_FACTOR * mean, 1 - _BAND_TAIL_PROBABILITY)
                for mean in expected_counts
            ],
            np.int64,
        )
        lower_limits = np.array(
            [_compute_poisson_quantile(mean / TOLERANCE_FACTOR, _BAND_TAIL_PROBABILITY) for mean in expected_counts],
            np.int64,
        )
        table = pl.DataFrame(
            {
                "level": levels,
                "expected": expected_counts,
                "observed": observed_counts,
                "low": lower_limits,
                "high": upper_limits,
            }
        )
        informative_levels = levels[expected_counts >= _MIN_INFORMATIVE_EXPECTED_COUNT]
        tested_range = None
        if len(informative_levels) > 1:
            tested_range = (float(informative_levels[0]), float(informative_levels[-1]))
        min_pvalue = float(sorted_pvalues[0]) if len(sorted_pvalues) else 1.0
        verdict: Verdict
        if (observed_counts > upper_limits).any():
            verdict = "fails"
        elif tested_range:
            verdict = "holds"
        else:
            verdict = "too little data"
        return cls(verdict, test_count, null_description, tested_range, min_pvalue, table)

    def __str__(self) -> str:
        """Describe the verdict, the range of levels that it covers, and the counts at one representative level."""
        if self.verdict == "fails":
            failed_rows = self.table.filter(pl.col("observed") > pl.col("high"))
            failed_levels = failed_rows["level"]
            return (
                f"The check fails for p from {failed_levels[0]:g} to {failed_levels[-1]:g}. "
                f"{self._format_counts(failed_rows.row(-1, named=True))}. "
                f"Doubt any finding whose p is not far below {self.min_pvalue:.1g}, the smallest in the null data."
            )
        if self.tested_range is None:
            return (
                "There is too little data to check any range of p-values. "
                f"The null data were {self.null_description} ({format_count(self.test_count, 'test')})."
            )
        lowest_level, highest_level = self.tested_range
        row = self.table.filter(pl.col("expected") >= _MIN_INFORMATIVE_EXPECTED_COUNT).row(0, named=True)
        return (
            f"The check holds for p from {lowest_level:g} to {highest_level:g}. {self._format_counts(row)}. "
            f"A p-value below {row['level']:g} comes from the same calculation, but is beyond this check."
        )

    def _format_counts(self, row: dict[str, Any]) -> str:
        """Format the observed and expected false positives in one `row` of `table` as a sentence without its stop."""
        decimal_places = 0 if row["expected"] >= 100 else 1
        return (
            f"The null data were {self.null_description}: {format_count(self.test_count, 'test')} gave "
            f"{format_count(row['observed'], 'false finding')} at p ≤ {row['level']:g}, "
            f"where chance should give {row['expected']:,.{decimal_places}f}"
        )
