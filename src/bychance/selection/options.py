"""The options of `dnds`, declared once for Python and the command line."""

from dataclasses import dataclass
from typing import Literal, get_args

from bychance.errors import require, validate_seed, validate_thread_count
from bychance.inference.options import DensityOptions

Model = Literal["192", "7", "ssb192", "ssb7"]
MAX_DRAWS = 1_000_000
_MIN_RESAMPLES = 100
DRIVER_QVALUE_THRESHOLD = 0.1
"""A gene with a smaller q-value is classified as a driver."""


def _validate_confidence_level(level: float) -> None:
    require(0 < level < 1, f"--level must be between 0 and 1, such as 0.95; got {level}")


@dataclass(frozen=True, kw_only=True)
class CallOptions:
    """Options for reading mutation calls.

    Parameters
    ----------
    all_calls
        Include calls whose FILTER is not PASS.
    tumour_sample
        The tumour's sample column in a VCF. By default the only one, or those that the header marks as tumours.
    """

    all_calls: bool = False
    tumour_sample: str | None = None


@dataclass(frozen=True, kw_only=True)
class CountOptions(CallOptions):
    """Options for filtering and counting mutations.

    Parameters
    ----------
    model
        Substitution classes for the pooled ON and OFF estimates: 192, by trinucleotide context, or SOPRANO's 7.
    keep_drivers
        Include the transcripts on the reference's driver list.
    count_recurrent
        Count every occurrence of an identical substitution.
    max_mutations
        Exclude samples with more substitutions than this. By default no sample is excluded.
    force
        Continue with inputs that fail validation: regions selected around the mutations, introns that were not
        sequenced, and patients whose synonymous calls were removed.
    level
        Confidence level of the intervals in the table.
    seed
        Seed of the random number generator.
    threads
        Number of threads. By default, every core available to the process.
    """

    model: Model = "192"
    keep_drivers: bool = False
    count_recurrent: bool = False
    max_mutations: int | None = None
    force: bool = False
    level: float = 0.95
    seed: int = 0
    threads: int | None = None

    def __post_init__(self) -> None:
        require(str(self.model).lower() in get_args(Model), f"--model must be 192 or 7; got {self.model!r}")
        require(
            self.max_mutations is None or self.max_mutations > 0,
            f"--max-mutations must be at least 1; got {self.max_mutations}",
        )
        _validate_confidence_level(self.level)
        validate_seed(self.seed)
        validate_thread_count(self.threads)

    @property
    def class_count(self) -> int:
        """The number of substitution classes in `model`: 192 or 7."""
        return int(str(self.model).lower().removeprefix("ssb"))


@dataclass(frozen=True, kw_only=True)
class BinderOptions:
    """Options for classifying predicted peptides as HLA binders.

    Parameters
    ----------
    max_rank
        Maximum percentile rank of a binder in NetMHCpan or MHCflurry output.
    """

    max_rank: float = 0.5


@dataclass(frozen=True, kw_only=True)
class DndsOptions(DensityOptions, BinderOptions, CountOptions):
    """Options for testing one set of mutations against one set of regions.

    Parameters
    ----------
    samples
        Number of draws from the randomised null distribution; 0 disables it.
    whole_genome
        Treat every intron as sequenced, and add the result row that counts intronic mutations.
    """

    samples: int = 10_000
    whole_genome: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.samples <= MAX_DRAWS, f"--samples must be from 0 to {MAX_DRAWS:,}; got {self.samples}")


@dataclass(frozen=True, kw_only=True)
class CohortOptions(BinderOptions, CountOptions):
    """Options for testing a cohort, each patient against their own regions.

    Parameters
    ----------
    resamples
        Number of bootstrap samples, and of permutations for each test.
    within
        Compare classes of mutations within each patient: a column of the sample sheet or of the mutations, a VCF
        field, VAF, or sample.
    threshold
        Split a numeric --within column, such as VAF or CCF, into two classes at this value.
    """

    resamples: int = 1000
    within: str | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.threshold is None or self.within, "--threshold requires --within")
        require(
            _MIN_RESAMPLES <= self.resamples <= MAX_DRAWS,
            f"--resamples must be from {_MIN_RESAMPLES} to {MAX_DRAWS:,}; got {self.resamples}",
        )


@dataclass(frozen=True, kw_only=True)
class GenesOptions(CallOptions):
    """Options for testing each gene for selection.

    Parameters
    ----------
    max_coding
        Exclude patients with more coding mutations than this.
    max_per_gene
        Maximum number of mutations counted per patient and gene. By default 3, or five times the number expected
        from the gene's length and the patient's mutation count if that is greater.
    force
        Keep patients whose synonymous calls appear to have been removed.
    level
        Confidence level of the intervals in the tables.
    seed
        Seed of the random number generator.
    threads
        Number of threads. By default, every core available to the process.
    """

    max_coding: int = 3000
    max_per_gene: int | None = None
    force: bool = False
    level: float = 0.95
    seed: int = 0
    threads: int | None = None

    def __post_init__(self) -> None:
        require(self.max_coding > 0, f"--max-coding must be at least 1; got {self.max_coding}")
        require(
            self.max_per_gene is None or self.max_per_gene > 0,
            f"--max-per-gene must be at least 1; got {self.max_per_gene}",
        )
        _validate_confidence_level(self.level)
        validate_seed(self.seed)
        validate_thread_count(self.threads)
