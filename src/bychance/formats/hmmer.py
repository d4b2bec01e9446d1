"""Reading profile HMMs in HMMER3's text format."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bychance.arrays import Float64Array
from bychance.errors import InputError, require
from bychance.sequences.alphabet import DNA, PROTEIN, Alphabet

_LINES_PER_NODE = 3
_GAP_TRANSITION_INDICES = [1, 4, 2, 6]
"""M→I, I→I, M→D and D→D, in HMMER's order of M→M, M→I, M→D, I→M, I→I, D→M and D→D."""
_TRANSITION_COUNT = 7
_MAX_PROBABILITY_SUM_ERROR = 0.1


@dataclass(frozen=True)
class HmmerProfile:
    """The match states of a profile HMM, with its annotation. An annotation that the file lacks is None."""

    title: str
    alphabet: Alphabet
    emissions: Float64Array
    """The match probabilities (position, standard residue), in the code order of `alphabet`."""
    consensus: bytes
    """The most probable symbol at each position."""
    transitions: Float64Array
    """The probabilities M→I, I→I, M→D and D→D out of each position, of shape (positions, 4)."""
    accession: str | None
    gathering_threshold: float | None
    """Like the two cutoffs, HMMER's bit score for a whole sequence."""
    trusted_cutoff: float | None
    noise_cutoff: float | None


def _parse_probabilities(lines: Iterable[Sequence[str]], column_count: int) -> Float64Array:
    """Convert lines of `column_count` negative natural logarithms to probabilities; `*` is a probability of 0."""
    rows = [[math.inf if field == "*" else float(field) for field in fields] for fields in lines]
    negative_logs = np.array(rows).reshape(len(rows), column_count)
    if not (negative_logs >= 0).all():
        raise ValueError("expected negative logarithms of probabilities")
    return np.exp(-negative_logs)


def _parse_threshold(fields: Sequence[str] | None) -> float | None:
    """Return the per-sequence value of a GA, TC or NC line, which Pfam ends with a semicolon."""
    return float(fields[0].removesuffix(";")) if fields else None


def _build_profile(header: dict[str, list[str]], model_lines: list[list[str]]) -> HmmerProfile:
    """Build a profile from a record's `header` fields by tag, and its `model_lines` split into fields.

    Each node has three lines: match emissions, insert emissions and transitions. A malformed record raises `KeyError`,
    `IndexError` or `ValueError`.
    """
    symbols = "".join(header["HMM"]).upper()
    alphabet = DNA if len(symbols) == len(DNA.standard_symbols) else PROTEIN
    symbol_codes = alphabet.encode(symbols.encode())
    if sorted(symbol_codes) != list(range(len(alphabet.standard_symbols))):
        raise ValueError("expected the 4 bases or the 20 amino acids")
    length = int(header["LENG"][0])
    node_lines = model_lines[-_LINES_PER_NODE * length :]
    match_lines = node_lines[::_LINES_PER_NODE]
    if length < 1 or [int(fields[0]) for fields in match_lines] != list(range(1, length + 1)):
        raise ValueError(f"expected nodes 1 to {length}")

    emissions = _parse_probabilities((fields[1 : 1 + len(symbols)] for fields in match_lines), len(symbols))
    if np.abs(emissions.sum(axis=1) - 1).max() > _MAX_PROBABILITY_SUM_ERROR:
        raise ValueError("expected match probabilities that sum to 1")
    transitions = _parse_probabilities(node_lines[2::_LINES_PER_NODE], _TRANSITION_COUNT)
    return HmmerProfile(
        title=" ".join([header["NAME"][0], *header.get("DESC", [])]),
        alphabet=alphabet,
        emissions=emissions[:, np.argsort(symbol_codes)],
        consensus="".join(symbols[index] for index in emissions.argmax(axis=1)).encode(),
        transitions=transitions[:, _GAP_TRANSITION_INDICES],
        accession=next(iter(header.get("ACC", [])), None),
        gathering_threshold=_parse_threshold(header.get("GA")),
        trusted_cutoff=_parse_threshold(header.get("TC")),
        noise_cutoff=_parse_threshold(header.get("NC")),
    )


def parse_hmmer(lines: Iterable[str], source: str) -> Iterator[HmmerProfile]:
    """Yield each profile in the `lines` of a HMMER3 text file. `source` names the file in error messages."""
    header: dict[str, list[str]] = {}
    model_lines: list[list[str]] = []
    is_in_profile = False
    for line_number, line in enumerate(lines, 1):
        fields = line.removeprefix("\ufeff").split()
        if not fields or fields[0].startswith("#"):
            continue
        tag = fields[0].upper()
        if tag.startswith("HMMER"):
            location = f"{source}, line {line_number}"
            require(not tag.startswith("HMMER2"), f"{location}: is in HMMER2 format; convert it with `hmmconvert`")
            require(not is_in_profile, f"{location}: the previous profile does not end with //; it may be truncated")
            header = {}
            is_in_profile = True
        elif tag == "//":
            try:
                profile = _build_profile(header, model_lines)
            except KeyError, IndexError, ValueError:
                raise InputError(
                    f"{source}, line {line_number}: the profile that ends here is incomplete or not in HMMER3 format"
                ) from None
            yield profile
            header = {}
            model_lines = []
            is_in_profile = False
        elif "HMM" in header:
            model_lines.append(fields)
        else:
            header[tag] = fields[1:]
    require(not is_in_profile and "NAME" not in header, f"{source}: does not end with //; the file may be truncated")
