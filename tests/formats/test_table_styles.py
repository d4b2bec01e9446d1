"""Tests that a table gives the same result in every dialect and container, and that no line is dropped silently."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from samples import write_sample_files

from bychance import InputError, dnds_cohort, stats
from bychance.api.common.table_inputs import open_table
from bychance.api.selection.calls import load_calls
from bychance.api.stats.tables import compute_correction, is_lower_better
from bychance.formats.cells import split_line, split_lines, unquote_cells
from bychance.formats.hla_types import read_hla_types
from bychance.formats.intervals import read_intervals
from bychance.formats.sample_sheets import read_name_mapping
from bychance.formats.sequences import batch_records, read_records

IDENTIFIER_LISTS = st.lists(
    st.sampled_from(["Müller", "Möller", "#1", "#x y", "7", "2", "a, b", "c;d", 'e "f"', "O'Neil", "MAX", "g h", "P1"]),
    min_size=2,
    unique=True,
)
IRREGULAR_LINES = [
    "", ",", "# note", "#1,NA", "gene,p", "short", "a,0.1,b", ' "a" , 0.5', '"a,b",0.5', '"a\nb",0.5', "a,x",
]  # fmt: skip
TABLE_STYLES = st.fixed_dictionaries(
    {
        "writer": st.sampled_from(["plain", "quoted", "write.table", "write.csv", "pandas", "xlsx", "frame"]),
        "separator": st.sampled_from("\t,; "),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
        "line_end": st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
        "title": st.sampled_from(["", "Supplementary table 2", "# made by a script, version 1.5"]),
        "has_footer": st.booleans(),
        "has_uppercase_header": st.booleans(),
    }
)
WRITERS_WITH_ROW_NAMES = ("write.table", "write.csv", "pandas")


@pytest.fixture(scope="module")
def table_path(tmp_path_factory):
    """Return one path for tests to overwrite. It is module-scoped, since Hypothesis rejects function scope."""
    return tmp_path_factory.mktemp("styles") / "table"


def format_delimited_table(column_names, rows, writer, separator):
    """Return the table as text in the dialect of `writer`, with decimal commas if `separator` is a semicolon."""
    if separator == ";":
        rows = [[str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in rows]
    if writer in WRITERS_WITH_ROW_NAMES:
        rows = [[index if writer == "pandas" else str(index + 1), *row] for index, row in enumerate(rows)]
        if writer != "write.table":
            column_names = ["", *column_names]
    quoting = csv.QUOTE_MINIMAL if writer in ("plain", "pandas") and separator != " " else csv.QUOTE_NONNUMERIC
    escape_options = {"doublequote": False, "escapechar": "\\"} if writer == "write.table" else {}
    buffer = io.StringIO()
    csv_writer = csv.writer(buffer, delimiter=separator, quoting=quoting, lineterminator="\n", **escape_options)
    csv_writer.writerows([column_names, *rows])
    return buffer.getvalue()


def create_table_input(path, column_names, rows, style):
    """Write the table to `path` in `style`, from `TABLE_STYLES`, and return `path`; or return it as a data frame."""
    if style["has_uppercase_header"]:
        column_names = [name.upper() for name in column_names]
    if style["writer"] == "frame":
        # A data frame has no footer, so that flag selects the library.
        if style["has_footer"]:
            return pd.DataFrame(rows, columns=column_names)
        return pl.DataFrame(rows, column_names, orient="row")
    if style["has_footer"]:
        totals = [9] * (len(column_names) - 1)
        rows = [*rows, ["Total", *totals]]
    if style["writer"] == "xlsx":
        with xlsxwriter.Workbook(path) as workbook:
            sheet = workbook.add_worksheet()
            for row_index, row in enumerate([[style["title"]], column_names, *rows]):
                sheet.write_row(row_index, 0, row)
        return path
    table_text = format_delimited_table(column_names, rows, style["writer"], style["separator"])
    file_text = f"{style['title']}\n{table_text}".replace("\n", style["line_end"])
    path.write_bytes(file_text.encode(style["encoding"]))
    return path


@given(IDENTIFIER_LISTS, TABLE_STYLES, st.sampled_from([None, "pvalue"]), st.data())
def test_compute_correction_reads_pvalues_in_every_style(table_path, genes, style, column, data):
    pvalues = [data.draw(st.sampled_from([None, 1e-300, 0.25, 0.00123, 1.0])) for _ in genes[1:]] + [0.5]
    rows = [[gene, 1.5, pvalue] for gene, pvalue in zip(genes, pvalues, strict=True)]
    table_input = create_table_input(table_path, ["gene", "24", "pvalue"], rows, style)
    table = compute_correction(table_input, column, "bh", None).table
    expected_qvalues = stats.adjust(np.array(pvalues, float))
    assert table[:, -4].to_list() == genes
    assert table[:, -1].to_numpy() == pytest.approx(expected_qvalues, abs=0, nan_ok=True)


@given(IDENTIFIER_LISTS, TABLE_STYLES)
def test_compute_correction_selects_column_by_number_in_every_style(table_path, genes, style):
    rows = [[gene, index + 0.5, 0.5 / (index + 1)] for index, gene in enumerate(genes)]
    column_number = "4" if style["writer"] in WRITERS_WITH_ROW_NAMES else "3"
    table_input = create_table_input(table_path, ["what", "x", "y"], rows, style)
    table = compute_correction(table_input, column_number, "bh", None).table
    assert table[:, -4].to_list() == genes
    assert table[:, -2].to_list() == pytest.approx([row[2] for row in rows])


@given(IDENTIFIER_LISTS, TABLE_STYLES)
def test_load_calls_reads_every_style(table_path, samples, style):
    rows = [[sample, "1", 100 + index, "A", "C"] for index, sample in enumerate(samples)]
    table_input = create_table_input(table_path, ["sample", "chr", "pos", "ref", "alt"], rows, style)
    calls = load_calls(table_input, None)
    assert calls.select("sample", "chrom", "pos", "ref", "alt").rows() == list(map(tuple, rows))


@given(IDENTIFIER_LISTS, TABLE_STYLES, st.sampled_from([["patient", "group"], ["id", "arm"], ["who", "group"]]))
def test_read_name_mapping_reads_groups_in_every_style(table_path, patients, style, column_names):
    rows = [[patient, "xy"[index % 2]] for index, patient in enumerate(patients)]
    table_input = create_table_input(table_path, column_names, rows, style)
    group_by_patient = read_name_mapping(open_table(table_input, ""), "group")
    assert group_by_patient == {patient.lower(): group for patient, group in rows}


@given(IDENTIFIER_LISTS, TABLE_STYLES, st.sampled_from(["patient", "who"]))
def test_read_hla_types_reads_every_style(table_path, patients, style, patient_column):
    rows = [[patient, f"A*02:{index + 1:02}", "B*07:02"] for index, patient in enumerate(patients)]
    table_input = create_table_input(table_path, [patient_column, "A1", "B1"], rows, style)
    expected_types = {patient.lower(): {f"HLA-{a_allele}", f"HLA-{b_allele}"} for patient, a_allele, b_allele in rows}
    assert read_hla_types(open_table(table_input, "")) == expected_types


@given(st.integers(1, 5), TABLE_STYLES, st.sampled_from(["chrom start end", "V1 V2 V3", "0 1 2"]))
def test_read_intervals_reads_every_style(table_path, interval_count, style, header_text):
    rows = [[str(1 + index // 2), 100 * index + 7, 100 * index + 50] for index in range(interval_count)]
    if header_text == "0 1 2" and style["writer"] == "write.table":
        style["writer"] = "write.csv"
    table_input = create_table_input(table_path, header_text.split(), rows, style)
    intervals = read_intervals(open_table(table_input, ""))
    assert intervals.select("chrom", "start", "end").rows() == list(map(tuple, rows))


@given(st.lists(st.text('ab ,;"#', max_size=5), min_size=2, max_size=4), st.sampled_from("\t,;"))
def test_split_line_and_split_lines_invert_csv_writer(cells, separator):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, lineterminator="").writerow(cells)
    line_text = buffer.getvalue()
    expected_cells = [cell.strip() for cell in cells]
    raw_cells = split_lines(pl.Series([line_text]), separator)
    unquoted_cells = raw_cells.list.eval(unquote_cells(pl.element(), has_quotes=True))
    assert unquoted_cells.item().to_list() == expected_cells
    assert split_line(line_text, separator) == expected_cells


@given(st.lists(st.sampled_from(["g,0.5", "#2,0.1", "#N/A,NA", "# a note", "gene,p", "", ",", "Mean,0.3"])))
def test_table_reads_each_line_as_header_or_row_or_lists_it_in_warning(trailing_lines):
    lines = ["My title", "gene,p", *["g,0.5"] * 20, *trailing_lines]
    header_line_number = 2
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BYCHANCE_LIST", "1")
        result = compute_correction("\n".join(lines), None, "bh", None)
    excluded_line_numbers = []
    for warning in result.warnings:
        line_list = warning.partition("(")[2]
        excluded_line_numbers += map(int, re.findall(r"\d+", line_list))
    data_lines = [
        line
        for line_number, line in enumerate(lines, 1)
        if line_number not in (header_line_number, *excluded_line_numbers) and line.strip(",")
    ]
    assert result.table["gene"].to_list() == [line.split(",")[0] for line in data_lines]
    excluded_lines = {lines[line_number - 1] for line_number in excluded_line_numbers}
    assert excluded_lines.isdisjoint({"g,0.5", "#2,0.1", "#N/A,NA"})


@pytest.mark.parametrize(
    ("text", "expected_genes"),
    [
        ("gene,p\nA,0.1\nMAX,0.2\n", ["A", "MAX"]),
        ("gene,p\nA,0.1\nMAX,0.2\nMean,0.1\nSD,0.1\nSource: our own study\n", ["A", "MAX"]),
        ("gene,p\nmean,0.1\nslope,0.2\nmean,0.3\n", ["mean", "slope", "mean"]),
        ('gene,p\n"two\nlines",0.1\nB,0.2\n', ["two lines", "B"]),
        ('gene\tp\n"\t0.1\nB\t0.2\nC"\t0.3\n', ['"', "B", 'C"']),
        ("gene,p\nGO:1;GO:2,0.1\nGO:3;GO:4,0.2\n", ["GO:1;GO:2", "GO:3;GO:4"]),
        ("gene,p\n1,0.1,\n2,0.2,\n", [1, 2]),
        ("gene,p\nA,0.1\ncount,0.2\n", ["A", "count"]),
        ("gene,p\nA,0.1\nTotal (n = 1),0.2\n", ["A"]),
        ("gene,p\n007,0.1\n8,0.2\n", ["007", "8"]),
    ],
)
def test_correct_table_parses_ambiguous_rows(text, expected_genes):
    assert stats.correct_table(text)["gene"].to_list() == expected_genes


@pytest.mark.parametrize("first_line", ["a\t\t9", "a\t1 000\t2 000", "a\tx\t9"])
def test_read_intervals_does_not_treat_malformed_first_row_as_header(first_line):
    with pytest.raises(InputError, match="line 1: expected a name"):
        read_intervals(open_table(f"{first_line}\nb\t1\t5\n", ""))


def get_correction_outcome(table_input):
    """Return the rows and warnings of a p-value correction, or its error message, without the input's name."""
    try:
        result = compute_correction(table_input, None, "bh", None)
    except InputError as error:
        return str(error).partition(", line")[2]
    warnings = [warning.partition(":")[2] for warning in result.warnings]
    return result.table.fill_nan(None).rows(), warnings


@given(st.lists(st.sampled_from(IRREGULAR_LINES), max_size=2), st.integers(0, 900), st.sampled_from("\t,"))
def test_table_read_in_blocks_matches_table_read_at_once(table_path, irregular_lines, insertion_index, separator):
    lines = [f"g{index},0.{index}" for index in range(900)]
    lines[insertion_index:insertion_index] = irregular_lines
    text = "\n".join(["gene,p", *lines, "Total,9"]).replace(",", separator)
    table_path.write_text(text, encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bychance.formats.lines._BLOCK_CHARACTER_COUNT", 2000)
        assert get_correction_outcome(table_path) == get_correction_outcome(text)


def test_row_names_in_headerless_table_do_not_shift_columns():
    types_with_row_names = read_hla_types(open_table('"1" "4" "A*02:01"\n"2" "1" "A*01:01"\n', ""))
    assert types_with_row_names == read_hla_types(open_table("4,A*02:01\n1,A*01:01\n", ""))
    types_by_row_name = read_hla_types(open_table('"1" "A*02:01" "B*07:02"\n"2" "A*01:01" "B*07:02"\n', ""))
    assert list(types_by_row_name) == ["1", "2"]
    assert read_name_mapping(open_table('"1" "4" "x"\n"2" "1" "y"\n', ""), "group") == {"4": "x", "1": "y"}
    assert read_intervals(open_table("1\t5\t9\n2\t5\t9\n", ""))["chrom"].to_list() == ["1", "2"]
    with pytest.raises(InputError, match="may be either row numbers or data"):
        read_hla_types(open_table("1 4 A*02:01\n2 1 A*01:01\n", ""))


def test_fit_table_does_not_treat_decimal_commas_as_row_names():
    with pytest.raises(InputError, match="line 2: more cells than columns"):
        stats.fit_table("gene,score\na,31,5\nb,28,25\n")


def test_read_name_mapping_does_not_treat_recurring_value_as_column_name():
    assert len(read_name_mapping(open_table("A,cohort\nB,control\nC,cohort\n", ""), "group")) == 3


def test_readers_reject_invalid_utf8_in_identifiers_but_not_in_free_text(table_path):
    def write_cp1252(text):
        """Write `text` to `table_path` in Windows-1252, and return the path."""
        table_path.write_bytes(text.encode("cp1252"))
        return table_path

    calls = load_calls(write_cp1252("sample,chr,pos,ref,alt,note\nA,1,5,A,C,5 µl\n"), None)
    assert calls["sample"].to_list() == ["A"]
    assert stats.correct_table(write_cp1252("gene,p,note\nA,0.1,5 µl\n"))["gene"].to_list() == ["A"]
    records = read_records(write_cp1252(">a 5 µl\nACGT\n"))
    assert next(batch_records(records, "")).sequences == [b"ACGT"]
    for read_invalid_input in (
        lambda: load_calls(write_cp1252("sample,chr,pos,ref,alt\nMüller,1,5,A,C\n"), None),
        lambda: stats.correct_table(write_cp1252("gene,p\nMüller,0.1\n")),
        lambda: read_hla_types(open_table(write_cp1252("Müller,A*02:01\n"), "")),
        lambda: read_name_mapping(open_table(write_cp1252("Müller,x\n"), ""), "group"),
        lambda: next(batch_records(read_records(write_cp1252(">Müller\nACGT\n")), "")),
    ):
        with pytest.raises(InputError, match="save the file as UTF-8"):
            read_invalid_input()


def test_correct_table_preserves_data_frame_dtypes_and_index():
    frame = pd.DataFrame({"count": [3, 4], "note": ["a\tb", 5], "p": [0.1, np.nan]}, index=["#1", "Total"])
    table = stats.correct_table(frame)
    assert table.fill_nan(None).rows() == [("#1", 3, "a\tb", 0.1, 0.1), ("Total", 4, "5", None, None)]
    assert table.to_pandas()["count"].sum() == 7
    frame_with_text_ids = pl.DataFrame({"id": ["1", "2"], "p": [0.1, 0.2]})
    assert stats.correct_table(frame_with_text_ids)["id"].to_list() == ["1", "2"]


def test_correct_table_rejects_workbook_with_several_sheets(table_path):
    with xlsxwriter.Workbook(table_path) as workbook:
        for sheet_name in ("first", "second"):
            workbook.add_worksheet(sheet_name).write_column(0, 0, ["p", 0.1])
    with pytest.raises(InputError, match=r"several sheets \(first, second\)"):
        stats.correct_table(table_path)


def test_is_lower_better_recognizes_pvalue_and_evalue_column_names():
    lower_is_better = [
        "P.Value", "adj.P.Val", "p_val_adj", "p.adjust", "padj", "FDR", "p_bh", "p_holm", "E-value", "qvalue",
        "FDR.q.val", "log10evalue", "ttest_pvalue",
    ]  # fmt: skip
    higher_is_better = [
        "score", "bitscore", "-log10(p)", "neg_log10_pvalue", "X.log10.pvalue.", "mlog10pvalue", "value", "peak_value",
        "probability",
    ]  # fmt: skip
    assert [name for name in lower_is_better + higher_is_better if is_lower_better(name)] == lower_is_better


def test_dnds_cohort_validates_patient_and_group_tables_against_samples(run_command):
    write_sample_files()
    calls_text = Path("calls.tsv").read_text()
    calls_without_sample_column = "who" + calls_text[calls_text.index("\t") :]
    calls_with_unnamed_sample = calls_text.replace("\nA\t", "\n\t", 1)
    common_options = {"reference": "genes.ref", "resamples": 100}
    for expected_message, mutations, mappings in (
        (r"contains none of the samples in the mutations \(A, B\)", calls_text, {"patients": {"C": "P1"}}),
        (r"contains none of the patients in the mutations \(A, B\)", calls_text, {"groups": {"C": "x"}}),
        ("P1 has two groups", calls_text, {"patients": {"A": "P1", "B": "P1"}, "groups": {"A": "x", "B": "y"}}),
        ("no column of samples", calls_without_sample_column, {}),
        ("line 2: the sample name is missing", calls_with_unnamed_sample, {}),
    ):
        with pytest.raises(InputError, match=expected_message):
            dnds_cohort(mutations, "regions.bed", **mappings, **common_options)
    result = dnds_cohort(
        calls_text, "regions.bed", patients={"A": "P1", "B": "P2"}, groups="groups.tsv", **common_options
    )
    assert set(result.pooled["Group"]) == {"all", "x", "y"}
