"""The pairs on which the Forward score's null is fitted. None involves a superfamily of the benchmark's queries.

- SCOP40 domains of the other superfamilies against each other: true pairs, and false ones from different folds.
- The same domains with a signal peptide, membrane helices, a coiled coil or a biased segment in front.
- Real proteins against reversed ones, from parts of the UniProt sample that no benchmark of false hits uses.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from benchmarks.common import read_search_records
from benchmarks.homology.labels import PROTEIN_CATEGORIES, classify_protein, get_fold, get_superfamily, read_scop40
from benchmarks.homology.shared_segments import collect_segments, select_carriers
from bychance.api.search.scoring import load_requested_matrix, resolve_scoring
from bychance.arrays import split_by_cost
from bychance.homology.engine import compute_limits, consolidate_candidates, find_candidate_hsps
from bychance.homology.model.arrays import mark_group_starts
from bychance.homology.model.query_set import QuerySet
from bychance.homology.model.target_block import TargetBlock
from bychance.homology.options import SearchOptions
from bychance.homology.prefilter.exhaustive import ExhaustiveScan
from bychance.homology.profiles.build import build_profiles
from bychance.homology.significance import compute_reverse_scores, mark_borderline, measure_hsps
from bychance.homology.statistics.evalues import HspFeatures, compute_evalues
from bychance.homology.statistics.scoring_model import MIN_FORWARD_LENGTH
from bychance.homology.tasks import RESIDUES_PER_BLOCK
from bychance.sequences.alphabet import PROTEIN
from bychance.sequences.sequence_set import SequenceSet, get_sequence_name
from training.redundancy import select_distinct

MAX_COLLECTED_COUNT = 1e-3
"""Pairs are collected up to this expected count."""
_MIN_KEPT_PAIRS = 5000


def build_scoring(parameters, **options):
    """Return the protein scoring model of the search `options`, with other `parameters` than the stored ones."""
    search_options = SearchOptions(**options)
    return replace(
        resolve_scoring(search_options, load_requested_matrix(search_options), PROTEIN)[0], parameters=parameters
    )


def pack_proteins(records):
    return SequenceSet.pack(PROTEIN, [title for title, _ in records], [residues.encode() for _, residues in records])


@cache
def split_scop40():
    """Return the SCOP40 records outside the benchmark's superfamilies, and those inside."""
    held_out = {get_superfamily(title) for title, _ in read_scop40("scop40_queries.fa.gz")}
    domains = [record for record in read_scop40() if len(record[1]) >= MIN_FORWARD_LENGTH]
    return [
        [record for record in domains if (get_superfamily(record[0]) in held_out) == flag] for flag in (False, True)
    ]


def select_domains(fraction):
    """Return about that `fraction` of the training domains, in whole superfamilies."""
    domains = split_scop40()[0]
    superfamilies = set(sorted({get_superfamily(title) for title, _ in domains})[:: round(1 / fraction)])
    return [record for record in domains if get_superfamily(record[0]) in superfamilies]


@cache
def compute_class_weights():
    """Return the weight of each SCOP class that restores SCOP40's mix; the held-out domains are mostly α/β."""
    training, held_out = split_scop40()
    all_counts = Counter(get_fold(title)[0] for title, _ in training + held_out)
    kept_counts = Counter(get_fold(title)[0] for title, _ in training)
    return {
        name: all_counts[name] / all_counts.total() / (count / kept_counts.total())
        for name, count in kept_counts.items()
    }


@cache
def select_real_proteins(fraction):
    """Return queries with equal numbers of each category that is prone to false hits, and unrelated targets."""
    sample = [residues for _, residues in read_search_records("uniprot_sample.faa.gz")]
    pool = select_distinct([residues for start in (1, 3, 4) for residues in sample[start::5]])
    pool = pool[: round(fraction * len(pool))]
    labelled = [(" ".join(classify_protein(residues)) or "ordinary", residues) for residues in pool]
    queries = {}
    for category in (*PROTEIN_CATEGORIES, "ordinary"):
        members = [record for record in labelled if category in record[0]]
        queries |= dict.fromkeys(members[: math.ceil(100 * fraction)])
    targets = select_distinct(sample[2::5])
    return list(queries), [
        (str(index), residues) for index, residues in enumerate(targets[: round(fraction * len(targets))])
    ]


class FalsePairGroup(NamedTuple):
    """A set of unrelated pairs among which the p-values must be calibrated."""

    name: str
    pair_indices: np.ndarray
    """The pairs of the set that were collected."""
    weights: np.ndarray
    total_weight: float
    """Of all pairs of the set."""


@dataclass
class PairSample:
    """The HSPs of `queries` against `targets`. Their alignments stay fixed while the scores' parameters change."""

    queries: QuerySet
    targets: SequenceSet
    blocks: list
    """The query indices and the HSPs of each block of queries."""

    @classmethod
    def collect(cls, scoring, queries, targets):
        block = TargetBlock(targets)
        scan = ExhaustiveScan(scoring.calibration.gapped)
        blocks = []
        for query_indices in split_by_cost(np.arange(len(queries)), queries.sequences.lengths, RESIDUES_PER_BLOCK):
            profiles = build_profiles(scoring, queries, query_indices)
            limits = compute_limits(scoring, profiles, block, np.full(len(profiles), math.log(MAX_COLLECTED_COUNT)))
            candidates = consolidate_candidates(scoring, scan.find_candidates(profiles, block, limits), limits, block)
            hsps = find_candidate_hsps(scoring, profiles, targets, candidates, limits)
            if len(hsps.records):
                blocks.append((query_indices, hsps))
        return cls(queries, targets, blocks)

    def select_best_pairs(self, scoring):
        """Drop the pairs that are far too weak to matter, which makes the fit several times as fast."""
        log_counts = self.measure(scoring).compute_pair_log_counts(scoring.parameters.forward_tail)
        kept_count = max(round(5 * MAX_COLLECTED_COUNT * len(self.queries) * len(self.targets)), _MIN_KEPT_PAIRS)
        is_kept = log_counts.argsort().argsort() < kept_count
        blocks = []
        for query_indices, hsps in self.blocks:
            pair_indices = hsps.mark_pair_starts().cumsum() - 1
            blocks.append((query_indices, hsps.take(is_kept[pair_indices])))
            is_kept = is_kept[pair_indices[-1] + 1 :]
        return replace(self, blocks=[block for block in blocks if len(block[1].records)])

    def list_pairs(self):
        """Return the query index and the target index of each collected pair."""
        first_hsps = [(query_indices, hsps.records[hsps.mark_pair_starts()]) for query_indices, hsps in self.blocks]
        return (
            np.concatenate([query_indices[records["profile_index"]] for query_indices, records in first_hsps]),
            np.concatenate([records["target_index"] for _, records in first_hsps]),
        )

    def measure(self, scoring):
        """Return the features of all HSPs under `scoring`, and the pairs that they index."""
        parts = []
        pair_count = 0
        for query_indices, hsps in self.blocks:
            profiles = build_profiles(scoring, self.queries, query_indices)
            features, significance = measure_hsps(scoring, profiles, self.targets, hsps)
            is_borderline = mark_borderline(features, significance.log_expected_alone)
            if profiles.is_sequence and scoring.uses_context and is_borderline.any():
                reverse_scores = compute_reverse_scores(
                    scoring, profiles.sequences, self.targets, hsps.take(is_borderline)
                )
                features.reverse_forward[is_borderline] = reverse_scores
            parts.append(features._replace(pair_indices=features.pair_indices + pair_count))
            pair_count += features.pair_indices[-1] + 1
        return MeasuredSample(HspFeatures(*map(np.concatenate, zip(*parts, strict=True))), *self.list_pairs())


class MeasuredSample(NamedTuple):
    features: HspFeatures
    query_indices: np.ndarray
    target_indices: np.ndarray

    def compute_pair_log_counts(self, parameters):
        log_counts = compute_evalues(self.features, parameters)[0]
        return np.minimum.reduceat(log_counts, np.flatnonzero(mark_group_starts(self.features.pair_indices)))


class ScopLabels:
    """SCOP's labels for the collected pairs of `sample`. `excluded` has each query's target names that do not count."""

    def __init__(self, sample, measured, excluded=None):
        sides = (sample.queries.sequences, sample.targets)
        queries = measured.query_indices
        targets = measured.target_indices
        names, families, folds = (
            [np.array(list(map(get_label, side.titles))) for side in sides]
            for get_label in (get_sequence_name, get_superfamily, get_fold)
        )
        family_sizes = Counter(families[1].tolist())
        homolog_counts = np.array([family_sizes[family] - 1 for family in families[0]]).clip(0)
        is_counted = names[0][queries] != names[1][targets]
        if excluded:
            is_counted &= [name not in excluded[query] for query, name in zip(queries, names[1][targets], strict=True)]
        is_true = (families[0][queries] == families[1][targets]) & is_counted
        self.query_indices = queries
        self.homolog_counts = homolog_counts[queries]
        self.true_weights = is_true / self.homolog_counts.clip(1) / max(np.count_nonzero(homolog_counts), 1)
        self.is_false = (folds[0][queries] != folds[1][targets]) & is_counted
        class_weights = [np.array([compute_class_weights()[fold[0]] for fold in side]) for side in folds]
        self.pair_weights = class_weights[0][queries] * class_weights[1][targets]

        def build_group(name, is_query, is_target):
            fold_weights = Counter()
            for fold, weight in zip(folds[1][is_target].tolist(), class_weights[1][is_target], strict=True):
                fold_weights[fold] += weight
            other_weights = fold_weights.total() - np.array(
                [fold_weights[fold] for fold in folds[0][is_query].tolist()]
            )
            indices = np.flatnonzero(self.is_false & is_query[queries] & is_target[targets])
            return FalsePairGroup(name, indices, self.pair_weights[indices], class_weights[0][is_query] @ other_weights)

        tertiles = [np.digitize(side.lengths, np.quantile(side.lengths, [1 / 3, 2 / 3])) for side in sides]
        self.overall = build_group("SCOP40", tertiles[0] >= 0, tertiles[1] >= 0)
        self.strata = [
            build_group(f"lengths {a} {b}", tertiles[0] == a, tertiles[1] == b) for a in range(3) for b in range(3)
        ]


def group_by_query_title(sample, measured, names):
    """Return a group of all pairs for each of `names`, with the queries whose titles contain it."""
    groups = []
    for name in names:
        is_member = np.array([name in title for title in sample.queries.sequences.titles])
        indices = np.flatnonzero(is_member[measured.query_indices])
        groups.append(FalsePairGroup(name, indices, np.ones(len(indices)), is_member.sum() * len(sample.targets)))
    return [group for group in groups if group.total_weight]


def group_distinct_pairs(name, sample, measured):
    """Return the group of all pairs of different proteins, for a sample whose queries are its targets."""
    indices = np.flatnonzero(measured.query_indices != measured.target_indices)
    return FalsePairGroup(name, indices, np.ones(len(indices)), len(sample.targets) * (len(sample.targets) - 1))


@cache
def build_segment_proteins(count):
    """Return, for each kind of segment, `count` training domains of different folds with one in front."""
    carriers = select_carriers(split_scop40()[0])
    return {
        kind: pack_proteins([(kind, segment + carrier) for segment, carrier in zip(segments, carriers, strict=False)])
        for kind, segments in collect_segments(0, count).items()
    }
