"""Detecting calls that are not independent events: doublet substitutions, and recurrences of a hotspot."""

import numpy as np
import polars as pl
from scipy.special import gammainc

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.kernel import kernel
from bychance.selection.calls.cds_mapping import CALL_BATCH_SIZE
from bychance.selection.reference.coding_sites import CodingSites
from bychance.selection.reference.substitution_classes import (
    ALTERNATIVE_BASE_COUNT,
    EFFECT_COUNT,
    FULL_CLASS_COUNT,
    get_categories,
)

DOUBLET = "part of a doublet"
HOTSPOT = "hotspot, pooled from another patient"
_CONTROL_DISTANCE_COUNT = 20
"""Pairs of calls 2 to 21 bases apart estimate how many adjacent pairs a sample would have by chance."""
_MAX_CHANCE_ADJACENCY_RATIO = 3
_POSITION_BITS = 40
_CHROMOSOME_BITS = 32
_MIN_HOTSPOT_ENRICHMENT = 5


def _get_categorical_codes(column: str) -> pl.Expr:
    """Return the integer codes of a categorical `column`, with 0 for null."""
    return pl.col(column).to_physical().fill_null(0).cast(pl.Int64)


def mark_doublets(calls: pl.DataFrame) -> pl.DataFrame:
    """Add the column `adjacent`, and set `fault` to `DOUBLET` for adjacent substitutions that are one event.

    A usable call is adjacent if its sample has another at the next or previous position. Such calls stay usable in a
    sample whose mutation density explains them, as estimated from its pairs of calls a few bases further apart.
    """
    is_usable = calls.select(pl.col("fault").is_null() & pl.col("pos").is_not_null()).to_series()
    usable_calls = calls.lazy().filter(is_usable)
    # A group is one chromosome of one sample. A position key has the group index in its high bits.
    group_key = _get_categorical_codes("sample") * (1 << _CHROMOSOME_BITS) + _get_categorical_codes("chrom")
    group_keys = usable_calls.select(group_key.unique().sort()).collect(engine="streaming").to_series()
    group_index = group_key.replace_strict(group_keys, range(len(group_keys)), return_dtype=pl.Int64)
    position_key = group_index * (1 << _POSITION_BITS) + pl.col("pos")
    call_keys = usable_calls.select(position_key).collect(engine="streaming").to_series()
    distinct_keys = call_keys.sort().to_numpy()
    is_first_occurrence = np.append(True, distinct_keys[1:] != distinct_keys[:-1])[: len(distinct_keys)]
    distinct_keys = distinct_keys[is_first_occurrence]

    has_neighbour, adjacent_pair_counts, control_pair_counts = _count_neighbouring_pairs(distinct_keys)
    _, sample_by_group = np.unique(group_keys.to_numpy() >> _CHROMOSOME_BITS, return_inverse=True)
    sample_adjacent_pairs = np.bincount(sample_by_group, adjacent_pair_counts)
    sample_control_pairs = np.bincount(sample_by_group, control_pair_counts)
    max_chance_pairs = _MAX_CHANCE_ADJACENCY_RATIO * sample_control_pairs / _CONTROL_DISTANCE_COUNT
    is_dense_sample = sample_adjacent_pairs <= max_chance_pairs

    is_adjacent, is_doublet = np.zeros((2, len(calls)), np.bool_)
    key_offset = 0
    for batch_start in range(0, len(calls), CALL_BATCH_SIZE):
        row_indices = batch_start + np.flatnonzero(is_usable[batch_start : batch_start + CALL_BATCH_SIZE])
        batch_keys = call_keys.slice(key_offset, len(row_indices)).to_numpy()
        key_offset += len(row_indices)
        sample_indices = sample_by_group[batch_keys >> _POSITION_BITS]
        is_adjacent[row_indices] = has_neighbour[np.searchsorted(distinct_keys, batch_keys)]
        is_doublet[row_indices] = is_adjacent[row_indices] & ~is_dense_sample[sample_indices]
    rejection_reason = pl.when(pl.lit(pl.Series(is_doublet))).then(pl.lit(DOUBLET, pl.Categorical)).otherwise("fault")
    return calls.with_columns(adjacent=is_adjacent, fault=rejection_reason)


@kernel
def _count_neighbouring_pairs(position_keys: Int64Array) -> tuple[BoolArray, Float64Array, Float64Array]:
    """Return the mask of the keys that have an adjacent key, and each group's counts of adjacent and control pairs.

    `position_keys` are sorted, distinct values of `group index << _POSITION_BITS | position`. A control pair is 2 to
    `_CONTROL_DISTANCE_COUNT + 1` bases apart.
    """
    group_count = (position_keys[-1] >> _POSITION_BITS) + 1 if len(position_keys) else 0
    has_neighbour = np.zeros(len(position_keys), np.bool_)
    adjacent_pair_counts = np.zeros(group_count)
    control_pair_counts = np.zeros(group_count)
    window_end = 0
    for index, key in enumerate(position_keys):
        while window_end < len(position_keys) and position_keys[window_end] <= key + 1 + _CONTROL_DISTANCE_COUNT:
            window_end += 1
        is_next_adjacent = window_end > index + 1 and position_keys[index + 1] == key + 1
        if is_next_adjacent:
            has_neighbour[index : index + 2] = True
        group_index = key >> _POSITION_BITS
        adjacent_pair_counts[group_index] += is_next_adjacent
        control_pair_counts[group_index] += window_end - index - 1 - is_next_adjacent
    return has_neighbour, adjacent_pair_counts, control_pair_counts


def find_hotspot_duplicates(
    coding_sites: CodingSites, site_indices: Int64Array, new_bases: Int64Array, seed: int
) -> BoolArray:
    """Mark all but one random occurrence of each substitution that recurs more than its class's rate explains.

    The mutations are given by `site_indices` and `new_bases`. A substitution with `k` occurrences is a hotspot if the
    Poisson expectation of the number of substitutions with at least `k` is below 1, or below a fifth of the number
    observed, as when samples share a clone.
    """
    permutation = np.random.default_rng(seed).permutation(len(site_indices))
    substitution_keys = (4 * site_indices + new_bases)[permutation]
    _, first_occurrences, distinct_indices, occurrence_counts = np.unique(
        substitution_keys, return_index=True, return_inverse=True, return_counts=True
    )
    possible_counts = ALTERNATIVE_BASE_COUNT * coding_sites.count_sites(FULL_CLASS_COUNT).sum(axis=1)
    categories = get_categories(coding_sites.site_types[site_indices], new_bases, FULL_CLASS_COUNT)
    class_indices = categories[permutation][first_occurrences] // EFFECT_COUNT
    rates = np.bincount(class_indices)[class_indices] / possible_counts[class_indices]
    # gammainc(k, rate) is the Poisson probability of at least k occurrences.
    expected_tail_counts = len(first_occurrences) * gammainc(occurrence_counts, rates) / gammainc(1, rates)
    tail_count_by_occurrences = np.cumsum(np.bincount(occurrence_counts)[::-1])[::-1]
    observed_tail_counts = tail_count_by_occurrences[occurrence_counts]
    is_hotspot = expected_tail_counts < np.maximum(1, observed_tail_counts / _MIN_HOTSPOT_ENRICHMENT)
    is_duplicate = is_hotspot[distinct_indices]
    is_duplicate[first_occurrences] = False
    return is_duplicate[np.argsort(permutation)]
