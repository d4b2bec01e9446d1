"""A way of scoring pairs, with the null model that was fitted for it."""

from dataclasses import dataclass, field

from bychance.homology.model.parameters import Parameters, load_parameters
from bychance.homology.model.scheme import Scheme
from bychance.homology.statistics.calibration import Calibration
from bychance.sequences.alphabet import PROTEIN, Alphabet

MIN_FORWARD_LENGTH = 32
"""Shorter sequences have too few alignments to gain from their sum, and their best score's tail is known exactly."""


@dataclass(frozen=True, eq=False)
class ScoringModel:
    scheme: Scheme
    calibration: Calibration
    uses_forward: bool
    """Whether pairs are ranked by the Forward score, as opposed to the best alignment's score."""
    uses_context: bool
    """Whether the context network supplies the scores."""
    uses_masks: bool
    """Whether DNA repeats and purification tags are masked, and proteins are scored against their own background."""
    minus_flags: tuple[bool, ...] = (False,)
    """For each searched strand, whether it is the minus strand."""
    parameters: Parameters = field(default_factory=load_parameters)

    @property
    def alphabet(self) -> Alphabet:
        return self.scheme.matrix.alphabet

    @property
    def lambda_(self) -> float:
        """The ungapped λ: the nats in one unit of raw score."""
        return self.calibration.ungapped.lambda_

    @property
    def uses_background(self) -> bool:
        return self.uses_masks and self.alphabet is PROTEIN
