"""Every example command in the documentation and in `--help` runs, and a command can be interrupted."""

import gzip
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from genes import SyntheticDataset, format_mutation_table, format_vcf
from helpers import format_fasta, generate_dna, generate_protein

import bychance
from bychance.cli import app

REPOSITORY_ROOT = Path(__file__).parents[2]
EXIT_INTERRUPTED = 130
PEAK_COUNT = 120
PATIENT_COUNT = 6


def iter_command_functions(parent_app):
    """Yield the function of every command under the Cyclopts `parent_app`, recursively."""
    for name in parent_app:
        if name.startswith("-"):
            continue
        child_app = parent_app[name]
        if child_app.default_command:
            yield child_app.default_command
        else:
            yield from iter_command_functions(child_app)


def collect_example_commands():
    """Return a pytest parameter for each distinct command line in the docs' `sh` blocks and in the help texts."""
    pages = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
    documentation = "\n".join(page.read_text() for page in pages)
    shell_blocks = re.findall(r"```sh\n(.*?)```", documentation, re.DOTALL)
    shell_text = "".join(shell_blocks).replace("\\\n", "")
    command_lines = re.findall(r"^bychance .*", shell_text, re.MULTILINE)
    command_lines += [re.search(r"Example: `(.*)`", function.__doc__)[1] for function in iter_command_functions(app)]
    parameters = []
    for command_line in dict.fromkeys(command_lines):
        # Downloads and the demo have their own tests.
        if not re.search(r"--download|-a GRCh|^bychance demo", command_line):
            marks = [pytest.mark.deep] if "deep" in command_line else []
            parameters.append(pytest.param(command_line, marks=marks))
    return parameters


def simulate_peak_fasta(rng, suffix):
    """Return FASTA text of `PEAK_COUNT` records, each 50 random bases followed by `suffix`."""
    return format_fasta({f"s{index}": generate_dna(rng, 50) + suffix for index in range(PEAK_COUNT)})


def append_ccf_column(table_text):
    """Return the tab-separated `table_text` with a further column, CCF, of cancer cell fractions from 0 to 1."""
    header, *rows = table_text.splitlines()
    lines = [f"{header}\tCCF\n"]
    lines += [f"{row}\t{row_number % 10 / 9}\n" for row_number, row in enumerate(rows, start=1)]
    return "".join(lines)


@pytest.fixture
def example_input_files(run_command, rng):
    """Write, in the working directory, a small input for every file name that the examples use."""
    dataset = SyntheticDataset()
    proteins = format_fasta({f"p{index}": generate_protein(rng, 100) for index in range(5)})
    bound_peaks = simulate_peak_fasta(rng, "TGACGCAA")
    unbound_peaks = simulate_peak_fasta(rng, "")
    cohort_table = format_mutation_table([])
    for index in range(PATIENT_COUNT):
        cohort_table += format_mutation_table(dataset.draw_mutations(rng, 50), f"P{index}", include_header=False)
    peak_intervals = [f"chr2\t{200 * index}\t{200 * index + 80}" for index in range(PEAK_COUNT)]
    extra_genes = "".join(
        f'2\t.\tgene\t{index + 1}000\t{index + 1}200\t.\t+\t.\tgene_id "other{index}";\n' for index in range(50)
    )
    covariate_rows = "".join(f"S{gene.name},{index}\n" for index, gene in enumerate(dataset.genes))
    score_rows = "".join(f"{index},{index % 7},{int(index % 3 == 0)}\n" for index in range(50))
    # A key is a space-separated list of the file names that share one content.
    contents = {
        "queries.fa proteome.fa.gz uniref50.fa.gz proteins.fa known.fa.gz species_a.fa species_b.fa": proteins,
        "human.fa mouse.fa": format_fasta({"p": generate_protein(rng, 100)}),
        "peaks.fa bound.fa": bound_peaks,
        "unbound.fa": unbound_peaks,
        "genome.fa.gz hg38.fa.gz": f"{dataset.fasta}>2\n{generate_dna(rng, 60_000)}\n",
        "peaks.narrowPeak": "".join(f"{interval}\n" for interval in peak_intervals),
        "clusters.bed": "".join(f"{interval}\tc{index % 3}\n" for index, interval in enumerate(peak_intervals)),
        "clusters.tsv": "".join(f"s{index}\tc{index % 3}\n" for index in range(PEAK_COUNT)),
        "induced.txt": "".join(f"other{index}\n" for index in range(6)),
        "expressed.txt": "".join(f"other{index}\n" for index in range(40)),
        "genes.gtf.gz": dataset.gtf + extra_genes,
        "tumour.vcf tumour.vcf.gz": format_vcf(dataset.draw_mutations(rng, 200)),
        "epitopes.bed": dataset.bed,
        "binders.bed": dataset.bed.replace("\n", "\tHLA-A0201\n"),
        "study.maf study.maf.gz": cohort_table,
        "types.tsv": "".join(f"P{index}\tA*02:01\n" for index in range(PATIENT_COUNT)),
        "arms.tsv": "".join(f"P{index}\tarm{index % 2}\n" for index in range(PATIENT_COUNT)),
        "panel.txt": "".join(f"S{gene.name}\n" for gene in dataset.genes),
        "covariates.csv": "gene,timing\n" + covariate_rows,
        "clones.tsv": append_ccf_column(cohort_table),
        "results.csv": "gene,pvalue\na,0.001\nb,0.5\n",
        "scores.csv": "ours,theirs,related\n" + score_rows,
        "shuffled_scores.tsv": "\n".join(map(str, rng.gumbel(30, 3, 200))),
    }
    for filenames, text in contents.items():
        for filename in filenames.split():
            content = text.encode()
            if filename.endswith(".gz"):
                content = gzip.compress(content, compresslevel=1)
            Path(filename).write_bytes(content)
    bychance.build_reference("grch38.ref", genome="genome.fa.gz", gtf="genes.gtf.gz")


@pytest.mark.usefixtures("example_input_files")
@pytest.mark.parametrize("command_line", collect_example_commands())
def test_documented_command_succeeds(run_command, command_line, request):
    if "deep" in command_line:
        pytest.importorskip("torch")
    if "search queries.fa proteome.idx" in command_line:
        bychance.index_database("proteome.fa.gz", "proteome.idx")
    if "--cluster" in command_line:
        cluster = request.getfixturevalue("dask_cluster")
        cluster.ensure_two_workers()
        shutil.copy(cluster.scheduler_file, "scheduler.json")
        command_line = re.sub(r"tcp://\S+", cluster.client.scheduler.address, command_line)
    _, *arguments = shlex.split(command_line, comments=True)
    status, _, stderr = run_command(*arguments)
    assert status == 0, stderr


def test_terminal_shows_progress_and_sigint_removes_partial_output(tmp_path, rng):
    proteins = {str(index): generate_protein(rng, 1000) for index in range(3000)}
    (tmp_path / "many.fa").write_text(format_fasta(proteins))
    controller_fd, terminal_fd = pty.openpty()
    command = [sys.executable, "-m", "bychance", "search", "many.fa", "many.fa", "-o", "hits.tsv", "--threads", "1"]
    process = subprocess.Popen(command, cwd=tmp_path, stderr=terminal_fd, env=os.environ | {"TERM": "xterm"})
    os.close(terminal_fd)
    terminal_output = b""
    deadline = time.monotonic() + 120
    while b" left" not in terminal_output and time.monotonic() < deadline:
        terminal_output += os.read(controller_fd, 4096)
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=30) == EXIT_INTERRUPTED
    assert b" left" in terminal_output
    assert [path.name for path in tmp_path.iterdir()] == ["many.fa"]


def test_sigint_interrupts_blocking_read(tmp_path):
    os.mkfifo(tmp_path / "fifo.fa")
    (tmp_path / "one.fa").write_text(">one\nMKVLAAGIW\n")
    process = subprocess.Popen([sys.executable, "-m", "bychance", "search", "fifo.fa", "one.fa"], cwd=tmp_path)
    with (tmp_path / "fifo.fa").open("w"):
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=30) == EXIT_INTERRUPTED
