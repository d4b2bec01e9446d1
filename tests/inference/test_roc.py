import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from bychance import InputError, stats

# The two fixed pairs ensure that both classes occur.
SCORE_LABEL_PAIRS = st.lists(st.tuples(st.integers(0, 6), st.booleans()), max_size=40).map(
    lambda generated_pairs: [(3, True), (2, False), *generated_pairs]
)


@given(SCORE_LABEL_PAIRS, st.integers(1, 8))
def test_roc_with_tied_scores_matches_scikit_learn(score_label_pairs, max_false_positives):
    scores, labels = map(np.array, zip(*score_label_pairs, strict=True))
    roc = stats.roc(scores, labels)
    false_positive_rates, sensitivities, _ = metrics.roc_curve(labels, scores, drop_intermediate=False)
    np.testing.assert_allclose(roc.curve["false_positive_rate"], false_positive_rates)
    np.testing.assert_allclose(roc.curve["sensitivity"], sensitivities)
    np.testing.assert_allclose(roc.precision[::-1], metrics.precision_recall_curve(labels, scores)[0])
    assert roc.auc == pytest.approx(metrics.roc_auc_score(labels, scores))
    assert roc.average_precision == pytest.approx(metrics.average_precision_score(labels, scores))
    negated_roc = stats.roc(-scores, labels, lower_is_better=True)
    assert negated_roc.at_threshold(-3)[1:] == roc.at_threshold(3)[1:]
    (true_negatives, false_positives), (false_negatives, true_positives) = metrics.confusion_matrix(labels, scores >= 3)
    assert roc.at_threshold(3) == (3, true_positives, false_positives, false_negatives, true_negatives)
    assert roc.at_false_positive_rate(0.25).sensitivity == sensitivities[false_positive_rates <= 0.25].max()

    # Invert the McClish standardisation that scikit-learn applies to a partial AUC.
    max_fpr = min(max_false_positives / roc.negatives, 1)
    standardised_auc = metrics.roc_auc_score(labels, scores, max_fpr=max_fpr)
    diagonal_area = max_fpr**2 / 2
    partial_auc = diagonal_area + (2 * standardised_auc - 1) * (max_fpr - diagonal_area)
    assert roc.roc_n(max_false_positives) == pytest.approx(partial_auc / max_fpr, abs=1e-12)


def test_auc_interval_coverage_and_paired_test_size_are_nominal(rng):
    labels = np.arange(120) < 40
    true_auc = 0.8556
    coverage_count = 0
    rejection_count = 0
    for _ in range(1000):
        latent_scores = 1.5 * labels + rng.normal(0, 0.8, 120)
        first = stats.roc(latent_scores + rng.normal(0, 0.6, 120), labels)
        second = stats.roc(latent_scores + rng.normal(0, 0.6, 120), labels)
        low, high = first.auc_interval()
        coverage_count += low < true_auc < high
        rejection_count += stats.compare_auc(first, second).pvalue < 0.05
    assert 930 <= coverage_count <= 970
    assert 30 <= rejection_count <= 70
    uninformative_roc = stats.roc(rng.normal(size=120), labels)
    assert stats.compare_auc(first, uninformative_roc).pvalue < 0.001


def test_auc_interval_of_small_perfectly_separated_sample_includes_one_half():
    low, high = stats.roc([4, 3, 2, 1], [1, 1, 0, 0]).auc_interval()
    assert low < 0.5 < high


@pytest.mark.parametrize(
    ("scores", "labels"), [([1, 2], [1, 1]), ([1, np.nan], [1, 0]), ([1, 2], [1, 2]), ([1], [1, 0])]
)
def test_roc_rejects_invalid_scores_and_labels(scores, labels):
    with pytest.raises(InputError):
        stats.roc(scores, labels)
