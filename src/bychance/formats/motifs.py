"""Parsing motifs: MEME text and XML, JASPAR, HOMER, TRANSFAC, HOCOMOCO, CIS-BP, plain matrices and IUPAC strings."""

import re
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from pathlib import PurePath
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from bychance.arrays import Float64Array
from bychance.errors import InputError, require, warn
from bychance.formats.input_files import REPLACEMENT_CHARACTER, SAVE_AS_UTF8_HINT
from bychance.sequences.alphabet import DNA
from bychance.sequences.motif import KnownMotif, MotifMatrix

_MAX_MOTIF_WIDTH = 200
_SUPPORTED_FORMATS = "MEME, JASPAR, HOMER, TRANSFAC, HOCOMOCO or CIS-BP motifs, a plain matrix or IUPAC strings"
_DEFAULT_SITE_COUNT = 20
"""Assumed for a probability matrix that does not state its number of sites."""
_MAX_PROBABILITY_SUM = 1.5
"""A matrix with a larger column sum contains counts."""
_PROBABILITY_SUM_TOLERANCE = 0.02
_MEAN_ODDS_TOLERANCE = 0.05
_MAX_LOG_ODDS = 99
"""Scores are clipped to this magnitude before exponentiation, to prevent overflow."""

_NUMBER_PATTERN = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_NUMERIC_ROW = re.compile(rf"\s*(?:{_NUMBER_PATTERN}(?:\s+|$))+")
_MATRIX_ROW = re.compile(
    rf"(?i)\s*(?P<base>[ACGTU])?[\s:|]*\[?\s*(?P<values>{_NUMBER_PATTERN}(?:\s+{_NUMBER_PATTERN})*)\s*\]?"
)
_MATRIX_HEADER = re.compile(r"(?i)(?P<position>pos\w*\s+)?(?P<bases>(?:[ACGTU]\s+){3}[ACGTU])")
_CISBP_FIELD = re.compile(r"(?i)(?P<name>TF|TF Name|Gene|Motif|Family|Species)\t(?P<value>.*)")
_IUPAC_STRING = re.compile(r"(?i)[ACGTURYSWKMBDHVN]{4,}")


class _Line(NamedTuple):
    """A stripped line of a motif file, with its 1-based line number."""

    number: int
    text: str


def build_known_motif(
    identifiers: list[str], rows: list[list[float]], source_location: str, site_count: float | None = None
) -> KnownMotif:
    """Validate a matrix of counts, probabilities or log-odds scores, and normalize it to a `KnownMotif`.

    `identifiers` are the motif's ID and name, both optional. `rows` has the values for A, C, G and T at each position.
    A missing or zero `site_count` is inferred from the counts. `source_location` prefixes error messages.
    """
    require(
        rows and all(len(row) == 4 for row in rows),
        f"{source_location}: expected four values, for A, C, G and T, at each motif position",
    )
    require(
        len(rows) <= _MAX_MOTIF_WIDTH,
        f"{source_location}: the motif has {len(rows)} columns, which exceeds the limit of {_MAX_MOTIF_WIDTH}",
    )
    require(
        REPLACEMENT_CHARACTER not in "".join(identifiers[:2]),
        f"{source_location}: the motif name is not valid UTF-8; {SAVE_AS_UTF8_HINT}",
    )
    values = np.array(rows)
    if values.min() < 0:
        values = _convert_log_odds(values, source_location)
    totals = values.sum(axis=1, keepdims=True)
    require(
        0 < totals.min() <= totals.max() < np.inf,
        f"{source_location}: the counts or probabilities at each motif position must have a positive, finite sum",
    )
    if not site_count:
        has_counts = totals.max() > _MAX_PROBABILITY_SUM
        site_count = float(np.median(totals)) if has_counts else _DEFAULT_SITE_COUNT
    motif_id = identifiers[0] if identifiers else "motif"
    name = identifiers[1] if len(identifiers) > 1 else ""
    return KnownMotif(motif_id, name, values / totals, site_count)


def _compute_mean_odds_error(scores: Float64Array, log_base: float) -> float:
    """Return the largest deviation of a position's mean odds from 1, if `scores` are log-odds in `log_base`.

    The deviation is 0 for log-odds against a uniform background.
    """
    odds = log_base ** scores.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    return float(np.abs(odds.mean(axis=1) - 1).max())


def _convert_log_odds(scores: Float64Array, source_location: str) -> MotifMatrix:
    """Convert log-odds `scores` against a uniform background to probabilities, detecting the base: e, 2 or 10."""
    log_base = min((np.e, 2.0, 10.0), key=lambda base: _compute_mean_odds_error(scores, base))
    require(
        _compute_mean_odds_error(scores, log_base) < _MEAN_ODDS_TOLERANCE,
        f"{source_location}: the values are not counts, probabilities, or log-odds against a uniform background",
    )
    return log_base**scores / 4


def parse_iupac_motif(text: str, name: str = "") -> KnownMotif | None:
    """Convert an IUPAC string such as TGASTCA to a motif with the ID `name`; return None for any other `text`."""
    if not _IUPAC_STRING.fullmatch(text):
        return None
    symbols = text.upper()
    rows = []
    for symbol in symbols.replace("U", "T"):
        allowed_bases = DNA.ambiguity_codes.get(symbol, symbol)
        rows.append([float(base in allowed_bases) for base in DNA.standard_symbols])
    motif = build_known_motif([name or symbols], rows, source_location=text[:20], site_count=_DEFAULT_SITE_COUNT)
    return replace(motif, is_rna="U" in symbols)


def _parse_floats(text: str) -> list[float]:
    return list(map(float, text.split()))


def _parse_log10(text: str | None) -> float | None:
    """Return log10 of the number in `text`, which may underflow a float, or None if it is not a positive number."""
    if not text or not re.fullmatch(_NUMBER_PATTERN, text):
        return None
    value = Decimal(text)
    return float(value.log10()) if value > 0 else None


def _split_blocks(lines: list[_Line], start_pattern: str) -> Iterator[list[_Line]]:
    """Yield the blocks of `lines` that each begin at a case-insensitive match of `start_pattern`."""
    starts = [index for index, line in enumerate(lines) if re.match(start_pattern, line.text, re.IGNORECASE)]
    ends = [*starts[1:], len(lines)]
    return (lines[start:end] for start, end in zip(starts, ends, strict=False))


def _parse_meme(lines: list[_Line], source: str) -> Iterator[KnownMotif]:
    """Yield the motifs in MEME's full or minimal text format."""
    is_rna = any(re.match(r"(?i)ALPHABET\b.*(ACGU|\bRNA)", line.text) for line in lines)
    # MEME's full output also has headings such as "Motif 1 Description", which do not start a motif.
    has_upper_case_headers = any(line.text.startswith("MOTIF") for line in lines)
    start_pattern = r"(?-i:MOTIF)\s" if has_upper_case_headers else r"motif\s"
    for block in _split_blocks(lines, start_pattern):
        yield replace(_parse_meme_motif(block, source), is_rna=is_rna)


def _parse_meme_motif(block: list[_Line], source: str) -> KnownMotif:
    """Parse the `block` of lines from one MOTIF line of a MEME file to the next."""
    source_location = f"{source}, line {block[0].number}"
    motif_header = re.split(r"\s+(?:MEME\s+)?width\s*=", block[0].text)[0]
    identifiers = motif_header.split()[1:]
    matrix_block = next(_split_blocks(block, "letter-probability"), None)
    if matrix_block is None:
        raise InputError(f"{source_location}: the motif has no letter-probability matrix; the file may be truncated")

    matrix_header, *following_lines = matrix_block
    attributes = dict(re.findall(rf"(\w+)=\s*({_NUMBER_PATTERN})", matrix_header.text.lower()))
    rows = []
    for line in following_lines:
        if not _NUMERIC_ROW.fullmatch(line.text):
            break
        rows.append(_parse_floats(line.text))
    declared_width = attributes.get("w", len(rows))
    require(
        float(declared_width) == len(rows),
        f"{source_location}: the matrix has {len(rows)} rows, but its header specifies w= {declared_width}",
    )
    site_count = max(float(attributes.get("nsites", 0)), 0)
    motif = build_known_motif(identifiers, rows, source_location, site_count)
    return replace(motif, log10_evalue=_parse_log10(attributes.get("e")))


def _parse_transfac(lines: list[_Line], source: str) -> Iterator[KnownMotif]:
    """Yield the motifs in TRANSFAC format. The last record's `//` terminator is optional."""
    fields: dict[str, str] = {}
    rows: list[list[float]] = []
    final_terminator = _Line(lines[-1].number, "//")
    for line in [*lines, final_terminator]:
        tag, *values = line.text.split()
        if tag == "//":
            if rows or "P0" in fields:
                yield _build_transfac_motif(fields, rows, f"{source}, line {line.number}")
            fields = {}
            rows = []
        elif tag.isdigit():
            rows.append([float(value) for value in values if re.fullmatch(_NUMBER_PATTERN, value)])
        elif values:
            tag = tag.upper().replace("PO", "P0")
            fields[tag] = "".join(values) if tag == "P0" else values[0]


def _build_transfac_motif(fields: dict[str, str], rows: list[list[float]], source_location: str) -> KnownMotif:
    """Build a motif from a TRANSFAC record's count `rows` and tagged `fields`, of which `P0` is the base order."""
    bases = fields.get("P0", "ACGT").upper()
    require(
        len(bases) == 4 and all(len(row) == 4 for row in rows),
        f"{source_location}: expected four counts in each row of the TRANSFAC matrix",
    )
    base_order = np.argsort(list(bases))
    ordered_rows = [[row[index] for index in base_order] for row in rows]
    motif_id = fields.get("AC") or fields.get("ID", "motif")
    name = fields.get("NA") or fields.get("ID", "")
    return replace(build_known_motif([motif_id, name], ordered_rows, source_location), is_rna="U" in bases)


def _parse_meme_xml(text: str, source: str) -> Iterator[KnownMotif]:
    """Yield the motifs in the XML output of MEME, STREME or DREME."""
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"{source}: the XML cannot be parsed ({error}); the file may be truncated") from None
    for element in root.iterfind(".//motifs/motif"):
        yield _parse_motif_element(element, source)


def _parse_motif_element(element: ElementTree.Element, source: str) -> KnownMotif:
    """Parse a `<motif>` element, which has an `<alphabet_array>` (MEME) or a `<pos>` (STREME, DREME) per position."""
    source_location = f"{source}, motif {element.get('id')}"
    columns = [
        {value.get("letter_id", "")[-1:]: value.text or "" for value in array}
        for array in element.iterfind("probabilities/alphabet_matrix/alphabet_array")
    ]
    columns += [position.attrib for position in element.iterfind("pos")]
    # The single-character keys are bases, except for `i`, which is the position.
    text_rows = [[column[key] for key in sorted(column) if len(key) == 1 and key != "i"] for column in columns]
    site_count_text = element.get("sites") or element.get("nsites") or element.get("total_sites") or "0"
    numeric_text = " ".join([site_count_text, *map(" ".join, text_rows)])
    require(_NUMERIC_ROW.fullmatch(numeric_text), f"{source_location}: a probability or site count is not a number")

    identifiers = [element.get("name") or element.get("id", "motif"), element.get("alt", "")]
    rows = [list(map(float, row)) for row in text_rows]
    motif = build_known_motif(identifiers, rows, source_location, float(site_count_text))
    evalue_text = element.get("e_value") or element.get("test_evalue") or element.get("evalue")
    return replace(motif, log10_evalue=_parse_log10(evalue_text), is_rna="U" in columns[0])


def _has_positions_in_rows(rows: list[list[float]]) -> bool:
    """Return whether each of the unlabelled `rows` of a matrix is a motif position, as opposed to a base.

    A 4 × 4 matrix is ambiguous. Its rows are positions if they sum to 1, or if their sums vary less than the columns'.
    """
    has_four_columns = all(len(row) == 4 for row in rows)
    if len(rows) != 4 or not has_four_columns:
        return has_four_columns
    values = np.array(rows)
    if values.min() < 0:
        values = np.exp(values.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS))
    row_sums = values.sum(axis=1)
    are_rows_probabilities = np.abs(row_sums - 1).max() < _PROBABILITY_SUM_TOLERANCE
    return bool(are_rows_probabilities or np.ptp(row_sums) < np.ptp(values.sum(axis=0)))


def _replace_delimiters(text: str) -> str:
    """Replace the CSV delimiters and quotes in `text` with spaces, and strip it."""
    return re.sub(r'[,;"]', " ", text).strip()


def _normalize_matrix_line(line: _Line) -> _Line:
    """Convert `line` to whitespace-separated cells. If it contains a tab or semicolon, commas are decimal marks."""
    has_decimal_commas = re.search("[\t;]", line.text)
    text = line.text.replace(",", ".") if has_decimal_commas else line.text
    return _Line(line.number, _replace_delimiters(text))


def _parse_matrix(identifiers: list[str], lines: list[_Line], source_location: str, source: str) -> KnownMotif:
    """Parse `lines` as one matrix, for the motif whose ID and name are `identifiers`.

    There is either one row per base, optionally labelled, or one row per position, optionally below a header and
    numbered. `source_location` prefixes errors about the whole matrix, and the file name `source` those about a line.
    """
    lines = [_normalize_matrix_line(line) for line in lines]
    header = _MATRIX_HEADER.fullmatch(lines[0].text) if lines else None
    data_lines = lines[1:] if header else lines
    base_labels = []
    rows = []
    for line in data_lines:
        match = _MATRIX_ROW.fullmatch(line.text)
        if not match:
            raise InputError(f"{source}, line {line.number}: is not a matrix row; expected {_SUPPORTED_FORMATS}")
        base_labels.append((match["base"] or "").upper())
        rows.append(_parse_floats(match["values"]))

    if header:
        base_labels = header["bases"].upper().split()
        has_position_column = header["position"] or all(len(row) == 5 for row in rows)
        if has_position_column:
            rows = [row[1:] for row in rows]
    elif any(base_labels) or not _has_positions_in_rows(rows):
        has_valid_labels = not any(base_labels) or len(set(base_labels)) == 4
        row_lengths = set(map(len, rows))
        require(
            len(rows) == 4 and has_valid_labels and len(row_lengths) == 1,
            f"{source_location}: expected four rows of equal length, for A, C, G and T",
        )
        rows = np.transpose(rows).tolist()
    motif = build_known_motif(identifiers, rows, source_location)
    base_order = np.argsort(base_labels) if any(base_labels) else np.arange(4)
    return replace(motif, matrix=motif.matrix[:, base_order], is_rna="U" in base_labels)


def _is_homer_header(header_fields: list[str], matrix_lines: list[_Line]) -> bool:
    """Return whether a `>` line's fields are HOMER's: a consensus as wide as a probability matrix, then a name."""
    if len(header_fields) < 2 or not _IUPAC_STRING.fullmatch(header_fields[0]):
        return False
    return len(header_fields[0]) == len(matrix_lines) and matrix_lines[0].text[0] in "01."


def _parse_titled_matrices(lines: list[_Line], source: str) -> Iterator[KnownMotif]:
    """Yield the motifs in JASPAR, HOMER or HOCOMOCO format, where each matrix follows a line that starts with `>`."""
    for title_line, *matrix_lines in _split_blocks(lines, ">"):
        identifiers = title_line.text[1:].split()
        if _is_homer_header(identifiers, matrix_lines):
            homer_name = identifiers[1]
            factor_name = re.split(r"[(/,]", homer_name)[0]
            identifiers = [homer_name, factor_name]
        yield _parse_matrix(identifiers, matrix_lines, f"{source}, line {title_line.number}", source)


def _parse_cisbp(lines: list[_Line], source: str) -> Iterator[KnownMotif]:
    """Yield the motifs in a CIS-BP bulk download, skipping the factors that have no matrix."""
    for block in _split_blocks(lines, r"TF\t"):
        matches = (_CISBP_FIELD.fullmatch(line.text) for line in block)
        fields = {match["name"].lower(): match["value"].strip() for match in matches if match}
        # A field with an empty value lost its tab when the line was stripped.
        matrix_lines = [line for line in block if not _CISBP_FIELD.match(line.text + "\t")]
        if len(matrix_lines) > 1:
            identifiers = [fields.get("motif", fields["tf"]), fields.get("tf name", "")]
            motif = _parse_matrix(identifiers, matrix_lines, f"{source}, line {block[0].number}", source)
            yield replace(motif, family=fields.get("family", ""))


def _parse_iupac_lines(lines: list[_Line], source: str) -> Iterator[KnownMotif]:
    """Yield one motif for each of `lines`, which contain an optional name followed by an IUPAC string."""
    for line in lines:
        *names, iupac_string = line.text.split()
        motif = parse_iupac_motif(iupac_string, "".join(names)) if len(names) <= 1 else None
        if not motif:
            raise InputError(f"{source}, line {line.number}: contains no motif; expected {_SUPPORTED_FORMATS}")
        yield motif


def _parse_plain_matrix(lines: list[_Line], source: str) -> Iterator[KnownMotif]:
    """Yield the file's only matrix, named after the file `source`. Text above its header is skipped with a warning."""
    header_indices = (
        index for index, line in enumerate(lines) if _MATRIX_HEADER.fullmatch(_replace_delimiters(line.text))
    )
    header_index = next(header_indices, 0)
    if header_index:
        header_line_number = lines[header_index].number
        require(
            not any(_NUMERIC_ROW.fullmatch(line.text) for line in lines[:header_index]),
            f"{source}: has numeric rows above the matrix header on line {header_line_number}; expected one matrix",
        )
        warn(f"{source}: skipped the text above the matrix header on line {header_line_number}")
    motif_id = "_".join(PurePath(source).stem.split())
    yield _parse_matrix([motif_id], lines[header_index:], source, source)


_TEXT_PARSERS = (
    (r"TF Name\t", _parse_cisbp),
    (r"MOTIF\s", _parse_meme),
    (r"P[0O]\s", _parse_transfac),
    (">", _parse_titled_matrices),
    (r'[ACGTU\W]*\d[-+.,;e\d\s\]"]*$', _parse_plain_matrix),
    ("", _parse_iupac_lines),
)
"""Each format's signature, which some line must match, and its parser, in order of precedence."""


def _parse_text_motifs(lines: list[_Line], source: str) -> list[KnownMotif]:
    """Return the motifs from the first of `_TEXT_PARSERS` whose signature matches and that finds any."""
    for signature, parse in _TEXT_PARSERS:
        if any(re.match(signature, line.text, re.IGNORECASE) for line in lines):
            motifs = list(parse(lines, source))
            if motifs:
                return motifs
    return []


def parse_motifs(text: str, source: str) -> list[KnownMotif]:
    """Detect the format of a motif file's `text`, and return its motifs. `source` names the file in messages."""
    all_lines = (_Line(line_number, line.strip()) for line_number, line in enumerate(text.split("\n"), 1))
    lines = [line for line in all_lines if line.text and not line.text.startswith("#")]
    is_xml = lines and re.match(r"(?i)<(\?xml|meme|streme|dreme)", lines[0].text)
    motifs = list(_parse_meme_xml(text.strip(), source)) if is_xml else _parse_text_motifs(lines, source)
    require(motifs, f"{source}: contains no motif; expected {_SUPPORTED_FORMATS}")
    return motifs
