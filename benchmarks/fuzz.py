"""Fuzz every file reader with files of the other formats, and with corrupted copies of a file of its own format.

Prints each distinct failure: an unhandled exception, or an error that leaves an output file behind.
"""

import argparse
import contextlib
import io
import logging
import re
import shutil
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np
lazy import samples

from bychance.cli import run

# `samples` is in this directory, which `main` adds to `sys.path`.
_TESTS_DIRECTORY = Path(__file__).resolve().parents[1] / "tests"
_EDGE_CASE_TOKENS = [*b'|0|-1|-|.|1e999|NaN|\t|\n| |,|"|>|#|//|*|\xff|N|{x}'.split(b"|"), b"9" * 30]
# "edge case" is repeated so that half of all edits insert an edge case.
_EDIT_TYPES = ("truncate", "delete", "copy token", "edge case", "edge case", "edge case")
_FUZZ_INPUT_NAME = "fuzz_input"


def corrupt_content(rng, content):
    """Return the bytes `content` after 1 to 3 random edits to its tokens, which are more likely near the start."""
    tokens = re.split(rb"([\s,;:/=]+)", content)
    for _ in range(rng.integers(1, 4)):
        token_index = int(len(tokens) * rng.random() ** 2)
        match _EDIT_TYPES[rng.integers(len(_EDIT_TYPES))]:
            case "truncate":
                del tokens[token_index + 1 :]
            case "delete":
                del tokens[token_index + 1 : token_index + rng.integers(2, 12)]
            case "copy token":
                tokens[token_index] = tokens[rng.integers(len(tokens))]
            case "edge case":
                tokens[token_index] = _EDGE_CASE_TOKENS[rng.integers(len(_EDGE_CASE_TOKENS))]
    return b"".join(tokens)


def remove_outputs():
    """Delete the files and directories named `out*`, which the sample commands write to the current directory."""
    for path in Path().glob("out*"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def find_failure(sample_name, content):
    """Run the command that reads the sample file `sample_name` on the bytes `content` instead.

    Return a description of the failure, or None if the command succeeds or rejects the input cleanly.
    """
    Path(_FUZZ_INPUT_NAME).write_bytes(content)
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            exit_status = run(samples.build_sample_arguments(sample_name, _FUZZ_INPUT_NAME))
        has_output = any(Path().glob("out*"))
        return "output left behind" if exit_status and has_output else None
    except BaseException as error:  # A Polars panic is not an `Exception`.
        frames = traceback.extract_tb(error.__traceback__)
        package_frames = [frame for frame in frames if "bychance" in frame.filename]
        innermost_frame = (package_frames or frames)[-1]
        return f"{Path(innermost_frame.filename).name}:{innermost_frame.lineno} {type(error).__name__}"
    finally:
        remove_outputs()


def extract_first_difference(valid_content, content):
    """Return up to 70 bytes of `content` around the first offset at which it differs from `valid_content`."""
    byte_pairs = enumerate(zip(valid_content, content, strict=False))
    offset = next((index for index, (valid_byte, byte) in byte_pairs if valid_byte != byte), len(content))
    return content[max(offset - 25, 0) : offset + 45]


def fuzz_readers(rng, sample_names, copy_count):
    """Fuzz the readers of `sample_names` in the current directory, each with `copy_count` corrupted copies."""
    samples.write_sample_files()
    content_by_name = {name: Path(name).read_bytes() for name in samples.SAMPLE_COMMANDS}
    seen_failures = set()
    file_count = 0
    for sample_name in sample_names:
        valid_content = content_by_name[sample_name]
        corrupted_copies = [corrupt_content(rng, valid_content) for _ in range(copy_count)]
        for content in [*content_by_name.values(), *corrupted_copies]:
            file_count += 1
            failure = find_failure(sample_name, content)
            if failure and failure not in seen_failures:
                seen_failures.add(failure)
                print(f"{sample_name}: {failure} {extract_first_difference(valid_content, content)}", flush=True)
    print(f"{file_count:,} files, {len(seen_failures)} faults")


def main(arguments=None):
    if str(_TESTS_DIRECTORY) not in sys.path:
        sys.path.insert(0, str(_TESTS_DIRECTORY))
    sample_names = list(samples.SAMPLE_COMMANDS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("copies", nargs="?", type=int, default=300, help="corrupted copies of each sample file")
    parser.add_argument("seed", nargs="?", type=int, default=0)
    parser.add_argument(
        "--samples", nargs="+", choices=sample_names, default=sample_names, help="fuzz only these files' readers"
    )
    options = parser.parse_args(arguments)

    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        warnings.catch_warnings(action="error", category=RuntimeWarning),
    ):
        logging.disable(logging.WARNING)
        try:
            fuzz_readers(np.random.default_rng(options.seed), options.samples, options.copies)
        finally:
            logging.disable(logging.NOTSET)


if __name__ == "__main__":
    main()
