"""The index file: a sequence database stored for memory-mapping.

The file consists of a magic string, named arrays, JSON metadata that gives each array's location and CRC-32, and a
trailer with the length and CRC-32 of the metadata.
"""

import json
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, overload

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import Int64Array
from bychance.errors import InputError, require
from bychance.formats.input_files import FilePath, is_file
from bychance.formats.output_files import stage_temporary_file
from bychance.sequences.alphabet import ALPHABETS
from bychance.sequences.sequence_set import SequenceSet

VERSION = 1
_MAGIC = b"\x89bychance index\n"
_TRAILER = struct.Struct("<QI")
_ARRAY_ALIGNMENT_BYTES = 64


def is_index_file(path: object) -> bool:
    """Return whether `path`, which may be any input value, names a readable file with the index's magic string."""
    if not is_file(path):
        return False
    try:
        with Path(path).open("rb") as handle:
            return handle.read(len(_MAGIC)) == _MAGIC
    except OSError:
        return False


class IndexWriter:
    """Appends arrays to an index file. `open_index_writer` creates one, and writes its `metadata` at the end."""

    def __init__(self, handle: BinaryIO) -> None:
        self._handle = handle
        self.metadata: dict[str, Any] = {"version": VERSION, "chunks": 0, "records": 0, "letters": 0, "arrays": {}}

    def add_array(self, name: str, array: NDArray[Any]) -> None:
        """Append `array` in little-endian order at an aligned offset, and record it in the metadata as `name`."""
        array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        padding_size = -self._handle.tell() % _ARRAY_ALIGNMENT_BYTES
        self._handle.write(bytes(padding_size))
        self.metadata["arrays"][name] = self._handle.tell(), array.dtype.str, array.shape, zlib.crc32(array.data)
        self._handle.write(array.data)

    def add_chunk(self, chunk: SequenceSet) -> None:
        """Append the residues and titles of `chunk` as the next database chunk, and update the metadata's totals."""
        chunk_index = self.metadata["chunks"]
        encoded_titles = [title.encode() for title in chunk.titles]
        self.add_array(f"codes{chunk_index}", chunk.codes)
        self.add_array(f"offsets{chunk_index}", chunk.offsets)
        self.add_array(f"titles{chunk_index}", np.frombuffer(b"".join(encoded_titles), np.uint8))
        self.add_array(f"title_offsets{chunk_index}", np.cumsum([0, *map(len, encoded_titles)], dtype=np.int64))
        self.metadata["alphabet"] = chunk.alphabet.label.lower()
        self.metadata["chunks"] += 1
        self.metadata["records"] += len(chunk)
        self.metadata["letters"] += len(chunk.codes)


@contextmanager
def open_index_writer(path: FilePath) -> Iterator[IndexWriter]:
    """Yield a writer for a new index file, which appears at `path` only if the block exits without an exception."""
    with stage_temporary_file(path) as temporary_path, temporary_path.open("wb") as handle:
        require(handle.seekable(), f"{path}: an index cannot be written to a pipe; specify a regular file")
        handle.write(_MAGIC)
        writer = IndexWriter(handle)
        yield writer
        metadata_json = json.dumps(writer.metadata).encode()
        handle.write(metadata_json + _TRAILER.pack(len(metadata_json), zlib.crc32(metadata_json)))


class _LazyTitles(Sequence[str]):
    """Concatenated UTF-8 sequence titles, each decoded on access."""

    def __init__(self, title_bytes: NDArray[np.uint8], offsets: Int64Array) -> None:
        self._title_bytes = title_bytes
        self._offsets = offsets

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @overload
    def __getitem__(self, key: int) -> str: ...
    @overload
    def __getitem__(self, key: slice) -> list[str]: ...
    def __getitem__(self, key: int | slice) -> str | list[str]:
        """Decode the title at an index, or the titles in a slice."""
        # Indexing a range resolves negative indices and slices, and raises IndexError.
        resolved_key = range(len(self))[key]
        if isinstance(resolved_key, range):
            return [self[index] for index in resolved_key]
        return self._title_bytes[self._offsets[resolved_key] : self._offsets[resolved_key + 1]].tobytes().decode()


class IndexReader:
    """A memory-mapped index file. Each array's checksum is verified when it is first read."""

    def __init__(self, path: FilePath) -> None:
        self.path = path
        self._verified_names: set[str] = set()
        self._file_bytes = np.memmap(path, np.uint8, "c").view(np.ndarray)
        self.metadata = self._read_metadata()
        version = self.metadata["version"]
        require(
            version <= VERSION,
            f"{path}: has index format version {version}, but this bychance reads up to version {VERSION}; upgrade "
            "bychance, or rebuild the index with `bychance index`",
        )
        self.alphabet = ALPHABETS[self.metadata["alphabet"]]

    def _read_metadata(self) -> dict[str, Any]:
        """Locate the JSON metadata through the file's trailer, verify its checksum and parse it."""
        if len(self._file_bytes) < len(_MAGIC) + _TRAILER.size:
            raise self._create_corruption_error()
        metadata_size, checksum = _TRAILER.unpack(self._file_bytes[-_TRAILER.size :].data)
        metadata_json = self._file_bytes[-_TRAILER.size - metadata_size : -_TRAILER.size]
        if not metadata_size or zlib.crc32(metadata_json.data) != checksum:
            raise self._create_corruption_error()
        return json.loads(metadata_json.tobytes())

    def _create_corruption_error(self) -> InputError:
        return InputError(f"{self.path}: the index is truncated or corrupt; rebuild it with `bychance index`")

    def read_array(self, name: str) -> NDArray[Any]:
        """Return a memory-mapped view of the array `name`. Raise `InputError` if its checksum does not match."""
        offset, dtype, shape, checksum = self.metadata["arrays"][name]
        byte_count = np.dtype(dtype).itemsize * int(np.prod(shape))
        array_bytes = self._file_bytes[offset : offset + byte_count]
        if name not in self._verified_names and zlib.crc32(array_bytes.data) != checksum:
            raise self._create_corruption_error()
        self._verified_names.add(name)
        return array_bytes.view(dtype).reshape(shape)

    def __iter__(self) -> Iterator[SequenceSet]:
        """Yield the database's chunks in order."""
        for chunk_index in range(self.metadata["chunks"]):
            codes = self.read_array(f"codes{chunk_index}")
            offsets = self.read_array(f"offsets{chunk_index}")
            title_bytes = self.read_array(f"titles{chunk_index}")
            title_offsets = self.read_array(f"title_offsets{chunk_index}")
            yield SequenceSet(self.alphabet, _LazyTitles(title_bytes, title_offsets), codes, offsets)
