"""Measure the calibration, bias and power of the within-protein ON/OFF ratio under confounding.

The genes and epitopes are real, and the mutations simulated.
"""

import argparse
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from benchmarks.common import format_target_status, print_table_header, print_table_row
from benchmarks.selection.common import (
    CONFIDENCE_LEVEL,
    HYPERMUTATOR_FACTOR,
    HYPERMUTATOR_PROBABILITY,
    SIGNIFICANCE_LEVEL,
    build_genome_reference,
    compute_geometric_mean,
    draw_seed,
    get_covered_mask,
    get_site_indices,
    load_epitope_genes,
    sample_regions,
)
from benchmarks.selection.confounders import (
    MutationModel,
    build_trinucleotide_rates,
    draw_coverage_scores,
    iter_confounded_models,
)
from bychance.inference.clustered import ClusterBootstrap, ClusteredTrials, Resampler
from bychance.inference.odds import compute_exact_mid_p, estimate_exact_ratio
from bychance.parallel import Workers
from bychance.selection.estimate import count_on_and_off
from bychance.selection.reference.coding_sites import LabelledSites
from bychance.selection.reference.substitution_classes import FULL_CLASS_COUNT
from bychance.selection.regions.calibration import CalibrationChecks, NullSimulator
from bychance.selection.regions.equivalent_sites import EquivalentSites, OnTargetTrials
from bychance.selection.regions.preprocessing import assign_spectrum_ids
from bychance.selection.simulate import SubstitutionSampler, build_spectrum

PARTS = ("run", "power", "cohort")
POWER_RATIOS_BY_MUTATION_COUNT = {100: (0.2, 0.5, 2, 5), 1000: (0.5, 2), 10_000: (0.8, 1.25)}
HLA_TYPE_COUNT = 6
BINDING_PROBABILITY = 0.6
"""The probability that a simulated HLA type binds a real epitope."""
MEDIAN_MUTATION_COUNT = 35
LOG_MUTATION_COUNT_SIGMA = 0.7
RESAMPLE_COUNT = 199
MAX_FALSE_POSITIVE_RATE = 0.07
MIN_COVERAGE = 0.93
MAX_WRONG_SIGN_RATE = 0.01
MAX_RELATIVE_BIAS = 0.05


class ReplicateSummary(NamedTuple):
    """Statistics of the within-protein ratio over simulated data sets."""

    rejection_rate: float
    interval_coverage: float
    geometric_mean: float
    wrong_sign_rate: float
    pooled_rejection_rate: float
    """The rejection rate of the exact test on counts pooled over genes."""


class ConfoundingSimulator:
    """Draws data sets from a `MutationModel`, and estimates their ON/OFF ratio as `dnds run` and `dnds cohort` do."""

    def __init__(self, rng, coding_sites, epitopes, workers):
        self.rng = rng
        self.coding_sites = coding_sites
        self.workers = workers
        self.partition = next(coding_sites.iter_partitions([[epitopes]], FULL_CLASS_COUNT))
        # It only decodes substitution IDs, so its spectrum is arbitrary.
        self.decoder = SubstitutionSampler(coding_sites, build_spectrum("flat"))
        self.coverage_scores = draw_coverage_scores(rng, coding_sites, self.partition.covered_mask)
        self.covered_masks_by_hla_type = [
            get_covered_mask(coding_sites, sample_regions(rng, epitopes, BINDING_PROBABILITY))
            for _ in range(HLA_TYPE_COUNT)
        ]

    def find_equivalent_sites(self, substitution_ids, spectrum_ids=None):
        site_indices = get_site_indices(substitution_ids)
        new_bases = self.decoder.get_new_bases(substitution_ids)
        return EquivalentSites.from_mutations(self.coding_sites, site_indices, new_bases, spectrum_ids)

    def analyse_random_sample(self, model, mutation_count, true_ratio, is_power_trial=False):
        """Simulate one sample, and return the ratio's `Estimate` and the p-value of the pooled exact test.

        The calibration check can only raise a p-value, so to save time it runs only if `is_power_trial`. The pooled
        p-value is NaN unless `is_power_trial` or `true_ratio` is 1.
        """
        covered_mask = self.partition.covered_mask
        stratum_probabilities = model.draw_stratum_probabilities(self.rng)
        substitution_ids = model.draw_substitutions(
            self.rng, stratum_probabilities, mutation_count, covered_mask, true_ratio
        )
        equivalent_sites = self.find_equivalent_sites(substitution_ids)
        trials = equivalent_sites.build_on_target_trials(covered_mask)
        estimate = estimate_exact_ratio(*trials.split_trials(), CONFIDENCE_LEVEL)
        if true_ratio != 1 and not is_power_trial:
            return estimate, np.nan

        categories = self.decoder.get_categories(substitution_ids, FULL_CLASS_COUNT)
        target_labels = self.partition.get_target_labels(get_site_indices(substitution_ids))
        labelled_sites = LabelledSites(self.partition.site_counts, target_labels)
        if is_power_trial and estimate.pvalue <= SIGNIFICANCE_LEVEL:
            null_simulator = NullSimulator.from_mutation_count(mutation_count, overall_dnds=1, seed=draw_seed(self.rng))
            score_components = null_simulator.compute_score_components(
                self.coding_sites, covered_mask, labelled_sites, equivalent_sites, categories
            )
            inflation_factor = CalibrationChecks.from_score_components(score_components).inflation_factor
            estimate = estimate.inflate_standard_error(inflation_factor)
        on_counts, off_counts = count_on_and_off(labelled_sites, categories)
        return estimate, compute_exact_mid_p(on_counts.trials, off_counts.trials)

    def draw_mutation_counts(self, patient_count):
        """Return log-normal mutation counts with 5% hypermutators; they sum to about 10,000 for 120 patients."""
        mutation_counts = self.rng.lognormal(np.log(MEDIAN_MUTATION_COUNT), LOG_MUTATION_COUNT_SIGMA, patient_count)
        is_hypermutator = self.rng.random(patient_count) < HYPERMUTATOR_PROBABILITY
        mutation_counts[is_hypermutator] *= HYPERMUTATOR_FACTOR
        return mutation_counts.round().astype(int)

    def simulate_cohort_trials(self, model, mutation_counts, true_ratio):
        """Return the `OnTargetTrials`, in patient order, of patients with `mutation_counts` and random HLA types."""
        patient_count = len(mutation_counts)
        stratum_probabilities = model.draw_stratum_probabilities(self.rng)
        # Sorted, so that concatenating by HLA type keeps the patients in order.
        patient_hla_types = np.sort(self.rng.integers(HLA_TYPE_COUNT, size=patient_count))
        substitution_ids_by_hla_type = []
        for hla_type, covered_mask in enumerate(self.covered_masks_by_hla_type):
            mutation_count = mutation_counts[patient_hla_types == hla_type].sum()
            substitution_ids_by_hla_type.append(
                model.draw_substitutions(self.rng, stratum_probabilities, mutation_count, covered_mask, true_ratio)
            )
        patient_indices = np.repeat(np.arange(patient_count), mutation_counts)
        spectrum_ids = assign_spectrum_ids(patient_indices, [None] * patient_count)
        equivalent_sites = self.find_equivalent_sites(np.concatenate(substitution_ids_by_hla_type), spectrum_ids)
        mutation_hla_types = patient_hla_types[patient_indices]
        trials_by_hla_type = [
            equivalent_sites.take(mutation_hla_types == hla_type).build_on_target_trials(covered_mask)
            for hla_type, covered_mask in enumerate(self.covered_masks_by_hla_type)
        ]
        return OnTargetTrials.concatenate(trials_by_hla_type)

    def analyse_random_cohort(self, model, patient_count, true_ratio):
        """Simulate one cohort, and return the ratio's `Estimate` from a bootstrap over patients, and NaN.

        The NaN stands for the pooled test's p-value, as in `analyse_random_sample`.
        """
        mutation_counts = self.draw_mutation_counts(patient_count)
        trials = self.simulate_cohort_trials(model, mutation_counts, true_ratio)
        trials_by_patient = [
            trials.take(slice(end_offset - mutation_count, end_offset)).split_trials()
            for mutation_count, end_offset in zip(mutation_counts, np.cumsum(mutation_counts), strict=True)
        ]
        nonsynonymous_trials, synonymous_trials = zip(*trials_by_patient, strict=True)
        bootstrap = ClusterBootstrap.from_clusters(
            ClusteredTrials.from_trials(nonsynonymous_trials),
            ClusteredTrials.from_trials(synonymous_trials),
            Resampler(RESAMPLE_COUNT, (draw_seed(self.rng),), self.workers),
        )
        _, _, ratio_estimate = bootstrap.compute_estimates(CONFIDENCE_LEVEL)
        return ratio_estimate, np.nan


def summarise_replicates(analyse_replicate, true_ratio, set_count):
    """Return the `ReplicateSummary` of `set_count` calls of `analyse_replicate(true_ratio)`.

    Each call returns an `Estimate` of the ratio, and the pooled test's p-value.
    """
    estimates, pooled_pvalues = zip(*(analyse_replicate(true_ratio) for _ in range(set_count)), strict=True)
    ratios, lower_bounds, upper_bounds, pvalues = np.array(estimates).T
    is_significant = pvalues <= SIGNIFICANCE_LEVEL
    has_wrong_sign = (ratios > 1) != (true_ratio > 1)
    is_outside_interval = (lower_bounds > true_ratio) | (upper_bounds < true_ratio)
    return ReplicateSummary(
        rejection_rate=is_significant.mean(),
        interval_coverage=1 - is_outside_interval.mean(),
        geometric_mean=compute_geometric_mean(ratios),
        wrong_sign_rate=np.mean(is_significant & has_wrong_sign),
        pooled_rejection_rate=np.mean(np.array(pooled_pvalues) <= SIGNIFICANCE_LEVEL),
    )


def measure_calibration_cells(analyse_replicate, set_count, has_pooled_test, has_bias_target):
    """Return a row's result cells, from `set_count` null data sets and half as many each with true ratios 0.5 and 2.

    `analyse_replicate` is as for `summarise_replicates`. The relative bias counts only if `has_bias_target`.
    """
    planted_set_count = max(set_count // 2, 1)
    null = summarise_replicates(analyse_replicate, 1, set_count)
    depleted = summarise_replicates(analyse_replicate, 0.5, planted_set_count)
    enriched = summarise_replicates(analyse_replicate, 2, planted_set_count)
    wrong_sign_rate = (depleted.wrong_sign_rate + enriched.wrong_sign_rate) / 2
    relative_bias = max(abs(depleted.geometric_mean / 0.5 - 1), abs(enriched.geometric_mean / 2 - 1))
    are_targets_met = (
        null.rejection_rate <= MAX_FALSE_POSITIVE_RATE
        and round(null.interval_coverage, 6) >= MIN_COVERAGE
        and wrong_sign_rate <= MAX_WRONG_SIGN_RATE
        and (relative_bias <= MAX_RELATIVE_BIAS or not has_bias_target)
    )
    return [
        f"{null.pooled_rejection_rate:.1%}" if has_pooled_test else "",
        f"{null.rejection_rate:.1%}",
        f"{null.interval_coverage:.1%}",
        f"{depleted.geometric_mean:.3f}",
        f"{enriched.geometric_mean:.3f}",
        f"{wrong_sign_rate:.1%}",
        format_target_status(are_targets_met),
    ]


def benchmark_calibration(simulator, sizes, set_count, is_cohort):
    """Print the false positive rate, coverage and bias for each confounded model and each of `sizes`.

    A size is a number of patients if `is_cohort`, and otherwise of mutations. Only the largest has a target for bias.
    """
    analyse_random_dataset = simulator.analyse_random_cohort if is_cohort else simulator.analyse_random_sample
    print_table_header(
        "Confounding",
        "Patients" if is_cohort else "Mutations",
        "Pooled rejects",
        "Rejects",
        "Covers 1",
        "0.5 comes out as",
        "2 comes out as",
        "Wrong sign",
        "Targets",
    )
    for label, model in iter_confounded_models(simulator.coding_sites, simulator.coverage_scores):
        for size in sizes:
            analyse_replicate = functools.partial(analyse_random_dataset, model, size)
            cells = measure_calibration_cells(
                analyse_replicate, set_count, has_pooled_test=not is_cohort, has_bias_target=size == max(sizes)
            )
            print_table_row(label, f"{size:,}", *cells)


def benchmark_power(simulator, mutation_counts, set_count):
    """Print the power of the within-protein test and of the pooled exact test, without confounding."""
    print_table_header("True ratio", "Mutations", "Power within proteins", "Power of the pooled test")
    substitution_rates = build_trinucleotide_rates(simulator.coding_sites, "ageing")
    model = MutationModel(simulator.coding_sites, substitution_rates, coverage_scores=None)
    for mutation_count in mutation_counts:
        analyse_replicate = functools.partial(
            simulator.analyse_random_sample, model, mutation_count, is_power_trial=True
        )
        for true_ratio in POWER_RATIOS_BY_MUTATION_COUNT[mutation_count]:
            summary = summarise_replicates(analyse_replicate, true_ratio, set_count)
            power_cells = [f"{summary.rejection_rate:.1%}", f"{summary.pooled_rejection_rate:.1%}"]
            print_table_row(true_ratio, f"{mutation_count:,}", *power_cells)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=int, nargs="?", default=500, help="data sets per row")
    parser.add_argument("parts", nargs="*", choices=PARTS, help="the parts to run (default: all)")
    mutation_counts = list(POWER_RATIOS_BY_MUTATION_COUNT)
    parser.add_argument(
        "--mutations", type=int, nargs="+", choices=mutation_counts, default=mutation_counts, help="run, power: sizes"
    )
    parser.add_argument("--patients", type=int, nargs="+", default=[30, 120], help="cohort: sizes")
    options = parser.parse_args(arguments)
    parts = options.parts or PARTS

    coding_sites, epitopes = load_epitope_genes(build_genome_reference())
    with ThreadPoolExecutor(1) as executor:
        simulator = ConfoundingSimulator(np.random.default_rng(1), coding_sites, epitopes, Workers(executor, 1))
        if "run" in parts:
            benchmark_calibration(simulator, options.mutations, options.sets, is_cohort=False)
        if "cohort" in parts:
            benchmark_calibration(simulator, options.patients, options.sets, is_cohort=True)
        if "power" in parts:
            benchmark_power(simulator, options.mutations, options.sets)


if __name__ == "__main__":
    main()
