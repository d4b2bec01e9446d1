"""Compare the false hits per query on decoys with the E-value, by query length and scoring scheme.

Queries are segments of real sequences. Targets are other real sequences, shuffled or reversed. Scores are integers,
so most E-values cannot be attained. A hit whose score straddles a threshold is therefore counted fractionally, which
amounts to interpolating between the attainable scores on either side.
"""

import argparse

import numpy as np

import bychance
from benchmarks.common import format_target_status, print_table_header, print_table_row, read_search_sequences
from bychance.api.search.scoring import load_calibration
from bychance.homology.model.query_set import QuerySet
from bychance.homology.profiles.build import build_profiles
from bychance.homology.statistics.gapped import QueryNulls, compute_log_counts
from bychance.homology.statistics.scoring_model import ScoringModel
from bychance.sequences.sequence_set import SequenceSet

EVALUE_THRESHOLDS = np.array([0.1, 1, 10])
SCORING_OPTIONS = [
    {"alphabet": "protein"},
    {"alphabet": "protein", "matrix": "BLOSUM62", "gap_open": 11, "gap_extend": 1},
    {"alphabet": "protein", "matrix": "PAM30", "gap_open": 9, "gap_extend": 1},
    {"alphabet": "protein", "matrix": "PAM250", "gap_open": 15, "gap_extend": 3},
    {"alphabet": "dna"},
    {"alphabet": "dna", "match": 1, "mismatch": -2, "gap_open": 1, "gap_extend": 1},
]
_MAX_QUERIES_PER_DATABASE = 50
_FILENAME_BY_ALPHABET = {"protein": "uniprot_sample.faa.gz", "dna": "bsubtilis_genes.fna.gz"}


def generate_decoys(rng, sequences, decoy_type, max_residue_count):
    """Return a random sample of `sequences`, of under `max_residue_count` in total, each "reversed" or "shuffled"."""
    permuted_sequences = [sequences[index] for index in rng.permutation(len(sequences))]
    cumulative_lengths = np.cumsum([len(sequence) for sequence in permuted_sequences])
    sample = permuted_sequences[: np.searchsorted(cumulative_lengths, max_residue_count)]
    if decoy_type == "reversed":
        return [sequence[::-1] for sequence in sample]
    return [rng.permutation(np.frombuffer(sequence.encode(), np.uint8)).tobytes() for sequence in sample]


def count_whole_hits(hits):
    """Return the number of `hits` at or below each of `EVALUE_THRESHOLDS`."""
    return (hits["evalue"].to_numpy()[:, None] <= EVALUE_THRESHOLDS).sum(axis=0)


def count_fractional_hits(result, queries):
    """Return the number of hits in the `score="best"` search `result` at each of `EVALUE_THRESHOLDS`.

    If a threshold lies between the E-value of a hit's score and that of the next higher score, the hit counts as the
    fraction of that interval below the threshold.
    """
    hits = result.hits
    scoring = ScoringModel(result.scheme, load_calibration(result.scheme, 0), False, False, uses_masks=True)
    query_set = QuerySet(SequenceSet.pack(scoring.alphabet, (), [query.encode() for query in queries]))
    profiles = build_profiles(scoring, query_set, np.arange(len(queries)))
    nulls = QueryNulls(profiles.lengths, profiles.diagonal_counts)
    model = scoring.calibration.model
    query_indices, scores, target_lengths = (
        hits[name].to_numpy().astype(np.int64) for name in ("qindex", "maskedscore", "slen")
    )
    log_expected, next_log_expected = (
        compute_log_counts(model, nulls, query_indices, scores.clip(1) + step, target_lengths) for step in (0, 1)
    )
    evalues = hits["evalue"].to_numpy()[:, None]
    next_evalues = evalues * np.exp(np.minimum(next_log_expected - log_expected, -1e-9))[:, None]
    return ((EVALUE_THRESHOLDS - next_evalues) / (evalues - next_evalues + 1e-300)).clip(0, 1).sum(axis=0)


def measure_false_hit_ratios(rng, query_source, decoy_sources, query_length, scoring_options, options):
    """Search random segments of the string `query_source` against decoys made from the list `decoy_sources`.

    Return the scoring scheme, and the false hits per query divided by each of `EVALUE_THRESHOLDS`.
    """
    batch_size = min(options.queries, _MAX_QUERIES_PER_DATABASE)
    false_hits_per_query = []
    # Queries can overlap, so each batch has new decoys to keep their false hits independent.
    for _ in range(options.queries // batch_size):
        starts = rng.integers(0, len(query_source) - query_length, batch_size)
        queries = [query_source[start : start + query_length] for start in starts]
        decoys = generate_decoys(rng, decoy_sources, options.decoys, options.residues)
        result = bychance.search(queries, decoys, evalue=50, score="best", **scoring_options)
        hit_counts = count_whole_hits(result.hits) if options.plain else count_fractional_hits(result, queries)
        false_hits_per_query.append(hit_counts / batch_size)
    return result.scheme, np.mean(false_hits_per_query, axis=0) / EVALUE_THRESHOLDS


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decoys", choices=["shuffled", "reversed"], default="shuffled")
    parser.add_argument("--queries", type=int, default=1000, help="queries for each scheme and length")
    parser.add_argument("--lengths", type=int, nargs="+", default=[15, 50, 200, 800, 3000], help="query lengths")
    parser.add_argument("--residues", type=int, default=400_000, help="size of each decoy database")
    parser.add_argument("--plain", action="store_true", help="count only hits with E at or below the threshold")
    options = parser.parse_args(arguments)

    rng = np.random.default_rng(0)
    all_ratios = []
    print(f"False hits per query over the E-value, at E = 0.1, 1 and 10; {options.decoys} targets")
    print_table_header("Scheme", *(f"Length {length}" for length in options.lengths))
    for scoring_options in SCORING_OPTIONS:
        sequences = read_search_sequences(_FILENAME_BY_ALPHABET[scoring_options["alphabet"]])
        # Queries and decoys come from disjoint halves of the sequences.
        query_source = "".join(sequences[::2])
        decoy_sources = sequences[1::2]
        cells = []
        for length in options.lengths:
            scheme, ratios = measure_false_hit_ratios(
                rng, query_source, decoy_sources, length, scoring_options, options
            )
            all_ratios.append(ratios)
            cells.append(", ".join(f"{ratio:.2f}" for ratio in ratios))
        print_table_row(scheme, *cells)
    is_calibrated = np.abs(np.log(np.maximum(all_ratios, 1e-9))) <= np.log(1.5)
    target_status = format_target_status(is_calibrated.all())
    print(f"\n{is_calibrated.sum()} of {is_calibrated.size} within a factor of 1.5: {target_status}")


if __name__ == "__main__":
    main()
