"""Measure the CPU time that a report and its calibration check add to a run, and how soon Ctrl-C stops a run."""

import argparse
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.common import (
    BYCHANCE_COMMAND,
    format_target_status,
    get_data_path,
    matches_keywords,
    measure_command,
    print_table_header,
    print_table_row,
)
from bychance import build_reference

# When SIGINT is sent, as fractions of the run's duration.
_INTERRUPT_FRACTIONS = (0.3, 0.6, 0.8)


def measure_interrupt_latency(command, delay_seconds):
    """Send SIGINT to `command` after `delay_seconds`, and return the seconds that it then takes to exit."""
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    time.sleep(delay_seconds)
    process.send_signal(signal.SIGINT)
    start_time = time.perf_counter()
    process.wait()
    return time.perf_counter() - start_time


def build_jobs(output_directory):
    """Return each job's command-line arguments by its name. The dN/dS jobs read `ref` in `output_directory`."""
    search_data = get_data_path("search", "data")
    selection_data = get_data_path("selection", "data")
    regions_path = selection_data / "regions/TCGA-05-4396.bed.gz"
    exome_path = selection_data / "cases/brca-exome/mutations.annotated.gz"
    cohort_path = selection_data / "mutations/tcga_brca.maf.gz"
    peaks_path = get_data_path("motifs", "data", "FOXA1.fa.gz")
    mitochondrion_paths = search_data / "mito_human.fna.gz", search_data / "mito_orangutan.fna.gz"
    dnds_arguments = ["-b", regions_path, "--reference", output_directory / "ref", "-o", output_directory]
    return {
        "search, SCOP40": ["search", search_data / "scop40_queries.fa.gz", search_data / "scop40.fa.gz"],
        "align, two mitochondria": ["align", *mitochondrion_paths],
        "motifs find, FOXA1": ["motifs", "find", peaks_path, "-o", output_directory],
        "dnds run, brca-exome": ["dnds", "run", "-i", exome_path, *dnds_arguments],
        "dnds cohort, 526 patients": ["dnds", "cohort", "-i", cohort_path, *dnds_arguments],
    }


def measure_job(job_name, job_arguments, output_directory, repeat_count):
    """Time the bychance command `job_arguments` without and with its report, interrupt it, and print its table row."""
    command = [*BYCHANCE_COMMAND, *job_arguments, "--threads", 1]
    writes_report_by_default = "-o" in job_arguments
    if writes_report_by_default:
        command_without_report = [*command, "--no-report"]
        command_with_report = command
    else:
        command_without_report = command
        command_with_report = [*command, "--report", output_directory / "report.html"]
    base_seconds = measure_command(command_without_report, repeats=repeat_count).cpu_seconds
    report_seconds = measure_command(command_with_report, repeats=repeat_count).cpu_seconds - base_seconds
    report_path = max(output_directory.glob("*report.html"), key=lambda path: path.stat().st_mtime)
    report_megabytes = report_path.stat().st_size / 1e6
    max_latency = max(measure_interrupt_latency(command, base_seconds * fraction) for fraction in _INTERRUPT_FRACTIONS)
    print_table_row(
        job_name,
        f"{base_seconds:.1f}",
        f"{report_seconds:.2f}",
        format_target_status(report_seconds <= max(1, base_seconds / 5)),
        f"{report_megabytes:.2f}",
        f"{max_latency:.2f}",
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keywords", nargs="*", help="run only the jobs whose names contain one of these")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each command, of which the fastest counts")
    options = parser.parse_args(arguments)

    with tempfile.TemporaryDirectory() as directory:
        output_directory = Path(directory)
        cds_path = get_data_path("selection", "data", "reference", "cds_SIMULATED_exome.fa.gz")
        build_reference(output_directory / "ref", cds=cds_path)
        print_table_header("Job", "Without, CPU s", "The report adds", "1 s or 20%", "Page, MB", "Slowest stop, s")
        for job_name, job_arguments in build_jobs(output_directory).items():
            if matches_keywords(job_name, options.keywords):
                measure_job(job_name, job_arguments, output_directory, options.repeats)


if __name__ == "__main__":
    main()
