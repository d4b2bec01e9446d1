"""Compare a motif with a library of known motifs, after Tomtom (Gupta, Stamatoyannopoulos, Bailey and Noble 2007)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.inference.corrections import adjust
from bychance.inference.logspace import compute_log_poisson_tail
from bychance.kernel import kernel, sum_array
from bychance.sequences.motif import MIN_INFORMATIVE_BITS, KnownMotif, MotifMatrix, compute_information_content

_MAX_COLUMN_SCORE = 40
_PREFERRED_TAXON_WEIGHT = 8.0
_FULL_WEIGHT_BITS = 0.5
_MIN_NULL_COLUMN_COUNT = 2000
"""A smaller library estimates the distribution of columns poorly, so it is padded to this size with random ones."""
_RANDOM_COLUMN_CONCENTRATION = 0.3


class MotifMatches(NamedTuple):
    """The best alignment of one query with each library motif, as parallel arrays."""

    offset: Int64Array
    """The 0-based query column at which the library motif starts, after orienting it to `strand`."""
    strand: Int64Array
    """1 if the library motif is reverse-complemented, otherwise 0."""
    pvalue: Float64Array
    qvalue: Float64Array
    similarity: Float64Array
    """The cosine similarity of the two motifs' deviations from uniform frequencies, at that offset. Libraries trim
    their motifs differently, so this is the geometric mean of the cosines of the whole motifs and of the overlap."""


class _PackedColumns(NamedTuple):
    """The columns of all library motifs on each strand, followed by any random padding columns."""

    frequencies: Float64Array
    """Shape (4, columns)."""
    weights: Float64Array
    pattern_offsets: Int64Array
    """The first column of each motif on each strand, indexed by `motif_index * strand_count + strand`."""


def _compute_column_weights(columns: MotifMatrix) -> Float64Array:
    """Return a weight per column that rises linearly with its information content, from 0 (uninformative) to 1."""
    excess_bits = compute_information_content(columns) - MIN_INFORMATIVE_BITS
    return (excess_bits / (_FULL_WEIGHT_BITS - MIN_INFORMATIVE_BITS)).clip(0, 1)


@kernel
def _score_column_pairs(
    query: MotifMatrix, query_weights: Float64Array, library_frequencies: Float64Array, library_weights: Float64Array
) -> tuple[NDArray[np.uint8], Int64Array, Int64Array]:
    """Score each `query` column against each library column, and return `(scores, histograms, medians)`.

    A raw score is `_MAX_COLUMN_SCORE * (1 - Euclidean distance / sqrt(2))`, rounded. It is shrunk towards the query
    column's median raw score by the product of the two columns' weights. `scores` has shape (query columns, library
    columns), and `histograms` counts each score per query column. A column that overlaps nothing scores its median.
    """
    scores = np.empty((len(query), len(library_weights)), np.uint8)
    histograms = np.zeros((len(query), _MAX_COLUMN_SCORE + 1), np.int64)
    medians = np.zeros(len(query), np.int64)
    for column in range(len(query)):
        query_a, query_c, query_g, query_t = query[column]
        row = scores[column]
        histogram = histograms[column]
        for i in range(len(row)):
            squared_distance = (library_frequencies[0, i] - query_a) ** 2 + (library_frequencies[1, i] - query_c) ** 2
            squared_distance += (library_frequencies[2, i] - query_g) ** 2 + (library_frequencies[3, i] - query_t) ** 2
            row[i] = np.rint(_MAX_COLUMN_SCORE * (1 - np.sqrt(min(squared_distance / 2, 1.0))))
        for score in row:
            histogram[score] += 1
        median = 0
        cumulative_count = histogram[0]
        while 2 * cumulative_count < len(row):
            median += 1
            cumulative_count += histogram[median]
        medians[column] = median
        for i in range(len(row)):
            row[i] = np.rint(median + query_weights[column] * library_weights[i] * (float(row[i]) - median))
        histogram[:] = 0
        for score in row:
            histogram[score] += 1
    return scores, histograms, medians


@kernel
def _compute_null_tails(score_probabilities: Float64Array, medians: Int64Array, max_overlap: int) -> Float64Array:
    """Return `tails[first_column, overlap, total]`: P(alignment score >= total) against random library columns.

    `score_probabilities` is each query column's score distribution. The `overlap` columns from `first_column` are
    convolved. Every other column scores its value in `medians`, so that a short overlap has no advantage.
    """
    width = len(score_probabilities)
    tails = np.zeros((width, min(width, max_overlap) + 1, width * _MAX_COLUMN_SCORE + 2))
    for first_column in range(width):
        distribution = np.ones(1)
        unaligned_score = sum_array(medians)
        for overlap in range(1, min(width - first_column, max_overlap) + 1):
            column = first_column + overlap - 1
            convolved = np.zeros(len(distribution) + _MAX_COLUMN_SCORE)
            for score in range(_MAX_COLUMN_SCORE + 1):
                for i in range(len(distribution)):
                    convolved[np.uint64(i + score)] += distribution[i] * score_probabilities[column, score]
            distribution = convolved
            unaligned_score -= medians[column]
            tail = tails[first_column, overlap]
            for total in range(unaligned_score + len(distribution) - 1, -1, -1):
                probability = distribution[total - unaligned_score] if total >= unaligned_score else 0
                tail[total] = tail[total + 1] + probability
    return tails


@kernel
def _find_best_alignments(
    scores: NDArray[np.uint8], medians: Int64Array, tails: Float64Array, pattern_offsets: Int64Array, strand_count: int
) -> tuple[Int64Array, Float64Array]:
    """Return the best ungapped `(offset, strand)` of each library motif against the query, and its E-value.

    The E-value is the expected number of offsets and strands that score at least as high under the null. `scores` and
    `medians` come from `_score_column_pairs`, and `tails` from `_compute_null_tails`.
    """
    query_width = len(scores)
    motif_count = (len(pattern_offsets) - 1) // strand_count
    alignments = np.zeros((motif_count, 2), np.int64)
    evalues = np.zeros(motif_count)
    median_total = sum_array(medians)
    for motif_index in range(motif_count):
        first_pattern = strand_count * motif_index
        motif_width = pattern_offsets[first_pattern + 1] - pattern_offsets[first_pattern]
        best_score = -1
        for strand in range(strand_count):
            for offset in range(1 - motif_width, query_width):
                total = median_total
                column_shift = pattern_offsets[first_pattern + strand] - offset
                for column in range(max(offset, 0), min(offset + motif_width, query_width)):
                    total += scores[np.uint64(column), np.uint64(column_shift + column)] - medians[np.uint64(column)]
                if total > best_score:
                    best_score = total
                    alignments[motif_index, 0] = offset
                    alignments[motif_index, 1] = strand
        for offset in range(1 - motif_width, query_width):
            first_column = max(offset, 0)
            overlap = min(offset + motif_width, query_width) - first_column
            evalues[motif_index] += strand_count * tails[first_column, overlap, best_score]
    return alignments, evalues


@kernel
def _compute_cosine_similarities(
    query_deviations: MotifMatrix,
    library_frequencies: Float64Array,
    first_columns: Int64Array,
    widths: Int64Array,
    offsets: Int64Array,
) -> Float64Array:
    """Return the geometric mean of two cosines per library motif: that of the whole motifs and that of their overlap.

    `query_deviations` is the query's frequencies minus 0.25. Motif `m` has `widths[m]` columns of
    `library_frequencies` from `first_columns[m]`, and starts at query column `offsets[m]`.
    """
    similarities = np.empty(len(first_columns))
    query_squares = sum_array(query_deviations * query_deviations)
    for motif_index in range(len(first_columns)):
        dot_product = 0.0
        motif_squares = 0.0
        motif_overlap_squares = 0.0
        query_overlap_squares = 0.0
        for column in range(widths[motif_index]):
            query_column = column + offsets[motif_index]
            for base in range(4):
                deviation = library_frequencies[base, first_columns[motif_index] + column] - 0.25
                motif_squares += deviation**2
                if 0 <= query_column < len(query_deviations):
                    dot_product += deviation * query_deviations[query_column, base]
                    motif_overlap_squares += deviation**2
                    query_overlap_squares += query_deviations[query_column, base] ** 2
        norm = (motif_squares * motif_overlap_squares * query_squares * query_overlap_squares) ** 0.25
        similarities[motif_index] = dot_product / max(norm, 1e-12)
    return similarities


@dataclass(frozen=True)
class MotifLibrary:
    """Known motifs with which queries are compared, on 1 or 2 `strands`."""

    motifs: Sequence[KnownMotif]
    strands: int = 2
    of_vertebrate: bool = True
    """Whether the queries may come from a vertebrate. Many motifs are conserved across taxa, and which taxon has the
    closest matrix is arbitrary, so either the vertebrates' motifs or all the others are preferred."""

    @cached_property
    def _packed_columns(self) -> _PackedColumns:
        """The motifs' columns on each strand, padded with Dirichlet samples up to `_MIN_NULL_COLUMN_COUNT`."""
        patterns = [
            pattern for motif in self.motifs for pattern in (motif.matrix, motif.matrix[::-1, ::-1])[: self.strands]
        ]
        pattern_offsets = np.cumsum([0, *map(len, patterns)])
        padding_count = max(_MIN_NULL_COLUMN_COUNT - pattern_offsets[-1], 0)
        random_columns = np.random.default_rng(0).dirichlet(np.full(4, _RANDOM_COLUMN_CONCENTRATION), padding_count)
        columns = np.concatenate([*patterns, random_columns])
        return _PackedColumns(columns.T.copy(), _compute_column_weights(columns), pattern_offsets)

    @cached_property
    def taxa(self) -> NDArray[np.str_]:
        """The taxon of each motif."""
        return np.array([motif.taxon for motif in self.motifs])

    @cached_property
    def is_preferred_taxon(self) -> BoolArray:
        """Per motif, whether its taxon is vertebrate exactly when the queries may be."""
        return (self.taxa == "vertebrates") == self.of_vertebrate

    def _compute_qvalues(self, pvalues: Float64Array) -> Float64Array:
        """Apply weighted Benjamini-Hochberg (Genovese, Roeder and Wasserman 2006), upweighting the preferred taxa."""
        weights = np.where(self.is_preferred_taxon, _PREFERRED_TAXON_WEIGHT, 1.0)
        weighted_pvalues = pvalues * weights.mean() / weights
        return adjust(weighted_pvalues.clip(None, 1))

    def compare(self, query: MotifMatrix) -> MotifMatches:
        """Align `query`, a probability matrix of shape (width, 4), with each library motif, and test each alignment."""
        frequencies, weights, pattern_offsets = self._packed_columns
        pattern_widths = np.diff(pattern_offsets)
        query = np.array(query, float, order="C")
        scores, histograms, medians = _score_column_pairs(query, _compute_column_weights(query), frequencies, weights)
        tails = _compute_null_tails(histograms / scores.shape[1], medians, int(pattern_widths.max()))
        alignments, evalues = _find_best_alignments(scores, medians, tails, pattern_offsets, self.strands)
        pvalues = np.exp(compute_log_poisson_tail(np.log(evalues.clip(1e-300))))

        offsets, strands = alignments.T.copy()
        first_columns = pattern_offsets[self.strands * np.arange(len(strands)) + strands]
        motif_widths = pattern_widths[:: self.strands].copy()
        similarities = _compute_cosine_similarities(query - 0.25, frequencies, first_columns, motif_widths, offsets)
        return MotifMatches(offsets, strands, pvalues, self._compute_qvalues(pvalues), similarities)
