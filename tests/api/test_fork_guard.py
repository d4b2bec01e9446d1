"""An analysis in a forked process either works or raises an error that names `spawn`. It never deadlocks."""

import json
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

import bychance

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="requires fork, and /proc to list threads")

FORK_PROGRAM = """
import json, os, signal, sys
import bychance
from bychance import search
from samples import write_sample_files

ANALYSES = {
    "search": lambda: search("proteins.fa", "targets.fa"),
    "align": lambda: bychance.align("MKWVTFISLLFLFSSAYS", "MKWVTFISLLFLFSSAYS"),
    "index_database": lambda: bychance.index_database("targets.fa", "targets.idx"),
    "scan_motifs": lambda: bychance.scan_motifs("jaspar.txt", "peaks.fa"),
    "compare_motifs": lambda: bychance.compare_motifs("meme.txt", "jaspar.txt"),
    "build_reference": lambda: bychance.build_reference(genome="genome.fa", gtf="genes.gtf"),
    "dnds": lambda: bychance.dnds("calls.vcf", "regions.bed", reference="genes.ref"),
    "correct_table": lambda: bychance.stats.correct_table("pvalues.csv"),
    "fit_table": lambda: bychance.stats.fit_table("scores.tsv"),
}

def run_in_child(name):
    if os.fork() == 0:
        signal.alarm(120)
        try:
            ANALYSES[name]()
            outcome = "finished"
        except bychance.InputError as error:
            outcome = str(error)
        print(json.dumps([name, outcome]), flush=True)
        os._exit(0)
    _, wait_status = os.wait()
    assert wait_status == 0, f"{name} deadlocked or crashed"

if sys.argv[1] == "after_search":
    write_sample_files()
    ANALYSES["search"]()
    for name in ANALYSES:
        run_in_child(name)
else:
    run_in_child("align")
"""


def run_fork_program(scenario, directory, pytestconfig):
    """Return the outcome of each analysis that `FORK_PROGRAM` runs in a forked process."""
    program = f"import sys; sys.path.append({str(pytestconfig.rootpath / 'tests')!r})\n{FORK_PROGRAM}"
    command = [sys.executable, "-c", program, scenario]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    return dict(map(json.loads, process.stdout.splitlines()))


def test_analysis_forked_after_search_finishes_or_names_spawn(tmp_path, pytestconfig):
    outcomes = run_fork_program("after_search", tmp_path, pytestconfig)
    assert "spawn" in outcomes["search"]
    assert all(outcome == "finished" or "spawn" in outcome for outcome in outcomes.values()), outcomes


def test_analysis_forked_after_only_imports_finishes(tmp_path, pytestconfig):
    assert run_fork_program("after_imports", tmp_path, pytestconfig) == {"align": "finished"}


def test_search_rejects_executor_that_forks():
    with ProcessPoolExecutor(1, get_context("fork")) as pool, pytest.raises(bychance.InputError, match="spawn"):
        bychance.search("MKWVTFISLLFLFSSAYS", ["MKWVTFISLLFLFSSAYS"], executor=pool)
