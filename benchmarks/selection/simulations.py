"""Measure the false positive rate, coverage, bias and power of `dnds run` on real genes with simulated mutations."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from benchmarks.common import format_target_status, print_table_header, print_table_row
from benchmarks.selection.common import (
    CONFIDENCE_LEVEL,
    SIGNIFICANCE_LEVEL,
    draw_seed,
    get_site_indices,
    load_epitope_genes,
)
from bychance.inference.empirical import compute_empirical_tails
from bychance.inference.odds import Trials, compute_exact_mid_p
from bychance.parallel import Workers
from bychance.selection.estimate import count_on_and_off
from bychance.selection.reference.coding_sites import LabelledSites
from bychance.selection.reference.substitution_classes import FULL_CLASS_COUNT
from bychance.selection.regions.equivalent_sites import EquivalentSites
from bychance.selection.regions.randomisation import ShuffleLayout, sample_null_distributions
from bychance.selection.simulate import SubstitutionSampler, build_spectrum

NEUTRAL_SPECTRA = ("flat", "UV", "APOBEC", "POLE", "smoking")
PLANTED_ON_DNDS = (0.5, 2)
SETS_PER_GENE_RATE_DRAW = 50
MAX_RELATIVE_BIAS = 0.02


class Outcome(NamedTuple):
    """One simulated data set's pooled trials ON and OFF target, and whether each of the two tests rejects."""

    on_trials: Trials
    off_trials: Trials
    is_exact_test_significant: bool
    is_randomised_test_significant: bool


class RunSimulator:
    """Simulates mutations in `coding_sites`, and applies the tests of `dnds run` with `epitopes` as the ON regions."""

    def __init__(self, rng, coding_sites, epitopes, draw_count, workers):
        self.rng = rng
        self.coding_sites = coding_sites
        self.draw_count = draw_count
        self.workers = workers
        self.partition = next(coding_sites.iter_partitions([[epitopes]], FULL_CLASS_COUNT))
        self.layout = ShuffleLayout.from_coverage(coding_sites, self.partition.covered_mask, None)

    def analyse_substitutions(self, sampler, substitution_ids):
        """Return the `Outcome` for the distinct `substitution_ids`, which `sampler` drew."""
        substitution_ids = np.unique(substitution_ids)
        site_indices = get_site_indices(substitution_ids)
        covered_mask = self.partition.covered_mask
        labelled_sites = LabelledSites(self.partition.site_counts, self.partition.get_target_labels(site_indices))
        categories = sampler.get_categories(substitution_ids, FULL_CLASS_COUNT)
        on_counts, off_counts = count_on_and_off(labelled_sites, categories)
        new_bases = sampler.get_new_bases(substitution_ids)
        equivalent_sites = EquivalentSites.from_mutations(self.coding_sites, site_indices, new_bases)
        exact_pvalue = compute_exact_mid_p(*equivalent_sites.build_on_target_trials(covered_mask).split_trials())

        null_distribution = sample_null_distributions(
            self.coding_sites,
            self.layout,
            covered_mask,
            equivalent_sites,
            on_counts,
            totals_by_coverage={"exonic": on_counts + off_counts},
            draw_count=self.draw_count,
            seed=draw_seed(self.rng),
            workers=self.workers,
        )["exonic"]
        observed_contrast = null_distribution.observed["contrast"].item()
        null_contrasts = null_distribution.draws["contrast"].to_numpy()
        randomised_pvalue = compute_empirical_tails(observed_contrast, null_contrasts).two_sided
        return Outcome(
            on_counts.trials,
            off_counts.trials,
            is_exact_test_significant=exact_pvalue <= SIGNIFICANCE_LEVEL,
            is_randomised_test_significant=randomised_pvalue <= SIGNIFICANCE_LEVEL,
        )

    def simulate_neutral_sets(self, spectrum_name, mutation_count, set_count, has_uneven_gene_rates):
        """Return the `Outcome`s of `set_count` data sets without selection.

        With `has_uneven_gene_rates`, the genes get new log-normal mutation rates every `SETS_PER_GENE_RATE_DRAW` sets.
        """
        class_rates = build_spectrum(spectrum_name)
        sampler = SubstitutionSampler(self.coding_sites, class_rates)
        outcomes = []
        for set_index in range(set_count):
            if has_uneven_gene_rates and set_index % SETS_PER_GENE_RATE_DRAW == 0:
                gene_rates = self.rng.lognormal(0, 1, len(self.coding_sites.reference_indices))
                sampler = SubstitutionSampler(self.coding_sites, class_rates, gene_rates)
            substitution_ids = sampler.draw_substitutions(self.rng, mutation_count)
            outcomes.append(self.analyse_substitutions(sampler, substitution_ids))
        return outcomes

    def simulate_selected_sets(self, on_dnds, mutation_count, set_count):
        """Return the `Outcome`s of `set_count` data sets with a dN/dS of `on_dnds` ON target and 1 OFF target."""
        sampler = SubstitutionSampler(self.coding_sites, build_spectrum("ageing"))
        outcomes = []
        for _ in range(set_count):
            substitution_ids = sampler.draw_substitutions(
                self.rng, mutation_count, self.partition.covered_mask, on_dnds
            )
            outcomes.append(self.analyse_substitutions(sampler, substitution_ids))
        return outcomes


def compute_interval_coverage(trial_sets, true_dnds):
    """Return the fraction of the non-empty `trial_sets` whose 95% confidence interval contains `true_dnds`."""
    intervals = [trials.compute_interval(CONFIDENCE_LEVEL) for trials in trial_sets if trials.trial_count]
    return np.mean([lower_bound <= true_dnds <= upper_bound for lower_bound, upper_bound in intervals])


def benchmark_neutral_sets(simulator, mutation_counts, set_count):
    """Print both tests' false positive rates and the ON and OFF intervals' coverage, by spectrum and data set size."""
    print_table_header(
        "Neutral spectrum", "Mutations", "Headline rejects", "Randomised rejects", "ON covered", "OFF covered"
    )
    cases = [(spectrum_name, False) for spectrum_name in NEUTRAL_SPECTRA]
    cases.append(("ageing", True))
    for spectrum_name, has_uneven_gene_rates in cases:
        label = f"{spectrum_name}, uneven genes" if has_uneven_gene_rates else spectrum_name
        for mutation_count in mutation_counts:
            outcomes = simulator.simulate_neutral_sets(spectrum_name, mutation_count, set_count, has_uneven_gene_rates)
            on_trials, off_trials, exact_rejections, randomised_rejections = zip(*outcomes, strict=True)
            print_table_row(
                label,
                f"{mutation_count:,}",
                f"{np.mean(exact_rejections):.1%}",
                f"{np.mean(randomised_rejections):.1%}",
                f"{compute_interval_coverage(on_trials, 1):.1%}",
                f"{compute_interval_coverage(off_trials, 1):.1%}",
            )


def benchmark_selected_sets(simulator, mutation_count, set_count):
    """Print, for each planted ON dN/dS, the estimates pooled over all sets, both tests' power, and the coverage."""
    print_table_header(
        "True ON", "Mutations a set", "ON", "OFF", "Power, headline", "Power, randomised", "ON covered", "Within 2%"
    )
    for true_on_dnds in PLANTED_ON_DNDS:
        outcomes = simulator.simulate_selected_sets(true_on_dnds, mutation_count, set_count)
        on_trials, off_trials, exact_rejections, randomised_rejections = zip(*outcomes, strict=True)
        on_dnds = Trials.concatenate(on_trials).odds_factor
        off_dnds = Trials.concatenate(off_trials).odds_factor
        is_unbiased = abs(on_dnds / true_on_dnds - 1) <= MAX_RELATIVE_BIAS and abs(off_dnds - 1) <= MAX_RELATIVE_BIAS
        print_table_row(
            true_on_dnds,
            f"{mutation_count:,}",
            f"{on_dnds:.3f}",
            f"{off_dnds:.3f}",
            f"{np.mean(exact_rejections):.0%}",
            f"{np.mean(randomised_rejections):.0%}",
            f"{compute_interval_coverage(on_trials, true_on_dnds):.0%}",
            format_target_status(is_unbiased),
        )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=int, nargs="?", default=300, help="neutral data sets per row")
    parser.add_argument("--mutations", type=int, nargs="+", default=[100, 1000], help="sizes of the neutral data sets")
    parser.add_argument("--selection-sets", type=int, default=200, help="data sets with selection per row")
    parser.add_argument("--selection-mutations", type=int, default=5000, help="size of the data sets with selection")
    parser.add_argument("--draws", type=int, default=119, help="draws from the randomised null per data set")
    options = parser.parse_args(arguments)
    coding_sites, epitopes = load_epitope_genes()
    with ThreadPoolExecutor(1) as executor:
        simulator = RunSimulator(np.random.default_rng(1), coding_sites, epitopes, options.draws, Workers(executor, 1))
        benchmark_neutral_sets(simulator, options.mutations, options.sets)
        benchmark_selected_sets(simulator, options.selection_mutations, options.selection_sets)


if __name__ == "__main__":
    main()
