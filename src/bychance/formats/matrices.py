"""Reading substitution matrix files in NCBI's format."""

import re

from bychance.errors import InputError, require
from bychance.formats.input_files import FilePath, open_text
from bychance.sequences.matrix import SubstitutionMatrix

_MAX_FILE_CHARACTERS = 1 << 20
_MIN_SYMBOL_COUNT = 4


def _read_rows(path: FilePath) -> list[list[str]]:
    """Return the upper-case cells of each non-empty line of the matrix file `path`, without `#` comments."""
    with open_text(path) as handle:
        text = handle.read(_MAX_FILE_CHARACTERS)
    lines = text.upper().replace("\N{MINUS SIGN}", "-").splitlines()
    rows = [re.findall(r'[^\s,;"]+', line.partition("#")[0]) for line in lines]
    return [row for row in rows if row]


def _is_header_row(cells: list[str]) -> bool:
    return len(cells) >= _MIN_SYMBOL_COUNT and all(len(cell) == 1 for cell in cells)


def read_matrix(path: FilePath) -> SubstitutionMatrix:
    """Read a substitution matrix: a header line of residue symbols, then for each symbol a line with its scores."""
    rows = _read_rows(path)
    header_index = next((index for index, row in enumerate(rows) if _is_header_row(row)), None)
    if header_index is None:
        raise InputError(f"{path}: has no header line of residue symbols; expected a matrix in NCBI's format")
    symbols = rows[header_index]
    score_rows = rows[header_index + 1 :]
    row_symbols = [row[0] for row in score_rows]
    require(
        sorted(row_symbols) == sorted(set(symbols)) == sorted(symbols),
        f"{path}: the row labels do not match the column labels ({' '.join(symbols)}); expected one row and one "
        "column for each symbol",
    )
    for symbol, *scores in score_rows:
        require(len(scores) == len(symbols), f"{path}, row {symbol}: {len(scores)} scores; expected {len(symbols)}")
    score_rows.sort(key=lambda row: symbols.index(row[0]))
    try:
        table = [[float(cell) for cell in row[1:]] for row in score_rows]
    except ValueError as error:
        raise InputError(f"{path}: a score is not a number ({error})") from None
    return SubstitutionMatrix.from_table(str(path), "".join(symbols), table)
