"""Measure how often `motifs find` reports a motif with E < 0.05 in sequences that have none."""

import argparse
import functools
import random

import numpy as np

import bychance
from benchmarks.common import format_target_status, print_table_header, print_table_row
from benchmarks.motifs.common import (
    MAX_FALSE_POSITIVE_RATE,
    get_dataset_path,
    has_significant_evalue,
    load_scoring_module,
    read_yeast_genome,
)

SOURCE_DATASETS = ("FOXA1", "SP1", "KLF1", "POU5F1", "PUM2", "GCN4", "JUN")
MAX_SEQUENCE_LENGTH = 150


def find_motifs_in_shuffled_peaks(sequence_count, seed):
    """Run `find_motifs` on up to `sequence_count` real peaks, dinucleotide-shuffled by the independent `score.py`.

    `seed` also selects the source data set, and an odd `seed` treats the peaks as ranked.
    """
    scoring = load_scoring_module()
    source_name = SOURCE_DATASETS[seed % len(SOURCE_DATASETS)]
    peaks = scoring.read_fasta(get_dataset_path(source_name))
    peak_indices = np.random.default_rng(seed).permutation(len(peaks))[:sequence_count]
    shuffle_rng = random.Random(seed)
    shuffled_peaks = [scoring.shuffle(peaks[index][:MAX_SEQUENCE_LENGTH], shuffle_rng) for index in peak_indices]
    return bychance.find_motifs(shuffled_peaks, ranked=bool(seed % 2), threads=1, seed=seed)


def find_motifs_in_genomic_windows(genome, sequence_count, seed):
    """Run `find_motifs` on `sequence_count` random windows of `genome`, with controls from the same genome."""
    concatenated_genome = "".join(genome.values())
    starts = np.random.default_rng(seed).integers(0, len(concatenated_genome) - MAX_SEQUENCE_LENGTH, sequence_count)
    windows = [concatenated_genome[start : start + MAX_SEQUENCE_LENGTH] for start in starts]
    return bychance.find_motifs(windows, genome=genome, threads=1, seed=seed)


def print_false_positive_row(label, find_null_motifs, set_count, sizes):
    """Call `find_null_motifs(size, seed)` `set_count` times, cycling through `sizes`, and print the false positives."""
    results = (find_null_motifs(sizes[seed % len(sizes)], seed) for seed in range(set_count))
    is_false_positive = np.array([has_significant_evalue(result.motifs) for result in results])
    size_cells = []
    for size_index in range(len(sizes)):
        outcomes = is_false_positive[size_index :: len(sizes)]
        size_cells.append(f"{outcomes.sum()} of {len(outcomes)}")
    false_positive_rate = is_false_positive.mean()
    target_status = format_target_status(false_positive_rate <= MAX_FALSE_POSITIVE_RATE)
    print_table_row(label, *size_cells, f"{false_positive_rate:.1%}", f"7%: {target_status}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=60, help="data sets per row, divided among the sizes")
    parser.add_argument("--sizes", type=int, nargs="+", default=[20, 60, 150, 400, 1000], help="sequences per data set")
    options = parser.parse_args(arguments)
    find_motifs_in_yeast_windows = functools.partial(find_motifs_in_genomic_windows, read_yeast_genome())
    print_table_header("Sets", *(f"{size} sequences" for size in options.sizes), "All", "Target")
    print_false_positive_row("Shuffled", find_motifs_in_shuffled_peaks, options.sets, options.sizes)
    print_false_positive_row(
        "Random yeast windows, with `--genome`", find_motifs_in_yeast_windows, options.sets, options.sizes
    )


if __name__ == "__main__":
    main()
