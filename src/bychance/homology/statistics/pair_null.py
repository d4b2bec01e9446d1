"""The best score of two random sequences, as a null for the statistics core."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bychance.arrays import Float64Array
from bychance.errors import require
from bychance.homology.statistics.calibration import Calibration
from bychance.homology.statistics.gapped import QueryNulls, compute_random_log_counts, find_cutoffs
from bychance.inference.extremes import BestScores

_MAX_SCORE = 1e15


@dataclass(frozen=True)
class PairNull(BestScores):
    """The best local alignment score of m random residues with n, on one strand, with the edge correction."""

    calibration: Calibration
    m: int
    n: int

    def __post_init__(self) -> None:
        require(min(self.m, self.n) >= 1, f"the lengths m and n must be 1 or more; got {self.m} and {self.n}")

    def log_expected(self, score: ArrayLike) -> Float64Array:
        scores = np.asarray(score, float)
        require((np.abs(scores) < _MAX_SCORE).all(), f"every score must be a finite number below {_MAX_SCORE:g}")
        integer_scores = np.ceil(scores).astype(np.int64).ravel()
        log_counts = compute_random_log_counts(self.calibration.model, integer_scores.clip(1), self.m, self.n)
        return np.where(integer_scores > 0, log_counts, np.inf).reshape(scores.shape)

    def score_at(self, log_expected: float) -> float:
        queries = QueryNulls.for_random_queries(np.array([self.m]))
        cutoffs = find_cutoffs(self.calibration.model, queries, np.array([[log_expected]], float), np.array([self.n]))
        return int(cutoffs[0, 0])
