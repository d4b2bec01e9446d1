"""Test which motifs lie at a fixed gap and orientation from a primary motif's best site.

The site count at one gap is compared with the counts at neighbouring gaps, so any smooth trend is part of the null:
for example, that of two motifs that are both concentrated at peak summits.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.inference.calibration import CalibrationCheck
from bychance.inference.corrections import adjust
from bychance.inference.matched import compute_poisson_binomial_log_tail
from bychance.inference.options import ALPHA
from bychance.motifs.interspersed_repeats import flag_homologous_copies
from bychance.motifs.known.best_sites import MAX_SITE_PVALUE
from bychance.motifs.known.flanks import (
    CONTEXT_LENGTH,
    ORIENTATIONS,
    Flanks,
    PartnerSites,
    is_palindrome,
    scan_flanks,
    trim_to_core,
)
from bychance.motifs.model import count_column_bases
from bychance.sequences.dna_block import DnaBlock, compute_base_frequencies
from bychance.sequences.motif import KnownMotif, MotifMatrix, reverse_complement_matrix

_SITE_PVALUE_THRESHOLDS = (MAX_SITE_PVALUE, 1e-4)
_VERDICT_ORDER = ("finding", "echo", "repeat", "chance")
_NEIGHBOUR_RADIUS = 8
_MIN_FOLD_ENRICHMENT = 1.5
"""The null allows a gap this multiple of its neighbours' site rate, since real trends are not exactly smooth."""
_TREND_PSEUDOCOUNT = 10
_MAX_FLANK_BIAS_MULTIPLE = 6
"""A count above this multiple of the count that flank bias predicts is not attributed to that bias."""
_MAX_SHARED_SITE_FRACTION = 0.2
_MIN_REPEAT_FRACTION = 0.3
_MAX_SPACINGS_PER_PAIR = 8
_JOINT_PSEUDOCOUNT = 0.25
_DECOY_COUNT = 200
_DECOY_LENGTH = 6
_DECOY_DESCRIPTION = "random words, each tested for a fixed gap from a scrambled copy of the primary motif"


@dataclass(frozen=True, eq=False)
class Spacing:
    """The test of one pair of motifs at one gap and orientation."""

    primary: KnownMotif
    secondary: KnownMotif
    gap: int
    orientation: int
    """An index into `ORIENTATIONS`."""
    sequences: int
    """The number of sequences with the secondary motif at this gap and orientation."""
    expected: float
    """The number of such sequences that the neighbouring gaps predict."""
    primary_sites: int
    """The number of sequences with a site of the primary motif."""
    log_pvalue: float
    """Corrected for the gaps, orientations and thresholds tested. Homologous sequences count once."""
    histogram: Int64Array
    """The secondary motif's site counts, of shape (orientations, gaps)."""
    joint: MotifMatrix | None = None
    """The base frequencies of both sites and the gap between them, along the primary motif's strand."""
    is_repeat: bool = False
    echo_of: str | None = None
    """The id of the secondary motif of a more significant spacing with which this one is redundant."""
    log_qvalue: float = 0.0

    @property
    def verdict(self) -> str:
        """`finding` or, if redundant, `echo` when significant; otherwise `repeat` (homologous copies) or `chance`."""
        if self.log_qvalue > math.log(ALPHA):
            return "repeat" if self.is_repeat else "chance"
        return "echo" if self.echo_of else "finding"


class _SupportedSpacing(NamedTuple):
    """A spacing, and the flanks that have the partner at its gap and orientation."""

    spacing: Spacing
    flank_indices: Int64Array


class _GapNullModel(NamedTuple):
    """A binomial null for the site count at each gap, conditional on the total at that gap and its neighbours.

    The arrays have shape (thresholds, orientations, gaps). A *cell* is one index into them.
    """

    neighbour_counts: Float64Array
    """The number of sites at the neighbouring gaps."""
    odds: Float64Array
    """The odds that a site is at this gap rather than at a neighbouring one."""

    @classmethod
    def from_counts(cls, site_counts: Int64Array, window_counts: Float64Array, flank_bias: Float64Array) -> Self:
        """Fit the null to `site_counts`, of shape (thresholds, orientations, gaps).

        A gap's odds are its `window_counts` (orientations, gaps) relative to its neighbours', multiplied by
        `flank_bias`, by the local trend and by `_MIN_FOLD_ENRICHMENT`.
        """
        gaps = np.arange(window_counts.shape[1])
        gap_differences = gaps[:, None] - gaps
        neighbour_mask = ((gap_differences != 0) & (np.abs(gap_differences) <= _NEIGHBOUR_RADIUS)).astype(float)
        neighbour_window_counts = (window_counts @ neighbour_mask).clip(1)

        # Next to the primary site all neighbours are at larger gaps, so a decreasing trend is extrapolated inwards.
        # It is estimated from the next two bands of `_NEIGHBOUR_RADIUS` gaps.
        band_indices = (gap_differences - 1) // _NEIGHBOUR_RADIUS
        band_masks = ((band_indices == band_index).astype(float) for band_index in (0, 1))
        inner_rates, outer_rates = (
            (site_counts @ band_mask + _TREND_PSEUDOCOUNT) / (window_counts @ band_mask + 1) for band_mask in band_masks
        )
        mean_neighbour_offsets = (neighbour_mask * gap_differences).sum(axis=0).clip(0) / neighbour_mask.sum(axis=0)
        trend = (inner_rates / outer_rates).clip(1) ** (mean_neighbour_offsets / _NEIGHBOUR_RADIUS)

        odds = _MIN_FOLD_ENRICHMENT * flank_bias * trend * window_counts / neighbour_window_counts
        return cls(site_counts @ neighbour_mask, odds)

    def compute_log_pvalue(self, cell: tuple[int, int, int], site_count: int) -> float:
        """Return the log binomial tail for at least `site_count` sites in `cell` (threshold, orientation, gap)."""
        trial_count = site_count + int(self.neighbour_counts[cell])
        null_probability = self.odds[cell] / (1 + self.odds[cell])
        return compute_poisson_binomial_log_tail(np.full(trial_count, null_probability), site_count)

    def compute_log_likelihood_ratios(self, site_counts: Int64Array) -> Float64Array:
        """Return each cell's binomial log-likelihood ratio for an excess, or 0 if none. It bounds the log p-value."""
        trial_counts = (site_counts + self.neighbour_counts).clip(1)
        null_probabilities = (self.odds / (1 + self.odds)).clip(1e-9)
        ratios = site_counts * np.log(site_counts.clip(1) / trial_counts / null_probabilities)
        neighbour_fractions = self.neighbour_counts.clip(1) / trial_counts
        ratios += self.neighbour_counts * np.log(neighbour_fractions / (1 - null_probabilities))
        return np.where(site_counts > trial_counts * null_probabilities, ratios, 0)


def _fit_gap_null_model(
    flanks: Flanks, partner_core: MotifMatrix, site_counts: Int64Array, window_counts: Float64Array
) -> _GapNullModel:
    """Fit the null to one partner's `site_counts`, allowing for the base preferences next to the primary site.

    A partner that most sequences contain creates those preferences itself, and is then far more frequent than they
    predict. No allowance is made in such cells.
    """
    flank_bias = flanks.compute_flank_bias(partner_core, window_counts.shape[1])
    predicted_counts = flank_bias * window_counts * np.array(_SITE_PVALUE_THRESHOLDS)[:, None, None]
    exceeds_bias = site_counts > _MAX_FLANK_BIAS_MULTIPLE * (1 + predicted_counts)
    return _GapNullModel.from_counts(site_counts, window_counts, np.where(exceeds_bias, 1, flank_bias))


def _compute_homologous_fraction(flanks: Flanks, flank_indices: Int64Array, gap: int, partner_width: int) -> float:
    """Return the fraction of the selected flanks that are homologous copies, judged by the bases outside both sites."""
    primary_start = flanks.flank_start - flanks.site_width
    partner_start = flanks.flank_start + gap
    partner_end = partner_start + partner_width
    context_columns = np.r_[
        :primary_start, flanks.flank_start : partner_start, partner_end : partner_end + CONTEXT_LENGTH
    ]
    context_codes = flanks.codes[flank_indices[:, None], context_columns]
    return float(flag_homologous_copies(context_codes).mean())


def _build_joint_matrix(flanks: Flanks, flank_indices: Int64Array, gap: int, partner_width: int) -> MotifMatrix:
    """Return the base frequencies of the selected flanks, from the primary site's start to the partner site's end."""
    start = flanks.flank_start - flanks.site_width
    end = flanks.flank_start + gap + partner_width
    counts = count_column_bases(flanks.codes[flank_indices, start:end], np.ones(len(flank_indices)))
    smoothed_counts = counts + _JOINT_PSEUDOCOUNT
    return smoothed_counts / smoothed_counts.sum(axis=1, keepdims=True)


def _test_motif_pair(
    primary: KnownMotif,
    partner: KnownMotif,
    flanks: Flanks,
    sites: PartnerSites,
    window_counts: Float64Array,
    max_gap: int,
    tested_orientation_count: int,
) -> Iterator[_SupportedSpacing]:
    """Yield the best spacing of `partner`'s `sites` around `primary`, then any others that are significant alone.

    `window_counts` has shape (orientations, gaps), and extends past `max_gap` to provide neighbours. P-values are
    Bonferroni-corrected for gaps, orientations and site thresholds. A significant spacing is retested without its
    homologous copies.
    """
    partner_core = trim_to_core(partner.matrix)
    orientation_count, gap_count = window_counts.shape
    site_bins = sites.orientation * gap_count + sites.gap
    flat_counts = [
        np.bincount(site_bins[sites.pvalue <= threshold], minlength=window_counts.size)
        for threshold in _SITE_PVALUE_THRESHOLDS
    ]
    site_counts = np.array(flat_counts).reshape(-1, orientation_count, gap_count)
    null_model = _fit_gap_null_model(flanks, partner_core, site_counts, window_counts)
    log_likelihood_ratios = null_model.compute_log_likelihood_ratios(site_counts)[:, :, : max_gap + 1]
    mean_testable_gaps = np.count_nonzero(window_counts[:, : max_gap + 1]) / orientation_count
    test_count = tested_orientation_count * len(_SITE_PVALUE_THRESHOLDS) * mean_testable_gaps
    log_test_count = math.log(max(test_count, 1))

    ranked_bins = np.argsort(-log_likelihood_ratios.max(axis=0).ravel(), kind="stable")
    for rank, flat_index in enumerate(ranked_bins[:_MAX_SPACINGS_PER_PAIR]):
        orientation, gap = divmod(int(flat_index), max_gap + 1)
        threshold_index = int(log_likelihood_ratios[:, orientation, gap].argmax())
        cell = (threshold_index, orientation, gap)
        log_pvalue = min(null_model.compute_log_pvalue(cell, int(site_counts[cell])) + log_test_count, 0.0)
        passes_threshold = sites.pvalue <= _SITE_PVALUE_THRESHOLDS[threshold_index]
        flank_indices = sites.flank_index[(site_bins == orientation * gap_count + gap) & passes_threshold]
        homologous_fraction = 0.0
        joint_matrix = None
        if log_pvalue <= math.log(ALPHA):
            homologous_fraction = _compute_homologous_fraction(flanks, flank_indices, gap, len(partner_core))
            independent_count = round(len(flank_indices) * (1 - homologous_fraction))
            log_pvalue = min(null_model.compute_log_pvalue(cell, independent_count) + log_test_count, 0.0)
            joint_matrix = _build_joint_matrix(flanks, flank_indices, gap, len(partner_core))
            if ORIENTATIONS[orientation].startswith("upstream"):
                joint_matrix = reverse_complement_matrix(joint_matrix)
        elif rank > 0:
            return
        spacing = Spacing(
            primary=primary,
            secondary=partner,
            gap=gap,
            orientation=orientation,
            sequences=len(flank_indices),
            expected=float(null_model.neighbour_counts[cell] * null_model.odds[cell] / _MIN_FOLD_ENRICHMENT),
            primary_sites=len(flanks.sides) // 2,
            log_pvalue=log_pvalue,
            histogram=site_counts[threshold_index, :, : max_gap + 1].copy(),
            joint=joint_matrix,
            is_repeat=homologous_fraction >= _MIN_REPEAT_FRACTION,
        )
        yield _SupportedSpacing(spacing, flank_indices)


def _mark_redundant_spacings(
    ranked_spacings: Sequence[_SupportedSpacing], flank_count: int, flank_length: int
) -> list[Spacing]:
    """Return the spacings, with `echo_of` set where many partner sites overlap those of a more significant spacing.

    `ranked_spacings` is sorted by p-value. Only significant spacings are compared.
    """
    covering_ranks = np.full((flank_count, flank_length), -1, np.int32)
    spacings = []
    for rank, (spacing, flank_indices) in enumerate(ranked_spacings):
        if spacing.log_pvalue <= math.log(ALPHA):
            partner_width = len(trim_to_core(spacing.secondary.matrix))
            site_index = (flank_indices[:, None], spacing.gap + np.arange(partner_width))
            overlapped_ranks = covering_ranks[site_index]
            is_covered: BoolArray = overlapped_ranks >= 0
            source_rank = rank
            if is_covered.any(axis=1).mean() > _MAX_SHARED_SITE_FRACTION:
                # The remaining sites of a redundant spacing are weaker sites of the same partner.
                source_rank = int(np.bincount(overlapped_ranks[is_covered]).argmax())
                spacing = replace(spacing, echo_of=ranked_spacings[source_rank].spacing.secondary.id)
            covering_ranks[site_index] = np.where(is_covered, overlapped_ranks, source_rank)
        spacings.append(spacing)
    return spacings


def find_spacings_for_primary(
    sequences: DnaBlock,
    primary: KnownMotif,
    partners: Sequence[KnownMotif],
    strand_count: int,
    max_gap: int,
    seed: int,
    min_log_pvalues: Mapping[KnownMotif, float] | None = None,
) -> list[Spacing]:
    """Test each of `partners` around `primary`'s best sites, and return the spacings by p-value, without q-values.

    Redundant spacings are marked. `min_log_pvalues` sets a lower bound on the log p-values of some partners. The
    result is empty if no sequence has a site of `primary`.
    """
    min_log_pvalues = min_log_pvalues or {}
    background = compute_base_frequencies(sequences.count_bases() + 1, 2)
    cores = [trim_to_core(partner.matrix) for partner in partners]
    core_widths = set(map(len, cores))
    gap_count = max_gap + 2 * _NEIGHBOUR_RADIUS + 1
    flank_length = gap_count + max(core_widths)
    primary_core = trim_to_core(primary.matrix)
    flanks = Flanks.from_best_sites(sequences, primary_core, background, strand_count, flank_length, seed)
    if not len(flanks.sides):
        return []

    window_counts_by_width = {width: flanks.count_windows(width, gap_count) for width in core_widths}
    sites_by_partner = scan_flanks(flanks, cores, background, strand_count, gap_count)
    supported_spacings = []
    for partner, core, sites in zip(partners, cores, sites_by_partner, strict=True):
        orientation_count = 4 if strand_count == 2 and not is_palindrome(core) else 2
        min_log_pvalue = min_log_pvalues.get(partner, -math.inf)
        window_counts = window_counts_by_width[len(core)]
        pair_spacings = _test_motif_pair(primary, partner, flanks, sites, window_counts, max_gap, orientation_count)
        for spacing, flank_indices in pair_spacings:
            bounded_spacing = replace(spacing, log_pvalue=max(spacing.log_pvalue, min_log_pvalue))
            supported_spacings.append(_SupportedSpacing(bounded_spacing, flank_indices))
    supported_spacings.sort(key=lambda supported: supported.spacing.log_pvalue)
    return _mark_redundant_spacings(supported_spacings, len(flanks.sides), flank_length)


def find_spacings(
    bases: DnaBlock,
    pairs: Sequence[tuple[KnownMotif, Sequence[KnownMotif]]],
    strands: int,
    max_gap: int,
    seed: int,
    floors: Mapping[KnownMotif, float] | None = None,
) -> list[Spacing]:
    """Test each `(primary, partners)` of `pairs`, and return the spacings with q-values, by verdict and then p-value.

    `bases` must contain only independent sequences, and is scanned on 1 or 2 `strands`. `floors` sets a lower bound
    on the log p-values of some partners.
    """
    spacings = []
    for primary, partners in pairs:
        if partners:
            spacings += find_spacings_for_primary(bases, primary, partners, strands, max_gap, seed, floors)
    log_qvalues = adjust([spacing.log_pvalue for spacing in spacings], log=True).tolist()
    spacings = [
        replace(spacing, log_qvalue=log_qvalue) for spacing, log_qvalue in zip(spacings, log_qvalues, strict=True)
    ]
    return sorted(spacings, key=lambda spacing: (_VERDICT_ORDER.index(spacing.verdict), spacing.log_pvalue))


def check_spacing_calibration(
    sequences: DnaBlock, primary: KnownMotif, strand_count: int, max_gap: int, seed: int
) -> CalibrationCheck:
    """Check the calibration of spacing p-values on decoys: random k-mers around a column-shuffled copy of `primary`."""
    rng = np.random.default_rng(seed)
    decoy_primary = replace(primary, matrix=rng.permutation(trim_to_core(primary.matrix)))
    kmers = rng.integers(4, size=(_DECOY_COUNT, _DECOY_LENGTH))
    decoy_partners = [replace(primary, matrix=np.eye(4)[kmer]) for kmer in kmers]
    best_pvalues: dict[KnownMotif, float] = {}
    for spacing in find_spacings_for_primary(sequences, decoy_primary, decoy_partners, strand_count, max_gap, seed):
        best_pvalues.setdefault(spacing.secondary, math.exp(spacing.log_pvalue))
    return CalibrationCheck.from_pvalues(list(best_pvalues.values()), len(best_pvalues), _DECOY_DESCRIPTION)
