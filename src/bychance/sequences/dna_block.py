"""DNA sequences in the layout of the motif kernels: codes 0 to 3 for A, C, G and T, and one code for anything else."""

from typing import NamedTuple

import numpy as np

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.kernel import kernel
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.sequence_set import SequenceSet

UNKNOWN_BASE = 4
_CYTOSINE = 1
_GUANINE = 2


class DnaBlock(NamedTuple):
    """Concatenated DNA sequences. Sequence k is `codes[offsets[k]:offsets[k + 1] - 1]`.

    Each sequence is followed by one `UNKNOWN_BASE` as a separator, so that no motif site spans two sequences.
    """

    codes: CodeArray
    offsets: Int64Array

    @property
    def sequence_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Int64Array:
        """The length of each sequence, excluding its separator."""
        return np.diff(self.offsets) - 1

    def take(self, sequence_indices: Int64Array) -> DnaBlock:
        """Copy the sequences at `sequence_indices` into a new block."""
        return extract_segments(self.codes, self.offsets[sequence_indices], self.lengths[sequence_indices])

    def build_window_mask(self, starts: Int64Array, width: int) -> BoolArray:
        """Return a mask over `codes` that is true in each window `codes[start:start + width]`."""
        mask = np.zeros(len(self.codes), np.bool_)
        positions = starts[:, None] + np.arange(width)
        mask[positions.clip(0, len(mask) - 1)] = True
        return mask

    def mask_bases(self, mask: BoolArray) -> DnaBlock:
        """Return a copy with `UNKNOWN_BASE` wherever `mask` is true."""
        return DnaBlock(np.where(mask, np.uint8(UNKNOWN_BASE), self.codes), self.offsets)

    def _count_per_sequence(self, mask: BoolArray) -> Int64Array:
        """Return the number of true values in each sequence, for a `mask` over `codes`."""
        return np.add.reduceat(mask, self.offsets[:-1], dtype=np.int32).astype(np.int64)

    def count_bases(self) -> Float64Array:
        """Return the total counts of A, C, G and T."""
        return np.array([np.count_nonzero(self.codes == base) for base in range(UNKNOWN_BASE)], float)

    def count_known_bases(self) -> Int64Array:
        """Return the number of bases in each sequence that are A, C, G or T."""
        return self._count_per_sequence(self.codes < UNKNOWN_BASE)

    def compute_gc_fractions(self) -> Float64Array:
        """Return each sequence's GC fraction among its known bases, with pseudocounts of 0.5 for GC and for AT."""
        gc_counts = self._count_per_sequence((self.codes == _CYTOSINE) | (self.codes == _GUANINE))
        return (gc_counts + 0.5) / (self.count_known_bases() + 1)


def to_dna_block(sequences: SequenceSet) -> DnaBlock:
    """Convert DNA `sequences` to a `DnaBlock`, replacing ambiguity codes with `UNKNOWN_BASE`."""
    return extract_segments(sequences.codes, sequences.offsets[:-1], sequences.lengths)


def extract_segments(codes: CodeArray, starts: Int64Array, lengths: Int64Array) -> DnaBlock:
    """Return a block with one sequence for each DNA segment `codes[start:start + length]`."""
    offsets = np.append(0, np.cumsum(lengths + 1))
    return DnaBlock(_copy_segments(codes, np.ascontiguousarray(starts), offsets), offsets)


def complement_bases(codes: CodeArray) -> CodeArray:
    """Return the complement of each base, or `UNKNOWN_BASE` if it is not A, C, G or T."""
    return np.where(codes < UNKNOWN_BASE, 3 - codes, UNKNOWN_BASE).astype(np.uint8)


def compute_base_frequencies(counts: Float64Array, strand_count: int) -> Float64Array:
    """Normalize the `counts` of A, C, G and T, pooling complementary bases if `strand_count` is 2."""
    if strand_count == 2:
        counts = counts + counts[::-1]
    return counts / counts.sum()


def reverse_complement_selected(bases: DnaBlock, is_selected: BoolArray) -> DnaBlock:
    """Return a copy of `bases` in which each sequence flagged in `is_selected` is reverse-complemented."""
    codes = bases.codes.copy()
    for sequence_index in np.flatnonzero(is_selected):
        sequence = codes[bases.offsets[sequence_index] : bases.offsets[sequence_index + 1] - 1]
        sequence[:] = complement_bases(sequence)[::-1]
    return DnaBlock(codes, bases.offsets)


def concatenate_dna_blocks(blocks: list[DnaBlock]) -> DnaBlock:
    lengths = np.concatenate([block.lengths for block in blocks])
    codes = np.concatenate([block.codes for block in blocks])
    return DnaBlock(codes, np.append(0, np.cumsum(lengths + 1)))


@kernel
def _copy_segments(codes: CodeArray, source_starts: Int64Array, output_offsets: Int64Array) -> CodeArray:
    """Copy segment k from `codes[source_starts[k]:]` to `output[output_offsets[k]:output_offsets[k + 1] - 1]`.

    Ambiguity codes become `UNKNOWN_BASE`, which is also written after each segment as a separator.
    """
    output = np.empty(output_offsets[-1], np.uint8)
    for k in range(len(source_starts)):
        source = codes[source_starts[k] :]
        destination = output[output_offsets[k] : output_offsets[k + 1]]
        for i in range(len(destination) - 1):
            destination[i] = min(source[i], UNKNOWN_BASE)
        destination[-1] = UNKNOWN_BASE
    return output
