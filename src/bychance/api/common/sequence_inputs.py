"""Reading sequence arguments, which may be files or in-memory objects."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bychance.errors import InputError, require
from bychance.formats.index import is_index_file
from bychance.formats.input_files import FilePath
from bychance.formats.sequences import Record, RecordBatch, batch_records, parse_records, read_records
from bychance.sequences.alphabet import DNA, CodeArray
from bychance.sequences.sequence_set import get_sequence_name

SequenceInput = FilePath | Mapping[str, Any] | Iterable[Any]
"""A FASTA or FASTQ file, or its text; one sequence; a mapping from names to sequences; an iterable of sequences,
(name, sequence) pairs or Biopython records; or a data frame with the columns `sequence` and `id`."""

_LITERAL_SEQUENCE = re.compile(r"[A-Za-z][A-Za-z\s*-]{29,}|[acgtun]+|[ACGTUN][ACGTUN\s-]*")
_LITERAL_SHORT_QUERY = re.compile(r"[ACDEFGHIKLMNPQRSTVWY][ACDEFGHIKLMNPQRSTVWYX\s*-]*|[ACGTINRYSWKMBDHV]{10,}")
_QUERY_ARGUMENT_NAMES = ("query", "a", "b")
_SEQUENCE_COLUMN_NAMES = ("sequence", "seq")
_TITLE_COLUMN_NAMES = ("id", "name", "title")


def _is_literal_sequence(text: str, argument_name: str) -> bool:
    """Return whether `text` is a sequence, as opposed to the name of a missing file.

    A string of fewer than 30 characters is a sequence only if it consists of bases, or if it is a peptide or degenerate
    primer and `argument_name` is that of a query.
    """
    if _LITERAL_SEQUENCE.fullmatch(text):
        return True
    return argument_name in _QUERY_ARGUMENT_NAMES and bool(_LITERAL_SHORT_QUERY.fullmatch(text))


def reject_index_file(path: FilePath) -> None:
    require(
        not is_index_file(path),
        f"{path}: is an index, which is accepted only as the database of a search; specify the FASTA file instead",
    )


def open_records(sequences: SequenceInput, argument_name: str) -> tuple[Iterator[Record], str]:
    """Return an iterator over the `(title, sequence)` records in `sequences`, and the input's name for messages.

    That name is the path of a file, or `argument_name` for in-memory data, which also prefixes the default titles.
    """
    if isinstance(sequences, str) and not os.path.exists(sequences):  # noqa: PTH110 (Path raises on long text)
        is_file_content = "\n" in sequences and sequences.lstrip().startswith((">", "@"))
        if is_file_content:
            return parse_records(sequences.splitlines(keepends=True), argument_name), argument_name
        if _is_literal_sequence(sequences.strip(), argument_name):
            return iter([(argument_name, sequences)]), argument_name
    if isinstance(sequences, str | os.PathLike):
        reject_index_file(sequences)
        return read_records(sequences), os.fspath(sequences)
    if hasattr(sequences, "read"):
        return parse_records(sequences, argument_name), argument_name

    items: Iterable[Any]
    if hasattr(sequences, "columns"):
        items = _extract_frame_items(sequences, argument_name)
    elif isinstance(sequences, Mapping):
        items = sequences.items()
    elif hasattr(sequences, "seq") or hasattr(sequences, "upper"):
        items = [sequences]
    else:
        items = sequences
    records = (_to_record(item, f"{argument_name}{item_number}") for item_number, item in enumerate(items, 1))
    return records, argument_name


def _find_column(frame: Any, accepted_names: tuple[str, ...]) -> Any:
    """Return the first column of a Polars or pandas `frame` whose lower-case name is in `accepted_names`, or None."""
    return next((frame[name] for name in frame.columns if str(name).lower() in accepted_names), None)


def has_sequence_column(frame: Any) -> bool:
    return _find_column(frame, _SEQUENCE_COLUMN_NAMES) is not None


def _extract_frame_items(frame: Any, argument_name: str) -> Iterable[Any]:
    """Return the `(title, sequence)` pairs in the data frame `frame`, or only its sequences if it has no titles."""
    sequences = _find_column(frame, _SEQUENCE_COLUMN_NAMES)
    require(sequences is not None, f"{argument_name}: the data frame has no column named sequence")
    titles = _find_column(frame, _TITLE_COLUMN_NAMES)
    return sequences if titles is None else zip(titles, sequences, strict=True)


def _to_record(item: Any, default_title: str) -> Record:
    """Convert a sequence, a `(title, sequence)` pair or a Biopython record to a pair of strings."""
    title = default_title
    if isinstance(item, tuple | list) and len(item) == 2:
        title, item = item
    elif hasattr(item, "seq"):
        description = item.description.removeprefix("<unknown description>")
        starts_with_id = description.split()[:1] == [item.id]
        title = description if starts_with_id else f"{item.id} {description}"
    sequence = getattr(item, "seq", item)
    if not hasattr(sequence, "upper"):
        raise InputError(
            f"{title}: a {type(sequence).__name__} is not a sequence; expected a string or a Biopython record"
        )
    single_line_title = " ".join(str(title).splitlines())
    return single_line_title, sequence.decode() if isinstance(sequence, bytes) else str(sequence)


def create_no_residues_error(source: str) -> InputError:
    return InputError(f"{source}: no record contains any residues; expected sequences in FASTA or FASTQ format")


def collect_records(records: Iterable[Record], source: str) -> RecordBatch:
    """Return all `records` as one normalized batch. Raise `InputError`, naming `source`, if all are empty."""
    for batch in batch_records(records, source):
        if any(batch.sequences):
            return batch
    raise create_no_residues_error(source)


def read_sequence_batch(sequences: SequenceInput, argument_name: str) -> RecordBatch:
    """Read all of `sequences` into one batch. `argument_name` identifies in-memory data in error messages."""
    records, source = open_records(sequences, argument_name)
    return collect_records(records, source)


def read_chromosomes(genome: SequenceInput) -> Iterator[tuple[str, CodeArray]]:
    """Yield the name and DNA codes of each sequence in `genome`, reading one at a time to limit memory use."""
    records, source = open_records(genome, "genome")
    for batch in batch_records(records, source, batch_residue_count=1):
        sequences = batch.pack(DNA, protein_hint="a genome must be DNA")
        yield from zip(map(get_sequence_name, sequences.titles), sequences, strict=True)
