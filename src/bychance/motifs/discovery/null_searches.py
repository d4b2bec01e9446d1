"""P-values for a set too small to split: each motif is compared with the best motif of a search in each null set."""

import math
from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np

from bychance.arrays import Float64Array
from bychance.progress import track_stage

MAX_NULL_SEARCHES = 99
_FIRST_BATCH_SIZE = 12
_BATCH_SIZE = 4
_FUTILITY_EXCEEDANCE_COUNT = 5
_FUTILITY_EXCEEDANCE_FRACTION = 0.15
_DECISIVE_MARGIN = 12.0
"""In standard deviations of the null maxima. A Gumbel distribution has 1e-7 of its mass beyond this."""


def compute_search_log_pvalues(
    evidence: Float64Array,
    run_null_search: Callable[[np.random.Generator], float],
    rng: np.random.Generator,
    executor: Executor,
) -> Float64Array:
    """Return a Monte Carlo log p-value for each motif's `evidence`, from up to `MAX_NULL_SEARCHES` null searches.

    `run_null_search` returns the maximum evidence in one null set. The searches stop early once every motif either is
    clearly not significant or exceeds all null maxima by `_DECISIVE_MARGIN`, which gives it the minimum p-value.
    """
    search_rngs = rng.spawn(MAX_NULL_SEARCHES)
    null_maxima: list[float] = []
    with track_stage("Searching controls", MAX_NULL_SEARCHES, lambda: len(null_maxima)):
        while True:
            batch_start = len(null_maxima)
            batch_size = _BATCH_SIZE if null_maxima else _FIRST_BATCH_SIZE
            null_maxima.extend(executor.map(run_null_search, search_rngs[batch_start : batch_start + batch_size]))
            search_count = len(null_maxima)

            # A search that finds no motif returns minus infinity, which counts as zero evidence here.
            clipped_maxima = np.maximum(null_maxima, 0)
            is_decisive = evidence > clipped_maxima.max() + _DECISIVE_MARGIN * max(clipped_maxima.std(ddof=1), 1)
            exceedance_counts = (np.array(null_maxima) >= evidence[:, None]).sum(axis=1)
            futility_limit = min(_FUTILITY_EXCEEDANCE_COUNT, _FUTILITY_EXCEEDANCE_FRACTION * search_count)
            is_futile = exceedance_counts >= futility_limit
            if search_count == MAX_NULL_SEARCHES or (is_decisive | is_futile).all():
                log_pvalues = np.log((1 + exceedance_counts) / (1 + search_count))
                return np.where(is_decisive, -math.log(1 + MAX_NULL_SEARCHES), log_pvalues)
