"""Precompiling the alignment and E-value kernels, which a second process does during a first search.

They are about half of that search's compilation, and are called last.
"""

import numpy as np

from bychance.homology.align.describe import count_columns
from bychance.homology.align.forward import NO_BIAS_PENALTY, compute_forward_scores
from bychance.homology.align.hsps import UNLIMITED_DROP, find_hsps
from bychance.homology.model.candidate_block import CANDIDATE, SearchLimits
from bychance.homology.model.hit_block import HIT
from bychance.homology.model.profile_block import PssmBlock
from bychance.homology.statistics.multi_hsp import compute_copy_weights

PRECOMPILED_KERNELS = (find_hsps, compute_forward_scores, compute_copy_weights, count_columns)


def precompile_kernels() -> None:
    """Call `PRECOMPILED_KERNELS` on empty input, with the types that a protein search gives them."""
    codes = np.zeros(0, np.uint8)
    integers = np.zeros(0, np.int64)
    rows = np.zeros(0, np.int32)
    table = np.zeros((0, 0), np.int32)
    floats = np.zeros((0, 0), np.float32)
    cutoffs = np.zeros((0, 0), np.int64)
    pssms = PssmBlock(integers, table, rows, rows, table, 1, 1, 1)
    limits = SearchLimits(cutoffs, cutoffs, integers, integers, integers)
    candidates = np.zeros(0, CANDIDATE)
    hsps, steps, _ = find_hsps(
        pssms, codes, integers, candidates, limits, integers, UNLIMITED_DROP, np.empty(0, np.int16)
    )
    compute_forward_scores(floats, floats, integers, codes, integers, hsps, steps, floats, NO_BIAS_PENALTY)
    compute_copy_weights(integers, integers, hsps, steps, integers, codes, integers)
    count_columns(pssms, codes, codes, integers, hsps, steps, np.zeros((0, 0), np.bool_), np.zeros(0, HIT))
