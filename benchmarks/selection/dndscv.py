"""Running the R package dNdScv, the peer of `dnds genes`, on the genes of chromosomes 20 and X."""

import gzip
import shutil
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.selection.common import get_genome_path
from bychance.sequences.genome import CHROMOSOME_STRIDE

R_SCRIPT = """library(dndscv)
arguments <- commandArgs(TRUE)
reference_path <- arguments[1]
covariates <- if (arguments[2] == "") NULL else as.matrix(read.csv(arguments[2], row.names = 1))
for (calls_path in arguments[-(1:2)]) {
    calls <- read.delim(calls_path, colClasses = c(chr = "character", ref = "character", mut = "character"))
    panel_path <- paste0(calls_path, ".panel")
    panel <- if (file.exists(panel_path)) readLines(panel_path)
    result <- dndscv(calls, gene_list = panel, refdb = reference_path, cv = covariates)
    write.csv(result$sel_cv, paste0(calls_path, ".genes"))
    write.csv(result$globaldnds, paste0(calls_path, ".overall"))
}"""


class DndscvResult(NamedTuple):
    genes: pl.DataFrame
    """The columns `Gene` and `Qvalue`."""
    overall_dnds: pl.Series
    """The estimates for missense, nonsense, essential splice, truncating and all nonsynonymous substitutions."""


def check_dndscv_installation():
    """Return whether R with dNdScv is installed. If it is not, print that its results are omitted."""
    load_command = ["Rscript", "-e", "library(dndscv)"]
    if shutil.which("Rscript") and subprocess.run(load_command, capture_output=True, check=False).returncode == 0:
        return True
    print("R with dNdScv is not installed, so its results are omitted.")
    return False


def build_cds_table(transcripts):
    """Return the input of dNdScv's `buildref`: one row per coding exon of `transcripts`, 1-based and inclusive."""
    segments = transcripts.models.cds_segments
    chromosome_names = np.array(transcripts.models.genome.chromosomes)
    cds_end = pl.col("at") + pl.col("end") - pl.col("start")
    return segments.select(
        **{column: transcripts.table[column].gather(segments["transcript"]) for column in ("gene", "symbol", "id")},
        chr=chromosome_names[segments["start"] // CHROMOSOME_STRIDE],
        first=pl.col("start") % CHROMOSOME_STRIDE + 1,
        last=pl.col("end") % CHROMOSOME_STRIDE,
        cds_first=pl.col("at") + 1,
        cds_last=cds_end,
        length=cds_end.max().over("transcript"),
        strand=pl.when("minus").then(-1).otherwise(1),
    )


def ensure_dndscv_reference(work_directory, transcripts):
    """Return the path of dNdScv's reference in `work_directory`, building it from `transcripts` if it is missing."""
    reference_path = work_directory / "genes.rda"
    if not reference_path.exists():
        work_directory.mkdir(parents=True, exist_ok=True)
        (work_directory / "genome.fa").write_bytes(gzip.decompress(get_genome_path().read_bytes()))
        build_cds_table(transcripts).write_csv(work_directory / "cds.tsv", separator="\t")
        r_expression = "dndscv::buildref('cds.tsv', 'genome.fa', 'genes.rda')"
        subprocess.run(["Rscript", "-e", r_expression], cwd=work_directory, check=True, capture_output=True)
    return reference_path


def read_dndscv_result(calls_path):
    """Read the two tables that `R_SCRIPT` wrote for the mutation file `calls_path`."""
    gene_table = pl.read_csv(f"{calls_path}.genes", null_values="NA", infer_schema_length=None)
    overall_table = pl.read_csv(f"{calls_path}.overall", null_values="NA", infer_schema_length=None)
    return DndscvResult(gene_table.select(Gene="gene_name", Qvalue="qglobal_cv"), overall_table["mle"])


def run_dndscv(work_directory, transcripts, mutation_tables, covariates_path=None, panel_genes=None):
    """Return a `DndscvResult` for each of `mutation_tables`, and the mean elapsed seconds per table.

    `covariates_path` is a CSV file with a row per gene. `panel_genes` restricts the analysis to those gene names.
    """
    reference_path = ensure_dndscv_reference(work_directory, transcripts)
    calls_paths = [work_directory / f"calls{table_index}.tsv" for table_index in range(len(mutation_tables))]
    for calls_path, mutations in zip(calls_paths, mutation_tables, strict=True):
        mutations.write_csv(calls_path, separator="\t")
        panel_path = Path(f"{calls_path}.panel")
        if panel_genes:
            panel_path.write_text("\n".join(panel_genes) + "\n")
        else:
            panel_path.unlink(missing_ok=True)
    script_path = work_directory / "run.R"
    script_path.write_text(R_SCRIPT)
    command = ["Rscript", script_path, reference_path, covariates_path or "", *calls_paths]
    start_time = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    seconds_per_table = (time.perf_counter() - start_time) / len(mutation_tables)
    return [read_dndscv_result(calls_path) for calls_path in calls_paths], seconds_per_table
