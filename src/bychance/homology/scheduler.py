"""Dividing the search of a database into tasks."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import NamedTuple, Protocol

import numpy as np

from bychance.arrays import Int64Array, split_by_cost
from bychance.homology.engine import consolidate_candidates
from bychance.homology.model.arrays import mark_group_starts
from bychance.homology.model.candidate_block import CandidateBlock, concatenate_candidates
from bychance.homology.model.hit_block import HitBlock
from bychance.homology.model.query_set import QuerySet
from bychance.homology.model.target_block import TargetBlock
from bychance.homology.plan import SearchPlan
from bychance.homology.prefilter.exhaustive import ALIGNED_CELL_COST, Shard
from bychance.homology.tasks import RESIDUES_PER_BLOCK, SearchJob, count_low_complexity
from bychance.parallel import Workers, open_thread_pool, prefetch_tasks
from bychance.progress import Stage, iter_results_with_progress, track_stage
from bychance.sequences.sequence_set import SequenceSet
from bychance.simd import VECTOR_BYTES

_MIN_QUERIES_PER_GROUP = 512
_QUERIES_PER_WORKER = 8
_TYPICAL_QUERY_LENGTH = 512
_MAX_CONCURRENT_GROUPS = 4
# Costs are in units of the time to scan one cell.
_CELLS_PER_TASK = 1e10
_SUBMISSION_COST = 1e7
"""A task must last until every other worker has been given one."""
_PROFILE_COST_PER_RESIDUE = 200_000
_CELLS_PER_SECOND_AND_LANE = 6e8


class TargetChunk(Protocol):
    @property
    def sequences(self) -> SequenceSet: ...

    @property
    def max_expected(self) -> float:
        """The largest expected count that a query's HSPs may have in one of these targets."""


class GroupResult(NamedTuple):
    """The result for one group of queries and one chunk of targets."""

    hits: HitBlock
    query_indices: Int64Array
    low_complexity_counts: Int64Array


def estimate_scan_seconds(cell_count: float) -> float:
    """Return the approximate time of an exact search on one core."""
    return cell_count / (_CELLS_PER_SECOND_AND_LANE * VECTOR_BYTES)


def _count_residues_per_group(workers: Workers) -> int:
    return _TYPICAL_QUERY_LENGTH * max(_MIN_QUERIES_PER_GROUP, _QUERIES_PER_WORKER * workers.worker_count)


def split_query_ranges(lengths: Int64Array, workers: Workers) -> list[slice]:
    """Return consecutive ranges of queries that are each long enough to keep the workers busy."""
    residue_count = _count_residues_per_group(workers) * min(workers.worker_count, _MAX_CONCURRENT_GROUPS)
    return [
        slice(int(run[0]), int(run[-1]) + 1) for run in split_by_cost(np.arange(len(lengths)), lengths, residue_count)
    ]


def search_pairs(
    plan: SearchPlan,
    queries: QuerySet,
    targets: SequenceSet,
    query_indices: Int64Array,
    target_indices: Int64Array,
    max_expected: float,
    workers: Workers,
) -> HitBlock:
    """Return the hits of the given distinct pairs of a protein query and a target, without a prefilter."""
    if not len(query_indices):
        return HitBlock.concatenate([])
    job = workers.broadcast_value(SearchJob(plan, queries.drop_titles()))
    block = workers.broadcast_value(TargetBlock(targets.drop_titles()))
    order = np.argsort(query_indices, kind="stable")
    lengths = queries.sequences.lengths[query_indices[order]]
    new_residues = lengths * mark_group_starts(query_indices[order])
    cell_counts = lengths * targets.lengths[target_indices[order]]
    costs = new_residues / RESIDUES_PER_BLOCK + cell_counts * ALIGNED_CELL_COST / _CELLS_PER_TASK
    tasks = [
        workers.submit(SearchJob.search_pairs, job, block, max_expected, query_indices[part], target_indices[part])
        for part in split_by_cost(order, costs, workers.task_scale)
    ]
    return HitBlock.concatenate([task.result() for task in tasks])


def search_chunks[Chunk: TargetChunk](
    plan: SearchPlan, queries: QuerySet, query_range: slice, chunks: Iterable[Chunk], workers: Workers
) -> Iterator[tuple[Chunk, GroupResult]]:
    """Yield the results of the queries in `query_range`, for each chunk in turn and each group of queries."""
    scheduler = _Scheduler(SearchJob(plan, queries.drop_titles()), workers)
    concurrency = min(workers.worker_count, _MAX_CONCURRENT_GROUPS)
    # A group waits between its steps. Other groups, and reading the next chunk, keep the workers busy meanwhile.
    with open_thread_pool(concurrency) as drivers, track_stage("Searching", 0) as progress:
        for chunk, task in prefetch_tasks(
            scheduler.submit_groups(query_range, chunks, drivers, progress), concurrency - 1
        ):
            yield chunk, task.result()
            del chunk, task


class _Scheduler:
    def __init__(self, job: SearchJob, workers: Workers) -> None:
        self._job = job
        self._shared_job = workers.broadcast_value(job)
        self._workers = workers
        self._lengths = job.queries.sequences.lengths

    def submit_groups[Chunk: TargetChunk](
        self, query_range: slice, chunks: Iterable[Chunk], drivers: Workers, progress: Stage
    ) -> Iterator[tuple[Chunk, Future[GroupResult]]]:
        """Start a driver thread for each chunk and group of queries, as the iterator is advanced."""
        lengths = self._lengths
        query_indices = np.arange(len(lengths))[query_range]
        # With the longest first, queries of similar span share a lane layout, and short tasks come last.
        order = query_indices[np.argsort(-lengths[query_indices], kind="stable")]
        order = order[lengths[order] > 0]
        costs = np.maximum(lengths[order], _TYPICAL_QUERY_LENGTH)
        groups = list(split_by_cost(order, costs, _count_residues_per_group(self._workers))) or [order]
        min_batch_count = math.ceil(self._workers.worker_count / max(len(lengths), 1))
        target_count = 0
        for chunk in chunks:
            target_count += len(chunk.sequences)
            progress.label = f"Targets 1 to {target_count:,}"
            progress.total_count += float(lengths.sum()) * len(chunk.sequences)
            progress.completed_count += float(lengths[: query_range.start or 0].sum()) * len(chunk.sequences)
            targets = TargetBlock.get_or_create(chunk.sequences, min_batch_count)
            shared_targets = self._workers.broadcast_value(targets)
            for group in groups:
                yield (
                    chunk,
                    drivers.submit(self._search_group, group, targets, shared_targets, chunk.max_expected, progress),
                )
            # These names would keep the chunk in memory while the next is read.
            del chunk, targets, shared_targets

    def _search_group(
        self, group: Int64Array, targets: TargetBlock, shared_targets: TargetBlock, max_expected: float, progress: Stage
    ) -> GroupResult:
        """Search the queries at the indices `group`: several short ones to a task, several tasks to a long one."""
        plan = self._job.plan
        workers = self._workers
        common = (self._shared_job, shared_targets, max_expected)
        cost_per_residue = len(targets.sequences.codes) * plan.prefilter.cell_cost + _PROFILE_COST_PER_RESIDUE
        costs = self._lengths[group] * float(cost_per_residue * len(plan.scoring.minus_flags))
        min_task_cost = _SUBMISSION_COST * workers.task_scale * max(workers.worker_count, 10)
        task_cost = min(
            _CELLS_PER_TASK * workers.task_scale, max(costs.sum() / workers.worker_count / 4, min_task_cost)
        )
        is_long = costs > task_cost

        scans = {}
        for query_index, cost in zip(group[is_long].tolist(), costs[is_long], strict=True):
            shard_count = math.ceil(cost / task_cost)
            shards = [Shard(shard_index, shard_count) for shard_index in range(shard_count)]
            scans[query_index] = [workers.submit(SearchJob.scan_shard, *common, query_index, shard) for shard in shards]
        batches = list(split_by_cost(np.flatnonzero(~is_long), costs[~is_long], task_cost))
        batch_tasks = [workers.submit(SearchJob.search_queries, *common, group[batch]) for batch in batches]

        low_complexity_counts = np.zeros(len(group), np.int64)
        alignment_tasks: list[Future[HitBlock]] = []
        for member, (query_index, scan_tasks) in zip(np.flatnonzero(is_long), scans.items(), strict=True):
            parts = []
            for task in scan_tasks:
                parts.append(task.result())
                progress.completed_count += len(targets) * self._lengths[query_index] / len(scan_tasks)
            profiles, limits, _ = self._job.prepare_long_query(targets, max_expected, query_index)
            low_complexity_counts[member] = count_low_complexity(plan, profiles)[0]
            candidates = consolidate_candidates(plan.scoring, concatenate_candidates(*parts), limits, targets)
            widths = candidates["end"] - candidates["start"] + limits.merge_distances[candidates["profile_index"]]
            alignment_costs = widths * self._lengths[query_index] * ALIGNED_CELL_COST
            for part in split_by_cost(np.arange(len(candidates)), alignment_costs, task_cost):
                alignment_tasks.append(
                    workers.submit(SearchJob.evaluate_part, *common, query_index, CandidateBlock(candidates[part]))
                )

        blocks = []
        for batch, batch_task in zip(batches, batch_tasks, strict=True):
            hits, low_complexity_counts[batch] = batch_task.result()
            blocks.append(hits)
            progress.completed_count += len(targets) * float(self._lengths[group[batch]].sum())
        blocks += iter_results_with_progress("Aligning", alignment_tasks)
        return GroupResult(HitBlock.concatenate(blocks), group, low_complexity_counts)
