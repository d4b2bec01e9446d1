"""The layout of a table, and the matching of its column names to the columns that a format expects."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from bychance.formats.cells import normalize_column_name


@dataclass(frozen=True)
class Header:
    """Where a table's rows start, how they are split, and which columns are to be read."""

    line_number: int
    """The rows follow this line, which contains the column names if `has_header_line`."""
    separator: str
    column_names: list[str]
    """One for each column; an empty string for an unnamed column."""
    column_indices: dict[str, int]
    """The 0-based index of each column to be read, by the key that the caller chose for it."""
    is_ragged: bool = False
    """Whether a row may have more cells than there are `column_names`."""
    has_header_line: bool = True
    allows_non_data_lines: bool = False
    """Whether titles, comments and repeated headers are part of the format, and so are skipped without a warning."""

    def with_columns(self, **column_indices: int) -> Self:
        """Return a copy that also reads the columns at these 0-based indices, under these keys."""
        return replace(self, column_indices=self.column_indices | column_indices)

    def with_named_column(self, key: str, column_name: str | None) -> Self:
        """Return a copy that also reads the column `column_name` under `key`, or this header if there is none.

        Names are compared without case or punctuation.
        """
        if not column_name:
            return self
        normalized_name = normalize_column_name(column_name)
        normalized_names = [normalize_column_name(name) for name in self.column_names]
        if normalized_name not in normalized_names:
            return self
        return self.with_columns(**{key: normalized_names.index(normalized_name)})


def match_column_aliases(column_names: Sequence[str], column_aliases: Mapping[str, str]) -> dict[str, int]:
    """Return the index in `column_names` of each key of `column_aliases` that has a matching column.

    Each value of `column_aliases` is a space-separated list of names, in order of preference. Names are compared
    without case or punctuation.

    >>> match_column_aliases(["#Chr", "Start_Position"], {"chrom": "chrom chr", "pos": "startposition", "ref": "ref"})
    {'chrom': 0, 'pos': 1}
    """
    joined_names = "\n".join(column_names).lower()
    normalized_names = re.sub(r"[^\w\n]|_", "", joined_names).split("\n")
    column_indices = {}
    for key, aliases in column_aliases.items():
        for alias in map(normalize_column_name, aliases.split()):
            if alias in normalized_names:
                column_indices[key] = normalized_names.index(alias)
                break
    return column_indices
