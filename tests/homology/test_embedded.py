"""The deep search's kernels, prefilter and null model, none of which needs the language model."""

import numpy as np
import pytest

from bychance.homology.align.embedded import UNITS_PER_BIT, VectorProfile
from bychance.homology.model.arrays import build_records
from bychance.homology.model.embedded_block import (
    BLOCK_BYTES,
    SIGN_BYTES,
    EmbeddedProteins,
    Embeddings,
    Windows,
    compute_block_offsets,
    count_blocks,
)
from bychance.homology.prefilter import embedding_windows
from bychance.homology.prefilter.embedding_windows import WINDOW_PAIR, find_best_window_pairs
from bychance.homology.statistics.embedded_null import build_features, load_embedded_null
from bychance.sequences.alphabet import PROTEIN
from bychance.sequences.sequence_set import SequenceSet

GAP_OPEN = 80
GAP_EXTEND = 8
PAIR_SHAPES = [(1, 1, 0), (3, 40, 9), (70, 50, 9), (100, 90, 1.5), (65, 59, 0)]
"""The query's length, the target's length, and the noise in the target's vectors."""


def generate_related_pair(query_length, target_length, noise):
    """Return a profile, and the signs and codes of a target that is a noisy copy of it with one deletion."""
    rng = np.random.default_rng(query_length)
    vectors = rng.normal(size=(query_length, 128)).astype(np.float32) * 0.7
    deletion = slice(query_length // 2, query_length // 2 + query_length // 10)
    copied_vectors = np.resize(np.delete(vectors, deletion, axis=0), (target_length, 128))
    noisy_vectors = copied_vectors + noise * rng.normal(size=copied_vectors.shape)
    signs = np.packbits(noisy_vectors > 0, axis=1, bitorder="little")
    substitution_scores = rng.integers(-14, 0, (query_length, 20)).astype(np.float32)
    codes = rng.integers(0, 20, target_length).astype(np.uint8)
    return VectorProfile(vectors, substitution_scores, GAP_OPEN, GAP_EXTEND), signs, codes


def generate_blocks(rng, lengths):
    return rng.integers(0, 256, (count_blocks(lengths).sum(), BLOCK_BYTES), np.uint8)


def run_reference_recurrence(scores, gap_open, gap_extend, combine):
    """Return the Smith-Waterman score if `combine` is `np.maximum`, and the Forward score if it is `np.logaddexp`."""
    match, vertical, horizontal = np.full((3, len(scores) + 1, scores.shape[1] + 1), -np.inf)
    for i, j in np.ndindex(scores.shape):
        match[i + 1, j + 1] = scores[i, j] + combine.reduce([0, match[i, j], vertical[i, j], horizontal[i, j]])
        vertical[i + 1, j + 1] = combine(match[i, j + 1] - gap_open, vertical[i, j + 1]) - gap_extend
        horizontal[i + 1, j + 1] = combine(match[i + 1, j] - gap_open, horizontal[i + 1, j]) - gap_extend
    return combine.reduce(match.ravel())


@pytest.mark.parametrize("shape", PAIR_SHAPES)
def test_pair_scores_are_dot_products_with_the_signs(shape):
    profile, signs, codes = generate_related_pair(*shape)
    dot_products = (2.0 * np.unpackbits(signs, axis=1, bitorder="little") - 1) @ profile.sign_weights.T
    expected_scores = dot_products + profile.substitution_scores.T[codes]
    assert np.abs(profile.compute_pair_scores(signs, codes) - expected_scores).max() < 8


@pytest.mark.parametrize("shape", PAIR_SHAPES)
def test_forward_scores_match_the_reference_recurrence(shape):
    profile, signs, codes = generate_related_pair(*shape)
    whole_bits, remainders = np.divmod(profile.compute_pair_scores(signs, codes).astype(float), UNITS_PER_BIT)
    log_odds = np.log(2**whole_bits * (1 + remainders / UNITS_PER_BIT))
    gap_nats = np.log(2) * np.array([GAP_OPEN, GAP_EXTEND]) / UNITS_PER_BIT
    expected_scores = [run_reference_recurrence(rows, *gap_nats, np.logaddexp) for rows in (log_odds, log_odds[::-1])]
    forward_scores = profile.compute_forward_scores(signs, codes, np.array([0]), np.array([len(codes)]))
    assert forward_scores[0] == pytest.approx(expected_scores, abs=0.01)


@pytest.mark.parametrize("shape", PAIR_SHAPES)
def test_align_segments_returns_an_optimal_path_for_each_segment(shape):
    profile, signs, codes = generate_related_pair(*shape)
    starts = np.array([len(codes) // 3, 0, 0])
    ends = np.array([len(codes), len(codes), len(codes) // 2 + 1])
    hsps = profile.align_segments(signs, codes, starts, ends)
    for hsp, start, end in zip(hsps.records, starts, ends, strict=True):
        scores = profile.compute_pair_scores(signs[start:end], codes[start:end]).astype(int)
        row = hsp["query_start"]
        column = hsp["target_start"]
        path_score = 0
        previous_step = "M"
        for step in hsps.steps[hsp["first_step"] :][: hsp["step_count"]].tobytes().decode():
            path_score += scores[column, row] if step == "M" else -GAP_EXTEND - GAP_OPEN * (step != previous_step)
            row += step != "D"
            column += step != "I"
            previous_step = step
        assert path_score == run_reference_recurrence(scores, GAP_OPEN, GAP_EXTEND, np.maximum)
        assert (row, column) == (hsp["query_end"], hsp["target_end"])


def test_align_segments_returns_no_steps_without_a_positive_score():
    profile = VectorProfile(np.zeros((5, 128), np.float32), np.full((5, 20), -3, np.float32), GAP_OPEN, GAP_EXTEND)
    signs = np.zeros((7, SIGN_BYTES), np.uint8)
    hsps = profile.align_segments(signs, np.zeros(7, np.uint8), np.array([0]), np.array([7]))
    assert hsps.records["step_count"].tolist() == [0]


def test_block_offsets_tile_proteins_of_any_length():
    lengths = np.arange(1, 400)
    offsets = compute_block_offsets(lengths)
    assert set(np.cumsum(lengths)) <= set(offsets)
    assert 0 < np.diff(offsets).min() <= np.diff(offsets).max() < 72


@pytest.mark.parametrize("similarities_per_batch", [1, 1 << 24])
def test_find_best_window_pairs_locates_one_window_of_a_long_protein(rng, monkeypatch, similarities_per_batch):
    monkeypatch.setattr(embedding_windows, "_SIMILARITIES_PER_BATCH", similarities_per_batch)
    lengths = np.array([30, 4800, 200])
    blocks = generate_blocks(rng, lengths)
    targets = Windows.from_blocks(blocks, lengths)
    queries = Windows.from_blocks(blocks[[61, 62, 7, 102, 103]], np.array([96, 144]))
    pairs = find_best_window_pairs(queries, targets)
    assert (pairs["similarity"] > 0.99).tolist() == [[False, True, False], [False, False, True]]
    assert targets.centres[pairs[0, 1]["target_window"]] == 61 * 48
    assert pairs[1, 2]["query_window"] == 2


def test_build_features_discounts_a_score_that_the_reversed_target_shares():
    forward_scores = np.array([[90, 12.0], [90, 85], [12, 12]])
    lengths = np.full(3, 150)
    homologous, repetitive, unrelated = build_features(forward_scores, np.zeros(3), np.zeros(3), lengths, lengths)[:, 0]
    assert repetitive < unrelated < homologous


def test_shared_category_never_adds_evidence(rng):
    lengths = np.full(500, 96)
    sequences = SequenceSet(PROTEIN, (), np.zeros(lengths.sum(), np.uint8), np.arange(501) * 96)
    signs = np.zeros((lengths.sum(), SIGN_BYTES), np.uint8)
    null = load_embedded_null()
    terms = null.predict_window_terms(EmbeddedProteins(sequences, Embeddings(signs, generate_blocks(rng, lengths))))
    pairs = build_records(WINDOW_PAIR, 500, query_window=np.arange(500), target_window=np.arange(500)[::-1])
    assert null.compute_evidence(np.zeros((500, 4)), pairs, terms, terms).max() <= 0


def test_expected_count_decreases_beyond_the_last_knot():
    null = load_embedded_null()
    evidence = np.linspace(null.tail_evidence[0], 100)
    assert (np.diff(null.compute_log_expected(evidence, np.zeros(len(evidence)))) < 0).all()
