"""Substitution matrices."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scoring_matrices import ScoringMatrix

from bychance.arrays import Float64Array
from bychance.errors import require
from bychance.sequences.alphabet import DNA, PROTEIN, Alphabet

MATRIX_NAMES = frozenset(ScoringMatrix.BUILTIN_MATRICES) - {"3DI"}
_MAX_ABSOLUTE_SCORE = 1000
_NEGATIVE_INFINITY_SCORE = -128
"""Replaces a score of minus infinity. It is the minimum of an 8-bit SIMD lane."""
_MIN_ROUNDABLE_TOP_SCORE = 4.5
"""A non-integer matrix whose highest score is below this would lose too much precision by rounding."""
_UNKNOWN_AMINO_ACID_SCORE = -1
_PROTEIN_ONLY_SYMBOLS = frozenset("EFILPQ")


@dataclass(frozen=True, eq=False)
class SubstitutionMatrix:
    """Integer scores for all pairs of an alphabet's codes, indexed as `scores[query_code, target_code]`."""

    name: str
    alphabet: Alphabet
    scores: NDArray[np.int32] = field(repr=False)

    def __eq__(self, other: object) -> bool:
        """Compare only the scores of the standard symbols, ignoring names and ambiguity codes."""
        if not isinstance(other, SubstitutionMatrix):
            return False
        return np.array_equal(self._standard_scores, other._standard_scores)

    def __hash__(self) -> int:
        return hash(self._standard_scores.tobytes())

    @classmethod
    def from_table(cls, name: str, symbols: str, table: ArrayLike) -> Self:
        """Create a matrix from a square `table` whose rows and columns are in the order of `symbols`.

        The alphabet is inferred from `symbols`. Scores are rounded, and those of missing ambiguity codes are derived
        from the standard symbols.
        """
        alphabet = PROTEIN if set(symbols) & _PROTEIN_ONLY_SYMBOLS else DNA
        # A synonym, such as U, supplies the scores of its symbol unless the table also contains that symbol.
        index_by_symbol = {alphabet.synonyms.get(symbol, symbol): index for index, symbol in enumerate(symbols)}
        index_by_symbol |= {symbol: index for index, symbol in enumerate(symbols)}
        missing_symbols = [symbol for symbol in alphabet.standard_symbols if symbol not in index_by_symbol]
        require(not missing_symbols, f"{name}: no scores for {', '.join(missing_symbols)}; add those rows and columns")

        input_scores = np.nan_to_num(np.asarray(table, float), nan=np.inf, neginf=_NEGATIVE_INFINITY_SCORE)
        _validate_scores(input_scores, name)
        scores = _expand_to_alphabet(input_scores, index_by_symbol, alphabet)
        return cls(name, alphabet, scores.astype(np.int32))

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Load the built-in matrix `name`, which must be in `MATRIX_NAMES`."""
        matrix = ScoringMatrix.from_name(name)
        # PFASUM's rows for ambiguity codes are dropped because they are too negative: X scores about -13.
        size = len(PROTEIN.standard_symbols) if name.startswith("PFASUM") else len(matrix.alphabet)
        return cls.from_table(name, matrix.alphabet[:size], np.array(matrix)[:size, :size])

    @classmethod
    def from_match(cls, match: int, mismatch: int, alphabet: Alphabet = DNA) -> Self:
        """Create a matrix that scores `match` for identical standard symbols and `mismatch` for different ones."""
        table = np.where(np.eye(len(alphabet.standard_symbols)), match, mismatch)
        return cls.from_table(f"{match:+}/{mismatch:+}", alphabet.standard_symbols, table)

    @property
    def _standard_scores(self) -> NDArray[np.int32]:
        """The scores of all pairs of standard symbols, flattened in row-major order."""
        size = len(self.alphabet.standard_symbols)
        return self.scores[:size, :size].ravel()

    def compute_score_distribution(
        self, query_frequencies: Float64Array, target_frequencies: Float64Array
    ) -> tuple[NDArray[np.int32], Float64Array]:
        """Return the score and the probability of each pair of independently drawn standard symbols, as flat arrays."""
        return self._standard_scores, np.outer(query_frequencies, target_frequencies).ravel()

    @property
    def background_score_distribution(self) -> tuple[NDArray[np.int32], Float64Array]:
        """The score and the probability of each pair of standard symbols under the alphabet's background."""
        return self.compute_score_distribution(self.alphabet.background, self.alphabet.background)


def _validate_scores(scores: Float64Array, matrix_name: str) -> None:
    """Raise `InputError` if `scores` are out of range, or are non-integers too small to be rounded."""
    largest_magnitude = np.abs(scores).max()
    require(
        largest_magnitude <= _MAX_ABSOLUTE_SCORE,
        f"{matrix_name}: scores must lie within ±{_MAX_ABSOLUTE_SCORE}; got a magnitude of {largest_magnitude:g}",
    )
    top_score = scores.max()
    require(
        top_score >= _MIN_ROUNDABLE_TOP_SCORE or (scores == scores.round()).all(),
        f"{matrix_name}: the non-integer scores are too small to round (the highest is {top_score:g}, expected at "
        f"least {_MIN_ROUNDABLE_TOP_SCORE}); multiply scores and gap costs by 10",
    )


def _expand_to_alphabet(
    input_scores: Float64Array, index_by_symbol: dict[str, int], alphabet: Alphabet
) -> Float64Array:
    """Return rounded scores for all pairs of codes of `alphabet`.

    `index_by_symbol` maps a symbol to its row and column in `input_scores`. A missing ambiguity code scores as the
    mean of the symbols that it represents, except for the special cases below.
    """
    weights = np.zeros((len(alphabet.symbols), len(input_scores)))
    for code, symbol in enumerate(alphabet.symbols):
        members = symbol if symbol in index_by_symbol else alphabet.ambiguity_codes[symbol]
        member_indices = [index_by_symbol[member] for member in members]
        weights[code, member_indices] = 1 / max(len(members), 1)
    mean_scores = weights @ input_scores @ weights.T
    # Rounding to 6 decimals first keeps floating-point error from breaking ties at x.5.
    scores = np.round(mean_scores.round(6))

    if alphabet is PROTEIN:
        for symbol, score in (("X", _UNKNOWN_AMINO_ACID_SCORE), ("*", scores.min())):
            if symbol not in index_by_symbol:
                code = alphabet.symbols.index(symbol)
                scores[code, :] = scores[:, code] = score
        return scores

    for code, (symbol, members) in enumerate(alphabet.ambiguity_codes.items(), len(alphabet.standard_symbols)):
        if symbol not in index_by_symbol and symbol != "N":
            # A degenerate base's match score is scaled by its information relative to the 2 bits of a standard base.
            base_codes = [alphabet.standard_symbols.index(base) for base in members]
            information_fraction = 1 - np.log2(len(members)) / 2
            match_scores = np.ceil(scores[base_codes, base_codes] * information_fraction)
            scores[code, base_codes] = scores[base_codes, code] = match_scores
    return scores
