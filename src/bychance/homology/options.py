"""The options of `search` and `align`, declared once for Python and the command line."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bychance.errors import require, validate_seed, validate_thread_count

DEFAULT_PROTEIN_MATRIX = "PFASUM43"
DEFAULT_PROTEIN_GAPS = (15, 1)
DEFAULT_MATCH = 2
DEFAULT_MISMATCH = -3
MAX_ITERATIONS = 20


def validate_alphabet_name(alphabet_name: str | None) -> None:
    require(alphabet_name in (None, "protein", "dna"), f"--alphabet must be protein or dna; got {alphabet_name!r}")


def _validate_count(flag: str, count: int | None) -> None:
    require(count is None or count > 0, f"{flag} must be 1 or more; got {count}")


def _validate_percentage(flag: str, percentage: float) -> None:
    require(0 <= percentage <= 100, f"{flag} must be a percentage from 0 to 100; got {percentage}")
    require(not 0 < percentage < 1, f"{flag} is a percentage: did you mean {100 * percentage:g}?")


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    """The scoring scheme of alignments.

    Parameters
    ----------
    matrix
        Substitution matrix: a name (BLOSUM62, PAM30, PFASUM43, ...) or a file. PFASUM43 for proteins by default.
    match
        Score of identical residues, instead of a matrix. 2 for DNA by default.
    mismatch
        Score of different residues, instead of a matrix. -3 for DNA by default.
    gap_open
        Gap opening cost: a gap of k residues costs open + k × extend. By default 15 for proteins and 5 for DNA, or a
        cost that suits the specified scores.
    gap_extend
        Cost of each residue in a gap. By default 1 for proteins and 2 for DNA, or a cost that suits the specified
        scores.
    alphabet
        Sequence type. By default it is detected from the residues.
    seed
        Seed of the simulation that calibrates the E-values.
    """

    matrix: str | Path | None = None
    match: int | None = None
    mismatch: int | None = None
    gap_open: int | None = None
    gap_extend: int | None = None
    alphabet: Literal["protein", "dna"] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        require(
            self.matrix is None or (self.match is None and self.mismatch is None),
            "specify --matrix or --match and --mismatch, not both",
        )
        require(self.match is None or self.match > 0, f"--match must be positive; got {self.match}")
        require(
            self.mismatch is None or self.mismatch < 0,
            f"--mismatch is a score, so it must be negative; got {self.mismatch}",
        )
        validate_alphabet_name(self.alphabet)
        validate_seed(self.seed)


@dataclass(frozen=True, kw_only=True)
class AlignOptions(ScoringOptions):
    """The comparison of a query with a target.

    Parameters
    ----------
    mode
        `exact` compares every query with every target. `fast` aligns only the targets that share a seed with the query,
        and misses some remote homologues. `deep` adds a protein language model, which finds more of them.
    model
        For --mode deep: the directory that contains the language model. By default it is downloaded from the Hugging
        Face hub.
    score
        The score by which hits are ranked: that of the `best` local alignment, or the `sum` over all alignments. By
        default a protein search uses the sum, unless the scores or gap costs differ from the default ones.
    context
        Let each residue's scores depend on its neighbours. On by default for the sum with the default scores.
    genetic_code
        NCBI's number of the genetic code for translating DNA, when the other input is protein.
    mask
        Mask DNA repeats and purification tags, and score proteins against a learned model of each target's own
        composition and repeats. --no-mask uses a constant background.
    strand
        The strands of a DNA target to search, or of DNA to translate.
    prior
        Prior probability that a target is homologous. By default 1 / (targets + 1), or with the sum, estimated for each
        query.
    threads
        Number of threads. By default, one for each core available to the process.
    """

    mode: Literal["exact", "fast", "deep"] = "exact"
    model: str | Path | None = None
    score: Literal["best", "sum"] | None = None
    context: bool | None = None
    genetic_code: int = 1
    mask: bool = True
    strand: Literal["both", "plus", "minus"] = "both"
    prior: float | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.mode in ("exact", "fast", "deep"), f"--mode must be exact, fast or deep; got {self.mode!r}")
        require(self.mode == "deep" or self.model is None, f"--model is for --mode deep; got --mode {self.mode}")
        require(self.score in (None, "best", "sum"), f"--score must be best or sum; got {self.score!r}")
        require(self.strand in ("both", "plus", "minus"), f"--strand must be both, plus or minus; got {self.strand!r}")
        require(self.prior is None or 0 < self.prior < 1, f"--prior must lie between 0 and 1; got {self.prior}")
        validate_thread_count(self.threads)


@dataclass(frozen=True, kw_only=True)
class SearchOptions(AlignOptions):
    """The selection of the hits to report.

    Parameters
    ----------
    evalue
        Maximum E-value of a reported hit.
    max_hits
        Maximum number of targets to report per query. It only truncates the ranking. No limit by default.
    max_hsps
        Maximum number of alignments to report per target. No limit by default.
    reciprocal
        Report only reciprocal best hits: pairs in which each is the other's best hit, or ties with it.
    min_identity
        Minimum percentage of identical residues in a reported alignment.
    min_coverage
        Minimum percentage of the query that a reported alignment covers.
    db_size
        Number of targets for which E-values and q-values are computed. Specify the total when searching part of a
        database.
    iterations
        Maximum number of search rounds. After each, the significant hits are added to the query's profile.
    inclusion
        Maximum E-value of a hit that is added to the profile.
    profile
        Read a FASTA query as a multiple alignment. On by default if its records have gaps and equal lengths.
    """

    evalue: float = 10.0
    max_hits: int | None = None
    max_hsps: int | None = None
    reciprocal: bool = False
    min_identity: float = 0.0
    min_coverage: float = 0.0
    db_size: int | None = None
    iterations: int = 1
    inclusion: float = 0.002
    profile: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.evalue > 0, f"--evalue must be above 0; got {self.evalue}")
        _validate_count("--max-hits", self.max_hits)
        _validate_count("--max-hsps", self.max_hsps)
        _validate_count("--db-size", self.db_size)
        _validate_percentage("--min-identity", self.min_identity)
        _validate_percentage("--min-coverage", self.min_coverage)
        require(
            1 <= self.iterations <= MAX_ITERATIONS,
            f"--iterations must be from 1 to {MAX_ITERATIONS}; got {self.iterations}",
        )
        require(not self.reciprocal or self.iterations == 1, "specify --reciprocal or --iterations, not both")
        require(0 < self.inclusion <= 1, f"--inclusion must be an E-value above 0, and at most 1; got {self.inclusion}")
