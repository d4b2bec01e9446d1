import numpy as np
import pytest
from scipy.stats import CensoredData, gumbel_r

from bychance import InputError, stats
from bychance.stats import ExtremeValue


def test_gumbel_fit_matches_scipy_with_and_without_censoring(rng):
    scores = rng.gumbel(30, 4, 2000)
    fit = ExtremeValue.fit(scores)
    assert (fit.location, 1 / fit.lambda_) == pytest.approx(gumbel_r.fit(scores), rel=1e-5)

    uncensored_scores = scores[(scores >= 31) & (scores <= 45)]
    left_censored_count = (scores < 31).sum()
    right_censored_count = (scores > 45).sum()
    censored_data = CensoredData(uncensored_scores, left=[31] * left_censored_count, right=[45] * right_censored_count)
    expected = gumbel_r.fit(censored_data)
    scores_with_true_hits = np.where(scores > 45, 500, scores)
    for fit in (
        ExtremeValue.fit(scores_with_true_hits, censor_below=31, censor_above=45),
        ExtremeValue.fit(scores[scores >= 31], censor_below=31, censor_above=45, unreported=left_censored_count),
    ):
        assert (fit.location, 1 / fit.lambda_) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("lattice_step", [1, 2])
def test_gumbel_fit_to_integer_scores_gives_inclusive_tail(rng, lattice_step):
    scores = lattice_step * np.floor(rng.gumbel(12, 0.8, 100_000))
    for censoring in ({}, {"censor_below": lattice_step * 11.5, "censor_above": lattice_step * 15.5}):
        fit = ExtremeValue.fit(scores, **censoring)
        assert fit.tail(lattice_step * 17) == pytest.approx(gumbel_r.sf(17, 12, 0.8), rel=0.08)


def test_gumbel_tail_density_and_best_of_n_match_scipy():
    null = ExtremeValue(20, 0.3)
    scores = np.array([-50, 10, 25, 60, 400])
    np.testing.assert_allclose(null.tail(scores), gumbel_r.sf(scores, 20, 1 / 0.3))
    np.testing.assert_allclose(null.compute_density(scores[1:]), gumbel_r.pdf(scores[1:], 20, 1 / 0.3))
    assert null.tail(40, targets=50) == pytest.approx(1 - gumbel_r.cdf(40, 20, 1 / 0.3) ** 50)
    assert null.best_of(50).tail(40) == pytest.approx(null.tail(40, targets=50))
    assert null.log_tail(10_020) == pytest.approx(-3000)


def test_threshold_controls_family_wise_error_rate(rng):
    max_scores = rng.gumbel(20, 1 / 0.3, (20_000, 50)).max(axis=1)
    gumbel_threshold = ExtremeValue(20, 0.3).threshold(0.05, targets=50)
    assert (max_scores >= gumbel_threshold).mean() == pytest.approx(0.05, abs=0.005)
    null = stats.alignment_null(200, 300, matrix="BLOSUM62")
    threshold = null.threshold(0.05, targets=1000)
    assert null.tail(threshold, 1000) <= 0.05 < null.tail(threshold - 1, 1000)


def test_gumbel_fit_rejects_too_few_distinct_scores():
    with pytest.raises(InputError, match="3 of them distinct; got 100, 1 distinct"):
        ExtremeValue.fit([3.0] * 100)


def test_posterior_follows_bayes_rule_and_is_one_half_at_bayes_threshold():
    assert stats.posterior(np.log(30), 0.1) == pytest.approx(30 * 0.1 / (30 * 0.1 + 0.9))
    assert stats.posterior([-1e4, 1e4], 0.5).tolist() == [0, 1]
    threshold = stats.bayes_threshold(100, 200, targets=5000, k=0.1, lambda_=0.3)
    log_odds = 0.3 * threshold - np.log(0.1 * 100 * 200)
    assert stats.posterior(log_odds, 1 / 5001) == pytest.approx(0.5)
