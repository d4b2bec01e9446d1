"""Measure the single-threaded CPU time and peak memory of the `dnds` commands at exome size.

SOPRANO's figures are in docs/dnds-benchmarks.md.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.common import (
    BYCHANCE_COMMAND,
    format_target_status,
    measure_command,
    print_table_header,
    print_table_row,
)
from benchmarks.selection.common import get_breast_maf_path, get_selection_data_path, read_text_table
from bychance import build_reference, hla_regions

PEPTIDE_LENGTH = 9
PATIENT_BARCODE_LENGTH = 12
MISSING_ALLELE = "NA"


class ResourceLimit(NamedTuple):
    cpu_seconds: int
    gigabytes: int


class Job(NamedTuple):
    label: str
    arguments: list
    """The arguments that follow `bychance dnds`, except the reference, the output directory and the thread count."""
    limit: ResourceLimit | None = None


def read_hla_types(path, patients):
    """Return the rows of the TCGA HLA table `path` for the series `patients`, with `allele` as a list of alleles."""
    hla_types = pl.read_csv(path, separator="\t", has_header=False, new_columns=["patient", "cancer", "allele"])
    cohort_types = hla_types.filter(pl.col("patient").is_in(patients.implode()))
    return cohort_types.with_columns(pl.col("allele").str.split(","))


def simulate_binders(reference, alleles, binders_per_allele):
    """Return `binders_per_allele` uniformly random 9-mers of `reference` for each of `alleles`, as BED columns."""
    rng = np.random.default_rng(0)
    start_counts = (reference.codon_counts - PEPTIDE_LENGTH - 1).clip(0)
    transcript_probabilities = start_counts / start_counts.sum()
    tables = []
    for allele in alleles:
        transcript_indices = np.sort(rng.choice(len(start_counts), binders_per_allele, p=transcript_probabilities))
        transcript_ids = reference.table["id"][transcript_indices]
        starts = rng.integers(start_counts[transcript_indices])
        columns = {"id": transcript_ids, "start": starts, "end": starts + PEPTIDE_LENGTH, "allele": allele}
        tables.append(pl.DataFrame(columns))
    return pl.concat(tables).filter(pl.col("allele") != MISSING_ALLELE)


def write_patient_regions(output_directory, patients, hla_types, binders):
    """Write `PATIENT.bed` for each of `patients`, with the `binders` of the rows of `hla_types` taken in rotation."""
    output_directory.mkdir()
    for patient_index, patient in enumerate(patients):
        alleles = sorted(set(hla_types["allele"][patient_index % len(hla_types)]) - {MISSING_ALLELE})
        regions = hla_regions(alleles, binders.filter(pl.col("allele").is_in(alleles)))
        regions.write_csv(output_directory / f"{patient}.bed", separator="\t", include_header=False)


def build_run_jobs(draw_count):
    """Return the `dnds run` jobs, each with `draw_count` draws from the randomised null."""
    run_arguments = ["run", "-b", get_selection_data_path("regions", "TCGA-05-4396.bed.gz"), "--samples", draw_count]
    exome_path = get_selection_data_path("cases", "brca-exome", "mutations.annotated.gz")
    tumour_path = get_selection_data_path("mutations", "TCGA-05-4396.annotated.gz")
    allowed_regions_path = get_selection_data_path("regions", "HLA-A0201.v4.0.bed.gz")
    exome_arguments = [*run_arguments, "-i", exome_path]
    return [
        Job(f"brca-exome, {draw_count:,} draws and densities", exome_arguments, ResourceLimit(3, 1)),
        Job("The same with -m", [*exome_arguments, "-m", allowed_regions_path]),
        Job(f"One tumour, {draw_count:,} draws", [*run_arguments, "-i", tumour_path]),
    ]


def prepare_cohort_jobs(work_directory, reference, maf_path, binders_per_allele):
    """Write binders, regions and groups for the patients of `maf_path`; return the `cohort` and `genes` jobs."""
    sample_barcodes = read_text_table(maf_path)["Tumor_Sample_Barcode"]
    patients = sample_barcodes.str.head(PATIENT_BARCODE_LENGTH).unique().sort()
    hla_types_path = get_selection_data_path("mutations", "tcga_hla_types.tsv.gz")
    hla_types = read_hla_types(hla_types_path, patients)
    binders = simulate_binders(reference, hla_types["allele"].explode().unique().sort(), binders_per_allele)
    binders_path = work_directory / "binders.bed"
    binders.write_csv(binders_path, separator="\t", include_header=False)
    regions_directory = work_directory / "patient_regions"
    write_patient_regions(regions_directory, patients, hla_types, binders)
    patient_count = len(patients)
    groups_path = work_directory / "groups.csv"
    pl.DataFrame({"patient": patients, "group": np.arange(patient_count) % 2}).write_csv(groups_path)

    cohort_arguments = ["cohort", "-i", maf_path, "--groups", groups_path]
    hla_arguments = [*cohort_arguments, "--hla", hla_types_path, "--binders", binders_path]
    bed_arguments = [*cohort_arguments, "-b", regions_directory]
    return [
        Job(f"{patient_count} patients, regions from HLA types", hla_arguments, ResourceLimit(30, 2)),
        Job(f"{patient_count} patients, a BED file each", bed_arguments, ResourceLimit(30, 2)),
        Job(f"Genes, in {patient_count} exomes", ["genes", "-i", maf_path], ResourceLimit(5, 1)),
    ]


def format_limit_status(usage, limit):
    """Return the table cell that states `limit` and whether the `ResourceUsage` is within it; empty without a limit."""
    if limit is None:
        return ""
    is_within_limit = usage.cpu_seconds <= limit.cpu_seconds and usage.peak_megabytes <= 1024 * limit.gigabytes
    return f"{limit.cpu_seconds} s, {limit.gigabytes} GB: {format_target_status(is_within_limit)}"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cds", type=Path, help="the reference's coding sequences (default: the simulated exome)")
    parser.add_argument("--maf", type=Path, help="a cohort of TCGA patients (default: the breast cancer cohort)")
    parser.add_argument("--draws", type=int, default=10_000, help="draws from the randomised null in `dnds run`")
    parser.add_argument(
        "--binders-per-allele", type=int, default=7000, help="at the default, six alleles have a real patient's regions"
    )
    parser.add_argument("--repeats", type=int, default=2, help="runs of each command")
    options = parser.parse_args(arguments)
    cds_path = options.cds or get_selection_data_path("reference", "cds_SIMULATED_exome.fa.gz")
    maf_path = options.maf or get_breast_maf_path()

    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        reference_path = work_directory / "ref"
        reference = build_reference(reference_path, cds=cds_path)
        jobs = build_run_jobs(options.draws)
        jobs += prepare_cohort_jobs(work_directory, reference, maf_path, options.binders_per_allele)
        flags = ["--reference", reference_path, "-o", work_directory / "out", "--threads", 1]
        print_table_header("Job", "CPU s", "MB", "Target")
        for job in jobs:
            usage = measure_command([*BYCHANCE_COMMAND, "dnds", *job.arguments, *flags], repeats=options.repeats)
            limit_status = format_limit_status(usage, job.limit)
            print_table_row(job.label, f"{usage.cpu_seconds:.1f}", f"{usage.peak_megabytes:.0f}", limit_status)


if __name__ == "__main__":
    main()
