"""The inputs that an ON-against-OFF analysis used, its calibration checks and its warnings."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from bychance.arrays import Float64Array
from bychance.selection.calls.filter_status import format_filter_status_warnings, merge_call_annotations
from bychance.selection.reference.region_matching import RegionMatcher
from bychance.selection.regions.calibration import CalibrationChecks
from bychance.selection.regions.preprocessing import PreprocessedCalls, compute_mutation_spectrum


@dataclass(frozen=True)
class Diagnostics:
    """What `dnds run` and `dnds cohort` report in addition to their estimates."""

    calls: pl.DataFrame
    """Every input call, with its filter status in `fate`."""
    spectrum: Float64Array
    """The number of counted coding mutations in each of the 192 substitution classes."""
    excluded_patients: list[str]
    """The patients whose synonymous calls appear to have been removed."""
    capture_note: str
    """A sentence that states which bases were assumed to have been sequenced."""
    influential_genes: pl.DataFrame
    """The genes that contribute most to the ON/OFF ratio."""
    checks: CalibrationChecks
    warnings: list[str]

    @classmethod
    def from_analysis(
        cls,
        preprocessed: PreprocessedCalls,
        matcher: RegionMatcher,
        labelled_calls: pl.DataFrame,
        influential_genes: pl.DataFrame,
        checks: CalibrationChecks,
        analysis_warnings: list[str],
    ) -> Self:
        """Collect the diagnostics of an analysis, with the warnings of all its steps in order.

        `labelled_calls` are `preprocessed.candidate_calls` with their `region` column (ON or OFF).
        """
        all_calls = merge_call_annotations(labelled_calls, preprocessed.all_calls, "region")
        warnings = [
            *matcher.format_warnings(),
            *preprocessed.format_warnings(),
            *format_filter_status_warnings(all_calls),
            *analysis_warnings,
        ]
        return cls(
            calls=all_calls,
            spectrum=compute_mutation_spectrum(labelled_calls, preprocessed.coding_sites),
            excluded_patients=preprocessed.excluded_patients,
            capture_note=preprocessed.capture_note,
            influential_genes=influential_genes,
            checks=checks,
            warnings=warnings,
        )
