"""Tests of reading score tables and of writing tab-separated output."""

import io

import polars as pl
import pytest

from bychance import InputError
from bychance.api.common.table_inputs import open_table
from bychance.api.stats.tables import compute_correction
from bychance.formats.score_tables import ScoreTable
from bychance.formats.table_writers import format_column, write_table

VALID_CSV = "name,score,label\nx,0.5,1\ny,-2,0\nz,1e-3,0\n"


def read_score_table(tmp_path, text, column="score"):
    """Write `text` to a file and read it. Return the values of the numeric `column`, and the `ScoreTable`."""
    path = tmp_path / "t"
    path.write_text(text, encoding="utf-8")
    table = ScoreTable(open_table(path, ""), [column])
    column_index = table.find_column_index(column, "--score", ["p"])
    table.read_columns([column_index], range(len(table.column_names)))
    return table.get_numeric_column(column_index).tolist(), table


@pytest.mark.parametrize(
    "text",
    [
        VALID_CSV,
        "\ufeff" + VALID_CSV.replace(",", "\t").replace("\n", "\r\n"),
        VALID_CSV.replace(",", ";").replace(".", ","),
        VALID_CSV.replace(",", "   ").upper(),
        "Results of 2027,,\n,,\n" + VALID_CSV.replace("\n", "\n,,\n"),
        "# made by a script\nRun 3, second try\n" + VALID_CSV.replace(",", "\t"),
        '"Label","Score"\n"1",TRUE,0.5\n"2",FALSE,\N{MINUS SIGN}2\n"3",FALSE,0.001',
        'score,label,note\n.5,yes,"a, b"\n-2.0,No\n1E-03,no,,\n',
    ],
)
def test_score_table_reads_scores_and_labels_in_common_dialects(tmp_path, text):
    scores, table = read_score_table(tmp_path, text)
    assert scores == [0.5, -2, 0.001]
    label_index = table.find_column_index(None, "--label", ["label"])
    assert table.parse_labels(label_index, None).tolist() == [True, False, False]


@pytest.mark.parametrize("text", ["0.01\n0.25\n", "p value\n0.01\n0.25\n", "Title\n\np\n0,01\n0,25\n", "0,01\n0,25"])
def test_score_table_selects_only_column_by_default(tmp_path, text):
    scores, _ = read_score_table(tmp_path, text, None)
    assert scores == [0.01, 0.25]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("\n\n", "is empty"),
        ("score,label\n", "no rows"),
        (VALID_CSV.replace("-2", "two"), "line 3: score 'two' is not a number"),
        (VALID_CSV.replace("-2", "NA"), "line 3: score 'NA' is missing"),
        (VALID_CSV.replace("0.5", "0,5"), "line 2: more cells"),
        ("score\tlabel\n1,234\t1\n999\t0\n", "line 2: score '1,234' may contain a decimal or a thousands separator"),
        (VALID_CSV.replace("score", "value"), "set --score to one of name, value, label"),
        (VALID_CSV.replace("name", "score"), "two columns are named"),
    ],
)
def test_score_table_error_names_line_and_cause(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_score_table(tmp_path, text)


def test_write_table_escapes_spreadsheet_formulas():
    handle = io.StringIO()
    write_table(pl.DataFrame({"=name": ["=1+1", "@x", "-3", "-", "ok"]}), handle)
    assert handle.getvalue().split() == ["'=name", "'=1+1", "'@x", "-3", "-", "ok"]


def test_compute_correction_keeps_leading_rows_with_missing_pvalues():
    result = compute_correction("Title,\ngene,p\na,\nb,NA\nc,0.1\n", None, "bh", None)
    assert result.table.fill_nan(None).select("gene", "p").rows() == [("a", None), ("b", None), ("c", 0.1)]


def test_format_column_matches_python_general_format(rng):
    random_values = rng.normal(size=3000) * 10.0 ** rng.integers(-12, 14, 3000)
    values = [*random_values, 0.0, 2.0, 1e-4, 999.99, float("inf")]
    for digit_count in (4, 10):
        expected_cells = [f"{value:.{digit_count}g}" for value in values]
        assert format_column(pl.Series(values), significant_digits=digit_count).to_list() == expected_cells


@pytest.mark.parametrize("malformed_cell", ["#DIV/0!", "#VALUE!", "<0.001", "0.001**", "about 0.01", "p=0.01"])
@pytest.mark.parametrize(
    ("table_template", "column_number", "expected_line_number"),
    [("p\n{}\n0.5\n0.2\n", "1", 2), ("p,gene\n0.5,a\n{},b\n0.2,c\n", "1", 3), ("gene,p\na,{}\nb,0.5\n", "2", 2)],
)
@pytest.mark.parametrize("select_by_name", [True, False])
def test_score_table_does_not_treat_malformed_number_as_comment_or_header(
    tmp_path, malformed_cell, table_template, column_number, expected_line_number, select_by_name
):
    column = "p" if select_by_name else column_number
    with pytest.raises(InputError, match=f"line {expected_line_number}: p .* is not a number"):
        read_score_table(tmp_path, table_template.format(malformed_cell), column)


@pytest.mark.parametrize("title", ["", "Release 1.5\n"])
def test_score_table_accepts_column_name_containing_number(tmp_path, title):
    for column in ("p at 0.5 mM", "2"):
        scores, _ = read_score_table(tmp_path, f"{title}gene,p at 0.5 mM\na,0.1\nb,0.5\n", column)
        assert scores == [0.1, 0.5]


def test_read_rows_preserves_rows_and_line_numbers_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("bychance.formats.lines._BLOCK_CHARACTER_COUNT", 400)
    # Each row is followed by a blank line or a comment.
    row_texts = [f'"gene, {index}",{index}\n\n' if index % 7 else f"g{index},{index}\n# note\n" for index in range(600)]
    path = tmp_path / "p.csv"
    path.write_text("# comment\n" * 20 + "gene,score\n" + "".join(row_texts))
    table = open_table(path, "")
    rows = table.read_rows(table.find_header({"score": "score"}, {"score"}))
    first_line_number = 22
    assert rows.select("line", "score").rows() == [(first_line_number + 2 * index, str(index)) for index in range(600)]
