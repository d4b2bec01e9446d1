"""The `bychance align` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from bychance.cli.common import (
    FLATTEN_FIELDS,
    OutputPath,
    Switch,
    limit_polars_threads,
    log_summary,
    open_report_writer,
)
from bychance.homology.options import AlignOptions
lazy from bychance.api.search.results import parse_hit_format
lazy from bychance.api.search.search import align
lazy from bychance.formats.output_files import open_atomic_writer


def run_align(
    a: str,
    b: str,
    /,
    *,
    output: OutputPath = None,
    outfmt: str = "0",
    header: Switch = False,
    report: Path | None = None,
    options: Annotated[AlignOptions, FLATTEN_FIELDS] = AlignOptions(),
) -> None:
    """Align two sequences, and test whether they are homologous.

    Example: `bychance align human.fa mouse.fa`

    Parameters
    ----------
    a
        The query: a file with one sequence, or the sequence itself in upper case.
    b
        The target, in the same form. It should be the longer of the two sequences.
    output
        Output file for the alignment. Standard output by default.
    outfmt
        Output format: 0 for the pairwise view; 6 for BLAST's tabular format, optionally followed by column names.
    header
        Write the column names as the first line of the table.
    report
        Output file for an HTML report.
    """
    limit_polars_threads(options.threads)
    output_format = parse_hit_format(outfmt)
    with (
        open_report_writer(report, [output], [a, b, options.matrix]) as write_report,
        open_atomic_writer(output) as output_file,
    ):
        result = align(a, b, **asdict(options))
        result.write(output_file, outfmt, header)
        write_report(result)
    # The pairwise view on standard output already starts with the summary.
    if output or output_format.columns:
        log_summary(result.finding)
