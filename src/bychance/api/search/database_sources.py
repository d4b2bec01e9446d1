"""Resolving a `database` argument to its files, indexes or in-memory sequences, and rejecting unusable ones."""

import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bychance.api.common.sequence_inputs import SequenceInput
from bychance.errors import InputError, require
from bychance.formats.index import IndexReader, is_index_file
from bychance.formats.input_files import is_file
from bychance.formats.sequences import RecordBatch
from bychance.sequences.sequence_set import SequenceSet

DatabaseSource = SequenceInput | RecordBatch | IndexReader

_MAX_PATH_LENGTH = 4096
_BLAST_EXTENSIONS = tuple(f".{kind}{part}" for kind in "pn" for part in ("in", "hr", "sq", "al", "db"))
_FOREIGN_FORMATS = (
    ("DIAMOND", (".dmnd",), "diamond getseq -d DB > DB.fa"),
    ("BLAST", _BLAST_EXTENSIONS, "blastdbcmd -db DB -entry all > DB.fa"),
)
"""For each other program: its name, the extensions of its database files, and the command that exports FASTA."""


def resolve_sources(database: SequenceInput | RecordBatch) -> list[DatabaseSource]:
    """Return the parts of `database`, with its indexes opened. A list of paths has several; any other input is one."""
    inputs: list[Any] = [database]
    is_list = isinstance(database, list | tuple) and len(database) > 0
    if is_list and all(isinstance(item, os.PathLike) or is_file(item) for item in inputs[0]):
        inputs = list(inputs[0])
    for item in inputs:
        _reject_foreign_database(item)
    _require_distinct_files([Path(item) for item in inputs if is_file(item)])
    return [IndexReader(item) if is_index_file(item) else item for item in inputs]


def get_source_path(source: DatabaseSource) -> Path | None:
    """Return the path of a source that is an index, a sequence file or a pipe."""
    path = source.path if isinstance(source, IndexReader) else source
    return Path(path) if isinstance(path, os.PathLike) or is_file(path) else None


def _reject_foreign_database(source: object) -> None:
    """Raise `InputError` if `source` is a file of a BLAST or DIAMOND database, or the common stem of such files."""
    if not isinstance(source, str | os.PathLike):
        return
    path = os.fspath(source)
    if len(path) > _MAX_PATH_LENGTH:
        return
    for program, extensions, export_command in _FOREIGN_FORMATS:
        is_stem = not is_file(path) and any(is_file(path + extension) for extension in extensions)
        require(
            not (is_stem or path.endswith(extensions)),
            f"{path}: is a {program} database; specify the FASTA file that it was built from, or export one with "
            f"`{export_command}`; no index is needed",
        )


def _create_duplicate_error(path: Path | None, cause: str) -> InputError:
    return InputError(f"{path}: {cause}, so each hit would be reported twice; specify each database once")


def _require_distinct_files(paths: list[Path]) -> None:
    """Raise `InputError` if two of `paths` lead to the same file, including through links."""
    path_by_identity: dict[tuple[int, int], Path] = {}
    for path in paths:
        status = path.stat()
        identity = (status.st_dev, status.st_ino)
        # An inode number of 0 means that the file system has none.
        if status.st_ino and identity in path_by_identity:
            raise _create_duplicate_error(path, f"is the same file as {path_by_identity[identity]}")
        path_by_identity[identity] = path


@dataclass(frozen=True)
class SourceFingerprint:
    """Identifies the records of a source, whatever its format, compression and chunk boundaries."""

    first_title: str = ""
    last_title: str = ""
    record_count: int = 0
    residue_checksum: int = 0

    def add_chunk(self, chunk: SequenceSet) -> SourceFingerprint:
        return SourceFingerprint(
            self.first_title or chunk.titles[0],
            chunk.titles[-1],
            self.record_count + len(chunk),
            zlib.crc32(chunk.codes.data, self.residue_checksum),
        )


def register_source(
    paths_by_fingerprint: dict[SourceFingerprint, Path | None], fingerprint: SourceFingerprint, source: DatabaseSource
) -> None:
    """Add `source` to `paths_by_fingerprint`. Raise `InputError` if it is a copy or an index of an earlier one."""
    path = get_source_path(source)
    if fingerprint in paths_by_fingerprint:
        raise _create_duplicate_error(path, f"contains the same records as {paths_by_fingerprint[fingerprint]}")
    paths_by_fingerprint[fingerprint] = path
