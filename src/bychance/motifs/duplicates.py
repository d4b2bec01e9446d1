"""Detecting duplicate and overlapping sequences by their shared k-mers."""

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import Int64Array
from bychance.kernel import kernel
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.dna_block import UNKNOWN_BASE, DnaBlock

_KMER_LENGTH = 31
_MAX_RARE_KMER_OCCURRENCES = 20
_HASH_MULTIPLIER = 6364136223846793005
_SAMPLING_HASH_SHIFT = 40
"""K-mers are sampled on the high bits of the multiplicative hash, which are the best mixed."""
_SAMPLING_INTERVAL = 4
_MIN_TOTAL_BASES_FOR_SAMPLING = 20_000
_MIN_LENGTH_FOR_SAMPLING = 50
_MIN_DISTINCT_DINUCLEOTIDES = 7
"""A k-mer with fewer distinct dinucleotides is a simple repeat, which unrelated sequences may share."""
DUPLICATE_UNMASKED_FRACTION = 0.25
"""A sequence that retains less than this fraction of its known bases after deduplication is a duplicate."""


def find_duplicates(bases: DnaBlock) -> tuple[Int64Array, DnaBlock]:
    """Group duplicate and overlapping sequences, and mask every occurrence of a shared k-mer but the first.

    Return each sequence's group, identified by its lowest sequence index, and the masked sequences. Two sequences are
    linked if they share a 31-mer on either strand, or are shorter than that and identical. A k-mer that is common in
    the set links only a sequence that is mostly duplicated.
    """
    use_all_kmers = len(bases.codes) < _MIN_TOTAL_BASES_FOR_SAMPLING or bases.lengths.max() < _MIN_LENGTH_FOR_SAMPLING
    hashes, starts, sequence_indices = _hash_kmers(bases, 1 if use_all_kmers else _SAMPLING_INTERVAL)
    hash_order = np.argsort(hashes, kind="stable")
    starts = starts[hash_order]
    sequence_indices = sequence_indices[hash_order]
    _, run_starts, run_lengths = np.unique(hashes[hash_order], return_index=True, return_counts=True)
    first_occurrences = np.repeat(run_starts, run_lengths)
    later_occurrences = np.flatnonzero(first_occurrences != np.arange(len(first_occurrences)))
    deduplicated_codes = _mask_kmers(bases, starts[later_occurrences], sequence_indices[later_occurrences])
    deduplicated = DnaBlock(deduplicated_codes, bases.offsets)

    # An adapter or a transposon occurs in many sequences that are not duplicates of one another.
    is_common_kmer = np.repeat(run_lengths, run_lengths) > _MAX_RARE_KMER_OCCURRENCES
    is_common_base = _mask_kmers(bases, starts[is_common_kmer], sequence_indices[is_common_kmer]) != bases.codes
    last_offsets = np.minimum(starts + _KMER_LENGTH, bases.offsets[sequence_indices + 1]) - 1
    overlaps_common_kmer = is_common_base[starts] | is_common_base[last_offsets]
    is_duplicate = deduplicated.count_known_bases() < DUPLICATE_UNMASKED_FRACTION * bases.count_known_bases()
    is_link = ~overlaps_common_kmer[later_occurrences] | is_duplicate[sequence_indices[later_occurrences]]
    links = later_occurrences[is_link]
    group_ids = _label_connected_components(
        bases.sequence_count, sequence_indices[first_occurrences[links]], sequence_indices[links]
    )
    return group_ids, deduplicated


def select_independent_sequences(bases: DnaBlock) -> DnaBlock:
    """Return the first sequence of each group of duplicate or overlapping sequences."""
    group_ids, _ = find_duplicates(bases)
    return bases.take(np.unique(group_ids))


@kernel
def _hash_kmers(bases: DnaBlock, sampling_interval: int) -> tuple[Int64Array, Int64Array, NDArray[np.int32]]:
    """Return the strand-independent hashes, offsets in `bases.codes` and sequence indices of a sample of k-mers.

    The sample is each sequence's first valid k-mer and one in `sampling_interval` of the rest, selected by hash so
    that duplicates yield the same sample. Simple repeats and k-mers with unknown bases are invalid. A sequence shorter
    than `_KMER_LENGTH` is hashed whole.
    """
    capacity = len(bases.codes)
    hashes = np.empty(capacity, np.int64)
    starts = np.empty(capacity, np.int64)
    sequence_indices = np.empty(capacity, np.int32)
    kmer_count = 0
    for sequence_index in range(len(bases.offsets) - 1):
        kmer_length = min(_KMER_LENGTH, bases.offsets[sequence_index + 1] - bases.offsets[sequence_index] - 1)
        forward_kmer = 0
        reverse_kmer = 0
        known_run_length = 0
        initial_kmer_count = kmer_count
        for i in range(bases.offsets[sequence_index], bases.offsets[sequence_index + 1] - 1):
            base = bases.codes[i] & 3
            known_run_length = known_run_length + 1 if bases.codes[i] < UNKNOWN_BASE else 0
            forward_kmer = (forward_kmer << 2 | base) & ((1 << 2 * kmer_length) - 1)
            reverse_kmer = reverse_kmer >> 2 | (3 - base) << 2 * (kmer_length - 1)
            kmer_hash = (min(forward_kmer, reverse_kmer) + kmer_length) * _HASH_MULTIPLIER
            if known_run_length >= kmer_length and (
                kmer_count == initial_kmer_count or (kmer_hash >> _SAMPLING_HASH_SHIFT) % sampling_interval == 0
            ):
                dinucleotide_bitset = 0
                for j in range(kmer_length - 1):
                    dinucleotide_bitset |= 1 << (forward_kmer >> 2 * j & 15)
                # Each step clears the lowest set bit, so the bitset stays nonzero only if it had enough bits.
                for _ in range(_MIN_DISTINCT_DINUCLEOTIDES - 1):
                    dinucleotide_bitset &= dinucleotide_bitset - 1
                if dinucleotide_bitset or kmer_length < _KMER_LENGTH:
                    hashes[kmer_count] = kmer_hash
                    starts[kmer_count] = i + 1 - kmer_length
                    sequence_indices[kmer_count] = sequence_index
                    kmer_count += 1
    return hashes[:kmer_count], starts[:kmer_count], sequence_indices[:kmer_count]


@kernel
def _mask_kmers(bases: DnaBlock, starts: Int64Array, sequence_indices: NDArray[np.int32]) -> CodeArray:
    """Return a copy of `bases.codes` with the k-mer at each offset in `starts` masked, up to its sequence's end."""
    codes = bases.codes.copy()
    for i in range(len(starts)):
        end = min(starts[i] + _KMER_LENGTH, bases.offsets[sequence_indices[i] + 1])
        codes[starts[i] : end] = UNKNOWN_BASE
    return codes


@kernel
def _label_connected_components(
    node_count: int, edge_sources: NDArray[np.int32], edge_targets: NDArray[np.int32]
) -> Int64Array:
    """Return the lowest node index in each node's connected component, by union-find over undirected edges."""
    parents = np.arange(node_count)
    for edge in range(len(edge_sources)):
        source_root = parents[edge_sources[edge]]
        target_root = parents[edge_targets[edge]]
        while source_root != parents[source_root] or target_root != parents[target_root]:
            source_grandparent = parents[parents[source_root]]
            target_grandparent = parents[parents[target_root]]
            parents[source_root] = source_grandparent
            parents[target_root] = target_grandparent
            source_root = parents[source_root]
            target_root = parents[target_root]
        parents[max(source_root, target_root)] = min(source_root, target_root)
    # A parent never has a higher index than its child, so one ascending pass resolves every root.
    for node in range(node_count):
        parents[node] = parents[parents[node]]
    return parents
