"""A scoring scheme: a substitution matrix and affine gap costs."""

import math
from dataclasses import dataclass
from typing import Self

from bychance.errors import require
from bychance.inference.karlin import solve_ungapped_lambda
from bychance.sequences.alphabet import DNA
from bychance.sequences.matrix import SubstitutionMatrix

MAX_GAP_OPEN = 10_000
MAX_GAP_EXTEND = 500
# The extension cost in nats and the gap odds of BLOSUM62 11/1, and of +2/-3 5/2.
_PROTEIN_GAP_REFERENCE = (0.32, 0.165)
_DNA_GAP_REFERENCE = (1.27, 0.04)


@dataclass(frozen=True)
class Scheme:
    """A substitution matrix and gap costs. A gap of k residues costs `gap_open + k * gap_extend`."""

    matrix: SubstitutionMatrix
    gap_open: int
    gap_extend: int

    def __post_init__(self) -> None:
        require(
            0 <= self.gap_open <= MAX_GAP_OPEN,
            f"--gap-open must be a cost from 0 to {MAX_GAP_OPEN}; got {self.gap_open}",
        )
        require(
            self.gap_extend != 0,
            "with --gap-extend 0 long gaps are free, so random scores grow with length and there is no "
            "local regime; use 1 or more",
        )
        require(
            0 < self.gap_extend <= MAX_GAP_EXTEND,
            f"--gap-extend must be a cost from 1 to {MAX_GAP_EXTEND}; got {self.gap_extend}",
        )

    def __str__(self) -> str:
        return f"{self.matrix.name} with gaps {self.gap_open}/{self.gap_extend}"

    @classmethod
    def from_matrix(cls, matrix: SubstitutionMatrix, gap_open: int | None, gap_extend: int | None) -> Self:
        """Choose the costs that are None so that gaps are as likely as with BLOSUM62 11/1, or +2/-3 5/2 for DNA."""
        lambda_ = solve_ungapped_lambda(*matrix.background_score_distribution)
        extension_nats, gap_odds = _DNA_GAP_REFERENCE if matrix.alphabet is DNA else _PROTEIN_GAP_REFERENCE
        if gap_extend is None:
            gap_extend = min(max(1, round(extension_nats / lambda_)), MAX_GAP_EXTEND)
        if gap_open is None:
            odds_without_opening_cost = cls(matrix, 0, gap_extend).compute_gap_odds(lambda_)
            opening_nats = math.log(max(odds_without_opening_cost / gap_odds, 1))
            gap_open = min(math.ceil(opening_nats / lambda_), MAX_GAP_OPEN)
        return cls(matrix, gap_open, gap_extend)

    def compute_gap_odds(self, lambda_: float) -> float:
        """Return the sum of exp(-λ·cost) over the gaps of both kinds and all lengths that can open at one position."""
        first_residue_odds = math.exp(-lambda_ * (self.gap_open + self.gap_extend))
        return 2 * first_residue_odds / -math.expm1(-lambda_ * self.gap_extend)
