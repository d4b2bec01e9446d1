"""Fitting the gap gain of a scoring scheme to the best scores of simulated pairs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bychance.arrays import Float64Array, Int64Array
from bychance.errors import require
from bychance.homology.model.candidate_block import SearchLimits
from bychance.homology.model.parameters import GapShapeParameters
from bychance.homology.model.profile_block import PssmBlock
from bychance.homology.model.scheme import Scheme
from bychance.homology.prefilter.lane_layout import build_lane_layout
from bychance.homology.prefilter.scan import build_score_tables, scan_targets
from bychance.homology.simulate import build_typical_codes, generate_random_codes
from bychance.homology.statistics.gapped import GapGain, GappedModel, compute_random_log_counts
from bychance.homology.statistics.ungapped import ScoreLattice, build_lattice, build_walk, count_alignments_by_length
from bychance.inference.karlin import KarlinAltschul, karlin_altschul
from bychance.simd import LOOKUP_TABLE_SIZE, VECTOR_BYTES

_TARGETS_PER_QUERY = 64
_QUERIES_PER_TARGET_SET = 8
_MIN_LAMBDA_FRACTION = 1 / 3


@dataclass(frozen=True, eq=False)
class Calibration:
    """A scheme's model of random scores, and its Karlin-Altschul limits for long sequences."""

    model: GappedModel
    ungapped: KarlinAltschul
    gapped: KarlinAltschul


class _ScoreHistogram(NamedTuple):
    """The best scores of random pairs of lengths m and n, counted below, between and above `thresholds`."""

    m: int
    n: int
    thresholds: Int64Array
    counts: Int64Array

    def predict_counts(self, model: GappedModel) -> Float64Array:
        log_counts = compute_random_log_counts(model, self.thresholds, self.m, self.n)
        fractions_below = np.exp(-np.exp(np.minimum(log_counts, 5)))
        return np.maximum(np.diff(fractions_below, prepend=0, append=1) * self.counts.sum(), 1e-9)


def calibrate_scheme(
    scheme: Scheme, shape: GapShapeParameters, seed: int, effort: int = 1, gain: GapGain | None = None
) -> Calibration:
    """Fit the scheme's gap gain to simulated pairs, unless `gain` is known. `effort` multiplies the number of pairs.

    Raises `InputError` if the scheme has no local regime.
    """
    scores, probabilities = scheme.matrix.background_score_distribution
    ungapped = karlin_altschul(scores, probabilities)
    lambda_ = ungapped.lambda_
    gap_odds = scheme.compute_gap_odds(lambda_)
    no_local_regime = (
        f"{scheme}: gaps are so cheap that random scores grow with length, so there is no local regime "
        "and E-values are undefined; raise --gap-open or --gap-extend"
    )
    require(gap_odds < 2, no_local_regime)
    lattice = build_lattice(lambda_, scores, (30 + 70 * min(gap_odds, 0.5)) / lambda_)
    walk = build_walk(scores[None], probabilities, lattice)
    diagonal_counts = count_alignments_by_length(walk, min(int(100 / ungapped.h) + 32, 768), lattice)
    model = GappedModel(lattice, diagonal_counts, diagonal_counts.cumsum(axis=0), _guess_gain(scheme, ungapped), shape)

    if gain is None:
        rng = np.random.default_rng(seed)
        sizes = _choose_simulation_sizes(scheme, ungapped, effort)
        histograms = [_simulate_scores(scheme, lattice, rng, *size) for size in sizes]
        require(histograms[-1].thresholds[-1] < (diagonal_counts.shape[1] - 1) * lattice.unit, no_local_regime)
        gain = _fit_gain(model, histograms)
    require(gain.slope < (1 - _MIN_LAMBDA_FRACTION) * lambda_, no_local_regime)

    pairs_per_score = lambda_ / ungapped.h + gain.slope * gain.length
    gapped_lambda = lambda_ - gain.slope
    gapped_k = ungapped.k * math.exp(-gain.slope * gain.onset)
    gapped = KarlinAltschul(gapped_lambda, gapped_k, gapped_lambda / pairs_per_score)
    return Calibration(model._replace(gain=gain), ungapped, gapped)


def _guess_gain(scheme: Scheme, ungapped: KarlinAltschul) -> GapGain:
    """Estimate the gain from the gap costs alone. The factors are typical of fits to protein and DNA schemes."""
    lambda_ = ungapped.lambda_
    mean_gap_length = 1 / -math.expm1(-lambda_ * scheme.gap_extend)
    mean_cost = scheme.gap_open + scheme.gap_extend * mean_gap_length
    gap_odds = max(scheme.compute_gap_odds(lambda_), 1e-9)
    return GapGain(
        slope=gap_odds * lambda_,
        onset=(1.45 + 0.9 * gap_odds) * mean_cost,
        length=(0.95 + 1.2 * gap_odds) * (mean_cost * lambda_ / ungapped.h + mean_gap_length / 2),
    )


def _choose_simulation_sizes(scheme: Scheme, ungapped: KarlinAltschul, effort: int) -> list[tuple[int, int, int]]:
    """Return the query length, target length and query count of simulations with strong, weak and no edge effect."""
    typical_length = min(max(round(10 / ungapped.h), 10), 40)
    # The more that gaps matter, the more pairs it takes to determine λ.
    query_count = int(24 + 400 * min(scheme.compute_gap_odds(ungapped.lambda_), 0.35))
    long_length = round(40 * typical_length * effort**0.4)
    long_query_count = round(query_count * effort**0.4) * max(1, 25 // typical_length) ** 2
    return [
        (3 * typical_length, 12 * typical_length, 2 * query_count * effort),
        (10 * typical_length, 16 * typical_length, 2 * query_count * effort),
        (long_length, long_length, long_query_count),
    ]


def _simulate_scores(
    scheme: Scheme, lattice: ScoreLattice, rng: np.random.Generator, m: int, n: int, query_count: int
) -> _ScoreHistogram:
    """Scan random queries of length `m` against `_TARGETS_PER_QUERY` random targets of length `n` each."""
    alphabet = scheme.matrix.alphabet
    matrix = scheme.matrix.scores
    max_magnitude = max(int(matrix.max()), -int(matrix.min()) - 1, scheme.gap_open + scheme.gap_extend)
    fits_bytes = max_magnitude < 128 and lattice.level_count * lattice.unit * 0.8 < 255
    score_rows = np.pad(matrix, ((0, 0), (0, LOOKUP_TABLE_SIZE - len(matrix))))
    tables = build_score_tables(score_rows, np.int8 if fits_bytes else np.int16)
    offsets = np.arange(_TARGETS_PER_QUERY + 1) * n
    layouts = [
        build_lane_layout(
            generate_random_codes(rng, alphabet, offsets[-1]), offsets, VECTOR_BYTES // tables.itemsize, n
        )
        for _ in range(1 + query_count // _QUERIES_PER_TARGET_SET)
    ]
    # Nearly every pair reaches this cutoff, and the scan is faster for having one.
    cutoff = max(int((math.log(m * n) - 5) / lattice.lambda_), 1)
    cutoffs = np.full((query_count, 1), cutoff)
    spans = np.full(query_count, n)
    limits = SearchLimits(cutoffs, cutoffs, np.zeros(_TARGETS_PER_QUERY, np.int64), spans, spans)
    # Together the queries have exactly the background composition, which removes much of the noise.
    rows = rng.permutation(build_typical_codes(alphabet, m * query_count)).astype(np.int32)
    no_position_costs = np.empty((0, 4), np.int32)
    query_offsets = np.arange(query_count + 1) * m
    pssms = PssmBlock(
        query_offsets, score_rows, rows, rows, no_position_costs, scheme.gap_open, scheme.gap_extend, len(matrix)
    )
    best_scores = np.zeros((query_count, _TARGETS_PER_QUERY), np.int64)
    for set_index, layout in enumerate(layouts):
        query_indices = np.arange(query_count)[set_index * _QUERIES_PER_TARGET_SET :][:_QUERIES_PER_TARGET_SET]
        batch_indices = np.arange(len(layout.batch_column_offsets) - 1)
        candidates = scan_targets(tables, pssms, query_indices, layout, batch_indices, limits)
        best_scores[candidates["profile_index"], candidates["target_index"]] = candidates["score"]
    # Short pairs differ in composition, which distorts the bulk of their scores but not the mean of the tail.
    tail_fractions = np.geomspace(0.3 if m == n else 0.08, 0.002, 12)
    thresholds = np.unique(np.maximum(np.quantile(best_scores, 1 - tail_fractions, method="lower") + 1, cutoff))
    bins = np.searchsorted(thresholds, best_scores.ravel(), side="right")
    return _ScoreHistogram(m, n, thresholds, np.bincount(bins, minlength=len(thresholds) + 1))


def _fit_gain(model: GappedModel, histograms: list[_ScoreHistogram]) -> GapGain:
    """Fit the gain by Gauss-Newton on the square roots of the counts, with a weak prior centred on `model.gain`."""
    observed = np.concatenate([histogram.counts for histogram in histograms])
    prior_deviations = np.array([1.0, 0.05, 0.2])

    def compute_residuals(log_factors: Float64Array) -> Float64Array:
        trial = model._replace(gain=GapGain(*(np.exp(log_factors) * model.gain).tolist()))
        predicted = np.concatenate([histogram.predict_counts(trial) for histogram in histograms])
        return np.concatenate(
            [2 * (np.sqrt(predicted + 0.25) - np.sqrt(observed + 0.25)), log_factors / prior_deviations]
        )

    log_factors = np.zeros(3)
    difference_step = 1e-5
    for _ in range(60):
        residuals = compute_residuals(log_factors)
        shifted_residuals = [compute_residuals(log_factors + difference_step * axis) for axis in np.eye(3)]
        jacobian = np.transpose([(shifted - residuals) / difference_step for shifted in shifted_residuals])
        step = np.linalg.lstsq(jacobian, -residuals)[0]
        log_factors += step / max(1, np.abs(step).max() / 0.2)
        if np.abs(step).max() < 1e-4:
            break
    # Rounding keeps the last digits of a processor's arithmetic out of the results.
    return GapGain(*(np.exp(log_factors.round(4)) * model.gain).tolist())
