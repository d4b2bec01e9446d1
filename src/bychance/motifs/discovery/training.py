"""The training set of a motif search."""

from dataclasses import dataclass
from functools import cached_property

from bychance.arrays import Float64Array, Int64Array
from bychance.sequences.background import MarkovBackground
from bychance.sequences.dna_block import DnaBlock


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The sequences that motifs are fitted to, with their background model and the limits of the search."""

    bases: DnaBlock
    rank_bins: Int64Array
    """Each sequence's rank decile; all 0 if the sequences are unranked."""
    background: MarkovBackground
    strand_count: int
    max_width: int
    unmasked_bases: DnaBlock | None = None
    """The same sequences before their duplicated segments were masked."""

    @cached_property
    def gc_classes(self) -> Int64Array:
        """Each sequence's GC-content class in the background model."""
        return self.background.assign_gc_classes(self.bases)

    @cached_property
    def cumulative_log_background(self) -> Float64Array:
        """Prefix sums of the background log probabilities of `bases.codes`. A window's is a difference of two."""
        return self.background.compute_cumulative_log_probabilities(self.bases)
