"""The components of a report, and their rendering as one HTML file."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self, cast

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from bychance.version import __version__
lazy from bychance.report.figure import Figure

_MAX_TABLE_ROWS = 1000
_MAX_CELL_LENGTH = 100
_LONG_WORD_LENGTH = 10
_VERY_LONG_WORD_LENGTH = 27
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"

type ColumnsByHeading = Mapping[str, str | pl.Expr]
"""Maps each heading of a report table to the column name or expression that supplies its values."""
type FigureFactory = Callable[[], Figure]


class FigureSpec(NamedTuple):
    """A captioned figure that is drawn only on demand."""

    name: str
    """The key in `plots()`, and the stem of the file name when the figure is saved."""
    caption: str
    draw_figure: FigureFactory


class Alignment(NamedTuple):
    """A formatted pairwise alignment."""

    heading: str
    caption: str
    text: str
    """Blocks of a query line, a midline and a target line, as in `--outfmt 0`."""


def _get_column_type_class(column: pl.Series) -> str:
    """Return the CSS class for `column`: "numeric", "long-words", "very-long-words" or "".

    The word-length classes let the style sheet break words only in the columns that may not fit the screen.
    """
    if column.dtype.is_numeric():
        return "numeric"
    if column.dtype != pl.String:
        return ""
    words = column.head(_MAX_TABLE_ROWS).str.extract_all(r"\S+")
    word_lengths = words.list.eval(pl.element().str.len_chars())
    max_word_length = cast(int | None, word_lengths.list.max().max()) or 0
    if max_word_length >= _VERY_LONG_WORD_LENGTH:
        return "very-long-words"
    if max_word_length >= _LONG_WORD_LENGTH:
        return "long-words"
    return ""


def _is_all_missing(column: pl.Series) -> bool:
    """Return whether every value of `column` is null or NaN."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
    return column.count() == 0


class Table(NamedTuple):
    """A report table: selected result columns, renamed to their headings. The result files have all the columns."""

    rows: pl.DataFrame
    primary_column_count: int
    """The number of leading columns that stay visible on a narrow screen."""
    note: str = ""

    @classmethod
    def from_frame(
        cls, frame: pl.DataFrame, primary_columns: ColumnsByHeading, secondary_columns: ColumnsByHeading, note: str = ""
    ) -> Self:
        """Select both groups of columns from `frame`, and drop the secondary columns that have no values."""
        rows = frame.select(**primary_columns, **secondary_columns)
        empty_headings = [heading for heading in secondary_columns if _is_all_missing(rows[heading])]
        return cls(rows.drop(empty_headings), len(primary_columns), note)

    def get_column_classes(self) -> list[str]:
        """Return the HTML `class` attribute of each column."""
        class_attributes = []
        for column_index, column in enumerate(self.rows):
            class_attribute = _get_column_type_class(column)
            if column_index >= self.primary_column_count:
                class_attribute += " secondary"
            class_attributes.append(class_attribute)
        return class_attributes


class QueryBrowser(NamedTuple):
    """The hits of all queries, which `queries.js` draws for the query that the user selects."""

    encode_payload: Callable[[], str]
    """Returns the script's data as base64 of zlib-compressed JSON."""
    hits: Table
    """The template renders only the headings; the script adds the rows."""


@dataclass(frozen=True)
class Section:
    """A titled part of a report. Empty sections are not rendered."""

    title: str
    text: str = ""
    figures: Sequence[FigureSpec] = ()
    table: Table | None = None
    alignments: Sequence[Alignment] = ()
    verdict: str = ""
    """The verdict of the p-value calibration check, which the page header shows and links to this section."""
    is_collapsed: bool = False
    """Whether the section starts closed. Collapsed sections are rendered after the others."""
    browser: QueryBrowser | None = None
    """If set, it is rendered instead of `figures`."""

    @property
    def has_table_rows(self) -> bool:
        return self.table is not None and not self.table.rows.is_empty()

    @property
    def is_empty(self) -> bool:
        return not (self.text or self.figures or self.has_table_rows or self.alignments or self.browser)


class PageBody(NamedTuple):
    """The analysis-specific content of a page."""

    main_figure: FigureSpec | None
    sections: list[Section]


class Link(NamedTuple):
    """An entry of an index page: a heading that links to `url`, followed by `text`."""

    url: str
    title: str
    text: str


@dataclass(frozen=True)
class Page:
    """The content of one report."""

    title: str
    summary_text: str
    """Its first line is rendered as the main heading."""
    sections: Sequence[Section]
    citations: Sequence[str] = ()
    warnings: Sequence[str] = ()
    links: Sequence[Link] = ()
    main_figure: FigureSpec | None = None
    """The figure in the page header, which shows the main result."""

    @classmethod
    def from_body(cls, title: str, summary_text: str, body: PageBody, citations: Sequence[str] = ()) -> Self:
        return cls(title, summary_text, body.sections, citations, main_figure=body.main_figure)

    @property
    def figures(self) -> list[FigureSpec]:
        """The main figure, if there is one, followed by the figures of all sections."""
        section_figures = [figure for section in self.sections for figure in section.figures]
        return [self.main_figure, *section_figures] if self.main_figure else section_figures


def to_percent(fraction_column: str) -> pl.Expr:
    return 100 * pl.col(fraction_column)


def format_interval_column(lower_column: str, upper_column: str) -> pl.Expr:
    """Return an expression that formats two columns as "LOWER to UPPER", or null where the lower bound is NaN."""

    def format_interval(bounds: dict[str, float]) -> str | None:
        if math.isnan(bounds[lower_column]):
            return None
        return _NO_BREAK_SPACE.join((format_value(bounds[lower_column]), "to", format_value(bounds[upper_column])))

    return pl.struct(lower_column, upper_column).map_elements(format_interval, pl.String)


def _format_float(value: float) -> str:
    """Format `value` with three significant digits, or as a whole number if its magnitude is in [1e3, 1e9)."""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if 1e3 <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value:.3g}"


def format_value(value: Any, max_length: int = _MAX_CELL_LENGTH) -> str:
    """Format `value` for display: None and NaN as a dash, a bool as yes or no, and a float rounded.

    Any other value is converted to a string, with spaces for its non-printable characters, and is truncated to
    `max_length` characters, including an ellipsis.
    """
    is_nan = value != value
    if value is None or is_nan:
        return "\N{EN DASH}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return _format_float(value)
    prefix = str(value)[: max_length + 1]
    text = "".join(
        character if character.isprintable() or character == _NO_BREAK_SPACE else " " for character in prefix
    )
    if len(text) > max_length:
        return text[: max_length - 1] + "…"
    return text


@cache
def _get_template_environment() -> Environment:
    """Return the Jinja environment for `templates/`, which escapes HTML and rejects undefined variables."""
    environment = Environment(
        loader=PackageLoader("bychance.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_value"] = format_value
    environment.globals |= {"max_table_rows": _MAX_TABLE_ROWS, "version": __version__}
    return environment


def render_page(page: Page, options: dict[str, Any], input_checksums: Sequence[tuple[str, str, str]]) -> str:
    """Render `page` as a self-contained HTML document.

    The footer lists `options` and `input_checksums`, which has `(role, file name, checksum)` for each input.
    """
    template = _get_template_environment().get_template("page.html")
    return template.render(page=page, options=options, input_checksums=input_checksums)


def render_for_notebook(page: Page) -> str:
    """Render an HTML fragment with the summary, the warnings, two figures and the head of the first table."""
    first_table = next((section.table for section in page.sections if section.has_table_rows), None)
    template = _get_template_environment().get_template("notebook.html")
    return template.render(page=page, table=first_table)
