"""Write output files atomically, through temporary files that are renamed on success."""

import os
import platform
import re
import secrets
import stat
import sys
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TextIO, cast

from xopen import xopen

from bychance.errors import InputError, require
from bychance.formats.input_files import FilePath, is_file

if sys.platform != "win32":
    import fcntl

_HOST_ID = f"{zlib.crc32(platform.node().encode()):08x}"
_TEMPORARY_FILE_PREFIX = ".draft-"
_TEMPORARY_FILE_PATTERN = re.escape(_TEMPORARY_FILE_PREFIX) + r"(?P<host_id>[0-9a-f]{8})(-[0-9a-f]{8})?(\.[^.]*)?"
_STALE_AGE_SECONDS = 86_400


def require_distinct_paths(output_paths: Iterable[FilePath | None], inputs: Iterable[object]) -> None:
    """Raise `InputError` if an output would overwrite one of `inputs`, or if two outputs are the same file.

    Outputs that are None or streams, and inputs that are not paths of files, are ignored.
    """
    input_files = [Path(path) for path in inputs if is_file(path)]
    output_files = [Path(path).resolve() for path in output_paths if path is not None and not _is_stream(path)]
    for output_file in output_files:
        is_input = output_file.exists() and any(output_file.samefile(input_file) for input_file in input_files)
        require(not is_input, f"{output_file}: is an input too; specify a different output path")
        is_unique = output_files.count(output_file) == 1
        require(is_unique, f"{output_file}: is the path of two outputs; specify a different path for each")


def _is_stream(path: FilePath) -> bool:
    """Return whether `path` is a standard stream, a pipe or a device, none of which a rename can replace."""
    path_text = os.fspath(path)
    file_path = Path(path_text)
    is_special_file = file_path.exists() and not (file_path.is_file() or file_path.is_dir())
    return is_special_file or path_text in ("-", "/dev/stdout", "/dev/stderr") or path_text.startswith("/dev/fd/")


def _remove_stale_temporary_files(directory: Path) -> None:
    """Delete the temporary files that terminated processes left in `directory`.

    A process locks its temporary files, and the lock is released however the process ends, so an unlocked file is
    stale. Another host's locks may not be visible here, and Windows has none, so in those cases the file must also be
    older than `_STALE_AGE_SECONDS`.
    """
    for temporary_path in directory.glob(f"{_TEMPORARY_FILE_PREFIX}*"):
        name_match = re.fullmatch(_TEMPORARY_FILE_PATTERN, temporary_path.name)
        if not name_match:
            continue
        is_lock_reliable = name_match["host_id"] == _HOST_ID and sys.platform != "win32"
        with suppress(OSError), ExitStack() as stack:
            if is_lock_reliable or time.time() - temporary_path.stat().st_mtime > _STALE_AGE_SECONDS:
                if sys.platform != "win32":
                    handle = stack.enter_context(temporary_path.open("r+b"))
                    fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                temporary_path.unlink()


@contextmanager
def _create_locked_file(temporary_path: Path) -> Iterator[None]:
    """Create `temporary_path`, hold an exclusive lock on it during the block, and delete it afterwards if it exists.

    Creation is retried if another process removes the file as stale before it is locked.
    """
    with ExitStack() as stack:
        while not temporary_path.exists():
            temporary_path.touch()
            # On a file system without locks, no other process can acquire one either, so none removes the file.
            with suppress(OSError):
                if sys.platform != "win32":
                    handle = stack.enter_context(temporary_path.open("r+b"))
                    fcntl.flock(handle, fcntl.LOCK_EX)
        try:
            yield
        finally:
            temporary_path.unlink(missing_ok=True)


@contextmanager
def _translate_write_errors(path: FilePath) -> Iterator[None]:
    """Raise an `OSError` in the block as an `InputError` that names `path`. `BrokenPipeError` propagates unchanged."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}; specify a different output path") from None


@contextmanager
def stage_temporary_file(path: FilePath) -> Iterator[Path]:
    """Yield the path of an empty temporary file, which atomically replaces `path` only if the block succeeds.

    If `path` is a pipe or a device, yield `path` itself. Enter the block before the computation, so that an unwritable
    path is reported immediately.
    """
    require(os.fspath(path) != "-", "-: this output cannot be written to standard output; specify a file path")
    final_path = Path(path).resolve()
    require(not final_path.is_dir(), f"{path}: is a directory; specify a file path")
    # The temporary file keeps the extension, which selects the compression format.
    temporary_name = f"{_TEMPORARY_FILE_PREFIX}{_HOST_ID}-{secrets.token_hex(4)}{final_path.suffix}"
    temporary_path = final_path.with_name(temporary_name)
    with _translate_write_errors(path):
        if _is_stream(path):
            yield Path(path)
            return
        _remove_stale_temporary_files(final_path.parent)
        with _create_locked_file(temporary_path):
            if final_path.exists():
                temporary_path.chmod(final_path.stat().st_mode | stat.S_IWUSR)
            yield temporary_path
            temporary_path.replace(final_path)


@contextmanager
def open_atomic_writer(path: FilePath | None) -> Iterator[TextIO]:
    """Yield a UTF-8 text handle whose content replaces `path` only if the block succeeds.

    The extension of `path` selects the compression. If `path` is None or `-`, yield standard output.
    """
    if path is None or os.fspath(path) == "-":
        with _translate_write_errors("standard output"):
            yield sys.stdout
            sys.stdout.flush()
        return
    with (
        stage_temporary_file(path) as temporary_path,
        xopen(temporary_path, "at" if _is_stream(path) else "wt", encoding="utf-8", newline="\n", threads=0) as handle,
    ):
        yield cast(TextIO, handle)


@contextmanager
def ensure_output_directory(path: FilePath) -> Iterator[None]:
    """Create the directory `path` and its parents. If the block fails, remove those that are new and still empty."""
    output_directory = Path(path)
    directories = (output_directory, *output_directory.parents)
    new_directories = [directory for directory in directories if not directory.exists()]
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be created: {error.strerror}; specify a different directory") from None
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for directory in new_directories:
                directory.rmdir()
        raise


@contextmanager
def open_output_files(
    output_directory: FilePath, filenames: Sequence[str], inputs: Iterable[object] = ()
) -> Iterator[list[TextIO]]:
    """Yield a text handle for each of `filenames` in `output_directory`. The files appear only if the block succeeds.

    Raise `InputError` if one of them would overwrite one of `inputs`.
    """
    paths = [Path(output_directory, filename) for filename in filenames]
    require_distinct_paths(paths, inputs)
    with ensure_output_directory(output_directory), ExitStack() as stack:
        handles = [stack.enter_context(open_atomic_writer(path)) for path in paths]
        yield handles
        # A full disk must raise its error before any of the files is renamed.
        for handle in handles:
            handle.flush()


def build_output_filenames(name: str, suffixes: Iterable[str]) -> list[str]:
    """Return `name.suffix` for each of `suffixes`. Raise `InputError` if `name` is empty or contains a directory."""
    is_valid_name = name and set(name).isdisjoint("/\\\0")
    require(is_valid_name, f"--name must be a file name without a directory; got {name!r}")
    return [f"{name}.{suffix}" for suffix in suffixes]
