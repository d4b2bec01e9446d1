"""The entries of NAME.statistics.json that describe a run: its inputs, exclusions, warnings and options."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import polars as pl

from bychance.errors import get_collected_warnings, warn
from bychance.selection.reference.region_matching import RegionMatcher
from bychance.selection.regions.diagnostics import Diagnostics
from bychance.sequences.transcripts import Transcripts
from bychance.version import __version__


def build_common_statistics(calls: pl.DataFrame, reference: Transcripts, options: object) -> dict[str, Any]:
    """Return the statistics that every dN/dS command writes: call counts by filter status, warnings and settings.

    `options` is an options dataclass. Its thread count is omitted, since it does not affect the results.
    """
    status_counts = calls["fate"].value_counts().cast({"fate": pl.String})
    status_counts = status_counts.sort("count", "fate", descending=[True, False])
    option_values = asdict(options)  # type: ignore[call-overload]
    return {
        "mutations": dict(status_counts.iter_rows()),
        "warnings": get_collected_warnings(),
        "reference": reference.label,
        "options": {name: value for name, value in option_values.items() if name != "threads"},
        "version": __version__,
    }


def build_region_statistics(
    diagnostics: Diagnostics, matcher: RegionMatcher, options: object, input_warnings: Sequence[str] = ()
) -> dict[str, Any]:
    """Return the common statistics and those of an ON-against-OFF analysis: its transcripts, exclusions and checks.

    This also logs `input_warnings`, then the warnings of `diagnostics`, so that the statistics include them.
    """
    for warning in (*input_warnings, *diagnostics.warnings):
        warn(warning)
    return build_common_statistics(diagnostics.calls, matcher.reference, options) | {
        "transcripts": {
            "analysed": len(matcher.get_analysed_indices()),
            "drivers_left_out": matcher.excluded_driver_count,
            "on_driver_list": int(matcher.reference.table["driver"].sum()),
            "not_in_reference": len(matcher.unknown_names),
        },
        "patients_set_aside": diagnostics.excluded_patients,
        "sequenced": diagnostics.capture_note,
        "weightiest_genes": diagnostics.influential_genes.to_dicts(),
        "widening": diagnostics.checks.inflation_factor,
    }
