"""Benchmark `dnds genes` against dNdScv on the real genes of chromosomes 20 and X."""

import argparse
import logging
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.common import format_target_status, print_table_header, print_table_row
from benchmarks.selection.common import (
    build_genome_reference,
    get_breast_maf_path,
    get_selection_data_path,
    read_text_table,
)
from benchmarks.selection.dndscv import check_dndscv_installation, run_dndscv
from bychance import dnds_genes
from bychance.selection.calls.recurrence import DOUBLET
from bychance.selection.genes.counting import INDEL, SPLICE
from bychance.selection.reference.coding_sites import CodingSites
from bychance.selection.reference.substitution_classes import (
    ALTERNATIVE_BASE_COUNT,
    EFFECT_COUNT,
    EXCLUDED_SITE_TYPE,
    FULL_CLASS_COUNT,
    MISSENSE,
    NONSENSE,
    TRINUCLEOTIDE_COUNT,
    build_category_table,
    get_central_bases,
)
from bychance.selection.simulate import build_spectrum
from bychance.sequences.genome import CHROMOSOME_STRIDE

SPECTRUM_NAMES = ("ageing", "UV", "APOBEC", "POLE", "smoking")
BASE_SYMBOLS = np.array(list("ACGTN"))
LOG_GENE_RATE_SIGMA = 0.5
LOG_INDEL_RATE_SIGMA = 0.3
MEDIAN_MUTATION_COUNT = 6
LOG_MUTATION_COUNT_SIGMA = 0.8
HYPERMUTATOR_PROBABILITY = 1 / 30
HYPERMUTATOR_FACTOR = 30
QVALUE_THRESHOLD = 0.1
DNDSCV_STRICT_QVALUE_THRESHOLD = 0.01
MAX_FALSE_POSITIVE_RATE = 0.12
DNDSCV_MAX_MUTATIONS_PER_GENE = 3
"""dNdScv's default limit per gene and sample."""
OVERALL_DNDS_KINDS = ("missense", "nonsense", "essential splice", "truncating", "nonsynonymous")
"""In the order of `DndscvResult.overall_dnds`."""
MAF_COLUMNS = {
    "sampleID": "Tumor_Sample_Barcode",
    "chr": "Chromosome",
    "pos": "Start_Position",
    "ref": "Reference_Allele",
    "mut": "Tumor_Seq_Allele2",
}
"""The MAF column for each column of dNdScv's input format."""


class PossibleSubstitutions(NamedTuple):
    """Parallel arrays with one entry per possible substitution at a coding or essential splice site."""

    gene_indices: np.ndarray
    coordinates: np.ndarray
    is_minus_strand: np.ndarray
    class_indices: np.ndarray
    effects: np.ndarray


def build_canonical_sites(reference):
    """Return the `CodingSites` of the canonical transcript of each gene in `reference`."""
    return CodingSites.from_reference(reference, np.unique(reference.select_canonical_transcripts()))


def enumerate_substitutions(coding_sites):
    """Return the `PossibleSubstitutions` of `coding_sites`, then those of their splice sites with a known context."""
    transcripts = coding_sites.transcripts
    segments = transcripts.models.cds_segments
    site_indices, coordinates = transcripts.map_cds_to_genome(segments)
    is_minus_strand = np.repeat(segments["minus"], segments["end"] - segments["start"])
    is_included = coding_sites.site_types[site_indices] != EXCLUDED_SITE_TYPE
    included_indices = site_indices[is_included]
    categories = build_category_table(FULL_CLASS_COUNT)[coding_sites.site_types[included_indices]].ravel()

    splice_sites = transcripts.find_splice_sites().filter(pl.col("context") < TRINUCLEOTIDE_COUNT)
    splice_contexts = splice_sites["context"].to_numpy().astype(int)
    splice_classes = (ALTERNATIVE_BASE_COUNT * splice_contexts[:, None] + np.arange(ALTERNATIVE_BASE_COUNT)).ravel()

    def repeat_per_substitution(coding_values, splice_column):
        return np.append(coding_values, splice_sites[splice_column]).repeat(ALTERNATIVE_BASE_COUNT)

    return PossibleSubstitutions(
        gene_indices=repeat_per_substitution(coding_sites.get_transcript_indices(included_indices), "transcript"),
        coordinates=repeat_per_substitution(coordinates[is_included], "coordinate"),
        is_minus_strand=repeat_per_substitution(is_minus_strand[is_included], "minus"),
        class_indices=np.append(categories // EFFECT_COUNT, splice_classes),
        effects=np.append(categories % EFFECT_COUNT, np.full(len(splice_classes), SPLICE)),
    )


def draw_weighted_indices(rng, weights, count):
    """Return `count` indices into `weights`, drawn with replacement in proportion to them."""
    cumulative_weights = np.cumsum(weights)
    return np.searchsorted(cumulative_weights, rng.random(count) * cumulative_weights[-1])


class DriverCohortSimulator:
    """Simulates cohorts with substitutions and deletions in the canonical transcripts of `reference`."""

    def __init__(self, rng, reference):
        self.rng = rng
        self.genome = reference.models.genome
        coding_sites = build_canonical_sites(reference)
        self.transcripts = coding_sites.transcripts
        self.substitutions = enumerate_substitutions(coding_sites)

    def build_call_table(self, patient_indices, coordinates, reference_alleles, mutant_alleles):
        """Return mutations at the genome `coordinates` as a table in dNdScv's input format."""
        chromosome_indices, positions = np.divmod(coordinates, CHROMOSOME_STRIDE)
        columns = {
            "sampleID": pl.Series([f"P{patient_index}" for patient_index in patient_indices], dtype=pl.String),
            "chr": np.array(self.genome.chromosomes)[chromosome_indices],
            "pos": positions + 1,
            "ref": reference_alleles,
            "mut": mutant_alleles,
        }
        return pl.DataFrame(columns)

    def simulate_substitutions(self, patient_indices, spectrum_name, effect_rates):
        """Return a table with one substitution per entry of `patient_indices`.

        `effect_rates`, indexed by `[gene, effect]`, multiplies the class rates of `spectrum_name`.
        """
        possible = self.substitutions
        class_rates = build_spectrum(spectrum_name)
        weights = class_rates[possible.class_indices] * effect_rates[possible.gene_indices, possible.effects]
        drawn_indices = draw_weighted_indices(self.rng, weights, len(patient_indices))
        trinucleotides, alternative_indices = np.divmod(possible.class_indices[drawn_indices], ALTERNATIVE_BASE_COUNT)
        reference_bases = get_central_bases(trinucleotides)
        new_bases = alternative_indices + (alternative_indices >= reference_bases)
        is_minus_strand = possible.is_minus_strand[drawn_indices]
        reference_alleles = BASE_SYMBOLS[np.where(is_minus_strand, 3 - reference_bases, reference_bases)]
        mutant_alleles = BASE_SYMBOLS[np.where(is_minus_strand, 3 - new_bases, new_bases)]
        coordinates = possible.coordinates[drawn_indices]
        return self.build_call_table(patient_indices, coordinates, reference_alleles, mutant_alleles)

    def simulate_deletions(self, patient_count, gene_rates):
        """Return a table of one-base coding deletions, one for every two patients, in proportion to `gene_rates`."""
        deletion_count = patient_count // 2
        is_coding = self.substitutions.effects != SPLICE
        weights = gene_rates[self.substitutions.gene_indices] * is_coding
        coordinates = self.substitutions.coordinates[draw_weighted_indices(self.rng, weights, deletion_count)]
        deleted_bases = BASE_SYMBOLS[self.genome.get_bases(coordinates)]
        patient_indices = self.rng.integers(patient_count, size=deletion_count)
        return self.build_call_table(patient_indices, coordinates, deleted_bases, np.full(deletion_count, "-"))

    def simulate_cohort(self, spectrum_name, patient_count, driver_count=0):
        """Return a cohort's mutation table and the names of its `driver_count` driver genes.

        Gene mutation rates are log-normal (σ = 0.5). One patient in thirty is a POLE hypermutator, with thirty times as
        many substitutions, all neutral. Half of the drivers have a missense dN/dS of 5; the others have 2, and 10 for
        truncating substitutions and indels.
        """
        gene_count = len(self.transcripts)
        gene_rates = self.rng.lognormal(0, LOG_GENE_RATE_SIGMA, gene_count)
        driver_indices = self.rng.choice(gene_count, driver_count, replace=False)
        neutral_dnds = np.ones((gene_count, INDEL + 1))
        dnds = neutral_dnds.copy()
        dnds[driver_indices[::2], MISSENSE] = 5
        dnds[driver_indices[1::2], MISSENSE] = 2
        dnds[np.ix_(driver_indices[1::2], [NONSENSE, SPLICE, INDEL])] = 10

        is_hypermutator = self.rng.random(patient_count) < HYPERMUTATOR_PROBABILITY
        unrounded_counts = self.rng.lognormal(np.log(MEDIAN_MUTATION_COUNT), LOG_MUTATION_COUNT_SIGMA, patient_count)
        unrounded_counts[is_hypermutator] *= HYPERMUTATOR_FACTOR
        mutation_counts = unrounded_counts.round().astype(int)
        tables = []
        for group_spectrum, is_member, group_dnds in (
            (spectrum_name, ~is_hypermutator, dnds),
            ("POLE", is_hypermutator, neutral_dnds),
        ):
            patient_indices = np.repeat(np.flatnonzero(is_member), mutation_counts[is_member])
            effect_rates = gene_rates[:, None] * group_dnds
            tables.append(self.simulate_substitutions(patient_indices, group_spectrum, effect_rates))
        indel_rates = gene_rates * self.rng.lognormal(0, LOG_INDEL_RATE_SIGMA, gene_count) * dnds[:, INDEL]
        tables.append(self.simulate_deletions(patient_count, indel_rates))
        return pl.concat(tables, rechunk=True), set(self.transcripts.gene_names.gather(driver_indices))


def get_significant_genes(gene_table, qvalue_threshold=QVALUE_THRESHOLD):
    return set(gene_table.filter(pl.col("Qvalue") < qvalue_threshold)["Gene"])


def benchmark_neutral_cohorts(options, reference):
    """Print, by spectrum, the fractions of neutral cohorts with a significant gene, and with a failed check."""
    simulator = DriverCohortSimulator(np.random.default_rng(6), reference)
    sizes_text = "{:,}, {:,} and {:,}".format(*options.patients)
    print_table_header("Spectrum", f"Cohorts of {sizes_text} patients", "With any gene at q < 0.1", "Check fails")
    false_positive_rates = []
    for spectrum_name in SPECTRUM_NAMES:
        false_positive_count = 0
        miscalibrated_count = 0
        for cohort_index in range(options.cohorts):
            patient_count = options.patients[cohort_index % len(options.patients)]
            mutations, _ = simulator.simulate_cohort(spectrum_name, patient_count)
            result = dnds_genes(mutations, reference)
            false_positive_count += bool(get_significant_genes(result.genes))
            miscalibrated_count += result.check.verdict == "fails"
        false_positive_rate = false_positive_count / options.cohorts
        false_positive_rates.append(false_positive_rate)
        miscalibration_rate = miscalibrated_count / options.cohorts
        print_table_row(spectrum_name, options.cohorts, f"{false_positive_rate:.1%}", f"{miscalibration_rate:.1%}")
    mean_rate = np.mean(false_positive_rates)
    target_status = format_target_status(mean_rate <= MAX_FALSE_POSITIVE_RATE)
    print_table_row("All", len(SPECTRUM_NAMES) * options.cohorts, f"{mean_rate:.1%}", f"12%: {target_status}")


def print_driver_recovery_row(program, gene_tables, driver_sets):
    """Print how many significant genes of `gene_tables` are, and are not, in the corresponding `driver_sets`."""
    true_positive_count = 0
    false_positive_count = 0
    for gene_table, drivers in zip(gene_tables, driver_sets, strict=True):
        significant_genes = get_significant_genes(gene_table)
        true_positive_count += len(significant_genes & drivers)
        false_positive_count += len(significant_genes - drivers)
    driver_count = sum(map(len, driver_sets))
    significant_count = true_positive_count + false_positive_count
    print_table_row(
        program, f"{true_positive_count} of {driver_count}", f"{false_positive_count} of {significant_count}"
    )


def benchmark_planted_drivers(options, reference):
    """Print each program's true and false positives in cohorts with planted drivers, cycling through the spectra."""
    has_dndscv = check_dndscv_installation()
    simulator = DriverCohortSimulator(np.random.default_rng(6), reference)
    spectrum_names = [SPECTRUM_NAMES[cohort_index % len(SPECTRUM_NAMES)] for cohort_index in range(options.cohorts)]
    cohorts = [simulator.simulate_cohort(name, options.patients, options.drivers) for name in spectrum_names]
    mutation_tables, driver_sets = zip(*cohorts, strict=True)

    print_table_header("Program", "Drivers found at q < 0.1", "False findings")
    results = [dnds_genes(table, reference, max_per_gene=DNDSCV_MAX_MUTATIONS_PER_GENE) for table in mutation_tables]
    print_driver_recovery_row("bychance", [result.genes for result in results], driver_sets)
    if has_dndscv:
        dndscv_results, _ = run_dndscv(options.work_directory, simulator.transcripts, mutation_tables)
        print_driver_recovery_row("dNdScv", [result.genes for result in dndscv_results], driver_sets)


def select_comparable_calls(mutations, reference):
    """Return the `mutations` on the chromosomes of `reference`, except doublets, which dNdScv would count twice."""
    mutations = mutations.with_columns(pl.col("chr").str.strip_prefix("chr"))
    mutations = mutations.filter(pl.col("chr").is_in(reference.models.genome.chromosomes))
    doublet_line_numbers = dnds_genes(mutations, reference).mutations.filter(fate=DOUBLET)["line"]
    line_number = pl.int_range(pl.len()) + 2  # Line 1 is the header.
    return mutations.filter(~line_number.is_in(doublet_line_numbers.implode()))


def measure_dnds_genes(mutations, reference, gene_names, covariates_path):
    """Run `dnds_genes` with dNdScv's limit per gene; return its gene table, overall dN/dS and elapsed seconds.

    The overall dN/dS is a list in the order of `OVERALL_DNDS_KINDS`.
    """
    start_time = time.perf_counter()
    result = dnds_genes(
        mutations, reference, genes=gene_names, covariates=covariates_path, max_per_gene=DNDSCV_MAX_MUTATIONS_PER_GENE
    )
    elapsed_seconds = time.perf_counter() - start_time
    dnds_by_kind = dict(result.overall["Kind", "dNdS"].rows())
    return result.genes, [dnds_by_kind[kind] for kind in OVERALL_DNDS_KINDS], elapsed_seconds


def format_significant_genes(gene_table, qvalue_threshold=QVALUE_THRESHOLD):
    return ", ".join(sorted(get_significant_genes(gene_table, qvalue_threshold))) or "none"


def measure_bychance_cells(mutations, reference, panel_genes, covariates_path):
    """Return a real cohort's table cells without dNdScv: the significant genes, overall dN/dS and seconds."""
    gene_table, overall_dnds, seconds = measure_dnds_genes(mutations, reference, panel_genes, covariates_path)
    return [format_significant_genes(gene_table), *(f"{dnds:.3f}" for dnds in overall_dnds), f"{seconds:.2f}"]


def measure_comparison_cells(mutations, reference, panel_genes, covariates_path, work_directory):
    """Return a real cohort's table cells for both programs on the same genes; a pair is bychance's, then dNdScv's."""
    transcripts = build_canonical_sites(reference).transcripts
    (peer_result,), peer_seconds = run_dndscv(work_directory, transcripts, [mutations], covariates_path, panel_genes)
    tested_genes = list(peer_result.genes["Gene"])
    gene_table, overall_dnds, seconds = measure_dnds_genes(mutations, reference, tested_genes, covariates_path)
    dnds_pairs = zip(overall_dnds, peer_result.overall_dnds, strict=True)
    return [
        format_significant_genes(peer_result.genes, DNDSCV_STRICT_QVALUE_THRESHOLD),
        format_significant_genes(gene_table),
        *(f"{dnds:.3f} / {peer_dnds:.3f}" for dnds, peer_dnds in dnds_pairs),
        f"{seconds:.2f} / {peer_seconds:.1f}",
    ]


def benchmark_real_cohorts(options, reference):
    """Print the significant genes, overall dN/dS and elapsed time for TCGA's breast exomes and its bladder panel."""
    has_dndscv = check_dndscv_installation()
    breast_calls = read_text_table(get_breast_maf_path()).filter(FILTER="PASS").select(**MAF_COLUMNS)
    bladder_calls = read_text_table(get_selection_data_path("mutations", "tcgablca.tsv.gz"))
    peer_columns = ["dNdScv at q < 0.01"] if has_dndscv else []
    print_table_header(
        "Cohort", *peer_columns, "Ours at q < 0.1", "Missense", "Nonsense", "Splice", "Truncating", "All", "Seconds"
    )
    for label, calls, is_panel in (("Breast", breast_calls, False), ("Bladder", bladder_calls, True)):
        mutations = select_comparable_calls(calls, reference)
        panel_genes = sorted(dnds_genes(mutations, reference).genes["Gene"]) if is_panel else None
        if has_dndscv:
            cells = measure_comparison_cells(
                mutations, reference, panel_genes, options.covariates, options.work_directory
            )
        else:
            cells = measure_bychance_cells(mutations, reference, panel_genes, options.covariates)
        print_table_row(label, *cells)


def build_parser():
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(required=True)
    work_directory_help = "where dNdScv's reference is built once and kept"

    neutral = subparsers.add_parser("neutral", help="false positives in simulated cohorts without drivers")
    neutral.add_argument("cohorts", type=int, nargs="?", default=40, help="cohorts per spectrum")
    neutral.add_argument("--patients", type=int, nargs=3, default=[100, 400, 1600], help="the three cohort sizes")
    neutral.set_defaults(run_benchmark=benchmark_neutral_cohorts)

    planted = subparsers.add_parser("planted", help="power in simulated cohorts with drivers")
    planted.add_argument("work_directory", type=Path, help=work_directory_help)
    planted.add_argument("--cohorts", type=int, default=10, help="number of cohorts")
    planted.add_argument("--patients", type=int, default=600, help="patients per cohort")
    planted.add_argument("--drivers", type=int, default=40, help="driver genes per cohort")
    planted.set_defaults(run_benchmark=benchmark_planted_drivers)

    real = subparsers.add_parser("real", help="agreement on two TCGA cohorts")
    real.add_argument("work_directory", type=Path, help=work_directory_help)
    real.add_argument("covariates", type=Path, nargs="?", help="a CSV file of covariates with a row per gene")
    real.set_defaults(run_benchmark=benchmark_real_cohorts)
    return parser


def main(arguments=None):
    options = build_parser().parse_args(arguments)
    logging.disable()
    options.run_benchmark(options, build_genome_reference())


if __name__ == "__main__":
    main()
