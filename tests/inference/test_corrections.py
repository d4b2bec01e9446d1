from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.multitest import multipletests

from bychance import InputError, stats

STATSMODELS_METHODS = {"bonferroni": "bonferroni", "sidak": "sidak", "holm": "holm", "bh": "fdr_bh", "by": "fdr_by"}


@pytest.mark.parametrize("method", STATSMODELS_METHODS)
@given(st.lists(st.floats(0, 1) | st.sampled_from([0.01, 1e-200]), min_size=1, max_size=20), st.integers(0, 30))
def test_adjust_pvalues_matches_statsmodels_with_unreported_tests_at_one(method, pvalues, unreported_count):
    padded_pvalues = pvalues + [1] * unreported_count
    # statsmodels runs the garbage collector on each call, which is slow in a large process.
    with np.errstate(divide="ignore"), mock.patch("gc.collect"):
        _, padded_expected, *_ = multipletests(padded_pvalues, method=STATSMODELS_METHODS[method])
        log_pvalues = np.log(pvalues)
    expected = padded_expected[: len(pvalues)]
    test_count = len(padded_pvalues)
    np.testing.assert_allclose(stats.adjust(pvalues, method, test_count), expected, rtol=1e-9, atol=1e-300)
    adjusted_log_pvalues = stats.adjust(log_pvalues, method, test_count, log=True)
    np.testing.assert_allclose(np.exp(adjusted_log_pvalues), expected, rtol=1e-9, atol=1e-300)


def test_adjust_log_pvalues_does_not_underflow():
    assert stats.adjust([-5000.0], "sidak", tests=1000, log=True)[0] == pytest.approx(-5000 + np.log(1000))


def test_adjust_pvalues_excludes_nan_from_test_count():
    np.testing.assert_allclose(stats.adjust([0.01, np.nan, 0.2], "bonferroni"), [0.02, np.nan, 0.4])


def test_per_test_level_matches_sidak_formula():
    assert [round(stats.per_test_level(0.05, test_count), 6) for test_count in (10, 20)] == [0.005116, 0.002561]
    assert stats.per_test_level(0.05, 1e20) == pytest.approx(-np.log(0.95) / 1e20, rel=1e-9, abs=0)


@pytest.mark.parametrize("arguments", [([1.5],), ([-0.1],), ([0.1, 0.2], "bh", 1), ([0.1], "fdr")])
def test_adjust_pvalues_rejects_invalid_arguments(arguments):
    with pytest.raises(InputError):
        stats.adjust(*arguments)
