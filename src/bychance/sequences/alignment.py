"""Multiple sequence alignments, restricted to the match columns of one sequence or profile."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bychance.arrays import Float64Array, Int64Array, concatenate_ranges
from bychance.sequences.alphabet import PROTEIN, CodeArray
from bychance.sequences.sequence_set import get_sequence_name

GAP_CODE = 254
"""The code of a gap in `MultipleAlignment.rows`."""
_UNMATCHABLE_CODE = GAP_CODE - 1
"""A code that equals neither a residue nor a gap."""
_MIN_POSITIVE = 1e-300
"""Lower bound on divisors and on arguments of the logarithm."""
_ENTROPY_WINDOW_RADIUS = 10
_MIN_EXCESS_IDENTITY = 0.05
_MIN_IDENTITY_Z_SCORE = 4


@dataclass(frozen=True, eq=False)
class MultipleAlignment:
    """Aligned sequences without insert columns."""

    title: str
    consensus: CodeArray
    """The first sequence if it has no gaps; otherwise the most frequent residue of each column."""
    names: list[str]
    rows: CodeArray
    """Residue codes and `GAP_CODE`, of shape (sequences, columns)."""

    @classmethod
    def from_sequence(cls, title: str, codes: CodeArray) -> Self:
        """Create an alignment whose only row is the sequence `codes`."""
        return cls(title, codes, [get_sequence_name(title)], codes[None])


def _compute_count_indices(rows: CodeArray, alphabet_size: int) -> Int64Array:
    """Return each entry's index in a flattened count table of shape (columns, `alphabet_size` + 1).

    The last bin of each column collects gaps and non-standard residues.
    """
    column_offsets = np.arange(rows.shape[1]) * (alphabet_size + 1)
    return column_offsets + np.minimum(rows, alphabet_size)


def compute_sequence_weights(rows: CodeArray, alphabet_size: int) -> Float64Array:
    """Return the position-based weight of each alignment row (Henikoff and Henikoff 1994), normalized to sum to 1.

    Weights are averaged over a row's standard residues (codes below `alphabet_size`), so that a fragment weighs as
    much as a full-length sequence.
    """
    is_standard = rows < alphabet_size
    bin_count = alphabet_size + 1
    count_indices = _compute_count_indices(rows, alphabet_size)
    counts = np.bincount(count_indices.ravel(), minlength=rows.shape[1] * bin_count)
    distinct_counts = np.count_nonzero(counts.reshape(-1, bin_count)[:, :alphabet_size], axis=1)
    residue_weights = is_standard / np.maximum(counts[count_indices] * distinct_counts, 1)
    weights = residue_weights.sum(axis=1) / np.maximum(is_standard.sum(axis=1), 1)
    return weights / max(weights.sum(), _MIN_POSITIVE)


def compute_column_frequencies(rows: CodeArray, alphabet_size: int) -> tuple[Float64Array, Float64Array]:
    """Return the weighted residue frequencies of the alignment `rows`, and each column's local diversity.

    The frequencies have shape (columns, `alphabet_size`). Diversity is the exponential of the mean entropy of the
    columns within `_ENTROPY_WINDOW_RADIUS`; it is 1 for a single sequence.
    """
    column_count = rows.shape[1]
    if len(rows) == 1:
        one_hot = rows[0, :, None] == np.arange(alphabet_size, dtype=np.uint8)
        return one_hot.astype(float), np.ones(column_count)

    bin_count = alphabet_size + 1
    count_indices = _compute_count_indices(rows, alphabet_size)
    weights = np.repeat(compute_sequence_weights(rows, alphabet_size), column_count)
    flat_counts = np.bincount(count_indices.ravel(), weights, column_count * bin_count)
    weighted_counts = flat_counts.reshape(-1, bin_count)[:, :alphabet_size]
    frequencies = weighted_counts / np.maximum(weighted_counts.sum(axis=1, keepdims=True), _MIN_POSITIVE)

    entropies = -(frequencies * np.log(np.maximum(frequencies, _MIN_POSITIVE))).sum(axis=1)
    window = np.ones(2 * _ENTROPY_WINDOW_RADIUS + 1)
    unpadded = slice(_ENTROPY_WINDOW_RADIUS, -_ENTROPY_WINDOW_RADIUS)
    window_sums = np.convolve(entropies, window)[unpadded]
    window_sizes = np.convolve(np.ones(column_count), window)[unpadded]
    return frequencies, np.exp(window_sums / window_sizes)


def project_onto_query(
    aligned_queries: Sequence[str], aligned_targets: Sequence[str], query_starts: Int64Array, query_length: int
) -> CodeArray:
    """Convert pairwise protein alignments to rows of `query_length` columns, dropping the targets' insertions.

    The first two arguments are the gapped strings, and `query_starts` are 0-based.
    """
    is_query_residue = np.frombuffer("".join(aligned_queries).encode(), np.uint8) != ord("-")
    target_codes = PROTEIN.encode("".join(aligned_targets).encode())[is_query_residue]
    lengths = np.fromiter(map(len, aligned_queries), np.int64, len(aligned_queries))
    row_indices = np.repeat(np.arange(len(lengths)), lengths)[is_query_residue]
    columns = concatenate_ranges(query_starts, np.bincount(row_indices, minlength=len(lengths)))
    rows = np.full((len(lengths), query_length), GAP_CODE, np.uint8)
    rows[row_indices, columns] = np.minimum(target_codes, GAP_CODE)
    return rows


def group_near_duplicates(rows: CodeArray, source_indices: Int64Array, min_identity: float) -> Int64Array:
    """Cluster alignment rows by single linkage, and return each row's 0-based group index.

    Two rows are linked if their `source_indices` are equal, or if at least the fraction `min_identity` of the shorter
    one's residues are identical.
    """
    is_residue = rows != GAP_CODE
    residue_counts = is_residue.sum(axis=1)
    _, groups = np.unique(source_indices, return_inverse=True)
    for row_index in range(1, len(rows)):
        comparable_row = np.where(is_residue[row_index], rows[row_index], _UNMATCHABLE_CODE)
        identical_counts = np.count_nonzero(rows[:row_index] == comparable_row, axis=1)
        shorter_lengths = np.minimum(residue_counts[:row_index], residue_counts[row_index]).clip(1)
        linked_groups = groups[:row_index][identical_counts >= min_identity * shorter_lengths]
        if len(linked_groups):
            is_linked_group = np.zeros(len(rows), np.bool_)
            is_linked_group[linked_groups] = True
            groups[is_linked_group[groups]] = groups[row_index]
    return np.unique(groups, return_inverse=True)[1]


def has_conserved_columns(rows: CodeArray) -> bool:
    """Return whether the mean pairwise identity in the columns of `rows` far exceeds that of unrelated sequences."""
    residue_codes = np.setdiff1d(rows, GAP_CODE)
    counts = np.array([np.count_nonzero(rows == code, axis=0) for code in residue_codes], float)
    depths = counts.sum(axis=0)
    ordered_pair_counts = depths * (depths - 1)
    if not ordered_pair_counts.any():
        return False
    has_pairs = ordered_pair_counts > 0
    identical_pair_counts = (counts * (counts - 1)).sum(axis=0)
    identities = identical_pair_counts[has_pairs] / ordered_pair_counts[has_pairs]

    composition = counts.sum(axis=1) / counts.sum()
    null_identity = float((composition**2).sum())
    mean_pair_count = ordered_pair_counts[has_pairs].mean() / 2
    standard_error = np.sqrt(null_identity * (1 - null_identity) / mean_pair_count / len(identities))
    excess_identity = identities.mean() - null_identity
    return bool(excess_identity > max(_MIN_EXCESS_IDENTITY, _MIN_IDENTITY_Z_SCORE * standard_error))
