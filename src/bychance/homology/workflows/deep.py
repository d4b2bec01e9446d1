"""The deep search: the exact search's confident hits, and those that a language model's embeddings add."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from bychance.arrays import BoolArray, Int64Array, split_by_cost
from bychance.homology.database import Database
from bychance.homology.hit_table import add_titles, build_hsp_table
from bychance.homology.model.embedded_block import EmbeddedProteins, EmbeddedQueries, Embeddings
from bychance.homology.model.hit_block import PAIR_COLUMNS, HitBlock
from bychance.homology.model.parameters import PosteriorParameters
from bychance.homology.model.query_set import QuerySet
from bychance.homology.options import SearchOptions
from bychance.homology.plan import HitLimits, SearchPlan
from bychance.homology.search import Search
from bychance.homology.statistics.embedded_null import EmbeddedNull, load_embedded_null
from bychance.homology.statistics.scoring_model import ScoringModel
from bychance.homology.workflows.database_pass import DatabasePass, PassResult
from bychance.homology.workflows.deep_pipeline import DeepJob
from bychance.inference.calibration import CalibrationCheck
from bychance.inference.logspace import compute_log_poisson_tail
from bychance.parallel import Workers, prefetch_tasks
from bychance.progress import iter_results_with_progress, track_stage
from bychance.sequences.sequence_set import SequenceSet

_CONFIDENT_EVALUE = 0.01
"""Up to this E-value, a hit of the exact search is kept as it is."""
_QUERY_RESIDUES_PER_TASK = 4000
_MAX_CHECKED_QUERIES = 40
_MAX_CHECKED_PAIRS = 6000
_MIN_CHECKED_LEVEL = 0.01
_NULL_DESCRIPTION = "random pairs that the exact search does not relate"


class EmbeddingSource(Protocol):
    def create_query_task(self) -> Callable[[SequenceSet], EmbeddedQueries]:
        """Return a function that embeds queries, and that can be sent to a worker."""

    def iter_chunks(self) -> Iterator[tuple[SequenceSet, Embeddings]]:
        """Yield the database's chunks with their embeddings."""


class _QueryGroup(NamedTuple):
    """The queries of one task, with their ascending indices in the search."""

    queries: EmbeddedQueries
    query_indices: Int64Array


class DeepCheckSample(NamedTuple):
    """Random queries and targets for the calibration check."""

    job: DeepJob
    query_blocks: list[EmbeddedQueries]
    is_related: BoolArray
    """Shape (query, target): whether the exact search has a hit."""


def check_deep_calibration(sample: DeepCheckSample | None) -> CalibrationCheck:
    """Check the p-values of real pairs, since the language model distinguishes reversed decoys from proteins.

    A few of those pairs are remote homologues. They would dominate the smallest p-values, so these are not checked.
    """
    if sample is None:
        return CalibrationCheck.from_pvalues([], 0, _NULL_DESCRIPTION)
    log_expected = np.concatenate([sample.job.score_all_pairs(queries) for queries in sample.query_blocks])
    pvalues = np.exp(compute_log_poisson_tail(log_expected[~sample.is_related])).clip(_MIN_CHECKED_LEVEL)
    return CalibrationCheck.from_pvalues(pvalues, len(pvalues), _NULL_DESCRIPTION, min_level=_MIN_CHECKED_LEVEL)


def _draw_check_sample(job: DeepJob, groups: list[_QueryGroup], exact_hsps: pl.DataFrame) -> DeepCheckSample:
    """Sample the queries of `groups`, and the targets of the `job` for the database's first chunk."""
    rng = np.random.default_rng(job.plan.seed)
    all_query_indices = np.concatenate([group.query_indices for group in groups])
    query_indices = np.sort(rng.permutation(all_query_indices)[:_MAX_CHECKED_QUERIES])
    target_indices = np.sort(rng.permutation(len(job.targets))[: _MAX_CHECKED_PAIRS // len(query_indices)])
    query_blocks = []
    for group in groups:
        members = np.flatnonzero(np.isin(group.query_indices, query_indices))
        if len(members):
            query_blocks.append(group.queries.take(members))
    related = exact_hsps.filter(pl.col("qindex").is_in(query_indices), pl.col("sindex").is_in(target_indices))
    is_related = np.zeros((len(query_indices), len(target_indices)), np.bool_)
    related_rows = np.searchsorted(query_indices, related["qindex"])
    related_columns = np.searchsorted(target_indices, related["sindex"])
    is_related[related_rows, related_columns] = True
    return DeepCheckSample(replace(job, targets=job.targets.take(target_indices)), query_blocks, is_related)


def _merge_hsps(confident_hsps: pl.DataFrame, deep_hsps: pl.DataFrame, test_count: float) -> pl.DataFrame:
    """Combine the two tables. A confident pair keeps its HSPs, and its best takes the lower of the expected counts."""
    # The exact search's false positives add to the model's, and the model's expected count allows for them.
    model_log_counts = deep_hsps["log_expected"].to_numpy()
    exact_log_counts = np.minimum(model_log_counts, math.log(_CONFIDENT_EVALUE / test_count))
    log_counts = pl.Series(np.logaddexp(model_log_counts, exact_log_counts))
    deep_hsps = deep_hsps.with_columns(log_expected=log_counts, log_expected_alone=log_counts)

    deep_log_counts = deep_hsps.select(*PAIR_COLUMNS, deep_log_expected="log_expected")
    first_hsp_log_count = pl.when(pl.struct(PAIR_COLUMNS).is_first_distinct()).then("deep_log_expected")
    confident_hsps = (
        confident_hsps.join(deep_log_counts, PAIR_COLUMNS, "left", maintain_order="left")
        .with_columns(log_expected=pl.min_horizontal("log_expected", first_hsp_log_count))
        .drop("deep_log_expected")
    )
    added_hsps = deep_hsps.join(confident_hsps, PAIR_COLUMNS, "anti", maintain_order="left")
    return pl.concat([confident_hsps, added_hsps])


class DeepPass(DatabasePass):
    """Runs the exact pass for its confident hits, and adds the hits of the embeddings from `source`."""

    def __init__(
        self,
        plan: SearchPlan,
        queries: QuerySet,
        database: Database,
        workers: Workers,
        source: EmbeddingSource,
        null: EmbeddedNull,
    ) -> None:
        # A confident pair keeps its HSPs wherever the embeddings rank it, so the exact pass prunes nothing.
        super().__init__(
            replace(plan, evalue=_CONFIDENT_EVALUE, pruning_limits=HitLimits()), queries, database, workers
        )
        self._evalue = plan.evalue
        self._source = source
        self._null = null
        self.check_sample: DeepCheckSample | None = None
        """Drawn by the first `run` that has a non-empty query."""

    def run(self, query_range: slice = slice(None)) -> PassResult:
        exact = super().run(query_range)._replace(samples=None)
        groups = self._embed_queries(query_range)
        if not groups:
            return exact
        deep_hsps = self._search_embeddings(groups, exact)
        confident_hsps = exact.hsps.filter(pl.col("log_expected") <= math.log(_CONFIDENT_EVALUE / exact.test_count))
        return exact._replace(hsps=_merge_hsps(confident_hsps, deep_hsps, exact.test_count))

    def _embed_queries(self, query_range: slice) -> list[_QueryGroup]:
        """Embed the non-empty queries in `query_range`, in consecutive groups."""
        sequences = self.queries.sequences.drop_titles()
        query_indices = np.arange(len(sequences))[query_range]
        query_indices = query_indices[sequences.lengths[query_indices] > 0]
        batches = list(split_by_cost(query_indices, sequences.lengths[query_indices], _QUERY_RESIDUES_PER_TASK))
        embed_queries = self._source.create_query_task()
        tasks = [self.workers.submit(embed_queries, sequences.take(batch)) for batch in batches]
        results = iter_results_with_progress("Embedding the queries", tasks)
        return [_QueryGroup(queries, batch) for queries, batch in zip(results, batches, strict=True)]

    def _search_embeddings(self, groups: list[_QueryGroup], exact: PassResult) -> pl.DataFrame:
        """Return the HSPs that the embeddings give within the search's E-value, chunk by chunk."""
        workers = self.workers
        max_expected = max(self._evalue / exact.test_count, math.ulp(0))
        shared_groups = [(workers.broadcast_value(group.queries), group.query_indices) for group in groups]
        tables = []
        first_target_index = 0
        with track_stage("Searching embeddings", exact.residue_count * len(groups)) as progress:
            for records, embeddings in self._source.iter_chunks():
                job = DeepJob(self.plan, self._null, EmbeddedProteins(records.drop_titles(), embeddings))
                shared_job = workers.broadcast_value(job)
                tasks = (
                    workers.submit(DeepJob.search_queries, shared_job, queries, query_indices, max_expected)
                    for queries, query_indices in shared_groups
                )
                blocks = []
                for task in prefetch_tasks(tasks, 2 * workers.worker_count):
                    blocks.append(task.result())
                    progress.completed_count += len(records.codes)
                hsps = build_hsp_table(HitBlock.concatenate(blocks), self.queries, records, self.plan.includes_text)
                tables.append(add_titles(hsps, self.queries.sequences, records, first_target_index))
                if self.check_sample is None:
                    self.check_sample = _draw_check_sample(job, groups, exact.hsps)
                first_target_index += len(records)
        return pl.concat(tables)


class DeepSearch(Search):
    """A search of proteins whose pass is a `DeepPass`. `source` has the embeddings of `database`."""

    def __init__(
        self,
        queries: QuerySet,
        database: Database,
        source: EmbeddingSource,
        scoring: ScoringModel,
        options: SearchOptions,
        workers: Workers,
    ) -> None:
        super().__init__(queries, [], database, scoring, options, workers)
        self._source = source
        self._null = load_embedded_null()
        self._deep_pass: DeepPass | None = None
        self.ranking = replace(self.ranking, posterior=PosteriorParameters(*self._null.posterior_parameters.tolist()))

    def create_pass(self, plan: SearchPlan, queries: QuerySet, database: Database) -> DatabasePass:
        self._deep_pass = DeepPass(plan, queries, database, self.workers, self._source, self._null)
        return self._deep_pass

    def create_check(self) -> Callable[[], CalibrationCheck]:
        return partial(check_deep_calibration, self._deep_pass.check_sample if self._deep_pass else None)
