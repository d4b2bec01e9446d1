"""Reading multiple alignments as other programs write them."""

import pytest

from bychance import InputError
from bychance.api.search.queries import RawQueries


@pytest.fixture
def read_rows(tmp_path):
    """Return a function that reads text as a query file, and returns each alignment's `(name, row)` pairs."""

    def write_and_read(text, filename="query"):
        (tmp_path / filename).write_text(text)
        alignments = RawQueries.read(tmp_path / filename, None).alignments
        return [list(zip(alignment.names, alignment.aligned_sequences, strict=True)) for alignment in alignments]

    return write_and_read


@pytest.mark.parametrize("filename", ["query", "query.a3m"])
@pytest.mark.parametrize("summary_line", ["", "#cl-0|Representative=q n=2\n\n"])
def test_nul_separates_mmseqs_alignments(read_rows, filename, summary_line):
    entries = [
        ">q\nMKWVTF\n>q\t30\t1.00\t1E-9\nMKWVTF\n>a\t20\t0.80\t1E-5\n-KWllVTY\n",
        ">without_hits\nPEPTIDE\n",
        ">r\nHEAGAW\n>b\nHEAGGW\n",
    ]
    assert read_rows("".join(f"{summary_line}{entry}\0" for entry in entries), filename) == [
        [("q", "MKWVTF"), ("a", "-KWVTY")],
        [("without_hits", "PEPTIDE")],
        [("r", "HEAGAW"), ("b", "HEAGGW")],
    ]


def test_numeric_comment_does_not_make_fasta_an_alignment(read_rows):
    assert read_rows("#1 2 peptides\n>a\nMKWVTF\n#2 1 more\n>b\nMKWVTY\n") == []


def test_nul_separated_unaligned_clusters_are_separate_sequences(read_rows):
    assert read_rows(">a\nMKWVTF\n>b\nMKWVT\n\0>c\nPEPTIDE\n\0") == []


@pytest.mark.parametrize(
    ("first_line", "separator"), [("#6\t1\n", ""), ("# edited\n#6 1\n", ""), ("#6\t4\n", ""), ("", "\0")]
)
def test_colabfold_hits_from_two_databases_form_one_alignment(read_rows, first_line, separator):
    text = f"{first_line}>101\nMKWVTF\n>a\t20\t0.8\nMRWVTF\n{separator}>101\nMKWVTF\n>b\nMKWIaTF\n{separator}"
    assert read_rows(text) == [[("101", "MKWVTF"), ("a", "MRWVTF"), ("b", "MKWITF")]]


def test_concatenated_colabfold_files_are_separate_alignments(read_rows):
    assert read_rows("#6\t1\n>101\nMKWVTF\n#7\t1\n>101\nPEPTIDE\n") == [[("101", "MKWVTF")], [("101", "PEPTIDE")]]


@pytest.mark.parametrize("is_paired", [False, True])
def test_colabfold_complex_has_one_alignment_per_chain(read_rows, is_paired):
    paired_rows = ">101\t102\nMKWVTFHEAG\n>a\t20\tb\t15\nMRWVTFkHEAA\n" if is_paired else ""
    unpaired_rows = ">101\nMKWVTF----\n>c\t20\n-KWggITF----\n>102\n------HEAG\n>d\t15\n------HDAG\n"
    first_chain, second_chain = read_rows(f"#6,4\t1,2\n{paired_rows}{unpaired_rows}")
    assert first_chain == [("101", "MKWVTF"), *[("a", "MRWVTF")] * is_paired, ("c", "-KWITF")]
    assert second_chain == [("102", "HEAG"), *[("b", "HEAA")] * is_paired, ("d", "HDAG")]


@pytest.mark.parametrize(("last_row", "expected_row"), [("MKW-TF*", "MKW-TF"), ("MK*-TF", "MK--TF")])
def test_stop_symbol_may_follow_or_occupy_column(read_rows, last_row, expected_row):
    assert read_rows(f">q\nMKWVTF\n>a\n{last_row}\n", "query.afa") == [[("q", "MKWVTF"), ("a", expected_row)]]


@pytest.mark.parametrize(
    ("body", "expected_rows"),
    [
        ("q MKWV\na MRWV\nb MKWI\na M-WV\n", [("q", "MKWV"), ("a", "MRWV"), ("b", "MKWI"), ("a", "M-WV")]),
        ("q MK\na MR\na M-\n\nq WV\na WI\na WL\n", [("q", "MKWV"), ("a", "MRWI"), ("a", "M-WL")]),
        ("q MKWV\nq MKWV\n", [("q", "MKWV")]),
        ("q MK\n\nq WV\n", [("q", "MKWV")]),
        ("q MK\na MR\nq WV\na WI\n", [("q", "MKWV"), ("a", "MRWI")]),
    ],
)
def test_stockholm_name_repeated_within_block_is_another_row(read_rows, body, expected_rows):
    assert read_rows(f"# STOCKHOLM 1.0\n{body}//\n") == [expected_rows]


@pytest.mark.parametrize(
    ("text", "filename", "expected_message"),
    [
        (">ss_pred\nCCHHHC\n>ss_conf\n987789\n", "query.a3m", "only annotation records"),
        (">ss_conf\n987789\n", "query.a3m", "only annotation records"),
        (">q\nMKWVTF\n>a\nMKWllVTF\n>b\nMKW\n", "query.a3m", "record b: has 3 columns, expected 6"),
        ("#6,5\t1,1\n>101\t102\nMKWVTFHEAG\n", "query", "chain lengths in the # line add up to 11"),
        ("# STOCKHOLM 1.0\nq MKWV\na MRWV\nb MKWI\n\nq MKWV\n//\n", "query", "record q: has 8 columns, expected 4"),
        ("# STOCKHOLM 1.0\nq MKWV\n# STOCKHOLM 1.0\nr PEPT\n//\n", "query", "line 3: the previous alignment"),
    ],
)
def test_malformed_alignment_error_names_cause(read_rows, text, filename, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_rows(text, filename)
