"""From the scoring options to a calibrated `ScoringModel`."""

import hashlib
import json
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

from bychance.errors import InputError, require
from bychance.formats.matrices import read_matrix
from bychance.formats.output_files import open_atomic_writer
from bychance.homology.model.parameters import load_parameters
from bychance.homology.model.scheme import Scheme
from bychance.homology.options import (
    DEFAULT_MATCH,
    DEFAULT_MISMATCH,
    DEFAULT_PROTEIN_GAPS,
    DEFAULT_PROTEIN_MATRIX,
    ScoringOptions,
    SearchOptions,
)
from bychance.homology.statistics.calibration import Calibration, calibrate_scheme
from bychance.homology.statistics.gapped import GapGain
from bychance.homology.statistics.scoring_model import ScoringModel
from bychance.kernel import get_kernel_cache_directory
from bychance.sequences.alphabet import ALPHABETS, DNA, PROTEIN, Alphabet
from bychance.sequences.matrix import MATRIX_NAMES, SubstitutionMatrix

_MINUS_FLAGS = {"both": (False, True), "plus": (False,), "minus": (True,)}


def load_requested_matrix(options: ScoringOptions) -> SubstitutionMatrix | None:
    """Return the matrix that `--matrix` names, if any. A file of that name takes precedence over a built-in matrix."""
    if options.matrix is None:
        return None
    name = str(options.matrix).upper()
    if name in MATRIX_NAMES and not Path(options.matrix).is_file():
        return SubstitutionMatrix.from_name(name)
    require(
        Path(options.matrix).exists(),
        f"--matrix {options.matrix}: no such file or built-in matrix; try BLOSUM62, PAM30, PFASUM43 or NUC.4.4",
    )
    return read_matrix(options.matrix)


def infer_alphabet(options: ScoringOptions, matrix: SubstitutionMatrix | None) -> Alphabet | None:
    """Return the alphabet that `options` and the requested `matrix` imply without any sequence, if they do."""
    if options.alphabet:
        return ALPHABETS[options.alphabet]
    if matrix:
        return matrix.alphabet
    return DNA if options.match or options.mismatch else None


def resolve_matrix(
    options: ScoringOptions, matrix: SubstitutionMatrix | None, alphabet: Alphabet
) -> SubstitutionMatrix:
    """Return the requested `matrix`, or else the one that `options` imply for `alphabet`."""
    if matrix:
        require(
            matrix.alphabet is alphabet,
            f"--matrix {matrix.name} is for {matrix.alphabet.label} but the sequences are {alphabet.label}; "
            "choose another matrix, or set --alphabet if they are misread",
        )
        return matrix
    if alphabet is PROTEIN and not (options.match or options.mismatch):
        return SubstitutionMatrix.from_name(DEFAULT_PROTEIN_MATRIX)
    return SubstitutionMatrix.from_match(options.match or DEFAULT_MATCH, options.mismatch or DEFAULT_MISMATCH, alphabet)


@cache
def get_default_protein_scheme() -> Scheme:
    return Scheme(SubstitutionMatrix.from_name(DEFAULT_PROTEIN_MATRIX), *DEFAULT_PROTEIN_GAPS)


def resolve_scheme(options: ScoringOptions, matrix: SubstitutionMatrix) -> Scheme:
    """Return `matrix` with the gap costs in `options`, and with suitable ones where those are None."""
    default = get_default_protein_scheme()
    if matrix == default.matrix and options.gap_open is None and options.gap_extend in (None, default.gap_extend):
        return Scheme(matrix, *DEFAULT_PROTEIN_GAPS)
    return Scheme.from_matrix(matrix, options.gap_open, options.gap_extend)


@lru_cache(maxsize=16)
def load_calibration(scheme: Scheme, seed: int, effort: int = 1) -> Calibration:
    """Return `calibrate_scheme`'s result. The fit is cached on disk: it takes a third of a small search's time."""
    shape = load_parameters().gap_shape
    cache_directory = get_kernel_cache_directory(calibrate_scheme.__module__)
    if cache_directory is None:
        return calibrate_scheme(scheme, shape, seed, effort)
    matrix = scheme.matrix
    key = repr(
        (matrix.alphabet.symbols, matrix.scores.tolist(), scheme.gap_open, scheme.gap_extend, shape, seed, effort)
    )
    path = cache_directory / f"fit-{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    gain = None
    with suppress(OSError, ValueError, TypeError):
        gain = GapGain(*map(float, json.loads(path.read_text())))
    calibration = calibrate_scheme(scheme, shape, seed, effort, gain)
    if gain is None:
        with suppress(InputError), open_atomic_writer(path) as handle:
            json.dump(calibration.model.gain, handle)
    return calibration


def resolve_scoring(
    options: SearchOptions, matrix: SubstitutionMatrix | None, alphabet: Alphabet
) -> tuple[ScoringModel, SearchOptions]:
    """Return the scoring model for sequences of `alphabet`, and `options` with `score` and `context` decided."""
    scheme = resolve_scheme(options, resolve_matrix(options, matrix, alphabet))
    is_default_scheme = scheme == get_default_protein_scheme()
    score = options.score or ("sum" if is_default_scheme else "best")
    uses_context = is_default_scheme and score == "sum" if options.context is None else options.context
    protein_flags = {"--score sum": score == "sum", "--context": uses_context, "--iterations": options.iterations > 1}
    for flag, is_used in protein_flags.items():
        require(alphabet is PROTEIN or not is_used, f"{flag} is for proteins, and these sequences are DNA")
    require(
        is_default_scheme or not uses_context,
        f"--context has its own scores, so it cannot be combined with {scheme}; specify one or the other",
    )
    minus_flags = _MINUS_FLAGS[options.strand if alphabet is DNA else "plus"]
    scoring = ScoringModel(
        scheme, load_calibration(scheme, options.seed), score == "sum", uses_context, options.mask, minus_flags
    )
    return scoring, replace(options, score=score, context=uses_context)
