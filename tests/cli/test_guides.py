"""The worked examples show the commands' current output, and the API reference lists every public name."""

import math
import re

import pytest

import bychance
from tools.guides import DOCS_DIRECTORY, list_guides, refresh_console_blocks, run_shell_command

NUMBER_PATTERN = re.compile(r"(?<![A-Za-z_\d])\d+(?:,\d{3})*(?:\.\d+)?(?:e-?\d+)?")
RELATIVE_TOLERANCE = 0.05


def parse_numbers(line):
    return [float(number.replace(",", "")) for number in NUMBER_PATTERN.findall(line)]


def are_numbers_close(expected, actual):
    """Compare two numbers within `RELATIVE_TOLERANCE`, or, if both are between 0 and 1, their logarithms.

    The last digits of a number depend on the processor, and a very small p-value varies much more.
    """
    if math.isclose(expected, actual, rel_tol=RELATIVE_TOLERANCE):
        return True
    are_probabilities = 0 < expected < 1 and 0 < actual < 1
    return are_probabilities and math.isclose(math.log(expected), math.log(actual), rel_tol=RELATIVE_TOLERANCE)


def are_lines_equivalent(expected_line, actual_line):
    """Return whether two lines have the same words and approximately the same numbers, ignoring whitespace."""
    expected_words = NUMBER_PATTERN.sub("#", expected_line).split()
    actual_words = NUMBER_PATTERN.sub("#", actual_line).split()
    if expected_words != actual_words:
        return False
    return all(map(are_numbers_close, parse_numbers(expected_line), parse_numbers(actual_line), strict=True))


def test_are_lines_equivalent_detects_changed_word_or_number():
    assert are_lines_equivalent("E = 2.1e-50 in 1,000  peaks", "E = 4e-50 in 1,001 peaks")
    for changed_line in ("p = 0.02 in 20", "p = 0.01 in 25", "q = 0.01 in 20"):
        assert not are_lines_equivalent("p = 0.01 in 20", changed_line)


def test_worked_examples_show_current_output(tmp_path):
    run_shell_command("bychance demo", tmp_path)
    assert list_guides()
    first_mismatches = []
    for page in list_guides():
        documented_text = page.read_text(encoding="utf-8")
        current_text = refresh_console_blocks(documented_text, tmp_path)
        for documented_line, current_line in zip(documented_text.splitlines(), current_text.splitlines(), strict=False):
            if not are_lines_equivalent(documented_line, current_line):
                first_mismatches.append((page.name, documented_line, current_line))
                break
    assert not first_mismatches, "run `python -m tools.guides`, and review the prose around each change"


@pytest.mark.parametrize("name", bychance.__all__)
def test_api_reference_lists_public_name(name):
    reference_text = (DOCS_DIRECTORY / "python.md").read_text(encoding="utf-8")
    assert re.search(rf"(:: |`|bychance\.){name}\b", reference_text)
