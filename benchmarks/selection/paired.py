"""Measure the calibration and power of `dnds cohort --within` on real genes, with simulated mutations.

Clonal and subclonal mutations differ in spectrum and in number, and patients differ in the strength of selection.
"""

import argparse

import numpy as np
import polars as pl

from benchmarks.common import print_table_header, print_table_row
from benchmarks.selection.common import (
    CONFIDENCE_LEVEL,
    SIGNIFICANCE_LEVEL,
    get_covered_mask,
    get_site_indices,
    load_epitope_genes,
)
from bychance.selection.cohort.class_contrasts import compute_class_contrasts
from bychance.selection.regions.equivalent_sites import EquivalentSites
from bychance.selection.simulate import SubstitutionSampler, build_spectrum

SPECTRUM_BY_CLASS = {"clonal": "ageing", "subclonal": "APOBEC"}
CLONAL_PER_SUBCLONAL_MUTATION = 3


class PairedCohortSimulator:
    """Simulates cohorts in which every patient has clonal and subclonal mutations."""

    def __init__(self, rng, coding_sites, epitopes):
        self.rng = rng
        self.coding_sites = coding_sites
        self.covered_mask = get_covered_mask(coding_sites, epitopes)
        self.samplers = [SubstitutionSampler(coding_sites, build_spectrum(name)) for name in SPECTRUM_BY_CLASS.values()]

    def simulate_mutations(self, patient_count, clonal_count, true_ratio):
        """Return each mutation's substitution ID, patient index and class index (0 for clonal, 1 for subclonal).

        A patient's ON-target dN/dS is log-normal, and `true_ratio` times as high for clonal mutations. The median
        number of clonal mutations is `clonal_count` divided by that dN/dS, which confounds class with selection.
        """
        substitution_ids = []
        patient_indices = []
        class_indices = []
        for patient_index, on_dnds in enumerate(self.rng.lognormal(-0.2, 0.4, patient_count)):
            median_counts = [clonal_count / on_dnds, clonal_count / CLONAL_PER_SUBCLONAL_MUTATION]
            mutation_counts = self.rng.lognormal(np.log(median_counts), 0.6).round().astype(int) + 1
            on_dnds_by_class = (on_dnds * true_ratio, on_dnds)
            for class_index, sampler in enumerate(self.samplers):
                class_substitution_ids = sampler.draw_substitutions(
                    self.rng, mutation_counts[class_index], self.covered_mask, on_dnds_by_class[class_index]
                )
                substitution_ids.append(class_substitution_ids)
                patient_indices.append(np.full(len(class_substitution_ids), patient_index))
                class_indices.append(np.full(len(class_substitution_ids), class_index))
        return np.concatenate(substitution_ids), np.concatenate(patient_indices), np.concatenate(class_indices)

    def analyse_random_cohort(self, patient_count, clonal_count, true_ratio):
        """Return the clonal-against-subclonal row of `compute_class_contrasts` for one simulated cohort."""
        substitution_ids, patient_indices, class_indices = self.simulate_mutations(
            patient_count, clonal_count, true_ratio
        )
        new_bases = self.samplers[0].get_new_bases(substitution_ids)
        equivalent_sites = EquivalentSites.from_mutations(
            self.coding_sites, get_site_indices(substitution_ids), new_bases, spectrum_ids=class_indices
        )
        trials = equivalent_sites.build_on_target_trials(self.covered_mask)
        labels = pl.Series(list(SPECTRUM_BY_CLASS)).gather(class_indices)
        contrasts = compute_class_contrasts(trials, patient_indices, labels, inflation_factor=1, level=CONFIDENCE_LEVEL)
        return contrasts.row(0, named=True)


def print_contrast_row(simulator, patient_count, clonal_count, true_ratio, cohort_count):
    """Print the rejection rate, the interval coverage and the geometric mean estimate of `cohort_count` cohorts."""
    rows = [simulator.analyse_random_cohort(patient_count, clonal_count, true_ratio) for _ in range(cohort_count)]
    contrasts = pl.DataFrame(rows).fill_nan(None)
    rejection_rate = (contrasts["Pvalue"] <= SIGNIFICANCE_LEVEL).mean()
    coverage = ((contrasts["Low_CI"] <= true_ratio) & (contrasts["High_CI"] >= true_ratio)).mean()
    geometric_mean = np.exp(contrasts["Ratio_of_Ratios"].log().mean())
    result_cells = [f"{rejection_rate:.1%}", f"{coverage:.1%}", f"{geometric_mean:.3f}"]
    print_table_row(patient_count, clonal_count, true_ratio, cohort_count, *result_cells)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", type=int, nargs="?", default=400, help="cohorts per row; fewer of the large ones")
    parser.add_argument(
        "--patients", type=int, nargs=3, default=[5, 30, 120], metavar=("SMALL", "MEDIUM", "LARGE"), help="cohort sizes"
    )
    options = parser.parse_args(arguments)
    small_size, medium_size, large_size = options.patients
    simulator = PairedCohortSimulator(np.random.default_rng(3), *load_epitope_genes())
    print_table_header(
        "Patients", "Clonal mutations each", "True ratio", "Cohorts", "Rejected", "Covered", "Geometric mean"
    )
    print_contrast_row(simulator, small_size, clonal_count=300, true_ratio=1, cohort_count=options.cohorts)
    print_contrast_row(simulator, medium_size, clonal_count=60, true_ratio=1, cohort_count=options.cohorts)
    half_count = max(options.cohorts // 2, 1)
    print_contrast_row(simulator, large_size, clonal_count=60, true_ratio=1, cohort_count=half_count)
    quarter_count = max(options.cohorts // 4, 1)
    print_contrast_row(simulator, large_size, clonal_count=60, true_ratio=0.5, cohort_count=quarter_count)


if __name__ == "__main__":
    main()
