"""Rewrite the demo's golden tables in `tests/golden/`. Run this after an intended change of results, and read the diff.

python -m tools.golden [DEMO_DIRECTORY]

It runs `bychance demo`, unless it is given the output directory of an earlier run with the default seed.
"""

import argparse
import math
import re
import tempfile
from pathlib import Path

lazy from bychance.api.demo import run_demo_steps

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "tests" / "golden"
TABLE_SUFFIXES = (".tsv", ".csv", ".bed", ".meme")
SIMULATED_INPUT_NAMES = ("mutations.tsv", "tissues.tsv", "epitopes.bed")
MAX_COMPLETE_TABLE_BYTES = 16_000
SAMPLE_BYTES = 8_000
"""The approximate size of the evenly spaced lines that are stored of a larger table."""
HEAD_LINE_COUNT = 11
"""The header and the top-ranked rows of a larger table, which are always stored."""
INPUT_DIRECTORY_PATTERN = re.compile(r"[^\t\n]*/(?=mutations\.tsv\t)")
"""The directory in the `file` column of a mutations table, which depends on where the demo ran."""


def sample_table(text):
    """Return a small table's `text` unchanged; of a large one, its head, evenly spaced lines and its line count."""
    if len(text) <= MAX_COMPLETE_TABLE_BYTES:
        return text
    lines = text.splitlines(keepends=True)
    stride = math.ceil(len(text) / SAMPLE_BYTES)
    sampled_lines = lines[:HEAD_LINE_COUNT] + lines[HEAD_LINE_COUNT::stride]
    return "".join(sampled_lines) + f"# Sampled from {len(lines)} lines\n"


def extract_golden_tables(demo_directory):
    """Return the text to store for each result table in `demo_directory`, keyed by its relative path."""
    tables = {}
    for path in sorted(demo_directory.glob("*/*")):
        if path.suffix in TABLE_SUFFIXES and path.name not in SIMULATED_INPUT_NAMES:
            text = INPUT_DIRECTORY_PATTERN.sub("", path.read_text(encoding="utf-8"))
            tables[path.relative_to(demo_directory).as_posix()] = sample_table(text)
    return tables


def read_golden_tables():
    """Return the text of each stored table, keyed by its path relative to `GOLDEN_DIRECTORY`."""
    paths = sorted(GOLDEN_DIRECTORY.glob("*/*"))
    return {path.relative_to(GOLDEN_DIRECTORY).as_posix(): path.read_text(encoding="utf-8") for path in paths}


def write_golden_tables(demo_directory):
    """Replace the stored tables with those of the demo run in `demo_directory`."""
    tables = extract_golden_tables(demo_directory)
    if not tables:
        raise SystemExit(f"{demo_directory}: contains no result tables; expected the output of `bychance demo`")
    for obsolete_name in read_golden_tables().keys() - tables.keys():
        (GOLDEN_DIRECTORY / obsolete_name).unlink()
    for relative_path, text in tables.items():
        path = GOLDEN_DIRECTORY / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    print(f"Wrote {len(tables)} tables to {GOLDEN_DIRECTORY}.")


def main():
    parser = argparse.ArgumentParser(description="Rewrite the demo's golden tables in tests/golden/.")
    parser.add_argument("demo_directory", nargs="?", type=Path, help="output of an earlier `bychance demo`")
    demo_directory = parser.parse_args().demo_directory
    if demo_directory:
        write_golden_tables(demo_directory)
        return
    with tempfile.TemporaryDirectory() as directory_name:
        list(run_demo_steps(directory_name))
        write_golden_tables(Path(directory_name))


if __name__ == "__main__":
    main()
