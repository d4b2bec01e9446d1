"""Benchmark `motifs enrich --groups` and `--genes`: real transcription factors, false positive rates, and CPU time."""

import argparse
import logging

import numpy as np
import polars as pl

import bychance
from benchmarks.common import (
    BYCHANCE_COMMAND,
    format_target_status,
    measure_command,
    print_table_header,
    print_table_row,
    write_fasta_records,
)
from benchmarks.motifs.common import (
    MAX_FALSE_POSITIVE_RATE,
    get_dataset_path,
    has_significant_evalue,
    has_significant_qvalue,
    read_dataset_index,
    read_yeast_genome,
    run_selected_parts,
)
from benchmarks.motifs.names import get_expected_families, get_motif_family
from bychance.formats.sequences import read_records
from bychance.motifs.simulate import PlantedMotifParameters, simulate_sequences

FACTORS = ("FOXA1", "ESR1", "CTCF", "REST", "GABPA", "USF1", "YY1", "CEBPA", "JUN", "POU5F1")
MIN_CORRECT_FACTOR_COUNT = 9
GENE_SPACING = 1500
GENE_LENGTH = 400
DIVERGENT_GENE_PROBABILITY = 0.2
MAX_CPU_SECONDS = 30
MAX_MEGABYTES = 2048


def read_dataset_sequences(name):
    return [sequence for _, sequence in read_records(get_dataset_path(name))]


def benchmark_real_groups(options, _work_directory):
    """With each factor's ChIP-seq peaks as one group, print whether the group's top motif has the factor's family."""
    sequences = {}
    groups = {}
    for factor in options.factors:
        for peak_index, sequence in enumerate(read_dataset_sequences(factor)):
            peak_name = f"{factor}_{peak_index}"
            sequences[peak_name] = sequence
            groups[peak_name] = factor
    result = bychance.enrich_groups(sequences, groups, threads=1)

    print_table_header("Group", "First motif", "Odds ratio", "Right family")
    correct_count = 0
    for factor in options.factors:
        top_motif = result.motifs.filter(group=factor).row(0, named=True)
        expected_families = get_expected_families(read_dataset_index()[factor])
        is_correct = get_motif_family(top_motif["motif"]) in expected_families
        correct_count += is_correct
        print_table_row(factor, top_motif["name"], f"{top_motif['odds_ratio']:.1f}", "yes" if is_correct else "no")
    target_status = format_target_status(correct_count >= MIN_CORRECT_FACTOR_COUNT)
    print(f"\n{correct_count} of {len(options.factors)}; nine: {target_status}")


def simulate_heterogeneous_groups(rng, group_count, group_size):
    """Return `group_count` consecutive groups of `group_size` random sequences, each with its own length and GC."""
    lengths = rng.integers(100, 130, group_count)
    gc_fractions = rng.uniform(0.42, 0.54, group_count)
    sequences = []
    for length, gc_fraction in zip(lengths, gc_fractions, strict=True):
        sequences += simulate_sequences(rng, group_size, length, [], gc_fraction)
    return sequences


def benchmark_random_groups(options, _work_directory):
    """Print how many null data sets have a significant motif in any group, testing every eighth vertebrate motif.

    The groups are either real peaks assigned at random, or random DNA that differs in GC content and length.
    """
    known_motifs = bychance.load_motifs("vertebrates")[::8]
    real_peaks = [peak for name in ("JUN", "CEBPA", "SP1") for peak in read_dataset_sequences(name)]

    def sample_real_peaks(rng, group_count, group_size):
        peak_indices = rng.permutation(len(real_peaks))[: group_count * group_size]
        return [real_peaks[peak_index] for peak_index in peak_indices]

    samplers = {"Real peaks": sample_real_peaks, "Unlike GC and length": simulate_heterogeneous_groups}
    print_table_header("Groups", "Sets", "That give anything", "At most 7%")
    for label, sample_sequences in samplers.items():
        false_positive_count = 0
        for set_index in range(options.group_sets):
            rng = np.random.default_rng([3, set_index])
            group_count = int(rng.integers(2, 9))
            group_size = int(rng.choice([50, 200, 600]))
            sequences = dict(enumerate(sample_sequences(rng, group_count, group_size)))
            groups = {sequence_index: sequence_index // group_size for sequence_index in sequences}
            result = bychance.enrich_groups(sequences, groups, known=known_motifs, threads=1)
            false_positive_count += has_significant_qvalue(result.motifs)
        is_target_met = false_positive_count <= MAX_FALSE_POSITIVE_RATE * options.group_sets
        print_table_row(label, options.group_sets, false_positive_count, format_target_status(is_target_met))


def simulate_gtf_lines(rng, genome):
    """Return GTF lines for genes `g0`, `g1`, ... at regular intervals of `genome`, a dictionary of sequences.

    Each interval has a plus-strand gene. One in five also has a minus-strand gene upstream of it, head to head.
    """
    gtf_lines = []
    for chromosome, sequence in genome.items():
        for interval_start in range(1000, len(sequence) - 2000, GENE_SPACING):
            genes = [(interval_start + 600, "+")]
            divergent_gene_start = interval_start - rng.integers(200)
            if rng.random() < DIVERGENT_GENE_PROBABILITY:
                genes.append((divergent_gene_start, "-"))
            for start, strand in genes:
                end = start + GENE_LENGTH
                gene_id = f"g{len(gtf_lines)}"
                gtf_lines.append(f'{chromosome}\t.\tgene\t{start}\t{end}\t.\t{strand}\t.\tgene_id "{gene_id}";\n')
    return gtf_lines


def benchmark_random_gene_lists(options, work_directory):
    """Print how many random lists of simulated genes on three yeast chromosomes have a significant promoter motif."""
    yeast_genome = read_yeast_genome()
    genome = {chromosome: yeast_genome[chromosome] for chromosome in ("chrIV", "chrVII", "chrXV")}
    rng = np.random.default_rng(4)
    gtf_lines = simulate_gtf_lines(rng, genome)
    gtf_path = work_directory / "genes.gtf"
    gtf_path.write_text("".join(gtf_lines))

    find_false_positive_count = 0
    enrich_false_positive_count = 0
    for _ in range(options.gene_lists):
        gene_count = rng.choice([150, 300])
        gene_ids = [f"g{gene_index}" for gene_index in rng.choice(len(gtf_lines), gene_count, replace=False)]
        inputs = {"genes": gene_ids, "gtf": gtf_path, "genome": genome, "threads": 1, "upstream": 250}
        discovery = bychance.find_motifs(**inputs, count=3, known="none")
        find_false_positive_count += has_significant_evalue(discovery.motifs)
        enrichment = bychance.enrich_motifs(**inputs, species="yeast")
        enrich_false_positive_count += has_significant_qvalue(enrichment.motifs)

    false_positive_counts = (find_false_positive_count, enrich_false_positive_count)
    is_target_met = max(false_positive_counts) <= MAX_FALSE_POSITIVE_RATE * options.gene_lists
    print_table_header("Random gene lists", "`find` gives anything", "`enrich` gives anything", "At most 7%")
    print_table_row(options.gene_lists, *false_positive_counts, format_target_status(is_target_met))


def benchmark_speed(options, work_directory):
    """Print the CPU time and memory of `motifs enrich --groups` on 200-base peaks, with a motif planted per group."""
    rng = np.random.default_rng(5)
    planted_motifs = bychance.load_motifs("vertebrates")[::50][: options.timed_groups]
    sequences = []
    for motif in planted_motifs:
        sequences += simulate_sequences(rng, options.peaks_per_group, 200, [PlantedMotifParameters(motif.matrix, 0.3)])
    peaks_path = write_fasta_records(enumerate(sequences), work_directory / "peaks.fa")
    peak_indices = np.arange(len(sequences))
    groups_path = work_directory / "groups.csv"
    pl.DataFrame({"name": peak_indices, "group": peak_indices // options.peaks_per_group}).write_csv(groups_path)

    flags = ["--groups", groups_path, "-o", work_directory / "out", "--threads", 1]
    usage = measure_command([*BYCHANCE_COMMAND, "motifs", "enrich", peaks_path, *flags], repeats=1)
    is_target_met = usage.cpu_seconds <= MAX_CPU_SECONDS and usage.peak_megabytes <= MAX_MEGABYTES
    print_table_header("Seconds", "MB", "30 s and 2 GB")
    print_table_row(f"{usage.cpu_seconds:.1f}", f"{usage.peak_megabytes:.0f}", format_target_status(is_target_met))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--factors", nargs="+", choices=FACTORS, default=FACTORS, help="real: the data sets to compare")
    parser.add_argument("--group-sets", type=int, default=60, help="random_groups: null data sets per row")
    parser.add_argument("--gene-lists", type=int, default=40, help="random_genes: number of gene lists")
    parser.add_argument("--timed-groups", type=int, default=20, help="speed: number of groups, at most 20")
    parser.add_argument("--peaks-per-group", type=int, default=5000, help="speed: peaks in each group")
    benchmarks_by_part = {
        "real": benchmark_real_groups,
        "random_groups": benchmark_random_groups,
        "random_genes": benchmark_random_gene_lists,
        "speed": benchmark_speed,
    }
    logging.disable(logging.WARNING)
    run_selected_parts(parser, benchmarks_by_part, arguments)


if __name__ == "__main__":
    main()
