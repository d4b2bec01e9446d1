"""False hits between domains of different folds that each have a real segment of one kind in front.

python -m benchmarks.homology.shared_segments
"""

import argparse
import gzip
import re
from functools import cache

import numpy as np
import polars as pl

import bychance
from benchmarks.common import get_data_path, print_table_header, print_table_row, read_search_records
from benchmarks.homology.labels import get_fold, read_scop40
from training.redundancy import select_distinct

PVALUE_LEVELS = (1e-2, 1e-3, 1e-4)
_COIL_LENGTH = 84
_BIASED_LENGTH = 60
_BIASES = ("QN", "DE", "PG", "ST", "KR")


def read_topology_labels():
    """Return the `(sequence, labels)` of TMbed's proteins: `S` is signal peptide, `H` or `h` membrane helix."""
    with gzip.open(get_data_path("search", "data", "labels", "tmbed_labelled.3line.gz"), "rt") as handle:
        lines = handle.read().splitlines()
    return list(zip(lines[1::3], lines[2::3], strict=True))


def _find_best_windows(proteins, window_length, score_residues):
    """Return each protein and its window (a slice) with the highest sum of `score_residues(codes)`, best first."""
    windows = []
    for protein in proteins:
        scores = np.atleast_2d(score_residues(np.frombuffer(protein.encode(), "S1")))
        sums = np.lib.stride_tricks.sliding_window_view(scores, window_length, axis=1).sum(axis=2).max(axis=0)
        windows.append((sums.max(), protein, int(sums.argmax())))
    return [(protein, slice(start, start + window_length)) for _, protein, start in sorted(windows, reverse=True)]


def _select_unrelated_segments(sources, count):
    """Return up to `count` segments of `sources`, each a protein and a slice, from proteins that are not homologous.

    Homology is judged without the segments, so no segment is dropped for resembling another.
    """
    sources = sources[: 2 * count]
    flanks = [
        (str(index), f"{protein[: window.start]}X{protein[window.stop :]}")
        for index, (protein, window) in enumerate(sources)
    ]
    hits = bychance.search(flanks, flanks, score="best", alphabet="protein", evalue=1e-4, threads=1).hits
    homologous_pairs = set(hits["qindex", "sindex"].rows())
    kept_indices = []
    for index in range(len(sources)):
        if not any((index, kept_index) in homologous_pairs for kept_index in kept_indices):
            kept_indices.append(index)
    return [sources[index][0][sources[index][1]] for index in kept_indices[:count]]


def _score_heptads(residues):
    """Return scores (register, position) for hydrophobic residues at heptad sites a and d, polar ones elsewhere."""
    is_core = np.isin((np.arange(len(residues)) + np.arange(7)[:, None]) % 7, (0, 3))
    core_scores = 2.0 * np.isin(residues, [b"L", b"I", b"M", b"V"])
    surface_scores = 1.0 * np.isin(residues, [b"E", b"K", b"Q", b"R"])
    return np.where(is_core, core_scores, surface_scores) - 3.0 * np.isin(residues, [b"P", b"G"])


@cache
def collect_segments(half, count):
    """Return up to `count` real segments of each kind, from a `half` of the sources: 0 trains, 1 benchmarks."""
    labelled = read_topology_labels()[half::2]
    signal_peptides = [
        (sequence, slice(0, labels.rindex("S") + 1)) for sequence, labels in labelled if labels.startswith("SSSSS")
    ]
    helix_matches = [(sequence, re.search(r"[Hh]{15,}[^Hh]{1,25}[Hh]{15,}", labels)) for sequence, labels in labelled]
    membrane_segments = [(sequence, slice(*match.span())) for sequence, match in helix_matches if match]
    sample = [sequence for _, sequence in read_search_records("uniprot_sample.faa.gz")]
    proteins = select_distinct(sample, 0.04, min_length=_COIL_LENGTH, max_length=3000)[half::2]
    segments = {
        "Signal peptide": signal_peptides,
        "Membrane helices": membrane_segments,
        "Coiled coil": _find_best_windows(proteins, _COIL_LENGTH, _score_heptads),
    }
    for bias in _BIASES:
        symbols = [symbol.encode() for symbol in bias]
        segments[f"{bias[0]}/{bias[1]}-rich"] = _find_best_windows(
            proteins, _BIASED_LENGTH, lambda residues, symbols=symbols: np.isin(residues, symbols)
        )
    return {kind: _select_unrelated_segments(sources, count) for kind, sources in segments.items()}


def select_carriers(domains):
    """Return one sequence of 60 to 160 residues from each fold of `domains`, in a fixed random order."""
    carriers = list({get_fold(title): sequence for title, sequence in domains if 60 <= len(sequence) <= 160}.values())
    return [carriers[index] for index in np.random.default_rng(0).permutation(len(carriers))]


def measure_false_hit_ratios(proteins, **options):
    """Return the false hits among the unrelated `proteins` over their expected number, at each of `PVALUE_LEVELS`."""
    evalue = 1.1 * max(PVALUE_LEVELS) * len(proteins)
    hits = bychance.search(proteins, proteins, evalue=evalue, threads=1, **options).hits
    pvalues = (
        hits.filter(pl.col("qindex") != pl.col("sindex")).group_by("qindex", "sindex").agg(pl.min("pvalue"))["pvalue"]
    )
    pair_count = len(proteins) * (len(proteins) - 1)
    return [(pvalues <= level).sum() / (level * pair_count) for level in PVALUE_LEVELS]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=150, help="domains for each kind of segment")
    count = parser.parse_args(arguments).count
    carriers = select_carriers(read_scop40())[::-1]
    level_names = [f"p ≤ {level:g}" for level in PVALUE_LEVELS]
    print_table_header("Segment in front", "Domains", *level_names, "`--no-mask`, p ≤ 0.001")
    for kind, segments in ({"None": [""] * count} | collect_segments(1, count)).items():
        proteins = [segment + carrier for segment, carrier in zip(segments, carriers, strict=False)]
        ratios = [*measure_false_hit_ratios(proteins), measure_false_hit_ratios(proteins, mask=False)[1]]
        print_table_row(kind, len(proteins), *(f"{ratio:.2g}" if ratio < 10 else f"{ratio:.0f}" for ratio in ratios))


if __name__ == "__main__":
    main()
