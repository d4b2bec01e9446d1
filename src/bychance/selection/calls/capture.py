"""Inferring uneven exome capture, or a gene panel, from the distribution of the mutations.

A unit is a transcript or an exon. It drops out if it was not sequenced.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, gammaln

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.kernel import kernel
from bychance.selection.reference.coding_sites import CodingSites
from bychance.selection.reference.substitution_classes import (
    EXCLUDED_SITE_TYPE,
    FULL_CLASS_COUNT,
    SITE_TYPES_PER_TRINUCLEOTIDE,
    TRINUCLEOTIDE_COUNT,
    SiteTypeArray,
    has_central_gc,
)

UNIFORM_CAPTURE_NOTE = (
    "Every coding base was taken as sequenced: the mutations show no sign of a panel or of lost exons."
)
CALLABLE_REGIONS_NOTE = "The bases in --callable were taken as sequenced."

_GC_BIN_COUNT = 8
_EXPOSURE_BINS_PER_DOUBLING = 4
_SIGNIFICANCE_LEVEL = 0.001
_SHAPE_GRID = np.array([0.5, 1, 2, 5, 20, 1000])[:, None, None]
_LOG2_RATE_GRID = np.concatenate([np.arange(-4, -1, 0.5), np.arange(-1, 1.5, 0.1), np.arange(1.5, 11, 0.25)])
_RATE_GRID = 2 ** _LOG2_RATE_GRID[:, None]
_DROPOUT_GRID = np.array([0, 0.02, 0.05, *np.arange(0.1, 0.95, 0.1), 0.95, 0.98, 0.995, 0.999])
_MIN_PROBABILITY = 1e-300
_MIN_EXPECTED_COUNT = 1e-6
_RATE_PSEUDOCOUNT = 0.5
_COMPLETE_CAPTURE_FRACTION = 0.98
"""With at least this fraction of bases sequenced, uneven capture is reported as a GC trend and not as dropout."""


class _CaptureFit(NamedTuple):
    relative_rates: Float64Array
    """The posterior mean of each unit's observed mutation rate, relative to its expected rate."""
    dropout_probabilities: Float64Array
    """The posterior probability that each unit was not sequenced."""


def _assign_gc_bins(gc_fractions: Float64Array, expected: Float64Array) -> Int64Array:
    """Return each unit's GC bin. The bins ascend in `gc_fractions`, and have about equal sums of `expected`."""
    order = np.argsort(gc_fractions, kind="stable")
    cumulative_fractions = np.cumsum(expected[order]) / expected.sum()
    gc_bins = np.empty(len(gc_fractions), np.int64)
    gc_bins[order] = (cumulative_fractions * _GC_BIN_COUNT).astype(np.int64).clip(0, _GC_BIN_COUNT - 1)
    return gc_bins


def _compute_grid_log_likelihoods(observed: Int64Array, expected: Float64Array, gc_bins: Int64Array) -> Float64Array:
    """Return zero-inflated negative binomial log likelihoods, indexed by `[GC bin, shape, rate, dropout fraction]`.

    The last three axes follow `_SHAPE_GRID`, `_RATE_GRID` and `_DROPOUT_GRID`. A unit's mean is the rate times its
    `expected` count. Terms that depend only on the `observed` counts are omitted.
    """
    # Units with the same count, rounded expectation and GC bin form a group, which is evaluated once.
    exposure_bins = np.round(_EXPOSURE_BINS_PER_DOUBLING * np.log2(expected)).astype(np.int64)
    min_exposure_bin = exposure_bins.min()
    exposure_bin_count = np.ptp(exposure_bins) + 1
    unit_keys = (observed * exposure_bin_count + exposure_bins - min_exposure_bin) * _GC_BIN_COUNT + gc_bins
    group_keys, group_sizes = np.unique(unit_keys, return_counts=True)
    group_gc_bins = group_keys % _GC_BIN_COUNT
    group_counts, group_exposure_bins = np.divmod(group_keys // _GC_BIN_COUNT, exposure_bin_count)
    group_exposures = 2 ** ((group_exposure_bins + min_exposure_bin) / _EXPOSURE_BINS_PER_DOUBLING)

    means = _RATE_GRID * group_exposures
    log_pmfs = group_counts * np.log(means / (means + _SHAPE_GRID)) - _SHAPE_GRID * np.log1p(means / _SHAPE_GRID)
    log_pmfs += gammaln(group_counts + _SHAPE_GRID) - gammaln(_SHAPE_GRID)
    dropout_fractions = _DROPOUT_GRID[:, None]
    log_likelihoods = []
    for gc_bin in range(_GC_BIN_COUNT):
        is_zero = (group_gc_bins == gc_bin) & (group_counts == 0)
        is_nonzero = (group_gc_bins == gc_bin) & (group_counts > 0)
        zero_probabilities = dropout_fractions + (1 - dropout_fractions) * np.exp(log_pmfs[:, :, None, is_zero])
        zero_terms = np.log(zero_probabilities.clip(_MIN_PROBABILITY)) @ group_sizes[is_zero]
        count_terms = log_pmfs[:, :, is_nonzero] @ group_sizes[is_nonzero]
        nonzero_terms = count_terms[:, :, None] + group_sizes[is_nonzero].sum() * np.log1p(-_DROPOUT_GRID)
        log_likelihoods.append(zero_terms + nonzero_terms)
    return np.array(log_likelihoods)


def _fit_capture_model(observed: Int64Array, expected: Float64Array, gc_fractions: Float64Array) -> _CaptureFit | None:
    """Fit a zero-inflated negative binomial to the units' `observed` mutation counts in each GC bin, by grid search.

    Return None unless a likelihood ratio test prefers it to one plain negative binomial for all units. Genes differ
    in mutation rate anyway, so only excess zero counts, or a trend with GC content, indicate uneven capture.
    """
    gc_bins = _assign_gc_bins(gc_fractions, expected)
    log_likelihoods = _compute_grid_log_likelihoods(observed, expected, gc_bins)
    log_likelihood_by_shape = log_likelihoods.max(axis=(2, 3)).sum(axis=0)
    null_log_likelihood = log_likelihoods[..., 0].sum(axis=0).max()
    test_statistic = 2 * (log_likelihood_by_shape.max() - null_log_likelihood)
    degrees_of_freedom = 2 * _GC_BIN_COUNT - 1
    if not chdtrc(degrees_of_freedom, test_statistic) < _SIGNIFICANCE_LEVEL:
        return None

    shape_index = log_likelihood_by_shape.argmax()
    grid_index_by_bin = log_likelihoods[:, shape_index].reshape(_GC_BIN_COUNT, -1).argmax(axis=1)
    rate_indices, dropout_indices = np.divmod(grid_index_by_bin[gc_bins], len(_DROPOUT_GRID))
    shape = _SHAPE_GRID[shape_index].item()
    rates = _RATE_GRID[rate_indices, 0]
    dropout_priors = _DROPOUT_GRID[dropout_indices]
    sequenced_zero_probabilities = (1 - dropout_priors) * (1 + rates * expected / shape) ** -shape
    zero_probabilities = (dropout_priors + sequenced_zero_probabilities).clip(_MIN_PROBABILITY)
    dropout_probabilities = (observed == 0) * dropout_priors / zero_probabilities
    relative_rates = (1 - dropout_probabilities) * rates * (shape + observed) / (shape + rates * expected)
    return _CaptureFit(relative_rates, dropout_probabilities)


def detect_unsequenced_units(observed: Int64Array, expected: Float64Array, gc_fractions: Float64Array) -> BoolArray:
    """Mark the units, such as genes, whose posterior probability of not having been sequenced exceeds 0.5.

    `observed` has each unit's mutation count. `expected` is rescaled to the same total.
    """
    scaled_expected = (expected * observed.sum() / expected.sum()).clip(_MIN_EXPECTED_COUNT).astype(float)
    fit = _fit_capture_model(observed, scaled_expected, gc_fractions)
    if fit is None:
        return np.zeros(len(observed), np.bool_)
    return fit.dropout_probabilities > 0.5


def _summarize_exons(coding_sites: CodingSites, site_indices: Int64Array, exon_bounds: Int64Array) -> Float64Array:
    """Return the exons' expected mutation counts, GC base counts and base counts, with shape `(3, exons)`.

    `exon_bounds` are residue indices. The expectation uses trinucleotide rates that are estimated from the mutations
    at `site_indices`. Excluded sites are not counted.
    """
    site_counts = coding_sites.count_sites(FULL_CLASS_COUNT).reshape(TRINUCLEOTIDE_COUNT, -1).sum(axis=1)
    mutated_trinucleotides = coding_sites.site_types[site_indices] // SITE_TYPES_PER_TRINUCLEOTIDE
    mutation_counts = np.bincount(mutated_trinucleotides, minlength=TRINUCLEOTIDE_COUNT)
    site_pseudocount = _RATE_PSEUDOCOUNT * site_counts.sum() / len(site_indices)
    rates = (mutation_counts + _RATE_PSEUDOCOUNT) / (site_counts + site_pseudocount)
    is_gc = has_central_gc(np.arange(TRINUCLEOTIDE_COUNT))
    values_by_trinucleotide = np.column_stack([rates, is_gc, np.ones(TRINUCLEOTIDE_COUNT)])
    # The appended row is for EXCLUDED_SITE_TYPE.
    values_by_trinucleotide = np.vstack([values_by_trinucleotide, np.zeros(3)])
    return _sum_by_exon(coding_sites.site_types, 3 * exon_bounds, values_by_trinucleotide).T


def _format_capture_note(uneven_unit_names: list[str], sequenced_fraction: float) -> str:
    """Return the summary sentences that report uneven capture of the named units: transcripts, exons or both."""
    unit_names = " and ".join(uneven_unit_names)
    if sequenced_fraction < _COMPLETE_CAPTURE_FRACTION:
        evidence = (
            f"Mutations are missing from some {unit_names}, as with a panel or uneven capture: about "
            f"{100 * sequenced_fraction:.2g}% of the coding bases look sequenced."
        )
    else:
        evidence = f"Mutation rates vary with the GC content of {unit_names}, as with uneven capture."
    return f"{evidence} Sites were weighted to match; --callable would be surer."


def weight_sites_by_capture(coding_sites: CodingSites, site_indices: Int64Array) -> tuple[CodingSites, str]:
    """Return `coding_sites` with capture weights fitted to the mutations at `site_indices`, and a summary note.

    The model is fitted to transcripts and then, given gene models, to exons. The mean weight equals the estimated
    fraction of bases that were sequenced. Without evidence of uneven capture, `coding_sites` is returned unchanged.
    """
    if not len(site_indices):
        return coding_sites, UNIFORM_CAPTURE_NOTE
    transcripts = coding_sites.transcripts
    # Without gene models, each transcript is one exon.
    exon_bounds = transcripts.offsets // 3
    if transcripts.models:
        segment_offsets, _ = transcripts.locate_cds_segments(transcripts.models.cds_segments)
        exon_bounds = np.union1d(exon_bounds, segment_offsets // 3)
    expected, gc_counts, base_counts = _summarize_exons(coding_sites, site_indices, exon_bounds)
    exon_count = len(base_counts)
    mutated_exons = np.searchsorted(exon_bounds, site_indices // 3, "right") - 1
    unit_groupings = {"transcripts": coding_sites.get_transcript_indices(3 * exon_bounds[:-1])}
    if transcripts.models:
        unit_groupings["exons"] = np.arange(exon_count)

    exon_weights = np.ones(exon_count)
    sequenced_probabilities = np.ones(exon_count)
    uneven_unit_names = []
    for unit_name, unit_by_exon in unit_groupings.items():
        unit_expected = np.bincount(unit_by_exon, expected * exon_weights)
        unit_gc_counts = np.bincount(unit_by_exon, gc_counts)
        unit_base_counts = np.bincount(unit_by_exon, base_counts)
        has_sites = unit_base_counts > 0
        unit_observed = np.bincount(unit_by_exon[mutated_exons], minlength=len(has_sites))
        scaled_expected = unit_expected[has_sites] * len(site_indices) / unit_expected.sum()
        gc_fractions = unit_gc_counts[has_sites] / unit_base_counts[has_sites]
        fit = _fit_capture_model(unit_observed[has_sites], scaled_expected.clip(_MIN_EXPECTED_COUNT), gc_fractions)
        if fit is not None:
            fit_index_by_exon = (np.cumsum(has_sites) - 1)[unit_by_exon]
            exon_weights *= fit.relative_rates[fit_index_by_exon]
            sequenced_probabilities *= 1 - fit.dropout_probabilities[fit_index_by_exon]
            uneven_unit_names.append(unit_name)
    if not uneven_unit_names:
        return coding_sites, UNIFORM_CAPTURE_NOTE

    sequenced_fraction = np.average(sequenced_probabilities, weights=base_counts)
    exon_weights *= sequenced_fraction / np.average(exon_weights, weights=base_counts)
    capture_weights = np.repeat(exon_weights.astype(np.float32), np.diff(exon_bounds))
    note = _format_capture_note(uneven_unit_names, sequenced_fraction)
    return replace(coding_sites, capture_weights=capture_weights), note


@kernel
def _sum_by_exon(
    site_types: SiteTypeArray, exon_offsets: Int64Array, values_by_trinucleotide: Float64Array
) -> Float64Array:
    """Sum the mutation rate, GC flag and site flag of each exon's bases, and return shape `(exons, 3)`.

    `values_by_trinucleotide` has those three columns, and `exon_offsets` delimit the exons in `site_types`.
    """
    sums = np.zeros((len(exon_offsets) - 1, 3))
    for exon_index in range(len(sums)):
        rate_sum = gc_count = base_count = 0.0
        for site_type in site_types[exon_offsets[exon_index] : exon_offsets[exon_index + 1]]:
            values = values_by_trinucleotide[min(site_type, EXCLUDED_SITE_TYPE) // SITE_TYPES_PER_TRINUCLEOTIDE]
            rate_sum += values[0]
            gc_count += values[1]
            base_count += values[2]
        sums[exon_index] = rate_sum, gc_count, base_count
    return sums
