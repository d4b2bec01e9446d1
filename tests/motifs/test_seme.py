"""The stages of SEME: window scoring, EM, width selection, bias tests and deduplication."""

import math
from dataclasses import replace

import numpy as np
import pytest
from helpers import decode_dna_block, encode_dna_block, generate_dna, reverse_complement_text

from bychance.motifs.controls import Shuffles
from bychance.motifs.discovery.bias import BIAS_SIGNIFICANCE_LEVEL, compute_bias_pvalues
from bychance.motifs.discovery.em import compute_posteriors, create_unbiased_mixture, run_em, sample_windows
from bychance.motifs.discovery.pipeline import assign_rank_bins
from bychance.motifs.discovery.seme import SAMPLING_RATE, run_seme
from bychance.motifs.discovery.training import TrainingSet
from bychance.motifs.duplicates import find_duplicates
from bychance.motifs.model import NO_SITE_SCORE, score_windows
from bychance.motifs.simulate import PlantedMotifParameters, build_matrix_from_pattern, simulate_sequences
from bychance.sequences.motif import compute_similarity, reverse_complement_matrix

NO_FEATURES_ENABLED = np.zeros(3, bool)


def build_training_set(sequences):
    """Return a two-strand training set of `sequences`, ranked in list order, with the background of their shuffles."""
    bases = encode_dna_block(sequences)
    strengths = -np.arange(bases.sequence_count, dtype=float)
    rank_bins = assign_rank_bins(strengths, bases.sequence_count)
    background = Shuffles().fit_background(bases, both_strands=True)
    return TrainingSet(bases, rank_bins, background, strand_count=2, max_width=30)


@pytest.mark.parametrize("width", [6, 8, 13])
def test_score_windows_matches_sum_of_pwm_entries(rng, width):
    codes = encode_dna_block([generate_dna(rng, 2500) + "N" + generate_dna(rng, 30), "ACG"]).codes
    pwm = rng.normal(size=(width, 4))
    strand_pwms = (pwm, reverse_complement_matrix(pwm))
    scores = score_windows(codes, pwm)
    for start in range(len(codes)):
        window = codes[start : start + width]
        if window.max() > 3:
            assert scores[start].max() <= NO_SITE_SCORE
        else:
            expected = [strand_pwm[np.arange(width), window].sum() for strand_pwm in strand_pwms]
            assert scores[start] == pytest.approx(expected, abs=1e-4)


def test_compute_posteriors_matches_bayes_rule_without_overlapping_windows(rng):
    matrix = build_matrix_from_pattern("TGACGCAA", 0.7)
    sequences = simulate_sequences(rng, 300, 8, [PlantedMotifParameters(matrix, 0.3)])
    training_set = replace(build_training_set(sequences), strand_count=1)
    sample = sample_windows(training_set, matrix, math.inf, rng)
    likelihood_ratios = matrix[np.arange(8), sample.base_codes].prod(axis=1) / np.exp(sample.log_background)
    assert len(likelihood_ratios) == 300
    expected = 0.1 * likelihood_ratios / (0.9 + 0.1 * likelihood_ratios)
    np.testing.assert_allclose(compute_posteriors(sample, create_unbiased_mixture(matrix, 0.1)), expected)


def test_resampling_em_agrees_with_full_em_and_planted_motif(rng):
    planted_matrix = build_matrix_from_pattern("TGACRCAATY", 0.88)
    training_set = build_training_set(simulate_sequences(rng, 3000, 100, [PlantedMotifParameters(planted_matrix, 0.5)]))
    initial_matrix = build_matrix_from_pattern("TGACGCAATC", 0.8)
    all_windows = sample_windows(training_set, initial_matrix, math.inf, rng)
    sampled_windows = sample_windows(training_set, initial_matrix, SAMPLING_RATE, rng)
    initial_mixture = create_unbiased_mixture(initial_matrix, 0.001)
    full_fit = run_em(all_windows, initial_mixture, NO_FEATURES_ENABLED, 0.0)
    sampled_fit = run_em(sampled_windows, initial_mixture, NO_FEATURES_ENABLED, 0.0)
    assert len(all_windows.start) == 3000 * 91 * 2 > 50 * len(sampled_windows.start)
    assert np.abs(full_fit.matrix - sampled_fit.matrix).max() < 0.04
    assert np.abs(full_fit.matrix - planted_matrix).max() < 0.05
    assert sampled_fit.site_fraction == pytest.approx(full_fit.site_fraction, rel=0.12)
    assert full_fit.site_fraction == pytest.approx(0.5 / 182, rel=0.2)


@pytest.mark.parametrize(
    "pattern", ["CACGTG", "AGGTCANNNTGACCT", "CGGANNNNNNNNNTCCG", "TTCAGCACCNNGGACAGCKCC", "ATGCCGTAAGCTTGACCTAGTCAGGA"]
)
def test_run_seme_recovers_motif_width(rng, pattern):
    planted_matrix = build_matrix_from_pattern(pattern)
    sequences = simulate_sequences(rng, 600, 100, [PlantedMotifParameters(planted_matrix, 0.4)])
    best_fit = run_seme(build_training_set(sequences), 1, rng)[0]
    assert compute_similarity(best_fit.mixture.matrix, planted_matrix) > 0.97
    assert abs(len(best_fit.mixture.matrix) - len(pattern)) <= 1


def test_compute_bias_pvalues_controls_false_positive_rate_with_clustered_sites(rng):
    matrix = build_matrix_from_pattern("TGACGCAA")
    rejection_counts = np.zeros(3)
    for _ in range(300):
        # A few sequences have several adjacent sites on one strand, which would inflate an asymptotic chi-square test.
        sequences = simulate_sequences(rng, 120, 80, [PlantedMotifParameters(matrix, 0.3)])
        for index in rng.choice(120, 6, replace=False):
            tandem_sites = "TGACGCAATGACGCAATGACGCAA" + generate_dna(rng, 56)
            rotated_sequence = "".join(np.roll(list(tandem_sites), rng.integers(80)))
            sequences[index] = rotated_sequence if rng.random() < 0.5 else reverse_complement_text(rotated_sequence)
        training_set = build_training_set(sequences)
        sample = sample_windows(training_set, matrix, SAMPLING_RATE, rng)
        pvalues = compute_bias_pvalues(sample, create_unbiased_mixture(matrix, 0.003), training_set.rank_bins, rng)
        rejection_counts += pvalues <= BIAS_SIGNIFICANCE_LEVEL
    assert (rejection_counts >= 4).all()
    assert (rejection_counts <= 24).all()


def test_run_seme_detects_planted_bias_and_uses_it_to_recover_weak_motif(rng):
    recovery_counts = {False: 0, True: 0}
    for _ in range(10):
        planted_matrix = build_matrix_from_pattern(generate_dna(rng, 8))
        for is_biased in (False, True):
            planted_motif = PlantedMotifParameters(
                planted_matrix,
                0.018,
                is_central=is_biased,
                is_top_ranked=is_biased,
                plus_fraction=0.95 if is_biased else 0.5,
            )
            fits = run_seme(build_training_set(simulate_sequences(rng, 1600, 100, [planted_motif])), 3, rng)
            matching_fits = [fit for fit in fits if compute_similarity(fit.mixture.matrix, planted_matrix) > 0.85]
            if matching_fits:
                recovery_counts[is_biased] += 1
                if is_biased:
                    assert (matching_fits[0].bias_pvalues <= BIAS_SIGNIFICANCE_LEVEL).sum() >= 2
    assert recovery_counts[True] >= recovery_counts[False] + 3


def test_find_duplicates_groups_copies_and_overlaps_but_not_shared_simple_repeats(rng):
    long_sequence = generate_dna(rng, 300)
    copied_sequence = generate_dna(rng, 100)
    simple_repeat = "CA" * 30
    sequences = [
        long_sequence[:150],
        copied_sequence + simple_repeat,
        reverse_complement_text(long_sequence[100:250]),
        long_sequence[200:],
        generate_dna(rng, 50) + simple_repeat,
        copied_sequence,
        "ACGTTGCA",
        "ACGTTGCA",
    ]
    group_ids, deduplicated = find_duplicates(encode_dna_block(sequences))
    assert group_ids.tolist() == [0, 1, 0, 0, 4, 1, 6, 6]
    assert [sequence.count("N") for sequence in decode_dna_block(deduplicated)] == [0, 0, 50, 50, 0, 100, 0, 8]
