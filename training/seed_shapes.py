"""Choose the protein seeds of `--mode fast`, and show what each of its thresholds costs and finds.

    BYCHANCE_DATA=... python -m training.seed_shapes

The queries are from a proteome that no benchmark of the fast search uses. Copy the patterns into `seed_index.py`.
"""

import argparse
from itertools import combinations
from unittest import mock

import numpy as np
import polars as pl

import bychance
from benchmarks.common import print_table_header, print_table_row, read_search_records
from bychance.homology import engine
from bychance.homology.prefilter import seeds
from bychance.homology.prefilter.seed_index import MAX_MEAN_LOG_FREQUENCY, PROTEIN_PATTERNS, SeedShapes
from bychance.sequences.alphabet import PROTEIN

MAX_SPAN = 14
PATTERN_COUNT = 4
_SEED_PASS_RATE = 0.5
"""The fraction of a homologue's seed hits that pass the filters."""


def choose_patterns(hits, weight):
    """Greedily choose each pattern that seeds the most alignments among those that the others have seeded least."""
    shapes = SeedShapes.from_patterns(PROTEIN, PROTEIN_PATTERNS)
    lines = [("-" * MAX_SPAN).join([*hits[column], ""]).encode() for column in ("qseq", "sseq")]
    query_classes, target_classes = (shapes.residue_classes[PROTEIN.encode(line).clip(None, 31)] for line in lines)
    is_match = (query_classes == target_classes) & (query_classes >= 0)
    log_frequencies = np.where(is_match, shapes.log_frequencies[query_classes], np.inf).astype(np.float32)
    is_gap = np.logical_or(*(np.frombuffer(line, np.uint8) == ord("-") for line in lines))
    cumulative_gaps = np.append(0, np.cumsum(is_gap))
    alignment_starts = np.cumsum([0, *(hits["length"] + MAX_SPAN)[:-1]])
    position_count = len(log_frequencies) - MAX_SPAN
    seed_counts = {}
    for later_offsets in combinations(range(1, weight + 7), weight - 1):
        offsets = (0, *later_offsets)
        is_seed = (
            sum(log_frequencies[offset:][:position_count] for offset in offsets) <= MAX_MEAN_LOG_FREQUENCY * weight
        )
        is_seed &= cumulative_gaps[offsets[-1] :][:position_count] == cumulative_gaps[:position_count]
        pattern = "".join("01"[offset in offsets] for offset in range(offsets[-1] + 1))
        seed_counts[pattern] = np.add.reduceat(is_seed, alignment_starts)
    patterns = []
    chosen_counts = np.zeros(len(hits))
    for _ in range(PATTERN_COUNT):
        expected_misses = {
            pattern: ((1 - _SEED_PASS_RATE) ** (chosen_counts + counts)).sum()
            for pattern, counts in seed_counts.items()
        }
        patterns.append(min(expected_misses, key=expected_misses.get))
        chosen_counts += seed_counts.pop(patterns[-1])
    return tuple(patterns)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--query-stride", type=int, default=5, help="one protein in this many is a query")
    parser.add_argument("--targets", type=int, help="the number of targets; default: the whole UniProt sample")
    options = parser.parse_args(arguments)
    queries = read_search_records("proteome_938293.faa.gz")[:: options.query_stride]
    database = bychance.open_database(read_search_records("uniprot_sample.faa.gz")[: options.targets])
    exact_hits = bychance.search(queries, database, evalue=1e-5, max_hsps=1, threads=1).hits
    # The limit for each query keeps one large family from choosing the patterns.
    remote_hits = exact_hits.filter(pl.col("pident") < 40).group_by("qindex", maintain_order=True).tail(15)
    patterns = choose_patterns(remote_hits, 7)
    print(patterns, choose_patterns(remote_hits, 5))

    print_table_header("Mean log frequency", "Ungapped nats", "P-value", "Recall", "Candidates for each query")
    ungapped_nats, pvalue = seeds.PROTEIN_FILTERS
    for settings in (
        (MAX_MEAN_LOG_FREQUENCY, ungapped_nats, pvalue),
        *((MAX_MEAN_LOG_FREQUENCY + step, ungapped_nats, pvalue) for step in (-0.15, 0.15)),
        *((MAX_MEAN_LOG_FREQUENCY, ungapped_nats + step, pvalue) for step in (-1.5, 1.5)),
        *((MAX_MEAN_LOG_FREQUENCY, ungapped_nats, pvalue * factor) for factor in (0.1, 10)),
    ):
        shapes = SeedShapes.from_patterns(PROTEIN, patterns, settings[0])
        with (
            mock.patch.object(SeedShapes, "from_patterns", return_value=shapes),
            mock.patch.object(seeds, "PROTEIN_FILTERS", seeds.SeedFilters(*settings[1:])),
            mock.patch.object(engine, "align_candidates", wraps=engine.align_candidates) as align_spy,
        ):
            fast_hits = bychance.search(queries, database, mode="fast", evalue=1e-3, threads=1).hits
        print_table_row(
            *(f"{setting:.3g}" for setting in settings),
            f"{len(exact_hits.join(fast_hits, ['qindex', 'sindex'], 'semi')) / len(exact_hits):.3f}",
            f"{sum(len(call.args[2]) for call in align_spy.call_args_list) / len(queries):.1f}",
        )


if __name__ == "__main__":
    main()
