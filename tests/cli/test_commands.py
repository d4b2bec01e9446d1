"""The output and the errors of `search`, `align` and the `stats` commands."""

import gzip
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import format_fasta, generate_protein, mutate_sequence


@pytest.fixture
def search_arguments(run_command, rng):
    """Write q.fa and db.fa, which has a copy of query q1 and its swapped halves, and return arguments of `search`."""
    query = generate_protein(rng, 100)
    Path("q.fa").write_text(format_fasta({"q1 the query": query, "q2": "XXXX"}))
    swapped_halves = mutate_sequence(rng, query[40:], 0.9) + generate_protein(rng, 30) + query[:50]
    targets = {"same a\tcopy": query, "halves": swapped_halves, "other": generate_protein(rng, 80)}
    Path("db.fa").write_text(format_fasta(targets))
    return "q.fa", "db.fa", "--evalue", "1e-6"


@pytest.fixture
def run_stats(run_command):
    """A function that runs a `stats` command and parses its lines of name, tab and value into a dictionary."""

    def run_and_parse(*arguments):
        _, stdout, _ = run_command("stats", *arguments)
        return dict(line.split("\t") for line in stdout.splitlines())

    return run_and_parse


def test_search_writes_twelve_blast_columns_by_default(run_command, search_arguments):
    status, stdout, _ = run_command("search", *search_arguments)
    assert status == 0
    assert re.match(r"q1\tsame\t100.000\t100\t0\t0\t1\t100\t1\t100\t[\d.]+e-\d+\t\d+\.\d\n", stdout)


def test_search_writes_selected_columns_header_and_summary(run_command, search_arguments):
    columns = "sseqid qcovs qcovhsp slen stitle"
    status, stdout, _ = run_command(
        "search", *search_arguments, "--outfmt", f"6 {columns}", "--header", "-o", "h.gz", "--summary", "s"
    )
    assert (status, stdout) == (0, "")
    hits_text = gzip.decompress(Path("h.gz").read_bytes()).decode()
    header, best_row, *other_rows = [line.split("\t") for line in hits_text.splitlines()]
    assert header == columns.split()
    assert best_row == ["same", "100", "100", "100", "same a copy"]
    assert len(other_rows) == 2
    for target_id, target_coverage, hsp_coverage, *_ in other_rows:
        assert (target_id, target_coverage) == ("halves", "100")
        assert int(hsp_coverage) < 70
    summary_rows = [line.split("\t")[:6] for line in Path("s").read_text().splitlines()[1:]]
    assert summary_rows == [["q1", "100", "0", "2", "3", "same"], ["q2", "4", "0", "0", "0", "NA"]]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["missing.fa", "db.fa"], "missing.fa: cannot be read"),
        (["q.fa", "."], "cannot be read"),
        (["q.fa"], "DATABASE"),
        (["q.fa", "db.fa", "--evalue", "-1"], "--evalue"),
        (["q.fa", "db.fa", "--threads", "two"], "--threads"),
        (["q.fa", "db.fa", "--min-identity", "0.9"], "did you mean 90"),
        (["q.fa", "db.fa", "--gap-open", "-11"], "--gap-open must be a cost"),
        (["q.fa", "db.fa", "--matrix", "BLOSUM61"], "no such file or built-in matrix"),
        (["q.fa", "db.fa", "--outfmt", "6 staxid"], "unknown column 'staxid'"),
        (["q.fa", "db.fa", "--summary", "db.fa"], "is an input too"),
        (["q.fa", "db.fa", "--summary", "hits.tsv"], "two outputs"),
        (["q.fa", "db.fa", "--summary", "nowhere/s.tsv"], "nowhere/s.tsv: cannot be written"),
    ],
)
@pytest.mark.usefixtures("search_arguments")
def test_search_reports_invalid_input_in_one_line_and_changes_no_file(run_command, arguments, expected_message):
    Path("hits.tsv").write_text("earlier")
    expected_contents = {path: path.read_bytes() for path in Path().iterdir()}
    status, stdout, stderr = run_command("search", *arguments, "-o", "hits.tsv")
    assert (status, stdout) == (2, "")
    assert stderr.count("\n") == 1
    assert expected_message in stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == expected_contents


def test_search_subprocess_reads_gzip_from_stdin(run_command, search_arguments):
    command = [sys.executable, "-m", "bychance", "search", "q.fa", "-", *search_arguments[2:]]
    compressed_database = gzip.compress(Path("db.fa").read_bytes())
    process = subprocess.run(command, input=compressed_database, capture_output=True, check=True)
    _, expected_stdout, _ = run_command("search", *search_arguments)
    assert process.stdout.decode() == expected_stdout


@pytest.mark.parametrize(
    ("command", "expected_flag"), [("search", "--gap-open"), ("motifs find", "--genome"), ("dnds run", "--reference")]
)
def test_help_does_not_import_numerical_libraries(command, expected_flag):
    program = """
import sys
from bychance.cli import run
run(sys.argv[1:])
assert not {"numpy", "polars", "numba", "matplotlib"} & sys.modules.keys()
"""
    arguments = [sys.executable, "-c", program, *command.split(), "--help"]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert expected_flag in process.stdout


def test_align_prints_verdict_and_alignment(run_command):
    _, related_stdout, _ = run_command("align", "MKWVTFISLLFLFSSAYS", "GGMKWVTFLSLLLLFSSAYSRG")
    assert related_stdout.startswith("Related")
    assert "MKWVTF+SLL" in related_stdout
    _, unrelated_stdout, _ = run_command("align", "MKWVTFISLLFLFSSAYS", "GGDEPNQRHC")
    assert unrelated_stdout.startswith("Could be chance")


def test_stats_correct_adjusts_table_or_prints_thresholds(run_command, run_stats):
    Path("p.csv").write_text("gene,P-value\na,0.01\nb,NA\nc,0.04\n")
    _, stdout, _ = run_command("stats", "correct", "p.csv", "--method", "holm", "--tests", 10)
    assert stdout == "gene\tP-value\tp_holm\na\t0.01\t0.1\nb\tNA\tNA\nc\t0.04\t0.36\n"
    assert run_stats("correct", "--tests", 10) == {"bonferroni": "0.005", "sidak": "0.0051162"}


def test_stats_tail_inverts_stats_threshold_for_every_null(run_command, run_stats, rng):
    Path("null.txt").write_text("\n".join(map(str, rng.gumbel(30, 4, 500))))
    for null_flags in (
        "--fit null.txt",
        "--lambda 0.25 --location 30",
        "--lambda 0.267 --k 0.041 -m 99 -n 99",
        "-m 99 -n 99",
    ):
        arguments = [*null_flags.split(), "--targets", 100]
        thresholds = run_stats("threshold", *arguments)
        frequentist_tail = run_stats("tail", thresholds["threshold"], *arguments)
        bayesian_tail = run_stats("tail", thresholds["bayes_threshold"], *arguments)
        assert 0.035 < float(frequentist_tail["best_of_n_pvalue"]) < 0.0501
        assert 0.499 < float(bayesian_tail["posterior"]) < 0.58
    assert run_command("stats", "tail", 50, "--lambda", 0.3)[0] == 2


def test_stats_roc_prints_metrics_and_writes_curve(run_stats):
    Path("t.tsv").write_text("evalue\tbits\tlabel\n1e-9\t9\t1\n0.1\t2\t1\n0.1\t5\t0\n5\t1\t0\n")
    arguments = "t.tsv --score evalue --versus bits --threshold 0.01 -o curve.tsv"
    metrics = run_stats("roc", *arguments.split())
    expected = {"auc": "0.875", "versus_auc": "0.75", "false_negatives": "1", "false_positives": "0"}
    assert {name: metrics[name] for name in expected} == expected
    assert len(Path("curve.tsv").read_text().splitlines()) == 5


def test_stats_matches_prints_pvalue_and_writes_distribution(run_stats):
    assert run_stats("matches", "-o", "m.tsv")["pvalue"] == "0.149541"
    assert len(Path("m.tsv").read_text().splitlines()) == 102


def test_stats_karlin_prints_ungapped_lambda(run_stats):
    parameters = run_stats("karlin", "--match", 1, "--mismatch", -1, "--background", "A=1,C=1,G=1,T=1")
    assert parameters["ungapped_lambda"] == "1.09861"
