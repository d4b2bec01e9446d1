"""Fit the deep search's residue weights and null model.

    python -m training.deep_null DIRECTORY

DIRECTORY is that of `training.deep_projection`. The data are unlabelled proteins, and SCOP40 without the superfamilies
of the benchmark's queries. SCOP's labels identify false pairs. Its true pairs set only the posterior's parameters.
"""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from sklearn.linear_model import Ridge

from bychance.homology.model.parameters import load_parameters
from bychance.homology.prefilter.embedding_windows import compute_log_trials
from bychance.homology.profiles.embedder import WEIGHT_NETWORK_FILE, build_embedded_queries, load_tensors
from bychance.homology.profiles.embeddings import PROJECTION_FILE
from bychance.homology.statistics.embedded_null import (
    EMBEDDED_NULL_FILE,
    EmbeddedNull,
    compute_scaled_evidence,
    predict_log_scales,
)
from bychance.inference.bayes import compute_log_likelihood_ratio, estimate_priors, posterior
from training.deep_background import mark_random_sequences
from training.deep_common import create_parser, optimize_network, prepare_output_path
from training.deep_pairs import (
    load_unlabelled_proteins,
    read_training_domains,
    score_all_pairs,
    score_candidates,
    score_neighbours,
)
from training.deep_residue_weights import score_against_bank, train_weight_network
from training.deep_states import load_protein_states
from training.fitting import minimize_parameters

_FEATURE_WEIGHTS = np.array([1, 0.5, -0.16, 0.8])
"""Chosen on the same superfamilies. More weight on similarity or sequence evidence only lengthens the tail."""
_HOMOLOGY_EVIDENCE = 6.5
"""One false pair in ten thousand reaches this."""
_MIN_FAMILY_PAIRS = 3

_RIDGE_PENALTY = 3
_SCALE_RANKS = slice(2, 10)
"""A query's scale is the mean evidence of its false hits at these ranks."""
_MIN_SCALE = 1.5

_CATEGORY_COUNT = 12
_HIDDEN_SIZE = 64
_BATCH_SIZE = 256
_INPUT_NOISE = 0.04
_THRESHOLD_TAIL_FRACTION = 0.015
"""The fraction of false pairs of domains whose evidence exceeds the threshold that the discounts aim at."""
_EXCESS_TOLERANCE = 0.003
"""This is lower than that fraction, since the network does less well on new proteins."""
_MAX_EXCESS = 1.5
_PROTECTED_WINDOW_PENALTY = 5

_BULK_FRACTIONS = np.array([0.999, 0.99, 0.9, 0.7, 0.5, 0.3, 0.1, 0.03, 0.01])
_FIRST_TAIL_FRACTION = 0.001
_TAIL_KNOT_COUNT = 6

_MAX_LISTED_EVALUE = 10
_SMALL_SUPERFAMILY_SIZE = 10
_SMALL_SUPERFAMILY_WEIGHT = 4
_POSTERIOR_BOUNDS = {"kappa": (0.02, 0.6), "unseen_count": (0.1, 10), "growth": (1, 4)}


def find_family_members(proteins, pairs):
    """Return which `proteins` have several clear remote homologues among the others, and the windows in which they do.

    A large superfamily also has many weak matches, so it would be mistaken for a category of unrelated proteins.
    """
    is_random = mark_random_sequences(proteins)
    is_homologous = pairs.features @ _FEATURE_WEIGHTS > _HOMOLOGY_EVIDENCE
    homologous = pairs.take(is_homologous & ~is_random[pairs.query_indices] & ~is_random[pairs.target_indices])
    pair_counts = np.bincount(np.append(homologous.query_indices, homologous.target_indices), minlength=len(proteins))
    is_member = pair_counts >= _MIN_FAMILY_PAIRS
    return is_member, homologous.records["query_window"][is_member[homologous.query_indices]]


def fit_weight_network(proteins, all_states, projection, options):
    """Train the residue weight network twice. The first reveals the large families, which the second's bank omits."""

    def train_with_bank(bank_indices):
        scores = score_against_bank(proteins, all_states, projection, bank_indices)
        return train_weight_network(all_states, scores, options.weight_steps)

    first_network = train_with_bank(np.arange(min(options.first_bank, len(proteins))))
    embedded = build_embedded_queries(proteins, all_states, projection, first_network)
    neighbours = score_neighbours(embedded, options.neighbours, np.random.default_rng(0))
    is_member, _ = find_family_members(proteins, neighbours)
    return train_with_bank(np.flatnonzero(~is_member))


def fit_scale_coefficients(domains, folds, candidates):
    """Regress the log of the evidence of each query's best false hits on the mean of its windows."""
    false_pairs = candidates.select_false_pairs(folds)
    evidence = false_pairs.features @ _FEATURE_WEIGHTS - false_pairs.log_trials
    query_indices = np.unique(candidates.query_indices)
    scales = np.empty(len(query_indices))
    for k, query_index in enumerate(query_indices):
        padded_evidence = np.append(evidence[false_pairs.query_indices == query_index], np.ones(_SCALE_RANKS.stop))
        scales[k] = np.sort(padded_evidence)[::-1][_SCALE_RANKS].mean()
    log_scales = np.log(scales.clip(_MIN_SCALE))
    mean_windows = domains.windows.compute_protein_means()[query_indices]
    regression = Ridge(_RIDGE_PENALTY).fit(mean_windows, log_scales - log_scales.mean())
    return np.append(regression.coef_, regression.intercept_)


def scale_pair_evidence(scale_coefficients, proteins, pairs):
    """Return the evidence of `pairs` of `proteins`, before the discount for shared categories."""
    log_scales = predict_log_scales(scale_coefficients, proteins)
    query_log_scales = log_scales[pairs.records["query_window"]]
    target_log_scales = log_scales[pairs.records["target_window"]]
    return compute_scaled_evidence(pairs.features, _FEATURE_WEIGHTS, query_log_scales, target_log_scales)


def train_category_network(proteins, pairs, excess_evidence, protected_vectors, step_count):
    """Return the two layers of the network whose discounts remove the `excess_evidence` of unrelated `pairs`.

    A pair with a large excess may be homologous, so its loss is capped unless one of its `proteins` is random.
    Loadings of the `protected_vectors` are penalised, or else a large fold would be mistaken for a category.
    """
    vectors = torch.from_numpy(proteins.windows.vectors)
    protected_vectors = torch.from_numpy(protected_vectors)
    pair_windows = torch.from_numpy(np.array([pairs.records["query_window"], pairs.records["target_window"]]))
    excess_evidence = torch.from_numpy(excess_evidence).float()
    excessive_pairs = torch.nonzero(excess_evidence > 0)[:, 0]
    is_random = mark_random_sequences(proteins.sequences)
    has_random_protein = is_random[pairs.query_indices] | is_random[pairs.target_indices]
    max_losses = torch.from_numpy(np.where(has_random_protein, np.inf, _MAX_EXCESS)).float()
    torch.manual_seed(0)
    hidden_layer = torch.nn.Linear(vectors.shape[1], _HIDDEN_SIZE)
    output_layer = torch.nn.Linear(_HIDDEN_SIZE, _CATEGORY_COUNT)
    torch.nn.init.constant_(output_layer.bias, -2)
    network = torch.nn.Sequential(hidden_layer, torch.nn.ReLU(), output_layer, torch.nn.Softplus())

    def draw_rows(tensor):
        return torch.randint(len(tensor), (_BATCH_SIZE,))

    def predict_discounts(pair_indices):
        inputs = vectors[pair_windows[:, pair_indices]]
        return network(inputs + _INPUT_NOISE * torch.randn_like(inputs)).prod(0).sum(1)

    def compute_batch_loss():
        excessive_batch = excessive_pairs[draw_rows(excessive_pairs)]
        typical_batch = draw_rows(excess_evidence)
        protected_loadings = network(protected_vectors[draw_rows(protected_vectors)])
        # A discount that all pairs receive only shifts the threshold, so it must not lower the loss.
        shared_discount = 2 * protected_loadings.mean(0).square().sum()
        residuals = excess_evidence[excessive_batch] - predict_discounts(excessive_batch) + shared_discount
        capped_residuals = residuals.relu().minimum(max_losses[excessive_batch])
        mean_excess = capped_residuals.mean() * len(excessive_pairs) / len(excess_evidence)
        protected_penalty = _PROTECTED_WINDOW_PENALTY * protected_loadings.square().sum(1).mean()
        return mean_excess / _EXCESS_TOLERANCE + predict_discounts(typical_batch).mean() + protected_penalty

    optimize_network(network, compute_batch_loss, step_count, learning_rate=0.02)
    return [torch.vstack([layer.weight.T, layer.bias]).detach().numpy() for layer in (hidden_layer, output_layer)]


def fit_category_network(scale_coefficients, unlabelled, neighbours, domains, false_bulk, step_count):
    """Fit the discounts that bring `neighbours` of one category below the threshold for false pairs of domains."""
    bulk_evidence = scale_pair_evidence(scale_coefficients, domains, false_bulk)
    threshold = np.quantile(bulk_evidence, 1 - _THRESHOLD_TAIL_FRACTION)
    is_member, family_windows = find_family_members(unlabelled.sequences, neighbours)
    unrelated = neighbours.take(~is_member[neighbours.query_indices] & ~is_member[neighbours.target_indices])
    excess_evidence = scale_pair_evidence(scale_coefficients, unlabelled, unrelated) - threshold
    protected_vectors = np.concatenate([domains.windows.vectors, unlabelled.windows.vectors[family_windows]])
    return train_category_network(unlabelled, unrelated, excess_evidence, protected_vectors, step_count)


def compute_pair_evidence(null, proteins, pairs):
    window_terms = null.predict_window_terms(proteins)
    return null.compute_evidence(pairs.features, pairs.records, window_terms, window_terms)


def count_false_trials(lengths, folds, query_indices):
    """Return the number of trials in all pairs of the queries with the domains of other folds."""
    return sum(
        np.exp(compute_log_trials(lengths[index], lengths[folds != folds[index]])).sum() for index in query_indices
    )


def fit_tail(bulk_evidence, candidate_evidence, trial_count, min_pair_count):
    """Return the knots of the tail and their log counts, from the evidence of false pairs.

    The bulk is an unfiltered sample. The candidates are the pairs that pass the prefilter among `trial_count` trials.
    """
    bulk_evidence = np.sort(bulk_evidence)[::-1]
    candidate_evidence = np.sort(candidate_evidence)[::-1]
    ranks = np.geomspace(_FIRST_TAIL_FRACTION * trial_count, min_pair_count, _TAIL_KNOT_COUNT).astype(int)
    if (np.diff(ranks) >= 0).any() or ranks[0] >= len(candidate_evidence):
        raise ValueError(
            f"{len(candidate_evidence):,} false candidates in {trial_count:,.0f} trials are too few for a tail that "
            f"ends at {min_pair_count} pairs; raise --queries or lower --tail-pairs"
        )
    knots = np.append(bulk_evidence[(_BULK_FRACTIONS * len(bulk_evidence)).astype(int)], candidate_evidence[ranks])
    log_counts = np.log(np.append(-np.log1p(-_BULK_FRACTIONS), ranks / trial_count))
    # The last segment is exponential, with the mean excess of the pairs that lie in it.
    mean_excess = (candidate_evidence[: ranks[-1]] - knots[-1]).mean()
    return np.append(knots, knots[-1] + mean_excess), np.append(log_counts, log_counts[-1] - 1)


def fit_posterior(log_expected, pairs, labels):
    """Minimise the log loss, with extra weight for small superfamilies, or else it would be overconfident for them.

    As in a search, a query's hit on itself counts towards its prior. It does not count in the loss.
    """
    folds, superfamilies = labels
    is_listed = log_expected <= np.log(_MAX_LISTED_EVALUE / len(folds))
    log_expected = log_expected[is_listed]
    query_indices = pairs.query_indices[is_listed]
    target_indices = pairs.target_indices[is_listed]
    is_true = superfamilies[query_indices] == superfamilies[target_indices]
    is_labelled = (is_true & (query_indices != target_indices)) | (folds[query_indices] != folds[target_indices])
    is_small = np.bincount(superfamilies)[superfamilies[query_indices]] <= _SMALL_SUPERFAMILY_SIZE
    weights = is_labelled * np.where(is_small, _SMALL_SUPERFAMILY_WEIGHT, 1)

    def compute_loss(parameters):
        priors = estimate_priors(log_expected, query_indices, len(folds), *parameters)
        probabilities = posterior(compute_log_likelihood_ratio(log_expected, parameters.kappa), priors[query_indices])
        likelihoods = np.where(is_true, probabilities, 1 - probabilities)
        return -np.average(np.log(likelihoods.clip(1e-9)), weights=weights)

    return np.array(minimize_parameters(compute_loss, load_parameters().posterior, _POSTERIOR_BOUNDS))


def fit_null(unlabelled_queries, domain_queries, labels, options):
    """Return the `EmbeddedNull` for the embedded unlabelled proteins and SCOP domains."""
    rng = np.random.default_rng(0)
    domains = domain_queries.proteins
    order = rng.permutation(len(domains))
    candidates = score_candidates(domain_queries, order[: options.queries])
    bulk = score_all_pairs(domain_queries, order[: options.bulk], order[-options.bulk :])
    false_bulk = bulk.select_false_pairs(labels.folds)
    neighbours = score_neighbours(unlabelled_queries, options.neighbours, rng)

    scale_coefficients = fit_scale_coefficients(domains, labels.folds, candidates)
    layers = fit_category_network(
        scale_coefficients, unlabelled_queries.proteins, neighbours, domains, false_bulk, options.category_steps
    )
    null = EmbeddedNull(_FEATURE_WEIGHTS, scale_coefficients, *layers, None, None, None)
    tail_evidence, tail_log_counts = fit_tail(
        compute_pair_evidence(null, domains, false_bulk),
        compute_pair_evidence(null, domains, candidates.select_false_pairs(labels.folds)),
        count_false_trials(domains.lengths, labels.folds, np.unique(candidates.query_indices)),
        options.tail_pairs,
    )
    null = null._replace(tail_evidence=tail_evidence, tail_log_counts=tail_log_counts)
    log_expected = null.compute_log_expected(compute_pair_evidence(null, domains, candidates), candidates.log_trials)
    return null._replace(posterior_parameters=fit_posterior(log_expected, candidates, labels))


def parse_options(arguments):
    parser = create_parser(__doc__)
    parser.add_argument("--projection", type=Path, default=PROJECTION_FILE, help="by default, the package's")
    parser.add_argument(
        "--background-factor", type=float, default=1.0, help="multiplies the 2,320 background sequences"
    )
    parser.add_argument("--representatives", type=int, default=1500, help="training proteins added to the background")
    parser.add_argument("--first-bank", type=int, default=2700, help="proteins in the residue weights' first bank")
    parser.add_argument("--neighbours", type=int, default=100, help="similar targets of each unlabelled protein")
    parser.add_argument("--queries", type=int, default=3000, help="domains that are searched against all domains")
    parser.add_argument("--bulk", type=int, default=250, help="domains on each side of the unfiltered sample")
    parser.add_argument("--tail-pairs", type=int, default=150, help="false pairs in the tail's exponential segment")
    parser.add_argument("--weight-steps", type=int, default=6000, help="optimiser steps for the residue weights")
    parser.add_argument("--category-steps", type=int, default=4000, help="optimiser steps for the categories")
    return parser.parse_args(arguments)


def main(arguments=None):
    options = parse_options(arguments)
    projection = load_tensors(options.projection)
    proteins, states = load_unlabelled_proteins(options.directory, options.background_factor, options.representatives)
    weight_network = fit_weight_network(proteins, states, projection, options)
    unlabelled_queries = build_embedded_queries(proteins, states, projection, weight_network)
    domains, labels = read_training_domains()
    domain_states = load_protein_states(domains, options.directory)
    domain_queries = build_embedded_queries(domains, domain_states, projection, weight_network)
    null = fit_null(unlabelled_queries, domain_queries, labels, options)

    # The null is valid only for these weights, so neither file is written until both are fitted.
    stored_network = {name: tensor.half() for name, tensor in weight_network.items()}
    save_file(stored_network, prepare_output_path(options.output_directory, WEIGHT_NETWORK_FILE))
    np.savez_compressed(prepare_output_path(options.output_directory, EMBEDDED_NULL_FILE), **null._asdict())
    for name in ("tail_evidence", "tail_log_counts", "posterior_parameters"):
        print(f"{name}: {getattr(null, name).round(3).tolist()}")


if __name__ == "__main__":
    main()
