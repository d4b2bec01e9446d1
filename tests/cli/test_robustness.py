"""A run loses no output and leaves no stale files, despite write errors, a corrupt cache, signals or encodings."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest
from samples import build_sample_arguments, write_sample_files

import bychance
from bychance.api.common.reporting import Reportable
from bychance.errors import collect_warnings, warn
from bychance.formats.output_files import open_atomic_writer
from bychance.parallel import open_thread_pool

LIMIT_FILE_SIZE_CODE = "from resource import *; setrlimit(RLIMIT_FSIZE, (600, 600))\n"
RUN_MAIN_CODE = "from bychance.cli import main; main()"
# Prints a kernel's return value, which is always 0, and its number of cache hits.
CALL_KERNEL_CODE = """
import numpy as np
from bychance.kernel import draw_random_below, kernel
compiled = kernel(draw_random_below.py_func)
print(compiled(np.ones(1, np.int64), 1, 0), sum(compiled.stats.cache_hits.values()))
"""


def run_python(code, *arguments, stdout=subprocess.PIPE, **environment_overrides):
    """Run `code` in a new interpreter that writes no bytecode, and return the completed process."""
    command = [sys.executable, "-B", "-c", code, *arguments]
    environment = os.environ | environment_overrides
    return subprocess.run(
        command, env=environment, stdout=stdout, stderr=subprocess.PIPE, encoding="utf-8", check=False
    )


def test_short_write_to_unbuffered_stdout_is_an_error(tmp_path):
    input_path = tmp_path / "p.csv"
    input_path.write_text("gene,p\n" + "g,0.5\n" * 200)
    code = LIMIT_FILE_SIZE_CODE + RUN_MAIN_CODE
    with (tmp_path / "out").open("w") as output_file:
        process = run_python(code, "stats", "correct", input_path, stdout=output_file, PYTHONUNBUFFERED="1")
    assert process.returncode == 2
    assert "standard output: cannot be written" in process.stderr


def test_piped_stdout_is_utf8_despite_legacy_encoding(tmp_path):
    input_path = tmp_path / "p.csv"
    input_path.write_text("gene,p\nα ≤ β,0.5\n", encoding="utf-8")
    process = run_python(RUN_MAIN_CODE, "stats", "correct", input_path, PYTHONIOENCODING="cp1252")
    assert process.returncode == 0
    assert process.stdout.splitlines()[1] == "α ≤ β\t0.5\t0.5"


def test_unwritable_or_corrupt_kernel_cache_causes_recompilation(tmp_path):
    def count_cache_hits(setup_code=""):
        process = run_python(setup_code + CALL_KERNEL_CODE, BYCHANCE_CACHE=str(tmp_path))
        assert process.returncode == 0, process.stderr
        return_value, hit_count = process.stdout.split()
        assert return_value == "0"
        return int(hit_count)

    assert count_cache_hits(LIMIT_FILE_SIZE_CODE) == 0
    assert count_cache_hits() == 0
    (cache_path,) = tmp_path.rglob("*.nbc")
    valid_content = cache_path.read_bytes()
    cache_path.write_bytes(valid_content[:500] + bytes(200) + valid_content[700:])
    assert count_cache_hits() == 0
    cache_path.write_bytes(valid_content[:40])
    assert count_cache_hits() == 0
    assert count_cache_hits() == 1


def test_signal_inside_c_callback_interrupts_command():
    code = """
import ctypes, signal, time
from bychance.cli import app

@app.command(name="interrupted")
def raise_signal_in_callback():
    ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGTERM))()
    for _ in range(1000):
        time.sleep(0.01)
"""
    process = run_python(code + RUN_MAIN_CODE, "interrupted")
    assert (process.returncode, process.stderr) == (130, "")


def test_instruction_set_is_plain_without_avx():
    code = "from bychance.kernel import INSTRUCTION_SET; print(INSTRUCTION_SET)"
    process = run_python(code, NUMBA_ENABLE_AVX="0", BYCHANCE_SIMD="")
    assert process.stdout == "plain\n"


@pytest.mark.parametrize(
    ("sample_name", "prefix", "figure_format"), [("calls.vcf", "dnds.", "pdf"), ("peaks.fa", "", "svg")]
)
def test_rerun_removes_only_its_own_stale_report_and_figures(run_command, sample_name, prefix, figure_format):
    write_sample_files()
    sample_arguments = build_sample_arguments(sample_name, sample_name)
    no_report_arguments = [argument.replace("jaspar.txt", "nematodes") for argument in sample_arguments]
    report_arguments = [argument for argument in no_report_arguments if argument != "--no-report"]
    assert run_command(*no_report_arguments)[0] == 0
    table_paths = set(Path("out").iterdir())

    assert run_command(*report_arguments, "--figures", figure_format)[0] == 0
    report_path = Path(f"out/{prefix}report.html")
    figure_path = next(Path(f"out/{prefix}figures").iterdir())
    originals_by_copy = {
        Path("out/other.report.html"): report_path,
        figure_path.with_stem("for the paper"): figure_path,
    }
    for copy_path, original_path in originals_by_copy.items():
        copy_path.write_bytes(original_path.read_bytes())
    assert run_command(*no_report_arguments)[0] == 0
    assert set(Path("out").rglob("*")) == {*table_paths, *originals_by_copy, figure_path.parent}

    report_path.write_text("<html>My notes</html>")
    assert run_command(*no_report_arguments)[0] == 0
    assert report_path.exists()


def test_atomic_writer_removes_only_temporary_files_of_dead_processes(tmp_path):
    code = """
import os, sys
from bychance.formats.output_files import open_atomic_writer
with open_atomic_writer(sys.argv[1]):
    os._exit(9)
"""
    assert run_python(code, tmp_path / "a.tsv").returncode == 9
    assert len(list(tmp_path.glob(".draft-*"))) == 1
    (tmp_path / ".draft-notes.txt").write_text("mine")
    with open_atomic_writer(tmp_path / "live.tsv") as open_file, open_atomic_writer(tmp_path / "b.tsv"):
        open_file.write("whole")
    assert {path.name for path in tmp_path.iterdir()} == {".draft-notes.txt", "live.tsv", "b.tsv"}
    assert (tmp_path / "live.tsv").read_text() == "whole"


def test_motifs_scan_escapes_spreadsheet_formulas_in_sequence_names(run_command):
    write_sample_files()
    Path("named.fa").write_text('>=1+1\nGGACGTAGG\n>"=2+2"\nGGACGTAGG\n')
    _, stdout, _ = run_command("motifs", "scan", "jaspar.txt", "named.fa", "--pvalue", 0.01, "--background", "uniform")
    sequence_names = {line.split("\t")[2] for line in stdout.splitlines()[1:]}
    assert sequence_names == {"'=1+1", '"""=2+2"""'}


def test_concurrent_analyses_collect_only_their_own_warnings():
    barrier = Barrier(2, timeout=30)

    def warn_while_both_tasks_run(name):
        barrier.wait()
        warn(f"{name}'s task")
        barrier.wait()

    @collect_warnings()
    def run_analysis(name):
        with open_thread_pool(1) as workers:
            workers.submit(lambda: warn_while_both_tasks_run(name)).result()
        result = Reportable()
        warn(f"{name} at its end")
        return result

    names = ["a", "b"]
    with ThreadPoolExecutor(2) as executor:
        results = list(executor.map(run_analysis, names))
    assert [result.warnings for result in results] == [[f"{name}'s task", f"{name} at its end"] for name in names]


def test_report_omits_directory_from_warnings(tmp_path):
    database_path = tmp_path / "targets.fa"
    database_path.write_text(">empty\n>t\nMKWVTFISLLFLFSSAYS\n")
    result = bychance.search("MKWVTFISLLFLFSSAYS", database_path)
    expected_message = "records excluded because they have no residues: 1 (empty)"
    assert result.warnings == [f"{database_path}: {expected_message}"]
    html = result.html()
    assert f"targets.fa: {expected_message}" in html
    assert str(tmp_path) not in html
