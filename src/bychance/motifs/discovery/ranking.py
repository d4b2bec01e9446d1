"""Ranking the discovered motifs, and removing redundant ones."""

import math
from typing import get_args

import numpy as np

from bychance.arrays import Int64Array
from bychance.motifs.contrast import Contrast
from bychance.motifs.discovery.results import STRONG_MOTIF_EVALUE, Discovery, Verdict
from bychance.motifs.sites import find_sites
from bychance.sequences.motif import (
    MIN_INFORMATIVE_BITS,
    SAME_MOTIF_SIMILARITY,
    MotifMatrix,
    compute_information_content,
    compute_similarity,
)

_TOP_TIER = -1
_MAX_SHARED_CORE_FRACTION = 0.45


def rank_discoveries(discoveries: list[Discovery], contrast: Contrast) -> list[Discovery]:
    """Sort `discoveries` by verdict, then by E-value and evidence.

    Findings below `STRONG_MOTIF_EVALUE` whose log E-value is at least half the best one's come first, by decreasing
    AUROC in `contrast`. Among motifs that are not significant, repeats come last.
    """
    best_log_evalue = min((motif.log_evalue for motif in discoveries if motif.verdict == "finding"), default=0.0)
    top_tier_log_evalue = min(best_log_evalue / 2, math.log(STRONG_MOTIF_EVALUE))

    def compute_sort_key(motif: Discovery) -> tuple[int, float, float]:
        """Return the motif's tier and two keys for ordering within the tier, all ascending."""
        tier = get_args(Verdict).index(motif.verdict)
        if motif.verdict == "chance":
            return tier, bool(motif.repeat), -motif.fit.evidence
        if motif.verdict == "finding" and motif.log_evalue <= top_tier_log_evalue:
            curve = contrast.compute_roc(motif.matrix)
            if curve:
                return _TOP_TIER, -curve.auc, 0
        return tier, motif.log_evalue, -motif.fit.evidence

    return sorted(discoveries, key=compute_sort_key)


def select_nonredundant_motifs(ranked_motifs: list[Discovery], contrast: Contrast, max_count: int) -> list[Discovery]:
    """Return the first `max_count` of `ranked_motifs` that are not redundant with one already selected.

    A motif is redundant if its matrix is near-identical, or if over `_MAX_SHARED_CORE_FRACTION` of the core bases of
    its sites are shared. A motif with no informative column is selected only in first place.
    """
    selected_motifs: list[Discovery] = []
    both_strands = contrast.strand_count == 2
    is_claimed = np.zeros(len(contrast.cases.codes), np.bool_)
    for motif in ranked_motifs:
        if len(selected_motifs) == max_count:
            break
        if selected_motifs and compute_information_content(motif.matrix).max() < MIN_INFORMATIVE_BITS:
            continue
        similarities = (compute_similarity(motif.matrix, other.matrix, both_strands) for other in selected_motifs)
        if any(similarity > SAME_MOTIF_SIMILARITY for similarity in similarities):
            continue
        core_offsets = _locate_core_bases(motif.matrix, contrast)
        if is_claimed[core_offsets].sum() <= _MAX_SHARED_CORE_FRACTION * core_offsets.size:
            is_claimed[core_offsets] = True
            selected_motifs.append(motif)
    return selected_motifs


def _locate_core_bases(matrix: MotifMatrix, contrast: Contrast) -> Int64Array:
    """Return the offsets in `contrast.cases.codes` of the core columns of each site, with shape (sites, core columns).

    A core column has at least a third of the information content of the most informative one.
    """
    cases = contrast.cases
    threshold = contrast.select_threshold(contrast.score_best_sites(matrix))
    sites = find_sites(cases, matrix, threshold, contrast.strand_count)
    bits = compute_information_content(matrix)
    core_columns = np.flatnonzero(bits >= bits.max() / 3)
    site_offsets = cases.offsets[sites.sequence_index] + sites.start
    oriented_columns = np.where(sites.is_minus[:, None], len(matrix) - 1 - core_columns, core_columns)
    return site_offsets[:, None] + oriented_columns
