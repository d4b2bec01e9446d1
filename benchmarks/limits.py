"""Run the largest realistic inputs, degenerate inputs and some that exceed the limits, each with 6 GB of memory."""

import argparse
import math
import os
import resource
import subprocess
import sys
import tempfile
from contextlib import chdir
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import (
    BYCHANCE_COMMAND,
    get_data_path,
    matches_keywords,
    print_table_header,
    print_table_row,
    read_search_records,
    write_fasta_records,
)
from bychance import build_reference
from bychance.formats.mutations import MAX_MUTATIONS

MEMORY_LIMIT_BYTES = 6 << 30
_CALL_BATCH_SIZE = 1_000_000
COMMAND_BY_JOB_NAME = {
    "A gene against a 250 Mb chromosome": "search gene.fa chromosome.fa",
    "One motif over it": "motifs scan MA0139.2 chromosome.fa",
    "A million peaks on it": "motifs find peaks.bed --genome chromosome.fa -o out",
    "35,000 residues against a proteome": "search long_protein.fa proteome.fa",
    "Five million calls in a VCF": "dnds run -i genome.vcf -b regions.bed --reference ref -o out",
    "Twenty million calls, the limit": "dnds run -i max_calls.vcf -b regions.bed --reference ref -o out",
    "100,000 identical targets": "search one_protein.fa identical_proteins.fa",
    "100,000 identical peaks": "motifs find identical_peaks.fa -o out",
    "A million one-residue targets": "search one_protein.fa single_residues.fa --alphabet protein",
    "Peaks of all A": "motifs find allA.fa -o out",
    "All N, against itself": "search allN.fa allN.fa",
    "Past the limit: the chromosome as a query": "search chromosome.fa gene.fa",
    "Past the limit: motifs in the chromosome": "motifs find chromosome.fa -o out",
    "Past the limit: the chromosome as a motif file": "motifs scan chromosome.fa gene.fa",
}


def generate_chromosome(rng, length):
    """Return a string of `length` uniformly random bases."""
    symbols = np.frombuffer(b"ACGT", np.uint8)
    return symbols[rng.integers(len(symbols), size=length, dtype=np.uint8)].tobytes().decode()


def write_copies(filename, sequence, copy_count):
    """Write `copy_count` numbered FASTA records of the same `sequence` to `filename`."""
    write_fasta_records([(index, sequence) for index in range(copy_count)], Path(filename))


def write_vcf(rng, filename, call_count, genome):
    """Write `call_count` random transitions in the first 4 Mb of `genome`, as chromosome 20, to the VCF `filename`.

    The calls are sorted by position within each batch of `_CALL_BATCH_SIZE`.
    """
    base_symbols = pl.Series(list("ACGT"))
    with Path(filename).open("w") as vcf_file:
        for batch_start in range(0, call_count, _CALL_BATCH_SIZE):
            batch_size = min(_CALL_BATCH_SIZE, call_count - batch_start)
            positions = np.sort(rng.integers(4_000_000, size=batch_size))
            reference_codes = genome.get_bases(positions) % 4
            columns = {
                "#CHROM": "20",
                "POS": positions + 1,
                "ID": ".",
                "REF": base_symbols.gather(reference_codes),
                "ALT": base_symbols.gather((reference_codes + 2) % 4),
                "QUAL": ".",
                "FILTER": "PASS",
                "INFO": "DP=30;" * 10,
            }
            vcf_file.write(pl.DataFrame(columns).write_csv(separator="\t", include_header=batch_start == 0))


def write_inputs(scale):
    """Write the inputs of all jobs to the current directory, with their sizes multiplied by `scale`."""

    def scale_size(size):
        return math.ceil(size * scale)

    rng = np.random.default_rng(0)
    chromosome = generate_chromosome(rng, scale_size(250_000_000))
    write_fasta_records([("1", chromosome)], Path("chromosome.fa"))
    write_fasta_records([("gene", chromosome[5000:5300])], Path("gene.fa"))
    write_copies("identical_peaks.fa", chromosome[:100], scale_size(100_000))
    for base in "AN":
        write_copies(f"all{base}.fa", base * 10_000, scale_size(200))
    peak_starts = np.arange(scale_size(1_000_000)) * 240
    peaks = pl.DataFrame({"chrom": "chr1", "start": peak_starts, "end": peak_starts + 100})
    peaks.write_csv("peaks.bed", separator="\t")

    proteins = read_search_records("ecoli_k12.faa.gz")
    long_protein = "".join(sequence for _, sequence in proteins)[: scale_size(35_000)]
    write_fasta_records([("titin", long_protein)], Path("long_protein.fa"))
    write_fasta_records(proteins, Path("proteome.fa"))
    write_fasta_records(proteins, Path("one_protein.fa"), max_count=1)
    write_copies("identical_proteins.fa", proteins[0][1], scale_size(100_000))
    write_copies("single_residues.fa", "K", scale_size(1_000_000))

    annotation_directory = get_data_path("selection", "data", "annotate")
    reference = build_reference(
        "ref", genome=annotation_directory / "chr20_start.fa.gz", gtf=annotation_directory / "chr20_start.gtf.gz"
    )
    pl.DataFrame({"id": reference.table["id"], "start": 10, "end": 30}).write_csv("regions.bed", separator="\t")
    write_vcf(rng, "genome.vcf", scale_size(5_000_000), reference.models.genome)
    write_vcf(rng, "max_calls.vcf", scale_size(MAX_MUTATIONS), reference.models.genome)


def write_inputs_in_subprocess(scale):
    """Call `write_inputs` in another process, because a job's peak memory starts from that of its parent."""
    writer_process = get_context("spawn").Process(target=write_inputs, args=(scale,))
    writer_process.start()
    writer_process.join()
    if writer_process.exitcode:
        sys.exit(f"writing the inputs failed with status {writer_process.exitcode}")


def limit_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))


def measure_job(job_name, command_line):
    """Run the bychance `command_line` on one thread under the memory limit, and print its table row."""
    command = [*BYCHANCE_COMMAND, *command_line.split(), "--threads=1"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, preexec_fn=limit_memory)
    _, wait_status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(wait_status)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    print_table_row(job_name, process.returncode, f"{cpu_seconds:.1f}", f"{usage.ru_maxrss / 1024:.0f}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keywords", nargs="*", help="run only the jobs whose names contain one of these")
    parser.add_argument(
        "--scale", type=float, default=1, help="multiply the sizes in the jobs' names by this, down to 0.0001"
    )
    options = parser.parse_args(arguments)

    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        write_inputs_in_subprocess(options.scale)
        print_table_header("Input", "Exit status", "CPU s", "MB")
        for job_name, command_line in COMMAND_BY_JOB_NAME.items():
            if matches_keywords(job_name, options.keywords):
                measure_job(job_name, command_line)


if __name__ == "__main__":
    main()
