"""Smoke tests of the scripts in benchmarks/ and benchmarks/everything, and tests of their shared helpers."""

import json
import math
import re
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from benchmark_scripts.script_runner import get_column, run_script

import bychance
from benchmarks import common, first_minute, fuzz, limits, reports
from benchmarks.everything import __main__ as everything
from benchmarks.everything import inputs, peers
from benchmarks.everything.jobs import JOBS, expand_template, list_input_names
from bychance.cli import app
from bychance.formats.sequences import read_records

requires_small_data = pytest.mark.usefixtures("use_small_data")


def assert_command_parses(arguments):
    """Raise if the CLI does not accept the command, flags and values in `arguments`. The command does not run."""
    app.parse_args([str(argument) for argument in arguments], exit_on_error=False, print_error=False)


def evaluate_job_call(job, size):
    """Write the inputs of the Python call of `job` at `size` to the current directory, and evaluate that call."""
    inputs.ensure_inputs(list_input_names(job.call, [size]))
    eval(f"bychance.{expand_template(job.call, size)}", {"bychance": bychance, "numpy": np})


def test_get_peer_python_defaults_to_current_interpreter(monkeypatch):
    monkeypatch.delenv("BYCHANCE_PEER_PYTHON", raising=False)
    assert common.get_peer_python() == sys.executable
    assert common.has_peer_module("json")
    monkeypatch.setenv("BYCHANCE_PEER_PYTHON", shutil.which("false"))
    assert not common.has_peer_module("json")


def test_measure_command_reports_infinite_time_after_cpu_timeout():
    usage = common.measure_command([sys.executable, "-c", "while True: pass"], repeats=1, cpu_timeout=1)
    assert usage.cpu_seconds == math.inf


def test_measure_command_exits_with_stderr_of_failed_command():
    with pytest.raises(SystemExit, match=r"(?s)status 3.*\nno such input"):
        common.measure_command(["sh", "-c", "echo no such input >&2; exit 3"])


def test_measure_command_repeats_run_that_compiled_kernels(tmp_path):
    log_path = tmp_path / "runs"
    common.measure_command(["sh", "-c", f"echo run >> '{log_path}'; echo {common.COMPILATION_NOTICE} >&2"], repeats=1)
    assert log_path.read_text().split() == ["run", "run"]


def test_measure_first_run_uses_empty_cache_directory():
    usage = common.measure_first_run(["sh", "-c", 'cd "${BYCHANCE_CACHE:?}" && test -z "$(ls -A)"'])
    assert usage.wall_seconds > 0


def test_first_minute_times_searches(capsys, monkeypatch):
    # Compiling into an empty cache would take 30 CPU seconds.
    monkeypatch.setattr(first_minute, "measure_first_run", partial(common.measure_command, repeats=1))
    (table,) = run_script(first_minute, capsys, "search", "--search-repeats", 1).tables
    assert get_column(table, "Job") == ["First search", "First search, one thread", "Later search"]
    assert min(map(float, get_column(table, "CPU seconds"))) > 0
    assert re.fullmatch(r"0\.6 s: (met|MISSED)", table[2]["Target"])


def test_fuzz_finds_no_failure_in_readers(capsys):
    output = run_script(fuzz, capsys, 5, "--samples", "pvalues.csv", "homer.txt")
    assert output.text == f"{2 * (len(fuzz.samples.SAMPLE_COMMANDS) + 5)} files, 0 faults\n"


def test_fuzz_reports_each_unhandled_exception_once(capsys, monkeypatch):
    monkeypatch.setattr(fuzz, "run", lambda arguments: 1 / 0)
    failure_line, summary_line = run_script(fuzz, capsys, 2, "--samples", "pvalues.csv").text.splitlines()
    assert re.match(r"pvalues\.csv: \S+:\d+ ZeroDivisionError", failure_line)
    assert summary_line.endswith("files, 1 faults")


@requires_small_data
def test_limits_reports_exit_status_of_each_job(capsys):
    (table,) = run_script(limits, capsys, "A gene", "Five million", "as a motif file", "--scale", 0.0001).tables
    assert get_column(table, "Exit status") == ["0", "0", "2"]
    assert max(map(float, get_column(table, "MB"))) < limits.MEMORY_LIMIT_BYTES / 2**20


@pytest.mark.usefixtures("data_directory")
def test_limits_and_reports_commands_parse(tmp_path):
    for command_line in limits.COMMAND_BY_JOB_NAME.values():
        assert_command_parses(command_line.split())
    for arguments in reports.build_jobs(tmp_path).values():
        assert_command_parses(arguments)


@requires_small_data
def test_reports_measures_report_size_and_interrupt_latency(capsys):
    ((row,),) = run_script(reports, capsys, "align", "--repeats", 1).tables
    assert row["Job"] == "align, two mitochondria"
    assert 0 < float(row["Page, MB"]) < 1
    assert float(row["Slowest stop, s"]) >= 0


def test_everything_has_a_job_for_every_command():
    def list_subcommands(group):
        return [name for name in group if not name.startswith("-")]

    commands = [
        f"{name} {subcommand}".strip()
        for name in list_subcommands(app)
        for subcommand in list_subcommands(app[name]) or [""]
    ]
    assert len(commands) > 20
    assert [name for name in commands if not any((job.command or "").startswith(name) for job in JOBS)] == []


def test_everything_commands_parse():
    for job in JOBS:
        if job.command:
            assert_command_parses(expand_template(job.command, job.sizes[0]).split())


@requires_small_data
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_everything_calls_run_on_their_inputs(subtests, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for job in JOBS:
        # Long peaks take seconds, and their call is the same as that of short peaks.
        is_slow = "peaks of 700 bases" in job.name
        if job.call and not is_slow and job.requirement != "torch" and everything.check_job_requirement(job):
            with subtests.test(job.name):
                evaluate_job_call(job, job.sizes[0])


@pytest.mark.deep
def test_everything_deep_calls_run_on_their_inputs(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    deep_jobs = [job for job in JOBS if job.requirement == "torch"]
    assert deep_jobs
    for job in deep_jobs:
        evaluate_job_call(job, size=1)


@requires_small_data
def test_everything_times_commands_calls_and_peers(capsys, tmp_path):
    ((row,),) = run_script(everything, capsys, "score best", "--sizes", 2, "--peers", "--inputs", tmp_path).tables
    assert row["Job"] == "`search --score best`"
    assert row["Sizes"] == "2"
    assert re.fullmatch(r"[\d.]+ \((parasail|pyopal|SSEARCH|over) [\d.]+\)", row["Command, CPU s"])
    assert float(row["Function, CPU s"]) >= 0
    assert (tmp_path / "proteins_2").exists()


@requires_small_data
def test_inputs_writes_peer_inputs_at_requested_sizes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs.main(["frames_300", "pwms_3"])
    assert [len(protein) for _, protein in read_records("frames_300")] == [100, 99, 99] * 2
    pwms, background = json.loads(Path("pwms_3").read_text())
    assert len(pwms) == 3
    assert background == [0.25] * 4


def test_peers_compute_statistics_of_score_table(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs.main(["scores_1000"])
    header, *rows = run_script(peers, capsys, "correct", "scores_1000").text.splitlines()
    assert header.split() == ["p", "score", "label", "q"]
    assert len(rows) == 1000
    roc_auc, _ = run_script(peers, capsys, "roc", "scores_1000").text.split()
    # The difference of two Gumbel variables of scale 4, with locations 3 apart, is logistic.
    assert float(roc_auc) == pytest.approx(1 / (1 + math.exp(-3 / 4)), abs=0.05)
    location, _ = run_script(peers, capsys, "fit", "scores_1000").text.split()
    assert 30 < float(location) < 33


def test_peers_tomtom_matches_each_motif_to_itself(capsys, tmp_path, monkeypatch):
    pytest.importorskip("memelite")
    monkeypatch.chdir(tmp_path)
    # The 3 queries are the first of the 30 targets.
    inputs.main(["pwms_3", "pwms_30"])
    assert run_script(peers, capsys, "tomtom", "pwms_3", "pwms_30").text == "[0 1 2]\n"
