"""Position probability matrices of DNA motifs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from bychance.arrays import Float64Array
from bychance.sequences.alphabet import DNA

MotifMatrix = NDArray[np.float64]
"""The probabilities of A, C, G and T, of shape (width, 4). Each array row is one column of the motif."""
MIN_INFORMATIVE_BITS = 0.15
"""A motif column with less information content is uninformative."""
SAME_MOTIF_SIMILARITY = 0.75
"""Two motifs are near-identical if `compute_similarity` exceeds this."""

_UNIFORM_PROBABILITY = 0.25
_EPSILON = 1e-12
_IUPAC_SYMBOL_BY_BASES = {
    **{bases: symbol for symbol, bases in DNA.ambiguity_codes.items()},
    **{base: base for base in DNA.standard_symbols},
}

_TOP_COLUMN_COUNT = 6
_MAX_DIFFUSE_BITS = 1
_MIN_TRACT_HOMOGENEITY = 0.4
_MIN_CORE_INFORMATION_FRACTION = 0.3
"""A motif's core spans the columns that have at least this fraction of the highest column's information content."""
_MIN_DIFFUSE_CORE_WIDTH = 12
_MIN_DIFFUSE_CORE_HOMOGENEITY = 0.15
_MIN_WIDE_CORE_WIDTH = 16
_MIN_WIDE_CORE_AUTOCORRELATION = 0.28
_MIN_NARROW_CORE_AUTOCORRELATION = 0.8


def reverse_complement_matrix(matrix: MotifMatrix) -> MotifMatrix:
    return matrix[::-1, ::-1].copy()


def compute_information_content(matrix: MotifMatrix) -> Float64Array:
    """Return the information content of each motif column in bits, relative to a uniform background."""
    log_odds = np.log2(4 * np.maximum(matrix, _EPSILON))
    return (matrix * log_odds).sum(axis=1).clip(0)


def format_consensus(matrix: MotifMatrix) -> str:
    """Return the motif's IUPAC consensus.

    A column is a single base if its probability exceeds both 0.5 and twice that of the next base; otherwise a two-base
    code if the top two probabilities sum to more than 0.75; otherwise N.
    """
    symbols = []
    for column in matrix:
        top_base, second_base = np.argsort(-column, kind="stable")[:2]
        if column[top_base] > max(0.5, 2 * column[second_base]):
            base_codes = [top_base]
        elif column[top_base] + column[second_base] > 0.75:
            base_codes = sorted([top_base, second_base])
        else:
            base_codes = [0, 1, 2, 3]
        bases = "".join(DNA.standard_symbols[code] for code in base_codes)
        symbols.append(_IUPAC_SYMBOL_BY_BASES[bases])
    return "".join(symbols)


def stack_normalized_motifs(matrices: Sequence[MotifMatrix]) -> Float64Array:
    """Return each motif's deviations from uniform, scaled to unit norm and zero-padded to (motifs, max width, 4)."""
    max_width = max(map(len, matrices), default=1)
    stack = np.zeros((len(matrices), max_width, 4))
    for padded_matrix, matrix in zip(stack, matrices, strict=True):
        deviations = matrix - _UNIFORM_PROBABILITY
        norm = float(np.sqrt((deviations**2).sum()))
        padded_matrix[: len(matrix)] = deviations / max(norm, _EPSILON)
    return stack


def compute_similarities(matrix: MotifMatrix, target_stack: Float64Array, both_strands: bool) -> Float64Array:
    """Return the cosine similarity of `matrix` to each motif in `target_stack`, maximized over offsets.

    `target_stack` is the output of `stack_normalized_motifs`. With `both_strands`, the reverse complement of `matrix`
    is also compared. Negative similarities are clipped to 0.
    """
    width = target_stack.shape[1]
    flat_targets = target_stack.reshape(-1, 4 * width)
    orientations = [matrix, reverse_complement_matrix(matrix)] if both_strands else [matrix]
    best_similarities = np.zeros(len(target_stack))
    for query in stack_normalized_motifs(orientations):
        padded_query = np.pad(query, ((width - 1, width - 1), (0, 0)))
        shifted_queries = sliding_window_view(padded_query, (width, 4)).reshape(-1, 4 * width)
        similarities_by_offset = flat_targets @ shifted_queries.T
        best_similarities = np.maximum(best_similarities, similarities_by_offset.max(axis=1))
    return best_similarities


def compute_similarity(first: MotifMatrix, second: MotifMatrix, both_strands: bool = True) -> float:
    """Return the cosine similarity of two motifs at their best offset, from 0 to 1."""
    return float(compute_similarities(first, stack_normalized_motifs([second]), both_strands)[0])


def compute_column_homogeneity(matrix: MotifMatrix) -> float:
    """Return how similar a motif's columns are to one another: 1 for a homopolymer, near 0 for a varied motif.

    This is |mean(d)|² / mean(|d|²), where d is a column's deviation from uniform probabilities.
    """
    deviations = matrix - _UNIFORM_PROBABILITY
    squared_norm_of_mean = (deviations.mean(axis=0) ** 2).sum()
    mean_squared_norm = (deviations**2).sum(axis=1).mean()
    return float(squared_norm_of_mean / max(mean_squared_norm, _EPSILON))


def _is_diffuse(column_bits: Float64Array) -> bool:
    """Return whether even a motif's most informative columns average less than `_MAX_DIFFUSE_BITS` bits."""
    return bool(np.sort(column_bits)[-_TOP_COLUMN_COUNT:].mean() < _MAX_DIFFUSE_BITS)


def is_compositional_tract(matrix: MotifMatrix) -> bool:
    """Return whether a motif describes only a weak compositional bias, such as the purine tracts of genomic DNA."""
    is_homogeneous = compute_column_homogeneity(matrix) >= _MIN_TRACT_HOMOGENEITY
    return is_homogeneous and _is_diffuse(compute_information_content(matrix))


def is_simple_repeat(matrix: MotifMatrix) -> bool:
    """Return whether a motif's informative core is periodic (period up to 4) or only a tract of biased composition."""
    column_bits = compute_information_content(matrix)
    informative_columns = np.flatnonzero(column_bits >= _MIN_CORE_INFORMATION_FRACTION * column_bits.max())
    core = matrix[informative_columns[0] : informative_columns[-1] + 1]
    if (
        len(core) >= _MIN_DIFFUSE_CORE_WIDTH
        and _is_diffuse(column_bits)
        and compute_column_homogeneity(core) >= _MIN_DIFFUSE_CORE_HOMOGENEITY
    ):
        return True

    deviations = core - _UNIFORM_PROBABILITY
    column_products = deviations @ deviations.T
    squared_norms = column_products.diagonal()

    def compute_autocorrelation(lag: int) -> float:
        """Return the cosine similarity of the core to itself shifted by `lag` columns."""
        norm_product = np.sqrt(squared_norms[:-lag].sum() * squared_norms[lag:].sum() + _EPSILON)
        return column_products.trace(lag) / norm_product

    if len(core) >= _MIN_WIDE_CORE_WIDTH:
        return any(
            min(compute_autocorrelation(period), compute_autocorrelation(2 * period)) >= _MIN_WIDE_CORE_AUTOCORRELATION
            for period in (1, 2, 3, 4)
        )
    return any(
        len(core) >= 2 * period + 3 and compute_autocorrelation(period) >= _MIN_NARROW_CORE_AUTOCORRELATION
        for period in (1, 2, 3)
    )


@dataclass(frozen=True, eq=False)
class KnownMotif:
    """A motif matrix with the metadata that motif files and databases provide."""

    id: str
    name: str
    matrix: MotifMatrix = field(repr=False)
    site_count: float
    """The number of sites from which the matrix was estimated."""
    family: str = ""
    taxon: str = ""
    log10_evalue: float | None = None
    is_rna: bool = False

    @property
    def symbols(self) -> str:
        return "ACGU" if self.is_rna else "ACGT"
