"""Everything that a search decides once, before it reads its targets."""

import math
from dataclasses import dataclass

import numpy as np

from bychance.arrays import Float64Array, Int64Array
from bychance.homology.model.query_set import QuerySet
from bychance.homology.prefilter.exhaustive import ExhaustiveScan
from bychance.homology.prefilter.seeds import SeedSearch
from bychance.homology.statistics.scoring_model import ScoringModel

Prefilter = ExhaustiveScan | SeedSearch


@dataclass(frozen=True)
class HitLimits:
    """Which of the significant HSPs are reported."""

    max_hits: int | None = None
    max_hsps: int | None = None
    min_identity: float = 0.0
    min_coverage: float = 0.0

    @property
    def has_filters(self) -> bool:
        return bool(self.min_identity or self.min_coverage)


@dataclass(frozen=True, eq=False)
class SearchPlan:
    scoring: ScoringModel
    prefilter: Prefilter
    evalue: float
    """The largest E-value that is reported."""
    database_size: int | None = None
    """The number of targets that E-values allow for, if that is not the number in the database."""
    pruning_limits: HitLimits = HitLimits()
    """The limits that will be applied to the ranked hits. The engine drops the targets that cannot survive them."""
    includes_text: bool = True
    """Whether the hits need their CIGAR strings and aligned rows."""
    min_expected_count: float = math.ulp(0)
    """The engine returns the HSPs within this expected count, even if `evalue` is stricter."""
    seed: int = 0

    @classmethod
    def for_exact_search(cls, scoring: ScoringModel, evalue: float, database_size: int | None = None) -> SearchPlan:
        """Return the plan of an exhaustive search that reports every HSP within `evalue`."""
        return cls(scoring, ExhaustiveScan(scoring.calibration.gapped), evalue, database_size)

    def compute_log_limits(self, queries: QuerySet, query_indices: Int64Array, max_expected: float) -> Float64Array:
        """Return the log of the largest expected count that each query's HSPs may have in one target.

        `max_expected` is that count for a whole query, which the fragments of a translated query divide among them.
        """
        trial_counts = (
            np.ones(len(query_indices)) if queries.trial_counts is None else queries.trial_counts[query_indices]
        )
        return np.log(np.maximum(max_expected / trial_counts, self.min_expected_count))
