"""The protein and DNA alphabets, and the integer codes of their symbols."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

CodeArray = NDArray[np.uint8]
INVALID_CODE = 255
"""The code of a byte that is not a symbol of the alphabet."""
_ENCODING_BLOCK_SIZE = 1 << 16


@dataclass(frozen=True, eq=False)
class Alphabet:
    """A set of residue symbols. The standard symbols have the lowest codes, and the ambiguity codes follow."""

    label: str
    residue_noun: str
    """The name of one residue in error messages, with its indefinite article."""
    standard_symbols: str
    background: NDArray[np.float64] = field(repr=False)
    """The background frequency of each standard symbol."""
    ambiguity_codes: dict[str, str] = field(repr=False)
    """Maps each non-standard symbol to the standard symbols that it represents."""
    synonyms: dict[str, str] = field(repr=False)
    """Maps each alternative spelling to the symbol whose code it shares."""

    def __reduce__(self) -> str:
        """Pickle as a reference to the module-level singleton, since alphabets are compared by identity."""
        return self.label.upper()

    @cached_property
    def symbols(self) -> str:
        """All symbols, in code order."""
        return self.standard_symbols + "".join(self.ambiguity_codes)

    @cached_property
    def _encoding_table(self) -> bytes:
        """The `bytes.translate` table from ASCII characters to codes."""
        table = bytearray([INVALID_CODE]) * 256
        for spelling in [*self.symbols, *self.synonyms]:
            symbol = self.synonyms.get(spelling, spelling)
            table[ord(spelling)] = self.symbols.index(symbol)
        return bytes(table)

    @cached_property
    def identity_table(self) -> NDArray[np.bool_]:
        """Whether two residues count as identical, indexed by query code and target code.

        An ambiguous base matches the bases that it represents, except for N in the target, which is an assembly gap.
        """
        if self is PROTEIN:
            return np.eye(len(self.symbols), dtype=np.bool_)

        def is_match(query_bases: set[str], target_bases: set[str]) -> bool:
            is_assembly_gap = len(target_bases) == len(self.standard_symbols)
            return query_bases >= target_bases or (query_bases < target_bases and not is_assembly_gap)

        base_sets = [set(self.ambiguity_codes.get(symbol, symbol)) for symbol in self.symbols]
        return np.array([[is_match(query, target) for target in base_sets] for query in base_sets])

    def encode(self, sequence: bytes) -> CodeArray:
        """Return the codes of the upper-case ASCII `sequence`, with `INVALID_CODE` for bytes outside the alphabet."""
        codes = np.empty(len(sequence), np.uint8)
        # Encoding in blocks avoids another full-length copy of a chromosome.
        for start in range(0, len(sequence), _ENCODING_BLOCK_SIZE):
            end = start + _ENCODING_BLOCK_SIZE
            codes[start:end] = np.frombuffer(sequence[start:end].translate(self._encoding_table), np.uint8)
        return codes

    def decode(self, codes: CodeArray) -> str:
        """Return the symbols of `codes`, with `?` for codes outside the alphabet."""
        decoding_table = self.symbols.encode().ljust(256, b"?")
        return codes.tobytes().translate(decoding_table).decode()


# Background frequencies from Robinson and Robinson 1991.
_AMINO_ACIDS_PER_100_000 = {
    "A": 7805, "R": 5129, "N": 4487, "D": 5364, "C": 1925, "Q": 4264, "E": 6295, "G": 7377, "H": 2199,
    "I": 5142, "L": 9019, "K": 5744, "M": 2243, "F": 3856, "P": 5203, "S": 7120, "T": 5841, "W": 1330,
    "Y": 3216, "V": 6441,
}  # fmt: skip
_AMINO_ACID_SYMBOLS = "".join(_AMINO_ACIDS_PER_100_000)

PROTEIN = Alphabet(
    label="protein",
    residue_noun="an amino acid",
    standard_symbols=_AMINO_ACID_SYMBOLS,
    background=np.array(list(_AMINO_ACIDS_PER_100_000.values())) / 100_000,
    ambiguity_codes={"B": "DN", "Z": "EQ", "J": "IL", "U": "C", "O": "K", "X": _AMINO_ACID_SYMBOLS, "*": ""},
    synonyms={},
)

DNA = Alphabet(
    label="DNA",
    residue_noun="a nucleotide",
    standard_symbols="ACGT",
    background=np.full(4, 0.25),
    ambiguity_codes={
        "R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC",
        "B": "CGT", "D": "AGT", "H": "ACT", "V": "ACG", "N": "ACGT",
    },
    synonyms={"U": "T", "X": "N", "I": "N"},
)  # fmt: skip

ALPHABETS = {alphabet.label.lower(): alphabet for alphabet in (PROTEIN, DNA)}
COMPLEMENT_CODES = DNA.encode(b"TGCAYRSWMKVHDBN")
"""The code of the complementary base, indexed by DNA code."""


def reverse_complement(codes: CodeArray) -> CodeArray:
    """Return the reverse complement of the DNA `codes`, which may include ambiguity codes."""
    return COMPLEMENT_CODES[codes[::-1]]
