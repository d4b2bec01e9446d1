"""Measure how often a planted motif is among the first three discovered, against STREME.

bychance also gets a data set with half as many sites, which are biased in position, sequence rank and strand.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import bychance
from benchmarks.common import format_target_status, print_table_header, print_table_row, write_fasta_records
from benchmarks.motifs.common import check_peer_program, load_scoring_module, run_streme
from bychance.motifs.simulate import PlantedMotifParameters, build_matrix_from_pattern, simulate_sequences
from bychance.sequences.motif import compute_similarity

CASES = [(6, 0.5), (6, 0.1), (6, 0.05), (8, 0.1), (8, 0.04), (12, 0.04), (12, 0.02), (20, 0.02), (20, 0.01)]
"""Pairs of the motif width and the fraction of sequences with a site."""
SEQUENCE_LENGTH = 100
MIN_SIMILARITY = 0.8


def find_bychance_matrices(sequences, is_ranked):
    return bychance.find_motifs(sequences, count=3, threads=1, known="none", ranked=is_ranked).matrices.values()


def find_streme_matrices(sequences):
    with tempfile.TemporaryDirectory() as work_directory:
        fasta_path = write_fasta_records(enumerate(sequences), Path(work_directory, "in.fa"))
        output_path = Path(work_directory, "out")
        run_streme(fasta_path, output_path)
        return [matrix for _, matrix in load_scoring_module().read_meme(output_path)]


def run_trial(width, site_fraction, sequence_count, seed, has_streme):
    """Plant a random motif of `width` columns in `site_fraction` of the sequences, and return which runs recover it.

    The booleans are for bychance, for bychance with half as many but biased sites, and, if `has_streme`, for STREME.
    """
    rng = np.random.default_rng([width, seed])
    planted_matrix = build_matrix_from_pattern("".join(rng.choice(list("ACGT"), width)))
    unbiased_motif = PlantedMotifParameters(planted_matrix, site_fraction)
    biased_motif = PlantedMotifParameters(
        planted_matrix, site_fraction / 2, is_central=True, is_top_ranked=True, plus_fraction=0.9
    )
    unbiased_sequences = simulate_sequences(rng, sequence_count, SEQUENCE_LENGTH, [unbiased_motif])
    biased_sequences = simulate_sequences(rng, sequence_count, SEQUENCE_LENGTH, [biased_motif])
    matrices_by_run = [
        find_bychance_matrices(unbiased_sequences, is_ranked=False),
        find_bychance_matrices(biased_sequences, is_ranked=True),
    ]
    if has_streme:
        matrices_by_run.append(find_streme_matrices(unbiased_sequences))
    return [
        any(compute_similarity(matrix, planted_matrix) >= MIN_SIMILARITY for matrix in matrices)
        for matrices in matrices_by_run
    ]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=8, help="trials per row")
    parser.add_argument("--sequences", type=int, default=2000, help="sequences per trial")
    parser.add_argument("--max-cases", type=int, help="run only this many rows (default: all)")
    options = parser.parse_args(arguments)
    cases = CASES[: options.max_cases]
    has_streme = check_peer_program("streme")
    run_labels = ["bychance", "bychance, biased, half the share"]
    if has_streme:
        run_labels.append("STREME")

    print_table_header("Width", "Share of sequences", *run_labels)
    total_counts = np.zeros(len(run_labels), int)
    for width, site_fraction in cases:
        seeds = range(options.trials)
        outcomes = [run_trial(width, site_fraction, options.sequences, seed, has_streme) for seed in seeds]
        recovered_counts = np.sum(outcomes, axis=0)
        print_table_row(width, f"{site_fraction:.0%}", *recovered_counts)
        total_counts += recovered_counts
    print_table_row("All", f"of {options.trials * len(cases)}", *total_counts)
    if has_streme:
        unbiased_count, biased_count, streme_count = total_counts
        print(f"\nAs often as STREME: {format_target_status(unbiased_count >= streme_count)}")
        print(f"With biases, at half the share: {format_target_status(biased_count >= streme_count)}")


if __name__ == "__main__":
    main()
