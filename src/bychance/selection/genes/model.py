"""dN/dS over all genes, and the tests of each gene against its background mutation rate."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import chdtrc, softmax

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.inference.background import BackgroundRateModel
from bychance.inference.calibration import MAX_CHECKED_LEVEL, TOLERANCE_FACTOR, CalibrationCheck
from bychance.inference.corrections import adjust
from bychance.inference.katz import compute_katz_interval
from bychance.selection.genes.counting import SPLICE
from bychance.selection.options import DRIVER_QVALUE_THRESHOLD
from bychance.selection.reference.substitution_classes import MISSENSE, NONSENSE, SYNONYMOUS

_MIN_INDEL_COUNT = 5
_DECOY_FRACTION = 0.5
_MAX_NEWTON_ITERATIONS = 100
_NEWTON_TOLERANCE = 1e-8
_INFORMATION_RIDGE = 1e-6
_MIN_SITE_COUNT = 1e-30
_MIN_PVALUE = 1e-300
_TRUNCATING_EFFECTS = [NONSENSE, SPLICE]
_EFFECT_GROUPS_BY_ESTIMATE = {
    "nonsynonymous": ([MISSENSE, NONSENSE, SPLICE],),
    "missense": ([MISSENSE], [NONSENSE], [SPLICE]),
    "truncating": (_TRUNCATING_EFFECTS, [MISSENSE]),
    "nonsense": ([NONSENSE], [MISSENSE], [SPLICE]),
    "essential splice": ([SPLICE], [MISSENSE], [NONSENSE]),
}
"""For each overall estimate, the groups of effects that share a dN/dS in its model. The first group is reported."""


class _PoissonFit(NamedTuple):
    dnds: Float64Array
    """The dN/dS of each effect group."""
    log_dnds_variances: Float64Array
    neutral_rates: Float64Array
    """The mutation rate of a neutral site in each class."""


def _sum_by_effect_group(values: Float64Array, effect_groups: tuple[list[int], ...]) -> Float64Array:
    """Reduce `values[class, effect]` to a synonymous column, followed by the sum of each of `effect_groups`."""
    return np.column_stack([values[:, effects].sum(axis=1) for effects in ([SYNONYMOUS], *effect_groups)])


def _fit_poisson_model(
    site_counts: Float64Array, mutation_counts: Float64Array, effect_groups: tuple[list[int], ...]
) -> _PoissonFit:
    """Fit `mutations ~ Poisson(sites * class rate * dN/dS of the effect group)` by Newton's method.

    Both count arrays are indexed by `[class, effect]`. Synonymous mutations have a dN/dS of 1, and a group with no
    mutations has 0. Conditioning on each class's total removes the class rates from the iteration.
    """
    group_sites = _sum_by_effect_group(site_counts, effect_groups)
    group_mutations = _sum_by_effect_group(mutation_counts, effect_groups)
    class_totals = group_mutations.sum(axis=1)
    observed = group_mutations.sum(axis=0)
    has_mutations = observed > 0
    log_sites = np.log((group_sites * has_mutations).clip(_MIN_SITE_COUNT))
    log_dnds = np.zeros(len(effect_groups) + 1)
    for _ in range(_MAX_NEWTON_ITERATIONS):
        probabilities = softmax(log_sites + log_dnds, axis=1)
        expected = class_totals @ probabilities
        full_information = np.diag(expected + _INFORMATION_RIDGE) - (probabilities.T * class_totals) @ probabilities
        information = full_information[1:, 1:]
        step = np.linalg.solve(information, (observed - expected)[1:])
        log_dnds[1:] += step.clip(-1, 1)
        if np.abs(step).max() < _NEWTON_TOLERANCE:
            break
    dnds = np.exp(log_dnds) * has_mutations
    log_dnds_variances = np.diag(np.linalg.inv(information))
    neutral_rates = class_totals / (group_sites @ dnds).clip(_MIN_SITE_COUNT)
    return _PoissonFit(dnds[1:], log_dnds_variances, neutral_rates)


def estimate_neutral_rates(site_counts: Float64Array, mutation_counts: Float64Array) -> Float64Array:
    """Return each class's mutation rate per neutral site, from all genes' counts indexed by `[class, effect]`."""
    return _fit_poisson_model(site_counts, mutation_counts, _EFFECT_GROUPS_BY_ESTIMATE["missense"]).neutral_rates


def estimate_overall_dnds(site_counts: Float64Array, mutation_counts: Float64Array, level: float) -> pl.DataFrame:
    """Return the table of dN/dS over all genes, with confidence intervals at `level`, for each type of mutation.

    Both count arrays are indexed by `[class, effect]`. A type with no expected mutations has no row.
    """
    rows = []
    for estimate_name, effect_groups in _EFFECT_GROUPS_BY_ESTIMATE.items():
        fit = _fit_poisson_model(site_counts, mutation_counts, effect_groups)
        reported_effects = effect_groups[0]
        observed_count = int(mutation_counts[:, reported_effects].sum())
        expected_count = float(fit.neutral_rates @ site_counts[:, reported_effects].sum(axis=1))
        if not expected_count:
            continue
        dnds = float(fit.dnds[0])
        if observed_count:
            lower_bound, upper_bound = compute_katz_interval(dnds, fit.log_dnds_variances[0], level)
        else:
            # The exact one-sided Poisson interval for a count of zero.
            lower_bound = 0.0
            upper_bound = -math.log1p(-level) / expected_count
        rows.append((estimate_name, observed_count, dnds, float(lower_bound), float(upper_bound)))
    return pl.DataFrame(rows, ["Kind", "Mutations", "dNdS", "Low_CI", "High_CI"], orient="row")


def _combine_pvalues_fisher(first: Float64Array, second: Float64Array) -> Float64Array:
    """Combine two p-value arrays elementwise by Fisher's method, which suits two tests of the same alternative."""
    test_statistics = -2 * (np.log(first) + np.log(second))
    return chdtrc(4, test_statistics).clip(_MIN_PVALUE)


def _combine_pvalues_simes(first: Float64Array, second: Float64Array) -> Float64Array:
    """Combine two p-value arrays elementwise by Simes's method, which suits alternatives that can hold separately."""
    return np.minimum(2 * np.minimum(first, second), np.maximum(first, second))


def _fit_gene_rates(observed: Float64Array, expected: Float64Array, covariates: Float64Array) -> BackgroundRateModel:
    """Return the posterior of each gene's relative mutation rate, given its `observed` and `expected` neutral count."""
    prior_model = BackgroundRateModel.fit(observed, expected, covariates, expected > 0)
    return prior_model.condition_on(observed, expected)


def _compute_indel_pvalues(
    indel_site_counts: Float64Array, site_totals: Float64Array, covariates: Float64Array, is_passenger: BoolArray
) -> tuple[Float64Array, Float64Array] | None:
    """Return each gene's expected number of indel sites, and the p-value for an excess of them.

    The expectation is proportional to `site_totals`. The background is fitted to the `is_passenger` genes, or to all
    genes if those have too few indels. Return None if all genes together have too few.
    """
    for training_mask in (is_passenger, site_totals > 0):
        training_indel_count = indel_site_counts[training_mask].sum()
        if training_indel_count >= _MIN_INDEL_COUNT:
            exposure = site_totals * training_indel_count / site_totals[training_mask].sum()
            background = BackgroundRateModel.fit(indel_site_counts, exposure, covariates, training_mask)
            return background.mean_rates * exposure, background.compute_excess_pvalues(indel_site_counts, exposure)
    return None


def compute_gene_statistics(
    observed: Float64Array,
    expected: Float64Array,
    indel_site_counts: Float64Array,
    site_totals: Float64Array,
    covariates: Float64Array,
    is_known_driver: BoolArray,
    level: float,
) -> tuple[pl.DataFrame, BackgroundRateModel]:
    """Test each gene for an excess of protein-changing mutations; return a row per gene, and the fitted gene rates.

    `observed` and `expected` are mutation counts indexed by `[gene, effect]`. `indel_site_counts` has each gene's
    number of distinct indel positions, and `site_totals` its number of possible substitutions. `level` is the
    confidence level. Fisher's method combines the truncating and indel p-values, which both test for loss of
    function, and Simes's method combines that result with the missense p-value.
    """
    background = _fit_gene_rates(observed[:, SYNONYMOUS], expected[:, SYNONYMOUS], covariates)
    mean_rates = background.mean_rates
    columns = {"Expected_Synonymous": mean_rates * expected[:, SYNONYMOUS]}
    for name, effects in (("Missense", [MISSENSE]), ("Truncating", _TRUNCATING_EFFECTS)):
        group_observed = observed[:, effects].sum(axis=1)
        group_expected = expected[:, effects].sum(axis=1)
        dnds, lower_bounds, upper_bounds = background.estimate_rate_ratios(group_observed, group_expected, level)
        columns[f"Expected_{name}"] = mean_rates * group_expected
        columns[f"{name}_dNdS"] = dnds
        columns[f"{name}_Low_CI"] = lower_bounds
        columns[f"{name}_High_CI"] = upper_bounds
        columns[f"{name}_Pvalue"] = background.compute_excess_pvalues(group_observed, group_expected)
    missense_pvalues = columns["Missense_Pvalue"]
    truncating_pvalues = columns["Truncating_Pvalue"]
    substitution_pvalues = _combine_pvalues_simes(missense_pvalues, truncating_pvalues)
    columns["Substitution_Pvalue"] = substitution_pvalues

    is_passenger = ~is_known_driver & (adjust(substitution_pvalues) >= DRIVER_QVALUE_THRESHOLD)
    indel_result = _compute_indel_pvalues(indel_site_counts, site_totals, covariates, is_passenger)
    if indel_result is None:
        expected_indel_sites, indel_pvalues = np.full((2, len(site_totals)), np.nan)
        pvalues = substitution_pvalues
    else:
        expected_indel_sites, indel_pvalues = indel_result
        loss_of_function_pvalues = _combine_pvalues_fisher(truncating_pvalues, indel_pvalues)
        pvalues = _combine_pvalues_simes(missense_pvalues, loss_of_function_pvalues)
    columns["Expected_Indel_Sites"] = expected_indel_sites
    columns["Indel_Pvalue"] = indel_pvalues
    return pl.DataFrame({"Pvalue": pvalues, "Qvalue": adjust(pvalues), **columns}), background


def check_synonymous_calibration(
    gene_indices: Int64Array, site_indices: Int64Array, expected: Float64Array, covariates: Float64Array, seed: int
) -> CalibrationCheck:
    """Check p-value calibration by testing the synonymous mutations at a random half of the sites against the rest.

    `gene_indices` and `site_indices` describe the synonymous mutations, and `expected` has each gene's expected count
    of them. The check fails if the gene rates have a heavier tail than the fitted model, or if mutations recur
    without selection.
    """
    gene_count = len(expected)
    distinct_sites, site_by_mutation = np.unique(site_indices, return_inverse=True)
    is_decoy_site = np.random.default_rng(seed).random(len(distinct_sites)) < _DECOY_FRACTION
    is_decoy = is_decoy_site[site_by_mutation]
    decoy_counts = np.bincount(gene_indices, is_decoy, minlength=gene_count).astype(float)
    training_counts = np.bincount(gene_indices, ~is_decoy, minlength=gene_count).astype(float)
    background = _fit_gene_rates(training_counts, (1 - _DECOY_FRACTION) * expected, covariates)
    pvalues = background.compute_excess_pvalues(decoy_counts, _DECOY_FRACTION * expected)
    # Only a gene with a decoy mutation can be a false positive, so at higher levels the check could not fail.
    decoy_gene_fraction = float((decoy_counts > 0).mean())
    max_level = min(MAX_CHECKED_LEVEL, decoy_gene_fraction / TOLERANCE_FACTOR)
    decoy_description = "each gene's silent mutations, half of which were tested as if they changed the protein"
    return CalibrationCheck.from_pvalues(pvalues, len(pvalues), decoy_description, max_level)
