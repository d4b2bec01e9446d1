"""The targets of a search: sequence files, indexes, or sequences in memory."""

from collections.abc import Iterator
from copy import copy
from pathlib import Path
from typing import Literal

from bychance.api.common.sequence_inputs import SequenceInput, create_no_residues_error, open_records
from bychance.api.common.workers import ExecutorSpec, open_workers
from bychance.api.search.database_sources import (
    DatabaseSource,
    SourceFingerprint,
    get_source_path,
    register_source,
    resolve_sources,
)
from bychance.errors import collect_warnings, format_truncated_list, require, validate_thread_count, warn
from bychance.formats.alphabet_detection import MIXED_ALPHABETS_HINT, detect_alphabets, require_no_dna
from bychance.formats.index import IndexReader, open_index_writer
from bychance.formats.input_files import FilePath, is_file
from bychance.formats.output_files import require_distinct_paths
from bychance.formats.sequences import RECORD_BATCH_SIZE, RecordBatch, batch_records
from bychance.homology.options import validate_alphabet_name
from bychance.sequences.alphabet import ALPHABETS, PROTEIN, Alphabet
from bychance.sequences.sequence_set import SequenceSet, get_sequence_name
lazy from bychance.api.search.embedding import EmbeddedDatabase
lazy from bychance.homology.profiles.embeddings import model_identity

CHUNK_RESIDUE_COUNT = 1 << 25
_RESIDUES_PER_COMPRESSED_BYTE = {".gz": 2.0, ".bgz": 2.0, ".bz2": 2.0, ".xz": 2.5, ".zst": 2.0}
_RESIDUES_PER_PLAIN_BYTE = 0.85

AlphabetName = Literal["protein", "dna"] | None
RawChunk = RecordBatch | SequenceSet
"""Records that are not yet encoded, or a chunk of an index."""


def _read_record_batches(sequences: SequenceInput) -> Iterator[RecordBatch]:
    """Yield `sequences` in chunks. Empty records are excluded with a warning, since they are not tests."""
    records, source_name = open_records(sequences, "target")
    empty_names: list[str] = []
    has_residues = False
    for batch in batch_records(records, source_name, CHUNK_RESIDUE_COUNT):
        empty_names += list_empty_record_names(batch)
        # The batch is yielded from a list, because a local name would keep a chromosome in memory.
        pending_batches = [batch.drop_empty_records()]
        del batch
        if pending_batches[0].titles:
            has_residues = True
            yield pending_batches.pop()
    if not has_residues:
        raise create_no_residues_error(source_name)
    if empty_names:
        warn(
            f"{source_name}: records excluded because they have no residues: {len(empty_names)} "
            f"({format_truncated_list(empty_names)})"
        )


def list_empty_record_names(batch: RecordBatch) -> list[str]:
    records = zip(batch.titles, batch.sequences, strict=True)
    return [get_sequence_name(title) for title, sequence in records if not sequence]


def _open_source(source: DatabaseSource) -> Iterator[RawChunk]:
    if isinstance(source, IndexReader):
        return iter(source)
    if isinstance(source, RecordBatch):
        return iter([source])
    return _read_record_batches(source)


class Database:
    """Targets that can be searched repeatedly. `open_database` creates one."""

    alphabet: Alphabet

    def __init__(self, database: SequenceInput | RecordBatch) -> None:
        self._sources = resolve_sources(database)
        self.indexes = [source for source in self._sources if isinstance(source, IndexReader)]
        self.files = [Path(path) for path in map(get_source_path, self._sources) if is_file(path)]
        self._is_alphabet_explicit = False
        self._retains_chunks = False
        self._retained_chunks: list[SequenceSet] | None = None
        # The first chunk is read ahead to detect the alphabet. A pipe cannot be reopened, so the first pass resumes.
        self._open_reader: Iterator[RawChunk] | None = _open_source(self._sources[0])
        self._lookahead = [next(self._open_reader)]
        self._record_count: int | None = None
        self._residue_count: int | None = None
        if len(self.indexes) == len(self._sources):
            self._record_count = sum(index.metadata["records"] for index in self.indexes)
            self._residue_count = sum(index.metadata["letters"] for index in self.indexes)

    def __repr__(self) -> str:
        return f"Database({self.size:,} targets, {self.letters:,} residues)" if self.size else "Database(unread)"

    @property
    def size(self) -> int | None:
        """The number of targets; None until every sequence file has been read to its end."""
        return self._record_count

    @property
    def letters(self) -> int:
        """The number of residues. It is estimated from the file sizes until the files have been read."""
        if self._residue_count is not None:
            return self._residue_count
        estimates = [
            path.stat().st_size * _RESIDUES_PER_COMPRESSED_BYTE.get(path.suffix, _RESIDUES_PER_PLAIN_BYTE)
            for path in self.files
        ]
        return round(sum(estimates))

    @property
    def is_rereadable(self) -> bool:
        """Whether a second pass is possible: the targets are in regular files, or are retained in memory."""
        return self._retains_chunks or self._retained_chunks is not None or len(self.files) == len(self._sources)

    @property
    def is_one_chunk(self) -> bool:
        return self._retained_chunks is not None and len(self._retained_chunks) == 1

    def retain_in_memory(self) -> None:
        """Keep the targets in memory once they are read. Those that fit in one chunk are always kept."""
        self._retains_chunks = True

    def resolve_alphabets(
        self, queries: RecordBatch | None, default_alphabet: Alphabet | None, alphabet_name: AlphabetName
    ) -> Alphabet:
        """Set `self.alphabet` unless it is already known, and return the alphabet of `queries`.

        `default_alphabet` applies if neither input is conclusive. `alphabet_name`, if any, overrides the detection.
        """
        first_chunk = self._lookahead[0] if self._lookahead else None
        known_alphabet = getattr(self, "alphabet", None)
        if isinstance(first_chunk, SequenceSet):
            known_alphabet = first_chunk.alphabet
        target_sample = first_chunk if isinstance(first_chunk, RecordBatch) else None
        query_alphabet, self.alphabet = detect_alphabets(queries, known_alphabet or target_sample, default_alphabet)
        if alphabet_name:
            require(
                known_alphabet in (None, ALPHABETS[alphabet_name]),
                f"--alphabet {alphabet_name}: the database was opened or indexed as {self.alphabet.label}",
            )
            query_alphabet = self.alphabet = ALPHABETS[alphabet_name]
            self._is_alphabet_explicit = True
        elif queries and query_alphabet is PROTEIN:
            require_no_dna(queries)
        return query_alphabet

    def _encode_chunk(self, chunk: RawChunk, source: DatabaseSource) -> SequenceSet:
        if isinstance(chunk, RecordBatch):
            if self.alphabet is PROTEIN and not self._is_alphabet_explicit:
                require_no_dna(chunk)
            return chunk.pack(self.alphabet, MIXED_ALPHABETS_HINT)
        require(
            chunk.alphabet is self.alphabet,
            f"{get_source_path(source)}: is an index of {chunk.alphabet.label}, but the other targets are "
            f"{self.alphabet.label}; search DNA and proteins in separate runs",
        )
        return chunk

    def _read_chunks(self) -> Iterator[SequenceSet]:
        """Read and encode every source, keeping no reference to a chunk while the next is read."""
        paths_by_fingerprint: dict[SourceFingerprint, Path | None] = {}
        for source in self._sources:
            reader = self._open_reader or _open_source(source)
            self._open_reader = None
            fingerprint = SourceFingerprint()
            while (raw_chunk := self._lookahead.pop() if self._lookahead else next(reader, None)) is not None:
                chunk = self._encode_chunk(raw_chunk, source)
                del raw_chunk
                if len(self._sources) > 1:
                    fingerprint = fingerprint.add_chunk(chunk)
                yield chunk
                del chunk
            register_source(paths_by_fingerprint, fingerprint, source)

    def __iter__(self) -> Iterator[SequenceSet]:
        """Yield the targets in chunks.

        A search's lane layouts and seeds live as long as their chunk object. Those of many chunks would take too much
        memory, so only a database of one chunk yields the retained object itself, and others yield shallow copies.
        """
        if self._retained_chunks is not None:
            yield from self._retained_chunks if self.is_one_chunk else map(copy, self._retained_chunks)
            return
        retained_chunks: list[SequenceSet] = []
        record_count = residue_count = 0
        for chunk in self._read_chunks():
            record_count += len(chunk)
            residue_count += len(chunk.codes)
            fits_one_chunk = residue_count < CHUNK_RESIDUE_COUNT
            if self._retains_chunks or fits_one_chunk:
                retained_chunks.append(chunk)
            else:
                retained_chunks.clear()
            yield chunk if fits_one_chunk else copy(chunk)
            del chunk
        self._retained_chunks = retained_chunks or None
        self._record_count = record_count
        self._residue_count = residue_count

    def read_all(self) -> None:
        """Make one pass over the targets, which determines their size and retains them if they are to be retained."""
        for _chunk in self:
            pass

    def load_if_small(self) -> None:
        """Read a small database into one chunk, so that its size is known and each query finishes in one step."""
        max_residue_count = CHUNK_RESIDUE_COUNT // 2
        first_chunk = self._lookahead[0] if self._lookahead else None
        if isinstance(first_chunk, RecordBatch) and len(self._sources) == 1:
            residue_count = sum(map(len, first_chunk.sequences))
            is_small = residue_count < max_residue_count and len(first_chunk.titles) < RECORD_BATCH_SIZE
        else:
            is_small = self.is_rereadable and self.letters < max_residue_count
        if first_chunk is not None and is_small:
            self.read_all()
        # An index's embeddings belong to its own chunks, which must therefore stay separate.
        has_embeddings = any(index.metadata.get("model") for index in self.indexes)
        if self._retained_chunks and not (self.is_one_chunk or has_embeddings) and self.letters < max_residue_count:
            self._retained_chunks = [SequenceSet.concatenate(self._retained_chunks)]


def _open_with_alphabet(database: SequenceInput, alphabet_name: AlphabetName) -> Database:
    validate_alphabet_name(alphabet_name)
    targets = Database(database)
    targets.resolve_alphabets(None, None, alphabet_name)
    return targets


def open_database(database: SequenceInput, alphabet: AlphabetName = None) -> Database:
    """Read targets once, for many searches. `database` is anything that `search` accepts as its database.

    Sequence files are held in memory, at one byte per residue. An index is only memory-mapped.

    >>> import bychance
    >>> targets = open_database({"a": "GGMKWVTFISLLFLFSSAYSRG", "b": "PEPTIDE"})
    >>> [len(bychance.search([query], targets, evalue=0.01).hits) for query in ("MKWVTFISLL", "CCHHCCHH")]
    [1, 0]
    """
    targets = _open_with_alphabet(database, alphabet)
    targets.retain_in_memory()
    if targets.size is None or targets.letters < CHUNK_RESIDUE_COUNT:
        targets.read_all()
    return targets


@collect_warnings()
def index_database(
    database: SequenceInput,
    output: FilePath,
    alphabet: AlphabetName = None,
    *,
    deep: bool = False,
    model: FilePath | None = None,
    threads: int | None = None,
    executor: ExecutorSpec = None,
) -> Database:
    """Write `database` to the index file `output`, which is then accepted as a database, and return it opened.

    With `deep`, the index also stores the protein embeddings for `mode="deep"`. `model`, `threads` and `executor` are
    as in `search`.
    """
    require(deep or (model is None and executor is None), "--model and --cluster require --deep")
    validate_thread_count(threads)
    targets = _open_with_alphabet(database, alphabet)
    require_distinct_paths([output], targets.files)
    if deep:
        require(targets.alphabet is PROTEIN, "--deep is for proteins, and these sequences are DNA")
        with open_workers(executor, threads) as workers:
            indexes = [index for index in targets.indexes if index.metadata.get("model") == model_identity()]
            EmbeddedDatabase(targets, indexes, targets.letters, model, workers).write_index(output)
    else:
        with open_index_writer(output) as writer:
            for chunk in targets:
                writer.add_chunk(chunk)
    return _open_with_alphabet(output, alphabet)
