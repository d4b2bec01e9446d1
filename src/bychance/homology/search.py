"""A whole search, from queries and a database to ranked hits."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from bychance.arrays import Int64Array
from bychance.homology.database import Database, InMemoryDatabase, fetch_targets
from bychance.homology.model.hit_block import PAIR_COLUMNS
from bychance.homology.model.query_set import QuerySet
from bychance.homology.options import SearchOptions
from bychance.homology.plan import HitLimits, Prefilter, SearchPlan
from bychance.homology.prefilter.exhaustive import ExhaustiveScan
from bychance.homology.prefilter.seeds import SMALL_DATABASE_RESIDUES, SeedSearch
from bychance.homology.ranking import RankingModel, apply_hit_limits, rank_hits
from bychance.homology.scheduler import split_query_ranges
from bychance.homology.statistics.scoring_model import ScoringModel
from bychance.homology.workflows.checks import Recall, check_calibration, measure_recall
from bychance.homology.workflows.database_pass import DatabasePass, PassResult
from bychance.homology.workflows.iterative import IterativeSearch
from bychance.homology.workflows.samples import InputSample
from bychance.inference.calibration import CalibrationCheck
from bychance.parallel import Workers
from bychance.sequences.alignment import MultipleAlignment
lazy from bychance.homology.workflows.translated import create_translated_pass


class SearchPart(NamedTuple):
    """The result for a consecutive range of the queries."""

    query_range: slice
    hits: pl.DataFrame
    low_complexity_counts: Int64Array
    target_count: int
    residue_count: int
    alignments: list[MultipleAlignment]
    measure_recall: Callable[[], Recall] | None


def build_plan(
    options: SearchOptions, scoring: ScoringModel, database: Database, is_translated: bool, includes_text: bool
) -> SearchPlan:
    """Resolve the user's `options` into the engine's plan."""
    calibration = scoring.calibration
    prefilter: Prefilter = ExhaustiveScan(calibration.gapped)
    if options.mode == "fast":
        is_small = bool(database.size) and database.letters < SMALL_DATABASE_RESIDUES and not is_translated
        prefilter = SeedSearch.create(scoring.alphabet, calibration.ungapped, calibration.gapped, is_small)
    # A filter must not promote a second best hit to a reciprocal one, so the engine applies none.
    pruning_limits = HitLimits(max_hits=1) if options.reciprocal else _get_hit_limits(options)
    return SearchPlan(
        scoring, prefilter, options.evalue, options.db_size, pruning_limits, includes_text, seed=options.seed
    )


def _get_hit_limits(options: SearchOptions) -> HitLimits:
    return HitLimits(options.max_hits, options.max_hsps, options.min_identity, options.min_coverage)


def _select_best_hits(hits: pl.DataFrame) -> pl.DataFrame:
    """Return the ranked `hits` of each query's best target, and of every target that ties with it."""
    is_tied = [
        pl.col(name).first().over(PAIR_COLUMNS) == pl.col(name).first().over("qindex")
        for name in ("log10evalue", "score")
    ]
    return hits.filter(*is_tied)


class Search:
    """Runs the workflow that `options` describe. `alignments` are those that the queries were built from, if any."""

    def __init__(
        self,
        queries: QuerySet,
        alignments: list[MultipleAlignment],
        database: Database,
        scoring: ScoringModel,
        options: SearchOptions,
        workers: Workers,
        includes_text: bool = True,
    ) -> None:
        self.queries = queries
        self.database = database
        self.options = options
        self.workers = workers
        self.plan = build_plan(
            options, scoring, database, queries.sequences.alphabet is not database.alphabet, includes_text
        )
        posterior = scoring.parameters.posterior if scoring.uses_forward else None
        self.ranking = RankingModel(options.evalue, options.prior, posterior)
        self._alignments = alignments
        self._decoys: list[InputSample] = []
        self._recall_sample: InputSample | None = None

    def iter_parts(self) -> Iterator[SearchPart]:
        """Yield the ranked hits for consecutive ranges of the queries, as they finish."""
        options = self.options
        database_pass = self.create_pass(self.plan, self.queries, self.database)
        for query_range in self._split_queries():
            if options.iterations > 1 and len(self.queries):
                search = IterativeSearch(
                    self.plan, self.queries, self.database, self.workers, options.iterations, options.inclusion
                )
                result, self._alignments, last_decoys = search.run(self._alignments)
                self._decoys += [last_decoys] if last_decoys else []
            else:
                result = database_pass.run(query_range)
            if result.samples:
                self._decoys.insert(0, result.samples.decoys)
                self._recall_sample = result.samples.recall
            hits = self._rank(result)
            if options.reciprocal:
                hits = self._select_reciprocal_hits(hits)
            recall = None
            if self._recall_sample:
                recall = partial(
                    measure_recall, self.plan, self._recall_sample, round(result.test_count), options.threads
                )
            yield SearchPart(
                query_range,
                apply_hit_limits(hits, _get_hit_limits(options)),
                result.low_complexity_counts[query_range],
                result.target_count,
                result.residue_count,
                self._alignments,
                recall,
            )

    def create_check(self) -> Callable[[], CalibrationCheck]:
        """Return a function that checks the p-values after the search. It keeps only samples of the inputs."""
        return partial(check_calibration, self._decoys, self.plan.scoring, self.options.threads)

    def create_pass(self, plan: SearchPlan, queries: QuerySet, database: Database) -> DatabasePass:
        if queries.sequences.alphabet is database.alphabet:
            return DatabasePass(plan, queries, database, self.workers)
        return create_translated_pass(
            plan, queries, database, self.workers, self.options.genetic_code, self.options.strand
        )

    def _split_queries(self) -> list[slice]:
        """Queries are finished a range at a time, unless each range would mean reading the database again."""
        is_single_pass = self.options.iterations == 1 and not self.options.reciprocal
        if self.database.is_one_chunk and is_single_pass and len(self.queries):
            return split_query_ranges(self.queries.sequences.lengths, self.workers)
        return [slice(0, len(self.queries))]

    def _rank(self, result: PassResult) -> pl.DataFrame:
        return rank_hits(result.hsps, result.pruned_targets, result.test_count, self.ranking)

    def _select_reciprocal_hits(self, hits: pl.DataFrame) -> pl.DataFrame:
        """Keep each query's best targets where the query is among that target's best hits in the reverse search."""
        hits = _select_best_hits(hits)
        if not len(hits):
            return hits
        target_indices = np.unique(hits["sindex"])
        query_indices = np.flatnonzero(self.queries.sequences.lengths)
        queries = QuerySet(fetch_targets(self.database, target_indices))
        database = InMemoryDatabase(self.queries.sequences.take(query_indices))
        is_translated = queries.sequences.alphabet is not database.alphabet
        plan = replace(build_plan(self.options, self.plan.scoring, database, is_translated, False), database_size=None)
        reverse_hits = _select_best_hits(self._rank(self.create_pass(plan, queries, database).run()))
        reverse_pairs = pl.DataFrame(
            {"qindex": query_indices[reverse_hits["sindex"]], "sindex": target_indices[reverse_hits["qindex"]]}
        )
        return hits.join(reverse_pairs, PAIR_COLUMNS, "semi", maintain_order="left")
