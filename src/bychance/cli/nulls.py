"""The options that specify the null distribution for `stats tail` and `stats threshold`."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from bychance.errors import InputError, require
from bychance.homology.options import ScoringOptions
lazy from bychance.api.stats.schemes import alignment_null
lazy from bychance.api.stats.tables import fit_table
lazy from bychance.inference.extremes import BestScores, ExtremeValue


@dataclass(frozen=True, kw_only=True)
class NullOptions:
    """The null distribution: fitted to a table, specified by λ with a location or K, or derived from a scoring scheme.

    Parameters
    ----------
    fit
        Table of null scores to fit an extreme-value (Gumbel) distribution to.
    column
        Column of scores in that table, by name or number.
    censor_below
        Left-censor lower scores in the fit: only their number counts.
    censor_above
        Right-censor higher scores, which may be true hits, in the fit: only their number counts.
    unreported
        Number of scores that were below the lower cutoff and are not in the table.
    lambda_
        λ of a known extreme-value distribution.
    location
        Mode of that distribution.
    k
        K of that distribution. Use it with both lengths, instead of the mode.
    query_length
        Length m of the query.
    target_length
        Length n of a target.
    """

    fit: Path | None = None
    column: str | None = None
    censor_below: float | None = None
    censor_above: float | None = None
    unreported: int = 0
    lambda_: Annotated[float | None, Parameter(name="--lambda")] = None
    location: float | None = None
    k: float | None = None
    query_length: Annotated[int | None, Parameter(alias="-m")] = None
    target_length: Annotated[int | None, Parameter(alias="-n")] = None

    def build_distribution(self, scoring: ScoringOptions) -> BestScores:
        """Return the null distribution that these options and `scoring` specify. They must specify exactly one."""
        is_specified = {
            "--fit": self.fit is not None,
            "--lambda": self.lambda_ is not None,
            "a scoring scheme": scoring != ScoringOptions(seed=scoring.seed),
        }
        specified_sources = [source for source in is_specified if is_specified[source]]
        require(
            len(specified_sources) <= 1,
            f"specify only one of --fit, --lambda and a scoring scheme; got {' and '.join(specified_sources)}",
        )
        if self.fit:
            return fit_table(
                self.fit,
                self.column,
                censor_below=-math.inf if self.censor_below is None else self.censor_below,
                censor_above=math.inf if self.censor_above is None else self.censor_above,
                unreported=self.unreported,
            )
        if self.lambda_ is not None and self.location is not None and self.k is None:
            return ExtremeValue(self.location, self.lambda_)
        if self.query_length is not None and self.target_length is not None and self.location is None:
            if self.lambda_ is not None and self.k is not None:
                return ExtremeValue.of_alignments(self.lambda_, self.k, self.query_length, self.target_length)
            if self.lambda_ is None and self.k is None:
                return alignment_null(self.query_length, self.target_length, **asdict(scoring))
        raise InputError(
            "specify the null distribution: --fit SCORES; or --lambda and --location; or --lambda, --k, -m and -n; "
            "or -m and -n with a scoring scheme"
        )
