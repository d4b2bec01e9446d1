"""Read a text file or a spreadsheet workbook as numbered lines."""

import csv
import io
from collections.abc import Iterator
from typing import NamedTuple, TextIO

import polars as pl
lazy from python_calamine import CalamineError, CalamineWorkbook

from bychance.errors import InputError, require
from bychance.formats.input_files import SAVE_AS_UTF8_HINT, FilePath, decode_stream, open_bytes

_BLOCK_CHARACTER_COUNT = 1 << 22
_FIRST_READ_DIVISOR = 16
"""The first read, which is used to find the header, is smaller than a block by this factor."""
_BOUNDARY_LINE_COUNT = 50
"""The number of lines at the end of each read that are split, since they may be a footer or part of a longer row."""
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""The magic bytes of ZIP (.xlsx, .ods) and of OLE2 (.xls) files."""


def split_numbered_lines(text: str, source: str, first_line_number: int = 1) -> pl.DataFrame:
    """Split `text` into a frame with the columns `text` and `line` (the line number).

    Lines of only whitespace, separators and quotation marks are dropped. `source` names the input in error messages.
    """
    require("\0" not in text, f"{source}: is not UTF-8 text; {SAVE_AS_UTF8_HINT}")
    content = b"\n" + text.encode(errors="replace")
    lines = pl.read_lines(content, name="text").slice(1)
    numbered_lines = lines.with_columns(line=pl.int_range(pl.len()) + first_line_number)
    return numbered_lines.filter(pl.col("text").str.contains(r'[^\s,;"]'))


def _convert_workbook_to_tsv(workbook_bytes: bytes, source: str) -> TextIO:
    """Return a workbook's only non-empty sheet as tab-separated text. Raise `InputError` if there are several."""
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(workbook_bytes))
        rows_by_sheet = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in workbook.sheet_names
        }
    except CalamineError as error:
        raise InputError(
            f"{source}: cannot be parsed as a workbook ({error}); extract it if it is an archive, or save it as CSV"
        ) from None
    nonempty_sheets = [name for name, rows in rows_by_sheet.items() if rows]
    require(
        len(nonempty_sheets) < 2,
        f"{source}: has several sheets ({', '.join(nonempty_sheets)}); save the required sheet as a separate file",
    )
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter="\t", lineterminator="\n")
    for name in nonempty_sheets:
        # A workbook stores integers as floats.
        writer.writerows(
            [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).replace("\n", " ") for cell in row]
            for row in rows_by_sheet[name]
        )
    return io.StringIO(buffer.getvalue())


class Block(NamedTuple):
    """Complete lines from the middle of a large file, as one unsplit string."""

    text: str
    first_line_number: int
    line_count: int


def read_blocks(path: FilePath) -> Iterator[Block | pl.DataFrame]:
    """Yield the lines of a text file or a workbook in order, a few megabytes at a time.

    Most lines of a large file come as unsplit `Block`s. The start of the file, its end and the lines between blocks
    come as frames from `split_numbered_lines`. Raise `InputError` if the file is empty.
    """
    source = str(path)
    line_number = 1
    has_content = False
    with open_bytes(path) as byte_stream:
        if is_workbook(byte_stream):
            handle = _convert_workbook_to_tsv(byte_stream.read(), source)
        else:
            handle = decode_stream(byte_stream)
        while True:
            read_size = _BLOCK_CHARACTER_COUNT if has_content else _BLOCK_CHARACTER_COUNT // _FIRST_READ_DIVISOR
            text = handle.read(read_size) + handle.readline()
            if not text:
                break
            block_line_count = text.count("\n") - _BOUNDARY_LINE_COUNT if has_content else 0
            if block_line_count > 0:
                block_text = text.rsplit("\n", _BOUNDARY_LINE_COUNT + 1)[0] + "\n"
                yield Block(block_text, line_number, block_line_count)
                text = text[len(block_text) :]
                line_number += block_line_count
            lines = split_numbered_lines(text, source, line_number)
            if len(lines):
                has_content = True
                yield lines
            line_number += text.count("\n")
    require(has_content, f"{path}: is empty")


def to_numbered_lines(chunk: Block | pl.DataFrame, source: str) -> pl.DataFrame:
    """Return an item from `read_blocks` as a frame of `text` and `line`, splitting it if it is a `Block`."""
    if isinstance(chunk, Block):
        return split_numbered_lines(chunk.text, source, chunk.first_line_number)
    return chunk


def read_line_batches(path: FilePath) -> Iterator[pl.DataFrame]:
    """Yield the non-blank lines of `path` as non-empty frames of `text` and `line`, a few megabytes at a time."""
    batches = (to_numbered_lines(chunk, str(path)) for chunk in read_blocks(path))
    return filter(len, batches)


def is_workbook(byte_stream: io.BufferedReader) -> bool:
    """Detect a workbook by its magic bytes, since MACS and NetMHCpan give their text files the extension .xls."""
    return byte_stream.peek(4).startswith(_WORKBOOK_SIGNATURES)


def read_lines(path: FilePath) -> pl.DataFrame:
    """Return all non-blank lines of `path` as a frame of `text` and `line` (the line number, from 1)."""
    return pl.concat(read_line_batches(path))
