"""Reading FASTA and FASTQ, and writing FASTA."""

import math
import re
import string
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TextIO, cast

import numpy as np
lazy from Bio.SeqIO.QualityIO import FastqGeneralIterator

from bychance.errors import InputError, require
from bychance.formats.input_files import REPLACEMENT_CHARACTER, SAVE_AS_UTF8_HINT, FilePath, open_text
from bychance.sequences.alphabet import INVALID_CODE, PROTEIN, Alphabet
from bychance.sequences.sequence_set import SequenceSet, get_sequence_name

Record = tuple[str, str]
"""A title and a sequence, with its original case and gaps."""

RECORD_BATCH_SIZE = 1 << 19
"""The number of records that completes a batch, unless the batch's residue count allows more."""
_MIN_MEAN_RECORD_LENGTH = 64
"""Relates a batch's residue count to its maximum number of records, which bounds the memory for titles."""
_MAX_PROTEIN_LENGTH = 100_000
_READ_BLOCK_SIZE = 1 << 18
_TYPICAL_LINE_LENGTH = 64
_MAX_UTF8_CHARACTER_BYTES = 4
_UPPER_CASE_TABLE = bytes.maketrans(string.ascii_lowercase.encode(), string.ascii_uppercase.encode())
_IGNORED_BYTES = (string.whitespace + string.digits).encode()
_SEQUENCE_LINE = re.compile(r"[A-Z*]{20,}|[a-z*]{30,}")
_COMMENT_OR_INDENT = re.compile(r"\n(?:[;#!].*|(?:[^\S\n]|\ufeff)+(?:[;#!].*)?)")


class _LineReader:
    """Adapts an iterator of lines to the part of the file interface that Biopython's FASTQ parser uses."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines

    def __iter__(self) -> Iterator[str]:
        return self._lines

    def read(self, _size: int) -> str:
        """Return an empty string. Biopython calls `read(0)` only to check that a file is in text mode."""
        return ""

    def readline(self) -> str:
        return next(self._lines, "")


def read_records(path: FilePath) -> Iterator[Record]:
    """Yield the `(title, sequence)` records of the FASTA or FASTQ file at `path`."""
    with open_text(path) as handle:
        yield from parse_records(handle, str(path))


def parse_records(stream: Iterable[str], source: str) -> Iterator[Record]:
    """Yield the `(title, sequence)` records in `stream`, an open file or other iterable of FASTA or FASTQ lines.

    Comments and text above the first record are skipped. `source` names the input in error messages.
    """
    lines = iter(stream)
    first_header = _read_first_header(lines, source)
    if first_header.startswith(">"):
        first_title = first_header[1:].rstrip()
        yield from _parse_fasta(first_title, _read_text_blocks(stream, lines))
    else:
        yield from _parse_fastq(chain([first_header], lines), source)


def _read_first_header(lines: Iterator[str], source: str) -> str:
    """Consume `lines` through the first that starts with `>` or `@`, and return that line without indentation.

    Raise `InputError` if there is none, or if a sequence or binary data precedes it.
    """
    is_empty = True
    for line_number, line in enumerate(lines, 1):
        text = line.lstrip()
        require("\0" not in text, f"{source}: is not UTF-8 text; save it as plain FASTA or FASTQ")
        if text.startswith((">", "@")):
            return text
        if text:
            is_empty = False
        require(
            not _SEQUENCE_LINE.fullmatch(text.rstrip()),
            f"{source}, line {line_number}: a sequence without a header; add a line such as '>name' above it",
        )
    cause = "is empty" if is_empty else "has no line that starts with '>' or '@'"
    raise InputError(f"{source}: {cause}; expected a FASTA or FASTQ file")


def _parse_fastq(lines: Iterator[str], source: str) -> Iterator[Record]:
    """Yield the `(title, sequence)` records in FASTQ `lines`, discarding the quality scores."""
    record_count = 0
    try:
        for title, sequence, _ in FastqGeneralIterator(cast(TextIO, _LineReader(lines))):
            record_count += 1
            yield title, sequence
    except ValueError as error:
        cause = str(error).rstrip(".")
        raise InputError(f"{source}, FASTQ record {record_count + 1}: {cause}; the file may be truncated") from None


def _read_text_blocks(stream: Iterable[str], lines: Iterator[str]) -> Iterator[str]:
    """Yield the remaining FASTA text of `stream`, whose iterator is `lines`, in blocks of about `_READ_BLOCK_SIZE`.

    A block may end inside a sequence line, but never inside a title or a comment.
    """
    if not hasattr(stream, "read"):
        while block := "".join(islice(lines, _READ_BLOCK_SIZE // _TYPICAL_LINE_LENGTH)):
            yield block
        return
    while block := stream.read(_READ_BLOCK_SIZE):
        last_line_start = block.rpartition("\n")[2].lstrip()[:1]
        # A blank last line is also completed, since its type is not yet known.
        if last_line_start in ("", ">", ";", "#", "!"):
            block += next(lines, "")
        yield block


def _parse_fasta(first_title: str, blocks: Iterable[str]) -> Iterator[Record]:
    """Yield the `(title, sequence)` records in the `blocks` of FASTA text that follow the line with `first_title`.

    Parsing line by line, as Biopython does, would take longer than the search itself.
    """
    title = first_title
    sequence_parts: list[str] = []
    for block in blocks:
        sequence_text, *record_texts = _COMMENT_OR_INDENT.sub("\n", "\n" + block).split("\n>")
        for record_text in record_texts:
            sequence_parts.append(_remove_whitespace(sequence_text))
            yield title, "".join(_drain_list(sequence_parts))
            title, _, sequence_text = record_text.partition("\n")
            title = title.rstrip()
        sequence_parts.append(_remove_whitespace(sequence_text))
    yield title, "".join(_drain_list(sequence_parts))


def _remove_whitespace(text: str) -> str:
    """Return `text` without line breaks and spaces."""
    for character in "\n\r ":
        if character in text:
            text = text.replace(character, "")
    return text


def _drain_list[Item](items: list[Item]) -> list[Item]:
    """Move `items` into a new list, so that a generator can yield them without keeping a reference."""
    drained_items = items.copy()
    items.clear()
    return drained_items


@dataclass(frozen=True)
class RecordBatch:
    """Records whose alphabet is not yet known."""

    source: str
    """The name of the input in messages."""
    titles: list[str]
    sequences: list[bytes]
    """In upper case, without whitespace, digits or gaps."""

    def drop_empty_records(self) -> RecordBatch:
        if all(self.sequences):
            return self
        titles = [title for title, sequence in zip(self.titles, self.sequences, strict=True) if sequence]
        sequences = [sequence for sequence in self.sequences if sequence]
        return RecordBatch(self.source, titles, sequences)

    def pack(
        self, alphabet: Alphabet, protein_hint: str = "use --alphabet protein if these are proteins"
    ) -> SequenceSet:
        """Encode the sequences in `alphabet`. Raise `InputError` for an invalid symbol or an overlong protein.

        `protein_hint` is the fix that the error suggests if the invalid symbol is an amino acid.
        """
        sequence_set = SequenceSet.pack(alphabet, self.titles, self.sequences)
        if sequence_set.codes.max(initial=0) == INVALID_CODE:
            if not any(b"." in sequence for sequence in self.sequences):
                raise self._create_invalid_symbol_error(sequence_set, protein_hint)
            # Outside an alignment, a dot in a protein is a stop codon, as written by gffread.
            replacement = b"*" if alphabet is PROTEIN else b""
            dotless_sequences = [sequence.replace(b".", replacement) for sequence in self.sequences]
            return replace(self, sequences=dotless_sequences).pack(alphabet, protein_hint)
        if alphabet is PROTEIN and sequence_set.lengths.max(initial=0) > _MAX_PROTEIN_LENGTH:
            record_index = int(sequence_set.lengths.argmax())
            raise InputError(
                f"{self.format_location(record_index)}: {sequence_set.lengths[record_index]:,} residues exceeds the "
                f"limit of {_MAX_PROTEIN_LENGTH:,} for a protein; if it is a genome, specify proteins instead, or "
                "search DNA with DNA"
            )
        return sequence_set

    def _create_invalid_symbol_error(self, sequence_set: SequenceSet, protein_hint: str) -> InputError:
        """Return an error that locates the first `INVALID_CODE` in `sequence_set`, the encoding of this batch."""
        code_index = sequence_set.codes.argmax()
        record_index = int(np.searchsorted(sequence_set.offsets, code_index, side="right")) - 1
        position = code_index - sequence_set.offsets[record_index]
        symbol_bytes = self.sequences[record_index][position : position + _MAX_UTF8_CHARACTER_BYTES]
        symbol = symbol_bytes.decode(errors="replace")[0]
        if symbol == ">":
            hint = "a title must start on a new line"
        elif symbol in PROTEIN.symbols:
            hint = protein_hint
        else:
            hint = "remove it"
        location = f"{self.format_location(record_index)}, position {position + 1}"
        return InputError(f"{location}: {symbol!r} is not {sequence_set.alphabet.residue_noun}; {hint}")

    def format_location(self, record_index: int) -> str:
        """Return `SOURCE, record NAME`, the prefix of a message about the record at `record_index`."""
        return f"{self.source}, record {get_sequence_name(self.titles[record_index])}"


def batch_records(
    records: Iterable[Record], source: str, batch_residue_count: float = math.inf
) -> Iterator[RecordBatch]:
    """Normalize `records`, and yield them in batches that end on reaching `batch_residue_count` residues.

    Sequences are converted to upper case, and lose whitespace, digits, gaps and a final stop. A batch of very short
    records ends earlier. `source` names the input in error messages.
    """
    titles: list[str] = []
    sequences: list[bytes] = []
    record_number = 0
    residue_count = 0
    max_record_count = max(batch_residue_count / _MIN_MEAN_RECORD_LENGTH, RECORD_BATCH_SIZE)
    for title, text in records:
        # A record may be a chromosome, so each copy is released before the next is made. For the same reason the
        # record is not bound to a local name or counted by `enumerate`, which would keep a reference to it.
        sequences.append((text if text.isascii() else "".join(text.split())).encode())
        del text
        sequences[-1] = sequences[-1].translate(_UPPER_CASE_TABLE, _IGNORED_BYTES)
        if b"-" in sequences[-1] or b".." in sequences[-1]:
            sequences[-1] = sequences[-1].translate(None, b"-.")
        sequences[-1] = sequences[-1].removesuffix(b".").removesuffix(b"*")
        record_number += 1  # noqa: SIM113
        residue_count += len(sequences[-1])

        if REPLACEMENT_CHARACTER in title:
            name = get_sequence_name(title)
            require(
                REPLACEMENT_CHARACTER not in name,
                f"{source}, record {record_number}: the name {name!r} is not valid UTF-8; {SAVE_AS_UTF8_HINT}",
            )
        titles.append(title.strip() or f"unnamed_{record_number}")
        if residue_count >= batch_residue_count or len(titles) >= max_record_count:
            yield RecordBatch(source, _drain_list(titles), _drain_list(sequences))
            residue_count = 0
    if titles:
        yield RecordBatch(source, _drain_list(titles), _drain_list(sequences))


def write_fasta(sequences: SequenceSet, handle: TextIO) -> None:
    """Write `sequences` in FASTA format, without line wrapping."""
    for title, codes in zip(sequences.titles, sequences, strict=True):
        handle.write(f">{title}\n{sequences.alphabet.decode(codes)}\n")
