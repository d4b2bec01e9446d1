"""Compare the first motif's AUROC against real DNA with STREME's, and check the matrices against their sites.

Each tool is trained on the odd records of a data set, with no ranking and no controls. The even records are scored
against peaks of factors from other families, matched for length and GC content. The data sets alternate by name between
two halves: `settings`, on which the refinement's settings were tuned, and `other`.
"""

import argparse
import functools
from typing import NamedTuple

import numpy as np

import bychance
from benchmarks.common import format_target_status, get_data_path, print_table_header, print_table_row
from benchmarks.motifs.common import (
    add_datasets_option,
    get_dataset_path,
    load_scoring_module,
    read_dataset_index,
    select_datasets,
)
from bychance.sequences.motif import compute_information_content

HALVES = ("settings", "other")
SEGMENT_LENGTH = 100
MAX_PEAKS_PER_DONOR = 2000
NEIGHBOUR_RANK = 20
"""A negative segment is drawn from the donors whose GC count is at least as close as that of this 0-based rank."""
RELATED_DATASETS = [
    {"JUND", "JUN", "ATF3_1001", "GCN4", "CEBPA"},
    {"MYC", "USF1", "TCF12", "ATOH1", "yeast_MET"},
    {"SP1", "KLF1"},
    {"ESR1", "AR_pbm"},
]
"""Data sets with similar motifs, which do not supply negatives for one another."""
UNRELIABLE_DATASETS = {"ATF3_1001", "GCN4", "ecoli_CRP", "yeast_MCM1", "yeast_MET"}
"""Excluded from a second mean: repeats score best in the first two, and the others have under 15 test sequences."""
MIN_INFORMATIVE_BITS = 0.15
MIN_AUROC_LEAD = 0.02
CHANCE_AUROC = 0.5


class DatasetResult(NamedTuple):
    """The first motif's consensus and AUROC in one data set, and diagnostics with one entry per discovered motif."""

    consensus: str
    auroc: float
    streme_auroc: float
    site_deviations: list[float]
    uninformative_flank_counts: list[int]


@functools.cache
def read_dataset_sequences(name):
    return load_scoring_module().read_fasta(get_dataset_path(name))


def collect_donor_segments(name):
    """Return the central `SEGMENT_LENGTH` bases, if free of N, of ChIP-seq peaks unrelated to the data set `name`."""
    related_names = next((names for names in RELATED_DATASETS if name in names), {name})
    segments = []
    for donor_name, dataset in read_dataset_index().items():
        if dataset["kind"] != "chip-seq" or donor_name in related_names:
            continue
        for peak in read_dataset_sequences(donor_name)[:MAX_PEAKS_PER_DONOR]:
            if len(peak) >= SEGMENT_LENGTH:
                start = (len(peak) - SEGMENT_LENGTH) // 2
                segments.append(peak[start : start + SEGMENT_LENGTH])
    return [segment for segment in segments if "N" not in segment]


def sample_matched_negatives(test_sequences, donor_segments):
    """Return a negative sequence for each of `test_sequences`, with the same length and a similar local GC content.

    Each `SEGMENT_LENGTH` bases of a test sequence are replaced by a prefix of one of `donor_segments`.
    """
    rng = np.random.default_rng(0)
    # The leading N makes column k the GC count of a segment's first k bases.
    prefix_gc_counts = np.cumsum([[base in "GC" for base in "N" + segment] for segment in donor_segments], axis=1)

    @functools.cache
    def find_nearest_donors(length, gc_count):
        distances = np.abs(prefix_gc_counts[:, length] - gc_count)
        max_distance = np.partition(distances, NEIGHBOUR_RANK)[NEIGHBOUR_RANK]
        return np.flatnonzero(distances <= max_distance)

    def sample_matched_segment(segment):
        gc_count = segment.count("G") + segment.count("C")
        donor_index = rng.choice(find_nearest_donors(len(segment), gc_count))
        return donor_segments[donor_index][: len(segment)]

    negatives = []
    for sequence in test_sequences:
        segments = [sequence[start : start + SEGMENT_LENGTH] for start in range(0, len(sequence), SEGMENT_LENGTH)]
        negatives.append("".join(map(sample_matched_segment, segments)))
    return negatives


def compute_auroc(matrix, positives, negatives):
    """Return the AUROC with which the best site score of `matrix` separates the two lists of sequences."""
    scoring = load_scoring_module()
    return scoring.auroc(scoring.best_site_scores(matrix, positives), scoring.best_site_scores(matrix, negatives))


def read_streme_matrix(name):
    """Return the probability matrix of the first motif in STREME's stored output for the data set `name`."""
    motifs = load_scoring_module().read_meme(get_data_path("motifs", "peers", "streme", f"{name}.meme"))
    _, matrix = motifs[0]
    return matrix


def compute_site_deviation(result, motif_name, sequences):
    """Return the largest difference, in informative columns, between a motif's matrix and its sites' base frequencies.

    `result` is the output of `find_motifs` for the dictionary `sequences`.
    """
    code_table = load_scoring_module().CODES
    sites = result.sites.filter(motif=motif_name).select("chrom", "start", "end", "strand")
    site_codes = []
    for sequence_name, start, end, strand in sites.iter_rows():
        base_codes = code_table[list(sequences[sequence_name][start:end].encode())]
        site_codes.append(3 - base_codes[::-1] if strand == "-" else base_codes)
    site_frequencies = np.eye(4)[np.array(site_codes)].mean(axis=0)
    matrix = result.matrices[motif_name]
    is_informative = compute_information_content(matrix) >= MIN_INFORMATIVE_BITS
    return np.abs(site_frequencies - matrix)[is_informative].max()


def count_uninformative_flanks(matrix):
    """Return the number of columns of `matrix` before its first and after its last informative column."""
    informative_columns = np.flatnonzero(compute_information_content(matrix) >= MIN_INFORMATIVE_BITS)
    core_width = informative_columns[-1] + 1 - informative_columns[0]
    return len(matrix) - core_width


def evaluate_dataset(name):
    """Discover motifs in the odd records of the data set `name`, and return their `DatasetResult` on the even ones."""
    sequences = read_dataset_sequences(name)
    training_sequences = {f"s{index}": sequence for index, sequence in enumerate(sequences[::2])}
    test_sequences = sequences[1::2]
    result = bychance.find_motifs(training_sequences, count=3, threads=1)
    negatives = sample_matched_negatives(test_sequences, collect_donor_segments(name))
    consensus = ""
    auroc = CHANCE_AUROC
    if result.matrices:
        consensus = result.motifs[0, "consensus"]
        auroc = compute_auroc(result.matrices["motif1"], test_sequences, negatives)
    motifs_with_sites = result.sites["motif"].unique()
    return DatasetResult(
        consensus=consensus,
        auroc=auroc,
        streme_auroc=compute_auroc(read_streme_matrix(name), test_sequences, negatives),
        site_deviations=[compute_site_deviation(result, motif, training_sequences) for motif in motifs_with_sites],
        uninformative_flank_counts=[count_uninformative_flanks(matrix) for matrix in result.matrices.values()],
    )


def benchmark_half(half, dataset_names):
    """Print the AUROC table of `dataset_names` under the title `half`, and return their `DatasetResult`s."""
    print_table_header(f"Set ({half})", "First motif", "AUROC", "STREME's", "Difference")
    results = []
    for name in dataset_names:
        result = evaluate_dataset(name)
        results.append(result)
        lead = result.auroc - result.streme_auroc
        print_table_row(name, result.consensus, f"{result.auroc:.3f}", f"{result.streme_auroc:.3f}", f"{lead:+.3f}")

    aurocs = np.array([result.auroc for result in results])
    streme_aurocs = np.array([result.streme_auroc for result in results])
    leads = aurocs - streme_aurocs
    loss_count = (leads < 0).sum()
    print_table_row(
        "Mean", f"{loss_count} losses", f"{aurocs.mean():.3f}", f"{streme_aurocs.mean():.3f}", f"{leads.mean():+.3f}"
    )
    reliable_leads = leads[[name not in UNRELIABLE_DATASETS for name in dataset_names]]
    target_status = format_target_status(leads.mean() >= MIN_AUROC_LEAD)
    print(f"\nA lead of {MIN_AUROC_LEAD}: {target_status}. On {len(reliable_leads)} sets: {reliable_leads.mean():+.3f}")
    return results


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("halves", nargs="*", choices=HALVES, help="the halves to run (default: both)")
    add_datasets_option(parser)
    options = parser.parse_args(arguments)
    selected_datasets = select_datasets(options.datasets)
    all_names = sorted(read_dataset_index())

    results = []
    for half in options.halves or HALVES:
        half_names = all_names[HALVES.index(half) :: len(HALVES)]
        selected_names = [name for name in half_names if name in selected_datasets]
        if selected_names:
            results += benchmark_half(half, selected_names)
    if not results:
        parser.error(f"none of --datasets {' '.join(options.datasets)} is in the selected half")
    deviations = [deviation for result in results for deviation in result.site_deviations]
    flank_counts = [count for result in results for count in result.uninformative_flank_counts]
    print(f"Largest departure of {len(deviations)} matrices from their sites: {max(deviations):.3f}")
    print(f"Empty flanking columns a motif: {np.mean(flank_counts):.2f}")


if __name__ == "__main__":
    main()
