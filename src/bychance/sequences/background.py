"""Markov background models for DNA, stratified by GC content."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bychance.arrays import Float64Array, Int64Array
from bychance.kernel import kernel
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.dna_block import UNKNOWN_BASE, DnaBlock

_MAX_GC_CLASSES = 8
_MIN_BASES_PER_CONTEXT = 300
_MIN_SEQUENCES_PER_CLASS = 20


@kernel
def count_kmers_by_class(
    bases: DnaBlock, class_indices: Int64Array, class_count: int, kmer_length: int
) -> Float64Array:
    """Count the k-mers without unknown bases, separately for each class of sequences.

    `class_indices` has the class of each sequence in `bases`. The result has shape (`class_count`, 4^`kmer_length`);
    a k-mer's index is its base-4 value, with the first base as the most significant digit.
    """
    counts = np.zeros((class_count, 4**kmer_length))
    for sequence_index in range(len(class_indices)):
        kmer = 0
        known_run_length = 0
        for code in bases.codes[bases.offsets[sequence_index] : bases.offsets[sequence_index + 1]]:
            kmer = (kmer * 4 + (code & 3)) & (4**kmer_length - 1)
            known_run_length = known_run_length + 1 if code < UNKNOWN_BASE else 0
            counts[class_indices[sequence_index], kmer] += known_run_length >= kmer_length
    return counts


def reverse_kmer_table(table: Float64Array, kmer_length: int) -> Float64Array:
    """Permute a `table` of shape (classes, 4^`kmer_length`) so that each k-mer has the value of its reverse.

    The k-mers are not complemented; reversing the last axis of the result does that.
    """
    table_by_position = table.reshape(-1, *[4] * kmer_length)
    return table_by_position.transpose(0, *range(kmer_length, 0, -1)).reshape(table.shape)


@dataclass(frozen=True)
class MarkovBackground:
    """One Markov chain for each GC class.

    With a single chain, a motif would grow to model the difference between GC-rich and AT-rich sequences.
    """

    order: int
    gc_boundaries: Float64Array
    """The GC fractions that separate consecutive classes."""
    kmer_frequencies: Float64Array
    """The frequencies of the k-mers of `order + 1` bases, of shape (classes, 4^(order + 1))."""

    @classmethod
    def fit(cls, bases: DnaBlock, order: int, both_strands: bool) -> Self:
        """Fit chains of the requested `order` to `bases`, or of a lower order if there are too few bases.

        The GC classes are quantiles, and every k-mer gets a pseudocount of 1.
        """
        base_count = len(bases.codes)
        while order > 1 and base_count < _MIN_BASES_PER_CONTEXT * 4**order:
            order -= 1
        class_limit_by_bases = base_count / (_MIN_BASES_PER_CONTEXT * 4**order)
        class_limit_by_sequences = bases.sequence_count / _MIN_SEQUENCES_PER_CLASS
        class_count = int(np.clip(min(class_limit_by_bases, class_limit_by_sequences), 1, _MAX_GC_CLASSES))

        gc_fractions = bases.compute_gc_fractions()
        gc_boundaries = np.quantile(gc_fractions, np.arange(1, class_count) / class_count)
        class_indices = np.searchsorted(gc_boundaries, gc_fractions)
        counts = count_kmers_by_class(bases, class_indices, class_count, order + 1) + 1
        if both_strands:
            reverse_complement_counts = reverse_kmer_table(counts, order + 1)[:, ::-1]
            counts = counts + reverse_complement_counts
        return cls(order, gc_boundaries, counts / counts.sum(axis=1, keepdims=True))

    def assign_gc_classes(self, bases: DnaBlock) -> Int64Array:
        """Return the GC class index of each sequence in `bases`."""
        return np.searchsorted(self.gc_boundaries, bases.compute_gc_fractions())

    @property
    def base_frequencies(self) -> Float64Array:
        """The frequencies of A, C, G and T, of shape (classes, 4)."""
        return self.kmer_frequencies.reshape(len(self.kmer_frequencies), -1, 4).sum(axis=1)

    def compute_transitions(self, reverse: bool = False) -> Float64Array:
        """Return P(next base | preceding `order` bases), of shape (classes, 4^order, 4).

        With `reverse`, the sequence is read right to left, so the probabilities are those of the preceding base.
        """
        frequencies = reverse_kmer_table(self.kmer_frequencies, self.order + 1) if reverse else self.kmer_frequencies
        frequencies_by_context = frequencies.reshape(len(frequencies), -1, 4)
        return frequencies_by_context / frequencies_by_context.sum(axis=2, keepdims=True)

    def compute_kmer_frequencies(self, kmer_length: int) -> Float64Array:
        """Return the expected k-mer frequencies, of shape (classes, 4^`kmer_length`), for `kmer_length` > `order`."""
        frequencies = self.kmer_frequencies
        class_count = len(frequencies)
        transitions = self.compute_transitions()
        while frequencies.shape[1] < 4**kmer_length:
            frequencies_by_context = frequencies.reshape(class_count, -1, 4**self.order, 1)
            frequencies = (frequencies_by_context * transitions[:, None]).reshape(class_count, -1)
        return frequencies

    def compute_cumulative_log_probabilities(self, bases: DnaBlock) -> Float64Array:
        """Return the prefix sums of ln P(base | preceding bases) over `bases.codes`, starting with 0.

        The log probability of the window `codes[start:end]` is `sums[end] - sums[start]`.
        """
        log_transitions = np.log(self.compute_transitions())
        log_frequencies = np.log(self.base_frequencies)
        class_indices = self.assign_gc_classes(bases)
        return _accumulate_log_probabilities(
            bases.codes, bases.offsets, class_indices, log_transitions, log_frequencies, self.order
        )


@kernel
def _accumulate_log_probabilities(
    codes: CodeArray,
    offsets: Int64Array,
    class_indices: Int64Array,
    log_transitions: Float64Array,
    log_frequencies: Float64Array,
    order: int,
) -> Float64Array:
    """Return the prefix sums of each base's log probability under the Markov chain of its sequence's class.

    `log_transitions` is indexed by class, context and base. A base that follows fewer than `order` known bases is
    scored by `log_frequencies`, which is indexed by class and base.
    """
    prefix_sums = np.zeros(len(codes) + 1)
    for sequence_index in range(len(class_indices)):
        class_index = class_indices[sequence_index]
        context = 0
        known_run_length = 0
        for i in range(offsets[sequence_index], offsets[sequence_index + 1]):
            base = codes[i] & 3
            if known_run_length >= order:
                log_probability = log_transitions[class_index, context, base]
            else:
                log_probability = log_frequencies[class_index, base]
            prefix_sums[i + 1] = prefix_sums[i] + log_probability
            context = (context * 4 + base) & (4**order - 1)
            known_run_length = known_run_length + 1 if codes[i] < UNKNOWN_BASE else 0
    return prefix_sums
