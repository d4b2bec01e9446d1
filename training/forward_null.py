"""Fitting the Forward score: the profile's parameters, the tail for each kind of query, and the posterior."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.special import logit

import bychance
from benchmarks.common import get_data_path, print_table_row
from benchmarks.homology.labels import PROTEIN_CATEGORIES, get_fold
from bychance.api.search.queries import RawQueries
from bychance.homology.model.query_set import QuerySet
from bychance.homology.profiles.emissions import build_alignment_queries
from bychance.inference.bayes import compute_log_likelihood_ratio, estimate_priors, posterior
from training.biased_proteins import BIASED_PROTEIN_GENERATORS
from training.fitting import minimize_parameters, search_coordinates
from training.losses import (
    compute_coverage,
    compute_deviance,
    compute_false_hit_ratios,
    compute_sensitivity,
    find_thresholds,
)
from training.null_samples import (
    PairSample,
    ScopLabels,
    build_scoring,
    build_segment_proteins,
    group_by_query_title,
    group_distinct_pairs,
    pack_proteins,
    select_domains,
    select_real_proteins,
)

LEVELS = np.array([8e-4, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 1e-7])
"""Expected counts for one pair. Among 10,000 targets they are E-values from 8 to 0.001."""
_RANKING_RATES = np.array([1e-4, 3e-5, 1e-5])
_DEVIANCE_PER_SENSITIVITY = 15_000
_MAX_SEGMENT_RATIO = 1.8
"""The excess of false hits that is tolerated among proteins that share a segment. Some such segments are homologous."""
_MIN_GAIN = 5e-4
_SAFETY_NATS = 0.15
"""Large superfamilies resemble other folds more than those of the fit do, so the fit aims slightly low."""
_SMALL_FAMILY_SIZE = 10
_MIN_UNDERCONFIDENCE = 0.05
"""For the same reason, the posteriors in small superfamilies must be too low by this much."""
_BACKGROUND_FACTORS = {"bias_penalty": 1.3, "bias_onset": 1.05, "adaptation_pseudocounts": 1.7}
_SHARED_BOUNDS = {
    "length_free_nats": (0, 14),
    "length_spread": (0.2, 1.5),
    # Larger weights for the span and the reverse score rank SCOP40 better, but inflate biased proteins' scores.
    "span_weight": (0, 1.8),
    "length_ratio_weight": (0, 3),
    "reverse_weight": (0, 0.55),
    "reverse_offset": (0, 4),
    # With a later onset, the excess would rest on a few false pairs, some of which are homologous.
    "excess_onset": (-7, -3),
    "excess_range": (10, 25),
}


@dataclass
class _Measurement:
    """The features of the SCOP40 pairs and of the unrelated control pairs, under one scoring model."""

    domains: object
    labels: ScopLabels
    reversed_proteins: list
    segments: list
    """Like `reversed_proteins`, each item is a `MeasuredSample` and its groups."""

    def compute_control_deviance(self, tail, shift=0.0):
        """Return the deviance of the controls' excess false hits, after `shift` is subtracted from their log counts."""
        return sum(
            weight * compute_deviance(sample.compute_pair_log_counts(tail) - shift, groups, levels, 0.25, max_ratio)
            for controls, weight, levels, max_ratio in (
                (self.reversed_proteins, 2, LEVELS[:5], 1.0),
                (self.segments, 5, LEVELS[:1], _MAX_SEGMENT_RATIO),
            )
            for sample, groups in controls
        )

    def compute_ranking_gain(self, log_counts):
        return (
            compute_coverage(log_counts, self.labels, _RANKING_RATES) + compute_sensitivity(log_counts, self.labels)
        ) / 2

    def print_summary(self, tail):
        log_counts = self.domains.compute_pair_log_counts(tail)
        print_table_row("Sensitivity", f"{compute_sensitivity(log_counts, self.labels):.3f}")
        scop_groups = [self.labels.overall, *self.labels.strata]
        for sample, groups in [(self.domains, scop_groups), *self.reversed_proteins, *self.segments]:
            log_counts = sample.compute_pair_log_counts(tail)
            for group in groups:
                ratios = compute_false_hit_ratios(log_counts, group, LEVELS[::2])
                print_table_row(group.name, *(f"{ratio:.2g}" for ratio in ratios))


class _Samples:
    """The collected pairs for one kind of query."""

    def __init__(self, scoring, fraction, domain_queries, protein_queries, excluded=None):
        self._excluded = excluded
        self._domains = PairSample.collect(scoring, domain_queries, pack_proteins(select_domains(fraction)))
        reversed_targets = [(title, residues[::-1]) for title, residues in select_real_proteins(fraction)[1]]
        self._reversed = PairSample.collect(scoring, protein_queries, pack_proteins(reversed_targets))
        self._domains, self._reversed = (
            sample.select_best_pairs(scoring) for sample in (self._domains, self._reversed)
        )
        self._segments = {}
        if domain_queries.emissions is None:
            for kind, proteins in build_segment_proteins(max(round(150 * fraction), 30)).items():
                self._segments[kind] = PairSample.collect(scoring, QuerySet(proteins), proteins)

    @classmethod
    def collect_sequences(cls, scoring, fraction, query_stride):
        queries = select_domains(fraction)[::query_stride], select_real_proteins(fraction)[0]
        return cls(scoring, fraction, *(QuerySet(pack_proteins(records)) for records in queries))

    @classmethod
    def collect_profiles(cls, scoring, fraction):
        """The queries are the alignments that one round builds. A profile's own members are neither true nor false."""

        def build_alignments(queries, targets, min_row_count, mode):
            result = bychance.search(queries, targets, iterations=2, evalue=0.002, mode=mode, threads=1)
            return [alignment for alignment in result.alignments if len(alignment.rows) >= min_row_count]

        domains = select_domains(fraction)
        # A domain finds itself, so its alignment needs three rows to have a homologue.
        families = build_alignments(domains[::3], domains, 3, "exact")
        proteins = build_alignments(*select_real_proteins(fraction), 2, "fast")
        members = [{name.rpartition("/")[0] for name in family.names} for family in families]
        return cls(
            scoring, fraction, *(build_alignment_queries(scoring, side) for side in (families, proteins)), members
        )

    @classmethod
    def collect_hmms(cls, scoring, fraction):
        """The queries are the Pfam models whose confident hits are of one fold. Each is labelled as its best hit is."""
        path = get_data_path("search", "data", "pfam", "pfam38_899.hmm.gz")
        hits = bychance.search(path, select_domains(fraction), evalue=1e-6, threads=1).hits
        fold_count = pl.col("stitle").map_elements(get_fold, pl.String).n_unique()
        labels = hits.group_by("qindex", maintain_order=True).agg(pl.first("stitle"), fold_count=fold_count)
        labels = labels.filter(fold_count=1)
        models = RawQueries.read(path, None).encode(scoring.alphabet, scoring)[0].take(labels["qindex"].to_numpy())
        labelled, unlabelled = (
            replace(models, sequences=replace(models.sequences, titles=titles))
            for titles in (labels["stitle"].to_list(), ["ordinary"] * len(labels))
        )
        return cls(scoring, fraction, labelled, unlabelled)

    def measure(self, scoring):
        domains = self._domains.measure(scoring)
        proteins = self._reversed.measure(scoring)
        categories = group_by_query_title(self._reversed, proteins, (*PROTEIN_CATEGORIES, "ordinary"))
        segments = []
        for kind, sample in self._segments.items():
            measured = sample.measure(scoring)
            segments.append((measured, [group_distinct_pairs(kind, sample, measured)]))
        return _Measurement(
            domains, ScopLabels(self._domains, domains, self._excluded), [(proteins, categories)], segments
        )


def fit_profile_parameters(parameters, fraction):
    """Maximise the ranking of homologues, less the controls' excess false hits at SCOP40's own thresholds."""
    rng = np.random.default_rng(0)
    biased_proteins = pack_proteins([("", generate(rng)) for generate in BIASED_PROTEIN_GENERATORS for _ in range(25)])
    for uses_context, factors in (
        (True, {"sharpness": 1.1, "gap_open_factor": 1.3, "gap_extension": 1.08, **_BACKGROUND_FACTORS}),
        (False, {"matrix_gap_factor": 1.5}),
    ):
        scoring = build_scoring(parameters, context=uses_context, score="sum")
        samples = _Samples.collect_sequences(scoring, fraction, 5)
        biased_sample = PairSample.collect(scoring, QuerySet(biased_proteins), biased_proteins)

        def compute_gain(profile, scoring=scoring, samples=samples, biased_sample=biased_sample):
            tail = scoring.parameters.forward_tail
            trial_scoring = replace(scoring, parameters=scoring.parameters._replace(profile=profile))
            measurement = samples.measure(trial_scoring)
            log_counts = measurement.domains.compute_pair_log_counts(tail)
            shift = (find_thresholds(log_counts, measurement.labels.overall, LEVELS[:3]) - np.log(LEVELS[:3])).mean()
            biased = biased_sample.measure(trial_scoring)
            biased_groups = [group_distinct_pairs("biased", biased_sample, biased)]
            deviance = compute_deviance(
                biased.compute_pair_log_counts(tail) - shift, biased_groups, LEVELS[-2:], 0.25, 1
            )
            deviance += measurement.compute_control_deviance(tail, shift)
            return measurement.compute_ranking_gain(log_counts) - deviance / _DEVIANCE_PER_SENSITIVITY

        parameters = parameters._replace(
            profile=search_coordinates(compute_gain, parameters.profile, factors, _MIN_GAIN)
        )
    return parameters


def _fit_tail(samples, scoring, kind, shared_bounds):
    """Return the parameters that calibrate all lengths and kinds of protein and rank well, and the measurement."""
    measurement = samples.measure(scoring)
    labels = measurement.labels

    def compute_loss(tail):
        log_counts = measurement.domains.compute_pair_log_counts(tail)
        return (
            8 * compute_deviance(log_counts, [labels.overall], LEVELS, 0.05)
            + 3 * compute_deviance(log_counts, labels.strata, LEVELS[:7], 0.2)
            + measurement.compute_control_deviance(tail)
            - _DEVIANCE_PER_SENSITIVITY * measurement.compute_ranking_gain(log_counts)
        )

    offset_name = f"{kind}_offset"
    bounds = shared_bounds | {offset_name: (-6, 3)}
    if kind in ("sequence", "profile"):
        bounds[f"{kind}_excess"] = (0, 0.6)
    tail = minimize_parameters(compute_loss, scoring.parameters.forward_tail, bounds)
    tail = tail._replace(**{offset_name: getattr(tail, offset_name) + _SAFETY_NATS})
    measurement.print_summary(tail)
    return scoring.parameters._replace(forward_tail=tail), measurement


def _fit_posterior(start, log_counts, labels, target_count):
    """Minimise the log loss, among the settings that are not overconfident in small superfamilies."""
    is_listed = log_counts <= np.log(10 / target_count)
    log_counts = log_counts[is_listed]
    query_indices = labels.query_indices[is_listed]
    is_true = labels.true_weights[is_listed] > 0
    is_labelled = is_true | labels.is_false[is_listed]
    small_family_weights = (labels.pair_weights * (labels.homolog_counts < _SMALL_FAMILY_SIZE))[is_listed] * is_labelled

    def compute_loss(trial):
        priors = estimate_priors(log_counts, query_indices, target_count, *trial)[query_indices]
        posteriors = posterior(compute_log_likelihood_ratio(log_counts, trial.kappa), priors).clip(1e-9, 1 - 1e-9)
        loss = -np.log(np.where(is_true, posteriors, 1 - posteriors))[is_labelled].mean()
        for level in (0.5, 0.9):
            weights = np.exp(-((2 * (logit(posteriors) - logit(level))) ** 2)) * small_family_weights
            overconfidence = weights @ (posteriors - is_true) / max(weights.sum(), 1e-9)
            loss += 100 * max(overconfidence + _MIN_UNDERCONFIDENCE, 0) ** 2
        return loss

    return minimize_parameters(compute_loss, start, {"kappa": (0.02, 0.6), "unseen_count": (0.1, 10), "growth": (1, 4)})


def fit_sequence_tail(parameters, fraction):
    """Fit the parameters that all kinds of query share, those of a single sequence, and the posterior's."""
    scoring = build_scoring(parameters)
    parameters, measurement = _fit_tail(
        _Samples.collect_sequences(scoring, fraction, 2), scoring, "sequence", _SHARED_BOUNDS
    )
    log_counts = measurement.domains.compute_pair_log_counts(parameters.forward_tail)
    target_count = len(select_domains(fraction))
    return parameters._replace(
        posterior=_fit_posterior(parameters.posterior, log_counts, measurement.labels, target_count)
    )


def fit_profile_tail(parameters, fraction):
    scoring = build_scoring(parameters)
    return _fit_tail(_Samples.collect_profiles(scoring, fraction), scoring, "profile", {})[0]


def fit_mean_explained_nats(parameters, fraction):
    """Find the deduction with which the constant background is calibrated on SCOP40."""
    domains = select_domains(fraction)
    scoring = build_scoring(parameters, mask=False)
    sample = PairSample.collect(scoring, QuerySet(pack_proteins(domains[::8])), pack_proteins(domains))
    measured = sample.measure(scoring)
    log_counts = measured.compute_pair_log_counts(parameters.forward_tail)
    thresholds = find_thresholds(log_counts, ScopLabels(sample, measured).overall, LEVELS[:3])
    nats = parameters.profile.mean_explained_nats + _SAFETY_NATS - (thresholds - np.log(LEVELS[:3])).mean()
    return parameters._replace(profile=parameters.profile._replace(mean_explained_nats=nats))


def fit_hmm_tail(parameters, fraction):
    scoring = build_scoring(parameters)
    return _fit_tail(_Samples.collect_hmms(scoring, fraction), scoring, "hmm", {})[0]


def fit_matrix_tail(parameters, fraction):
    scoring = build_scoring(parameters, context=False, score="sum")
    return _fit_tail(_Samples.collect_sequences(scoring, fraction, 8), scoring, "matrix", {})[0]
