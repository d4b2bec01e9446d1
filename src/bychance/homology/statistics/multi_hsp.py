"""How much independent evidence each further HSP of a target adds, as with the copies of a repeated domain."""

from typing import Any

import numpy as np

from bychance.arrays import Float64Array, Int64Array
from bychance.homology.model.arrays import RecordArray
from bychance.homology.model.hsp_block import DELETION, INSERTION, MATCH
from bychance.kernel import inner_noalloc_kernel, kernel
from bychance.sequences.alphabet import CodeArray

_MAX_COPY_COUNT = 64
_NO_RESIDUE = 255
_MOTIF_LENGTH = 20
_MAX_INDEPENDENT_IDENTITY = 0.3
_MIN_DUPLICATE_IDENTITY = 0.7
"""Two copies this identical to each other match an unrelated query equally well, and count as one."""


@inner_noalloc_kernel
def _project_onto_query(hsp: Any, all_steps: CodeArray, target: CodeArray, residues: CodeArray) -> None:
    """Write the target residue that `hsp` aligns with each query position to `residues`, or `_NO_RESIDUE`."""
    residues[:] = _NO_RESIDUE
    row = hsp["query_start"]
    column = hsp["target_start"]
    for step in all_steps[hsp["first_step"] : hsp["first_step"] + hsp["step_count"]]:
        if step == MATCH:
            residues[row] = target[column]
        row += step != DELETION
        column += step != INSERTION


@inner_noalloc_kernel
def _compute_copy_weight(hsp: Any, residues: CodeArray, earlier_copies: CodeArray) -> float:
    """Return the weight, from 0 to 1, of `hsp` with its projected `residues`, given those of the better HSPs.

    It falls as the copy approaches a duplicate of an earlier one. If it shares a motif's length of the query with
    earlier copies, it counts only by the fraction of the query that it shares: a repeated domain matches the whole
    query again, whereas a short motif that recurs in the target is no further evidence about the rest.
    """
    span = hsp["query_end"] - hsp["query_start"]
    max_identical_count = repeated_count = 0
    for earlier in earlier_copies:
        identical_count = 0
        for row in range(hsp["query_start"], hsp["query_end"]):
            identical_count += residues[row] == earlier[row] != _NO_RESIDUE
        max_identical_count = max(max_identical_count, identical_count)
    for row in range(hsp["query_start"], hsp["query_end"]):
        is_repeated = False
        for earlier in earlier_copies:
            is_repeated |= earlier[row] != _NO_RESIDUE
        repeated_count += is_repeated
    identity_range = _MIN_DUPLICATE_IDENTITY - _MAX_INDEPENDENT_IDENTITY
    independence = min(max((_MIN_DUPLICATE_IDENTITY - max_identical_count / span) / identity_range, 0.0), 1.0)
    return independence * (1 - min(repeated_count / _MOTIF_LENGTH, 1.0) * (1 - repeated_count / len(residues)))


@kernel
def compute_copy_weights(
    order: Int64Array,
    pair_offsets: Int64Array,
    hsps: RecordArray,
    all_steps: CodeArray,
    profile_lengths: Int64Array,
    target_codes: CodeArray,
    target_offsets: Int64Array,
) -> Float64Array:
    """Return each HSP's weight as further evidence: 0 for its pair's best, NaN if it overlaps a better one's target.

    Pair k has the HSPs `order[pair_offsets[k]:pair_offsets[k + 1]]`, best first.
    """
    weights = np.zeros(len(hsps))
    copy_indices = np.empty(_MAX_COPY_COUNT, np.int64)
    for pair in range(len(pair_offsets) - 1):
        members = order[pair_offsets[pair] : pair_offsets[pair + 1]]
        if len(members) == 1:
            continue
        target = target_codes[target_offsets[hsps[members[0]]["target_index"]] :]
        query_length = profile_lengths[hsps[members[0]]["profile_index"]]
        residues = np.empty((min(len(members), _MAX_COPY_COUNT), query_length), np.uint8)
        copy_count = 0
        for hsp_index in members:
            hsp = hsps[hsp_index]
            is_separate = copy_count < _MAX_COPY_COUNT
            for other_index in copy_indices[:copy_count]:
                other = hsps[other_index]
                overlap = min(hsp["target_end"], other["target_end"]) - max(hsp["target_start"], other["target_start"])
                is_separate &= 4 * overlap < hsp["target_end"] - hsp["target_start"]
            if not is_separate:
                weights[hsp_index] = np.nan
                continue
            _project_onto_query(hsp, all_steps, target, residues[copy_count])
            if copy_count:
                weights[hsp_index] = _compute_copy_weight(hsp, residues[copy_count], residues[:copy_count])
            copy_indices[copy_count] = hsp_index
            copy_count += 1
    return weights
