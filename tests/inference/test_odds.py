import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit

from bychance.inference.clustered import ClusteredTrials
from bychance.inference.odds import Trials, compute_exact_mid_p, compute_min_mid_p
from bychance.stats import katz_ratio


def simulate_trials(rng, class_count, max_class_size, log_factor=0.0):
    """Return trials with random null odds and class sizes, and successes drawn at the true `log_factor`."""
    log_odds = rng.normal(1, 1, class_count)
    totals = rng.integers(1, max_class_size + 1, class_count)
    successes = rng.binomial(totals, expit(log_odds + log_factor))
    return Trials(log_odds, successes.astype(float), totals.astype(float))


def build_single_class_trials(success_count, trial_count, null_odds=1.0):
    return Trials.from_counts(([null_odds], [1]), ([success_count], [trial_count - success_count]))


def convolve_success_distribution(trials, log_factor):
    """Return P(k successes) for each k at `log_factor`, by convolving the binomial distributions of the classes."""
    masses = np.ones(1)
    for log_odds, total in zip(trials.log_odds, trials.totals, strict=True):
        class_masses = stats.binom.pmf(np.arange(total + 1), total, expit(log_odds + log_factor))
        masses = np.convolve(masses, class_masses)
    return masses


def compute_reference_mid_p(first, second):
    """Return the two-sided mid-p-value by enumerating every split of the total successes between the two sets."""
    # The conditional distribution is the same at any common log factor.
    first_masses = convolve_success_distribution(first, -1)
    second_masses = convolve_success_distribution(second, -1)
    total_successes = first.success_count + second.success_count
    joint_masses = np.zeros(len(first_masses))
    for first_count, first_mass in enumerate(first_masses):
        second_count = total_successes - first_count
        if 0 <= second_count <= second.trial_count:
            joint_masses[first_count] = first_mass * second_masses[second_count]
    conditional_masses = joint_masses / joint_masses.sum()
    lower_tail = conditional_masses[: first.success_count].sum()
    upper_tail = conditional_masses[first.success_count + 1 :].sum()
    return 2 * min(lower_tail, upper_tail) + conditional_masses[first.success_count]


def test_odds_factor_and_interval_match_logistic_regression(rng):
    trials = simulate_trials(rng, 30, 20, -0.7)
    outcomes = np.column_stack([trials.successes, trials.totals - trials.successes])
    regression = sm.GLM(outcomes, np.ones(30), sm.families.Binomial(), offset=trials.log_odds).fit()
    expected = [*regression.params, *regression.conf_int(0.1)[0]]
    assert np.log([trials.odds_factor, *trials.compute_interval(0.9)]) == pytest.approx(expected, abs=1e-6)


def test_trials_with_zero_count_give_one_sided_interval():
    low, high = build_single_class_trials(10, 10, null_odds=3).compute_interval(0.95)
    assert high == np.inf
    assert (3 * low / (3 * low + 1)) ** 10 == pytest.approx(0.05)
    assert build_single_class_trials(0, 10).compute_interval(0.95) == pytest.approx(katz_ratio(0, 1e6, 10, 1e6)[1:])
    assert np.isnan(build_single_class_trials(0, 0).odds_factor)
    assert compute_exact_mid_p(build_single_class_trials(0, 0), build_single_class_trials(3, 9)) == 1


@pytest.mark.parametrize(
    ("class_count", "max_class_size", "log_factor"), [(1, 1, 0), (3, 2, 1), (8, 5, -1), (40, 30, 0.2), (40, 30, -4)]
)
def test_exact_mid_p_matches_direct_convolution(rng, class_count, max_class_size, log_factor):
    for _ in range(10):
        first = simulate_trials(rng, class_count, max_class_size, log_factor)
        second = simulate_trials(rng, 2 * class_count, max_class_size)
        expected = compute_reference_mid_p(first, second)
        assert compute_exact_mid_p(first, second) == pytest.approx(expected, rel=1e-6, abs=0)


def test_min_mid_p_is_that_of_most_extreme_table():
    min_mid_p = compute_min_mid_p(build_single_class_trials(2, 3), build_single_class_trials(8, 17))
    assert min_mid_p == pytest.approx(stats.hypergeom.pmf(0, 20, 10, 3))


def test_jackknife_log_factors_match_refits(rng):
    clusters = [simulate_trials(rng, 10, 5) for _ in range(8)]
    expected = [Trials.concatenate(clusters[:index] + clusters[index + 1 :]).log_factor for index in range(8)]
    assert ClusteredTrials.from_trials(clusters).compute_jackknife_log_factors() == pytest.approx(expected, abs=2e-3)


def test_katz_ratio_matches_scipy_relative_risk():
    relative_risk = stats.contingency.relative_risk(12, 90, 30, 110)
    expected = [relative_risk.relative_risk, *relative_risk.confidence_interval(0.68)]
    assert katz_ratio(12, 90, 30, 110, 0.68) == pytest.approx(expected)
