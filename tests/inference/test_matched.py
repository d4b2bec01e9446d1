import numpy as np
import pytest
from scipy.stats import binom, poisson_binom

from bychance.inference.matched import compute_matched_log_pvalue, compute_poisson_binomial_log_tail


def test_poisson_binomial_log_tail_matches_scipy(rng):
    probabilities = np.append(rng.random(41), [0, 1])
    for success_count in (0, 1, 10, 25, 33):
        expected = poisson_binom.sf(success_count - 1, probabilities)
        log_tail = compute_poisson_binomial_log_tail(probabilities, success_count)
        assert np.exp(log_tail) == pytest.approx(expected, rel=1e-5)
    assert compute_poisson_binomial_log_tail(np.full(3000, 0.1), 800) == pytest.approx(binom.logsf(799, 3000, 0.1))
    assert compute_poisson_binomial_log_tail(np.full(3000, 0.1), 3000) == pytest.approx(3000 * np.log(0.1))


def test_matched_pvalue_controls_type_one_error_with_heterogeneous_sets(rng):
    rejection_count = 0
    for _ in range(400):
        hit_rates = rng.beta(0.5, 1, 200)
        control_counts = rng.integers(1, 6, 200)
        case_hits = rng.random(200) < hit_rates
        control_hits = rng.binomial(control_counts, hit_rates)
        log_pvalue = compute_matched_log_pvalue(case_hits, control_hits, 1 / (control_counts + 1))
        rejection_count += log_pvalue <= np.log(0.1)
    assert 20 <= rejection_count <= 52
