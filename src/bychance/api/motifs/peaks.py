"""Loading the sequences and controls of a motif analysis, from sequence files or from intervals on a genome."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import polars as pl

from bychance.api.common.sequence_inputs import (
    SequenceInput,
    collect_records,
    has_sequence_column,
    read_chromosomes,
    read_sequence_batch,
)
from bychance.api.common.table_inputs import open_table
from bychance.api.motifs.unique_names import NameDeduplicator
from bychance.arrays import BoolArray, Int64Array
from bychance.errors import InputError, format_count, format_truncated_list, require, warn
from bychance.formats.input_files import decode_stream, is_readable_path, open_bytes
from bychance.formats.lines import is_workbook, split_numbered_lines
from bychance.formats.peaks import Intervals, is_peak_line, parse_title_coordinates, read_peaks
from bychance.formats.sequences import RecordBatch, parse_records
from bychance.formats.tables import Table
from bychance.motifs.controls import Controls, RealControls, Shuffles
from bychance.motifs.genome import extract_genome_windows
from bychance.motifs.options import DEFAULT_SUMMIT_WINDOW, MIN_MOTIF_WIDTH, FindOptions
from bychance.sequences.alphabet import DNA
from bychance.sequences.dna_block import DnaBlock, concatenate_dna_blocks, reverse_complement_selected, to_dna_block
from bychance.sequences.sequence_set import get_sequence_name

_MAX_TOTAL_BASES = 200_000_000
_FORMAT_DETECTION_LINE_COUNT = 200
_MAX_MISSING_INTERVAL_FRACTION = 0.2
_MIN_CONTROL_COUNT = 2
_CONTROL_LENGTH_QUANTILE = 0.9
_DEFAULT_RANK_COLUMNS = ("signalValue", "score")
_LOCATION_SCHEMA = {"chrom": pl.String, "left": pl.Int64, "strand": pl.String, "strength": pl.Float64}
_PASSTHROUGH_COLUMNS = ("name", "start", "end", "group")
_ASSEMBLY_HINT = "check that --genome is the assembly on which the intervals were called"


@dataclass(frozen=True)
class Peaks:
    """The input sequences of a motif analysis, with their locations."""

    bases: DnaBlock
    """Each sequence, reverse-complemented if its interval is on the minus strand."""
    locations: pl.DataFrame
    """One row per sequence: `chrom` (or the sequence's name), `left` (its start there), `strand` and `strength` (for
    ranking); and the input's `name`, `start`, `end` and, if present, `group`."""
    is_rna: bool
    skipped_count: int
    """The number of inputs that were excluded for being outside the genome or too short."""
    clipped_count: int
    """The number of windows that were truncated at a chromosome end."""

    def to_genomic_coordinates(
        self, sequence_indices: Int64Array, starts: Int64Array, width: Int64Array | int, is_minus: BoolArray
    ) -> tuple[pl.Series, Int64Array, BoolArray]:
        """Convert sites from positions within `bases` to `(chromosome, zero-based start, is on the minus strand)`."""
        locations = self.locations["chrom", "left", "strand"][sequence_indices]
        is_reversed = (locations["strand"] == "-").to_numpy()
        plus_strand_starts = np.where(is_reversed, self.bases.lengths[sequence_indices] - starts - width, starts)
        return locations["chrom"], locations["left"].to_numpy() + plus_strand_starts, is_minus ^ is_reversed


def _read_input(
    raw_input: SequenceInput | Intervals, role: str, group_column: str | None = None
) -> RecordBatch | Intervals:
    """Read `raw_input` as sequences or as intervals, detecting the format from its content.

    `role` names an in-memory input in messages. `group_column` is an extra column to read from a peak table.
    """
    if isinstance(raw_input, Intervals):
        return raw_input
    if hasattr(raw_input, "columns") and not has_sequence_column(raw_input):
        return read_peaks(open_table(raw_input, role), group_column)
    if not is_readable_path(raw_input):
        return read_sequence_batch(raw_input, role)
    source = os.fspath(raw_input)
    with open_bytes(raw_input) as byte_stream:
        if is_workbook(byte_stream):
            return read_peaks(open_table(raw_input, role), group_column)
        text_stream = decode_stream(byte_stream)
        head_lines = list(islice(text_stream, _FORMAT_DETECTION_LINE_COUNT))
        record_lines = (line for line in head_lines if is_peak_line(line) or line.lstrip().startswith((">", "@")))
        if is_peak_line(next(record_lines, "")):
            numbered_lines = split_numbered_lines("".join(head_lines) + text_stream.read(), source)
            return read_peaks(Table([numbered_lines], source), group_column)
        return collect_records(parse_records(chain(head_lines, text_stream), source), source)


def _select_rank_column(intervals: Intervals, options: FindOptions) -> str | None:
    """Return the column that ranks `intervals`, or None if there is none.

    This is `--rank-by`, or else the first of `_DEFAULT_RANK_COLUMNS` that varies and has no missing value. Warn about
    a default column that is skipped only for its missing values; raise `InputError` if `--rank-by` has any.
    """
    table = intervals.table
    if options.rank_by == "none":
        return None
    if options.rank_by:
        missing_lines = table.filter(pl.col(options.rank_by).is_null())["line"]
        if len(missing_lines):
            raise InputError(
                f"{intervals.source}, line {missing_lines[0]}: {options.rank_by} is missing or not numeric; "
                "specify another column with --rank-by"
            )
        return options.rank_by
    for column in _DEFAULT_RANK_COLUMNS:
        if table[column].drop_nulls().n_unique() <= 1:
            continue
        if not table[column].has_nulls():
            return column
        missing_lines = table.filter(pl.col(column).is_null())["line"]
        warn(
            f"{intervals.source}: {column} is not used to rank the peaks, because it is missing or not numeric on "
            f"some lines ({format_truncated_list(missing_lines)})"
        )
    return None


def _build_window_table(intervals: Intervals, options: FindOptions) -> pl.DataFrame:
    """Return the interval table with the window to extract (`left`, `right`, `requested_length`) and its `strength`.

    A fixed-size window is centred on the summit or midpoint if the interval has a summit, most intervals do, or
    `--window` is specified. Otherwise the window is the whole interval.
    """
    window_size = options.window or DEFAULT_SUMMIT_WINDOW
    has_summit = pl.col("summit").is_not_null()
    use_fixed_window = has_summit | (has_summit.mean() > 0.5) | bool(options.window)
    centre = pl.col("summit").fill_null((pl.col("start") + pl.col("end")) // 2)
    left = pl.when(use_fixed_window).then(centre - window_size // 2).otherwise("start")
    right = pl.when(use_fixed_window).then(left + window_size).otherwise("end")
    if options.ranked:
        strength = -pl.col("line")
    else:
        rank_column = _select_rank_column(intervals, options)
        strength = pl.col(rank_column) if rank_column else pl.lit(None)
    table = intervals.table.with_columns(left=left, right=right, strength=strength.cast(pl.Float64))
    table = table.with_columns(requested_length=pl.col("right") - pl.col("left"))
    _validate_total_length(int(table["requested_length"].sum()), intervals.source)
    return table


def _validate_total_length(base_count: int, source: str) -> None:
    """Raise `InputError` if the input `source` has more than `_MAX_TOTAL_BASES` bases."""
    require(
        base_count <= _MAX_TOTAL_BASES,
        f"{source}: {base_count:,} bases exceeds the limit of {_MAX_TOTAL_BASES:,}; use fewer or shorter sequences",
    )


def is_rna_batch(batch: RecordBatch) -> bool:
    """Return whether the sequences of `batch` contain U but no T."""
    has_thymine = any(b"T" in sequence for sequence in batch.sequences)
    return not has_thymine and any(b"U" in sequence for sequence in batch.sequences)


def _build_peaks_from_records(batch: RecordBatch, options: FindOptions) -> Peaks:
    """Convert sequence records to `Peaks`.

    A record's location is parsed from its title if that has coordinates. Otherwise its unique name serves as `chrom`.
    """
    sequence_lengths = list(map(len, batch.sequences))
    _validate_total_length(sum(sequence_lengths), batch.source)
    lengths = pl.Series(sequence_lengths)
    locations = parse_title_coordinates(batch.titles, lengths)
    unlocated_indices = locations["chrom"].is_null().arg_true()
    deduplicator = NameDeduplicator()
    unique_names = pl.Series([deduplicator(batch.titles[index]) for index in unlocated_indices], dtype=pl.String)
    locations = locations.with_columns(
        locations["chrom"].scatter(unlocated_indices, unique_names),
        pl.col("left").fill_null(0),
        pl.col("strand").fill_null("."),
        name=pl.Series(list(map(get_sequence_name, batch.titles))),
        strength=-pl.int_range(pl.len()) if options.ranked else None,
        start=locations["left"],
        end=locations["left"] + lengths,
    )
    deduplicator.warn_about_duplicates(batch.source)
    bases = to_dna_block(batch.pack(DNA, "motif analysis requires DNA or RNA"))
    return _build_usable_peaks(bases, locations, batch.source, is_rna=is_rna_batch(batch))


def _build_peaks_from_windows(windows: list[tuple[pl.DataFrame, DnaBlock]], intervals: Intervals) -> Peaks:
    """Convert the per-chromosome `windows` extracted for `intervals` to `Peaks`, in input order.

    Raise `InputError` if more than `_MAX_MISSING_INTERVAL_FRACTION` of the intervals are outside the genome.
    """
    source = intervals.source
    require(
        windows,
        f"{source}: the genome has no chromosome {intervals.table[0, 'chrom']!r}, nor any other in this input; "
        f"{_ASSEMBLY_HINT}",
    )
    locations = pl.concat(table for table, _ in windows)
    is_in_genome = (locations["start"] < locations["chrom_length"]).to_numpy()
    interval_count = len(intervals.table)
    missing_count = interval_count - int(is_in_genome.sum())
    require(
        missing_count <= _MAX_MISSING_INTERVAL_FRACTION * interval_count,
        f"{source}: the genome lacks {missing_count:,} of {format_count(interval_count, 'interval')}; at most "
        f"{_MAX_MISSING_INTERVAL_FRACTION:.0%} may be missing, so {_ASSEMBLY_HINT}",
    )
    input_order = np.flatnonzero(is_in_genome)[np.argsort(locations["line"].to_numpy()[is_in_genome])]
    locations = locations[input_order]
    clipped_count = int((locations["right"] - locations["left"] < locations["requested_length"]).sum())
    bases = concatenate_dna_blocks([block for _, block in windows]).take(input_order)
    bases = reverse_complement_selected(bases, (locations["strand"] == "-").to_numpy())
    missing_lines = intervals.table.join(locations, on="line", how="anti")["line"]
    missing_labels = [f"line {line_number}" for line_number in missing_lines]
    return _build_usable_peaks(
        bases, locations, source, is_rna=False, missing_labels=missing_labels, clipped_count=clipped_count
    )


def _build_usable_peaks(
    bases: DnaBlock,
    locations: pl.DataFrame,
    source: str,
    *,
    is_rna: bool,
    missing_labels: Sequence[str] = (),
    clipped_count: int = 0,
) -> Peaks:
    """Build `Peaks` from the sequences with more than `MIN_MOTIF_WIDTH` known bases, and warn about the others.

    Also warn about the intervals outside the genome, named in `missing_labels`, and `clipped_count` truncated windows.
    """
    is_usable = bases.count_known_bases() > MIN_MOTIF_WIDTH
    usable_indices = np.flatnonzero(is_usable)
    require(
        len(usable_indices),
        f"{source}: no sequence has more than {MIN_MOTIF_WIDTH} known bases, which the narrowest motif requires; "
        "use longer sequences",
    )
    label = pl.format("line {}", "line") if "line" in locations.columns else pl.col("name")
    short_labels = locations.filter(~is_usable).select(label).to_series().to_list()
    if missing_labels:
        warn(
            f"{source}: excluded {format_count(len(missing_labels), 'interval')} outside the genome "
            f"({format_truncated_list(missing_labels)})"
        )
    if short_labels:
        warn(
            f"{source}: excluded {format_count(len(short_labels), 'sequence')} with {MIN_MOTIF_WIDTH} or fewer known "
            f"bases ({format_truncated_list(short_labels)})"
        )
    if clipped_count:
        warn(f"{source}: truncated {format_count(clipped_count, 'window')} at a chromosome end")
    location_columns = [pl.col(name).cast(dtype) for name, dtype in _LOCATION_SCHEMA.items()]
    passthrough_columns = [name for name in _PASSTHROUGH_COLUMNS if name in locations.columns]
    usable_locations = locations[usable_indices].select(*location_columns, *passthrough_columns)
    skipped_count = len(missing_labels) + len(short_labels)
    return Peaks(bases.take(usable_indices), usable_locations, is_rna, skipped_count, clipped_count)


def _select_input_windows(
    windows: list[tuple[pl.DataFrame, DnaBlock]], input_index: int
) -> list[tuple[pl.DataFrame, DnaBlock]]:
    """Return the rows and sequences of `windows` whose `input_index` column matches, omitting empty chromosomes."""
    selected_windows = []
    for table, bases in windows:
        row_indices = np.flatnonzero(table["input_index"] == input_index)
        if len(row_indices):
            selected_windows.append((table[row_indices], bases.take(row_indices)))
    return selected_windows


def _load_inputs(
    inputs: list[RecordBatch | Intervals], genome: SequenceInput | None, options: FindOptions, needs_control_pool: bool
) -> tuple[list[Peaks], DnaBlock | None]:
    """Convert `inputs`, the sequences and optionally the controls, to `Peaks`, reading `genome` at most once.

    Also return a pool of other genomic windows, which is meaningful only if `needs_control_pool` is true, and is None
    without a `genome`.
    """
    if isinstance(inputs[0], RecordBatch):
        require(
            options.window is None and options.rank_by in (None, "none"),
            "--window and --rank-by require BED or narrowPeak input; to rank a FASTA file, use --ranked",
        )
    peaks_by_index = {}
    intervals_by_index = {}
    for index, parsed_input in enumerate(inputs):
        if isinstance(parsed_input, RecordBatch):
            peaks_by_index[index] = _build_peaks_from_records(parsed_input, options)
        else:
            intervals_by_index[index] = parsed_input
    if genome is None and intervals_by_index:
        source = next(iter(intervals_by_index.values())).source
        raise InputError(f"{source}: contains intervals; specify --genome to extract their sequences")

    control_pool = None
    if genome is not None and (intervals_by_index or needs_control_pool):
        # Controls are not ranked, so their file needs no rank column.
        options_by_index = (options, replace(options, ranked=False, rank_by="none"))
        tables = [
            _build_window_table(intervals, options_by_index[index]).with_columns(input_index=index)
            for index, intervals in intervals_by_index.items()
        ]
        requested_windows = (
            pl.concat(tables, how="vertical_relaxed") if tables else pl.DataFrame(schema=_LOCATION_SCHEMA)
        )
        control_length = None
        if needs_control_pool:
            lengths = (
                peaks_by_index[0].bases.lengths if 0 in peaks_by_index else tables[0]["requested_length"].to_numpy()
            )
            control_length = int(np.quantile(lengths, _CONTROL_LENGTH_QUANTILE))
        rng = np.random.default_rng(options.seed)
        extracted = extract_genome_windows(read_chromosomes(genome), requested_windows, control_length, rng)
        for index, intervals in intervals_by_index.items():
            peaks_by_index[index] = _build_peaks_from_windows(
                _select_input_windows(extracted.windows, index), intervals
            )
        control_pool = extracted.control_pool
    return [peaks_by_index[index] for index in range(len(inputs))], control_pool


def load_peaks(
    sequences: SequenceInput | Intervals,
    control: SequenceInput | Intervals | None,
    genome: SequenceInput | None,
    options: FindOptions,
) -> tuple[Peaks, Controls]:
    """Load `sequences` and their controls: `control` if specified, else windows of `genome`, else shuffles."""
    inputs = [_read_input(sequences, "sequence")]
    if control is not None:
        inputs.append(_read_input(control, "control"))
    loaded_peaks, control_pool = _load_inputs(inputs, genome, options, needs_control_pool=control is None)
    peaks = loaded_peaks[0]
    if control is not None:
        control_bases = loaded_peaks[1].bases
        require(
            control_bases.sequence_count >= _MIN_CONTROL_COUNT,
            f"--control must contain at least {_MIN_CONTROL_COUNT} usable sequences; "
            f"got {control_bases.sequence_count}",
        )
        return peaks, RealControls(control_bases, "given")
    if control_pool is None:
        return peaks, Shuffles()
    require(
        control_pool.sequence_count >= _MIN_CONTROL_COUNT,
        f"--genome must contain at least {_MIN_CONTROL_COUNT} control windows outside the input sequences; "
        f"got {control_pool.sequence_count}",
    )
    return peaks, RealControls(control_pool, "genome")


def load_sequences(
    sequences: SequenceInput | Intervals,
    genome: SequenceInput | None,
    options: FindOptions,
    group_column: str | None = None,
) -> Peaks:
    """Load `sequences` without controls. `group_column` is a column of the peak file to keep as `group`."""
    parsed_input = _read_input(sequences, "sequence", group_column)
    if group_column is not None and isinstance(parsed_input, RecordBatch):
        raise InputError(f"--groups {group_column}: no such file; for FASTA input, specify a table of names and groups")
    (peaks,), _ = _load_inputs([parsed_input], genome, options, needs_control_pool=False)
    return peaks


def load_whole_peaks(sequences: SequenceInput, genome: SequenceInput, window: int | None) -> Peaks:
    """Extract each interval of the peak file `sequences` from `genome` in full, ignoring its summit.

    A fixed-size window is extracted instead if `window` is specified, or if the interval is a single-base summit.
    """
    intervals = _read_input(sequences, "sequence")
    if isinstance(intervals, RecordBatch):
        raise InputError(f"{intervals.source}: contains sequences, but --genome applies only to peaks; omit --genome")
    if window is None:
        single_base_summit = pl.when(pl.col("end") - pl.col("start") <= 1).then("summit")
        intervals = replace(intervals, table=intervals.table.with_columns(single_base_summit))
    return load_sequences(intervals, genome, FindOptions(window=window, rank_by="none"))
