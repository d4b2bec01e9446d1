"""Extract the flanks of a primary motif's best sites, and scan them for partner motifs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import Float64Array, Int64Array
from bychance.motifs.known.best_sites import create_scanner, find_best_sites
from bychance.motifs.model import count_column_bases, extract_site_codes
from bychance.sequences.dna_block import UNKNOWN_BASE, DnaBlock, complement_bases
from bychance.sequences.motif import (
    MIN_INFORMATIVE_BITS,
    MotifMatrix,
    compute_information_content,
    reverse_complement_matrix,
)

ORIENTATIONS = ("downstream same", "downstream opposite", "upstream opposite", "upstream same")
"""Indexed by `2 * side + strand`, where `strand` is the partner's in a flank read away from the primary site."""
CONTEXT_LENGTH = 40
"""The number of bases on each side of a pair of sites that are compared to detect homologous sequences."""
_BIASED_FLANK_LENGTH = 3
"""A factor can have base preferences this many positions beyond the ends of its motif."""
_MIN_PALINDROME_SIMILARITY = 0.9
_BASES_PER_BATCH = 1e8
_MAX_PARTNERS_PER_BATCH = 200
"""Less than 256, since hits are sorted by a one-byte partner index."""


def trim_to_core(matrix: MotifMatrix) -> MotifMatrix:
    """Remove uninformative columns from both ends of `matrix`, unless all are. Gaps are measured between such cores."""
    informative_columns = np.flatnonzero(compute_information_content(matrix) >= MIN_INFORMATIVE_BITS)
    if not len(informative_columns):
        return matrix
    return matrix[informative_columns[0] : informative_columns[-1] + 1]


def is_palindrome(matrix: MotifMatrix) -> bool:
    """Return whether `matrix` nearly equals its reverse complement, by the cosine of their deviations from 0.25."""
    deviations = matrix - 0.25
    reverse_deviations = reverse_complement_matrix(matrix) - 0.25
    return bool((deviations * reverse_deviations).sum() > _MIN_PALINDROME_SIMILARITY * (deviations**2).sum())


@dataclass(frozen=True)
class Flanks:
    """The two flanks of each primary site, one per row: all downstream flanks, then all upstream flanks.

    Each row reads away from the site, so upstream flanks are reverse-complemented. It contains `CONTEXT_LENGTH` bases,
    the whole site, and the flank.
    """

    codes: NDArray[np.uint8]
    sides: Int64Array
    """Per row, 0 for downstream and 1 for upstream. Both flanks of a palindrome count as downstream."""
    flank_start: int
    """The first column after the site."""
    site_width: int

    @classmethod
    def from_best_sites(
        cls,
        sequences: DnaBlock,
        matrix: MotifMatrix,
        background: Float64Array,
        strand_count: int,
        flank_length: int,
        seed: int,
    ) -> Self:
        """Extract `flank_length + CONTEXT_LENGTH` bases on each side of `matrix`'s best site in each sequence.

        Sequences without a site are omitted. `seed` breaks ties between sites.
        """
        scanner = create_scanner([matrix], background, strand_count)
        best_sites = find_best_sites(scanner, sequences, np.random.default_rng(seed))
        sequence_indices = np.flatnonzero(best_sites.pvalues[0] < 1)
        positions = sequences.offsets[sequence_indices] + best_sites.starts[0, sequence_indices]
        is_minus = best_sites.strands[0, sequence_indices] == 1
        width = len(matrix)
        forward_codes = extract_site_codes(
            sequences, sequence_indices, positions, is_minus, width, flank_length + CONTEXT_LENGTH
        )
        reverse_codes = complement_bases(forward_codes)[:, ::-1]
        codes = np.vstack([forward_codes, reverse_codes])[:, flank_length:]
        upstream_side = 0 if strand_count == 2 and is_palindrome(matrix) else 1
        sides = np.repeat([0, upstream_side], len(sequence_indices))
        return cls(codes, sides, flank_start=CONTEXT_LENGTH + width, site_width=width)

    @cached_property
    def _cumulative_known_counts(self) -> Int64Array:
        """Element `[row, n]` is the number of known bases among the first `n` of that flank."""
        is_known = self.codes[:, self.flank_start :] < UNKNOWN_BASE
        return np.pad(is_known, ((0, 0), (1, 0))).cumsum(axis=1, dtype=np.int16)

    def count_windows(self, width: int, gap_count: int) -> Float64Array:
        """Count the flanks that have `width` known bases at each gap, as an array of shape (orientations, gaps)."""
        cumulative_counts = self._cumulative_known_counts
        known_counts = cumulative_counts[:, width : width + gap_count] - cumulative_counts[:, :gap_count]
        is_complete = known_counts == width
        return np.array([is_complete[self.sides == side].sum(axis=0) for side in (0, 0, 1, 1)], float)

    @cached_property
    def _base_frequency_ratios(self) -> Float64Array:
        """Base frequencies next to the site divided by those in the rest of the flank; shape (sides, positions, 4)."""
        codes_by_side = [self.codes[self.sides == side, self.flank_start :] for side in (0, 1)]
        counts = np.array([count_column_bases(codes, np.ones(len(codes))) for codes in codes_by_side])
        proximal_counts = counts[:, :_BIASED_FLANK_LENGTH] + 1
        distal_counts = counts[:, _BIASED_FLANK_LENGTH:].sum(axis=1, keepdims=True) + 1
        proximal_frequencies = proximal_counts / proximal_counts.sum(axis=2, keepdims=True)
        distal_frequencies = distal_counts / distal_counts.sum(axis=2, keepdims=True)
        return proximal_frequencies / distal_frequencies

    def compute_flank_bias(self, partner: MotifMatrix, gap_count: int) -> Float64Array:
        """Return the factor by which the primary factor's flanking base preferences raise the rate of `partner` sites.

        The result has shape (orientations, gaps), is at least 1, and exceeds 1 only at the smallest gaps.
        """
        factors = np.ones((2, 2, gap_count))
        partner_strands = np.array([partner, reverse_complement_matrix(partner)])
        for gap in range(_BIASED_FLANK_LENGTH):
            column_count = min(_BIASED_FLANK_LENGTH - gap, len(partner))
            frequency_ratios = self._base_frequency_ratios[:, None, gap : gap + column_count]
            column_factors = (frequency_ratios * partner_strands[:, :column_count]).sum(axis=3)
            factors[:, :, gap] = column_factors.prod(axis=2)
        return factors.reshape(len(ORIENTATIONS), gap_count).clip(1)


class PartnerSites(NamedTuple):
    """The sites of one partner motif in the flanks, as parallel arrays."""

    flank_index: Int64Array
    orientation: Int64Array
    """An index into `ORIENTATIONS`."""
    gap: Int64Array
    pvalue: Float64Array


def scan_flanks(
    flanks: Flanks, partners: Sequence[MotifMatrix], background: Float64Array, strand_count: int, gap_count: int
) -> Iterator[PartnerSites]:
    """Yield, for each of `partners` in order, its sites in `flanks` at gaps less than `gap_count`.

    If `strand_count` is 1, only sites on the primary site's strand are kept. If it is 2, a palindromic partner counts
    once per position, with its better p-value and the orientation "same".
    """
    batch_size = int(np.clip(_BASES_PER_BATCH / flanks.codes.size, 1, _MAX_PARTNERS_PER_BATCH))
    for batch_start in range(0, len(partners), batch_size):
        batch = partners[batch_start : batch_start + batch_size]
        scanner = create_scanner(batch, background, strand_count=2)
        row_length = gap_count + scanner.widths.max()
        codes = flanks.codes[:, flanks.flank_start : flanks.flank_start + row_length].copy()
        # The rows are scanned as one sequence, so an unknown base separates them.
        codes[:, -1] = UNKNOWN_BASE
        hits = scanner.find_hits(codes.ravel())
        flank_indices, gaps = np.divmod(hits.position, row_length)
        partner_indices, strands = np.divmod(hits.pattern, 2)

        keep_mask = gaps < gap_count
        if strand_count == 1:
            # The second half of the rows are the upstream flanks, which are reverse-complemented.
            keep_mask &= strands == flank_indices // (len(codes) // 2)
        hit_indices = np.flatnonzero(keep_mask)
        hit_indices = hit_indices[np.argsort(partner_indices[hit_indices].astype(np.uint8), kind="stable")]
        boundaries = np.searchsorted(partner_indices[hit_indices], np.arange(len(batch) + 1))
        for partner, start, end in zip(batch, boundaries, boundaries[1:], strict=False):
            selected = hit_indices[start:end]
            if strand_count == 2 and is_palindrome(partner):
                selected = selected[np.argsort(hits.score_level[selected], kind="stable")]
                _, best_indices = np.unique(hits.position[selected], return_index=True)
                selected = selected[best_indices]
                # Orientation 0 is "downstream same", and 3 is "upstream same".
                orientations = 3 * flanks.sides[flank_indices[selected]]
            else:
                orientations = 2 * flanks.sides[flank_indices[selected]] + strands[selected]
            pvalues = scanner.pvalues[hits.score_level[selected]]
            yield PartnerSites(flank_indices[selected], orientations, gaps[selected], pvalues)
