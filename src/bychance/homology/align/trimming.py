"""Trimming the alignments of close homologues to the extent that BLAST gives them.

The context network's scores are those of remote homologues, so an alignment continues into any flank that breaks even
at that distance. Beside a close match, such a flank is far more likely unrelated, and it dilutes the identity.
"""

from functools import cache

import numpy as np

from bychance.arrays import Int64Array
from bychance.homology.align.describe import count_alignment_columns
from bychance.homology.align.path_segments import trim_path
from bychance.homology.model.arrays import Int32Array, RecordArray
from bychance.homology.model.hsp_block import DELETION, INSERTION, MATCH, HspBlock
from bychance.homology.model.profile_block import ProfileBlock
from bychance.kernel import noalloc_kernel
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.matrix import SubstitutionMatrix
from bychance.sequences.sequence_set import SequenceSet

# BLAST's default gap costs and final X-drop, in the units of BLOSUM62.
_GAP_OPEN, _GAP_EXTEND, _MAX_DROP = 11, 1, 64
_MIN_SEGMENT_SCORE = 45
"""About 22 bits. A segment with this score is kept, whatever lies between it and the others."""
_MIN_CLOSE_IDENTITY = 0.35
_MIN_SCORE_FRACTION = 0.5
"""If the flanks have more of the raw score than the close part has, the HSP is a remote one with a conserved motif."""


@cache
def _load_blosum62() -> Int32Array:
    return SubstitutionMatrix.from_name("BLOSUM62").scores


@noalloc_kernel
def _trim_paths(
    matrix: Int32Array,
    query_codes: CodeArray,
    query_starts: Int64Array,
    target_codes: CodeArray,
    target_starts: Int64Array,
    hsps: RecordArray,
    all_steps: CodeArray,
) -> None:
    """Reduce each path, in place, to the span of its segments that reach `_MIN_SEGMENT_SCORE` under `matrix`, if any.

    `query_starts` and `target_starts` are the indices of each HSP's first pair in the codes.
    """
    for hsp_index in range(len(hsps)):
        hsp = hsps[hsp_index]
        steps = all_steps[hsp["first_step"] : hsp["first_step"] + hsp["step_count"]]
        position = query_starts[hsp_index]
        column = target_starts[hsp_index]
        first_step = end_step = segment_start = score = peak_score = 0
        for step_index in range(len(steps)):
            step = steps[step_index]
            if step == MATCH:
                score += matrix[query_codes[position], target_codes[column]]
            else:
                score -= _GAP_EXTEND + _GAP_OPEN * (step != steps[step_index - 1])
            position += step != DELETION
            column += step != INSERTION
            if score <= 0 or peak_score - score > _MAX_DROP:
                score = peak_score = 0
                segment_start = step_index + 1
            elif score > peak_score:
                peak_score = score
                if score >= _MIN_SEGMENT_SCORE:
                    first_step = first_step if end_step else segment_start
                    end_step = step_index + 1
        if end_step:
            trim_path(hsp, steps, first_step, end_step)


def trim_close_hsps(profiles: ProfileBlock, targets: SequenceSet, hsps: HspBlock) -> HspBlock:
    """Return `hsps`, of which those of close homologues have lost the flanks that BLOSUM62 does not support."""
    records = hsps.records
    trimmed = HspBlock(records.copy(), hsps.steps.copy())
    _trim_paths(
        _load_blosum62(),
        profiles.codes,
        profiles.sequences.offsets[records["profile_index"]] + records["query_start"],
        targets.codes,
        targets.offsets[records["target_index"]] + records["target_start"],
        *trimmed,
    )
    counts = count_alignment_columns(profiles, targets, trimmed)
    is_close = counts["nident"] >= _MIN_CLOSE_IDENTITY * trimmed.records["step_count"]
    is_close &= counts["score"] >= _MIN_SCORE_FRACTION * records["masked_score"]
    return HspBlock.concatenate([hsps, trimmed]).take(np.arange(len(records)) + len(records) * is_close)
