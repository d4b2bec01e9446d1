"""Extracting windows from a genome, and sampling a pool of other windows as controls."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from bychance.arrays import Float64Array
from bychance.motifs.controls import assign_gc_bins
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.dna_block import UNKNOWN_BASE, DnaBlock, concatenate_dna_blocks, extract_segments
from bychance.sequences.genome import normalize_chromosome_name

_POOL_BASES_PER_GC_BIN = 3_000_000


@dataclass(frozen=True)
class GenomeWindows:
    """The result of `extract_genome_windows`."""

    windows: list[tuple[pl.DataFrame, DnaBlock]]
    """Per chromosome: its rows, with `left` and `right` clipped to a new `chrom_length` column, and their sequences."""
    control_pool: DnaBlock


class _TileSample(NamedTuple):
    """Genome tiles, each with the uniform random key that determines whether it stays in the sample."""

    tiles: DnaBlock
    random_keys: Float64Array


def _downsample_tiles(samples: list[_TileSample], tile_length: int) -> _TileSample:
    """Merge `samples`, keeping in each GC bin the tiles with the lowest keys, about `_POOL_BASES_PER_GC_BIN` bases."""
    tiles = concatenate_dna_blocks([sample.tiles for sample in samples])
    random_keys = np.concatenate([sample.random_keys for sample in samples])
    gc_bins = assign_gc_bins(tiles)
    order = np.lexsort((random_keys, gc_bins))
    sorted_bins = gc_bins[order]
    ranks_within_bin = np.arange(len(order)) - np.searchsorted(sorted_bins, sorted_bins)
    selected_indices = order[ranks_within_bin <= _POOL_BASES_PER_GC_BIN // tile_length]
    return _TileSample(tiles.take(selected_indices), random_keys[selected_indices])


def extract_genome_windows(
    chromosomes: Iterable[tuple[str, CodeArray]],
    requested_windows: pl.DataFrame,
    control_length: int | None,
    rng: np.random.Generator,
) -> GenomeWindows:
    """Extract `requested_windows` and sample a control pool, in one pass over `chromosomes`.

    `requested_windows` has the columns `chrom`, `left` and `right` (the window), and `start` and `end` (the input
    interval). The pool is a random sample of the tiles of `control_length` bases that overlap no window or interval
    and contain no unknown base. It is stratified by GC content, so that rare GC contents are represented. If
    `control_length` is None, the pool is empty.
    """
    tables_by_chromosome: dict[str, list[pl.DataFrame]] = {}
    for (name,), table in requested_windows.group_by("chrom", maintain_order=True):
        tables_by_chromosome.setdefault(normalize_chromosome_name(name), []).append(table)
    tile_length = control_length or 1
    no_tiles = DnaBlock(np.empty(0, np.uint8), np.zeros(1, np.int64))
    reservoir = _TileSample(no_tiles, np.empty(0))
    pending_samples: list[_TileSample] = []
    pending_tile_count = 0
    windows = []
    for name, codes in chromosomes:
        tile_count = 0 if control_length is None else len(codes) // tile_length
        tile_codes = codes[: tile_count * tile_length].reshape(tile_count, tile_length)
        is_eligible = tile_codes.max(axis=1, initial=0) < UNKNOWN_BASE
        for table in tables_by_chromosome.pop(normalize_chromosome_name(name), []):
            clipped_table = table.with_columns(pl.col("left", "right").clip(0, len(codes)), chrom_length=len(codes))
            window_starts = clipped_table["left"].to_numpy()
            window_lengths = clipped_table["right"].to_numpy() - window_starts
            windows.append((clipped_table, extract_segments(codes, window_starts.copy(), window_lengths)))
            excluded_spans = clipped_table.select(pl.min_horizontal("start", "left"), pl.max_horizontal("end", "right"))
            for start, end in excluded_spans.rows():
                is_eligible[start // tile_length : (end - 1) // tile_length + 1] = False

        tile_starts = np.flatnonzero(is_eligible) * tile_length
        if len(tile_starts):
            tiles = extract_segments(codes, tile_starts, np.full(len(tile_starts), tile_length))
            pending_samples.append(_TileSample(tiles, rng.random(len(tile_starts))))
            pending_tile_count += len(tile_starts)
            del tiles  # Otherwise a chromosome's tiles would stay in memory after downsampling.
        # Downsampling after every contig of a draft genome would process the whole reservoir each time.
        if pending_tile_count > reservoir.tiles.sequence_count:
            reservoir = _downsample_tiles([reservoir, *pending_samples], tile_length)
            pending_samples = []
            pending_tile_count = 0
    control_pool = _downsample_tiles([reservoir, *pending_samples], tile_length).tiles
    return GenomeWindows(windows, control_pool)
