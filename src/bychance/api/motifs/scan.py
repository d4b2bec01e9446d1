"""`scan_motifs`, `scan_in_parts` and `count_sites`."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TextIO, Unpack

import numpy as np
import polars as pl
lazy from scipy.sparse import csr_array

from bychance.api.common.sequence_inputs import SequenceInput, create_no_residues_error, open_records
from bychance.api.common.signatures import accepts_options
from bychance.api.common.workers import ExecutorSpec, open_workers
from bychance.api.motifs.known import Motifs, load_motifs
from bychance.api.motifs.peaks import Peaks, is_rna_batch, load_whole_peaks
from bychance.api.motifs.unique_names import NameDeduplicator
from bychance.arrays import Float64Array
from bychance.errors import format_count, format_truncated_list, require, warn
from bychance.formats.input_files import is_file, is_readable_path, open_text
from bychance.formats.sequences import batch_records
from bychance.formats.table_writers import write_table
from bychance.motifs.keywords import ScanKeywords
from bychance.motifs.known.scan import BaseAndWindowCounter, Scan, ScanBatch, build_log2_odds_pwm
from bychance.motifs.known.scanner import PwmScanner
from bychance.motifs.options import ScanOptions, resolve_strand_count
from bychance.sequences.alphabet import DNA
from bychance.sequences.dna_block import UNKNOWN_BASE, compute_base_frequencies, to_dna_block
from bychance.sequences.motif import MotifMatrix

# `dataclass` evaluates field annotations, which would import SciPy; a type alias is evaluated only on demand.
type CsrArray = csr_array

_BASES_PER_BATCH = 1 << 23
_MAX_CACHED_BASES = 1 << 28
_ROW_BATCH_SIZE = 10_000
_BACKGROUND_PREFIX_LENGTH = 1 << 16
_BASE_FREQUENCY_PATTERN = re.compile(r"\b([ACGTU])[\s=:,;]+(\d*\.?\d+(?:E[-+]?\d+)?)")
_SUGGESTED_PVALUE_MARGIN = 1.06
"""Keeps a suggested threshold above the true p-value after it is rounded to two significant digits."""


def _create_batch_reader(sequences: SequenceInput) -> Callable[[], Iterable[ScanBatch]]:
    """Return a function that iterates over `sequences` in batches, and can be called once per pass.

    A file of more than `_MAX_CACHED_BASES` is read again for each pass. Other input is cached by the first full pass.
    """
    cached_batches: list[ScanBatch] = []

    def read_batches() -> Iterator[ScanBatch]:
        """Yield the cached batches, or else parse the input. Raise `InputError` if it contains no known base."""
        if cached_batches:
            yield from cached_batches
            return
        batches = []
        base_count = 0
        has_known_bases = False
        deduplicator = NameDeduplicator()
        records, source = open_records(sequences, "sequence")
        for record_batch in batch_records(records, source, _BASES_PER_BATCH):
            names = pl.Series(list(map(deduplicator, record_batch.titles)))
            packed_sequences = record_batch.pack(DNA, "motifs occur in DNA or RNA")
            is_rna = is_rna_batch(record_batch)
            # A batch can be a whole chromosome, so each copy is released as early as possible.
            del record_batch
            batches.append(ScanBatch(names, to_dna_block(packed_sequences), is_rna))
            del packed_sequences
            base_count += len(batches[-1].bases.codes)
            has_known_bases = has_known_bases or bool(batches[-1].bases.codes.min() < UNKNOWN_BASE)
            yield batches[-1]
            if base_count > _MAX_CACHED_BASES and is_file(sequences):
                batches.clear()
        if not has_known_bases:
            raise create_no_residues_error(source)
        deduplicator.warn_about_duplicates(source)
        cached_batches.extend(batches)

    return read_batches


def _read_background_counts(path: str) -> Float64Array:
    """Return unnormalized frequencies of A, C, G and T from `path`: a FASTA file, or lines such as `A 0.3`."""
    require(is_readable_path(path), f"--background must be input, uniform or a readable file; got {path}")
    with open_text(path) as handle:
        # A pipe cannot be reopened, so it is read in full.
        text = handle.read(_BACKGROUND_PREFIX_LENGTH if is_file(path) else -1)
    is_fasta = re.search(r"(?m)^\s*>", text)
    if is_fasta:
        read_batches = _create_batch_reader(path if is_file(path) else text)
        return BaseAndWindowCounter.from_batches(read_batches()).base_counts + 1

    uncommented_text = re.sub("#.*", "", text).upper()
    frequencies: dict[str, float] = {}
    for base, value in _BASE_FREQUENCY_PATTERN.findall(uncommented_text):
        frequencies.setdefault(base.replace("U", "T"), float(value))
    invalid_bases = [base for base in "ACGT" if not 0 < frequencies.get(base, 0) < np.inf]
    require(
        not invalid_bases,
        f"{path}: expected a frequency above 0 for each of A, C, G and T; got none for {', '.join(invalid_bases)}",
    )
    return np.array([frequencies[base] for base in "ACGT"])


def _compute_perfect_match_pvalue(pwm: MotifMatrix, background: Float64Array) -> float:
    """Return the probability under `background` that a window has the maximum score of `pwm`."""
    is_best_base = pwm > pwm.max(axis=1, keepdims=True) - 1e-9
    return (is_best_base @ background).prod()


@dataclass(frozen=True, eq=False)
class SiteCounts:
    """The number of sites of each motif in each peak or sequence."""

    matrix: CsrArray
    """A sparse `scipy.sparse.csr_array`, with one row for each of `rows` and one column for each of `motifs`."""
    rows: pl.DataFrame
    """The peaks or sequences, in the order of the matrix rows."""
    motifs: list[str]
    """The motif ids, in the order of the matrix columns."""

    @property
    def table(self) -> pl.DataFrame:
        """The counts as a dense table, with one column per motif."""
        return pl.concat(self._iter_dense_tables())

    def _iter_dense_tables(self) -> Iterator[pl.DataFrame]:
        """Yield `rows` with one count column per motif, in batches of `_ROW_BATCH_SIZE` rows to limit memory use."""
        for start in range(0, len(self.rows), _ROW_BATCH_SIZE):
            dense_counts = self.matrix[start : start + _ROW_BATCH_SIZE].toarray()
            count_columns = pl.DataFrame(dense_counts, self.motifs, orient="row")
            yield self.rows.slice(start, _ROW_BATCH_SIZE).hstack(count_columns)

    def write(self, handle: TextIO) -> None:
        """Write the table to the open file `handle`, as `--counts` does."""
        for batch_index, table in enumerate(self._iter_dense_tables()):
            write_table(table, handle, include_header=batch_index == 0)


class _GenomicSiteMapper:
    """Maps sites in peaks to the genome. A site in several overlapping peaks is reported only for the leftmost."""

    def __init__(self, peaks: Peaks, strand_count: int) -> None:
        locations = peaks.locations.with_row_index().with_columns(right=pl.col("left") + peaks.bases.lengths)
        partition_keys = [pl.col("chrom")]
        if strand_count == 1:
            # In a single-stranded scan, peaks on opposite strands have no sites in common.
            partition_keys.append(pl.col("strand") == "-")
        covered_end = pl.col("right").cum_max().shift(fill_value=0).over(partition_keys, order_by=["left", "index"])
        self._peaks = peaks
        self._covered_ends = locations.select(covered_end).to_series().to_numpy()
        """For each peak, the rightmost end of the peaks that precede it along the chromosome."""

    def map_sites(self, sites: pl.DataFrame) -> pl.DataFrame:
        """Convert `sites` from peak to 1-based genomic coordinates, and drop those that an earlier peak contains.

        On input, the `sequence_name` column has peak indices; on output, chromosome names.
        """
        peak_indices = sites["sequence_name"].to_numpy()
        starts = sites["start"].to_numpy() - 1
        widths = sites["stop"].to_numpy() - starts
        is_minus = (sites["strand"] == "-").to_numpy()
        chromosomes, genomic_starts, is_genomic_minus = self._peaks.to_genomic_coordinates(
            peak_indices, starts, widths, is_minus
        )
        genomic_sites = sites.with_columns(
            sequence_name=chromosomes,
            start=genomic_starts + 1,
            stop=genomic_starts + widths,
            strand=pl.Series(["+", "-"]).gather(is_genomic_minus.astype(int)),
        )
        return genomic_sites.filter(pl.col("stop") > self._covered_ends[peak_indices])


class SiteScan:
    """A scan of sequences, or of peaks on a genome, that can also count the sites in each."""

    def __init__(
        self, motifs: Motifs, sequences: SequenceInput, genome: SequenceInput | None, settings: ScanOptions
    ) -> None:
        """Load `motifs`, and the peaks in `sequences` if there is a `genome`. Other sequences are read on demand."""
        self._motifs = load_motifs(motifs, settings.species)
        self._options = settings
        require(genome is not None or settings.window is None, "--window applies only to peaks, and requires --genome")
        self._peaks = None if genome is None else load_whole_peaks(sequences, genome, settings.window)
        self._is_file = is_file(sequences)
        self._read_batches = _create_batch_reader(sequences)
        if self._peaks:
            peak_indices = pl.Series(np.arange(self._peaks.bases.sequence_count))
            self._read_batches = partial(iter, [ScanBatch(peak_indices, self._peaks.bases, is_rna=False)])
        self._count_tables: list[pl.DataFrame] = []

    def _create_scanner(self) -> PwmScanner:
        """Determine the background frequencies and the strands to scan, and build the motifs' scanner."""
        background_option = str(self._options.background)
        if background_option in ("input", "uniform"):
            base_counts = np.ones(4)
        else:
            base_counts = _read_background_counts(background_option)
        batches = self._read_batches()
        if background_option != "input" and self._is_file:
            # The first batch suffices to detect RNA. Input that cannot be reopened is read in full, to cache it.
            batches = islice(batches, 1)
        counter = BaseAndWindowCounter.from_batches(batches)
        if background_option == "input":
            base_counts += counter.base_counts

        is_rna = counter.is_rna or all(motif.is_rna for motif in self._motifs)
        strand_count = resolve_strand_count(self._options.strand, is_rna)
        background = compute_base_frequencies(base_counts, strand_count)
        pwms = [build_log2_odds_pwm(motif, background) for motif in self._motifs]
        scanner = PwmScanner.from_pwms(pwms, background, self._options.pvalue, strand_count)
        self._warn_about_short_motifs(scanner, pwms, background)
        return scanner

    def _warn_about_short_motifs(self, scanner: PwmScanner, pwms: list[MotifMatrix], background: Float64Array) -> None:
        """Warn about motifs whose perfect match cannot reach the p-value threshold, and suggest one that it can."""
        short_indices = np.flatnonzero(np.diff(scanner.level_offsets) == 0).tolist()
        if not short_indices:
            return
        required_pvalue = max(_compute_perfect_match_pvalue(pwms[index], background) for index in short_indices)
        suggested_pvalue = min(_SUGGESTED_PVALUE_MARGIN * required_pvalue, 1)
        motif_ids = format_truncated_list(self._motifs[index].id for index in short_indices)
        warn(
            f"{format_count(len(short_indices), 'motif is', 'motifs are')} too short for any site to reach "
            f"--pvalue {self._options.pvalue:g} ({motif_ids}); --pvalue {suggested_pvalue:.2g} lists perfect matches"
        )

    def iter_tables(self, executor: ExecutorSpec = None, collect_counts: bool = False) -> Iterator[pl.DataFrame]:
        """Scan on `executor`, and yield tables of sites with FIMO's columns; for peaks, in genomic coordinates.

        With `collect_counts`, also record the counts that `build_site_counts` needs.
        """
        scanner = self._create_scanner()
        site_mapper = _GenomicSiteMapper(self._peaks, scanner.strand_count) if self._peaks else None
        with open_workers(executor, self._options.threads) as workers:
            scan = Scan(self._motifs, scanner, self._options.pvalue, self._read_batches, workers)
            for sites in scan.iter_tables():
                if collect_counts:
                    self._count_tables.append(sites.group_by("sequence_name", "motif_id").len())
                yield site_mapper.map_sites(sites) if site_mapper else sites

    def build_site_counts(self) -> SiteCounts:
        """Return the sparse matrix of site counts. `iter_tables(collect_counts=True)` must be exhausted first."""
        sequence_names = pl.concat(batch.names for batch in self._read_batches())
        motif_ids = list(dict.fromkeys(motif.id for motif in self._motifs))
        counts = pl.concat(self._count_tables)
        row_indices, column_indices = (
            counts[column].replace_strict(keys, np.arange(len(keys)), return_dtype=pl.Int32).to_numpy()
            for column, keys in (("sequence_name", sequence_names), ("motif_id", pl.Series(motif_ids)))
        )
        values = counts["len"].cast(pl.Int32).to_numpy()
        matrix = csr_array((values, (row_indices, column_indices)), shape=(len(sequence_names), len(motif_ids)))
        if self._peaks:
            rows = self._peaks.locations["chrom", "start", "end", "name"]
        else:
            rows = sequence_names.to_frame("sequence_name")
        column_names = [f"{motif_id}_motif" if motif_id in rows.columns else motif_id for motif_id in motif_ids]
        return SiteCounts(matrix, rows, column_names)


@accepts_options(ScanOptions)
def scan_in_parts(
    motifs: Motifs,
    sequences: SequenceInput,
    genome: SequenceInput | None = None,
    *,
    executor: ExecutorSpec = None,
    **options: Unpack[ScanKeywords],
) -> Iterator[pl.DataFrame]:
    """Yield the result of `scan_motifs` as a series of tables, for results that would not fit in memory."""
    yield from SiteScan(motifs, sequences, genome, ScanOptions(**options)).iter_tables(executor)


@accepts_options(ScanOptions)
def scan_motifs(
    motifs: Motifs,
    sequences: SequenceInput,
    genome: SequenceInput | None = None,
    *,
    executor: ExecutorSpec = None,
    **options: Unpack[ScanKeywords],
) -> pl.DataFrame:
    """Return every site of `motifs` in `sequences`, as a table with FIMO's columns.

    With a `genome`, `sequences` are peaks and the sites have genomic coordinates. Q-values are computed separately for
    each motif, over all of its windows. `executor` is as for `search`.

    >>> scan_motifs("MA0099.3", {"s": "GGGATGAGTCATGGG"}, background="uniform")["start", "stop", "strand"].rows()
    [(3, 12, '-'), (4, 13, '+')]
    """
    return pl.concat(scan_in_parts(motifs, sequences, genome, executor=executor, **options))


@accepts_options(ScanOptions)
def count_sites(
    motifs: Motifs,
    sequences: SequenceInput,
    genome: SequenceInput | None = None,
    *,
    executor: ExecutorSpec = None,
    **options: Unpack[ScanKeywords],
) -> SiteCounts:
    """Count the sites that `scan_motifs` finds, per peak or sequence and per motif.

    >>> count_sites("TGACGCAA", {"a": "CCTGACGCAACC", "b": "CCCCGGAATTAT"}).matrix.toarray().tolist()
    [[1], [0]]
    """
    scan = SiteScan(motifs, sequences, genome, ScanOptions(**options))
    deque(scan.iter_tables(executor, collect_counts=True), maxlen=0)
    return scan.build_site_counts()
