"""E-values against counts of false hits, and against enumeration."""

import itertools

import numpy as np
import pytest
from helpers import BLOSUM62_OPTIONS, create_parasail_scorer, generate_dna, generate_protein, mutate_sequence

import bychance
from bychance import InputError, stats
from bychance.api.search import scoring
from bychance.homology.statistics.ungapped import build_lattice, build_walk, count_diagonal_alignments


def test_ungapped_counts_equal_the_enumeration_of_all_targets():
    scores = np.array([[2, -3, -1], [-2, 3, -4], [1, -2, -2]], np.int32)
    rows = np.array([0, 1, 2, 1, 0, 0, 1], np.int32)
    frequencies = np.array([0.2, 0.2, 0.6])
    tail_probabilities = np.zeros(16)
    for target in itertools.product(range(3), repeat=len(rows)):
        local_scores = itertools.accumulate(scores[rows, target], lambda total, step: max(total + step, 0), initial=0)
        tail_probabilities[: max(local_scores) + 1] += frequencies[list(target)].prod()
    lattice = build_lattice(0.6, scores, 40)
    walk = build_walk(scores, frequencies, lattice)
    (counts,) = count_diagonal_alignments(walk, rows, np.array([0]), np.array([len(rows)]), lattice)
    # From 9 up, seven pairs have no room for a second alignment, so the count is a probability.
    np.testing.assert_allclose(counts[9:16], tail_probabilities[9:], rtol=1e-9)
    assert counts[17] == 0


@pytest.mark.parametrize(("m", "n"), [(12, 200), (70, 70), (150, 400)])
@pytest.mark.parametrize("options", [BLOSUM62_OPTIONS, {"matrix": "PAM30"}, {"match": 100, "mismatch": -170}])
def test_tail_for_random_pairs_matches_parasail_scores(rng, options, m, n):
    generate = generate_dna if "match" in options else generate_protein
    compute_score = create_parasail_scorer(stats.scoring_scheme(**options))
    queries = generate(rng, m + 4000 * 9)
    targets = generate(rng, n + 4000 * 101)
    scores = np.array([compute_score(queries[9 * k :][:m], targets[101 * k : 101 * k + n]) for k in range(4000)])
    threshold = np.quantile(scores, 0.96, method="lower")
    observed = (scores >= threshold).mean()
    assert observed / stats.alignment_null(m, n, **options).tail(threshold) == pytest.approx(1, abs=0.25)


def count_hits_per_query(queries, targets, evalue, **options):
    return len(bychance.search(queries, targets, evalue=evalue, **options).hits) / len(queries)


@pytest.mark.parametrize("length", [15, 60, 300])
@pytest.mark.parametrize("options", [{}, {"score": "best"}, BLOSUM62_OPTIONS, {"matrix": "PAM30"}])
def test_false_hits_follow_the_evalue(rng, options, length):
    queries = [generate_protein(rng, length) for _ in range(150)]
    targets = [generate_protein(rng, target_length) for target_length in rng.integers(20, 500, 600)]
    # The sum is calibrated on real proteins, which resemble each other more than random ones do.
    assert (0.65 if options else 0.3) < count_hits_per_query(queries, targets, 3, **options) / 3 < 1.2


@pytest.mark.parametrize("gc", [0.3, 0.5, 0.7])
def test_false_hits_in_a_genome_follow_the_evalue_at_any_gc_content(rng, gc):
    def generate_bases(length):
        return "".join(rng.choice(list("ACGT"), length, p=np.array([1 - gc, gc, gc, 1 - gc]) / 2))

    # Integer scores lower the count by up to a quarter.
    assert 0.5 < count_hits_per_query([generate_bases(300) for _ in range(100)], [generate_bases(600_000)], 4) / 4 < 1.2


def test_pvalues_of_align_are_uniform(rng):
    pairs = [(generate_protein(rng, 80), generate_protein(rng, 120)) for _ in range(400)]
    pvalues = np.array([bychance.align(*pair).pvalue for pair in pairs])
    assert 0.05 < (pvalues <= 0.1).mean() < 0.14
    assert 0.38 < (pvalues <= 0.5).mean() < 0.56


def test_other_homologs_in_the_database_change_no_pvalue(rng):
    query = generate_protein(rng, 200)
    family = [mutate_sequence(rng, query, 0.35) for _ in range(200)]
    hits = bychance.search([query], family).hits.filter(sindex=0)
    assert hits[0, "pvalue"] == bychance.align(query, family[0], score="sum").pvalue < 1e-8


@pytest.mark.parametrize("options", [{}, {"score": "best"}, {"score": "best", "mask": False}])
def test_shared_composition_is_not_significant(rng, options):
    def generate_charged_protein():
        return "".join(
            np.where(rng.random(250) < 0.35, rng.choice(list("KEDRQ"), 250), list(generate_protein(rng, 250)))
        )

    queries = [generate_charged_protein() for _ in range(60)]
    targets = [generate_charged_protein() for _ in range(300)]
    assert count_hits_per_query(queries, targets, 1, **options) < 1.5
    # Without a correction, the same raw scores would give many hits.
    all_hits = bychance.search(queries, targets, evalue=np.inf, score="best", mask=False).hits
    uncorrected_threshold = stats.alignment_null(250, 250).threshold(1 - np.exp(-1), len(targets))
    assert (all_hits["score"] >= uncorrected_threshold).sum() > 10 * len(queries)


@pytest.mark.parametrize(
    ("generate", "segment", "position"),
    [
        (generate_protein, "Q" * 30, 60),
        (generate_protein, "GPP" * 15, 60),
        (generate_protein, "YSPTSPS" * 7, 60),
        (generate_protein, "MGSSHHHHHHSSGLVPRGSHMASMTGGQQMGRGS", 0),
        (generate_protein, "MHHHHHHSSGVDLGTENLYFQSM", 0),
        (generate_protein, "EQKLISEEDLNSAVDHHHHHH", 120),
        (generate_protein, "LEHHHHHH", 120),
        (generate_protein, "ACDEFGHIKLM" * 5, 0),
        (generate_dna, "A" * 40, 120),
        (generate_dna, "CAG" * 20, 60),
    ],
)
def test_shared_repeats_and_tags_are_not_significant(rng, generate, segment, position):
    def generate_carriers(count):
        sequences = [generate(rng, 120) for _ in range(count)]
        return [sequence[:position] + segment + sequence[position:] for sequence in sequences]

    queries = generate_carriers(40)
    targets = generate_carriers(40) + [generate(rng, 150) for _ in range(360)]
    assert count_hits_per_query(queries, targets, 1) < 2
    assert count_hits_per_query(queries, targets, 0.001) == 0
    assert count_hits_per_query(queries, targets, 1, mask=False) > 5


@pytest.mark.parametrize(
    "options",
    [
        {"matrix": "BLOSUM62", "gap_open": 5, "gap_extend": 1},
        {"matrix": "BLOSUM62", "gap_open": 30, "gap_extend": 0},
        {"matrix": "PFASUM43", "gap_open": 11, "gap_extend": 1},
        {"match": 3, "mismatch": -1},
        {"match": 1, "mismatch": -1, "gap_open": 0, "gap_extend": 1},
    ],
)
def test_scheme_without_a_local_regime_is_rejected(options):
    with pytest.raises(InputError, match="no local regime"):
        bychance.align("ACGTTGCA", "ACGTTGCA", **options)


@pytest.mark.parametrize(
    ("options", "blast_lambda"),
    [(BLOSUM62_OPTIONS, 0.267), ({"matrix": "PAM30", "gap_open": 9}, 0.294), ({"match": 2, "mismatch": -3}, 0.625)],
)
def test_gapped_lambda_agrees_with_blast(options, blast_lambda):
    assert stats.gapped_statistics(**options).lambda_ == pytest.approx(blast_lambda, rel=0.03)


def test_cached_calibration_gives_the_same_pvalue_and_serves_no_other_scheme(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "get_kernel_cache_directory", lambda module: tmp_path)
    pair = generate_protein(rng, 80), generate_protein(rng, 80)
    pvalues = []
    for options in [{}, {"seed": 1}, {"gap_open": 16}, {"matrix": "PFASUM60", "gap_open": 15}] * 2:
        scoring.load_calibration.cache_clear()
        pvalues.append(bychance.align(*pair, **options).pvalue)
    assert pvalues[:4] == pvalues[4:]
    assert len(set(pvalues)) == len(list(tmp_path.iterdir())) == 4
