"""The checks of a search: the calibration of its p-values on reversed targets, and the recall of its seeds."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from bychance.arrays import Int64Array
from bychance.homology.database import InMemoryDatabase
from bychance.homology.model.hit_block import PAIR_COLUMNS
from bychance.homology.plan import SearchPlan
from bychance.homology.statistics.scoring_model import ScoringModel
from bychance.homology.workflows.database_pass import DatabasePass
from bychance.homology.workflows.samples import InputSample
from bychance.inference.calibration import MAX_CHECKED_LEVEL, CalibrationCheck
from bychance.inference.logspace import compute_log_poisson_tail
from bychance.parallel import open_thread_pool

_EXPECTED_DECOY_HITS = 400
_RECALL_EVALUE = 1e-3


def _search_sample(plan: SearchPlan, sample: InputSample, thread_count: int | None) -> pl.DataFrame:
    """Return the `qindex`, `sindex` and lowest `log_expected` of each pair of `sample` that `plan` reports."""
    query_sequences = sample.queries.sequences
    queries = replace(
        sample.queries, sequences=query_sequences.with_codes(query_sequences.codes, query_sequences.lengths)
    )
    database = InMemoryDatabase(sample.targets.with_codes(sample.targets.codes, sample.targets.lengths))
    with open_thread_pool(thread_count) as workers:
        hsps = DatabasePass(replace(plan, includes_text=False), queries, database, workers).run().hsps
    return hsps.group_by(PAIR_COLUMNS).agg(pl.col("log_expected").min())


def check_calibration(
    samples: Sequence[InputSample], scoring: ScoringModel, thread_count: int | None
) -> CalibrationCheck:
    """Search the decoy `samples`: that of the first round, and that of the last if there were several."""
    test_count = sum(len(sample.queries) * len(sample.targets) for sample in samples)
    level = min(MAX_CHECKED_LEVEL, _EXPECTED_DECOY_HITS / max(test_count, 1))
    log_counts = [np.empty(0)]
    for sample in samples:
        plan = SearchPlan.for_exact_search(scoring, -math.log1p(-level) * len(sample.targets))
        log_counts.append(_search_sample(plan, sample, thread_count)["log_expected"].to_numpy())
    pvalues = np.exp(compute_log_poisson_tail(np.concatenate(log_counts)))
    searched = "queries and their last profiles" if len(samples) > 1 else "queries"
    return CalibrationCheck.from_pvalues(pvalues, test_count, f"{searched} against reversed targets", level)


class Recall(NamedTuple):
    """How many of the exact search's hits the fast search finds, for a sample of the queries."""

    queries: int
    exact_hits: int
    found: int
    low: float
    high: float
    """The 95% interval of the recall. It allows for hits being clustered by query."""
    is_translated: bool = False
    """If so, `queries` counts fragments of their reading frames."""

    @property
    def share(self) -> float:
        return self.found / self.exact_hits if self.exact_hits else math.nan

    def __str__(self) -> str:
        unit = "pieces of the translated queries" if self.is_translated else "of the queries"
        sample = f"A sample of {self.queries:,} {unit} was also searched exactly"
        if not self.exact_hits:
            return f"{sample}, and had no hit at E ≤ {_RECALL_EVALUE:g} that the fast search could have missed."
        return (
            f"{sample}. Of its {self.exact_hits:,} hits at E ≤ {_RECALL_EVALUE:g}, the fast search finds "
            f"{self.found:,}: {self.share:.0%}, with a 95% interval from {self.low:.0%} to {self.high:.0%}."
        )

    @classmethod
    def from_counts(cls, exact_counts: Int64Array, found_counts: Int64Array) -> Self:
        """Summarise each query's hit counts by Wilson's interval, at the sample size that their variance implies."""
        total = int(exact_counts.sum())
        if not total:
            return cls(len(exact_counts), 0, 0, 0.0, 1.0)
        cluster_count = np.count_nonzero(exact_counts)
        recall = found_counts.sum() / total
        effective_size = total**2 / float(exact_counts @ exact_counts)
        squared_error = ((found_counts - recall * exact_counts) ** 2).sum() / total**2
        if cluster_count > 1 and squared_error:
            variance = squared_error * cluster_count / (cluster_count - 1)
            effective_size = min(recall * (1 - recall) / variance, (effective_size + total) / 2)
        # This approximates Student's quantile.
        z = 1.96 + 2.4 / cluster_count
        shrinkage = 1 + z**2 / effective_size
        centre = (recall + z**2 / 2 / effective_size) / shrinkage
        half_width = z * math.sqrt(recall * (1 - recall) / effective_size + z**2 / 4 / effective_size**2) / shrinkage
        low = max(float(centre - half_width), 0.0)
        high = min(float(centre + half_width), 1.0)
        return cls(len(exact_counts), total, int(found_counts.sum()), low, high)


def measure_recall(plan: SearchPlan, sample: InputSample, test_count: int, thread_count: int | None) -> Recall:
    """Search `sample` with the plan's prefilter and exhaustively, as part of a database of `test_count` tests."""
    exact_plan = SearchPlan.for_exact_search(plan.scoring, _RECALL_EVALUE, test_count)
    exact_pairs = _search_sample(exact_plan, sample, thread_count)
    found_pairs = _search_sample(replace(exact_plan, prefilter=plan.prefilter), sample, thread_count)
    counts = [np.bincount(pairs["qindex"], minlength=len(sample.queries)) for pairs in (exact_pairs, found_pairs)]
    return Recall.from_counts(*counts)._replace(is_translated=sample.queries.trial_counts is not None)
