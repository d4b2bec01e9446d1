"""Parameter types and output handling shared by the commands."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

lazy from bychance.api.common.reporting import REPORT_FILENAME, Reportable, open_result_files, remove_figures
lazy from bychance.formats.output_files import open_atomic_writer, require_distinct_paths

FLATTEN_FIELDS = Parameter(name="*")
"""Exposes each field of a dataclass parameter as a flag of its own."""
OutputPath = Annotated[Path | None, Parameter(alias="-o")]
RequiredOutputPath = Annotated[Path, Parameter(alias="-o")]
ClusterAddress = Annotated[
    str | None, Parameter(help="Run on a Dask cluster: the address of its scheduler, or the scheduler file.")
]
Switch = Annotated[bool, Parameter(negative="")]
"""A boolean flag with no `--no-` form."""


def limit_polars_threads(thread_count: int | None) -> None:
    """Limit Polars to `thread_count` threads, if that is positive.

    Polars reads the limit once, on import, so call this before using any lazily imported name that imports Polars.
    """
    if thread_count is not None and thread_count > 0:
        os.environ["POLARS_MAX_THREADS"] = str(thread_count)


def log_summary(summary: str) -> None:
    """Log `summary` to standard error, which keeps it apart from results on standard output."""
    logging.getLogger("bychance").info("%s", summary)


def _format_report_line(result: Reportable, report_path: Path) -> str:
    """Return the line that gives `report_path` and, if `result` has a p-value calibration check, its verdict."""
    check = getattr(result, "check", None)
    if not check:
        return f"Report: {report_path}"
    verdict = getattr(result, "check_summary", check.verdict)
    return f"Report: {report_path} (check of the p-values: {verdict})"


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """Which files an output directory receives in addition to the tables.

    Parameters
    ----------
    report
        Write the HTML report, including the p-value calibration check.
    figures
        Also save each figure as a file in this format.
    """

    report: Annotated[bool, Parameter(negative="--no-report")] = True
    figures: Literal["svg", "pdf"] | None = None

    @contextmanager
    def open_result_writer(
        self, output_directory: Path, filenames: Sequence[str], inputs: Iterable[object], prefix: str = ""
    ) -> Iterator[Callable[[Reportable, Callable[..., None]], None]]:
        """Open the output files before the analysis, and yield `save_result(result, write_tables)`.

        `write_tables` receives one handle for each of `filenames`, none of which may be among `inputs`. The names of
        the report and of the figure directory start with `prefix`. Once all files are complete, the figures of any
        earlier run are removed, the requested ones are saved, and the result's summary is printed.
        """
        report_filename = prefix + REPORT_FILENAME if self.report else ""
        summary_lines = []
        saved_results = []
        with open_result_files(output_directory, filenames, report_filename, inputs) as write_result_files:

            def save_result(result: Reportable, write_tables: Callable[..., None]) -> None:
                write_result_files(result, write_tables)
                saved_results.append(result)
                summary_lines.append(result.finding)
                if self.report:
                    summary_lines.append(_format_report_line(result, output_directory / report_filename))

            yield save_result
        figure_directory = output_directory / f"{prefix}figures"
        remove_figures(figure_directory)
        if self.figures:
            saved_results[0].save_plots(figure_directory, self.figures)
        print(*summary_lines, sep="\n")


@contextmanager
def open_report_writer(
    report_path: Path | None, other_outputs: Iterable[Path | None], inputs: Iterable[object]
) -> Iterator[Callable[[Reportable], object]]:
    """Open the `--report` file before the analysis, and yield a function that writes a result's report to it.

    That function does nothing if `report_path` is None. Raise `InputError` if two outputs are the same file, or if an
    output is also one of `inputs`.
    """
    require_distinct_paths([report_path, *other_outputs], inputs)
    if report_path is None:
        yield lambda _: None
        return
    with open_atomic_writer(report_path) as report_file:
        yield lambda result: report_file.write(result.html())
