"""NCBI's genetic codes, and codon encoding."""

from itertools import product

import numpy as np
lazy from Bio.Data.CodonTable import unambiguous_dna_by_id

from bychance.errors import require
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.dna_block import UNKNOWN_BASE

UNKNOWN_CODON = 64


def build_codon_table(genetic_code: int) -> str:
    """Return the amino acid of each codon code (AAA = 0 to TTT = 63) in the NCBI table numbered `genetic_code`.

    Stop codons map to `*`, and a final `X` corresponds to `UNKNOWN_CODON`.
    """
    table_numbers = ", ".join(map(str, unambiguous_dna_by_id))
    require(
        genetic_code in unambiguous_dna_by_id,
        f"--genetic-code must be one of NCBI's table numbers ({table_numbers}); got {genetic_code}",
    )
    amino_acid_by_codon = unambiguous_dna_by_id[genetic_code].forward_table
    codons = map("".join, product("ACGT", repeat=3))
    return "".join(amino_acid_by_codon.get(codon, "*") for codon in codons) + "X"


def encode_trinucleotides(first: CodeArray, second: CodeArray, third: CodeArray) -> CodeArray:
    """Combine three arrays of base codes into codes below 64, or `UNKNOWN_CODON` where any base is unknown."""
    codes = first * np.uint8(16) + second * np.uint8(4) + third
    codes[(first | second | third) >= UNKNOWN_BASE] = UNKNOWN_CODON
    return codes


def encode_codons(base_codes: CodeArray) -> CodeArray:
    """Return the code of each complete codon in `base_codes`, in the reading frame that starts at index 0."""
    codon_count = len(base_codes) // 3
    first, second, third = base_codes[: 3 * codon_count].reshape(-1, 3).T
    return encode_trinucleotides(first, second, third)


def translate_codons(codons: CodeArray, codon_table: str) -> bytes:
    """Return the amino acid symbols of the codon codes `codons`, using a table from `build_codon_table`."""
    return codons.tobytes().translate(codon_table.encode().ljust(256, b"X"))
