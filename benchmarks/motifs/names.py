"""Measure how often discovered ChIP-seq motifs are named after the right family, and random matrices named at all."""

import argparse

import numpy as np

import bychance
from benchmarks.common import format_target_status, print_table_header, print_table_row
from benchmarks.motifs.common import add_datasets_option, get_dataset_path, select_chip_seq_datasets
from bychance.motifs.known.naming import get_family_name

MIN_CORRECT_DATASET_COUNT = 19
DIRICHLET_CONCENTRATIONS = {"Sharp": 0.1, "Like real ones": 0.4, "Weak": 2, "Flat": 50}
MIN_WIDTH = 6
MAX_WIDTH = 20


def get_motif_family(matrix_id):
    """Return the transcription factor family of the JASPAR motif `matrix_id`, ignoring its version.

    Families are JASPAR's, except that Jun, Fos and B-ATF bind as one dimer and count as one family.
    """
    (motif,) = bychance.load_motifs(matrix_id.split(".")[0])
    return get_family_name(motif) or motif.family


def get_expected_families(dataset):
    """Return the families of the JASPAR motifs that the index row `dataset` lists as expected."""
    return {get_motif_family(matrix_id) for matrix_id in dataset["expected_jaspar"].split(",")}


def benchmark_discovered_motifs(datasets):
    """Print, for each of `datasets`, whether any of the first three discovered motifs matches the expected family."""
    print_table_header("Set", "Names of the first three motifs, with no `--species`", "Right family")
    correct_count = 0
    for name, dataset in datasets.items():
        motifs = bychance.find_motifs(get_dataset_path(name), count=3, threads=1).motifs
        matched_families = {get_motif_family(matrix_id) for matrix_id in motifs["match_id"].drop_nulls()}
        is_correct = not matched_families.isdisjoint(get_expected_families(dataset))
        correct_count += is_correct
        print_table_row(name, "; ".join(motifs["match"].fill_null("none")), "yes" if is_correct else "no")
    target_status = format_target_status(correct_count >= MIN_CORRECT_DATASET_COUNT)
    print(f"\n{correct_count} of {len(datasets)} sets; {MIN_CORRECT_DATASET_COUNT}: {target_status}")


def benchmark_random_matrices(matrix_count):
    """Print how many of `matrix_count` matrices with Dirichlet-distributed columns get a name, by concentration."""
    rng = np.random.default_rng(1)
    print_table_header(f"Matrices of {MIN_WIDTH} to {MAX_WIDTH} columns", f"Named, of {matrix_count}")
    for label, concentration in DIRICHLET_CONCENTRATIONS.items():
        matrices = {}
        for matrix_index in range(matrix_count):
            width = rng.integers(MIN_WIDTH, MAX_WIDTH + 1)
            matrices[str(matrix_index)] = rng.dirichlet([concentration] * 4, width)
        assigned_names = bychance.compare_motifs(matrices, top=1)["query_is"]
        print_table_row(label, assigned_names.count())


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add_datasets_option(parser)
    parser.add_argument("--matrices", type=int, default=200, help="random matrices per row")
    options = parser.parse_args(arguments)
    benchmark_discovered_motifs(select_chip_seq_datasets(options.datasets))
    benchmark_random_matrices(options.matrices)


if __name__ == "__main__":
    main()
