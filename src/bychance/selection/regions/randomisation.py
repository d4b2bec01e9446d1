"""The randomisation null: the observed mutations, scored against regions that are shuffled within their proteins."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.errors import require
from bychance.parallel import Workers
from bychance.selection.estimate import RegionCounts, split_by_synonymy
from bychance.selection.reference.coding_sites import CodingSites
from bychance.selection.reference.substitution_classes import EXCLUDED_SITE_TYPE, SYNONYMOUS, build_category_table
from bychance.selection.regions.equivalent_sites import EquivalentSites
from bychance.selection.regions.interval_shuffle import SPARSE_COLUMN_COUNT, IntervalPools, sample_shuffled_sums

_CONTINUITY_CORRECTION = 0.5
"""An excess of under half a mutation is a tie. Ranking such draws would favour regions that merely mutate often."""
_MIN_SITE_COUNT = 1e-12
_MIN_EXPECTED_COUNT = 1e-9
_MIN_VARIANCE = 1e-3
_SYNONYMY_BY_EFFECT = np.array([[0, 1], [1, 0], [1, 0]])
"""One-hot (nonsynonymous, synonymous) encoding of the synonymous, missense and nonsense effects."""


class _RegionSums(NamedTuple):
    """The six sums over a region's residues, in the column order of `IntervalPools`, with one entry per draw."""

    nonsynonymous_count: Float64Array
    synonymous_count: Float64Array
    expected_nonsynonymous_count: Float64Array
    """The count if each mutation were distributed over its equivalent sites."""
    expected_synonymous_count: Float64Array
    weighted_nonsynonymous_sites: Float64Array
    """The site count, weighted by the class mutation rates that are fitted to ON and OFF together."""
    weighted_synonymous_sites: Float64Array


_EXPECTED_SYNONYMOUS_COLUMN = _RegionSums._fields.index("expected_synonymous_count")


def _compute_statistics(on_sums: Float64Array, total_sums: Float64Array) -> pl.DataFrame:
    """Return dN/dS and the mutation counts ON and OFF target, and the within-protein `contrast`, one row per draw.

    `on_sums` has shape (draw, 6), with the columns of `_RegionSums`, and `total_sums` has the sums of ON and OFF
    together. `contrast` is the continuity-corrected binomial z-score of the nonsynonymous count ON target.
    """
    columns: dict[str, np.ndarray] = {}
    on_region = _RegionSums(*on_sums.T)
    off_region = _RegionSums(*(total_sums - on_sums).T)
    for target_name, region in (("ON", on_region), ("OFF", off_region)):
        nonsynonymous_count = region.nonsynonymous_count.round()
        synonymous_count = region.synonymous_count.round()
        nonsynonymous_sites = region.weighted_nonsynonymous_sites.clip(_MIN_SITE_COUNT)
        synonymous_sites = region.weighted_synonymous_sites.clip(_MIN_SITE_COUNT)
        with np.errstate(divide="ignore", invalid="ignore"):
            dnds = (nonsynonymous_count * synonymous_sites) / (synonymous_count * nonsynonymous_sites)
        columns[f"{target_name}_dNdS"] = dnds
        columns[f"{target_name}_na"] = nonsynonymous_count.astype(int)
        columns[f"{target_name}_ns"] = synonymous_count.astype(int)

    on_mutation_count = columns["ON_na"] + columns["ON_ns"]
    expected_count = on_region.expected_nonsynonymous_count + on_region.expected_synonymous_count
    nonsynonymous_fraction = on_region.expected_nonsynonymous_count / expected_count.clip(_MIN_EXPECTED_COUNT)
    excess = columns["ON_na"] - on_mutation_count * nonsynonymous_fraction
    corrected_excess = np.sign(excess) * (np.abs(excess) - _CONTINUITY_CORRECTION).clip(0)
    variance = on_mutation_count * nonsynonymous_fraction * (1 - nonsynonymous_fraction)
    columns["contrast"] = corrected_excess / np.sqrt(variance.clip(_MIN_VARIANCE))
    return pl.DataFrame(columns)


@dataclass(frozen=True)
class ShuffleLayout:
    """The residues onto which regions may be shuffled, their division into pools, and each pool's interval lengths."""

    residue_indices: Int64Array
    """The residues of all pools, concatenated."""
    residue_offsets: Int64Array
    """Pool k has `residue_indices[residue_offsets[k]:residue_offsets[k + 1]]`."""
    interval_offsets: Int64Array
    """Pool k has `interval_lengths[interval_offsets[k]:interval_offsets[k + 1]]`."""
    interval_lengths: Int64Array

    @classmethod
    def from_coverage(cls, coding_sites: CodingSites, covered: BoolArray, allowed: BoolArray | None) -> Self:
        """Build the layout for shuffling the runs of `covered` residues. Both masks have one entry per residue.

        If `allowed` is None, each protein is a pool; otherwise all `allowed` residues form one pool. Residues whose
        three bases are all excluded from the analysis are skipped.
        """
        site_types = coding_sites.site_types.reshape(-1, 3)
        min_site_types = np.minimum(np.minimum(site_types[:, 0], site_types[:, 1]), site_types[:, 2])
        analysed_residues = np.flatnonzero(min_site_types != EXCLUDED_SITE_TYPE)
        protein_offsets = np.searchsorted(analysed_residues, coding_sites.transcripts.offsets // 3)

        covered_positions = np.flatnonzero(covered[analysed_residues])
        follows_gap = np.diff(covered_positions, prepend=-2) > 1
        starts_protein = np.isin(covered_positions, protein_offsets)
        run_starts = np.flatnonzero(follows_gap | starts_protein)
        run_lengths = np.diff(run_starts, append=len(covered_positions))
        if allowed is None:
            interval_offsets = np.searchsorted(covered_positions[run_starts], protein_offsets)
            return cls(analysed_residues, protein_offsets, interval_offsets, run_lengths)

        allowed_residues = analysed_residues[allowed[analysed_residues]]
        require(
            len(allowed_residues) > len(covered_positions),
            f"--random-regions (-m) covers {len(allowed_residues):,} residues; expected more than the "
            f"{len(covered_positions):,} target residues that are shuffled within it, so specify wider regions",
        )
        return cls(allowed_residues, np.array([0, len(allowed_residues)]), np.array([0, len(run_lengths)]), run_lengths)


@dataclass(frozen=True)
class NullDistribution:
    """The statistics of the real regions (one row) and of the shuffled regions (one row per draw).

    The columns are `ON_dNdS` and `OFF_dNdS` at fixed mutation rates, the four mutation counts, and the within-protein
    `contrast`.
    """

    observed: pl.DataFrame
    draws: pl.DataFrame


def _build_sparse_entries(equivalent_sites: EquivalentSites) -> tuple[Int64Array, np.ndarray, Float64Array]:
    """Return `(residue index, column of _RegionSums, value)` arrays for the observed and expected mutation counts.

    There is one entry of value 1 per mutation, followed by one entry per equivalent site with its expected count.
    """
    site_residues, is_nonsynonymous_site, expected_counts = equivalent_sites.compute_expected_counts()
    observed_columns = equivalent_sites.effects == SYNONYMOUS
    expected_columns = _EXPECTED_SYNONYMOUS_COLUMN - is_nonsynonymous_site
    residues = np.concatenate([equivalent_sites.residue_indices, site_residues])
    columns = np.concatenate([observed_columns, expected_columns]).astype(np.int8)
    values = np.concatenate([np.ones(len(equivalent_sites.residue_indices)), expected_counts])
    return residues, columns, values


def _build_site_type_rates(class_rates: Float64Array) -> Float64Array:
    """Return the rate-weighted nonsynonymous and synonymous site counts of one base, with shape (site type, 2).

    Each of a base's three substitutions is a third of a site. The last row, for excluded sites, is zero.
    """
    category_rates = (class_rates[:, None, None] * _SYNONYMY_BY_EFFECT).reshape(-1, 2)
    substitution_rates = category_rates[build_category_table(len(class_rates))]
    return np.vstack([substitution_rates.sum(axis=1) / 3, np.zeros(2)])


def _sum_weighted_sites(counts: RegionCounts, class_rates: Float64Array) -> list[Float64Array]:
    """Return the nonsynonymous and the synonymous site count of `counts`, weighted by `class_rates`."""
    return [class_rates @ site_counts for site_counts in split_by_synonymy(counts.sites)]


def sample_null_distributions(
    coding_sites: CodingSites,
    layout: ShuffleLayout,
    covered: BoolArray,
    equivalent_sites: EquivalentSites,
    on_counts: RegionCounts,
    totals_by_coverage: dict[str, RegionCounts],
    draw_count: int,
    seed: int,
    workers: Workers,
) -> dict[str, NullDistribution]:
    """Shuffle the regions `draw_count` times within `layout`, and score the same mutations against each draw.

    `covered` marks the residues of the real regions, whose counts are `on_counts`. `totals_by_coverage` has the counts
    of ON and OFF together for each value of the `Coverage` column (with or without introns), and the result has the
    same keys. The observed `contrast` is NaN if the counts are uninformative.
    """
    entry_residues, entry_columns, entry_values = _build_sparse_entries(equivalent_sites)
    observed_count_sums = np.bincount(entry_columns, entry_values * covered[entry_residues], SPARSE_COLUMN_COUNT)

    # Renumber the entries' residues by position in the layout, and drop those outside it (-1).
    layout_positions = np.full(len(covered), -1, np.int32)
    layout_positions[layout.residue_indices] = np.arange(len(layout.residue_indices), dtype=np.int32)
    entry_positions = layout_positions[entry_residues]
    outside_count = np.count_nonzero(entry_positions < 0)
    entry_order = np.argsort(entry_positions, kind="stable")[outside_count:]
    site_types = np.take(coding_sites.site_types.reshape(-1, 3), layout.residue_indices, axis=0)
    # Uniform capture is stored as a single weight, which clipping repeats.
    capture_weights = coding_sites.capture_weights.take(layout.residue_indices, mode="clip")

    null_distributions = {}
    for coverage, total_counts in totals_by_coverage.items():
        class_rates = total_counts.estimate_rates()
        pools = IntervalPools(
            site_types=site_types,
            capture_weights=capture_weights,
            site_type_values=_build_site_type_rates(class_rates),
            entry_residues=entry_positions[entry_order],
            entry_columns=entry_columns[entry_order],
            entry_values=entry_values[entry_order],
            residue_offsets=layout.residue_offsets,
            interval_offsets=layout.interval_offsets,
            interval_lengths=layout.interval_lengths,
        )
        total_mutation_counts = split_by_synonymy(total_counts.mutations.sum(axis=0))
        # The expected counts are needed ON target only, so their totals are left at 0.
        total_sums = np.array([*total_mutation_counts, 0, 0, *_sum_weighted_sites(total_counts, class_rates)])
        observed_sums = np.array([[*observed_count_sums, *_sum_weighted_sites(on_counts, class_rates)]])
        observed = _compute_statistics(observed_sums, total_sums)
        draws = _compute_statistics(sample_shuffled_sums(pools, draw_count, seed, workers), total_sums)
        is_informative = on_counts.trials.trial_count and math.isfinite(total_counts.trials.log_factor)
        if not is_informative:
            observed = observed.with_columns(contrast=math.nan)
        null_distributions[coverage] = NullDistribution(observed, draws)
    return null_distributions
