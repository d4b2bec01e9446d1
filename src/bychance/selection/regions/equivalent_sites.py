"""The within-protein comparison of dN/dS ON and OFF target.

A mutation's equivalent sites are the sites of its protein that allow the same substitution class and effect. Without
selection, the probability that it is ON target is the context-weighted fraction of those sites that are ON target.
That probability depends on neither the gene's mutation rate nor its dN/dS, so a gene with one mutation is informative
too. The ON/OFF ratio is the factor by which nonsynonymous mutations exceed those null odds, divided by the same factor
for synonymous mutations.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.inference.odds import Trials
from bychance.kernel import inlined, kernel
from bychance.selection.reference.coding_sites import CodingSites, ResidueIndexArray
from bychance.selection.reference.context_weights import fit_context_weights
from bychance.selection.reference.substitution_classes import (
    ALTERNATIVE_BASE_COUNT,
    EFFECT_COUNT,
    EXCLUDED_SITE_TYPE,
    FULL_CLASS_COUNT,
    NONSYNONYMOUS_EFFECTS,
    SITE_TYPES_PER_TRINUCLEOTIDE,
    SYNONYMOUS,
    TRINUCLEOTIDE_COUNT,
    SiteTypeArray,
    build_category_table,
    get_categories,
)

_CATEGORY_COUNT = EFFECT_COUNT * FULL_CLASS_COUNT
_CATEGORIES_PER_TRINUCLEOTIDE = EFFECT_COUNT * ALTERNATIVE_BASE_COUNT
_INITIAL_SITE_CAPACITY = 1024
_BINS_PER_LOG_ODDS_UNIT = 32
"""Null log odds are rounded to this resolution, so that mutations can share a term of the likelihood."""


class _SiteLists(NamedTuple):
    """The equivalent sites of each mutation and their context weights, as flat arrays for the kernels.

    The first five fields have one entry per mutation. An outer pair is the two bases at offsets -2 and +2 of a site.
    """

    start_offsets: Int64Array
    """A mutation's sites are `start_offset:end_offset` of `site_residues` and `site_outer_pairs`."""
    end_offsets: Int64Array
    weight_rows: Int64Array
    """The row of `context_weights` that applies to the mutation's sites."""
    mutation_outer_pairs: NDArray[np.uint8]
    leave_one_out_weights: Float64Array
    """The weight of the sites that have the mutation's own outer pair, fitted without that mutation."""
    site_residues: ResidueIndexArray
    site_outer_pairs: NDArray[np.uint8]
    context_weights: Float64Array
    """Relative mutation rates, of shape (spectrum × substitution class, outer pair)."""

    def take(self, selection: BoolArray | Int64Array) -> _SiteLists:
        """Return the lists of the mutations in `selection`, a mask or indices. The per-site arrays are shared."""
        return self._replace(
            start_offsets=self.start_offsets[selection],
            end_offsets=self.end_offsets[selection],
            weight_rows=self.weight_rows[selection],
            mutation_outer_pairs=self.mutation_outer_pairs[selection],
            leave_one_out_weights=self.leave_one_out_weights[selection],
        )


@dataclass(frozen=True, eq=False)
class EquivalentSites:
    """For each mutation, the sites of its protein that have its class and effect, weighted by five-base context."""

    site_lists: _SiteLists
    residue_indices: Int64Array
    """The mutated residue, among all residues of the `CodingSites`."""
    transcript_indices: Int64Array
    effects: Int64Array

    @classmethod
    def from_mutations(
        cls,
        coding_sites: CodingSites,
        site_indices: Int64Array,
        new_bases: Int64Array,
        spectrum_ids: Int64Array | None = None,
    ) -> Self:
        """List and weight the equivalent sites of the substitutions to `new_bases` at `site_indices`.

        Mutations with the same value in `spectrum_ids` share fitted context weights; by default all of them do.
        """
        categories = get_categories(coding_sites.site_types[site_indices], new_bases, FULL_CLASS_COUNT)
        transcript_indices = coding_sites.get_transcript_indices(site_indices)
        strata, stratum_indices = np.unique(transcript_indices * _CATEGORY_COUNT + categories, return_inverse=True)
        stratum_offsets, stratum_sites = _list_stratum_sites(
            coding_sites.site_types, coding_sites.transcripts.offsets, build_category_table(FULL_CLASS_COUNT), strata
        )

        if spectrum_ids is None:
            spectrum_ids = np.zeros_like(site_indices)
        distinct_spectrum_ids, spectrum_indices = np.unique(spectrum_ids, return_inverse=True)
        spectrum_count = len(distinct_spectrum_ids)
        # A recurrent substitution is used once per spectrum, or it would be mistaken for a mutable context.
        substitution_keys = (4 * site_indices + new_bases) * spectrum_count + spectrum_indices
        _, distinct_rows = np.unique(substitution_keys, return_index=True)

        outer_pairs = coding_sites.outer_base_pairs[site_indices]
        transcript_lengths = np.diff(coding_sites.transcripts.offsets)
        spectrum_fits = []
        for spectrum_index in range(max(spectrum_count, 1)):
            rows = distinct_rows[spectrum_indices[distinct_rows] == spectrum_index]
            # Genes are weighted by mutation density, or a panel's base composition would be fitted as a context effect.
            transcript_mutation_counts = np.bincount(transcript_indices[rows], minlength=len(transcript_lengths))
            exposure = coding_sites.count_sites_by_context(transcript_mutation_counts / transcript_lengths)
            spectrum_fits.append(fit_context_weights(exposure, categories[rows], outer_pairs[rows].astype(np.int64)))
        context_weights = np.concatenate([fitted for fitted, _ in spectrum_fits])
        leave_one_out_table = np.concatenate([leave_one_out for _, leave_one_out in spectrum_fits])

        weight_rows = FULL_CLASS_COUNT * spectrum_indices + categories // EFFECT_COUNT
        site_lists = _SiteLists(
            start_offsets=stratum_offsets[stratum_indices],
            end_offsets=stratum_offsets[stratum_indices + 1],
            weight_rows=weight_rows,
            mutation_outer_pairs=outer_pairs,
            leave_one_out_weights=leave_one_out_table[weight_rows, outer_pairs],
            site_residues=stratum_sites // 3,
            site_outer_pairs=coding_sites.outer_base_pairs[stratum_sites],
            context_weights=context_weights,
        )
        return cls(
            site_lists,
            residue_indices=site_indices // 3,
            transcript_indices=transcript_indices,
            effects=categories % EFFECT_COUNT,
        )

    def take(self, selection: BoolArray | Int64Array) -> EquivalentSites:
        """Return the equivalent sites of the mutations in `selection`, a mask or indices."""
        return EquivalentSites(
            self.site_lists.take(selection),
            self.residue_indices[selection],
            self.transcript_indices[selection],
            self.effects[selection],
        )

    def build_on_target_trials(self, covered: BoolArray) -> OnTargetTrials:
        """Return whether each mutation is ON target, and the null probability of that. `covered` marks ON residues."""
        null_probabilities = _compute_on_probabilities(self.site_lists, covered)
        return OnTargetTrials(self.effects, covered[self.residue_indices], null_probabilities)

    def compute_expected_counts(self) -> tuple[ResidueIndexArray, BoolArray, Float64Array]:
        """Distribute each mutation over its equivalent sites in proportion to their context weights.

        Return three arrays with one entry per listed site: its residue index, whether its substitution is
        nonsynonymous, and its expected mutation count without selection.
        """
        expected_counts, is_nonsynonymous = _distribute_mutations(self.site_lists, self.effects != SYNONYMOUS)
        return self.site_lists.site_residues, is_nonsynonymous, expected_counts

    def compute_decoy_score_components(
        self, covered: BoolArray, transcript_offsets: Int64Array, rotations: Float64Array
    ) -> Float64Array:
        """Return the ON-target excess and its null variance for decoy regions.

        A decoy is the real regions (`covered`, by residue), rotated within each protein by an amount that one row of
        `rotations` determines. Sites that are really ON target and their mutations are excluded, so selection ON
        target cannot affect a decoy. `transcript_offsets` are in bases.

        The result has shape (excess or variance, nonsynonymous or synonymous, decoy).
        """
        protein_offsets = transcript_offsets // 3
        return _sum_decoy_score_components(
            self.site_lists,
            self.residue_indices,
            self.transcript_indices,
            self.effects,
            covered,
            protein_offsets,
            rotations,
        )


class OnTargetTrials(NamedTuple):
    """One Bernoulli trial per mutation, in which a success is a mutation ON target."""

    effects: Int64Array
    is_on: BoolArray
    null_probabilities: Float64Array
    """The probability of being ON target without selection."""

    @classmethod
    def concatenate(cls, trial_sets: Sequence[OnTargetTrials]) -> Self:
        return cls(*map(np.concatenate, zip(*trial_sets, strict=True)))

    def take(self, selection: BoolArray | Int64Array) -> OnTargetTrials:
        """Return the trials of the mutations in `selection`, a mask or indices."""
        return OnTargetTrials(self.effects[selection], self.is_on[selection], self.null_probabilities[selection])

    def build_trials(self, effects: Sequence[int]) -> Trials:
        """Return the mutations that have one of `effects` as binomial trials, binned by their null log odds.

        A mutation whose null probability of being ON target is 0 or 1 is uninformative and is dropped.
        """
        is_informative = (self.null_probabilities > 0) & (self.null_probabilities < 1)
        selected = self.take(has_effect(self.effects, effects) & is_informative)
        log_odds = np.log(selected.null_probabilities / (1 - selected.null_probabilities))
        bins, bin_indices = np.unique(np.round(_BINS_PER_LOG_ODDS_UNIT * log_odds), return_inverse=True)
        success_counts = np.bincount(bin_indices, selected.is_on).astype(float)
        trial_counts = np.bincount(bin_indices).astype(float)
        return Trials(bins / _BINS_PER_LOG_ODDS_UNIT, success_counts, trial_counts)

    def split_trials(self, effects: Sequence[int] = NONSYNONYMOUS_EFFECTS) -> tuple[Trials, Trials]:
        """Return the binomial trials of the mutations that have one of `effects`, and those of the synonymous ones.

        The ratio of their odds factors is dN/dS ON target divided by dN/dS OFF target.
        """
        return self.build_trials(effects), self.build_trials([SYNONYMOUS])

    def compute_score_components(self, group_indices: Int64Array, group_count: int) -> Float64Array:
        """Return the ON-target excess (observed minus expected count) and its null variance, by effect and group.

        `group_indices` assigns each mutation to a group, such as a patient or a transcript. The result has shape
        (excess or variance, effect, group).
        """
        excess = self.is_on - self.null_probabilities
        variance = self.null_probabilities * (1 - self.null_probabilities)
        bin_indices = self.effects * group_count + group_indices
        bin_count = EFFECT_COUNT * group_count
        sums = np.array([np.bincount(bin_indices, component, bin_count) for component in (excess, variance)])
        return sums.reshape(2, EFFECT_COUNT, group_count)


def has_effect(mutation_effects: Int64Array, effects: Sequence[int]) -> BoolArray:
    """Return a mask of the entries of `mutation_effects` that are in `effects`."""
    is_selected_effect = np.array([effect in effects for effect in range(EFFECT_COUNT)])
    return is_selected_effect[mutation_effects]


@kernel
def _list_stratum_sites(
    site_types: SiteTypeArray, transcript_offsets: Int64Array, category_table: Int64Array, strata: Int64Array
) -> tuple[Int64Array, ResidueIndexArray]:
    """List, for each stratum, the sites of its transcript at which a substitution of its category is possible.

    A stratum is `transcript index × _CATEGORY_COUNT + category`, and `strata` is sorted. `category_table` gives the
    category by site type and alternative base. Return `(offsets, sites)`: the site indices of stratum k are
    `sites[offsets[k]:offsets[k + 1]]`.
    """
    stratum_offsets = np.zeros(len(strata) + 1, np.int64)
    sites = np.empty(_INITIAL_SITE_CAPACITY, np.int32)
    is_candidate_type = np.zeros(EXCLUDED_SITE_TYPE + SITE_TYPES_PER_TRINUCLEOTIDE, np.uint8)
    candidates = np.empty(np.diff(transcript_offsets).max() + 1, np.uint32)
    sorted_candidates = np.empty_like(candidates)
    first_stratum = 0
    while first_stratum < len(strata):
        # Mark the site types of every trinucleotide that is mutated in this transcript.
        transcript = strata[first_stratum] // _CATEGORY_COUNT
        end_stratum = first_stratum
        is_candidate_type[:] = 0
        while end_stratum < len(strata) and strata[end_stratum] // _CATEGORY_COUNT == transcript:
            trinucleotide = strata[end_stratum] % _CATEGORY_COUNT // _CATEGORIES_PER_TRINUCLEOTIDE
            first_type = SITE_TYPES_PER_TRINUCLEOTIDE * trinucleotide
            is_candidate_type[first_type : first_type + SITE_TYPES_PER_TRINUCLEOTIDE] = 1
            end_stratum += 1

        # Branchless filter: every site is written, and the count advances only past a candidate.
        candidate_count = np.uint32(0)
        for site in range(np.uint32(transcript_offsets[transcript]), np.uint32(transcript_offsets[transcript + 1])):
            candidates[candidate_count] = site
            candidate_count += is_candidate_type[site_types[site]]

        # Counting sort by trinucleotide. Afterwards, trinucleotide t has `bucket_offsets[t]:bucket_offsets[t + 1]`.
        bucket_sizes = np.zeros(TRINUCLEOTIDE_COUNT + 2, np.uint32)
        for site in candidates[:candidate_count]:
            bucket_sizes[site_types[site] // SITE_TYPES_PER_TRINUCLEOTIDE + 2] += 1
        bucket_offsets = np.cumsum(bucket_sizes)
        for site in candidates[:candidate_count]:
            bucket = site_types[site] // SITE_TYPES_PER_TRINUCLEOTIDE + 1
            sorted_candidates[bucket_offsets[bucket]] = site
            bucket_offsets[bucket] += 1

        # A candidate is in at most three strata, one per alternative base.
        while len(sites) <= stratum_offsets[first_stratum] + ALTERNATIVE_BASE_COUNT * candidate_count:
            sites = np.concatenate((sites, sites))
        for stratum in range(first_stratum, end_stratum):
            category = strata[stratum] % _CATEGORY_COUNT
            trinucleotide = category // _CATEGORIES_PER_TRINUCLEOTIDE
            alternative_index = category // EFFECT_COUNT % ALTERNATIVE_BASE_COUNT
            end_offset = stratum_offsets[stratum]
            for k in range(bucket_offsets[trinucleotide], bucket_offsets[trinucleotide + 1]):
                sites[end_offset] = sorted_candidates[k]
                end_offset += category_table[site_types[sorted_candidates[k]], alternative_index] == category
            stratum_offsets[stratum + 1] = end_offset
        first_stratum = end_stratum
    return stratum_offsets, sites[: stratum_offsets[-1]]


@kernel
def _compute_on_probabilities(site_lists: _SiteLists, covered: BoolArray) -> Float64Array:
    """Return, for each mutation, the context-weighted fraction of its equivalent sites in `covered` residues."""
    (
        start_offsets,
        end_offsets,
        weight_rows,
        mutation_outer_pairs,
        leave_one_out_weights,
        site_residues,
        site_outer_pairs,
        context_weights,
    ) = site_lists
    probabilities = np.empty(len(start_offsets))
    for mutation in range(len(start_offsets)):
        on_weight = 0.0
        total_weight = 0.0
        for site in range(start_offsets[mutation], end_offsets[mutation]):
            if site_outer_pairs[site] == mutation_outer_pairs[mutation]:
                weight = leave_one_out_weights[mutation]
            else:
                weight = context_weights[weight_rows[mutation], site_outer_pairs[site]]
            on_weight += weight * covered[site_residues[site]]
            total_weight += weight
        probabilities[mutation] = on_weight / total_weight
    return probabilities


@kernel
def _compute_site_probabilities(site_lists: _SiteLists, mutation: int) -> Float64Array:
    """Return the null probability of each equivalent site of one mutation: their context weights, normalised."""
    outer_pairs = site_lists.site_outer_pairs[site_lists.start_offsets[mutation] : site_lists.end_offsets[mutation]]
    weights = site_lists.context_weights[site_lists.weight_rows[mutation]][outer_pairs]
    weights[outer_pairs == site_lists.mutation_outer_pairs[mutation]] = site_lists.leave_one_out_weights[mutation]
    return weights / weights.sum()


@kernel
def _distribute_mutations(site_lists: _SiteLists, is_nonsynonymous: BoolArray) -> tuple[Float64Array, BoolArray]:
    """Return each listed site's expected mutation count, and the `is_nonsynonymous` flag of the mutations listing it.

    The expected count is the sum, over those mutations, of the site's null probability.
    """
    expected_counts = np.zeros(len(site_lists.site_residues))
    is_nonsynonymous_site = np.zeros(len(site_lists.site_residues), np.bool_)
    for mutation in range(len(is_nonsynonymous)):
        first_site = site_lists.start_offsets[mutation]
        for site, probability in enumerate(_compute_site_probabilities(site_lists, mutation), first_site):
            expected_counts[site] += probability
            is_nonsynonymous_site[site] = is_nonsynonymous[mutation]
    return expected_counts, is_nonsynonymous_site


@inlined
def _add_rotated_coverage(
    protein_coverage: BoolArray, position: int, shifts: NDArray[np.uint32], weight: float, sums: Float64Array
) -> None:
    """Add `weight` to `sums[decoy]` if residue `(position + shifts[decoy]) % protein length` is covered."""
    protein_length = np.uint32(len(protein_coverage))
    for decoy in range(len(shifts)):
        shifted = np.uint32(position + shifts[decoy])
        # Modulo without a division: if `shifted` is in range, the unsigned difference wraps to a larger value.
        wrapped = min(shifted, np.uint32(shifted - protein_length))
        sums[decoy] += weight * protein_coverage[wrapped]


@kernel
def _sum_decoy_score_components(
    site_lists: _SiteLists,
    residue_indices: Int64Array,
    transcript_indices: Int64Array,
    effects: Int64Array,
    covered: BoolArray,
    protein_offsets: Int64Array,
    rotations: Float64Array,
) -> Float64Array:
    """Sum the ON-target excess and its null variance over the mutations, for each decoy set of regions.

    Decoy d rotates the `covered` residues of protein t by the fractional part of
    `rotations[d, 0] + rotations[d, 1] × t`, times its length. Mutations and sites in `covered` residues are skipped.
    The result has shape (excess or variance, nonsynonymous or synonymous, decoy).
    """
    decoy_count = len(rotations)
    sums = np.zeros((2, 2, decoy_count))
    shifts = np.empty(decoy_count, np.uint32)
    site_residues = site_lists.site_residues
    for mutation in range(len(residue_indices)):
        if covered[residue_indices[mutation]]:
            continue
        transcript = transcript_indices[mutation]
        protein_start = protein_offsets[transcript]
        protein_coverage = covered[protein_start : protein_offsets[transcript + 1]]
        for decoy in range(decoy_count):
            rotation = rotations[decoy, 0] + rotations[decoy, 1] * transcript
            shifts[decoy] = int((rotation - int(rotation)) * len(protein_coverage))

        on_weights = np.zeros(decoy_count)
        is_on = np.zeros(decoy_count)
        total_weight = 0.0
        first_site = site_lists.start_offsets[mutation]
        for site, weight in enumerate(_compute_site_probabilities(site_lists, mutation), first_site):
            if not covered[site_residues[site]]:
                total_weight += weight
                _add_rotated_coverage(protein_coverage, site_residues[site] - protein_start, shifts, weight, on_weights)
        _add_rotated_coverage(protein_coverage, residue_indices[mutation] - protein_start, shifts, 1.0, is_on)

        synonymy_index = int(effects[mutation] == SYNONYMOUS)
        for decoy in range(decoy_count):
            null_probability = on_weights[decoy] / total_weight
            sums[0, synonymy_index, decoy] += is_on[decoy] - null_probability
            sums[1, synonymy_index, decoy] += null_probability * (1 - null_probability)
    return sums
