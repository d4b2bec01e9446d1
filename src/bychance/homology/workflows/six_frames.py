"""The six-frame translation of DNA records, cut into fragments that are searched as proteins."""

from dataclasses import dataclass

import numpy as np

from bychance.arrays import Int64Array
from bychance.homology.align.codons import translate_segments
from bychance.homology.model.arrays import lengths_to_offsets
from bychance.homology.statistics.fragment_weights import STOP_CODE
from bychance.kernel import kernel
from bychance.sequences.alphabet import PROTEIN, CodeArray
from bychance.sequences.sequence_set import SequenceSet

FRAGMENT_LENGTH = 400
"""A frame is cut after the first stop codon beyond this many codons, so that each gene has its own composition."""
_FRAMES_BY_STRAND = {"both": (1, 2, 3, -1, -2, -3), "plus": (1, 2, 3), "minus": (-1, -2, -3)}


@dataclass(frozen=True, eq=False)
class Translation:
    """The fragments of some records, in order of record, frame and position. The arrays have one element for each."""

    fragments: SequenceSet
    record_indices: Int64Array
    frames: Int64Array
    """From 1 to 3, or from -1 to -3 on the minus strand."""
    starts: Int64Array
    """The number of bases before the fragment, on its strand."""


@kernel
def _cut_frames(residues: CodeArray, frame_offsets: Int64Array) -> Int64Array:
    """Return the offsets of the fragments of the concatenated frames `residues`. No fragment is empty."""
    offsets = np.empty(len(frame_offsets) + len(residues) // FRAGMENT_LENGTH, np.int64)
    offsets[0] = fragment_count = 0
    for frame_end in frame_offsets[1:]:
        while offsets[fragment_count] < frame_end:
            last_index = min(offsets[fragment_count] + FRAGMENT_LENGTH, frame_end - 1)
            while last_index < frame_end - 1 and residues[last_index] != STOP_CODE:
                last_index += 1
            fragment_count += 1
            offsets[fragment_count] = last_index + 1
    return offsets[: fragment_count + 1]


def translate_records(records: SequenceSet, codon_table: CodeArray, strand: str) -> Translation:
    """Translate the three frames of each `strand` ("both", "plus" or "minus") of the DNA `records`."""
    strand_frames = _FRAMES_BY_STRAND[strand]
    record_indices = np.repeat(np.arange(len(records)), len(strand_frames))
    frames = np.tile(strand_frames, len(records))
    frame_starts = np.abs(frames) - 1
    codon_counts = np.maximum(records.lengths[record_indices] - frame_starts, 0) // 3
    residues = translate_segments(records, codon_table, record_indices, frames < 0, frame_starts, codon_counts)
    frame_offsets = lengths_to_offsets(codon_counts)
    offsets = _cut_frames(residues, frame_offsets)
    frame_indices = np.searchsorted(frame_offsets, offsets[:-1], side="right") - 1
    preceding_codon_counts = offsets[:-1] - frame_offsets[frame_indices]
    return Translation(
        SequenceSet(PROTEIN, (), residues, offsets),
        record_indices[frame_indices],
        frames[frame_indices],
        frame_starts[frame_indices] + 3 * preceding_codon_counts,
    )
