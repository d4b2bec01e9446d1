"""The base classes of results, which provide notebook display, figures and the HTML report."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, get_args

from bychance.errors import get_collected_warnings, require
from bychance.formats.input_files import FilePath, is_file
from bychance.formats.output_files import (
    ensure_output_directory,
    open_atomic_writer,
    open_output_files,
    stage_temporary_file,
)
from bychance.inference.calibration import CalibrationCheck
lazy from bychance.report.figure import Figure
lazy from bychance.report.page import Page, render_for_notebook, render_page

REPORT_FILENAME = "report.html"
_REPORT_MARKER = "<dt>Version</dt><dd>bychance "
"""Text that identifies a file as a report written by bychance."""
FigureFormat = Literal["svg", "pdf"]


def _strip_directory_from_warning(warning: str) -> str:
    """If `warning` starts with the path of an existing file, shorten that path to the file name."""
    path = re.split(r": |, line ", warning)[0]
    if not os.path.exists(path):  # noqa: PTH110
        return warning
    return Path(path).name + warning.removeprefix(path)


def _format_figure_marker(figure_name: str) -> str:
    """Return the metadata by which a later run recognizes a figure file that it may delete.

    The marker includes `figure_name`, so that a copy that the user has renamed is never deleted.
    """
    return f"bychance figure {figure_name}."


def _remove_if_marked(path: Path, marker: str) -> None:
    """Delete the file at `path` if it contains `marker`, ignoring I/O errors."""
    with suppress(OSError):
        if path.is_file() and marker.encode() in path.read_bytes():
            path.unlink()


class _FileState(NamedTuple):
    """The attributes by which a modification of a file is detected."""

    size: int
    mtime_ns: int


def _read_file_state(path: Path) -> _FileState | None:
    """Return the size and modification time of `path`, or None if it is not a regular file."""
    if not path.is_file():
        return None
    status = path.stat()
    return _FileState(status.st_size, status.st_mtime_ns)


def _list_input_files(input_value: object) -> list[Path]:
    """Return the absolute paths of the regular files in `input_value`: a path, a list of paths or in-memory data."""
    candidates = [input_value]
    if isinstance(input_value, list) and input_value and isinstance(input_value[0], os.PathLike):
        candidates = input_value
    return [Path(candidate).absolute() for candidate in candidates if is_file(candidate)]


def _compute_sha256(paths: Sequence[Path]) -> str:
    """Return the SHA-256 hex digest of one file or, for several `paths`, that of their concatenated hex digests."""
    digests = []
    for path in paths:
        with path.open("rb") as handle:
            digests.append(hashlib.file_digest(handle, "sha256").hexdigest())
    if len(digests) == 1:
        return digests[0]
    return hashlib.sha256("".join(digests).encode()).hexdigest()


@dataclass(frozen=True)
class Provenance:
    """The options and input files that produced a result. The files are hashed only when a report is rendered."""

    options: dict[str, Any] = field(default_factory=dict)
    input_files: dict[str, list[tuple[Path, _FileState | None]]] = field(default_factory=dict)
    """Maps each input's name to its files and their states at the time of the run; empty for in-memory data."""

    @classmethod
    def from_inputs(cls, options: Any, **inputs: object) -> Self:
        """Record `options` (a dictionary or data class) except `threads`, and the files of the `inputs` by name.

        An input may be a path, a list of paths or in-memory data. Inputs that are None are omitted.
        """
        all_options = options if isinstance(options, dict) else asdict(options)
        recorded_options = {name: value for name, value in all_options.items() if name != "threads"}
        input_files = {
            input_name: [(path, _read_file_state(path)) for path in _list_input_files(input_value)]
            for input_name, input_value in inputs.items()
            if input_value is not None
        }
        return cls(recorded_options, input_files)

    def compute_checksums(self) -> Iterator[tuple[str, str, str]]:
        """Yield the name, the file description and the SHA-256 checksum of each input, as text for the report."""
        for input_name, files in self.input_files.items():
            if not files:
                yield input_name, "from memory or a pipe", ""
                continue
            paths = [path for path, _ in files]
            description = paths[0].name if len(paths) == 1 else f"{len(paths):,} files"
            if any(_read_file_state(path) != recorded_state for path, recorded_state in files):
                yield input_name, description, "changed since the run"
            else:
                yield input_name, description, f"sha256:{_compute_sha256(paths)}"


@dataclass(frozen=True, eq=False)
class Reportable:
    """The base class of results that have a report. A notebook displays its finding, table and first figures."""

    provenance: Provenance = field(default=Provenance(), kw_only=True, repr=False)
    warnings: list[str] = field(default_factory=get_collected_warnings, kw_only=True, repr=False)
    """Warnings about excluded input and unreliable results. They are also sent to the `bychance` logger."""

    @property
    def finding(self) -> str:
        """A plain-language summary of the result."""
        raise NotImplementedError

    # Subclasses return the report's content, with the calibration check if `include_check` is true. There is no
    # docstring, because the API documentation would list the method as public.
    def build_page(self, include_check: bool = True) -> Page:
        raise NotImplementedError

    def _build_page_with_warnings(self, include_check: bool = True) -> Page:
        """Return the report's page with all distinct warnings. Directories are omitted, since reports are shared."""
        page = self.build_page(include_check)
        warnings = map(_strip_directory_from_warning, (*self.warnings, *page.warnings))
        return replace(page, warnings=list(dict.fromkeys(warnings)))

    def plots(self) -> dict[str, Figure]:
        """Return the report's Matplotlib figures by name. Their text remains editable when saved as SVG or PDF."""
        return {figure.name: figure.draw_figure() for figure in self.build_page().figures}

    def html(self) -> str:
        """Return the report as a self-contained HTML page."""
        page = self._build_page_with_warnings()
        checksums = list(self.provenance.compute_checksums())
        return render_page(page, self.provenance.options, checksums)

    def save_report(self, path: FilePath) -> None:
        """Write the HTML report to the file `path`."""
        with open_atomic_writer(path) as handle:
            handle.write(self.html())

    def save_plots(self, folder: FilePath, kind: FigureFormat = "svg") -> None:
        """Write each of the report's figures to the directory `folder`, in the format `kind`: `svg` or `pdf`."""
        require(kind in get_args(FigureFormat), f"kind must be svg or pdf; got {kind!r}")
        with ensure_output_directory(folder):
            for name, figure in self.plots().items():
                with stage_temporary_file(Path(folder, f"{name}.{kind}")) as temporary_path:
                    figure.savefig(temporary_path, format=kind, metadata={"Creator": _format_figure_marker(name)})

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook displays, without running the calibration check."""
        return render_for_notebook(self._build_page_with_warnings(include_check=False))


@dataclass(frozen=True, eq=False)
class Checked(Reportable):
    """A result whose p-value calibration check is computed on first access."""

    _run_check: Callable[[], CalibrationCheck] = field(kw_only=True, repr=False)

    @cached_property
    def check(self) -> CalibrationCheck:
        """The p-value calibration check, on decoys generated from this result's inputs."""
        return self._run_check()


@contextmanager
def open_result_files(
    output_directory: FilePath, filenames: Sequence[str], report_filename: str | None, inputs: Iterable[object] = ()
) -> Iterator[Callable[[Reportable, Callable[..., None]], None]]:
    """Open a result's output files before the analysis runs, and yield a function `save(result, write_tables)`.

    `save` calls `write_tables` with one handle for each of `filenames`, then writes the result's report. If
    `report_filename` is empty, there is no report, and that of an earlier run is deleted because it is out of date.
    No output may overwrite one of the `inputs`.
    """
    all_filenames = [*filenames, report_filename] if report_filename else list(filenames)
    with open_output_files(output_directory, all_filenames, inputs) as handles:

        def save(result: Reportable, write_tables: Callable[..., None]) -> None:
            write_tables(*handles[: len(filenames)])
            if report_filename:
                handles[-1].write(result.html())

        yield save
    if not report_filename:
        _remove_if_marked(Path(output_directory, _infer_report_filename(filenames)), _REPORT_MARKER)


def _infer_report_filename(filenames: Sequence[str]) -> str:
    """Return the name of the report that accompanies `filenames`: NAME.report.html if they all start with `NAME.`."""
    if len(filenames) < 2:
        return REPORT_FILENAME
    name_parts = zip(*(filename.split(".")[:-1] for filename in filenames), strict=False)
    common_parts = [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, name_parts)]
    return ".".join([*common_parts, REPORT_FILENAME])


def remove_figures(directory: Path) -> None:
    """Delete the figures that `save_plots` wrote to `directory`, and the directory itself if that leaves it empty."""
    figure_paths = [path for extension in get_args(FigureFormat) for path in directory.glob(f"*.{extension}")]
    if not figure_paths:
        return
    for path in figure_paths:
        _remove_if_marked(path, _format_figure_marker(path.stem))
    with suppress(OSError):
        directory.rmdir()
