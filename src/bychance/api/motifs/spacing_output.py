"""Format spacings as a table, as summary lines and as a report section, for `motifs spacing` and `motifs find`."""

import math
from collections.abc import Sequence

import polars as pl

from bychance.errors import format_count
from bychance.motifs.known.flanks import ORIENTATIONS
from bychance.motifs.known.spacing import Spacing
from bychance.sequences.motif import KnownMotif
lazy from bychance.report.page import Section
lazy from bychance.report.spacing import SpacingPlotData, build_spacing_figures, build_spacing_report_table

_MAX_SUMMARY_SPACINGS = 5
_SPACING_SCHEMA = {
    "primary": pl.String, "secondary": pl.String, "gap": pl.Int64, "orientation": pl.String, "pvalue": pl.Float64,
    "qvalue": pl.Float64, "verdict": pl.String, "echo_of": pl.String, "primary_name": pl.String,
    "secondary_name": pl.String, "sequences": pl.Int64, "expected": pl.Float64, "primary_sites": pl.Int64,
    "log10pvalue": pl.Float64,
}  # fmt: skip


def build_spacing_table(spacings: Sequence[Spacing]) -> pl.DataFrame:
    """Return the table of spacing.tsv, with one row for each of `spacings`."""
    rows = [
        (
            spacing.primary.id,
            spacing.secondary.id,
            spacing.gap,
            ORIENTATIONS[spacing.orientation],
            math.exp(spacing.log_pvalue),
            math.exp(spacing.log_qvalue),
            spacing.verdict,
            spacing.echo_of if spacing.verdict == "echo" else None,
            spacing.primary.name,
            spacing.secondary.name,
            spacing.sequences,
            spacing.expected,
            spacing.primary_sites,
            spacing.log_pvalue / math.log(10),
        )
        for spacing in spacings
    ]
    return pl.DataFrame(rows, _SPACING_SCHEMA, orient="row")


def _format_motif_label(motif: KnownMotif) -> str:
    return f"{motif.id} {motif.name}".strip()


def select_significant_spacings(spacings: Sequence[Spacing]) -> list[Spacing]:
    """Return the spacings with the verdict `finding`: significant, and not redundant with a stronger spacing."""
    return [spacing for spacing in spacings if spacing.verdict == "finding"]


def format_spacing_lines(spacings: Sequence[Spacing]) -> list[str]:
    """Return one indented summary line for each of the first `_MAX_SUMMARY_SPACINGS` significant `spacings`."""
    lines = []
    for spacing in select_significant_spacings(spacings)[:_MAX_SUMMARY_SPACINGS]:
        side, strand = ORIENTATIONS[spacing.orientation].split()
        primary_label = _format_motif_label(spacing.primary)
        secondary_label = _format_motif_label(spacing.secondary)
        lines.append(
            f"  {secondary_label} lies {side} of {primary_label}, on the {strand} strand, with a gap of {spacing.gap}: "
            f"in {format_count(spacing.sequences, 'sequence')}, where {spacing.expected:.1f} were expected"
        )
    return lines


def build_spacing_section(spacings: Sequence[Spacing], letters: str) -> Section:
    """Build the report section with a table of all `spacings` and figures of the significant ones.

    `letters` has the symbols for the logos: "ACGT" or "ACGU".
    """
    plotted_pairs = []
    for spacing in select_significant_spacings(spacings):
        if spacing.joint is None:
            continue
        side, strand = ORIENTATIONS[spacing.orientation].split()
        plot_data = SpacingPlotData(
            primary_label=_format_motif_label(spacing.primary),
            secondary_label=_format_motif_label(spacing.secondary),
            gap=spacing.gap,
            side=side,
            strand=strand,
            histogram=dict(zip(ORIENTATIONS, spacing.histogram, strict=True)),
            joint_matrix=spacing.joint,
        )
        plotted_pairs.append(plot_data)
    figures = build_spacing_figures(plotted_pairs, letters)
    table = build_spacing_report_table(build_spacing_table(spacings))
    return Section("Spacings", figures=figures, table=table)
