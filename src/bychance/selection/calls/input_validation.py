"""Detecting inputs that would bias dN/dS: filtered or germline calls, unsequenced introns, and circular regions."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import logsumexp, pdtr

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.errors import InputError, format_truncated_list, require
from bychance.inference.odds import Trials
from bychance.selection.estimate import RegionCounts, split_by_synonymy
from bychance.selection.reference.substitution_classes import EFFECT_COUNT, SYNONYMOUS

_MAX_PLAUSIBLE_DNDS = 3
_PLAUSIBLE_DNDS_GRID = np.geomspace(0.1, _MAX_PLAUSIBLE_DNDS, 25)
_DEPLETED_DNDS_GRID = np.array([20, 1e6])
"""Filtered calls can retain a few that are synonymous on the reference's transcript but not on the caller's."""
_DEPLETED_FRACTION_GRID_SIZE = 20
_MIN_LOG_LIKELIHOOD_RATIO = 7
_MIN_SITE_COUNT = 1e-9

_DEPLETION_CONFIDENCE_LEVEL = 0.95
_NO_SYNONYMOUS_WARNING_DNDS = 1.5
_NO_SYNONYMOUS_ERROR_DNDS = 10

_MAX_CONTAMINATED_DNDS = 0.75
_MAX_CONTAMINATED_UPPER_BOUND = 0.9
_CONTAMINATION_CONFIDENCE_LEVEL = 0.99
_CONTAMINATION_FAMILYWISE_ERROR_RATE = 0.05

_MIN_RELATIVE_INTRON_RATE = 0.3
_INTRON_SIGNIFICANCE_LEVEL = 1e-4

MIN_CIRCULAR_ENRICHMENT = 2
"""Regions can have been selected around the mutations only if nonsynonymous ones are this much enriched ON target."""
_CIRCULARITY_ZSCORE = 3
_STRICT_CIRCULARITY_ZSCORE = 4.5
_CONTINUITY_CORRECTION = 0.5

_FORCE_HINT = "--force skips this check"


def _compute_patient_log_likelihoods(
    dnds_values: Float64Array,
    nonsynonymous_sites: Float64Array,
    synonymous_sites: Float64Array,
    categories: Int64Array,
    patient_indices: Int64Array,
    patient_count: int,
) -> Float64Array:
    """Return the log likelihood of which mutations are synonymous, indexed by `[dN/dS value, patient]`.

    Given its class, a mutation's odds of being nonsynonymous are dN/dS times the class's ratio of
    `nonsynonymous_sites` to `synonymous_sites`. `categories` and `patient_indices` describe the mutations.
    """
    odds = dnds_values[:, None] * nonsynonymous_sites.clip(_MIN_SITE_COUNT) / synonymous_sites.clip(_MIN_SITE_COUNT)
    odds = odds[..., None]
    is_synonymous = np.arange(EFFECT_COUNT) == SYNONYMOUS
    log_probabilities = np.log(np.where(is_synonymous, 1, odds) / (1 + odds))
    by_category = log_probabilities.reshape(len(dnds_values), -1)
    return np.array([np.bincount(patient_indices, row[categories], minlength=patient_count) for row in by_category])


def detect_synonymous_depleted_patients(
    site_counts: Float64Array, categories: Int64Array, patient_indices: Int64Array, patient_count: int
) -> BoolArray:
    """Mark the patients whose synonymous calls appear to have been removed.

    `site_counts` is indexed by `[class, effect]`; `categories` and `patient_indices` describe the mutations. The model
    is a mixture of depleted patients and of patients who share one plausible dN/dS, fitted by grid search. If every
    patient is depleted, none is marked, and `check_synonymous_depletion` reports it.
    """
    empty_mask = np.zeros(patient_count, np.bool_)
    if patient_count < 2:
        return empty_mask
    nonsynonymous_sites, synonymous_sites = split_by_synonymy(site_counts)
    is_informative_class = (nonsynonymous_sites > 0) & (synonymous_sites > 0)
    is_informative = is_informative_class[categories // EFFECT_COUNT]
    categories = categories[is_informative]
    patient_indices = patient_indices[is_informative]
    dnds_values = np.append(_PLAUSIBLE_DNDS_GRID, _DEPLETED_DNDS_GRID)
    log_likelihoods = _compute_patient_log_likelihoods(
        dnds_values, nonsynonymous_sites, synonymous_sites, categories, patient_indices, patient_count
    )
    intact_log_likelihoods, depleted_by_dnds = np.split(log_likelihoods, [len(_PLAUSIBLE_DNDS_GRID)])
    depleted_log_likelihoods = logsumexp(depleted_by_dnds, axis=0) - math.log(len(_DEPLETED_DNDS_GRID))

    min_fraction = 0.5 / patient_count
    depleted_fractions = np.geomspace(min_fraction, 1 - min_fraction, _DEPLETED_FRACTION_GRID_SIZE)[:, None, None]
    depleted_terms = np.log(depleted_fractions) + depleted_log_likelihoods
    intact_terms = np.log1p(-depleted_fractions) + intact_log_likelihoods
    mixture_log_likelihoods = np.logaddexp(depleted_terms, intact_terms).sum(axis=2)
    null_log_likelihood = intact_log_likelihoods.sum(axis=1).max()
    if mixture_log_likelihoods.max() - null_log_likelihood < _MIN_LOG_LIKELIHOOD_RATIO:
        return empty_mask

    fraction_index, dnds_index = np.unravel_index(mixture_log_likelihoods.argmax(), mixture_log_likelihoods.shape)
    depleted_fraction = depleted_fractions[fraction_index].item()
    log_prior_odds = math.log(depleted_fraction / (1 - depleted_fraction))
    is_probably_depleted = depleted_log_likelihoods + log_prior_odds > intact_log_likelihoods[dnds_index]
    # A patient with many mutations and a high but plausible dN/dS fits neither component, and is kept.
    exceeds_plausible_dnds = depleted_log_likelihoods > intact_log_likelihoods.max(axis=0)
    is_depleted = is_probably_depleted & exceeds_plausible_dnds
    return empty_mask if is_depleted[patient_indices].all() else is_depleted


def check_synonymous_depletion(trials: Trials, source: str) -> list[str]:
    """Return a warning if the lower confidence bound of dN/dS suggests that synonymous calls were removed.

    In `trials`, a success is a nonsynonymous mutation. Raise `InputError` if there is no synonymous mutation and the
    bound is implausibly high. `source` names the input in both messages.
    """
    lower_bound = trials.compute_interval(_DEPLETION_CONFIDENCE_LEVEL)[0]
    synonymous_count = trials.trial_count - trials.success_count
    message = (
        f"{source}: looks filtered: {synonymous_count} of {trials.trial_count:,} informative coding mutations are "
        "synonymous"
    )
    if not synonymous_count and lower_bound > _NO_SYNONYMOUS_ERROR_DNDS:
        raise InputError(f"{message}; dN/dS requires calls that include the synonymous mutations")
    warning_threshold = _MAX_PLAUSIBLE_DNDS if synonymous_count else _NO_SYNONYMOUS_WARNING_DNDS
    if lower_bound > warning_threshold:
        return [f"{message}; dN/dS is overestimated if synonymous calls were removed"]
    return []


def check_germline_contamination(
    pooled_trials: Trials, patient_trials: Sequence[tuple[str, Trials]] = (), scope: str = "OFF target"
) -> list[str]:
    """Return a warning if dN/dS is far below 1 in `pooled_trials`, or else in any of the named `patient_trials`.

    Somatic dN/dS is close to 1 across genes, and that of germline variants is far lower. The patients' intervals are
    Bonferroni-corrected. `scope` says in the warning which sites the trials cover.
    """
    cause = "the likely cause is contamination with germline variants"
    pooled_dnds = pooled_trials.odds_factor
    if pooled_dnds < _MAX_CONTAMINATED_DNDS:
        upper_bound = pooled_trials.compute_interval(_CONTAMINATION_CONFIDENCE_LEVEL)[1]
        if upper_bound < _MAX_CONTAMINATED_UPPER_BOUND:
            return [f"dN/dS {scope} is {pooled_dnds:.2g}, far below 1; in a tumour {cause}"]
    level = 1 - _CONTAMINATION_FAMILYWISE_ERROR_RATE / max(len(patient_trials), 1)
    names = [name for name, trials in patient_trials if trials.compute_interval(level)[1] < _MAX_CONTAMINATED_DNDS]
    if names:
        return [f"dN/dS {scope} is far below 1 in {format_truncated_list(names)}; {cause}"]
    return []


def require_sequenced_introns(exon_counts: RegionCounts, intron_counts: RegionCounts, whole_genome: bool) -> None:
    """Raise `InputError` if introns have significantly under 30% of the mutations that the exonic rates predict.

    `whole_genome` says whether --whole-genome, and not --callable, declared the introns sequenced.
    """
    expected_count = float(exon_counts.estimate_rates() @ intron_counts.sites.sum(axis=1))
    observed_count = round(intron_counts.mutations.sum())
    if whole_genome:
        hint = "the data look like exomes, so omit --whole-genome"
    else:
        hint = "check that --callable lists only sequenced intervals"
    pvalue = pdtr(observed_count, _MIN_RELATIVE_INTRON_RATE * expected_count)
    require(
        pvalue > _INTRON_SIGNIFICANCE_LEVEL,
        f"the introns have {observed_count:,} mutations, but the exonic rate predicts {expected_count:,.0f}; "
        f"{hint} ({_FORCE_HINT})",
    )


def require_independent_regions(region_sets: Iterable[tuple[BoolArray, Int64Array]]) -> None:
    """Raise `InputError` if significantly fewer regions lack a nonsynonymous mutation than random placement predicts.

    However strong selection is, mutations fall on regions at random and leave some empty; one mutation per region
    means that the regions were derived from the mutations. Each item of `region_sets` is a mask of covered residues,
    and the residue indices of the nonsynonymous mutations that are tested against it.
    """
    region_count = 0
    empty_count = 0
    expected_empty_count = 0.0
    variance = 0.0
    for covered_mask, mutated_residues in region_sets:
        boundaries = np.flatnonzero(np.diff(covered_mask, prepend=False, append=False))
        starts, ends = boundaries.reshape(-1, 2).T
        on_target_residues = mutated_residues[covered_mask[mutated_residues]]
        region_by_mutation = np.searchsorted(starts, on_target_residues, "right")
        mutation_count = len(region_by_mutation)
        region_lengths = ends - starts
        length_fractions = region_lengths / region_lengths.sum()
        empty_probabilities = (1 - length_fractions) ** mutation_count
        region_count += len(starts)
        empty_count += len(starts) - len(np.unique(region_by_mutation))
        expected_empty_count += empty_probabilities.sum()
        independent_variance = (empty_probabilities * (1 - empty_probabilities)).sum()
        covariance_correction = mutation_count * (length_fractions @ empty_probabilities) ** 2
        variance += max(independent_variance - covariance_correction, 0)
    # Stronger evidence is required if many regions are empty, as when the peptides also occur in other isoforms.
    max_zscore = _CIRCULARITY_ZSCORE if empty_count < expected_empty_count / 2 else _STRICT_CIRCULARITY_ZSCORE
    require(
        expected_empty_count - empty_count <= max_zscore * math.sqrt(variance) + _CONTINUITY_CORRECTION,
        f"{region_count - empty_count:,} of the {region_count:,} regions contain a nonsynonymous mutation, but about "
        f"{region_count - expected_empty_count:,.0f} are expected even under strong selection; the regions appear to "
        "have been selected around the mutations, as neoantigen lists are. Specify regions that were defined "
        f"independently of the mutations, such as binders in whole proteins ({_FORCE_HINT})",
    )
