"""The options of the `motifs` commands, declared once for the Python API and the command line."""

from dataclasses import dataclass
from typing import Literal

from bychance.errors import require, validate_seed, validate_thread_count

MIN_MOTIF_WIDTH = 6
MAX_MOTIF_WIDTH = 60
MAX_MOTIF_COUNT = 50
DEFAULT_SUMMIT_WINDOW = 100
DEFAULT_MAX_GAP = 50
MAX_GAP_LIMIT = 500
MotifFormat = Literal["meme", "jaspar", "homer"]


def resolve_strand_count(strand_option: str | None, is_rna: bool) -> int:
    """Return the number of strands to search: as `--strand` specifies, or by default 2 for DNA and 1 for RNA."""
    if strand_option:
        return 2 if strand_option == "both" else 1
    return 1 if is_rna else 2


def _validate_strand(strand: str | None) -> None:
    require(strand in (None, "both", "given"), f"--strand must be both or given; got {strand!r}")


@dataclass(frozen=True, kw_only=True)
class PeakOptions:
    """Options for reading the input sequences.

    Parameters
    ----------
    strand
        Search both strands, or only the given strand. By default both for DNA, and given for RNA.
    window
        Window size in bases, centred on each summit or midpoint. By default 100 around summits, or else whole
        intervals.
    species
        The species or taxon whose known motifs are used, such as human, yeast or plants.
    seed
        Random seed for the controls, the held-out split and sampling.
    threads
        Number of threads. By default, every core available to the process.
    """

    strand: Literal["both", "given"] | None = None
    window: int | None = None
    species: str | None = None
    seed: int = 0
    threads: int | None = None

    def __post_init__(self) -> None:
        _validate_strand(self.strand)
        require(
            self.window is None or self.window > MIN_MOTIF_WIDTH,
            f"--window must be greater than {MIN_MOTIF_WIDTH}; got {self.window}",
        )
        validate_seed(self.seed)
        validate_thread_count(self.threads)


@dataclass(frozen=True, kw_only=True)
class SpacingOptions(PeakOptions):
    """Options for the spacing analysis of motif pairs.

    Parameters
    ----------
    max_gap
        Maximum number of bases between the two motifs.
    """

    max_gap: int = DEFAULT_MAX_GAP

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.max_gap <= MAX_GAP_LIMIT, f"--max-gap must be from 0 to {MAX_GAP_LIMIT}; got {self.max_gap}")


@dataclass(frozen=True, kw_only=True)
class PromoterOptions(PeakOptions):
    """Options that define the promoter of each gene.

    Parameters
    ----------
    upstream
        With genes, the number of bases upstream of each gene's start.
    downstream
        With genes, the number of bases downstream of each gene's start, including the start.
    """

    upstream: int = 500
    downstream: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            min(self.upstream, self.downstream) >= 0,
            f"--upstream and --downstream must not be negative; got {self.upstream} and {self.downstream}",
        )
        require(
            self.upstream + self.downstream > MIN_MOTIF_WIDTH,
            f"--upstream and --downstream must sum to more than {MIN_MOTIF_WIDTH}; "
            f"got {self.upstream} and {self.downstream}",
        )


@dataclass(frozen=True, kw_only=True)
class FindOptions(PromoterOptions):
    """Options for de novo motif discovery.

    Parameters
    ----------
    count
        Number of motifs to report.
    max_width
        Maximum motif width in columns.
    ranked
        The sequences are sorted by signal strength, strongest first.
    rank_by
        The column that ranks intervals. By default signalValue, or else the score, if it varies.
    known
        The known motifs used for naming: a file, a JASPAR taxon, or `none`. By default those of the species, or else
        all of JASPAR; for RNA, none.
    site_fdr
        The false discovery rate at which sites are listed.
    """

    count: int = 5
    max_width: int = 30
    ranked: bool = False
    rank_by: Literal["signalValue", "score", "pValue", "qValue", "none"] | None = None
    known: str | None = None
    site_fdr: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.count <= MAX_MOTIF_COUNT, f"--count must be from 1 to {MAX_MOTIF_COUNT}; got {self.count}")
        require(
            MIN_MOTIF_WIDTH < self.max_width <= MAX_MOTIF_WIDTH,
            f"--max-width must be from {MIN_MOTIF_WIDTH + 1} to {MAX_MOTIF_WIDTH}; got {self.max_width}",
        )
        require(0 < self.site_fdr < 1, f"--site-fdr must be greater than 0 and less than 1; got {self.site_fdr}")
        require(not (self.ranked and self.rank_by), f"specify either --ranked or --rank-by {self.rank_by}, not both")


@dataclass(frozen=True, kw_only=True)
class ScanOptions:
    """Options for scanning sequences for the sites of known motifs.

    Parameters
    ----------
    pvalue
        Maximum p-value of a reported site.
    background
        Background base frequencies: `input`, `uniform`, or a file of frequencies or of sequences.
    strand
        Search both strands, or only the given strand. By default both for DNA, and given for RNA.
    species
        The species or taxon used to resolve a factor's name to a matrix. By default vertebrates, if they have the
        factor.
    window
        For peaks on a genome, the window size in bases, centred on each summit or midpoint. By default each whole peak.
    threads
        Number of threads. By default, every core available to the process.
    """

    pvalue: float = 1e-4
    background: str = "input"
    strand: Literal["both", "given"] | None = None
    species: str | None = None
    window: int | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        require(0 < self.pvalue <= 1, f"--pvalue must be greater than 0 and at most 1; got {self.pvalue}")
        _validate_strand(self.strand)
        validate_thread_count(self.threads)
