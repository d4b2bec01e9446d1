"""`--mode exact` reports optimal alignments. test_simd_widths.py reruns these tests at every vector width."""

import numpy as np
import polars as pl
import pytest
from helpers import (
    BLOSUM62_OPTIONS,
    assert_hit_is_consistent,
    create_parasail_scorer,
    generate_dna,
    generate_protein,
    mutate_sequence,
    reverse_complement_text,
)
from polars.testing import assert_frame_equal

import bychance
from bychance.homology.align.hsps import UNLIMITED_DROP
from bychance.sequences.alphabet import DNA


def mutate_to_zero_score(sequence):
    """Return the DNA `sequence` with two mismatches in every five bases, which scores 0 under +2/-3."""
    return "".join(
        reverse_complement_text(base) if position % 5 in (0, 2) else base for position, base in enumerate(sequence)
    )


@pytest.mark.parametrize(
    "scoring",
    [
        BLOSUM62_OPTIONS,
        {"matrix": "PAM30"},
        {"score": "best"},
        {"score": "sum", "context": False},
        {"matrix": "BLOSUM62", "gap_open": 0, "gap_extend": 8},
        {"gap_open": 200},
    ],
)
@pytest.mark.parametrize("mask", [False, True])
def test_protein_hits_are_optimal_and_consistent(rng, scoring, mask, monkeypatch):
    # With the Forward score, a large drop splits the optimal alignment. Another test covers that.
    monkeypatch.setattr("bychance.homology.engine.MAX_DROP_NATS", UNLIMITED_DROP)
    queries = [generate_protein(rng, 9), generate_protein(rng, 90) + "QP" * 15 + generate_protein(rng, 200) + "S" * 20]
    targets = [generate_protein(rng, length) for length in rng.integers(5, 300, 40)]
    targets += [mutate_sequence(rng, queries[1], identity) for identity in (0.3, 0.5, 0.8, 1)]
    result = bychance.search(queries, targets, evalue=np.inf, mask=mask, **scoring)
    for hit in result.hits.iter_rows(named=True):
        assert_hit_is_consistent(hit, queries[hit["qindex"]], targets[hit["sindex"]], result.scheme)
        assert hit["maskedscore"] <= hit["score"]
    if not mask:
        score_pair = create_parasail_scorer(result.scheme)
        best_scores = result.hits.group_by("qindex", "sindex").agg(pl.col("score").max())
        expected_scores = [
            (query_index, target_index, score)
            for query_index, query in enumerate(queries)
            for target_index, target in enumerate(targets)
            if (score := score_pair(query, target))
        ]
        assert sorted(best_scores.rows()) == expected_scores


def test_long_insertion_splits_hsp_with_forward_score_but_not_with_best_score(rng):
    query = generate_protein(rng, 300)
    target = query[:160] + generate_protein(rng, 200) + query[160:]
    result = bychance.search([query], [target], context=False, evalue=1e-5)
    assert len(result.hits) == 2
    assert result.hits["gaps"].sum() < 20
    for hit in result.hits.iter_rows(named=True):
        assert_hit_is_consistent(hit, query, target, result.scheme)
    assert bychance.search([query], [target], score="best", evalue=1e-5).hits["gaps"].to_list() == [200]


@pytest.mark.parametrize("scoring", [{}, {"match": 91, "mismatch": -130, "gap_open": 400, "gap_extend": 30}])
def test_genes_are_found_on_both_strands_across_window_edges(rng, scoring):
    gene = generate_dna(rng, 300)
    copies = [mutate_sequence(rng, gene, 0.85, DNA) for _ in range(40)]
    copies[1::2] = map(reverse_complement_text, copies[1::2])
    chromosome = "".join(generate_dna(rng, int(rng.integers(1500, 3000))) + copy for copy in copies)
    result = bychance.search([gene], [chromosome], evalue=1e-6, mask=False, **scoring)
    hits = result.hits.sort("sstart").rows(named=True)
    assert [hit["sstrand"] for hit in hits] == ["plus", "minus"] * 20
    score_pair = create_parasail_scorer(result.scheme)
    for hit in hits:
        assert_hit_is_consistent(hit, gene, chromosome, result.scheme)
        start, end = sorted([hit["sstart"], hit["send"]])
        region = chromosome[max(start - 400, 0) : end + 400]
        assert hit["score"] == max(score_pair(gene, region), score_pair(gene, reverse_complement_text(region)))


@pytest.mark.parametrize("mask", [False, True])
def test_alignment_is_exact_with_score_above_16_bits_and_gaps_longer_than_tile(rng, mask):
    left = generate_dna(rng, 700)
    middle = generate_dna(rng, 700) + "CA" * 20
    right = generate_dna(rng, 700)
    query = left + generate_dna(rng, 400) + middle + right
    target = left + middle + generate_dna(rng, 500) + right
    result = bychance.align(query, target, mask=mask, match=20, mismatch=-30, gap_open=80, gap_extend=5)
    hit = result.hits.row(0, named=True)
    assert hit["score"] == create_parasail_scorer(result.scheme)(query, target) > 2**15
    assert hit["gaps"] == 900
    assert_hit_is_consistent(hit, query, target, result.scheme)


def test_alignment_whose_score_drops_after_scan_overflow_is_complete(rng):
    prefix = generate_dna(rng, 600)
    suffix = generate_dna(rng, 150)
    query = prefix + generate_dna(rng, 140) + suffix
    copy = prefix + generate_dna(rng, 5) + suffix
    chromosome = generate_dna(rng, 60_000) + copy + generate_dna(rng, 60_000)
    result = bychance.search([query], [chromosome], evalue=1e-150, mask=False)
    assert result.hits[0, "score"] == create_parasail_scorer(result.scheme)(query, chromosome[59_000:62_000])
    assert result.hits[0, "qend"] == len(query)


def test_alignment_with_long_prefix_below_cutoff_is_traced_to_its_start(rng):
    prefix = generate_dna(rng, 10)
    plateau = generate_dna(rng, 600)
    suffix = generate_dna(rng, 60)
    query = prefix + plateau + suffix
    copy = prefix + mutate_to_zero_score(plateau) + suffix
    chromosome = generate_dna(rng, 150_000) + copy + generate_dna(rng, 150_000)
    result = bychance.search([query], [chromosome], evalue=1e-9, mask=False)
    assert result.hits[0, "score"] == create_parasail_scorer(result.scheme)(query, chromosome[149_000:152_000])
    assert result.hits[0, "qstart"] == len(result.hits) == 1


@pytest.mark.parametrize("seed", range(3))
def test_short_window_overlaps_give_same_hits_as_full_overlaps(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    query = generate_dna(rng, 3000)
    target_parts = []
    for start, length, insertion_length in rng.integers([0, 20, 0], [2000, 500, 300], (40, 3)):
        # One kind of copy has an insertion that only a high score crosses, and the other stays long below the cutoff.
        first_half = mutate_sequence(rng, query[start : start + length], 0.93, DNA)
        second_half = mutate_sequence(rng, query[start + length : start + 2 * length], 0.93, DNA)
        plateau = mutate_to_zero_score(query[start + 9 : start + 909])
        target_parts.append(generate_dna(rng, rng.integers(5000)))
        if length % 2:
            target_parts += [first_half, generate_dna(rng, insertion_length), second_half]
        else:
            target_parts += [query[start : start + 9], plateau, query[start + 909 : start + 917]]

    def search_hits(min_merge_distances):
        monkeypatch.setattr("bychance.homology.prefilter.limits._MIN_MERGE_DISTANCES_PER_SPAN", min_merge_distances)
        return bychance.search([query], ["".join(target_parts)], evalue=0.05, mask=False, threads=1 + seed).hits

    expected_hits = search_hits(10**6)
    assert len(expected_hits) >= 20
    assert_frame_equal(search_hits(1), expected_hits, check_exact=True)


def test_windows_through_dense_repeats_lose_no_alignment(rng, monkeypatch):
    element = generate_dna(rng, 120)
    target = "".join(mutate_sequence(rng, element, 0.9, DNA) + generate_dna(rng, 30) for _ in range(200))
    expected_hits = bychance.search([element], [target], evalue=1e-5).hits
    assert len(expected_hits) == 200
    monkeypatch.setattr("bychance.homology.align.hsps._MIN_WINDOW_LENGTH", 1)
    assert_frame_equal(bychance.search([element], [target], evalue=1e-5).hits, expected_hits, check_exact=True)
