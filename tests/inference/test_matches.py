import numpy as np
import pytest
from scipy.stats import binom

from bychance import stats


def test_exact_match_statistics_equal_scipy_binomial():
    result = stats.matches(length=100, matches=30, targets=20, prior=0.1)
    assert result.pvalue == pytest.approx(binom.sf(29, 100, 0.25))
    assert result.best_of_n_pvalue == pytest.approx(1 - binom.cdf(29, 100, 0.25) ** 20)
    related_joint_probability = 0.1 * binom.pmf(30, 100, 0.4)
    unrelated_joint_probability = 0.9 * binom.pmf(30, 100, 0.25)
    expected_posterior = related_joint_probability / (related_joint_probability + unrelated_joint_probability)
    assert result.posterior == pytest.approx(expected_posterior)
    assert result.threshold == binom.ppf(0.95 ** (1 / 20), 100, 0.25) + 1
    assert result.table["best_of_n"].sum() == pytest.approx(1)


def test_simulated_match_distributions_agree_with_exact_ones():
    result = stats.matches(prior=0.3)
    for column_name in ("unrelated", "related", "mixed"):
        np.testing.assert_allclose(result.table[f"simulated_{column_name}"], result.table[column_name], atol=0.004)
    assert result.simulated_pvalue == pytest.approx(result.pvalue, abs=0.004)


def test_match_prior_changes_mixture_but_not_auc():
    low_prior_result = stats.matches(prior=0.05)
    high_prior_result = stats.matches(prior=0.9)
    assert (low_prior_result.table["mixed"].arg_max(), high_prior_result.table["mixed"].arg_max()) == (25, 40)
    assert low_prior_result.simulated_auc == pytest.approx(high_prior_result.auc, abs=0.003)
    assert high_prior_result.simulated_auc == pytest.approx(low_prior_result.auc, abs=0.003)


def test_match_log10pvalue_does_not_underflow():
    assert stats.matches(length=2000, matches=2000).table[-1, "log10pvalue"] == pytest.approx(2000 * np.log10(0.25))
