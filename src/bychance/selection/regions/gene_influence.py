"""The genes that contribute most to the ratio of dN/dS ON target to dN/dS OFF target."""

import numpy as np
import polars as pl

from bychance.arrays import Int64Array
from bychance.selection.reference.substitution_classes import EFFECT_COUNT, SYNONYMOUS
from bychance.selection.regions.equivalent_sites import OnTargetTrials
from bychance.sequences.transcripts import Transcripts

_MAX_GENES = 10
_MIN_VARIANCE = 1e-9


def find_influential_genes(
    trials: OnTargetTrials, transcript_indices: Int64Array, transcripts: Transcripts
) -> pl.DataFrame:
    """Return up to `_MAX_GENES` genes whose ON-target mutation counts deviate most from expectation, largest first.

    `transcript_indices` has the transcript of each mutation in `trials`. The `Pull` column is a gene's first-order
    contribution to the log ON/OFF ratio, so its sum over all genes approximates that log ratio. The other columns
    are the observed and expected nonsynonymous (`na`) and synonymous (`ns`) counts ON target.
    """
    transcript_count = len(transcripts)
    excess, variance = trials.compute_score_components(transcript_indices, transcript_count)
    is_synonymous_effect = np.arange(EFFECT_COUNT) == SYNONYMOUS
    contributions = np.zeros(transcript_count)
    count_columns: dict[str, np.ndarray] = {}
    for suffix, effect_mask, sign in (("na", ~is_synonymous_effect, 1), ("ns", is_synonymous_effect, -1)):
        mutation_mask = effect_mask[trials.effects] & trials.is_on
        observed_counts = np.bincount(transcript_indices[mutation_mask], minlength=transcript_count)
        transcript_excess = excess[effect_mask].sum(axis=0)
        total_variance = max(variance[effect_mask].sum(), _MIN_VARIANCE)
        contributions += sign * transcript_excess / total_variance
        count_columns[f"ON_{suffix}"] = observed_counts
        count_columns[f"Expected_ON_{suffix}"] = (observed_counts - transcript_excess).clip(0)
    genes = pl.DataFrame(
        {"Gene": transcripts.gene_names, "Transcript": transcripts.table["id"], "Pull": contributions, **count_columns}
    )
    contributing_genes = genes.filter(contributions != 0)
    return contributing_genes.sort(-pl.col("Pull").abs(), "Transcript").head(_MAX_GENES)
