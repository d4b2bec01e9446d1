"""Detect and read peak formats: BED, narrowPeak, the tables of MACS, SEACR, HOMER and DiffBind, and region strings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from bychance.errors import InputError, require, warn
from bychance.formats.cells import normalize_column_name
from bychance.formats.headers import Header, match_column_aliases
from bychance.formats.intervals import BED_COLUMNS, find_intervals_header, parse_interval_rows, starts_with_interval
from bychance.formats.tables import Table, raise_on_invalid_row

_SIGNAL_COLUMNS = ("signalValue", "pValue", "qValue")
PEAK_SCORE_COLUMNS = ("score", *_SIGNAL_COLUMNS)
_BROAD_PEAK_COLUMNS = (*BED_COLUMNS, "name", "score", "strand", *_SIGNAL_COLUMNS)
_NARROW_PEAK_COLUMNS = (*_BROAD_PEAK_COLUMNS, "summit")
_HOMER_COLUMNS = ("name", *BED_COLUMNS, "strand", "score")
_COLUMN_ALIASES = {
    "name": "name peakid peakname id peak",
    "strand": "strand",
    "score": "score findpeaksscore peakscore pileup",
    "signalValue": "signalvalue foldenrichment normalizedtagcount conc",
    "pValue": "log10pvalue 10log10pvalue pvalue",
    "qValue": "log10qvalue qvalue fdr",
    "summit": "abssummit summit",
}

# Column names that identify the program that wrote a table. All these programs use 1-based coordinates.
_MACS_COLUMN_NAMES = {"abssummit", "pileup", "10log10pvalue"}
_GRANGES_COLUMN_NAMES = {"seqnames"}
_CENTRED_PEAK_COLUMN_NAMES = {"peakid", "conc"}
"""HOMER and DiffBind, which centre their peaks on the summit."""
_ONE_BASED_COLUMN_NAMES = _MACS_COLUMN_NAMES | _GRANGES_COLUMN_NAMES | _CENTRED_PEAK_COLUMN_NAMES

_MIN_PEAKS_PER_WIDTH = 10
"""Peaks count as fixed-width if there is at most one distinct width for this many peaks, rounding up."""
_MIN_VALID_SUMMIT_FRACTION = 0.98
_MEDIAN_RELATIVE_SUMMIT_RANGE = (0.15, 0.85)

_REGION_PATTERN = r"(?P<chrom>\S+?)[:_-](?P<start>\d[\d,]*)[-_\u2013](?P<end>\d[\d,]*)(?:[(:](?P<strand>[-+.*])\)?)?"
_TITLE_REGION_PATTERN = (
    r"^(?:\S*::|\S+\s+range=)?(?P<chrom>[^\s:]+):(?P<start>\d+)-(?P<end>\d+)(?:(?:\(|.*\sstrand=)(?P<strand>[-+]))?"
)
_TWO_COORDINATES_PATTERN = r'[^\s,;][\s,;"]+(\d+(\.\d*)?([eE]\+?\d+)?([\s,;"]+|$)){2}'


@dataclass(frozen=True)
class Intervals:
    """Genomic intervals, in 0-based, half-open coordinates."""

    source: str
    """The name of the input, for messages."""
    table: pl.DataFrame
    """`line`, `chrom`, `start`, `end`, `strand`; and, null if unknown, `PEAK_SCORE_COLUMNS`, `name` and `summit` (a
    position on the chromosome)."""


def is_peak_line(line: str) -> bool:
    """Return whether `line` has a region such as `chr1:100-200`, or a name and two coordinates.

    Comments and the title lines of FASTA and FASTQ do not count.
    """
    is_region = re.match(rf'{_REGION_PATTERN}([\s,;"]|$)', line.strip())
    has_coordinates = bool(is_region or re.search(_TWO_COORDINATES_PATTERN, line))
    return has_coordinates and line.lstrip()[0] not in "#>@;"


def _parse_regions(region_texts: pl.Series, pattern: str) -> pl.DataFrame:
    """Extract the groups `chrom`, `start`, `end` and `strand` of `pattern`, with integer coordinates, or nulls."""
    regions = region_texts.str.extract_groups(pattern).struct.unnest()
    return regions.with_columns(pl.col("start", "end").str.replace_all(",", "").cast(pl.Int64, strict=False))


def parse_title_coordinates(titles: Sequence[str], sequence_lengths: pl.Series) -> pl.DataFrame:
    """Return the `chrom`, `left` (0-based start) and `strand` in each FASTA title such as `chr1:100-200(-)`.

    bedtools writes 0-based starts, and samtools and UCSC 1-based ones; the sequence's length determines which. A title
    that has no region, or whose region fits neither convention, gives a row of nulls.
    """
    regions = _parse_regions(pl.Series(titles, dtype=pl.String), _TITLE_REGION_PATTERN)
    regions = regions.with_columns(left=pl.col("end") - sequence_lengths)
    matches_length = (pl.col("start") - pl.col("left")).is_between(0, 1) & (pl.col("left") >= 0)
    return regions.select(pl.when(matches_length).then(pl.col("chrom", "left", "strand")))


def _parse_floats(*column_keys: str) -> pl.Expr:
    """Parse the columns as Float64, accepting decimal commas. NaN and malformed cells become null."""
    cells = pl.col(column_keys).cast(pl.String).str.replace(",", ".")
    return cells.cast(pl.Float64, strict=False).fill_nan(None)


def _read_text_rows(table: Table, header: Header) -> pl.DataFrame:
    """Read the rows as text, adding a null column for each narrowPeak column that `header` does not select."""
    rows = table.read_rows(header, free_text_columns=_NARROW_PEAK_COLUMNS[len(BED_COLUMNS) :])
    absent_keys = [key for key in _NARROW_PEAK_COLUMNS if key not in rows.columns]
    return rows.with_columns(pl.lit(None, pl.String).alias(key) for key in absent_keys)


def _read_region_peaks(table: Table, header: Header) -> pl.DataFrame:
    """Read 1-based regions such as `chr1:1000-1200`, as a genome browser shows them, as 0-based peaks."""
    rows = _read_text_rows(table, header)
    regions = _parse_regions(rows["chrom"], f"^{_REGION_PATTERN}$")
    rows = rows.with_columns(*regions, raw_region="chrom")
    raise_on_invalid_row(
        rows,
        pl.col("start") > pl.col("end"),
        table.source,
        "expected a region such as chr1:1000-1200; got {raw_region!r}",
    )
    return rows.with_columns((pl.col("start") - 1).clip(0), summit=None)


def _read_caller_peaks(table: Table, header: Header, is_one_based: bool, is_centred: bool) -> pl.DataFrame:
    """Read a peak caller's table as 0-based peaks, with `summit` on the chromosome and -log10 `pValue` and `qValue`.

    The table's summit is a position on the chromosome or, as in MACS 1, an offset from the start. If `is_centred` and
    the peaks have a fixed width, a missing summit is the midpoint.
    """
    start = pl.col("start")
    end = pl.col("end")
    coordinate_base = int(is_one_based)
    rows = parse_interval_rows(_read_text_rows(table, header), table.source, allow_zero_length=True)
    rows = rows.with_columns((start - coordinate_base).clip(0), _parse_floats("pValue", "qValue"))

    summit = _parse_floats("summit") - coordinate_base
    fraction_inside_peak = summit.is_between(start, end).mean().fill_null(0)
    is_absolute = rows.select(fraction_inside_peak > 0.5).item()
    if not is_absolute:
        summit = summit + start
    has_fixed_width = ((end - start).n_unique() * _MIN_PEAKS_PER_WIDTH) <= pl.len() + (_MIN_PEAKS_PER_WIDTH - 1)
    if is_centred and rows.select(has_fixed_width).item():
        summit = summit.fill_null((start + end) // 2)

    # Probabilities are converted to -log10, so that a stronger peak has a larger value, as in narrowPeak.
    probability_keys = [key for key in ("pValue", "qValue") if rows[key].is_between(0, 1).all()]
    valid_summit = pl.when(summit.is_between(start, end)).then(summit)
    return rows.with_columns(-pl.col(probability_keys).log10(), summit=valid_summit)


def _has_summit_column(rows: pl.DataFrame, source: str) -> bool:
    """Return whether the last column of ten-column `rows` is narrowPeak's summit offset, and not an extra BED column.

    It is if the file name `source` says narrowPeak, or if the values are offsets near the middle of the peaks and
    columns 7 to 10 are not all non-negative integers.
    """
    if "narrowpeak" in source.lower():
        return True
    summit_offset = _parse_floats("summit")
    peak_length = pl.col("end") - pl.col("start")
    # narrowPeak writes -1 for an unknown summit.
    is_valid_offset = (summit_offset == summit_offset.floor()) & summit_offset.is_between(-1, peak_length)
    are_most_valid = is_valid_offset.fill_null(False).mean() > _MIN_VALID_SUMMIT_FRACTION
    median_relative_offset = (summit_offset / peak_length).filter(summit_offset >= 0).median()
    is_central = median_relative_offset.is_between(*_MEDIAN_RELATIVE_SUMMIT_RANGE).fill_null(True)
    if not rows.select(are_most_valid & is_central).item():
        return False
    is_count_column = pl.col(*_SIGNAL_COLUMNS, "summit").str.contains(r"^\d+$").all(ignore_nulls=False)
    if rows.select(pl.all_horizontal(is_count_column)).item():
        warn(
            f"{source}: columns 7 to 10 were read as counts; "
            "if column 10 is the summit, rename the file to end in .narrowPeak"
        )
        return False
    return True


def _read_bed_peaks(table: Table, header: Header) -> pl.DataFrame:
    """Read BED, narrowPeak, broadPeak or SEACR peaks, with `summit` as a position on the chromosome.

    Columns 7 to 10 are nulled unless they fit narrowPeak or broadPeak, or the header names them as scores.
    """
    rows = parse_interval_rows(_read_text_rows(table, header), table.source, allow_zero_length=True)
    # SEACR's columns 4 to 6 are the total signal, the maximum signal, and the region that has the maximum.
    max_signal_regions = _parse_regions(rows["strand"], f"^{_REGION_PATTERN}$")
    is_seacr = not max_signal_regions["start"].has_nulls()
    if is_seacr:
        midpoints = (max_signal_regions["start"] + max_signal_regions["end"]) // 2
        return rows.with_columns(signalValue="name", summit=midpoints)

    cell_counts = rows["cells"] - header.column_indices["chrom"]
    is_narrow_peak = (cell_counts == len(_NARROW_PEAK_COLUMNS)).all() and _has_summit_column(rows, table.source)
    # BED9 has thickStart where broadPeak has its signal.
    signal_differs_from_start = (_parse_floats("signalValue") != pl.col("start")).all()
    is_broad_peak = (cell_counts == len(_BROAD_PEAK_COLUMNS)).all() and rows.select(signal_differs_from_start).item()
    named_indices = match_column_aliases(header.column_names, _COLUMN_ALIASES)
    signal_columns = [
        pl.when(is_narrow_peak or is_broad_peak or key in named_indices).then(key).alias(key) for key in _SIGNAL_COLUMNS
    ]
    summit = _parse_floats("summit") + pl.col("start")
    valid_summit = pl.when(is_narrow_peak, summit.is_between("start", "end", "left")).then(summit)
    return rows.with_columns(*signal_columns, summit=valid_summit)


def _add_group_column(header: Header, group_column: str | None, source: str) -> Header:
    """Return `header`, extended to read `group_column` as `group` unless it is None.

    `group_column` is a name in the header, a BED column name or a 1-based number. Otherwise raise `InputError`.
    """
    if group_column is None:
        return header
    extended_header = header.with_named_column("group", group_column)
    if "group" in extended_header.column_indices:
        return extended_header
    if group_column.isdecimal():
        group_index = int(group_column) - 1
    else:
        group_index = header.column_indices.get(group_column.lower(), -1)
    column_count = len(header.column_names)
    choices = f"a column number up to {column_count}"
    if header.has_header_line:
        choices = f"one of {', '.join(filter(None, header.column_names))}, or {choices}"
    require(
        0 <= group_index < column_count,
        f"--groups {group_column}: is neither a file nor a column of {source}; specify {choices}",
    )
    return header.with_columns(group=group_index)


def _read_interval_peaks(table: Table, header: Header, group_column: str | None) -> pl.DataFrame:
    """Read a table whose `header` locates `BED_COLUMNS`: as a peak caller's if its column names say so, else as BED."""
    # HOMER appends its command line to the first column's name, in parentheses.
    normalized_names = [normalize_column_name(name.partition(" (")[0]) for name in header.column_names]
    named_indices = match_column_aliases(header.column_names, _COLUMN_ALIASES)
    is_one_based = not _ONE_BASED_COLUMN_NAMES.isdisjoint(normalized_names)
    if not is_one_based and "summit" not in named_indices:
        header = _add_group_column(header.with_columns(**named_indices), group_column, table.source)
        return _read_bed_peaks(table, header)
    column_indices = {key: header.column_indices[key] for key in BED_COLUMNS} | named_indices
    if "peakid" in normalized_names:
        column_indices["name"] = normalized_names.index("peakid")
    header = replace(header, column_indices=column_indices, allows_non_data_lines=is_one_based)
    header = _add_group_column(header, group_column, table.source)
    is_centred = not _CENTRED_PEAK_COLUMN_NAMES.isdisjoint(normalized_names)
    return _read_caller_peaks(table, header, is_one_based, is_centred)


def _read_peak_rows(table: Table, group_column: str | None) -> pl.DataFrame:
    """Detect the peak format of `table` and read it as narrowPeak's columns, or raise `InputError`."""
    header = find_intervals_header(table, _NARROW_PEAK_COLUMNS)
    if header:
        return _read_interval_peaks(table, header, group_column)
    header = table.find_header_by_position(_HOMER_COLUMNS, lambda cells: starts_with_interval(cells[1:]))
    if header:
        header = _add_group_column(header, group_column, table.source)
        return _read_caller_peaks(table, header, is_one_based=True, is_centred=False)
    header = table.find_header_by_position(["chrom"], lambda cells: re.fullmatch(_REGION_PATTERN, cells[0]))
    if header:
        header = _add_group_column(header, group_column, table.source)
        return _read_region_peaks(table, header)
    raise InputError(
        f"{table.source}: contains no line with a chromosome, a start and an end; expected a BED or peak file"
    )


def read_peaks(table: Table, group_column: str | None = None) -> Intervals:
    """Read peaks in any supported format. An interval of at most one base, as in summits.bed, is its own summit.

    `group_column`, a column name or 1-based number, is added to the result as the column `group`.
    """
    rows = _read_peak_rows(table, group_column)
    require(len(rows), f"{table.source}: contains no peaks")
    is_single_base = pl.col("end") - pl.col("start") <= 1
    summit = pl.col("summit").cast(pl.Int64).fill_null(pl.when(is_single_base).then("start"))
    strand = pl.when(pl.col("strand").is_in(["-", "+"])).then("strand").otherwise(pl.lit("."))
    label_keys = ["name"] if group_column is None else ["name", "group"]
    scores = _parse_floats(*PEAK_SCORE_COLUMNS)
    peaks = rows.select("line", *BED_COLUMNS, scores, summit, *label_keys, strand=strand)
    return Intervals(table.source, peaks)
