"""The results of a de novo motif search."""

import math
from dataclasses import dataclass
from typing import Literal

from bychance.arrays import Float64Array
from bychance.inference.calibration import CalibrationCheck
from bychance.inference.roc import Roc
from bychance.motifs.discovery.seme import MotifFit, RepeatKind
from bychance.motifs.sites import Sites
from bychance.sequences.motif import MotifMatrix

SIGNIFICANCE_EVALUE = 0.05
STRONG_MOTIF_EVALUE = 1e-6
"""Only motifs below this E-value are refined, and ranked by AUROC.

A weaker motif has too few sites, so refinement would fit the composition of the sequences instead.
"""

Verdict = Literal["finding", "like null data", "repeat", "chance"]
"""In order of rank."""


@dataclass(frozen=True, eq=False)
class Discovery:
    """A fitted motif and the result of its significance test."""

    fit: MotifFit
    matrix: MotifMatrix
    """The fitted matrix, or its refinement if that improved the held-out AUROC."""
    log_pvalue: float
    log_evalue: float
    is_separated_from_decoys: bool = True
    held_out_roc: Roc | None = None
    is_tract: bool = False
    """Whether the motif only describes a region of skewed base composition."""

    @property
    def is_significant(self) -> bool:
        """Whether the E-value is below `SIGNIFICANCE_EVALUE`."""
        return self.log_evalue < math.log(SIGNIFICANCE_EVALUE)

    @property
    def repeat(self) -> RepeatKind:
        """The kind of repeat that the motif describes, if any. A compositional tract counts as a simple repeat."""
        return self.fit.repeat or ("simple" if self.is_tract else None)

    @property
    def verdict(self) -> Verdict:
        """The value of the `verdict` column: `finding` if significant, not a repeat, and separated from decoys."""
        if not self.is_significant:
            return "chance"
        if self.repeat:
            return "repeat"
        return "finding" if self.is_separated_from_decoys else "like null data"


@dataclass(frozen=True, eq=False)
class ReportedMotif:
    """A discovery with its final matrix and site list."""

    discovery: Discovery
    matrix: MotifMatrix
    bias: Float64Array
    """Shape (features, bins), for the orientation of `matrix`."""
    sites: Sites
    threshold: float
    """The minimum score of a listed site in nats; infinite if none is listed."""
    site_fdr: float | None
    """As in `SiteList.fdr`; None if the motif does not qualify for a site list."""
    sequence_fraction: float
    """The estimated fraction of the sequences with a true site."""
    control_fraction: float
    """The weighted fraction of the controls with a window that reaches `threshold`."""


@dataclass(frozen=True)
class Discoveries:
    """The reported motifs in rank order, with the calibration check of their test."""

    motifs: list[ReportedMotif]
    check: CalibrationCheck
    independent_count: int
    """The number of sequences, counting each group of duplicate or overlapping ones once."""
    held_out_count: int
