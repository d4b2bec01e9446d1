"""Scan for the sites of known motifs, in sequences that need not fit in memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bychance.arrays import Float64Array, Int64Array
from bychance.kernel import kernel
from bychance.motifs.known.scanner import PwmScanner
from bychance.parallel import Workers, prefetch_tasks
from bychance.progress import track_stage
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.dna_block import UNKNOWN_BASE, DnaBlock
from bychance.sequences.motif import KnownMotif, MotifMatrix

_PSEUDOCOUNT = 0.1
_WINDOWS_PER_TASK = 1e9
_EXPECTED_HITS_PER_TASK = 2e5
_MIN_CHUNK_LENGTH = 1 << 10
_MAX_CHUNK_LENGTH = 1 << 22
_MAX_BUFFERED_HITS = 12_000_000
_COUNT_BLOCK_SIZE = 1024
_BASE_SYMBOLS = np.frombuffer(b"ACGT", np.uint8)


class ScanBatch(NamedTuple):
    """A batch of input sequences with their names."""

    names: pl.Series
    bases: DnaBlock
    is_rna: bool


class BaseAndWindowCounter:
    """Counts the bases of a stream of batches, and the windows of up to `max_width` that contain no unknown base."""

    def __init__(self, max_width: int) -> None:
        self.base_counts = np.zeros(UNKNOWN_BASE)
        self.is_rna = False
        self._run_length_counts = np.zeros(max_width + 1, np.int64)
        """A histogram of the lengths of runs of known bases. Longer runs are counted in the last bin."""
        self._overflow_base_count = 0
        """The total length by which runs exceed `max_width`."""

    @classmethod
    def from_batches(cls, batches: Iterable[ScanBatch]) -> Self:
        """Consume `batches` and return a counter of their bases."""
        counter = cls(max_width=1)
        deque(counter.count_and_yield(batches), maxlen=0)
        return counter

    def count_and_yield(self, batches: Iterable[ScanBatch]) -> Iterator[ScanBatch]:
        """Add each of `batches` to the counts and yield it unchanged, releasing it before the next is read."""
        for batch in batches:
            codes = batch.bases.codes
            self._overflow_base_count += _count_bases_and_runs(codes, self.base_counts, self._run_length_counts)
            self.is_rna |= batch.is_rna
            yield batch
            del batch, codes

    def count_windows(self, width: int) -> int:
        """Return the number of windows of `width` bases, on one strand, that contain no unknown base."""
        run_lengths = np.arange(len(self._run_length_counts))
        windows_per_run = (run_lengths - width + 1).clip(0)
        return int((self._run_length_counts * windows_per_run).sum()) + self._overflow_base_count


@kernel
def _count_bases_and_runs(codes: CodeArray, base_counts: Float64Array, run_length_counts: Int64Array) -> int:
    """Add the bases of `codes` to `base_counts`, and its runs of known bases to the histogram `run_length_counts`.

    A run is counted at the unknown base that ends it. Runs that are too long for the histogram go in its last bin;
    return the total length by which they exceed that bin.
    """
    run_length = 0
    overflow_base_count = 0
    for start in range(0, len(codes), _COUNT_BLOCK_SIZE):
        block = codes[start : start + _COUNT_BLOCK_SIZE]
        known_count = 0
        for base in range(UNKNOWN_BASE):
            count = 0
            for i in range(len(block)):
                count += block[i] == base
            base_counts[base] += count
            known_count += count
        if known_count == len(block):
            run_length += known_count
            continue
        for code in block:
            if code == UNKNOWN_BASE:
                run_length_counts[min(run_length, len(run_length_counts) - 1)] += 1
                overflow_base_count += max(run_length - len(run_length_counts) + 1, 0)
            run_length = 0 if code == UNKNOWN_BASE else run_length + 1
    return overflow_base_count


def build_log2_odds_pwm(motif: KnownMotif, background: Float64Array) -> MotifMatrix:
    """Return `motif`'s log-odds against `background` in bits, with FIMO's background-weighted pseudocount."""
    counts = motif.matrix * motif.site_count + _PSEUDOCOUNT * background
    frequencies = counts / (motif.site_count + _PSEUDOCOUNT)
    return np.log2(frequencies / background)


@kernel
def _decode_sites(codes: CodeArray, positions: Int64Array, widths: Int64Array, strands: Int64Array) -> CodeArray:
    """Return the ASCII text of the sites, each followed by a space, and reverse-complemented where `strands` is 1."""
    text = np.full(widths.sum() + len(widths), ord(" "), np.uint8)
    text_offset = 0
    for site in range(len(positions)):
        for i in range(widths[site]):
            code = 3 - codes[positions[site] + widths[site] - 1 - i] if strands[site] else codes[positions[site] + i]
            text[text_offset + i] = _BASE_SYMBOLS[code]
        text_offset += widths[site] + 1
    return text


class _PackedHits(NamedTuple):
    """The hits of one chunk, in compact arrays that do not reference the sequences, so that many can be buffered."""

    sequence_index: NDArray[np.int32]
    start: Int64Array
    """Relative to the start of the sequence."""
    pattern: NDArray[np.int32]
    score_level: NDArray[np.int32]
    site_text: CodeArray
    """The matched sequences in ASCII, each followed by a space."""


def _scan_chunk(scanner: PwmScanner, codes: CodeArray, window_count: int, sequence_offsets: Int64Array) -> _PackedHits:
    """Return the hits among the first `window_count` windows of `codes`, sorted by position and then pattern.

    `sequence_offsets` has the start of each sequence that overlaps the chunk, relative to `codes`; the first can be
    negative.
    """
    hits = scanner.find_hits(codes, window_count)
    order = np.argsort(hits.position * len(scanner.pattern_offsets) + hits.pattern)
    positions, patterns, score_levels = (column[order] for column in hits)
    sequence_indices = np.searchsorted(sequence_offsets, positions, "right") - 1
    motif_indices, strands = np.divmod(patterns, scanner.strand_count)
    return _PackedHits(
        sequence_index=sequence_indices.astype(np.int32),
        start=positions - sequence_offsets[sequence_indices],
        pattern=patterns.astype(np.int32),
        score_level=score_levels.astype(np.int32),
        site_text=_decode_sites(codes, positions, scanner.widths[motif_indices], strands),
    )


@dataclass(frozen=True)
class Scan:
    """A parallel scan of batches of sequences for `motifs`."""

    motifs: Sequence[KnownMotif]
    scanner: PwmScanner
    max_pvalue: float
    read_batches: Callable[[], Iterable[ScanBatch]]
    """Starts a new pass over the input."""
    workers: Workers

    def _iter_hits(self, batches: Iterable[ScanBatch]) -> Iterator[tuple[pl.Series, _PackedHits]]:
        """Scan `batches` in chunks on the workers, and yield each chunk's sequence names and hits in input order."""
        workers = self.workers
        shared_scanner = workers.broadcast_value(self.scanner)
        max_width = self.scanner.widths.max()
        windows_per_task = min(_WINDOWS_PER_TASK * workers.task_scale, _EXPECTED_HITS_PER_TASK / self.max_pvalue)
        positions_per_task = windows_per_task / len(self.scanner.pattern_offsets)
        chunk_length = int(np.clip(positions_per_task, _MIN_CHUNK_LENGTH, _MAX_CHUNK_LENGTH))

        def submit_chunks() -> Iterator[tuple[pl.Series, Future[_PackedHits]]]:
            """Submit a scan of each chunk, and yield its future with the names of the sequences that it overlaps."""
            for names, (codes, offsets), _ in batches:
                with track_stage("Scanning", len(codes)) as progress:
                    for start in range(0, len(codes), chunk_length):
                        end = start + chunk_length
                        start_index, end_index = np.searchsorted(offsets, [start, end], "right")
                        overlapping = slice(start_index - 1, end_index)
                        chunk = codes[start : end + max_width].copy()
                        chunk_offsets = offsets[overlapping] - start
                        future = workers.submit(_scan_chunk, shared_scanner, chunk, chunk_length, chunk_offsets)
                        yield names[overlapping], future
                        progress.completed_count = start
                del codes

        for names, future in prefetch_tasks(submit_chunks(), 2 * (workers.worker_count - 1)):
            yield names, future.result()

    def _compute_qvalues(self, hit_counts: Int64Array, counter: BaseAndWindowCounter) -> Float64Array:
        """Return the Benjamini-Hochberg q-value of each score level, given the `hit_counts` per level.

        Each motif is corrected separately, for all of its windows on the scanned strands.
        """
        scanner = self.scanner
        qvalues = np.empty(len(hit_counts))
        for width, start, end in zip(scanner.widths, scanner.level_offsets, scanner.level_offsets[1:], strict=False):
            motif_hit_counts = hit_counts[start:end]
            expected_counts = scanner.pvalues[start:end] * scanner.strand_count * counter.count_windows(width)
            false_discovery_rates = np.where(motif_hit_counts, expected_counts / motif_hit_counts.cumsum().clip(1), 1)
            qvalues[start:end] = np.minimum.accumulate(false_discovery_rates[::-1])[::-1].clip(None, 1)
        return qvalues

    def iter_tables(self) -> Iterator[pl.DataFrame]:
        """Yield tables of sites with FIMO's columns, in input order.

        Q-values depend on every hit, so the hits are buffered. Beyond `_MAX_BUFFERED_HITS`, the first pass only
        counts them and the input is scanned a second time.
        """
        scanner = self.scanner
        counter = BaseAndWindowCounter(int(scanner.widths.max()))
        hit_counts = np.zeros(len(scanner.pvalues), np.int64)
        buffered_chunks = []
        item_count = 0
        for names, hits in self._iter_hits(counter.count_and_yield(self.read_batches())):
            np.add.at(hit_counts, hits.score_level, 1)
            # Sequence names use memory too.
            item_count += len(hits.score_level) + len(names)
            buffered_chunks.append((names, hits))
            if item_count > _MAX_BUFFERED_HITS:
                buffered_chunks.clear()

        qvalues = self._compute_qvalues(hit_counts, counter)
        motif_ids = pl.Series([motif.id for motif in self.motifs])
        motif_names = pl.Series([motif.name for motif in self.motifs])
        for names, hits in buffered_chunks or self._iter_hits(self.read_batches()):
            motif_indices, strands = np.divmod(hits.pattern, scanner.strand_count)
            site_text = pl.Series([hits.site_text.tobytes().decode()])
            yield pl.DataFrame(
                {
                    "motif_id": motif_ids.gather(motif_indices),
                    "motif_alt_id": motif_names.gather(motif_indices),
                    "sequence_name": names.gather(hits.sequence_index),
                    "start": hits.start + 1,
                    "stop": hits.start + scanner.widths[motif_indices],
                    "strand": pl.Series(["+", "-"]).gather(strands),
                    "score": scanner.max_scores[motif_indices] - scanner.deficits[hits.score_level],
                    "p-value": scanner.pvalues[hits.score_level],
                    "q-value": qvalues[hits.score_level],
                    "matched_sequence": site_text.str.split(" ").explode()[:-1],
                }
            )
