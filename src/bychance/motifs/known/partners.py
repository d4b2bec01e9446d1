"""Discover partner motifs that are too rare to be detected except at a fixed gap from the primary motif."""

import math
from collections.abc import Iterator

import numpy as np

from bychance.arrays import Int64Array
from bychance.inference.options import ALPHA
from bychance.motifs.known.flanks import Flanks, trim_to_core
from bychance.motifs.known.spacing import find_spacings_for_primary
from bychance.motifs.model import count_column_bases
from bychance.sequences.dna_block import UNKNOWN_BASE, DnaBlock, compute_base_frequencies
from bychance.sequences.motif import (
    KnownMotif,
    MotifMatrix,
    compute_information_content,
    format_consensus,
    reverse_complement_matrix,
)

_KMER_LENGTH = 6
_KMER_COUNT = 4**_KMER_LENGTH
_MAX_CANDIDATES = 20
_MAX_EXTENSION = 6
_EXTENSION_PSEUDOCOUNT = 0.25
_MIN_EXTENSION_BITS = 0.2
_SAMPLING_NOISE_BITS = 8
"""A column can extend a k-mer if it has `_MIN_EXTENSION_BITS + _SAMPLING_NOISE_BITS / site_count` bits."""


def _find_candidate_kmers(flanks: Flanks, max_gap: int) -> Iterator[tuple[Int64Array, int]]:
    """Yield `(flank_indices, gap)` for the k-mers that are most over-represented at one side and gap, best first.

    `flank_indices` selects the flanks that have the k-mer there. Candidates are ranked by the Poisson log-likelihood
    ratio of their count against the k-mer's mean rate over all sides and gaps.
    """
    codes = flanks.codes[:, flanks.flank_start : flanks.flank_start + max_gap + _KMER_LENGTH]
    windows = np.lib.stride_tricks.sliding_window_view(codes, _KMER_LENGTH, axis=1)
    kmer_ids = sum(windows[:, :, i].astype(np.int32) << 2 * i for i in range(_KMER_LENGTH))
    # Windows with an unknown base go in an extra bin, which is discarded.
    kmer_ids = np.where(windows.max(axis=2) < UNKNOWN_BASE, kmer_ids, _KMER_COUNT)
    counts_by_side = []
    for side in (0, 1):
        ids_by_gap = kmer_ids[flanks.sides == side].T
        counts_by_side.append([np.bincount(ids, minlength=_KMER_COUNT + 1)[:-1] for ids in ids_by_gap])
    counts = np.array(counts_by_side)

    window_counts = counts.sum(axis=2, keepdims=True)
    expected = (counts.sum(axis=(0, 1)) + 1) * (window_counts + 1) / (window_counts.sum() + 1)
    log_likelihood_ratios = counts * np.log(counts.clip(1) / expected) - counts + expected
    excess_scores = np.where(counts > expected, log_likelihood_ratios, 0)
    for flat_index in np.argsort(-excess_scores.ravel(), kind="stable")[:_MAX_CANDIDATES]:
        best_side, gap, kmer_id = np.unravel_index(flat_index, counts.shape)
        flank_indices = np.flatnonzero((flanks.sides == best_side) & (kmer_ids[:, gap] == kmer_id))
        if len(flank_indices):
            yield flank_indices, int(gap)


def _build_partner_matrix(flanks: Flanks, flank_indices: Int64Array, gap: int, max_extension: int) -> MotifMatrix:
    """Return the base frequencies of the k-mer at `gap` in the selected flanks, along the primary motif's strand.

    The k-mer is extended by up to `max_extension` columns on each side, as far as the outermost informative one.
    """
    inner_extension = min(max_extension, gap)
    kmer_start = flanks.flank_start + gap
    codes = flanks.codes[flank_indices, kmer_start - inner_extension : kmer_start + _KMER_LENGTH + max_extension]
    pseudocount = _EXTENSION_PSEUDOCOUNT if max_extension else 0.0
    counts = count_column_bases(codes, np.ones(len(flank_indices))) + pseudocount
    matrix = counts / counts.sum(axis=1, keepdims=True)

    min_bits = _MIN_EXTENSION_BITS + _SAMPLING_NOISE_BITS / counts.sum(axis=1)
    is_informative = compute_information_content(matrix) >= min_bits
    is_informative[inner_extension : inner_extension + _KMER_LENGTH] = True
    informative_columns = np.flatnonzero(is_informative)
    matrix = matrix[informative_columns[0] : informative_columns[-1] + 1]
    is_upstream = flanks.sides[flank_indices[0]]
    return reverse_complement_matrix(matrix) if is_upstream else matrix


def discover_partners(
    sequences: DnaBlock, primary: KnownMotif, strand_count: int, max_gap: int, seed: int, first_id_number: int = 1
) -> dict[KnownMotif, float]:
    """Discover motifs at a fixed gap from `primary`, and map each to a lower bound on its log p-value.

    A partner's matrix is fitted to its own sites, so the bound is the p-value of its seed k-mer, Bonferroni-corrected
    for all k-mers. The ids are `partner1`, `partner2` and so on, counting from `first_id_number`.
    """
    background = compute_base_frequencies(sequences.count_bases() + 1, 2)
    flank_length = max_gap + _KMER_LENGTH + _MAX_EXTENSION
    primary_core = trim_to_core(primary.matrix)
    flanks = Flanks.from_best_sites(sequences, primary_core, background, strand_count, flank_length, seed)
    candidates = {}
    for flank_indices, gap in _find_candidate_kmers(flanks, max_gap):
        kmer_matrix = _build_partner_matrix(flanks, flank_indices, gap, max_extension=0)
        candidates[KnownMotif("kmer", "", kmer_matrix, len(flank_indices))] = (flank_indices, gap)
    if not candidates:
        return {}

    min_log_pvalues: dict[KnownMotif, float] = {}
    for spacing in find_spacings_for_primary(sequences, primary, list(candidates), strand_count, max_gap, seed):
        log_pvalue = spacing.log_pvalue + _KMER_LENGTH * math.log(4)
        if log_pvalue <= math.log(ALPHA) and not spacing.echo_of and spacing.secondary in candidates:
            flank_indices, gap = candidates.pop(spacing.secondary)
            matrix = _build_partner_matrix(flanks, flank_indices, gap, _MAX_EXTENSION)
            partner_id = f"partner{first_id_number + len(min_log_pvalues)}"
            partner = KnownMotif(partner_id, format_consensus(matrix), matrix, len(flank_indices))
            min_log_pvalues[partner] = log_pvalue
    return min_log_pvalues
