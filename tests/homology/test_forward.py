"""The banded Forward kernel against a direct evaluation of its recurrence."""

import numpy as np
import pytest

from bychance.homology.align.forward import BAND_RADIUS, BAND_STEP, compute_forward_scores
from bychance.homology.model.arrays import build_records
from bychance.homology.model.hsp_block import HSP
from bychance.sequences.alphabet import PROTEIN

CODE_COUNT = len(PROTEIN.symbols)
NO_BACKGROUNDS = np.empty((0, 20), np.float32)


def compute_reference_score(weights, transitions, bands):
    """Evaluate the recurrence cell by cell for `weights` (column, row), within each column's rows in `bands`."""
    insert_open, insert_extend, delete_open, delete_extend = np.pad(transitions.astype(float), ((0, 1), (0, 0))).T
    # The last row and column stay 0, and serve as the index -1.
    matched, inserted, deleted = np.zeros((3, len(weights) + 1, len(transitions) + 1), np.longdouble)
    for j, band in enumerate(bands):
        for i in band:
            entering = matched[j - 1, i - 1] * (1 - insert_open[i - 1] - delete_open[i - 1])
            entering += inserted[j - 1, i - 1] * (1 - insert_extend[i - 1])
            entering += deleted[j - 1, i - 1] * (1 - delete_extend[i - 1])
            matched[j, i] = weights[j, i] * (1 + entering * (i > band.start))
            inserted[j, i] = matched[j - 1, i] * insert_open[i] + inserted[j - 1, i] * insert_extend[i]
            deleted[j, i] = matched[j, i - 1] * delete_open[i - 1] + deleted[j, i - 1] * delete_extend[i - 1]
    return float(np.log(matched.sum()))


def generate_profile(rng, query):
    """Return random odds that favour the codes `query`, and random position-specific transitions."""
    odds = rng.uniform(0.1, 1, (len(query), CODE_COUNT))
    odds[np.arange(len(query)), query] = 9
    transitions = rng.uniform([0.005, 0.3, 0.005, 0.3], [0.03, 0.9, 0.03, 0.9], (len(query), 4))
    return odds.astype(np.float32), transitions.astype(np.float32)


def score_path(
    odds, transitions, target, query_start, target_start, steps, backgrounds=NO_BACKGROUNDS, penalty=(0.0, 1.0)
):
    hsps = build_records(
        HSP,
        1,
        query_start=query_start,
        query_end=query_start + len(steps) - steps.count("D"),
        target_start=target_start,
        target_end=target_start + len(steps) - steps.count("I"),
        step_count=len(steps),
    )
    profile = odds, transitions, np.array([0, len(odds)])
    targets = target.astype(np.uint8), np.array([0, len(target)])
    path = np.frombuffer(steps.encode(), np.uint8).copy()
    return compute_forward_scores(*profile, *targets, hsps, path, backgrounds, penalty)[0]


@pytest.mark.parametrize("has_backgrounds", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_banded_score_equals_the_recurrence(seed, has_backgrounds):
    rng = np.random.default_rng(seed)
    query = rng.integers(CODE_COUNT, size=400)
    query_start = int(rng.integers(40))
    steps = "".join(step * int(rng.integers(1, 45)) for step in "MIMDMDMIM")
    rows = query_start + np.cumsum([0, *(step != "D" for step in steps)])
    column_steps = [index for index, step in enumerate(steps) if step != "I"]
    is_conserved = rng.random(len(column_steps)) < 0.7
    target = np.where(is_conserved, query[rows[column_steps]], rng.integers(CODE_COUNT, size=len(column_steps)))
    bands = [
        range(max(first - BAND_RADIUS, 0) // BAND_STEP * BAND_STEP, -(-(last + BAND_RADIUS) // BAND_STEP) * BAND_STEP)
        for first, last in zip(rows[column_steps], rows[[*column_steps[1:], len(steps)]], strict=True)
    ]
    odds, transitions = generate_profile(rng, query)
    weights = odds[:, target].T.astype(float)
    backgrounds = NO_BACKGROUNDS
    if has_backgrounds:
        backgrounds = rng.dirichlet(np.full(20, 0.5), len(target)).astype(np.float32)
        mean_odds = backgrounds @ odds[:, :20].T
        weights /= mean_odds + 0.3 * np.maximum(mean_odds - 1.1, 0)
    flanked_target = np.concatenate([query[:7], target, query[:50]])
    score = score_path(odds, transitions, flanked_target, query_start, 7, steps, backgrounds, (0.3, 1.1))
    assert score == pytest.approx(compute_reference_score(weights, transitions, bands), abs=0.001)


def test_30000_residues_do_not_overflow(rng):
    query = rng.integers(CODE_COUNT, size=30_000)
    odds, transitions = generate_profile(rng, query)
    transitions[:, ::2] = 1e-9
    # Without gaps, the sum over the diagonal's segments is a geometric series at each end.
    expected = 30_000 * np.log(9) + 2 * np.log(9 / 8)
    assert score_path(odds, transitions, query, 0, 0, "M" * len(query)) == pytest.approx(expected, abs=0.01)
