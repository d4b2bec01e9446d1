"""Translating codons on either strand of DNA records. A position is zero-based, and counted along its strand."""

import numpy as np

from bychance.arrays import BoolArray, Int64Array
from bychance.homology.model.arrays import lengths_to_offsets
from bychance.kernel import inlined, noalloc_kernel
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.dna_block import UNKNOWN_BASE
from bychance.sequences.genetic_code import UNKNOWN_CODON
from bychance.sequences.sequence_set import SequenceSet


@inlined
def encode_codon(bases: CodeArray, is_minus: bool, position: int) -> int:
    """Return the code of the codon at `position` of a strand of `bases`, or `UNKNOWN_CODON` if a base is ambiguous."""
    first_index = len(bases) - 1 - position if is_minus else position
    direction = -1 if is_minus else 1
    first = np.int64(bases[first_index])
    second = np.int64(bases[first_index + direction])
    third = np.int64(bases[first_index + 2 * direction])
    if (first | second | third) >= UNKNOWN_BASE:
        return UNKNOWN_CODON
    codon = int(16 * first + 4 * second + third)
    # In the order ACGT, the complement of a base is 3 minus its code.
    return 63 - codon if is_minus else codon


@noalloc_kernel
def _translate_into(
    dna: tuple[CodeArray, Int64Array],
    codon_table: CodeArray,
    record_indices: Int64Array,
    is_minus: BoolArray,
    starts: Int64Array,
    residue_offsets: Int64Array,
    residues: CodeArray,
) -> None:
    base_codes, record_offsets = dna
    for segment_index, record_index in enumerate(record_indices):
        bases = base_codes[record_offsets[record_index] : record_offsets[record_index + 1]]
        position = starts[segment_index]
        for residue_index in range(residue_offsets[segment_index], residue_offsets[segment_index + 1]):
            residues[residue_index] = codon_table[encode_codon(bases, is_minus[segment_index], position)]
            position += 3


def translate_segments(
    records: SequenceSet,
    codon_table: CodeArray,
    record_indices: Int64Array,
    is_minus: BoolArray,
    starts: Int64Array,
    codon_counts: Int64Array,
) -> CodeArray:
    """Return the concatenated translations of segments of `records`. `codon_table` has each codon's residue code."""
    residue_offsets = lengths_to_offsets(codon_counts)
    residues = np.empty(residue_offsets[-1], np.uint8)
    dna = (records.codes, records.offsets)
    _translate_into(dna, codon_table, record_indices, is_minus, starts, residue_offsets, residues)
    return residues
