"""The proteins on which the deep search's null is fitted, and the features of their pairs."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.homology.labels import get_fold, get_superfamily, read_scop40
from bychance.api.search.scoring import resolve_scoring
from bychance.homology.options import SearchOptions
from bychance.homology.prefilter.embedding_windows import (
    compute_log_trials,
    find_best_window_pairs,
    mark_candidate_pairs,
)
from bychance.homology.workflows.deep_pipeline import DeepScorer
from bychance.sequences.alphabet import PROTEIN
from bychance.sequences.sequence_set import SequenceSet
from training.deep_background import build_background
from training.deep_states import load_protein_states
from training.remote_pairs import load_training_set, pack_proteins

_QUERY_BATCH_SIZE = 32
_NEIGHBOURHOOD_FACTOR = 1.5
"""A protein's neighbours are sampled from this many times as many of the most similar proteins."""
_RANDOM_TARGET_COUNT = 10


class ScoredPairs(NamedTuple):
    """Pairs within one set of proteins."""

    records: np.ndarray
    """`WINDOW_PAIR` records, whose indices of proteins and windows refer to that set on both sides."""
    features: np.ndarray
    log_trials: np.ndarray

    @property
    def query_indices(self):
        return self.records["profile_index"]

    @property
    def target_indices(self):
        return self.records["target_index"]

    def take(self, selection):
        return ScoredPairs(*(column[selection] for column in self))

    def select_false_pairs(self, folds):
        return self.take(folds[self.query_indices] != folds[self.target_indices])


class ScopLabels(NamedTuple):
    """An integer for each domain's fold and superfamily."""

    folds: np.ndarray
    superfamilies: np.ndarray


def _select_family_representatives(training_set, max_count):
    """Return the indices of up to `max_count` proteins of `training_set` that have no hit with one another."""
    homologues = defaultdict(set)
    for query_index, target_index in training_set.hits.select("qindex", "sindex").iter_rows():
        homologues[query_index].add(target_index)
        homologues[target_index].add(query_index)
    selected_indices = []
    excluded_indices = set()
    for protein_index in range(len(training_set.proteins)):
        if protein_index not in excluded_indices and len(selected_indices) < max_count:
            selected_indices.append(protein_index)
            excluded_indices |= homologues[protein_index]
    return np.array(selected_indices)


def load_unlabelled_proteins(directory, background_factor, representative_count):
    """Return the background followed by one protein of each of some families, and each one's hidden states."""
    training_set = load_training_set(directory)
    background = build_background(training_set.proteins, background_factor)
    representative_indices = _select_family_representatives(training_set, representative_count)
    representatives = replace(
        training_set.proteins.take(representative_indices), titles=["real"] * len(representative_indices)
    )
    all_states = load_protein_states(background, directory)
    all_states += load_protein_states(training_set.proteins, directory, representative_indices)
    return SequenceSet.concatenate([background, representatives]), all_states


def read_training_domains():
    """Return the SCOP40 domains outside the superfamilies of the benchmark's queries, and their labels."""
    held_out_superfamilies = {get_superfamily(title) for title, _ in read_scop40("scop40_queries.fa.gz")}
    records = [record for record in read_scop40() if get_superfamily(record[0]) not in held_out_superfamilies]
    titles, sequences = zip(*records, strict=True)
    folds = np.unique(list(map(get_fold, titles)), return_inverse=True)[1]
    superfamilies = np.unique(list(map(get_superfamily, titles)), return_inverse=True)[1]
    return pack_proteins(sequences), ScopLabels(folds, superfamilies)


def _score_selected_pairs(embedded, query_indices, mark_selected):
    """Score the `embedded` proteins at `query_indices` against those that `mark_selected(pairs, batch)` returns.

    It receives the window pairs (query, protein) of the queries at the indices `batch`, and returns a mask.
    """
    scoring, _ = resolve_scoring(SearchOptions(), None, PROTEIN)
    proteins = embedded.proteins
    parts = []
    for start in range(0, len(query_indices), _QUERY_BATCH_SIZE):
        batch = query_indices[start : start + _QUERY_BATCH_SIZE]
        queries = embedded.take(batch)
        pairs = find_best_window_pairs(queries.proteins.windows, proteins.windows)
        pairs = pairs[mark_selected(pairs, batch)]
        scorer = DeepScorer(scoring, queries, proteins)
        features = scorer.compute_features(pairs)
        log_trials = compute_log_trials(*scorer.get_pair_lengths(pairs))
        window_shifts = proteins.windows.offsets[batch] - queries.proteins.windows.offsets[:-1]
        pairs["query_window"] += window_shifts[pairs["profile_index"]]
        pairs["profile_index"] = batch[pairs["profile_index"]]
        parts.append((pairs, features, log_trials))
    return ScoredPairs(*map(np.concatenate, zip(*parts, strict=True)))


def score_candidates(embedded, query_indices):
    """Score each of some `embedded` proteins against those that pass the search's prefilter."""
    lengths = embedded.proteins.lengths
    return _score_selected_pairs(
        embedded, query_indices, lambda pairs, batch: mark_candidate_pairs(pairs, lengths[batch], lengths)
    )


def score_all_pairs(embedded, query_indices, target_indices):
    """Score each of some `embedded` proteins against all of those at `target_indices`."""
    return _score_selected_pairs(
        embedded, query_indices, lambda pairs, _: np.isin(pairs["target_index"], target_indices)
    )


def score_neighbours(embedded, neighbour_count, rng):
    """Score each protein against `neighbour_count` of the most similar, of its category, and some at random."""

    def mark_neighbours(pairs, batch):
        is_selected = np.zeros(pairs.shape, np.bool_)
        for row, query_index in enumerate(batch):
            nearest = np.argsort(-pairs["similarity"][row])[: round(_NEIGHBOURHOOD_FACTOR * neighbour_count)]
            is_selected[row, rng.choice(nearest, neighbour_count, replace=False)] = True
            is_selected[row, rng.integers(len(embedded), size=_RANDOM_TARGET_COUNT)] = True
            is_selected[row, query_index] = False
        return is_selected

    return _score_selected_pairs(embedded, np.arange(len(embedded)), mark_neighbours)
