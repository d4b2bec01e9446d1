import numpy as np
import pytest
from scipy import integrate
from sklearn.model_selection import GridSearchCV, LeaveOneOut
from sklearn.neighbors import KernelDensity

from bychance import InputError
from bychance.inference.empirical import compute_empirical_tails
from bychance.stats import DensityOptions, kernel_density


def test_empirical_tails_count_ties_in_both_tails():
    assert compute_empirical_tails(0.3, np.array([0.1 + 0.2, 0, 1, np.inf, np.nan])) == (3 / 5, 4 / 5)


@pytest.mark.parametrize("sigma", [0.1, 1.5])
def test_density_bandwidth_matches_scikit_learn_cross_validation(rng, sigma):
    draws = rng.lognormal(0, sigma, 60)
    parameter_grid = {"bandwidth": np.logspace(-3, 1, 30)}
    grid_search = GridSearchCV(KernelDensity(leaf_size=100), parameter_grid, cv=LeaveOneOut()).fit(draws[:, None])
    options = DensityOptions(cv_log_max=1, cv_log_steps=30)
    assert kernel_density(draws, options).bandwidth == pytest.approx(grid_search.best_params_["bandwidth"])


def test_density_tails_match_quadrature_plus_point_masses(rng):
    density = kernel_density([*rng.exponential(1, 170), *[0] * 10, *[np.inf] * 20, np.nan])
    lower_bound, upper_bound = density.bounds
    tails = density.tails(0.4)
    assert lower_bound == 0
    assert density(-0.01) == 0
    assert tails.left == pytest.approx(0.05 + integrate.quad(density, lower_bound, 0.4)[0])
    assert tails.right == pytest.approx(0.1 + integrate.quad(density, 0.4, upper_bound, limit=200)[0])
    assert sum(tails) == pytest.approx(1)
    assert density.tails(0) == (11 / 201, 1)


def test_density_settings_default_to_environment_variables(monkeypatch, rng):
    draws = rng.normal(5, 0.1, 100)
    monkeypatch.setenv("SOPRANO_CV_LOG_MIN", "0")
    assert kernel_density(draws).bandwidth == 1
    assert kernel_density(draws, DensityOptions(cv_log_min=-3)).bandwidth < 0.1
    assert kernel_density(draws, DensityOptions(kde_max_iter=1)).bounds == (0, np.inf)
    monkeypatch.setenv("SOPRANO_KDE_ABS_TOL", "small")
    with pytest.raises(InputError, match="SOPRANO_KDE_ABS_TOL must be a number"):
        kernel_density(draws).tails(5)
