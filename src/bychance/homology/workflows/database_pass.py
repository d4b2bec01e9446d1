"""One pass of some queries over a database, chunk by chunk."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from bychance.arrays import Int64Array
from bychance.homology.database import Database
from bychance.homology.hit_table import add_titles, build_hsp_table
from bychance.homology.model.arrays import RecordArray
from bychance.homology.model.hit_block import HitBlock
from bychance.homology.model.query_set import QuerySet
from bychance.homology.plan import SearchPlan
from bychance.homology.scheduler import search_chunks
from bychance.homology.workflows.samples import CheckSamples
from bychance.parallel import Workers
from bychance.sequences.sequence_set import SequenceSet


class PassResult(NamedTuple):
    hsps: pl.DataFrame
    """The HSPs within the plan's E-value, for `rank_hits`."""
    pruned_targets: RecordArray
    low_complexity_counts: Int64Array
    """For each query of the search, including those outside the pass's range."""
    target_count: int
    residue_count: int
    test_count: float
    """The number of targets that an E-value allows for."""
    samples: CheckSamples | None
    """Samples of the queries and of the first chunk, if the pass began with the first query and it has any residues."""


@dataclass(frozen=True)
class DatabaseChunk:
    records: SequenceSet
    first_record_index: int
    sequences: SequenceSet
    """What is searched: the records, or the fragments of their translation."""
    max_expected: float


class DatabasePass:
    """Searches `database` with `queries` as they are. A subclass may search other sequences in place of either."""

    def __init__(self, plan: SearchPlan, queries: QuerySet, database: Database, workers: Workers) -> None:
        self.plan = plan
        self.queries = queries
        self.database = database
        self.workers = workers

    def run(self, query_range: slice = slice(None)) -> PassResult:
        tally = _PassTally()
        low_complexity_counts = np.zeros(len(self.queries), np.int64)
        tables = []
        pruned_targets = []
        chunks = self._read_chunks(tally, takes_samples=not query_range.start and len(self.queries.sequences.codes) > 0)
        for chunk, group in search_chunks(self.plan, self.queries, query_range, chunks, self.workers):
            tables.append(self.build_table(group.hits, chunk))
            pruned_targets.append(group.hits.pruned_targets)
            low_complexity_counts[group.query_indices] = group.low_complexity_counts
            del chunk
        test_count = max(
            round(tally.test_count * (self.plan.database_size or tally.record_count) / tally.record_count), 1
        )
        return PassResult(
            pl.concat(tables),
            np.concatenate(pruned_targets),
            low_complexity_counts,
            tally.record_count,
            tally.residue_count,
            test_count,
            tally.samples,
        )

    def _read_chunks(self, tally: _PassTally, takes_samples: bool) -> Iterator[DatabaseChunk]:
        for records in self.database:
            sequences, test_count = self.prepare_targets(records)
            first_record_index = tally.record_count
            tally.record_count += len(records)
            tally.residue_count += len(records.codes)
            tally.test_count += test_count
            if takes_samples and not tally.samples:
                tally.samples = CheckSamples.draw(self.plan, self.queries, sequences)
            # Where the number of tests is unknown until the end, the number so far admits more HSPs, never fewer.
            min_test_count = self.plan.database_size or self.database.size or tally.record_count
            if sequences is not records:
                min_test_count = max(math.floor(tally.test_count * min(min_test_count / tally.record_count, 1)), 1)
            yield DatabaseChunk(
                records, first_record_index, sequences, max(self.plan.evalue / min_test_count, math.ulp(0))
            )
            # These names would keep the chunk in memory while the next is read.
            del records, sequences

    def prepare_targets(self, records: SequenceSet) -> tuple[SequenceSet, float]:
        """Return the sequences to search for a chunk of `records`, and the number of tests that they amount to."""
        return records, len(records)

    def build_table(self, hits: HitBlock, chunk: DatabaseChunk) -> pl.DataFrame:
        """Return the HSPs within `chunk.max_expected`, with titles and database-wide target indices."""
        hsps = build_hsp_table(hits, self.queries, chunk.sequences, self.plan.includes_text)
        hsps = hsps.filter(pl.col("log_expected") <= math.log(chunk.max_expected))
        return add_titles(hsps, self.queries.sequences, chunk.records, chunk.first_record_index)


@dataclass
class _PassTally:
    record_count: int = 0
    residue_count: int = 0
    test_count: float = 0.0
    samples: CheckSamples | None = None
