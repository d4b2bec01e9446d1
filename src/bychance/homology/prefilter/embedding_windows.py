"""The prefilter of `--mode deep`. It compares windows, so that one similar domain in a long protein is enough."""

import numpy as np

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.homology.model.arrays import Float32Array, RecordArray, define_record
from bychance.homology.model.embedded_block import Windows
from bychance.kernel import noalloc_kernel

WINDOW_PAIR = define_record(
    profile_index=np.int64,
    target_index=np.int64,
    query_window=np.int64,
    target_window=np.int64,
    similarity=np.float64,
)
"""The most similar windows of a query and a target, with the cosine of their vectors."""

DOMAIN_LENGTH = 300
"""A protein up to this length counts as one domain. A longer one counts as several trials of this length."""
_SIMILARITIES_PER_BATCH = 1 << 24
_MIN_SIMILARITY = 0.2
_SIMILARITY_PER_LOG_TRIAL = 0.04


@noalloc_kernel
def _update_best_pairs(
    similarities: Float32Array,
    first_window: int,
    window_profiles: Int64Array,
    target_offsets: Int64Array,
    pairs: RecordArray,
) -> None:
    """Improve `pairs` (query, target) with the `similarities` of the query windows from `first_window` on."""
    for row in range(len(similarities)):
        query_window = first_window + row
        for target_index in range(len(target_offsets) - 1):
            pair = pairs[window_profiles[query_window], target_index]
            for target_window in range(target_offsets[target_index], target_offsets[target_index + 1]):
                if similarities[row, target_window] > pair["similarity"]:
                    pair["similarity"] = similarities[row, target_window]
                    pair["query_window"] = query_window
                    pair["target_window"] = target_window


def find_best_window_pairs(queries: Windows, targets: Windows) -> RecordArray:
    """Return the `WINDOW_PAIR` of every query and target, with shape (query, target)."""
    profile_indices = np.arange(len(queries.offsets) - 1)
    target_indices = np.arange(len(targets.offsets) - 1)
    pairs = np.zeros((len(profile_indices), len(target_indices)), WINDOW_PAIR)
    pairs["profile_index"] = profile_indices[:, None]
    pairs["target_index"] = target_indices
    pairs["similarity"] = -np.inf
    window_profiles = np.repeat(profile_indices, np.diff(queries.offsets))
    batch_size = max(_SIMILARITIES_PER_BATCH // len(targets.vectors), 1)
    for first_window in range(0, len(queries.vectors), batch_size):
        similarities = queries.vectors[first_window : first_window + batch_size] @ targets.vectors.T
        _update_best_pairs(similarities, first_window, window_profiles, targets.offsets, pairs)
    return pairs


def compute_log_trials(query_lengths: Int64Array, target_lengths: Int64Array) -> Float64Array:
    """Return the log of the number of pairs of domains that each pair of proteins counts as."""
    return np.log(np.maximum(query_lengths / DOMAIN_LENGTH, 1) * np.maximum(target_lengths / DOMAIN_LENGTH, 1))


def mark_candidate_pairs(pairs: RecordArray, query_lengths: Int64Array, target_lengths: Int64Array) -> BoolArray:
    """Return which `pairs` (query, target) are similar enough to align. The threshold rises with their trial count."""
    log_trials = compute_log_trials(query_lengths[:, None], target_lengths)
    return pairs["similarity"] >= _MIN_SIMILARITY + _SIMILARITY_PER_LOG_TRIAL * log_trials
