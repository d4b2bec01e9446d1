"""Searching again with a profile of the previous hits, as PSI-BLAST and jackhmmer do."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from bychance.arrays import Float64Array, Int64Array
from bychance.homology.database import Database, fetch_targets
from bychance.homology.hit_table import add_titles, build_hsp_table
from bychance.homology.model.hit_block import PAIR_COLUMNS
from bychance.homology.model.query_set import QuerySet
from bychance.homology.plan import HitLimits, SearchPlan
from bychance.homology.profiles.emissions import build_alignment_queries, compute_log_odds
from bychance.homology.scheduler import search_pairs
from bychance.homology.workflows.database_pass import DatabasePass, PassResult
from bychance.homology.workflows.samples import InputSample
from bychance.parallel import Workers
from bychance.sequences.alignment import GAP_CODE, MultipleAlignment, group_near_duplicates, project_onto_query
from bychance.sequences.alphabet import CodeArray

MAX_ALIGNMENT_ROWS = 2000
_MAX_NOVEL_IDENTITY = 0.95
"""A hit that is more identical to the query is no reason for another round."""
_TRIMMING_NATS_PER_COLUMN = 0.1
_NEAR_DUPLICATE_IDENTITY = 0.7
"""Members that are this identical are held out of a profile together."""
_MAX_FOLD_COUNT = 6
_INDEPENDENT_EVALUE_FACTOR = 1e-3
"""A hit that the query alone finds this far below the inclusion threshold keeps those figures if they are better."""
_GIVEN_ROW = -1


class IterativeResult(NamedTuple):
    result: PassResult
    """The first pass's result, with each query's HSPs against its last profile."""
    alignments: list[MultipleAlignment]
    last_decoys: InputSample | None
    """The decoy sample of the last round, if there were several."""


def _trim_rows(rows: CodeArray, log_odds: Float64Array) -> CodeArray:
    """Keep only each row's best segment under `log_odds` (column, code), when every column costs a little more.

    An alignment continues into unrelated flanks while it breaks even, and a profile that learned those would drift.
    """
    columns = np.arange(rows.shape[1])
    is_residue = rows != GAP_CODE
    scores = np.where(is_residue, log_odds[columns, rows * is_residue], 0) - _TRIMMING_NATS_PER_COLUMN
    sums = np.pad(np.cumsum(scores, axis=1), ((0, 0), (1, 0)))
    ends = (sums - np.minimum.accumulate(sums, axis=1)).argmax(axis=1)[:, None]
    starts = np.where(np.arange(sums.shape[1]) <= ends, sums, np.inf).argmin(axis=1)[:, None]
    return np.where((columns >= starts) & (columns < ends), rows, np.uint8(GAP_CODE))


@dataclass(frozen=True)
class _Family:
    """A query's alignment so far."""

    alignment: MultipleAlignment
    target_indices: Int64Array
    """For each row, the target that it came from, or `_GIVEN_ROW`."""

    def add_members(self, hsps: pl.DataFrame, log_odds: Float64Array) -> Self:
        """Return the family with a trimmed row for each of the best `hsps`, up to `MAX_ALIGNMENT_ROWS` in all."""
        hsps = hsps.sort("log_expected_alone", "sindex").head(max(MAX_ALIGNMENT_ROWS - len(self.target_indices), 0))
        rows = project_onto_query(
            hsps["qseq"].to_list(), hsps["sseq"].to_list(), hsps["qstart"].to_numpy() - 1, len(log_odds)
        )
        names = hsps.select(
            pl.format("{}/{}-{}", pl.col("stitle").str.extract(r"^(\S+)"), "sstart", "send")
        ).to_series()
        alignment = replace(
            self.alignment,
            names=[*self.alignment.names, *names],
            rows=np.vstack([self.alignment.rows, _trim_rows(rows, log_odds)]),
        )
        return type(self)(alignment, np.append(self.target_indices, hsps["sindex"]))

    def split_folds(self) -> list[tuple[MultipleAlignment, Int64Array]]:
        """Return, for each fold of the members, the alignment without that fold and the fold's distinct targets."""
        is_member = self.target_indices != _GIVEN_ROW
        rows = self.alignment.rows
        folds = np.full(len(rows), -1)
        groups = group_near_duplicates(rows[is_member], self.target_indices[is_member], _NEAR_DUPLICATE_IDENTITY)
        folds[is_member] = groups % _MAX_FOLD_COUNT
        return [
            (replace(self.alignment, rows=rows[folds != fold]), np.unique(self.target_indices[folds == fold]))
            for fold in range(folds.max() + 1)
        ]


class IterativeSearch:
    """Up to `max_rounds` passes, after each of which the hits with an E-value within `inclusion` join their profile."""

    def __init__(
        self,
        plan: SearchPlan,
        queries: QuerySet,
        database: Database,
        workers: Workers,
        max_rounds: int,
        inclusion: float,
    ) -> None:
        self._plan = replace(plan, evalue=max(plan.evalue, inclusion), pruning_limits=HitLimits(), includes_text=True)
        self._queries = queries
        self._database = database
        self._workers = workers
        self._max_rounds = max_rounds
        self._inclusion = inclusion

    def run(self, alignments: list[MultipleAlignment]) -> IterativeResult:
        """`alignments` are those that the queries were built from, or empty if the queries are sequences."""
        sequences = self._queries.sequences
        alignments = alignments or list(map(MultipleAlignment.from_sequence, sequences.titles, sequences, strict=True))
        families = [_Family(alignment, np.full(len(alignment.rows), _GIVEN_ROW)) for alignment in alignments]
        queries = self._queries
        first = latest = DatabasePass(self._plan, queries, self._database, self._workers).run()
        log_inclusion = math.log(self._inclusion / first.test_count)
        active_indices = np.arange(len(families))
        searched_families: dict[int, _Family] = {}
        members = first.hsps.select(*PAIR_COLUMNS, "round").clear()
        final_tables = []
        for round_number in range(1, self._max_rounds + 1):
            hsps = latest.hsps.with_columns(qindex=active_indices[latest.hsps["qindex"]], round=round_number)
            new_hsps = hsps.filter(pl.col("log_expected") <= log_inclusion).join(
                members, PAIR_COLUMNS, "anti", maintain_order="left"
            )
            members = pl.concat([members, new_hsps.select(*PAIR_COLUMNS, "round").unique(maintain_order=True)])
            continuing_indices = self._extend_families(families, new_hsps, queries, active_indices)
            active_indices = continuing_indices if round_number < self._max_rounds else continuing_indices[:0]
            final_tables.append(hsps.filter(~pl.col("qindex").is_in(active_indices)))
            if not len(active_indices):
                break
            searched_families |= {index: families[index] for index in active_indices.tolist()}
            queries = build_alignment_queries(
                self._plan.scoring, [families[index].alignment for index in active_indices]
            )
            latest = DatabasePass(self._plan, queries, self._database, self._workers).run()

        hsps = self._cross_validate_members(pl.concat(final_tables), searched_families, first.test_count)
        # A profile may score the query's close homologues worse than the query alone did.
        max_log_count = log_inclusion + math.log(_INDEPENDENT_EVALUE_FACTOR)
        hsps = _select_better_pairs(
            first.hsps.filter(pl.col("log_expected").min().over(PAIR_COLUMNS) <= max_log_count), hsps
        )
        hsps = hsps.join(members.rename({"round": "inclusion_round"}), PAIR_COLUMNS, "left", maintain_order="left")
        hsps = hsps.with_columns(round=pl.coalesce("inclusion_round", "round")).drop("inclusion_round")
        last_decoys = latest.samples.decoys if latest is not first and latest.samples else None
        return IterativeResult(first._replace(hsps=hsps), [family.alignment for family in families], last_decoys)

    def _extend_families(
        self, families: list[_Family], new_hsps: pl.DataFrame, queries: QuerySet, query_indices: Int64Array
    ) -> Int64Array:
        """Add `new_hsps` to `families` in place, and return the ascending indices of those that merit another round.

        `queries` are the profiles that found them, for the families at `query_indices`.
        """
        continuing_indices = []
        for (query_index,), hsps in new_hsps.group_by("qindex"):
            family = families[query_index]
            is_novel = (hsps["nident"] < _MAX_NOVEL_IDENTITY * hsps["length"]).any()
            if is_novel and len(family.target_indices) < MAX_ALIGNMENT_ROWS:
                continuing_indices.append(query_index)
            profile = queries.take(np.searchsorted(query_indices, [query_index]))
            families[query_index] = family.add_members(hsps, compute_log_odds(self._plan.scoring, profile)[0])
        return np.array(sorted(continuing_indices), np.int64)

    def _cross_validate_members(
        self, hsps: pl.DataFrame, families: dict[int, _Family], test_count: float
    ) -> pl.DataFrame:
        """Replace each member's HSPs by those against a profile without its fold; its own profile overrates it."""
        folds = [(query_index, *fold) for query_index, family in families.items() for fold in family.split_folds()]
        if not folds:
            return hsps
        fold_queries, fold_alignments, fold_targets = zip(*folds, strict=True)
        fold_indices = np.repeat(np.arange(len(folds)), list(map(len, fold_targets)))
        held_out = pl.DataFrame(
            {"qindex": np.array(fold_queries)[fold_indices], "sindex": np.concatenate(fold_targets)}
        )
        member_indices, local_targets = np.unique(held_out["sindex"].to_numpy(), return_inverse=True)
        members = fetch_targets(self._database, member_indices)
        # A fold that leaves only the query is scored as that sequence was in the first round.
        is_query_only = np.array([len(alignment.rows) == 1 for alignment in fold_alignments])[fold_indices]
        tables = []
        for queries, profile_indices, is_selected, query_indices in (
            (self._queries, held_out["qindex"].to_numpy(), is_query_only, np.arange(len(self._queries))),
            (
                build_alignment_queries(self._plan.scoring, fold_alignments),
                fold_indices,
                ~is_query_only,
                np.array(fold_queries),
            ),
        ):
            pairs = profile_indices[is_selected], local_targets[is_selected]
            hits = search_pairs(self._plan, queries, members, *pairs, self._plan.evalue / test_count, self._workers)
            table = build_hsp_table(hits, queries, members, includes_text=True)
            tables.append(table.with_columns(qindex=query_indices[table["qindex"]]))
        rescored = add_titles(pl.concat(tables), self._queries.sequences, members)
        rescored = rescored.with_columns(sindex=member_indices[rescored["sindex"]])
        return pl.concat([hsps.join(held_out, PAIR_COLUMNS, "anti", maintain_order="left"), rescored])


def _select_better_pairs(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    """Return, for each pair, its HSPs from whichever table gives it the lower expected count."""
    both = pl.concat([first.with_columns(is_first=True), second.with_columns(is_first=False)])
    is_first_better = pl.col("is_first").sort_by("log_expected", maintain_order=True).first().over(PAIR_COLUMNS)
    return both.filter(pl.col("is_first") == is_first_better).drop("is_first")
