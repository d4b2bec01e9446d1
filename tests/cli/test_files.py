"""Every input format in common encodings and with common faults, and the integrity of outputs after a failure."""

import codecs
import gzip
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from helpers import format_fasta, generate_dna, generate_protein
from samples import SAMPLE_COMMANDS, build_sample_arguments, write_sample_files

import bychance
from bychance.api.selection.reference import load_reference

BYCHANCE_COMMAND = [sys.executable, "-m", "bychance"]


@pytest.fixture
def run_sample_command(run_command):
    """A function that runs the command of a sample file on `input_path`, and returns `(status, stderr, tables)`.

    `tables` has the contents of the result files that do not mention the input's path. All outputs are then deleted.
    """
    write_sample_files()

    def run_and_collect(sample_name, input_path):
        status, _, stderr = run_command(*build_sample_arguments(sample_name, input_path))
        output_paths = sorted(path for path in Path().rglob("*") if path.parts[0].startswith("out") and path.is_file())
        tables = [path.read_bytes() for path in output_paths if "mutations" not in path.name and path.suffix != ".json"]
        if SAMPLE_COMMANDS[sample_name].startswith("dnds reference") and status == 0:
            tables = load_reference("out").codes.tolist()
        for path in output_paths:
            path.unlink()
        return status, stderr, tables

    return run_and_collect


def read_files(paths):
    return {path: path.read_bytes() for path in paths}


@pytest.mark.parametrize("sample_name", SAMPLE_COMMANDS)
def test_windows_text_bgzip_and_fifo_give_same_result_as_plain_file(run_sample_command, sample_name):
    status, stderr, expected_tables = run_sample_command(sample_name, sample_name)
    assert status == 0, stderr
    assert expected_tables
    content = Path(sample_name).read_bytes()
    double_spaced = content if sample_name == "reads.fq" else content.replace(b"\n", b"\n\n")
    Path("saved by hand").write_bytes(codecs.BOM_UTF8 + double_spaced.rstrip().replace(b"\n", b"\r\n"))
    # bgzip writes several gzip members, the last of which is empty.
    gzip_members = [gzip.compress(part) for part in (content[:20], content[20:], b"")]
    Path("packed.gz").write_bytes(b"".join(gzip_members))
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").resolve().write_bytes, args=[content], daemon=True).start()
    for input_path in ("saved by hand", "packed.gz", "pipe"):
        status, _, tables = run_sample_command(sample_name, input_path)
        assert (status, tables) == (0, expected_tables), input_path


@pytest.mark.parametrize("sample_name", SAMPLE_COMMANDS)
def test_invalid_file_gives_one_line_error_with_its_path(run_sample_command, sample_name, rng):
    contents_by_path = {
        "empty.txt": b"\n",
        "cut.gz": gzip.compress(Path(sample_name).read_bytes())[:-12],
        "picture.png": b"\x89PNG\r\n\x1a\n\0\0" + rng.bytes(500),
        "letter.txt": b"Dear colleague\nThe files will follow next week.\n",
    }
    if sample_name in ("proteins.fa", "reads.fq") or sample_name.startswith("family."):
        # An empty query file is valid, and gives an empty table.
        del contents_by_path["empty.txt"]
    for input_path, content in contents_by_path.items():
        Path(input_path).write_bytes(content)
    for input_path in [*contents_by_path, "missing.txt"]:
        status, stderr, tables = run_sample_command(sample_name, input_path)
        assert (status, tables) == (2, []), (input_path, stderr)
        assert stderr.count("\n") == 1, stderr
        assert input_path in stderr


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("motifs scan peaks.fa meme.txt", "peaks.fa, line 2: is not a matrix row"),
        ("motifs scan meme.txt proteins.fa", "is not a nucleotide"),
        ("motifs scan meme.txt peaks.fa --pvalue 5", "--pvalue must be"),
        ("motifs scan meme.txt peaks.fa -o peaks.fa", "is an input too"),
        ("motifs enrich peaks.fa -o peaks.fa/out", "cannot be created"),
        ("search peaks.fa reads.fq --iterations 2", "is for proteins"),
        ("search proteins.fa targets.fa -o nowhere/hits.tsv", "cannot be written"),
        ("dnds run -i regions.bed -b calls.vcf --reference genes.ref -o out", "calls.vcf"),
        ("dnds run -i calls.vcf -b regions.bed --reference genes.ref -o out -n ../x", "without a directory"),
        ("dnds run -i calls.vcf -b regions.bed --reference genes.ref -o out --level 95", "--level must"),
        ("dnds reference --cds proteins.fa -o out", "specify coding sequences as DNA"),
        ("dnds reference --cds cds.fa -o cds.fa", "is an input too"),
    ],
)
def test_usage_error_is_reported_in_one_line_and_changes_no_file(run_command, command_line, expected_message):
    write_sample_files()
    expected_contents = read_files(Path().iterdir())
    status, _, stderr = run_command(*command_line.split())
    assert status == 2, stderr
    assert stderr.count("\n") == 1, stderr
    assert expected_message in stderr
    assert read_files(Path().iterdir()) == expected_contents


def test_bychance_list_variable_disables_truncation_of_excluded_names(rng, caplog, monkeypatch):
    targets = {f"empty{index}": "" for index in range(9)} | {"t": generate_protein(rng, 40)}
    bychance.search(generate_protein(rng, 40), targets)
    assert (
        "records excluded because they have no residues: 9 (empty0, empty1, empty2, empty3, empty4 and 4 more"
        in caplog.text
    )
    monkeypatch.setenv("BYCHANCE_LIST", "1")
    bychance.search(generate_protein(rng, 40), targets)
    assert "empty8)" in caplog.text


def test_sample_names_cannot_inject_formulas_or_leave_output_directory(run_command):
    write_sample_files()
    calls_text = Path("calls.tsv").read_text()
    Path("calls.tsv").write_text(calls_text.replace("\nA\t", "\n=1+1\t").replace("\nB\t", "\n../b\t"))
    initial_paths = set(Path().iterdir())
    assert run_command(*build_sample_arguments("calls.tsv", "calls.tsv"))[0] == 0
    assert set(Path().iterdir()) - initial_paths == {Path("out")}
    assert "\n'=1+1\t" in Path("out/cohort.samples.tsv").read_text()


def test_write_failure_and_sigkill_preserve_previous_results(run_command):
    write_sample_files()
    arguments = [*build_sample_arguments("calls.vcf", "calls.vcf"), "--samples", "500"]
    arguments = [argument for argument in arguments if argument not in ("-z", "0")]
    assert run_command(*arguments)[0] == 0
    expected_results = read_files(Path("out").glob("dnds.*"))

    size_limited_program = (
        "from resource import *; from bychance.cli import main; setrlimit(RLIMIT_FSIZE, (9000, 9000)); main()"
    )
    failed_process = subprocess.run(
        [sys.executable, "-c", size_limited_program, *arguments, "-x", "1"], capture_output=True, text=True, check=False
    )
    assert failed_process.returncode == 2
    assert "cannot be written" in failed_process.stderr
    assert read_files(Path("out").glob("dnds.*")) == expected_results

    # Nothing writes to this FIFO, so the process blocks after it has opened its temporary files.
    os.mkfifo("never")
    blocked_process = subprocess.Popen([*BYCHANCE_COMMAND, *build_sample_arguments("calls.vcf", "never")])
    while not list(Path("out").glob(".draft*")) and blocked_process.poll() is None:
        time.sleep(0.02)
    blocked_process.kill()
    assert blocked_process.wait() == -signal.SIGKILL
    assert read_files(Path("out").glob("dnds.*")) == expected_results


@pytest.mark.usefixtures("run_command")
def test_concurrent_first_runs_leave_valid_kernel_cache(tmp_path):
    write_sample_files()
    command = [*BYCHANCE_COMMAND, "motifs", "compare", "meme.txt", "jaspar.txt"]
    environment = os.environ | {"BYCHANCE_CACHE": str(tmp_path / "cache")}

    def start_process():
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    concurrent_processes = [start_process(), start_process()]
    concurrent_stdouts = [process.communicate()[0] for process in concurrent_processes]
    cached_stdout, cached_stderr = start_process().communicate()
    assert concurrent_stdouts == [cached_stdout, cached_stdout]
    assert b"M1" in cached_stdout
    assert b"compiling" not in cached_stderr


@pytest.mark.parametrize(
    "query", ["A" * 500, "N" * 500, "X" * 500, "W" * 500, "K", "MKV*" * 50], ids=lambda query: query[:4]
)
def test_degenerate_protein_matches_only_itself(rng, query):
    database = {f"t{index}": generate_protein(rng, 100) for index in range(50)}
    database |= {f"one{index}": "K" for index in range(50)}
    database["same"] = query
    for options in ({}, {"iterations": 2}):
        hits = bychance.search({"q": query}, database, alphabet="protein", evalue=0.001, **options).hits
        assert set(hits["sseqid"]) <= {"same"}


def test_degenerate_dna_gives_no_significant_results(rng):
    assert bychance.scan_motifs("CTCF", {"a": "A" * 5000, "n": "N" * 500, "one": "C"}).is_empty()

    identical_sequences = format_fasta({str(index): "ACGATGAGTCATCG" + "A" * 20 for index in range(300)})
    enrichment = bychance.enrich_motifs(identical_sequences, known="FOS")
    assert enrichment.sequences == 1
    assert enrichment.motifs["qvalue"].min() > 0.05

    mostly_unknown_query = "N" * 300 + generate_dna(rng, 60)
    assert bychance.search(mostly_unknown_query, {"p": generate_protein(rng, 100)}, evalue=0.001).hits.is_empty()


@pytest.mark.parametrize(
    ("sample_name", "content", "expected_message"),
    [
        ("background.txt", "A 0.3\nC 0.2\nG 0.2\nT 1e999\n", "expected a frequency above 0"),
        (
            "predictions.csv",
            "allele,peptide,mhcflurry_affinity_percentile\nHLA-A0201, ,0.1\n",
            "line 2: has no peptide",
        ),
    ],
)
def test_invalid_cell_is_identified_in_error(run_sample_command, sample_name, content, expected_message):
    Path("invalid").write_text(content)
    status, stderr, _ = run_sample_command(sample_name, "invalid")
    assert status == 2
    assert expected_message in stderr
