"""The reader for all tables: delimited text in any common dialect, workbooks and data frames.

A format finds its `Header` by column names, by column positions or by numeric content, and then reads the rows.
Every non-blank line becomes the header or a row, or is listed in a warning.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

import polars as pl

from bychance.errors import InputError, format_truncated_list, require, warn
from bychance.formats.cells import MISSING_VALUES, PADDING_CHARACTERS, join_multiline_rows, split_lines, unquote_cells
from bychance.formats.header_detection import (
    Line,
    detect_header_by_names,
    detect_header_by_numbers,
    detect_header_by_position,
    guess_separator,
)
from bychance.formats.headers import Header, match_column_aliases
from bychance.formats.input_files import REPLACEMENT_CHARACTER, SAVE_AS_UTF8_HINT
from bychance.formats.lines import Block, to_numbered_lines
from bychance.formats.non_data_lines import FOOTER_SEARCH_LINE_COUNT, find_comment_lines, find_footer_lines

FRAME_FIRST_LINE_NUMBER = 2
"""The line number that messages give to the first row of a data frame, as in a file with a header."""
_SAMPLE_LINE_COUNT = 200
_MAX_CELL_LENGTH_IN_MESSAGE = 60
_METADATA_LINE_PATTERN = '^"?(##|sep=.$)'
"""VCF meta-information and Excel's separator declaration, which header detection ignores."""
_PREAMBLE_LINE_PATTERN = r'^"?(#|sep=.$|track\b|browser\b)'
"""Lines above the header that are skipped without a warning."""
_AMBIGUOUS_COMMA_PATTERN = r"^[-+−]?[1-9]\d{0,2},\d{3}$"


class Table:
    """A text table whose header has not been found yet. Its rows can be read only once."""

    has_invalid_utf8 = False
    """Whether the rows read so far contain bytes that are not valid UTF-8."""

    def __init__(self, chunks: Iterable[Block | pl.DataFrame], source: str) -> None:
        """Read enough of `chunks` to guess the separator and to sample the first lines for header detection.

        `chunks` come from `read_blocks` or `split_numbered_lines`. `source` names the table in messages.
        """
        self.source = source
        self._chunks = iter(chunks)
        self._leading_lines = to_numbered_lines(next(self._chunks), source)
        is_metadata = pl.col("text").str.contains(_METADATA_LINE_PATTERN)
        while len(self._leading_lines.filter(~is_metadata)) < _SAMPLE_LINE_COUNT:
            chunk = next(self._chunks, None)
            if chunk is None:
                break
            self._leading_lines = pl.concat([self._leading_lines, to_numbered_lines(chunk, source)])
        self._separator = guess_separator(self._collect_sample_lines())
        self._leading_lines = join_multiline_rows(self._leading_lines, self._separator)
        self._sample_lines = self._collect_sample_lines()

    def _collect_sample_lines(self) -> list[Line]:
        """Return the first `_SAMPLE_LINE_COUNT` lines that are not metadata. Raise `InputError` if there are none."""
        is_metadata = pl.col("text").str.contains(_METADATA_LINE_PATTERN)
        lines = self._leading_lines.lazy().filter(~is_metadata).head(_SAMPLE_LINE_COUNT).collect()
        require(len(lines), f"{self.source}: contains only comments; expected a table")
        return [Line(*row) for row in lines.iter_rows()]

    def find_header(
        self,
        column_aliases: Mapping[str, str],
        *required_column_sets: set[str],
        is_ragged: bool = False,
        is_data_row: Callable[[dict[str, str]], object] | None = None,
    ) -> Header | None:
        """Return the header line that names all columns of one of `required_column_sets`, or None.

        `column_aliases` maps each column key to its space-separated names, in order of preference; case and
        punctuation are ignored. If rows may be longer than the header (`is_ragged`), `is_data_row` tests whether a
        row, given as cells by key, is valid when its first cell is taken for one of R's row names.
        """
        header = detect_header_by_names(
            self._sample_lines, self._separator, column_aliases, required_column_sets, is_data_row
        )
        return header and replace(header, is_ragged=is_ragged)

    def find_header_by_position(
        self, column_keys: Sequence[str], is_data_row: Callable[[list[str]], object]
    ) -> Header | None:
        """Return the layout for a format whose columns are `column_keys` in that order, or None if no line fits.

        The rows start at the first line whose cells pass `is_data_row`.
        """
        return detect_header_by_position(self._sample_lines, column_keys, is_data_row, self.source)

    def guess_header(self) -> Header | None:
        """Return the layout of a table of numbers with arbitrary column names or none, or None if it has no numbers.

        The result selects no columns to read: add them with `Header.with_columns`.
        """
        return detect_header_by_numbers(self._sample_lines, self._separator)

    def get_lines_above(self, header: Header) -> list[str]:
        """Return the titles and comments above `header`, such as the `##` lines of a VCF."""
        table_start_line = header.line_number if header.has_header_line else header.line_number + 1
        return self._leading_lines.filter(pl.col("line") < table_start_line)["text"].to_list()

    def read_rows(
        self, header: Header, *, free_text_columns: Collection[str] = (), include_all_cells: bool = False
    ) -> pl.DataFrame:
        """Return the rows: `line` (the line number), `cells` (the cell count) and each key of `header.column_indices`.

        Cells are strings, and null past the end of a short row. Invalid UTF-8 raises `InputError`, except in
        `free_text_columns`. `include_all_cells` adds the column `all_cells`, with each row's cells as a list.
        """
        batches = self.iter_row_batches(
            header, free_text_columns=free_text_columns, include_all_cells=include_all_cells
        )
        return pl.concat(batches)

    def iter_row_batches(
        self, header: Header, *, free_text_columns: Collection[str] = (), include_all_cells: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Yield the rows that `read_rows` returns, a few megabytes at a time.

        Titles, comments, repeated headers and the footer are excluded, and are listed in warnings at the end.
        """
        is_below_header = pl.col("line") > header.line_number
        is_header_line = (pl.col("line") == header.line_number) & header.has_header_line
        is_preamble = pl.col("text").str.contains(_PREAMBLE_LINE_PATTERN)
        title_lines = self._leading_lines.filter(~is_below_header, ~is_header_line, ~is_preamble)
        header_texts = self._leading_lines.filter(is_header_line)["text"].to_list()
        comment_line_numbers: list[int] = []
        repeated_header_line_numbers: list[int] = []

        def parse_data_lines(lines: pl.DataFrame) -> pl.DataFrame:
            """Parse `lines` as rows, after recording and removing the comments and the repeated headers."""
            comments = find_comment_lines(lines, header)
            repeated_headers = lines.filter(pl.col("text").is_in(header_texts))["line"].to_list()
            comment_line_numbers.extend(comments)
            repeated_header_line_numbers.extend(repeated_headers)
            if comments or repeated_headers:
                lines = lines.filter(~pl.col("line").is_in(comments + repeated_headers))
            return self._parse_lines(lines, header, free_text_columns, include_all_cells)

        pending_lines = self._leading_lines.filter(is_below_header)
        for chunk in self._chunks:
            block_rows = None
            if isinstance(chunk, Block) and not include_all_cells:
                block_rows = _parse_regular_block(chunk, header, header_texts)
            if block_rows is not None:
                yield parse_data_lines(pending_lines)
                yield block_rows
                pending_lines = pending_lines.clear()
                continue
            pending_lines = pl.concat([pending_lines, to_numbered_lines(chunk, self.source)])
            pending_lines = join_multiline_rows(pending_lines, header.separator)
            # The last lines stay pending until the next chunk, since they may be the footer.
            if len(pending_lines) > 2 * FOOTER_SEARCH_LINE_COUNT:
                yield parse_data_lines(pending_lines[:-FOOTER_SEARCH_LINE_COUNT])
                pending_lines = pending_lines[-FOOTER_SEARCH_LINE_COUNT:]
        footer_line_numbers = find_footer_lines(pending_lines, header)
        data_line_count = len(pending_lines) - len(footer_line_numbers)
        yield parse_data_lines(pending_lines[:data_line_count])
        if not header.allows_non_data_lines:
            _warn_about_excluded_lines(title_lines["line"].to_list(), self.source, "above the table")
            _warn_about_excluded_lines(comment_line_numbers, self.source, "of comments")
            _warn_about_excluded_lines(repeated_header_line_numbers, self.source, "repeating the header")
            _warn_about_excluded_lines(footer_line_numbers, self.source, "in the footer")

    def _parse_lines(
        self, lines: pl.DataFrame, header: Header, free_text_columns: Collection[str], include_all_cells: bool
    ) -> pl.DataFrame:
        """Split the data `lines` into the columns that `read_rows` returns.

        Raise `InputError` for invalid UTF-8 outside `free_text_columns`, and for non-empty cells past the last column
        unless `header.is_ragged`.
        """
        line_texts = lines["text"]
        has_quotes = line_texts.str.contains('"', literal=True).any()
        split_rows = lines.select("line", cells=split_lines(line_texts, header.separator))
        if not header.is_ragged:
            _raise_on_extra_cells(split_rows, len(header.column_names), self.source)
        cells = pl.col("cells")
        columns = {
            key: unquote_cells(cells.list.get(index, null_on_oob=True), has_quotes)
            for key, index in header.column_indices.items()
        }
        if include_all_cells:
            columns["all_cells"] = cells.list.eval(unquote_cells(pl.element(), has_quotes))
        rows = split_rows.select("line", cells.list.len(), **columns)
        if line_texts.str.contains(REPLACEMENT_CHARACTER, literal=True).any():
            self.has_invalid_utf8 = True
            identifier_columns = [key for key in header.column_indices if key not in free_text_columns]
            raise_on_invalid_utf8(rows, identifier_columns, self.source)
        return rows

    def parse_numeric_column(
        self, rows: pl.DataFrame, column_key: str, display_name: str, allow_missing: bool = False
    ) -> pl.Series:
        """Parse the column `column_key` of `rows`, from `read_rows`, as Float64. Decimal commas are accepted.

        A missing value becomes null if `allow_missing`. Otherwise it raises `InputError`, as does any other cell that
        is not a number. `display_name` names the column in the message.
        """
        cells = rows[column_key]
        if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
            cells = cells.cast(pl.String)
        values = cells.cast(pl.Float64, strict=False).fill_nan(None)
        if not values.has_nulls():
            return values

        # Only the cells that Polars could not parse take the slower path.
        text_rows = rows.select("line", cell=pl.col(column_key).cast(pl.String).fill_null(""))
        unparsed_rows = text_rows.filter(values.is_null())
        normalized_cell = pl.col("cell").str.to_lowercase().str.replace("\N{MINUS SIGN}", "-")
        escaped_name = display_name.replace("{", "{{").replace("}", "}}")
        message_prefix = escaped_name + " {cell!r}"

        comma_rows = unparsed_rows.filter(normalized_cell.str.contains(",", literal=True))
        if self._separator != ";" and comma_rows["cell"].str.contains(_AMBIGUOUS_COMMA_PATTERN).all():
            message = f"{message_prefix} may contain a decimal or a thousands separator; write it without a comma"
            raise_on_invalid_row(comma_rows, pl.lit(True), self.source, message)

        value = normalized_cell.str.replace(",", ".").cast(pl.Float64, strict=False).fill_nan(None)
        is_malformed = value.is_null() & ~normalized_cell.is_in(MISSING_VALUES)
        raise_on_invalid_row(unparsed_rows, is_malformed, self.source, f"{message_prefix} is not a number")
        if not allow_missing:
            message = f"{message_prefix} is missing; fill it in or remove the row"
            raise_on_invalid_row(unparsed_rows, value.is_null(), self.source, message)
        unparsed_indices = values.is_null().arg_true()
        return values.scatter(unparsed_indices, unparsed_rows.select(value).to_series())


class FrameTable(Table):
    """A data frame behind the `Table` interface. Its column names are the header, and nothing is guessed."""

    def __init__(self, frame: pl.DataFrame, source: str) -> None:
        self.frame = frame
        self.source = source
        self._separator = "\t"

    def find_header(
        self,
        column_aliases: Mapping[str, str],
        *required_column_sets: set[str],
        is_ragged: bool = False,
        is_data_row: Callable[[dict[str, str]], object] | None = None,
    ) -> Header | None:
        """Match the frame's column names to `column_aliases`. Return None unless a required set is complete."""
        column_indices = match_column_aliases(self.frame.columns, column_aliases)
        if not any(keys <= column_indices.keys() for keys in required_column_sets):
            return None
        return self.guess_header().with_columns(**column_indices)

    def find_header_by_position(
        self, column_keys: Sequence[str], is_data_row: Callable[[list[str]], object]
    ) -> Header | None:
        """Assign `column_keys` to the first columns. Return None unless one of the first rows passes `is_data_row`."""
        text_columns = map(self._select_as_text, range(self.frame.width))
        sample_rows = self.frame.head(_SAMPLE_LINE_COUNT).select(text_columns).rows()
        if not any(is_data_row(list(row)) for row in sample_rows):
            return None
        column_indices = {key: index for index, key in enumerate(column_keys)}
        return self.guess_header().with_columns(**column_indices)

    def guess_header(self) -> Header:
        """Return a header with the frame's column names, which selects no columns to read."""
        return Header(line_number=1, separator="\t", column_names=self.frame.columns, column_indices={})

    def get_lines_above(self, header: Header) -> list[str]:
        """Return no lines, since a data frame has no titles or comments."""
        return []

    def _select_as_text(self, column_index: int) -> pl.Expr:
        """Return the frame's column as stripped strings, with "" for missing values, or null if it does not exist."""
        if column_index >= self.frame.width:
            return pl.lit(None, pl.String)
        column = pl.nth(column_index)
        dtype = self.frame.dtypes[column_index]
        if dtype == pl.List:
            column = column.cast(pl.List(pl.String)).list.join(",")
        elif dtype.is_float():
            # pandas converts integers to floats if one is missing, and patient 1.0 must match patient 1.
            column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        return column.cast(pl.String).str.strip_chars().fill_null("")

    def iter_row_batches(
        self, header: Header, *, free_text_columns: Collection[str] = (), include_all_cells: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Yield the entire frame as one batch, with the columns that `Table.read_rows` describes."""
        columns = {key: self._select_as_text(index) for key, index in header.column_indices.items()}
        if include_all_cells:
            columns["all_cells"] = pl.concat_list(map(self._select_as_text, range(self.frame.width)))
        line_number = pl.int_range(pl.len()) + FRAME_FIRST_LINE_NUMBER
        yield self.frame.select(line=line_number, cells=pl.lit(self.frame.width, pl.UInt32), **columns)


def _parse_regular_block(block: Block, header: Header, header_texts: list[str]) -> pl.DataFrame | None:
    """Parse `block` with Polars's CSV parser, which gives the result of `Table._parse_lines` several times as fast.

    Return None unless every line is a full data row: not blank, a comment or one of `header_texts`, without invalid
    UTF-8, and with exactly the header's number of cells.
    """
    text = block.text
    separator = header.separator
    column_count = len(header.column_names)
    if separator == " " or any(substring in text for substring in (REPLACEMENT_CHARACTER, "\0", *header_texts)):
        return None
    if "#" in text and re.search('(?m)^"?#', text):
        return None
    if max(header.column_indices.values(), default=column_count) >= column_count:
        return None

    schema = dict.fromkeys(map(str, range(column_count)), pl.String)
    try:
        # The added header line stops Polars from taking the block's first bytes for a compression signature.
        content = (separator.join(schema) + "\n" + text).encode()
        cells = pl.read_csv(content, separator=separator, quote_char=None, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    # Polars rejects a long row, but pads a short one as if its last cells were empty.
    expected_separator_count = block.line_count * (column_count - 1)
    if cells[:, -1].has_nulls() and text.count(separator) != expected_separator_count:
        return None

    has_quotes = '"' in text
    needs_stripping = has_quotes or any(padding in text for padding in PADDING_CHARACTERS.replace(separator, ""))
    columns = {
        key: unquote_cells(pl.nth(index), has_quotes) if needs_stripping else pl.nth(index)
        for key, index in header.column_indices.items()
    }
    line_number = pl.int_range(pl.len()) + block.first_line_number
    rows = cells.fill_null("").select(line=line_number, cells=pl.lit(column_count, pl.UInt32), **columns)
    data_column_indices = range(rows.width - len(columns), rows.width)
    is_empty_row = pl.all_horizontal(pl.nth(index) == "" for index in data_column_indices)
    if rows.select(is_empty_row.any()).item() or len(rows) != block.line_count:
        return None
    return rows


def _raise_on_extra_cells(split_rows: pl.DataFrame, column_count: int, source: str) -> None:
    """Raise `InputError` if a list in `split_rows["cells"]` has a non-empty cell after the first `column_count`."""
    cells = pl.col("cells")
    long_rows = split_rows.filter(cells.list.len() > column_count)
    if not len(long_rows):
        return
    has_extra_content = cells.list.slice(column_count).list.join("").str.contains(r'[^\s"]')
    raise_on_invalid_row(
        long_rows.with_columns(cell_count=cells.list.len()),
        has_extra_content,
        source,
        f"more cells than columns (got {{cell_count}}, expected {column_count}); "
        "name every column, and quote text that contains the separator",
    )


def _warn_about_excluded_lines(line_numbers: Sequence[int], source: str, reason: str) -> None:
    """Warn, if there are `line_numbers`, in the form "file: excluded 2 lines `reason` (lines 4, 9)"."""
    if not line_numbers:
        return
    noun = "line" if len(line_numbers) == 1 else "lines"
    line_list = format_truncated_list(line_numbers)
    warn(f"{PurePath(source).name}: excluded {len(line_numbers):,} {noun} {reason} ({noun} {line_list})")


def drop_invalid_rows(rows: pl.DataFrame, is_invalid: pl.Expr, source: str, reason: str) -> pl.DataFrame:
    """Return `rows` without those for which `is_invalid` is true or null.

    A warning lists the `line` of each dropped row, in the form "`source`: excluded 2 lines `reason` (lines 4, 9)".
    """
    invalid_rows = rows.filter(is_invalid.fill_null(True))
    line_numbers = invalid_rows["line"].unique(maintain_order=True).to_list()
    _warn_about_excluded_lines(line_numbers, source, reason)
    return rows.filter(~is_invalid)


def raise_on_invalid_row(rows: pl.DataFrame, is_invalid: pl.Expr, source: object, message_template: str) -> None:
    """Raise `InputError`, naming `source` and the `line`, for the first row in which `is_invalid` is true or null.

    `message_template` is a `str.format` template whose fields are columns of `rows`.
    """
    invalid_rows = rows.filter(is_invalid.fill_null(True))
    if not len(invalid_rows):
        return
    row = invalid_rows.row(0, named=True)
    cell_texts = {key: "" if value is None else str(value)[:_MAX_CELL_LENGTH_IN_MESSAGE] for key, value in row.items()}
    raise InputError(f"{source}, line {row['line']}: {message_template.format(**cell_texts)}")


def raise_on_invalid_utf8(rows: pl.DataFrame, column_keys: Iterable[str], source: str) -> None:
    """Raise `InputError` if a cell in one of the columns `column_keys` was decoded from invalid UTF-8.

    Identifiers in a legacy encoding would lose their accented characters, and two distinct ones could become equal.
    """
    has_invalid_bytes = pl.col("cell").str.contains(REPLACEMENT_CHARACTER, literal=True)
    for key in column_keys:
        cells = rows.select("line", cell=key).drop_nulls()
        raise_on_invalid_row(cells, has_invalid_bytes, source, f"{{cell!r}} is not valid UTF-8; {SAVE_AS_UTF8_HINT}")
