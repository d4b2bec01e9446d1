"""Find the best site of each known motif in each sequence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bychance.arrays import Float64Array, Int64Array
from bychance.motifs.known.scanner import PwmScanner
from bychance.motifs.model import build_pwm
from bychance.sequences.dna_block import DnaBlock
from bychance.sequences.motif import MotifMatrix

MAX_SITE_PVALUE = 1e-3
_SCORE_BIN_COUNT = 1024
"""A test applies one threshold to cases and controls alike, so site p-values can be less precise than a scan's."""


class BestSites(NamedTuple):
    """Arrays of shape (motifs, sequences)."""

    pvalues: Float64Array
    """1 where the sequence has no site."""
    starts: Int64Array
    """Relative to the start of the sequence."""
    strands: Int64Array
    """0 for the plus strand and 1 for the minus strand."""


def create_scanner(
    matrices: Sequence[MotifMatrix], background: Float64Array, strand_count: int, max_pvalue: float = MAX_SITE_PVALUE
) -> PwmScanner:
    """Create a scanner that scores the probability `matrices` by their log-odds against `background`."""
    pwms = [build_pwm(matrix) - np.log(4 * background) for matrix in matrices]
    return PwmScanner.from_pwms(pwms, background, max_pvalue, strand_count, _SCORE_BIN_COUNT)


def find_best_sites(scanner: PwmScanner, sequences: DnaBlock, rng: np.random.Generator) -> BestSites:
    """Return the highest-scoring site of each of `scanner`'s motifs in each sequence, breaking ties with `rng`."""
    hits = scanner.find_hits(sequences.codes)
    # Hits are assigned from worst to best, so that the best one is written last.
    order = np.argsort(-hits.score_level - rng.random(len(hits.score_level)))
    positions = hits.position[order]
    motif_indices, hit_strands = np.divmod(hits.pattern[order], scanner.strand_count)
    sequence_indices = np.searchsorted(sequences.offsets, positions, "right") - 1

    shape = (len(scanner.widths), sequences.sequence_count)
    pvalues = np.ones(shape)
    starts = np.zeros(shape, np.int64)
    strands = np.zeros(shape, np.int64)
    pvalues[motif_indices, sequence_indices] = scanner.pvalues[hits.score_level[order]]
    starts[motif_indices, sequence_indices] = positions - sequences.offsets[sequence_indices]
    strands[motif_indices, sequence_indices] = hit_strands
    return BestSites(pvalues, starts, strands)
