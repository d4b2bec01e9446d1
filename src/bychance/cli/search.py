"""The `bychance search` command."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

lazy import polars as pl

from bychance.cli.common import (
    FLATTEN_FIELDS,
    ClusterAddress,
    OutputPath,
    Switch,
    limit_polars_threads,
    log_summary,
    open_report_writer,
)
from bychance.errors import collect_warnings, require
from bychance.homology.options import SearchOptions
lazy from bychance.api.search.results import SUMMARY_INPUT_COLUMNS, SearchResult, needs_alignment_text, parse_hit_format
lazy from bychance.api.search.search import stream_search
lazy from bychance.formats.output_files import open_atomic_writer


def run_search(
    queries: Path,
    database: list[Path],
    /,
    *,
    output: OutputPath = None,
    outfmt: str = "6",
    header: Switch = False,
    summary: Path | None = None,
    save_alignment: Path | None = None,
    report: Path | None = None,
    cluster: ClusterAddress = None,
    options: Annotated[SearchOptions, FLATTEN_FIELDS] = SearchOptions(),
) -> None:
    """Search a database for homologues of protein or DNA sequences.

    Example: `bychance search queries.fa proteome.fa.gz --evalue 0.001 -o hits.tsv`

    Parameters
    ----------
    queries
        FASTA or FASTQ, plain or compressed; `-` for standard input. Or a multiple alignment, or HMMER3 profiles.
    database
        The targets: one or more sequence files or indexes. DNA is translated if the other input is protein.
    output
        Output file for the hits. Standard output by default.
    outfmt
        Output format: 6 for BLAST's tabular format, optionally followed by column names: "6 std qvalue cigar". 7 adds
        comment lines, and 0 is the pairwise view.
    header
        Write the column names as the first line of the table.
    summary
        Output file for a table with one row per query, including the queries without hits.
    save_alignment
        Output file for each query's final multiple alignment after --iterations, in Stockholm format.
    report
        Output file for an HTML report, including the p-value calibration check.
    """
    limit_polars_threads(options.threads)
    output_format = parse_hit_format(outfmt)
    stdin_count = sum(str(path) == "-" for path in [queries, *database])
    require(stdin_count <= 1, f"only one input can be standard input (-); got {stdin_count}")
    require(
        options.iterations > 1 or not save_alignment,
        f"--save-alignment requires --iterations 2 or more; got {options.iterations}",
    )
    inputs = [queries, *database, options.matrix]
    with ExitStack() as stack:
        write_report = stack.enter_context(open_report_writer(report, [output, summary, save_alignment], inputs))
        hits_file = stack.enter_context(open_atomic_writer(output))
        summary_file = stack.enter_context(open_atomic_writer(summary)) if summary else None
        alignment_file = stack.enter_context(open_atomic_writer(save_alignment)) if save_alignment else None

        def write_batch(batch: SearchResult) -> pl.DataFrame:
            """Write the hits of a batch of finished queries, and return the columns that must stay in memory."""
            batch.write_rows(hits_file, outfmt, header)
            hits_file.flush()
            return batch.hits if report else batch.hits.select(SUMMARY_INPUT_COLUMNS)

        includes_text = report is not None or needs_alignment_text(output_format)
        with collect_warnings():
            result = stream_search(queries, database, options, cluster, write_batch, includes_text)
        hits_file.write(output_format.format_footer(len(result.queries)))
        if summary_file:
            result.write_summary(summary_file)
        if alignment_file:
            result.write_alignments(alignment_file)
        write_report(result)
    log_summary(result.finding)
    if report and result.recall:
        log_summary(str(result.recall))
