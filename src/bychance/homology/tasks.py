"""The tasks that workers run: the engine, or a part of it, for some queries and one block of targets."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from bychance.arrays import Float64Array, Int64Array, split_by_cost
from bychance.homology.engine import compute_limits, consolidate_candidates, evaluate_candidates, run_search
from bychance.homology.model.arrays import build_records
from bychance.homology.model.candidate_block import CANDIDATE, UNKNOWN_SCORE, CandidateBlock, SearchLimits
from bychance.homology.model.hit_block import HitBlock
from bychance.homology.model.profile_block import ProfileBlock
from bychance.homology.model.query_set import QuerySet
from bychance.homology.model.target_block import TargetBlock
from bychance.homology.plan import SearchPlan
from bychance.homology.prefilter.exhaustive import Shard
from bychance.homology.prefilter.seeds import SeedSearch
from bychance.homology.profiles.build import build_matrix_profiles, build_profiles
from bychance.parallel import LruCache

RESIDUES_PER_BLOCK = 10_000
"""The size of a block of queries, whose profiles then stay in the processor's cache from stage to stage."""


class PreparedQuery(NamedTuple):
    profiles: ProfileBlock
    limits: SearchLimits
    log_limits: Float64Array


@dataclass(frozen=True, eq=False)
class SearchJob:
    """What every task of a search needs besides its targets.

    `max_expected` is always the largest expected count that a query's HSPs may have in one target.
    """

    plan: SearchPlan
    queries: QuerySet
    _long_queries: LruCache[ProfileBlock] = field(default_factory=lambda: LruCache(16), init=False)

    def search_queries(
        self, targets: TargetBlock, max_expected: float, query_indices: Int64Array
    ) -> tuple[HitBlock, Int64Array]:
        """Return the hits of some non-empty queries, and each one's number of low-complexity positions."""
        blocks = []
        low_complexity_counts = np.zeros(len(query_indices), np.int64)
        lengths = self.queries.sequences.lengths[query_indices]
        for members in split_by_cost(np.arange(len(query_indices)), lengths, RESIDUES_PER_BLOCK):
            members = self._screen_fragments(targets, query_indices, members)
            if len(members):
                profiles = build_profiles(self.plan.scoring, self.queries, query_indices[members])
                log_limits = self.plan.compute_log_limits(self.queries, profiles.query_indices, max_expected)
                blocks.append(run_search(self.plan, profiles, targets, log_limits))
                low_complexity_counts[members] = count_low_complexity(self.plan, profiles)
        return HitBlock.concatenate(blocks), low_complexity_counts

    def _screen_fragments(self, targets: TargetBlock, query_indices: Int64Array, members: Int64Array) -> Int64Array:
        """Drop from `members` the translated fragments without a seed under the plain matrix; few are genes."""
        prefilter = self.plan.prefilter
        if self.queries.trial_counts is None or not isinstance(prefilter, SeedSearch):
            return members
        fragments = self.queries.take(query_indices[members]).sequences
        is_masked = np.zeros(len(fragments.codes), np.bool_)
        profiles = build_matrix_profiles(self.plan.scoring, fragments, query_indices[members], is_masked)
        return members[prefilter.mark_possible_genes(profiles, targets)]

    def search_pairs(
        self, targets: TargetBlock, max_expected: float, query_indices: Int64Array, target_indices: Int64Array
    ) -> HitBlock:
        """Return the hits of the given distinct pairs of a protein query and a target, without a prefilter."""
        distinct_queries, profile_indices = np.unique(query_indices, return_inverse=True)
        profiles = build_profiles(self.plan.scoring, self.queries, distinct_queries)
        prepared = self._add_limits(profiles, targets, max_expected)
        candidates = build_records(
            CANDIDATE,
            len(target_indices),
            profile_index=profile_indices,
            target_index=target_indices,
            end=targets.sequences.lengths[target_indices],
            score=UNKNOWN_SCORE,
        )
        candidates = consolidate_candidates(self.plan.scoring, CandidateBlock(candidates), prepared.limits, targets)
        return evaluate_candidates(
            self.plan, profiles, targets.sequences, candidates, prepared.limits, prepared.log_limits
        )

    def prepare_long_query(self, targets: TargetBlock, max_expected: float, query_index: int) -> PreparedQuery:
        """Prepare a query that is divided among several tasks. Each process builds its profile once."""
        build = partial(build_profiles, self.plan.scoring, self.queries, np.array([query_index]))
        return self._add_limits(self._long_queries.get_or_create(query_index, build), targets, max_expected)

    def _add_limits(self, profiles: ProfileBlock, targets: TargetBlock, max_expected: float) -> PreparedQuery:
        log_limits = self.plan.compute_log_limits(self.queries, profiles.query_indices, max_expected)
        return PreparedQuery(profiles, compute_limits(self.plan.scoring, profiles, targets, log_limits), log_limits)

    def scan_shard(self, targets: TargetBlock, max_expected: float, query_index: int, shard: Shard) -> CandidateBlock:
        prepared = self.prepare_long_query(targets, max_expected, query_index)
        return self.plan.prefilter.find_candidates(prepared.profiles, targets, prepared.limits, shard)

    def evaluate_part(
        self, targets: TargetBlock, max_expected: float, query_index: int, candidates: CandidateBlock
    ) -> HitBlock:
        """Return the hits among some of a long query's consolidated candidates."""
        profiles, limits, log_limits = self.prepare_long_query(targets, max_expected, query_index)
        return evaluate_candidates(self.plan, profiles, targets.sequences, candidates, limits, log_limits)


def count_low_complexity(plan: SearchPlan, profiles: ProfileBlock) -> Int64Array:
    """Return each query's number of low-complexity positions, which its strands share."""
    return profiles.count_positions(profiles.is_low_complexity)[:: len(plan.scoring.minus_flags)]
