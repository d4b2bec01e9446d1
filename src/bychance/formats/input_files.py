"""Open plain or compressed input files, and test whether a value is an input path."""

import io
import lzma
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO, TypeGuard, cast

import webencodings
from xopen import xopen

from bychance.errors import InputError
from bychance.progress import track_stage

FilePath = str | os.PathLike[str]
REPLACEMENT_CHARACTER = "\N{REPLACEMENT CHARACTER}"
"""Replaces bytes that are not valid UTF-8. It is an error in an identifier, and is accepted in free text."""
SAVE_AS_UTF8_HINT = 'save the file as UTF-8 (in Excel, "CSV UTF-8")'
_DECOMPRESSION_MODULE_PREFIXES = ("isal", "zlib_ng", "backports", "compression", "_zstd", "igzip_lib")
_MAX_BYTE_ORDER_MARK_LENGTH = 3


def _is_decompression_error(error: Exception) -> bool:
    """Return whether `error` is of a type that one of xopen's decompression backends raises on corrupt input."""
    if isinstance(error, OSError | EOFError | zlib.error | lzma.LZMAError):
        return True
    return type(error).__module__.startswith(_DECOMPRESSION_MODULE_PREFIXES)


@contextmanager
def open_bytes(path: FilePath) -> Iterator[io.BufferedReader]:
    """Open a plain or compressed file for binary reading, or standard input if `path` is `-`.

    Reading is tracked as a progress stage. I/O and decompression errors in the block are raised as `InputError`.
    """
    try:
        with xopen(os.fspath(path), "rb", threads=0) as handle:
            # The offset in the file on disk also measures the progress of any work that streams this input.
            file_size = Path(path).stat().st_size if is_file(path) else 0
            with track_stage(Path(path).name, file_size, lambda: os.lseek(handle.fileno(), 0, os.SEEK_CUR)):
                yield cast(io.BufferedReader, handle)
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{path}: cannot be read: {error.strerror}; check the path") from None
        if _is_decompression_error(error):
            raise InputError(f"{path}: truncated or corrupt ({error}); download or compress it again") from None
        raise


def decode_stream(byte_stream: io.BufferedReader) -> TextIO:
    """Wrap `byte_stream` as UTF-8 text, or as UTF-16 if its byte-order mark says so. Invalid bytes become U+FFFD."""
    leading_bytes = byte_stream.peek(_MAX_BYTE_ORDER_MARK_LENGTH)[:_MAX_BYTE_ORDER_MARK_LENGTH]
    _, detected_encoding = webencodings.decode(leading_bytes, webencodings.UTF8)
    encoding = "utf-8-sig" if detected_encoding is webencodings.UTF8 else "utf-16"
    return io.TextIOWrapper(byte_stream, encoding, errors="replace")


@contextmanager
def open_text(path: FilePath) -> Iterator[TextIO]:
    """Open a plain or compressed UTF-8 or UTF-16 file for reading, or standard input if `path` is `-`."""
    with open_bytes(path) as byte_stream:
        yield decode_stream(byte_stream)


def is_file(value: object) -> TypeGuard[FilePath]:
    """Return whether `value` is the path of a regular file. Text that is too long to be a path does not raise."""
    return isinstance(value, str | os.PathLike) and os.path.isfile(value)  # noqa: PTH113


def is_readable_path(value: object) -> TypeGuard[FilePath]:
    """Return whether `value` is the path of a file or a pipe, or `-` for standard input."""
    if not isinstance(value, str | os.PathLike):
        return False
    if os.fspath(value) == "-":
        return True
    return os.path.exists(value) and not os.path.isdir(value)  # noqa: PTH110, PTH112
