"""Post-processing of a fitted motif: trimming uninformative flanks, and reconciling the matrix with its sites."""

import numpy as np

from bychance.arrays import Float64Array
from bychance.motifs.model import count_column_bases, extract_site_codes
from bychance.motifs.options import MIN_MOTIF_WIDTH
from bychance.motifs.site_fdr import SiteList, SiteNull
from bychance.motifs.sites import NO_SITES
from bychance.sequences.motif import MIN_INFORMATIVE_BITS, MotifMatrix, compute_information_content, format_consensus

_SPACER_COST_BITS = 0.04
_MAX_SITE_DEVIATION = 0.095
"""The maximum difference between a matrix probability and the corresponding base frequency in the listed sites."""
_TARGET_SITE_DEVIATION = 0.08
_MAX_RECONCILIATION_ROUNDS = 20
_CONSENSUS_BISECTION_STEPS = 4
_MIN_LISTED_SITE_COUNT = 5
_MIN_LISTED_FRACTION = 0.1
_REPRESENTATIVE_LISTED_FRACTION = 0.5
_MAX_MATRIX_DRIFT = 0.35
"""A larger change in any probability makes the matrix a different motif."""


def find_best_column_range(column_scores: Float64Array, max_width: int) -> slice:
    """Return the range of `MIN_MOTIF_WIDTH` to `max_width` consecutive columns that maximises the score sum.

    If there are fewer than `MIN_MOTIF_WIDTH` columns, return all of them.
    """
    prefix_sums = np.append(0, np.cumsum(column_scores))
    boundaries = np.arange(len(prefix_sums))
    # Both matrices are indexed by (start, end).
    widths = boundaries - boundaries[:, None]
    is_allowed = (widths >= min(MIN_MOTIF_WIDTH, len(column_scores))) & (widths <= max_width)
    range_scores = np.where(is_allowed, prefix_sums - prefix_sums[:, None], -np.inf)
    start, end = np.unravel_index(range_scores.argmax(), range_scores.shape)
    return slice(start, end)


def trim_uninformative_flanks(matrix: MotifMatrix, local_frequencies: Float64Array | None = None) -> MotifMatrix:
    """Remove the uninformative flanks of `matrix`, and weak columns that lie beyond a long spacer.

    If `local_frequencies`, the base frequencies around the sites, are specified, a column that only reproduces them
    is uninformative too.
    """
    bits = compute_information_content(matrix)
    if local_frequencies is not None:
        relative_entropies = bits - matrix @ np.log2(4 * local_frequencies)
        bits = np.minimum(bits, relative_entropies)
    column_scores = np.maximum(bits - MIN_INFORMATIVE_BITS, -_SPACER_COST_BITS)
    return matrix[find_best_column_range(column_scores, len(matrix))]


def limit_deviation(matrix: MotifMatrix, reference: MotifMatrix, max_deviation: float) -> MotifMatrix:
    """Shrink each column of `matrix` linearly towards `reference`, until no entry differs by over `max_deviation`."""
    deviations = matrix - reference
    largest_deviations = np.abs(deviations).max(axis=1, keepdims=True)
    return reference + deviations * max_deviation / np.maximum(largest_deviations, max_deviation)


def preserve_consensus(refined_matrix: MotifMatrix, fitted_matrix: MotifMatrix) -> MotifMatrix:
    """Move the columns of `refined_matrix` whose consensus base has changed back towards `fitted_matrix`.

    Discriminative refinement can favour a rarer base over the most frequent one, but the matrix must still describe
    its sites. A changed column is moved halfway back at each step, and reset if that never restores its consensus.
    A change from one ambiguity code to another is allowed.
    """
    fitted_consensus = format_consensus(fitted_matrix)
    matrix = refined_matrix
    for _ in range(_CONSENSUS_BISECTION_STEPS):
        symbol_pairs = zip(fitted_consensus, format_consensus(matrix), strict=True)
        is_changed = np.array([[new != old and (old in "ACGT" or new in "ACGT")] for old, new in symbol_pairs])
        restored_matrix = np.where(is_changed, fitted_matrix, matrix)
        matrix = np.where(is_changed, (matrix + fitted_matrix) / 2, matrix)
    return restored_matrix


def reconcile_matrix_with_sites(
    matrix: MotifMatrix, sequence_fraction: float, site_null: SiteNull, max_fdr: float
) -> tuple[MotifMatrix, SiteList]:
    """Alternate between listing sites at `max_fdr` and moving `matrix` towards their base frequencies, to convergence.

    `sequence_fraction` is the estimated fraction of sequences with a true site. If the listed sites are a minority of
    those and describe a different motif, return the original matrix and an empty list.
    """
    bases = site_null.shuffle_contrast.cases
    initial_matrix = matrix
    min_site_count = max(_MIN_LISTED_SITE_COUNT, _MIN_LISTED_FRACTION * sequence_fraction * bases.sequence_count)
    for round_index in range(_MAX_RECONCILIATION_ROUNDS):
        site_list = site_null.select_sites(matrix, max_fdr, min_site_count)
        sites = site_list.sites
        site_count = len(sites.start)
        if not site_count:
            break
        site_offsets = bases.offsets[sites.sequence_index] + sites.start
        site_codes = extract_site_codes(bases, sites.sequence_index, site_offsets, sites.is_minus, len(matrix), 0)
        site_frequencies = count_column_bases(site_codes, np.ones(site_count)) / site_count
        has_converged = np.abs(site_frequencies - matrix).max() <= _MAX_SITE_DEVIATION
        if has_converged or round_index + 1 == _MAX_RECONCILIATION_ROUNDS:
            break
        max_deviation = _TARGET_SITE_DEVIATION * (1 - round_index / _MAX_RECONCILIATION_ROUNDS)
        matrix = trim_uninformative_flanks(limit_deviation(matrix, site_frequencies, max_deviation))

    representative_site_count = _REPRESENTATIVE_LISTED_FRACTION * sequence_fraction * bases.sequence_count
    has_drifted = len(matrix) != len(initial_matrix) or np.abs(matrix - initial_matrix).max() > _MAX_MATRIX_DRIFT
    if site_count < representative_site_count and has_drifted:
        min_achievable_fdr = site_null.select_sites(initial_matrix, 0, representative_site_count).fdr
        return initial_matrix, SiteList(NO_SITES, np.inf, max(min_achievable_fdr, max_fdr))
    return matrix, site_list
