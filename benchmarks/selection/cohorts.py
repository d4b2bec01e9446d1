"""Measure the rejection rates of the tests of `dnds_cohort` on real genes, with simulated patients and HLA alleles."""

import argparse
import logging

import numpy as np
import polars as pl

from benchmarks.common import print_table_header, print_table_row
from benchmarks.selection.common import (
    HYPERMUTATOR_FACTOR,
    HYPERMUTATOR_PROBABILITY,
    SIGNIFICANCE_LEVEL,
    draw_seed,
    get_covered_mask,
    load_epitope_genes,
    sample_regions,
)
from bychance import dnds_cohort
from bychance.selection.simulate import SubstitutionSampler, build_spectrum

SPECTRUM_BY_GROUP = {"A": "UV", "B": "APOBEC"}
ALLELE_COUNT = 6
BINDING_PROBABILITY = 0.5
"""The probability that a simulated allele binds a real epitope."""
MEDIAN_MUTATION_COUNT = 60
LOG_MUTATION_COUNT_SIGMA = 0.7
RESAMPLE_COUNT = 199
TEST_LABELS = ("Each sample", "All", "Missense", "Truncating", "HLA swap", "Groups")


def build_binder_table(coding_sites, regions_by_allele):
    """Return each allele's `ProteinRegions` as one `binders` table: `transcript` ID, `start`, `end` and `allele`."""
    transcript_ids = coding_sites.transcripts.table["id"]
    tables = []
    for allele, regions in regions_by_allele.items():
        region_transcript_ids = transcript_ids[coding_sites.local_transcript_indices[regions.transcript]]
        columns = {"transcript": region_transcript_ids, "start": regions.start, "end": regions.end, "allele": allele}
        tables.append(pl.DataFrame(columns))
    return pl.concat(tables)


class CohortSimulator:
    """Simulates cohorts of two groups with different mutation spectra, in which each patient has one HLA allele."""

    def __init__(self, rng, coding_sites, epitopes):
        self.rng = rng
        self.transcripts = coding_sites.transcripts
        self.samplers_by_group = {
            group: SubstitutionSampler(coding_sites, build_spectrum(spectrum_name))
            for group, spectrum_name in SPECTRUM_BY_GROUP.items()
        }
        self.alleles = [f"HLA-A*02:{allele_index + 1:02}" for allele_index in range(ALLELE_COUNT)]
        regions_by_allele = {allele: sample_regions(rng, epitopes, BINDING_PROBABILITY) for allele in self.alleles}
        self.covered_masks_by_allele = {
            allele: get_covered_mask(coding_sites, regions) for allele, regions in regions_by_allele.items()
        }
        self.binders = build_binder_table(coding_sites, regions_by_allele)

    def simulate_patient_mutations(self, patient, group, allele, on_dnds):
        """Return one patient's mutation table, with a log-normal size and a dN/dS of `on_dnds` in bound epitopes."""
        mutation_count = self.rng.lognormal(np.log(MEDIAN_MUTATION_COUNT), LOG_MUTATION_COUNT_SIGMA)
        if self.rng.random() < HYPERMUTATOR_PROBABILITY:
            mutation_count *= HYPERMUTATOR_FACTOR
        sampler = self.samplers_by_group[group]
        covered_mask = self.covered_masks_by_allele[allele]
        substitution_ids = sampler.draw_substitutions(self.rng, round(mutation_count), covered_mask, on_dnds)
        return sampler.build_mutation_table(substitution_ids, patient)

    def analyse_random_cohort(self, patient_count, group_a_on_dnds):
        """Return the result of `dnds_cohort` for patients who alternate between group A and the neutral group B."""
        groups = {f"P{patient_index}": "AB"[patient_index % 2] for patient_index in range(patient_count)}
        alleles = {patient: self.rng.choice(self.alleles) for patient in groups}
        mutation_tables = []
        for patient, group in groups.items():
            on_dnds = group_a_on_dnds if group == "A" else 1
            mutation_tables.append(self.simulate_patient_mutations(patient, group, alleles[patient], on_dnds))
        return dnds_cohort(
            pl.concat(mutation_tables, rechunk=True),
            None,
            self.transcripts,
            hla=alleles,
            binders=self.binders,
            groups=groups,
            resamples=RESAMPLE_COUNT,
            seed=draw_seed(self.rng),
            threads=1,
        )


def summarise_cohort(result, true_group_ratio):
    """Return the outcomes of the `dnds_cohort` `result`, in the order of the table's columns.

    They are the rejection rate among the samples, whether each other test of `TEST_LABELS` rejects, whether the
    confidence interval of group A over group B contains `true_group_ratio`, and the logarithm of that estimate.
    """
    sample_pvalues = result.samples.filter(~pl.col("Too_Small"))["Pvalue"]
    sample_rejection_rate = (sample_pvalues <= SIGNIFICANCE_LEVEL).mean() or 0
    pooled_rows = result.pooled.filter(Group="all")
    contrast = result.contrasts.row(0, named=True)
    pvalues = [*pooled_rows["Pvalue"], pooled_rows[0, "HLA_Swap_Pvalue"], contrast["Pvalue"]]
    rejections = [pvalue <= SIGNIFICANCE_LEVEL for pvalue in pvalues]
    is_covered = contrast["Low_CI"] <= true_group_ratio <= contrast["High_CI"]
    return sample_rejection_rate, *rejections, is_covered, np.log(contrast["Ratio_of_Ratios"])


def print_cohort_row(simulator, label, patient_count, cohort_count, group_a_on_dnds):
    """Simulate `cohort_count` cohorts, and print the means of their finite `summarise_cohort` outcomes."""
    results = (simulator.analyse_random_cohort(patient_count, group_a_on_dnds) for _ in range(cohort_count))
    outcomes = [summarise_cohort(result, group_a_on_dnds) for result in results]
    *rates, mean_log_ratio = np.ma.masked_invalid(outcomes).mean(axis=0)
    rate_cells = [f"{rate:.1%}" for rate in rates]
    print_table_row(label, patient_count, cohort_count, *rate_cells, f"{np.exp(mean_log_ratio):.3f}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", type=int, nargs="?", default=200, help="neutral cohorts; a quarter with selection")
    parser.add_argument("--neutral-patients", type=int, default=30, help="patients per neutral cohort")
    parser.add_argument("--selection-patients", type=int, default=120, help="patients per cohort with selection")
    options = parser.parse_args(arguments)
    logging.disable()
    simulator = CohortSimulator(np.random.default_rng(2), *load_epitope_genes())
    print_table_header("Cohort", "Patients", "Cohorts", *TEST_LABELS, "A over B covered", "A over B")
    print_cohort_row(simulator, "Neutral", options.neutral_patients, options.cohorts, group_a_on_dnds=1.0)
    cohort_count = max(options.cohorts // 4, 1)
    print_cohort_row(simulator, "ON at 0.5 in group A", options.selection_patients, cohort_count, group_a_on_dnds=0.5)


if __name__ == "__main__":
    main()
