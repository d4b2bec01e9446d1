from dataclasses import astuple

import numpy as np
import pytest

from bychance import InputError, stats


@pytest.mark.parametrize(
    ("scoring", "expected"),
    [
        ({"matrix": "BLOSUM62"}, (0.3176, 0.134, 0.4012)),
        ({"matrix": "BLOSUM45"}, (0.2291, 0.0924, 0.2514)),
        ({"matrix": "PAM30"}, (0.3400, 0.283, 1.754)),
        ({"matrix": "PAM250"}, (0.2252, 0.0868, 0.2223)),
        ({"match": 1, "mismatch": -3}, (1.374, 0.711, 1.31)),
        ({"match": 2, "mismatch": -3}, (0.634, 0.408, 0.912)),
        ({"match": 4, "mismatch": -6}, (0.317, 0.408, 0.912)),
    ],
)
def test_ungapped_statistics_match_published_blast_parameters(scoring, expected):
    assert astuple(stats.ungapped_statistics(**scoring)) == pytest.approx(expected, rel=0.003)


def test_ungapped_statistics_match_closed_form_for_unit_scores():
    background = {"A": 4, "C": 1, "G": 1, "U": 4}
    match_probability = 0.34
    parameters = stats.ungapped_statistics(background, match=1, mismatch=-1)
    expected_lambda = np.log((1 - match_probability) / match_probability)
    expected_k = (1 - 2 * match_probability) ** 2 / (1 - match_probability)
    assert (parameters.lambda_, parameters.k) == pytest.approx((expected_lambda, expected_k), rel=1e-5)


def test_ungapped_statistics_reject_scores_without_positive_lambda():
    with pytest.raises(InputError, match="not negative"):
        stats.ungapped_statistics([0.97, 0.01, 0.01, 0.01], match=1, mismatch=-1)
    with pytest.raises(InputError, match="no score is positive"):
        stats.karlin_altschul(np.array([0, -1]), np.array([0.5, 0.5]))
