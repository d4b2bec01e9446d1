"""Dinucleotide shuffles, Markov backgrounds and motif matrices."""

from collections import Counter
from itertools import pairwise, permutations

import numpy as np
import pytest
from helpers import decode_dna_block, encode_dna_block, generate_dna
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from bychance.motifs.simulate import build_matrix_from_pattern
from bychance.sequences.background import MarkovBackground
from bychance.sequences.motif import compute_similarity, format_consensus, is_simple_repeat, reverse_complement_matrix
from bychance.sequences.shuffle import shuffle_dinucleotides


def count_dinucleotides(sequence):
    return Counter(pairwise(sequence))


@given(st.lists(st.text("ACGTN", max_size=40), min_size=1, max_size=4), st.integers(0, 99))
def test_shuffle_preserves_dinucleotide_counts_and_unknown_positions(sequences, seed):
    shuffled_block = shuffle_dinucleotides(encode_dna_block(sequences), np.random.default_rng(seed))
    for original, shuffled in zip(sequences, decode_dna_block(shuffled_block), strict=True):
        assert count_dinucleotides(original) == count_dinucleotides(shuffled)
        assert [base == "N" for base in original] == [base == "N" for base in shuffled]


def test_shuffle_is_uniform_over_valid_permutations(rng):
    sequence = "ACAGCTAAC"
    candidates = {"A" + "".join(interior) + "C" for interior in permutations(sequence[1:-1])}
    expected_counts = count_dinucleotides(sequence)
    valid_shuffles = {candidate for candidate in candidates if count_dinucleotides(candidate) == expected_counts}
    shuffled_block = shuffle_dinucleotides(encode_dna_block([sequence] * 20_000), rng)
    shuffle_counts = Counter(decode_dna_block(shuffled_block))
    assert set(shuffle_counts) == valid_shuffles
    assert chisquare(list(shuffle_counts.values())).pvalue > 0.01


def test_markov_background_fits_transitions_and_scores_windows(rng):
    cpg_free_bases = encode_dna_block([generate_dna(rng, 60_000).replace("CG", "CA")])
    background = MarkovBackground.fit(cpg_free_bases, 1, both_strands=False)
    transitions_from_c = background.compute_transitions()[0, 1]
    np.testing.assert_allclose(transitions_from_c, [0.5, 0.25, 0, 0.25], atol=0.015)
    assert background.compute_kmer_frequencies(5).sum() == pytest.approx(1)
    prefix_sums = background.compute_cumulative_log_probabilities(encode_dna_block(["TCAT"]))
    assert np.exp(prefix_sums[4] - prefix_sums[1]) == pytest.approx(0.25 * 0.5 * 0.25, rel=0.06)


@pytest.mark.parametrize("pattern", ["TGASTCA", "GGGGCGGGG", "AGGTCANNNTGACCT", "CCASYAGRKGGCRS", "TGTANATA"])
def test_binding_motif_has_expected_consensus_and_similarity_and_is_not_repeat(pattern):
    matrix = build_matrix_from_pattern(pattern)
    assert format_consensus(matrix) == pattern
    assert not is_simple_repeat(matrix)
    padded_matrix = np.pad(matrix, ((3, 0), (0, 0)), constant_values=0.25)
    assert compute_similarity(padded_matrix, reverse_complement_matrix(matrix)) == pytest.approx(1)


@pytest.mark.parametrize("pattern", ["AAAAAAAA", "CACACACACA", "CAGCAGCAGCAG", "GAAAGAAAGAAAGAAAGAAA"])
def test_is_simple_repeat_detects_tandem_repeats(pattern):
    assert is_simple_repeat(build_matrix_from_pattern(pattern))
