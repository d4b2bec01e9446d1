"""Database indexes, and the features of `search` that workflow pipelines depend on."""

import gzip
import io
from pathlib import Path
from unittest.mock import Mock

import pytest
from Bio import SearchIO
from helpers import back_translate, format_fasta, generate_dna, generate_protein, mutate_sequence

import bychance
from bychance import InputError
from bychance.formats.sequences import read_records
from bychance.homology import engine

CHUNK_SIZE_ATTRIBUTE = "bychance.api.search.database.CHUNK_RESIDUE_COUNT"


@pytest.fixture(autouse=True)
def sequence_files(run_command, rng):
    """Write five queries to q.fa, and 64 targets both to db.fa and, split in two, to a.fa and b.fa."""
    queries = {f"q{index} query {index}": generate_protein(rng, 120) for index in range(4)}
    query_sequences = list(queries.values())
    targets = {
        "near0 Müller": mutate_sequence(rng, query_sequences[0], 0.9),
        "far0": mutate_sequence(rng, query_sequences[0], 0.5),
        "twice1": query_sequences[1] * 2,
    }
    targets |= {f"t{index}": generate_protein(rng, 200) for index in range(60)}
    targets["near2"] = mutate_sequence(rng, query_sequences[2], 0.6)
    queries["closer2"] = mutate_sequence(rng, targets["near2"], 0.95)
    target_items = list(targets.items())
    records_by_filename = {
        "q.fa": queries,
        "db.fa": targets,
        "a.fa": dict(target_items[:30]),
        "b.fa": dict(target_items[30:]),
    }
    for filename, records in records_by_filename.items():
        Path(filename).write_text(format_fasta(records), encoding="utf-8")


def flip_bit(content, offset):
    """Return `content` with the lowest bit of the byte at `offset` inverted."""
    modified_content = bytearray(content)
    modified_content[offset] ^= 1
    return bytes(modified_content)


@pytest.mark.parametrize("mode", ["exact", "fast"])
def test_indexed_and_split_databases_give_same_hits_as_fasta(run_command, mode, monkeypatch):
    options = "--mode", mode, "--outfmt", "6 std qvalue stitle sindex"
    status, expected_stdout, _ = run_command("search", "q.fa", "db.fa", *options)
    assert status == 0
    assert "Müller" in expected_stdout
    assert run_command("index", "db.fa", "-o", "db.idx")[0] == 0
    assert run_command("index", "b.fa", "-o", "b.idx")[0] == 0
    monkeypatch.setattr(CHUNK_SIZE_ATTRIBUTE, 3000)
    assert run_command("index", "a.fa", "b.idx", "-o", "chunks.idx")[0] == 0
    if mode == "fast":
        # Fast mode shares seeds between the targets of a chunk, so its weak hits are identical only with one chunk.
        monkeypatch.setattr(CHUNK_SIZE_ATTRIBUTE, 1 << 25)
    for database_paths in (["db.idx"], ["chunks.idx"], ["a.fa", "b.fa"], ["a.fa", "b.idx"]):
        _, stdout, _ = run_command("search", "q.fa", *database_paths, *options)
        assert stdout == expected_stdout


@pytest.mark.parametrize("command_line", ["search q.fa db.fa {}", "index db.fa {} -o new.idx"])
@pytest.mark.parametrize(
    ("duplicate_path", "expected_cause"),
    [
        ("db.fa", "is the same file as db.fa"),
        ("directory/../db.fa", "is the same file as db.fa"),
        ("symbolic_link.fa", "is the same file as db.fa"),
        ("hard_link.fa", "is the same file as db.fa"),
        ("copy.fa.gz", "contains the same records as db.fa"),
        ("db.idx", "contains the same records as db.fa"),
    ],
)
def test_duplicate_database_is_rejected(run_command, command_line, duplicate_path, expected_cause, monkeypatch):
    Path("directory").mkdir()
    Path("symbolic_link.fa").symlink_to("db.fa")
    Path("hard_link.fa").hardlink_to("db.fa")
    Path("copy.fa.gz").write_bytes(gzip.compress(Path("db.fa").read_bytes()))
    bychance.index_database("db.fa", "db.idx")
    monkeypatch.setattr(CHUNK_SIZE_ATTRIBUTE, 3000)
    status, stdout, stderr = run_command(*command_line.format(duplicate_path).split())
    assert (status, stdout) == (2, "")
    assert f"{duplicate_path}: {expected_cause}" in stderr
    assert not Path("new.idx").exists()


def test_databases_with_same_sequences_under_different_names_are_accepted():
    Path("renamed.fa").write_bytes(Path("db.fa").read_bytes().replace(b">", b">strain2_"))
    assert bychance.search("q.fa", ["db.fa", "renamed.fa"]).targets == 128


@pytest.mark.parametrize("command_line", ["index db.fa -o -", "dnds reference --cds cds.fa -o -"])
def test_binary_output_to_standard_output_is_rejected(run_command, command_line):
    Path("cds.fa").write_text(">gene\nATGGCTGCTTAA\n")
    status, stdout, stderr = run_command(*command_line.split())
    assert (status, stdout) == (2, "")
    assert "cannot be written to standard output" in stderr
    assert not Path("-").exists()


@pytest.mark.parametrize("command_line", ["search db.idx db.fa", "align db.idx db.idx", "motifs scan ACGTAC db.idx"])
def test_index_is_rejected_outside_database_argument(run_command, command_line):
    bychance.index_database("db.fa", "db.idx")
    status, _, stderr = run_command(*command_line.split())
    assert status == 2
    assert "db.idx: is an index" in stderr


@pytest.mark.parametrize(
    ("options", "expects_text"),
    [
        ([], False),
        (["--outfmt", "7 std qcovs", "--summary", "s.tsv"], False),
        (["--outfmt", "6 sseq"], True),
        (["--outfmt", "7 cigar"], True),
        (["--outfmt", "0"], True),
        (["--report", "r.html"], True),
    ],
)
def test_search_formats_alignments_only_for_outputs_that_contain_them(run_command, options, expects_text, monkeypatch):
    format_alignments = Mock(wraps=engine.format_alignments)
    monkeypatch.setattr(engine, "format_alignments", format_alignments)
    assert run_command("search", "q.fa", "db.fa", *options)[0] == 0
    assert format_alignments.called == expects_text


@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        (("q.fa", "db.fa"), {"max_hits": 1}),
        (("q.fa", "db.fa"), {"iterations": 2}),
        (("gene.fna", "db.fa"), {}),
        (("q.fa", "gene.fna"), {}),
    ],
)
def test_command_without_alignment_text_writes_same_table_as_api(run_command, rng, inputs, options):
    _, protein = next(read_records("q.fa"))
    gene = back_translate(rng, protein)
    Path("gene.fna").write_text(format_fasta({"frameshifted": gene[:170] + gene[171:]}))
    outfmt = "6 std qvalue positive gaps frameshifts"
    expected_table = io.StringIO()
    bychance.search(*inputs, **options).write(expected_table, outfmt)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    assert run_command("search", *inputs, "--outfmt", outfmt, *flags)[:2] == (0, expected_table.getvalue())


def test_search_rejects_truncated_or_corrupt_index(run_command):
    bychance.index_database("db.fa", "db.idx")
    valid_index = Path("db.idx").read_bytes()
    truncated_indexes = [valid_index[:20], valid_index[:-1], valid_index[: len(valid_index) // 2]]
    corrupt_indexes = [flip_bit(valid_index, offset) for offset in (500, -40, -1)]
    for invalid_index in truncated_indexes + corrupt_indexes:
        Path("bad.idx").write_bytes(invalid_index)
        status, stdout, stderr = run_command("search", "q.fa", "bad.idx")
        assert (status, stdout) == (2, "")
        assert "truncated or corrupt" in stderr


def test_failed_index_command_preserves_existing_index(run_command):
    bychance.index_database("db.fa", "db.idx")
    valid_index = Path("db.idx").read_bytes()
    Path("broken.fa").write_text(Path("db.fa").read_text(encoding="utf-8") + ">x\nAC%D\n", encoding="utf-8")
    assert run_command("index", "broken.fa", "-o", "db.idx")[0] == 2
    assert run_command("index", "db.idx", "-o", "db.idx")[0] == 2
    assert Path("db.idx").read_bytes() == valid_index


def test_search_rejects_index_with_newer_format_version(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("bychance.formats.index.VERSION", 2)
        bychance.index_database("db.fa", "db.idx")
    with pytest.raises(InputError, match="has index format version 2"):
        bychance.search("q.fa", "db.idx")


def test_open_database_is_reusable_after_its_file_is_deleted(rng):
    expected_hits = bychance.search("q.fa", "db.fa").hits
    database = bychance.open_database("db.fa")
    Path("db.fa").unlink()
    assert database.size == 64
    for _ in range(2):
        assert bychance.search("q.fa", database).hits.equals(expected_hits)
    assert bychance.search([generate_dna(rng, 300)], database).translated == "queries"


@pytest.mark.parametrize(
    "options", [[], ["--mode", "fast", "--report", "r.html", "--summary", "s.tsv"], ["--iterations", 2]]
)
def test_search_accepts_empty_queries_but_not_empty_database(run_command, options):
    Path("none.fa").write_text("\n")
    assert run_command("search", "none.fa", "db.fa", *options)[:2] == (0, "")
    assert run_command("search", "q.fa", "none.fa", *options)[0] == 2


@pytest.mark.parametrize("outfmt", ["7", "6 std qindex", "0"])
def test_search_output_is_independent_of_query_batch_size(run_command, outfmt, monkeypatch):
    arguments = "search", "q.fa", "db.fa", "--evalue", 1e-5, "--outfmt", outfmt, "--header", "--summary", "s.tsv"
    expected_result = run_command(*arguments)
    expected_summary = Path("s.tsv").read_text()
    write_rows = bychance.SearchResult.write_rows
    batch_count = 0

    def count_and_write_rows(*write_arguments):
        nonlocal batch_count
        batch_count += 1
        write_rows(*write_arguments)

    monkeypatch.setattr("bychance.homology.scheduler._count_residues_per_group", lambda _: 100)
    monkeypatch.setattr(bychance.SearchResult, "write_rows", count_and_write_rows)
    assert run_command(*arguments) == expected_result
    assert Path("s.tsv").read_text() == expected_summary
    assert batch_count > 1


def test_biopython_parses_outfmt_7(run_command):
    _, stdout, _ = run_command("search", "q.fa", "db.fa", "--evalue", 1e-5, "--outfmt", "7 std qlen")
    query_results = SearchIO.parse(io.StringIO(stdout), "blast-tab", comments=True)
    hsp_counts = [(query.id, len(query.hsps)) for query in query_results]
    assert hsp_counts == [("q0", 2), ("q1", 2), ("q2", 1), ("q3", 0), ("closer2", 1)]


def test_max_hsps_and_reciprocal_options_filter_hits():
    def search_pairs(**options):
        return bychance.search("q.fa", "db.fa", evalue=1e-5, **options).hits.select("qseqid", "sseqid").rows()

    distinct_pairs = list(dict.fromkeys(search_pairs()))
    assert search_pairs(max_hsps=1) == distinct_pairs
    assert search_pairs(max_hsps=1, reciprocal=True) == [("q0", "near0"), ("q1", "twice1"), ("closer2", "near2")]


@pytest.mark.parametrize(
    ("command_line", "expected_suggestion"),
    [
        ("search q.fa db.fa -max_target_seqs 5", "--max-hits"),
        ("search q.fa db.fa --very-sensitive", "--mode fast"),
        ("blastp -query q.fa -db db.fa", "bychance search"),
        ("search q.fa nr.dmnd", "diamond getseq"),
        ("search q.fa nr2", "blastdbcmd"),
    ],
)
def test_blast_and_diamond_usage_is_rejected_with_suggestion(run_command, command_line, expected_suggestion):
    for filename in ("nr.dmnd", "nr2.pin"):
        Path(filename).write_bytes(b"\0\1")
    status, _, stderr = run_command(*command_line.split())
    assert status == 2
    assert expected_suggestion in stderr


def test_search_rejects_mixed_dna_and_protein_unless_alphabet_is_specified(run_command, rng):
    Path("gene.fna").write_text(format_fasta({"gene": generate_dna(rng, 300)}))
    Path("mixed.fa").write_text(Path("q.fa").read_text() + Path("gene.fna").read_text())
    for input_paths in (("q.fa", "db.fa", "gene.fna"), ("q.fa", "gene.fna", "db.fa"), ("mixed.fa", "db.fa")):
        status, _, stderr = run_command("search", *input_paths)
        assert status == 2
        assert "separate runs" in stderr
    assert run_command("search", "mixed.fa", "db.fa", "--alphabet", "protein")[0] == 0


def test_search_accepts_repetitive_protein_of_nucleotide_symbols():
    byte_order_mark = "\ufeff"
    silk_record = ">silk\n" + "GAGAGT" * 20
    concatenated_files = byte_order_mark + Path("q.fa").read_text() + byte_order_mark + silk_record
    Path("silk.fa").write_text(concatenated_files, encoding="utf-8")
    assert len(bychance.search("silk.fa", "db.fa").queries) == 6
