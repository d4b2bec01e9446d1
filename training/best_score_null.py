"""Fitting the parameters of the best score's E-value, which all scoring schemes share."""

from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from benchmarks.common import read_search_records
from bychance.homology.engine import compute_limits
from bychance.homology.model.query_set import QuerySet
from bychance.homology.model.target_block import TargetBlock
from bychance.homology.prefilter.exhaustive import ExhaustiveScan
from bychance.homology.profiles.build import build_profiles
from bychance.homology.significance import compute_significance
from bychance.homology.simulate import generate_random_codes
from bychance.homology.statistics.calibration import calibrate_scheme
from bychance.homology.statistics.composition import compute_hydrophobicity_scale
from bychance.homology.statistics.gapped import QueryNulls, compute_log_counts
from bychance.sequences.alphabet import PROTEIN
from training.fitting import search_coordinates
from training.losses import compute_coverage
from training.null_samples import (
    MeasuredSample,
    PairSample,
    ScopLabels,
    build_scoring,
    pack_proteins,
    select_domains,
)

_LAG_COUNT = 6
_QUERY_LENGTHS = (15, 50, 200, 600)
_TARGET_LENGTHS = (40, 400)
_LOG_LEVELS = np.log([1e-2, 1e-3])


def _read_proteome():
    records = read_search_records("proteome_938293.faa.gz")
    return pack_proteins([(title, residues.rstrip("*")) for title, residues in records])


def measure_hydrophobicity_autocorrelation():
    scale = compute_hydrophobicity_scale()
    products = np.zeros(_LAG_COUNT)
    for codes in _read_proteome():
        values = scale[codes[codes < len(PROTEIN.standard_symbols)]]
        values -= values.mean()
        products += [values[lag:] @ values[:-lag] for lag in range(1, _LAG_COUNT + 1)]
    return tuple((products / np.linalg.norm(products)).tolist())


def fit_gap_shape(parameters, fraction):
    """Maximise the likelihood of the best scores of real protein segments against random targets, under two schemes."""
    rng = np.random.default_rng(0)
    proteome = _read_proteome()
    query_count = max(round(40 * fraction), 2)
    target_count = round(3000 * fraction)
    query_lengths = np.repeat(_QUERY_LENGTHS, query_count)
    starts = rng.integers(len(proteome.codes) - query_lengths)
    queries = QuerySet(proteome).extract_segments(starts, query_lengths)
    target_lengths = np.repeat(_TARGET_LENGTHS, target_count)
    targets = TargetBlock(
        proteome.with_codes(generate_random_codes(rng, PROTEIN, target_lengths.sum()), target_lengths)
    )
    query_indices = np.arange(len(queries))
    # Each item is a scoring model, its queries' nulls, and the cutoffs and hit counts (level, query, target length).
    tails = []
    for scheme_options in ({}, {"matrix": "BLOSUM62", "gap_open": 11, "gap_extend": 1}):
        scoring = build_scoring(parameters, score="best", mask=False, **scheme_options)
        profiles = build_profiles(scoring, queries, query_indices)
        limits = [compute_limits(scoring, profiles, targets, np.full(len(queries), level - 1)) for level in _LOG_LEVELS]
        candidates = ExhaustiveScan(scoring.calibration.gapped).find_candidates(profiles, targets, limits[0])
        best_scores = np.zeros((len(queries), len(target_lengths)), np.int64)
        np.maximum.at(best_scores, (candidates["profile_index"], candidates["target_index"]), candidates["score"])
        cutoffs = np.array([limit.cutoffs[:, targets.length_classes[::target_count]] for limit in limits])
        observed = (best_scores.reshape(len(queries), -1, target_count) >= cutoffs[..., None]).sum(axis=3)
        tails.append((scoring, QueryNulls(query_lengths, profiles.diagonal_counts), cutoffs, observed))

    def compute_log_likelihood(shape):
        log_likelihood = 0.0
        for scoring, nulls, cutoffs, observed in tails:
            _, cell_queries, cell_lengths = np.indices(cutoffs.shape).reshape(3, -1)
            model = calibrate_scheme(scoring.scheme, shape, 0).model
            log_counts = compute_log_counts(
                model, nulls, cell_queries, cutoffs.ravel(), np.take(_TARGET_LENGTHS, cell_lengths)
            )
            expected = -target_count * np.expm1(-np.exp(log_counts))
            log_likelihood += (xlogy(observed.ravel(), expected) - expected).sum()
        return log_likelihood

    factors = {"onset_width": 1.4, "length_spread": 1.25, "recovery_fraction": 1.25, "max_composition_factor": 1.5}
    return parameters._replace(gap_shape=search_coordinates(compute_log_likelihood, parameters.gap_shape, factors, 5))


def fit_composition(parameters, fraction):
    """Measure the periodicity of real proteins, then maximise the coverage of SCOP40 by best scores without masks."""
    composition = parameters.composition._replace(
        hydrophobicity_autocorrelation=measure_hydrophobicity_autocorrelation()
    )
    scoring = build_scoring(parameters, score="best", mask=False)
    domains = select_domains(fraction)
    sample = PairSample.collect(scoring, QuerySet(pack_proteins(domains[::5])), pack_proteins(domains))
    labels = ScopLabels(sample, MeasuredSample(None, *sample.list_pairs()))

    def compute_gain(trial):
        trial_scoring = replace(scoring, parameters=parameters._replace(composition=trial))
        log_counts = []
        for query_indices, hsps in sample.blocks:
            profiles = build_profiles(trial_scoring, sample.queries, query_indices)
            significance = compute_significance(trial_scoring, profiles, sample.targets, hsps, np.zeros(len(profiles)))
            log_counts.append(np.minimum.reduceat(significance.log_expected, np.flatnonzero(hsps.mark_pair_starts())))
        return compute_coverage(np.concatenate(log_counts), labels, np.array([1e-4, 1e-5]))

    factors = {
        "window_radius": 2,
        "pseudocounts": 2,
        "strong_bias_nats": 1.6,
        "aligned_weight": 1.4,
        "periodicity_pseudocounts": 3,
    }
    # These change every table of `--score best --no-mask`, so a change must gain clearly more than the sample's noise.
    return parameters._replace(composition=search_coordinates(compute_gain, composition, factors, 2e-3))
