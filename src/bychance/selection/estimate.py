"""Maximum-likelihood dN/dS from the site and mutation counts of each substitution class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bychance.arrays import Float64Array, Int64Array
from bychance.inference.odds import Estimate, Trials, compute_exact_mid_p, compute_katz_pvalue
from bychance.selection.reference.coding_sites import OFF, ON, LabelledSites
from bychance.selection.reference.substitution_classes import NONSYNONYMOUS_EFFECTS, SYNONYMOUS, count_by_category

TRAILING_COLUMNS = ("Ratio", "Ratio_Low_CI", "Ratio_High_CI", "Pooled_Pvalue")
"""The columns of `build_result_row` that come last in every output table."""


def split_by_synonymy(
    by_effect: Float64Array, effects: Sequence[int] = NONSYNONYMOUS_EFFECTS
) -> tuple[Float64Array, Float64Array]:
    """Reduce the last (effect) axis of `by_effect` to two arrays: the sum over `effects`, and the synonymous entry."""
    nonsynonymous = by_effect[..., list(effects)].sum(axis=-1)
    synonymous = by_effect[..., SYNONYMOUS]
    return nonsynonymous, synonymous


@dataclass(frozen=True, eq=False)
class RegionCounts:
    """The site and mutation counts of one region (ON or OFF target), each of shape (substitution class, effect)."""

    sites: Float64Array
    mutations: Float64Array

    def __add__(self, other: RegionCounts) -> RegionCounts:
        return RegionCounts(self.sites + other.sites, self.mutations + other.mutations)

    def build_trials(self, effects: Sequence[int]) -> Trials:
        """Return the mutations as binomial trials, stratified by substitution class, whose odds factor is dN/dS.

        A success is a mutation with one of `effects`, and a failure is a synonymous mutation. Within a class, the odds
        of success are dN/dS times the ratio of the corresponding site counts.
        """
        site_counts = split_by_synonymy(self.sites, effects)
        mutation_counts = split_by_synonymy(self.mutations, effects)
        return Trials.from_counts(site_counts, mutation_counts)

    @cached_property
    def trials(self) -> Trials:
        """The trials of all nonsynonymous against synonymous mutations; their odds factor is dN/dS."""
        return self.build_trials(NONSYNONYMOUS_EFFECTS)

    @property
    def finite_dnds(self) -> float:
        """The dN/dS estimate, or 1 if a zero count makes it 0, infinite or undefined."""
        return self.trials.odds_factor if math.isfinite(self.trials.log_factor) else 1.0

    def estimate_rates(self) -> Float64Array:
        """Return the neutral mutation rate per site of each substitution class; 0 for a class without sites.

        rate = mutations / (dN/dS × nonsynonymous sites + synonymous sites)
        """
        nonsynonymous_sites, synonymous_sites = split_by_synonymy(self.sites)
        exposure = self.finite_dnds * nonsynonymous_sites + synonymous_sites
        class_mutation_counts = self.mutations.sum(axis=1)
        return np.divide(class_mutation_counts, exposure, out=np.zeros(len(exposure)), where=exposure > 0)

    def compute_weighted_site_counts(self) -> tuple[float, float]:
        """Return NA and NS: the nonsynonymous and synonymous site counts, weighted by their classes' mutation rates.

        They are scaled to sum to the region's unweighted site count. Without mutations, all rates are equal.
        """
        rates = self.estimate_rates() if self.mutations.any() else 1.0
        nonsynonymous_sites, synonymous_sites = split_by_synonymy(self.sites)
        weighted_nonsynonymous = float((rates * nonsynonymous_sites).sum())
        weighted_synonymous = float((rates * synonymous_sites).sum())
        weighted_total = weighted_nonsynonymous + weighted_synonymous
        scale = float(self.sites.sum()) / weighted_total if weighted_total else 0
        return weighted_nonsynonymous * scale, weighted_synonymous * scale


def count_on_and_off(labelled_sites: LabelledSites, categories: Int64Array) -> tuple[RegionCounts, RegionCounts]:
    """Return the site and mutation counts ON target and OFF target.

    `categories` has each mutation's category (3 × substitution class + effect), in the order of
    `labelled_sites.target_labels`. Mutations labelled OUTSIDE are in neither result.
    """
    region_counts = []
    for target_label, site_counts in zip((ON, OFF), labelled_sites.site_counts, strict=True):
        region_categories = categories[labelled_sites.target_labels == target_label]
        mutation_counts = count_by_category(region_categories, len(site_counts))
        region_counts.append(RegionCounts(site_counts, mutation_counts))
    on_counts, off_counts = region_counts
    return on_counts, off_counts


def build_result_row(
    on_counts: RegionCounts, off_counts: RegionCounts, ratio: Estimate, level: float
) -> dict[str, float]:
    """Return one row of the results table: SOPRANO's columns in SOPRANO's order, then those that bychance adds.

    `ratio` is the within-protein ratio of dN/dS ON to dN/dS OFF, and supplies `Pvalue` and the `Ratio` columns.
    `level` is the confidence level of the ON and OFF intervals.
    """
    estimate_columns: dict[str, float] = {}
    count_columns: dict[str, float] = {}
    for target_name, counts in (("ON", on_counts), ("OFF", off_counts)):
        nonsynonymous_by_class, synonymous_by_class = split_by_synonymy(counts.mutations)
        nonsynonymous_count = int(nonsynonymous_by_class.sum())
        synonymous_count = int(synonymous_by_class.sum())
        lower_bound, upper_bound = counts.trials.compute_interval(level)
        estimate_columns |= {
            f"{target_name}_dNdS": counts.trials.odds_factor,
            f"{target_name}_Low_CI": lower_bound,
            f"{target_name}_High_CI": upper_bound,
            f"{target_name}_Mutations": nonsynonymous_count + synonymous_count,
        }
        nonsynonymous_sites, synonymous_sites = counts.compute_weighted_site_counts()
        count_columns |= {
            f"{target_name}_na": nonsynonymous_count,
            f"{target_name}_NA": nonsynonymous_sites,
            f"{target_name}_ns": synonymous_count,
            f"{target_name}_NS": synonymous_sites,
        }
    return {
        **estimate_columns,
        "Pvalue": ratio.pvalue,
        **count_columns,
        "Katz_Pvalue": compute_katz_pvalue(on_counts.trials, off_counts.trials),
        "Ratio": ratio.value,
        "Ratio_Low_CI": ratio.low,
        "Ratio_High_CI": ratio.high,
        "Pooled_Pvalue": compute_exact_mid_p(on_counts.trials, off_counts.trials),
    }


def check_zero_counts(on_counts: RegionCounts, off_counts: RegionCounts) -> list[str]:
    """Return a warning for each region whose dN/dS is undefined, 0 or infinite because a mutation count is zero."""
    warnings = []
    for target_name, counts in (("ON", on_counts), ("OFF", off_counts)):
        if not counts.trials.trial_count:
            warnings.append(f"{target_name} has no informative mutation, so its dN/dS is undefined")
        elif math.isinf(counts.trials.log_factor):
            missing_effect = "synonymous" if counts.trials.success_count else "nonsynonymous"
            warnings.append(
                f"{target_name} has no informative {missing_effect} mutation, so its confidence interval is one-sided"
            )
    return warnings
