"""Removing redundant proteins by their shared k-mers."""

import numba
import numpy as np

from bychance.sequences.alphabet import PROTEIN
from bychance.sequences.sequence_set import SequenceSet

_KMER_LENGTH = 8
_BITS_PER_RESIDUE = 5


@numba.njit
def _mark_distinct(codes, offsets, max_shared_fraction, hash_bits):
    """Greedily keep each sequence that shares at most that fraction of its k-mers with the kept ones before it."""
    seen = np.zeros(1 << hash_bits - 3, np.uint8)
    is_kept = np.zeros(len(offsets) - 1, np.bool_)
    for index in range(len(is_kept)):
        sequence = codes[offsets[index] : offsets[index + 1]]
        hashes = np.empty(len(sequence), np.int64)
        kmer = shared_count = 0
        for position, code in enumerate(sequence):
            kmer = (kmer << _BITS_PER_RESIDUE | code) & (1 << _BITS_PER_RESIDUE * _KMER_LENGTH) - 1
            hashes[position] = np.uint64(kmer) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - hash_bits)
        hashes = hashes[_KMER_LENGTH - 1 :]
        for value in hashes:
            shared_count += seen[value >> 3] >> (value & 7) & 1
        is_kept[index] = shared_count <= max_shared_fraction * len(sequence)
        if is_kept[index]:
            for value in hashes:
                seen[value >> 3] |= 1 << (value & 7)
    return is_kept


def select_distinct(proteins, max_shared_fraction=0.2, min_length=50, max_length=1200):
    """Return the `proteins` (strings) of those lengths that share at most that fraction of 8-mers with earlier ones.

    A fraction of 0.2 corresponds to about 80% identity, and 0.04 to about 55%.
    """
    proteins = [residues for residues in proteins if min_length <= len(residues) <= max_length]
    packed = SequenceSet.pack(PROTEIN, (), [residues.encode() for residues in proteins])
    hash_bits = min(len(packed.codes).bit_length() + 8, 33)
    is_kept = _mark_distinct(packed.codes, packed.offsets, max_shared_fraction, hash_bits)
    return [proteins[index] for index in np.flatnonzero(is_kept)]
