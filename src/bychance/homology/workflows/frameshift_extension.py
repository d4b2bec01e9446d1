"""Continuing translated HSPs across frameshifts, and across the stop codons at which their frames were cut.

Each significant HSP is realigned in all three frames. Where its new path leaves its fragment, the codons along that
path become a fragment of their own, which is compared with the protein like any other.

The tables here have `dna_*` and `protein_*` columns in place of `q*` and `s*`, so they serve either side.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from bychance.arrays import BoolArray, Int64Array, concatenate_ranges
from bychance.homology.align.codons import translate_segments
from bychance.homology.align.frameshifts import TRANSLATED_HSP, FrameshiftScoring, realign_across_frames
from bychance.homology.hit_table import build_hsp_table
from bychance.homology.model.arrays import build_records, lengths_to_offsets, mark_group_starts
from bychance.homology.model.query_set import QuerySet
from bychance.homology.plan import SearchPlan
from bychance.homology.scheduler import search_pairs
from bychance.homology.workflows.frameshift_text import AlignedRows
from bychance.homology.workflows.six_frames import FRAGMENT_LENGTH
from bychance.kernel import kernel
from bychance.parallel import Workers
from bychance.sequences.alphabet import PROTEIN, CodeArray
from bychance.sequences.sequence_set import SequenceSet

MAX_EXTENDED_COUNT = 1e-4
"""An HSP within this expected count in one fragment is extended, even if it would not be reported."""
_FRAMESHIFT_NATS = 9.0
"""At this cost, about one end of an HSP in a thousand gets a frameshift by chance."""
_MAX_DROP_NATS = 16.0
_MIN_FLANK_CODONS = 10
_PATH_COLUMNS = ("protein_index", "dna_index", "is_minus", "start", "end", "positions", "shifts")
FRAGMENT_COLUMNS = ("fragment_index", "fragment_start", "fragment_end")
"""The fragment in which an HSP was first found, and the half-open range of its strand that it spans."""
_INHERITED_COLUMNS = ("protein_index", "dna_index", "dna_len", "log_trials", *FRAGMENT_COLUMNS)


def map_side_columns(is_dna_query: bool) -> dict[str, str]:
    """Return the `dna_*` or `protein_*` name of each `q*` and `s*` column of a table of HSPs."""
    roles = {"q": "dna", "s": "protein"} if is_dna_query else {"q": "protein", "s": "dna"}
    fields = ("index", "start", "end", "len", "frame", "seq")
    return {f"{side}{field}": f"{role}_{field}" for side, role in roles.items() for field in fields}


class _PathFragments(NamedTuple):
    """The translations of some paths with their flanks, and the paths' frameshifts in order."""

    sequences: SequenceSet
    codon_starts: Int64Array
    """For each of the concatenated residues, the position of its codon on the strand."""
    frameshift_residues: Int64Array
    """For each frameshift, the index of the residue that follows it."""
    frameshift_positions: Int64Array
    shifts: Int64Array


@dataclass(frozen=True)
class FrameshiftExtension:
    """The stage from the HSPs of `proteins` with the fragments of `records` to the HSPs that leave those fragments.

    In both tables `dna_index` is a record's, and `dna_start` and `dna_end` are one-based positions along the strand.
    """

    plan: SearchPlan
    proteins: QuerySet
    records: SequenceSet
    codon_table: CodeArray
    is_dna_query: bool
    workers: Workers

    @property
    def _frameshift_cost(self) -> int:
        return round(_FRAMESHIFT_NATS / self.plan.scoring.lambda_)

    def extend_hsps(self, hsps: pl.DataFrame) -> pl.DataFrame:
        """Return the new rows for `hsps`, which has the `FRAGMENT_COLUMNS` and `is_extended`."""
        sources = hsps.filter(pl.col("log_expected") - pl.col("log_trials") <= math.log(MAX_EXTENDED_COUNT))
        if sources.is_empty():
            return hsps.clear()
        has_frameshift = pl.col("shifts").list.len() > 0
        crosses_cut = (pl.col("start") < pl.col("fragment_start")) | (pl.col("end") > pl.col("fragment_end"))
        sources = self._add_paths(sources).filter(has_frameshift | crosses_cut)
        if sources.is_empty():
            return hsps.clear()
        first_source_indices = pl.col("source_index").min().over(_PATH_COLUMNS)
        sources = sources.with_columns(
            path_index=first_source_indices.rank("dense").cast(pl.Int64) - 1,
            # A better HSP on the same path, such as another domain's, must not hide a frameshift. With the Forward
            # score, a path can also have several HSPs because they are split at large drops.
            needs_overlap=has_frameshift | self.plan.scoring.uses_forward,
        )
        paths = sources.unique("path_index", keep="first", maintain_order=True)
        fragments = _build_path_fragments(paths, self.records, self.codon_table)
        extended = _select_continuations(self._search_paths(paths, fragments), sources)
        if extended.is_empty():
            return hsps.clear()
        return self._add_frameshifts(extended, fragments).select(hsps.columns).cast(hsps.schema)

    def _add_paths(self, hsps: pl.DataFrame) -> pl.DataFrame:
        """Add each HSP's `source_index` and its path: `start`, `end`, and its frameshifts' `positions` and `shifts`."""
        scheme = self.plan.scoring.scheme
        max_drop = round(_MAX_DROP_NATS / self.plan.scoring.lambda_)
        scoring = FrameshiftScoring(
            self.codon_table, scheme.matrix.scores, scheme.gap_open, scheme.gap_extend, self._frameshift_cost, max_drop
        )
        hsps = hsps.with_columns(is_minus=pl.col("dna_frame") < 0, source_index=np.arange(len(hsps)))
        rows = AlignedRows.from_table(hsps)
        hsp_records = build_records(
            TRANSLATED_HSP,
            len(hsps),
            protein_index=hsps["protein_index"],
            record_index=hsps["dna_index"],
            is_minus=hsps["is_minus"],
            protein_start=hsps["protein_start"] - 1,
            dna_start=hsps["dna_start"] - 1,
            first_column=rows.offsets[:-1],
            column_count=hsps["length"],
        )
        starts, ends, frameshifts = realign_across_frames(
            hsp_records,
            (PROTEIN.encode(rows.protein.tobytes()), PROTEIN.encode(rows.dna.tobytes())),
            (self.proteins.sequences.codes, self.proteins.sequences.offsets),
            (self.records.codes, self.records.offsets),
            scoring,
        )
        frameshift_lists = (
            pl.DataFrame(frameshifts).group_by(source_index="hsp_index").agg(positions="position", shifts="shift")
        )
        paths = hsps.with_columns(start=starts, end=ends)
        paths = paths.join(frameshift_lists, "source_index", "left", maintain_order="left")
        return paths.with_columns(pl.col("positions", "shifts").fill_null([]))

    def _search_paths(self, paths: pl.DataFrame, fragments: _PathFragments) -> pl.DataFrame:
        """Return the HSPs of each path's protein with its fragment, with their `path_index` and their residue range."""
        distinct_proteins, protein_indices = np.unique(paths["protein_index"].to_numpy(), return_inverse=True)
        sides = [
            (self.proteins.take(distinct_proteins), protein_indices),
            (QuerySet(fragments.sequences), np.arange(len(paths))),
        ]
        (queries, query_indices), (targets, target_indices) = sides[::-1] if self.is_dna_query else sides
        # With `max_expected` at 0, the plan's `min_expected_count` is the limit.
        hits = search_pairs(self.plan, queries, targets.sequences, query_indices, target_indices, 0.0, self.workers)
        hsps = build_hsp_table(hits, queries, targets.sequences, includes_text=True)
        hsps = hsps.rename(map_side_columns(self.is_dna_query))

        path_indices = hsps["dna_index"].to_numpy()
        first_residues = fragments.sequences.offsets[path_indices] + hsps["dna_start"].to_numpy() - 1
        last_residues = fragments.sequences.offsets[path_indices] + hsps["dna_end"].to_numpy() - 1
        dna_starts = fragments.codon_starts[first_residues]
        strand_signs = np.where(paths["is_minus"].to_numpy()[path_indices], -1, 1)
        return hsps.with_columns(
            *paths.select(_INHERITED_COLUMNS)[path_indices],
            path_index=path_indices,
            first_residue=first_residues,
            last_residue=last_residues,
            dna_start=dna_starts + 1,
            dna_end=fragments.codon_starts[last_residues] + 3,
            dna_frame=strand_signs * (dna_starts % 3 + 1),
        ).with_columns(pl.col("log_expected", "log_expected_alone") + pl.col("log_trials"))

    def _add_frameshifts(self, hsps: pl.DataFrame, fragments: _PathFragments) -> pl.DataFrame:
        """Mark, list and charge for the frameshifts of `fragments` that each of `hsps` crosses."""
        first_residues = hsps["first_residue"].to_numpy()
        first_crossed = np.searchsorted(fragments.frameshift_residues, first_residues, side="right")
        end_crossed = np.searchsorted(fragments.frameshift_residues, hsps["last_residue"].to_numpy(), side="right")
        crossed_counts = end_crossed - first_crossed
        crossed = concatenate_ranges(first_crossed, crossed_counts)
        hsp_indices = np.repeat(np.arange(len(hsps)), crossed_counts)
        codon_indices = fragments.frameshift_residues[crossed] - first_residues[hsp_indices]
        rows = AlignedRows.from_table(hsps).insert_frameshifts(hsp_indices, codon_indices, fragments.shifts[crossed])

        strand_positions = fragments.frameshift_positions[crossed]
        is_minus = hsps["dna_frame"].to_numpy()[hsp_indices] < 0
        positions = np.where(is_minus, hsps["dna_len"].to_numpy()[hsp_indices] - strand_positions, strand_positions + 1)
        position_lists = (
            pl.DataFrame({"hsp_index": hsp_indices, "position": positions})
            .group_by("hsp_index", maintain_order=True)
            .agg(pl.col("position").cast(pl.String).str.join(","))
        )
        frameshifts = hsps["frameshifts"].clone().scatter(position_lists["hsp_index"], position_lists["position"])
        counts = pl.Series(crossed_counts)
        return hsps.with_columns(
            pl.col("length", "gaps", "gapopen") + counts,
            pl.col("score", "maskedscore") - counts * self._frameshift_cost,
            pl.col("log_expected", "log_expected_alone") + counts * _FRAMESHIFT_NATS,
            pl.col("bitscore") - counts * (_FRAMESHIFT_NATS / math.log(2)),
            frameshifts=frameshifts,
            is_extended=True,
            **rows.format_columns(self.is_dna_query),
        )


def _build_path_fragments(paths: pl.DataFrame, records: SequenceSet, codon_table: CodeArray) -> _PathFragments:
    """Translate along each of `paths`, with flanks that bring a short one to the length of other fragments."""
    starts = paths["start"].to_numpy()
    ends = paths["end"].to_numpy()
    record_indices = paths["dna_index"].to_numpy()
    missing_codon_counts = np.maximum(FRAGMENT_LENGTH - (ends - starts) // 3, 0)
    flank_lengths = 3 * (missing_codon_counts // 2 + _MIN_FLANK_CODONS)
    flanked_starts = np.maximum(starts - flank_lengths, starts % 3)
    flanked_ends = np.minimum(ends + flank_lengths, records.lengths[record_indices])

    # The frameshifts divide a path into segments, each in one frame.
    frameshift_counts = paths["shifts"].list.len().to_numpy().astype(np.int64)
    frameshift_offsets = lengths_to_offsets(frameshift_counts)
    shifted_paths = paths.filter(frameshift_counts > 0)
    positions = shifted_paths["positions"].explode().to_numpy()
    shifts = shifted_paths["shifts"].explode().to_numpy()
    segment_starts = np.insert(positions + shifts, frameshift_offsets[:-1], flanked_starts)
    segment_ends = np.insert(positions, frameshift_offsets[1:], flanked_ends)
    codon_counts = (segment_ends - segment_starts) // 3
    path_indices = np.repeat(np.arange(len(paths)), frameshift_counts + 1)
    is_minus = paths["is_minus"].to_numpy()[path_indices]
    residues = translate_segments(
        records, codon_table, record_indices[path_indices], is_minus, segment_starts, codon_counts
    )

    first_residues = lengths_to_offsets(codon_counts)[:-1]
    is_first_segment = mark_group_starts(path_indices)
    sequences = SequenceSet(PROTEIN, (), residues, np.append(first_residues[is_first_segment], len(residues)))
    codon_starts = np.repeat(segment_starts - 3 * first_residues, codon_counts) + 3 * np.arange(len(residues))
    return _PathFragments(sequences, codon_starts, first_residues[~is_first_segment], positions, shifts)


def _select_continuations(hsps: pl.DataFrame, sources: pl.DataFrame) -> pl.DataFrame:
    """Return the most significant HSP of each source's path, among those that overlap it if it `needs_overlap`."""
    bounds = ("dna_start", "dna_end", "protein_start", "protein_end")
    is_overlapping = pl.all_horizontal(
        pl.max_horizontal(f"{role}_start", f"{role}_start_right")
        <= pl.min_horizontal(f"{role}_end", f"{role}_end_right")
        for role in ("dna", "protein")
    )
    candidates = hsps.select("path_index", "log_expected", *bounds).with_row_index()
    pairs = candidates.join(sources.select("path_index", "source_index", "needs_overlap", *bounds), "path_index")
    pairs = pairs.filter(is_overlapping | ~pl.col("needs_overlap"))
    best_pairs = pairs.sort("log_expected", "index").unique("source_index", keep="first")
    return hsps[best_pairs["index"].unique().sort()].sort("path_index", maintain_order=True)


@kernel
def _mark_superseded(is_pair_start: BoolArray, is_extended: BoolArray, bounds: Int64Array) -> BoolArray:
    """Implement `drop_superseded` for HSPs in order of pair and rank, with `bounds` (HSP, sequence, start or end)."""
    is_superseded = np.empty(len(bounds), np.bool_)
    kept_indices = np.empty(len(bounds), np.int64)
    kept_count = 0
    for hsp_index in range(len(bounds)):
        if is_pair_start[hsp_index]:
            kept_count = 0
        has_conflict = False
        for kept_index in kept_indices[:kept_count]:
            is_conflict = is_extended[hsp_index] or is_extended[kept_index]
            for sequence in range(2):
                is_conflict &= bounds[hsp_index, sequence, 0] <= bounds[kept_index, sequence, 1]
                is_conflict &= bounds[kept_index, sequence, 0] <= bounds[hsp_index, sequence, 1]
            has_conflict |= is_conflict
        is_superseded[hsp_index] = has_conflict
        if not has_conflict:
            kept_indices[kept_count] = hsp_index
            kept_count += 1
    return is_superseded


def drop_superseded(hsps: pl.DataFrame) -> pl.DataFrame:
    """Where an extended HSP overlaps another in both sequences, keep only the one with the higher score.

    `hsps` has `q*` and `s*` columns. A tie goes to the unextended HSP, and then to that of the earlier fragment.
    """
    if not hsps["is_extended"].any():
        return hsps
    pair_columns = ("qindex", "sindex", "is_minus")
    contested = (
        hsps.with_row_index()
        .with_columns(is_minus=pl.col("qframe") + pl.col("sframe") < 0)
        .filter(pl.col("is_extended").any().over(pair_columns))
        .sort(*pair_columns, -pl.col("score"), "is_extended", "fragment_index", "index")
    )
    is_pair_start = mark_group_starts(*(contested[name].to_numpy() for name in pair_columns))
    ends = contested.select("qstart", "qend", "sstart", "send").to_numpy(order="c")
    bounds = np.sort(ends.reshape(-1, 2, 2))
    is_superseded = _mark_superseded(is_pair_start, contested["is_extended"].to_numpy(writable=True), bounds)
    is_kept = np.ones(len(hsps), np.bool_)
    is_kept[contested["index"].to_numpy()[is_superseded]] = False
    return hsps.filter(is_kept)
