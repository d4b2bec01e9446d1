"""`bychance demo`: its summary, its commands, and its tables against those in `tests/golden/`."""

import contextlib
import io
import math
import re
import shutil
from decimal import Decimal
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import pytest

from bychance.cli import run
from tools.golden import extract_golden_tables, read_golden_tables

DIRECTORY_NAME = "a tour"
FIELD_SEPARATOR_PATTERN = re.compile(r"([\t, ])")
INTEGER_PATTERN = re.compile(r"-?\d+")
NUMBER_PATTERN = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")
RELATIVE_TOLERANCE = 1e-4
"""Single-precision sums depend on the vector width: the AVX2 and the plain kernels differ by up to 1.2e-5."""
MIN_ROUNDED_DIGITS = 3
"""A float with this many significant digits may have been rounded, so its last digit may differ by one."""


class DemoRun(NamedTuple):
    directory: Path
    stdout: str


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    """One run of the demo. A test must copy its directory before it writes there."""
    parent_directory = tmp_path_factory.mktemp("demo")
    with contextlib.chdir(parent_directory), contextlib.redirect_stdout(io.StringIO()) as stdout:
        assert run(["demo", "-o", DIRECTORY_NAME]) == 0
    return DemoRun(parent_directory / DIRECTORY_NAME, stdout.getvalue())


def are_fields_close(expected, actual):
    """Compare two table fields: text and integers exactly, and floats within the tolerances above."""
    if expected == actual:
        return True
    if not (NUMBER_PATTERN.fullmatch(expected) and NUMBER_PATTERN.fullmatch(actual)):
        return False
    if INTEGER_PATTERN.fullmatch(expected) and INTEGER_PATTERN.fullmatch(actual):
        return False
    if math.isclose(float(expected), float(actual), rel_tol=RELATIVE_TOLERANCE):
        return True
    more_precise = min(Decimal(expected).as_tuple(), Decimal(actual).as_tuple(), key=lambda number: number.exponent)
    last_digit_unit = Decimal(10) ** more_precise.exponent
    difference = abs(Decimal(expected) - Decimal(actual))
    return len(more_precise.digits) >= MIN_ROUNDED_DIGITS and difference <= last_digit_unit


def find_first_mismatch(expected_text, actual_text):
    """Return the first `(expected line, actual line)` of two tables that differs beyond the tolerances, or None."""
    for expected_line, actual_line in zip_longest(expected_text.splitlines(), actual_text.splitlines(), fillvalue=""):
        expected_fields = FIELD_SEPARATOR_PATTERN.split(expected_line)
        actual_fields = FIELD_SEPARATOR_PATTERN.split(actual_line)
        field_pairs = zip_longest(expected_fields, actual_fields, fillvalue="")
        if not all(are_fields_close(expected, actual) for expected, actual in field_pairs):
            return expected_line, actual_line
    return None


@pytest.mark.parametrize(
    ("expected", "actual", "is_match"),
    [
        ("p\t0.123456789", "p\t0.123456123", True),
        ("8.004e-87\t20.1", "8.005e-87\t20.2", True),
        ("1", "0.9999999999", True),
        ("8.004e-87", "8.006e-87", False),
        ("1e-80", "1e-90", False),
        ("0.5", "0.6", False),
        ("1000000", "1000001", False),
        ("GENE1", "GENE2", False),
        ("0.5", "NA", False),
        ("a\tb", "a\tb\t", False),
        ("a\nb", "a", False),
    ],
)
def test_find_first_mismatch_tolerates_only_floating_point_error(expected, actual, is_match):
    assert (find_first_mismatch(expected, actual) is None) == is_match


def test_demo_tables_match_golden_tables(demo_run):
    expected_tables = read_golden_tables()
    actual_tables = extract_golden_tables(demo_run.directory)
    advice = "if the change is intended, run: python -m tools.golden"
    assert actual_tables.keys() == expected_tables.keys(), advice
    mismatches = {}
    for name, expected_text in expected_tables.items():
        if mismatch := find_first_mismatch(expected_text, actual_tables[name]):
            mismatches[name] = mismatch
    assert not mismatches, advice


def test_demo_recovers_simulated_signals(demo_run):
    stdout = demo_run.stdout
    assert "At 50% identity, 20 of 20" in stdout
    assert re.search(r"Found N*(AGGTCANNNTGACCT)N* .* position bias: centre, rank bias: top", stdout)
    assert (demo_run.directory / "search/hits.tsv").read_text().startswith("qseqid")
    assert "with a gap of 7" in stdout
    for expected_text in ("liver: HNF4", "blood: Gata", "muscle: MEF2", "lower in 'clonal'", ": GENE1, GENE2, GENE3."):
        assert expected_text in stdout


def test_demo_and_its_printed_commands_can_be_rerun(run_command, demo_run):
    shutil.copytree(demo_run.directory, DIRECTORY_NAME)
    assert run_command("demo", "-o", DIRECTORY_NAME)[:2] == (0, demo_run.stdout)
    spacing_path = Path(DIRECTORY_NAME, "spacing/spacing.tsv")
    expected_table = spacing_path.read_text()
    with contextlib.chdir(DIRECTORY_NAME):
        for command_line in re.findall(r"\$ bychance (.*)", demo_run.stdout):
            arguments = command_line.split()
            if arguments[0] in ("motifs", "dnds"):
                arguments.append("--no-report")
            assert run_command(*arguments)[0] == 0, command_line
    assert spacing_path.read_text() == expected_table


def test_demo_refuses_to_overwrite_other_files(run_command):
    Path("search").mkdir()
    assert run_command("demo", "-o", ".")[0] == 2
