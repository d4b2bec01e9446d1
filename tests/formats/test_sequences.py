"""Reading FASTA, FASTQ and substitution matrix files."""

import gzip
import io
from unittest.mock import patch

import pytest
from Bio.SeqIO.FastaIO import SimpleFastaParser
from hypothesis import given
from hypothesis import strategies as st

from bychance import InputError
from bychance.formats.matrices import read_matrix
from bychance.formats.sequences import batch_records, parse_records, read_records
from bychance.sequences.alphabet import DNA
from bychance.sequences.matrix import SubstitutionMatrix

VALID_FASTA = b">a first\nACGTAC\nGT\n>b\nTTGA\n"
VALID_MATRIX = "# comment\n  A  C  G  T\nA 2 -3 -3 -3\nC -3 2 -3 -3\nG -3 -3 2 -3\nT -3 -3 -3 2\n"


def read_dna_records(directory, content):
    """Write the bytes `content` to a file in `directory`, and return its normalized `(title, sequence)` records."""
    path = directory / "in"
    path.write_bytes(content)
    (batch,) = batch_records(read_records(path), "in")
    sequences = batch.pack(DNA)
    return list(zip(sequences.titles, map(DNA.decode, sequences), strict=True))


@pytest.mark.parametrize(
    "content",
    [
        VALID_FASTA,
        gzip.compress(VALID_FASTA[:12], mtime=0) + gzip.compress(VALID_FASTA[12:]),
        b"\xef\xbb\xbf" + VALID_FASTA.replace(b"\n", b"\r\n"),
        VALID_FASTA.replace(b"\n", b"\r"),
        b"My sequences\n\n" + VALID_FASTA.replace(b"\n", b"\n\n").rstrip(),
        b"> a first \n;note\n  1 acgu ac\n  7 g-u\n# more\n >b\nTT\xc2\xa0GA*\n",
        b"\n@a first\nACGT\nACGT\n+\n@III\nIIII\n\n@b\nTTGA\n+b\n+III\n\n",
    ],
    ids=["plain", "multi_member_gzip", "bom_and_crlf", "cr", "preamble_and_blank_lines", "comments", "wrapped_fastq"],
)
def test_read_records_accepts_formatting_variants(tmp_path, content):
    assert read_dna_records(tmp_path, content) == [("a first", "ACGTACGT"), ("b", "TTGA")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n", "is empty"),
        (b"id,length\na,3\n", "no line that starts with '>'"),
        (b"ACGT" * 10 + b"\n" + VALID_FASTA, "line 1: a sequence without a header"),
        (VALID_FASTA.decode().encode("utf-16-le"), "not UTF-8"),
        (gzip.compress(VALID_FASTA, mtime=0)[:-9], "truncated or corrupt"),
        (gzip.compress(VALID_FASTA * 99, mtime=0)[:12] + b"\xff" * 99, "truncated or corrupt"),
        (b"@a\nACGT\n+\nIIII\n@b\nACGT\n+\nII", "FASTQ record 2"),
        (VALID_FASTA.rstrip() + VALID_FASTA, "record b, position 5: '>'"),
    ],
)
def test_read_records_reports_cause_of_invalid_file(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_dna_records(tmp_path, content)


@pytest.mark.parametrize(
    "text",
    [
        VALID_MATRIX,
        "My matrix\n\n" + VALID_MATRIX.lower().replace("t ", "u ").replace(" t", " u"),
        VALID_MATRIX.replace(" ", ","),
    ],
    ids=["plain", "titled_lower_case_rna", "csv"],
)
def test_read_matrix_accepts_formatting_variants(tmp_path, text):
    path = tmp_path / "m"
    path.write_text(text)
    assert (read_matrix(path).scores == SubstitutionMatrix.from_match(2, -3).scores).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID_MATRIX[:-3], "row T: 3 scores"),
        (VALID_MATRIX.replace("G -3", "G x"), "not a number"),
        (VALID_MATRIX.replace("2", "0.4"), "too small to round"),
        (VALID_MATRIX.replace("T", "N"), "no scores for T"),
        (">a\nACGT\n", "no header line of residue symbols"),
    ],
)
def test_read_matrix_reports_cause_of_invalid_file(tmp_path, text, message):
    path = tmp_path / "m"
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        read_matrix(path)


@given(
    st.lists(st.sampled_from([">a b>c", "  >d", ">", "ACGT" * 5, " AC GT ", "", ";note >x", " # n"])),
    st.integers(1, 40),
)
def test_parse_records_matches_biopython_for_any_block_size(lines, block_size):
    text = "\n".join([">first", *lines])
    data_lines = (line.lstrip() for line in text.splitlines() if line.strip()[:1] not in ("", ";", "#"))
    with patch("bychance.formats.sequences._READ_BLOCK_SIZE", block_size):
        assert list(parse_records(io.StringIO(text), "")) == list(SimpleFastaParser(data_lines))
