"""Warnings and summary text about controls, verdicts and the calibration check, shared by the motif commands."""

import numpy as np
import polars as pl

from bychance.errors import warn
from bychance.inference.calibration import CalibrationCheck
from bychance.motifs.contrast import MIN_OVERLAP
from bychance.motifs.controls import Controls, RealControls
from bychance.sequences.dna_block import DnaBlock

CONTROL_DESCRIPTIONS = {
    "shuffles": "shuffles",
    "genome": "GC-matched windows of the genome",
    "given": "the matched controls",
    "promoters": "other genes' promoters",
}
NO_OVERLAP_MESSAGE = (
    "Nothing is claimed: the two sets hardly overlap in GC content, or in their share of unknown bases, so any "
    "motif would differ between them. Give controls that are more like the sequences, or --genome alone."
)
_LOW_OVERLAP_THRESHOLD = 0.5
_SHORT_CONTROL_LENGTH_RATIO = 0.7


def warn_on_poor_matching(cases: DnaBlock, controls: Controls, overlap: float) -> None:
    """Warn if `controls` are much shorter than `cases`, or if `overlap`, the fraction matched by GC content, is low."""
    if overlap < MIN_OVERLAP:
        warn(NO_OVERLAP_MESSAGE)
        return
    if not isinstance(controls, RealControls):
        return
    if overlap < _LOW_OVERLAP_THRESHOLD:
        warn(f"only {overlap:.0%} of the smaller set has a GC-matched sequence in the other; the test uses only those")
    control_length = np.median(controls.bases.lengths)
    case_length = np.median(cases.lengths)
    if control_length < _SHORT_CONTROL_LENGTH_RATIO * case_length:
        warn(
            f"the controls are shorter than the sequences (median length {control_length:.0f} against "
            f"{case_length:.0f}), so only about the central {control_length:.0f} bases of each sequence are tested"
        )


def format_check_summary(check: CalibrationCheck, finding_count: int) -> str:
    """Return the verdict of `check`, or, if it fails but there are findings, a note that they exceed the decoys.

    Real DNA often fails the check overall, which does not invalidate a motif more significant than every decoy.
    """
    if check.verdict != "fails" or not finding_count:
        return check.verdict
    subject = "motif stands" if finding_count == 1 else "motifs stand"
    return f"{finding_count:,} {subject} beyond anything in the null data"


def format_verdict_counts(table: pl.DataFrame, descriptions: dict[str, str]) -> str:
    """Return `description (row count)`, comma-separated, for each verdict in `descriptions` that occurs in `table`."""
    row_counts = {description: len(table.filter(verdict=verdict)) for verdict, description in descriptions.items()}
    return ", ".join(f"{description} ({count:,})" for description, count in row_counts.items() if count)
