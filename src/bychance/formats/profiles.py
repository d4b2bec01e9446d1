"""Multiple alignments in Stockholm, A3M or aligned FASTA format, including the variants of MMseqs2 and ColabFold."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple, TextIO

import numpy as np

from bychance.errors import require
from bychance.formats.sequences import Record, RecordBatch, parse_records
from bychance.sequences.alignment import (
    GAP_CODE,
    MultipleAlignment,
    compute_column_frequencies,
    compute_sequence_weights,
    has_conserved_columns,
)
from bychance.sequences.alphabet import INVALID_CODE, Alphabet
from bychance.sequences.sequence_set import get_sequence_name

_ALIGNMENT_EXTENSION = re.compile(r"(?i)\.(a3m|a2m|afa)(\.\w{2,3})?$")
_STRUCTURE_ANNOTATION_TITLE = re.compile(r"(ss|sa)_(pred|conf|dssp)\b")
_A3M_INSERTION = re.compile(r"[a-z.]")
_IGNORED_CHARACTER = re.compile(r"[\s\d]")
_COLABFOLD_HEADER_PATTERN = r"#(\d+(?:,\d+)*)[ \t]+\d+(?:,\d+)*\s*\n"
"""The length and copy number of each chain, as in `#120,85<tab>1,2`. The group captures the lengths."""
_ENTRY_START = re.compile(rf"(?m)^\0+|^(?={_COLABFOLD_HEADER_PATTERN})")
"""MMseqs2 ends each alignment with a NUL, and ColabFold starts each with its header."""
_MIN_MATCH_COLUMN_OCCUPANCY = 0.5
_STOCKHOLM_MATCH_LABEL = "#=GC RF"


@dataclass(frozen=True)
class TextAlignment:
    """A multiple alignment whose alphabet is not yet known."""

    source: str
    title: str
    names: list[str]
    aligned_sequences: list[str]
    """Upper-case strings of equal length, with `-` for a gap."""
    match_annotation: str | None
    """A string whose non-gap characters mark the match columns. If None, they are chosen by occupancy."""

    def to_ungapped_batch(self) -> RecordBatch:
        sequences = [sequence.replace("-", "").encode() for sequence in self.aligned_sequences]
        return RecordBatch(self.source, self.names, sequences)

    def encode(self, alphabet: Alphabet) -> MultipleAlignment:
        """Encode the match columns in `alphabet`. Raise `InputError` if there are none, or for an invalid symbol."""
        # Packing validates the symbols, so the only invalid codes that remain are gaps.
        self.to_ungapped_batch().pack(alphabet)
        rows = np.array([alphabet.encode(sequence.encode()) for sequence in self.aligned_sequences])
        rows[rows == INVALID_CODE] = GAP_CODE
        alphabet_size = len(alphabet.standard_symbols)
        if self.match_annotation is None:
            weights = compute_sequence_weights(rows, alphabet_size)
            occupancies = (weights[:, None] * (rows != GAP_CODE)).sum(axis=0)
            rows = rows[:, occupancies >= _MIN_MATCH_COLUMN_OCCUPANCY]
        else:
            rows = rows[:, [symbol not in "-.~" for symbol in self.match_annotation]]
        require(
            rows.size,
            f"{self.source}: {self.title} has no match column; expected a column with residues in at least half of "
            "the sequences",
        )
        if (rows[0] != GAP_CODE).all():
            consensus = rows[0].copy()
        else:
            frequencies, _ = compute_column_frequencies(rows, alphabet_size)
            consensus = frequencies.argmax(axis=1).astype(np.uint8)
        return MultipleAlignment(self.title, consensus, self.names, np.ascontiguousarray(rows))


def _build_text_alignment(
    source: str, title: str, records: Sequence[Record], match_annotation: str | None
) -> TextAlignment:
    """Normalize the case and gap symbols of the aligned `records`, and drop repetitions of the first.

    Raise `InputError` if their lengths differ from that of `match_annotation` or, without one, from the most common.
    """
    length_counts = Counter(len(sequence) for _, sequence in records)
    expected_length = len(match_annotation) if match_annotation else length_counts.most_common(1)[0][0]
    for name, sequence in records:
        require(
            len(sequence) == expected_length,
            f"{source}, record {name}: has {len(sequence)} columns, expected {expected_length}; check that the "
            "sequences are aligned",
        )
    first_record, *other_records = records
    # MMseqs2 repeats the query as its own hit, and ColabFold once for each database that it searched.
    distinct_records = [first_record, *(record for record in other_records if record != first_record)]
    names = [name for name, _ in distinct_records]
    aligned_sequences = [re.sub(r"[.~_]", "-", sequence.upper()) for _, sequence in distinct_records]
    return TextAlignment(source, title, names, aligned_sequences, match_annotation)


class FastaEntry(NamedTuple):
    """Consecutive FASTA records, which may be one alignment."""

    records: list[Record]
    is_delimited: bool = False
    """Whether MMseqs2's terminator or ColabFold's first line marks the records as a unit."""
    chain_lengths: tuple[int, ...] = ()
    """From ColabFold's first line: the number of match columns of each distinct chain of a complex."""


def parse_fasta_entries(text: str, source: str) -> list[FastaEntry]:
    """Return the records of the FASTA or FASTQ `text`, divided at the delimiters of MMseqs2 and ColabFold."""
    # FASTQ has no delimiters, and its quality lines may resemble one.
    delimiters = [] if text.lstrip().startswith("@") else list(_ENTRY_START.finditer(text))
    if not delimiters:
        return [FastaEntry(_parse_text_records(text, source))]
    entries = []
    for start, end in pairwise([0, *(delimiter.start() for delimiter in delimiters), len(text)]):
        entry_text = text[start:end].lstrip("\0")
        if all(line.startswith("#") for line in entry_text.strip().splitlines()):
            continue
        header = re.match(_COLABFOLD_HEADER_PATTERN, entry_text)
        chain_lengths = tuple(map(int, header[1].split(","))) if header else ()
        entries.append(FastaEntry(_parse_text_records(entry_text, source), True, chain_lengths))
    require(entries, f"{source}: has no line that starts with '>'; expected an alignment in A3M or FASTA format")
    return entries


def _parse_text_records(text: str, source: str) -> list[Record]:
    if not text.strip():
        return []
    return list(parse_records(io.StringIO(text.rstrip("\0"), newline=None), source))


def _have_equal_lengths(sequences: Iterable[str]) -> bool:
    return len(set(map(len, sequences))) <= 1


def _extract_aligned_records(records: Sequence[Record]) -> list[Record]:
    """Return the sequence `records` without HH-suite's annotation records, with equal lengths if they are aligned."""
    sequence_records = [record for record in records if not _STRUCTURE_ANNOTATION_TITLE.match(record[0])]
    titles = [title.strip() or "unnamed" for title, _ in sequence_records]
    raw_sequences = [_IGNORED_CHARACTER.sub("", sequence) for _, sequence in sequence_records]
    # A stop either follows the alignment's last column, or occupies a column.
    for stop_replacement in ("", "-"):
        sequences = [sequence.replace("*", stop_replacement) for sequence in raw_sequences]
        if _have_equal_lengths(sequences):
            return list(zip(titles, sequences, strict=True))
        # In A3M, lower-case residues are insertions between the match columns.
        match_sequences = [_A3M_INSERTION.sub("", sequence) for sequence in sequences]
        if _have_equal_lengths(match_sequences) and match_sequences[0]:
            return list(zip(titles, match_sequences, strict=True))
    # An error should name the record whose match columns differ, and not the first that has an insertion.
    is_a3m = not _A3M_INSERTION.search(raw_sequences[0])
    return list(zip(titles, match_sequences if is_a3m else sequences, strict=True))


def _split_chains(records: list[Record], chain_lengths: tuple[int, ...], source: str) -> list[list[Record]]:
    """Divide the aligned `records` of a ColabFold complex into those of each chain.

    A paired row spans all chains, and its title joins their titles with tabs. An unpaired row has gaps in the others.
    """
    chain_count = len(chain_lengths)
    if chain_count < 2:
        return [records]
    column_ranges = list(pairwise(accumulate(chain_lengths, initial=0)))
    records_by_chain: list[list[Record]] = [[] for _ in chain_lengths]
    for title, sequence in records:
        require(
            len(sequence) == sum(chain_lengths),
            f"{source}, record {get_sequence_name(title)}: has {len(sequence)} columns, but the chain lengths in the "
            f"# line add up to {sum(chain_lengths)}; correct or remove that line",
        )
        segments = [sequence[start:end] for start, end in column_ranges]
        covered_chains = [chain_index for chain_index, segment in enumerate(segments) if segment.strip("-")]
        fields = title.split("\t")
        is_paired = len(covered_chains) > 1 and len(fields) % chain_count == 0
        for chain_index in covered_chains:
            chain_title = fields[chain_index * len(fields) // chain_count] if is_paired else title
            records_by_chain[chain_index].append((chain_title.strip() or "unnamed", segments[chain_index]))
    return list(filter(None, records_by_chain))


def _build_fasta_alignment(records: Sequence[Record], source: str) -> TextAlignment:
    """Return the alignment of the aligned `records`, whose first gives the title and defines the match columns."""
    first_title, first_sequence = records[0]
    named_records = [(get_sequence_name(title), sequence) for title, sequence in records]
    return _build_text_alignment(source, first_title, named_records, match_annotation=first_sequence)


def parse_fasta_alignments(
    entries: Sequence[FastaEntry], source: str, is_alignment: bool | None
) -> list[TextAlignment]:
    """Interpret `entries` as aligned FASTA or A3M, or return an empty list if their records are separate sequences.

    If `is_alignment` is None, they are alignments if the file name `source` has an alignment extension, if they have
    ColabFold's first line, or if they have equal lengths and either are delimited or have gaps and conserved columns.
    """
    if is_alignment is None and (_ALIGNMENT_EXTENSION.search(source) or entries[0].chain_lengths):
        is_alignment = True
    is_inferred = is_alignment is None and not entries[0].is_delimited
    first_records = entries[0].records
    has_gaps = len(first_records) > 1 and any("-" in sequence for _, sequence in first_records)
    if is_alignment is False or (is_inferred and not has_gaps):
        return []

    # Entries with the same query are its hits in different databases, and are merged.
    records_by_query: dict[Record, list[Record]] = {}
    for entry in entries:
        records = _extract_aligned_records(entry.records)
        require(records, f"{source}: an alignment has only annotation records such as ss_pred; add its sequences")
        if not is_alignment and not _have_equal_lengths(sequence for _, sequence in records):
            return []
        for chain_records in _split_chains(records, entry.chain_lengths, source):
            records_by_query.setdefault(chain_records[0], []).extend(chain_records)
    alignments = [_build_fasta_alignment(records, source) for records in records_by_query.values()]
    return [] if is_inferred and not _is_plausible_alignment(alignments[0]) else alignments


def _is_plausible_alignment(alignment: TextAlignment) -> bool:
    """Return whether the columns of `alignment` are conserved, comparing ASCII values as the alphabet is unknown."""
    ascii_rows = np.array(
        [np.frombuffer(sequence.encode("ascii", "replace"), np.uint8) for sequence in alignment.aligned_sequences]
    )
    return has_conserved_columns(np.where(ascii_rows == ord("-"), GAP_CODE, ascii_rows).astype(np.uint8))


def _join_stockholm_blocks(blocks: Iterable[list[Record]]) -> list[Record]:
    """Concatenate each row's segments across `blocks`. A name that is repeated within a block has several rows."""
    segments_by_row: dict[tuple[str, int], list[str]] = {}
    for block in blocks:
        names = [name for name, _ in block]
        distinct_names = list(dict.fromkeys(names))
        # A list of names that recurs as a whole means several blocks without blank lines between them.
        is_interleaved = len(distinct_names) > 1 and names == distinct_names * (len(names) // len(distinct_names))
        occurrence_counts: Counter[str] = Counter()
        for name, segment in block:
            segments_by_row.setdefault((name, occurrence_counts[name]), []).append(segment)
            occurrence_counts[name] += not is_interleaved
    return [(name, "".join(segments)) for (name, _), segments in segments_by_row.items()]


def parse_stockholm(lines: Iterable[str], source: str) -> Iterator[TextAlignment]:
    """Yield each alignment in the `lines` of a Stockholm file, which may be interleaved. `source` names the file."""
    blocks: list[list[Record]] = [[]]
    title = ""
    match_annotation = ""
    has_header = False
    alignment_count = 0
    for line_number, line in enumerate(lines, 1):
        fields = line.lstrip("\0\ufeff").split()
        tags = [field.upper() for field in fields[:2]]
        if not fields:
            blocks.append([])
        elif fields == ["//"]:
            require(any(blocks), f"{source}, line {line_number}: the alignment that ends here has no sequences")
            alignment_count += 1
            title = title or f"alignment{alignment_count}"
            yield _build_text_alignment(source, title, _join_stockholm_blocks(blocks), match_annotation or None)
            blocks = [[]]
            title = ""
            match_annotation = ""
            has_header = False
        elif "".join(tags).startswith("#STOCKHOLM"):
            require(
                not (has_header and any(blocks)),
                f"{source}, line {line_number}: the previous alignment does not end with //; it may be truncated",
            )
            blocks = [[]]
            has_header = True
        elif tags == ["#=GF", "ID"]:
            title = " ".join(fields[2:])
        elif tags == ["#=GC", "RF"]:
            match_annotation += "".join(fields[2:])
        elif not fields[0].startswith("#"):
            blocks[-1].append((fields[0], "".join(fields[1:])))
    require(alignment_count and not any(blocks), f"{source}: does not end with //; the file may be truncated")


def write_stockholm(alignments: Iterable[MultipleAlignment], alphabet: Alphabet, handle: TextIO) -> None:
    """Write `alignments` in Stockholm format, marking every column as a match column.

    The format requires unique names that do not start with `#`, so duplicates are prefixed with their row number.
    """
    for alignment in alignments:
        names = [name.lstrip("#") for name in alignment.names]
        unique_names = [
            name if names.count(name) == 1 else f"{row_number}|{name}" for row_number, name in enumerate(names, 1)
        ]
        name_width = max(len(_STOCKHOLM_MATCH_LABEL), *map(len, unique_names))
        handle.write(f"# STOCKHOLM 1.0\n#=GF ID {get_sequence_name(alignment.title)}\n")
        for name, row in zip(unique_names, alignment.rows, strict=True):
            # `GAP_CODE` is outside the alphabet, so it decodes as `?`.
            aligned_sequence = alphabet.decode(row).replace("?", "-")
            handle.write(f"{name:{name_width}} {aligned_sequence}\n")
        match_annotation = "x" * len(alignment.consensus)
        handle.write(f"{_STOCKHOLM_MATCH_LABEL:{name_width}} {match_annotation}\n//\n")
