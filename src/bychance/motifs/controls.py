"""What the sequences are compared with: their shuffles, or real DNA matched for GC content and length."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from bychance.arrays import Float64Array, Int64Array
from bychance.kernel import kernel
from bychance.sequences.background import MarkovBackground
from bychance.sequences.dna_block import UNKNOWN_BASE, DnaBlock, concatenate_dna_blocks, extract_segments
from bychance.sequences.shuffle import shuffle_dinucleotides

GC_BINS = 40
CALIPER = 0.02
"""The most that a control's GC content may differ from its sequence's."""
_CANDIDATES = 32
_REAL_DNA_ORDER = 4
_MOST_BACKGROUND_BASES, _MOST_BACKGROUND_COPIES = 4_000_000, 200

ControlKind = Literal["shuffles", "genome", "given", "promoters"]


def gc_bins(bases: DnaBlock) -> Int64Array:
    return (bases.compute_gc_fractions() * GC_BINS).astype(np.int64)


def extract_central_segments(bases: DnaBlock, numbers: Int64Array, lengths: Int64Array) -> DnaBlock:
    return extract_segments(bases.codes, bases.offsets[numbers] + (bases.lengths[numbers] - lengths) // 2, lengths)


class MatchedSets(NamedTuple):
    """Sequences, each with any number of controls of its length and GC content."""

    cases: DnaBlock
    """All the sequences. One that is longer than its controls is cut to its middle."""
    controls: DnaBlock
    owners: Int64Array
    """The sequence that each control is for."""


class NullSets(NamedTuple):
    """For a permutation test of a whole search."""

    cases: DnaBlock
    background: MarkovBackground
    draw_null_set: Callable[[np.random.Generator], DnaBlock]
    """A set that is as likely as `cases`, if they hold no motif."""


class Controls(ABC):
    kind: ControlKind

    @abstractmethod
    def match_sequences(self, bases: DnaBlock, copies: int, random: np.random.Generator) -> MatchedSets:
        """Up to `copies` controls for each sequence, none used twice."""

    @abstractmethod
    def fit_background(self, bases: DnaBlock, both_strands: bool) -> MarkovBackground:
        """The model that motifs in these sequences must stand out from."""

    @abstractmethod
    def null_sets(self, bases: DnaBlock, both_strands: bool) -> NullSets: ...

    def halves(self, random: np.random.Generator) -> tuple["Controls", "Controls"]:
        """Controls to learn from, and others to test with."""
        return self, self


class Shuffles(Controls):
    kind = "shuffles"

    def match_sequences(self, bases: DnaBlock, copies: int, random: np.random.Generator) -> MatchedSets:
        owners = np.tile(np.arange(bases.sequence_count), copies)
        return MatchedSets(bases, shuffle_dinucleotides(bases.take(owners), random), owners)

    def fit_background(self, bases: DnaBlock, both_strands: bool) -> MarkovBackground:
        return MarkovBackground.fit(bases, 1, both_strands)

    def null_sets(self, bases: DnaBlock, both_strands: bool) -> NullSets:
        return NullSets(
            bases, self.fit_background(bases, both_strands), lambda random: shuffle_dinucleotides(bases, random)
        )


class RealControls(Controls):
    def __init__(self, bases: DnaBlock, kind: ControlKind) -> None:
        self.bases, self.kind = bases, kind

    def match_sequences(self, bases: DnaBlock, copies: int, random: np.random.Generator) -> MatchedSets:
        usual_length, shuffled_pool = int(np.median(bases.lengths)), random.permutation(self.bases.sequence_count)
        keys = _middle_gc_shares(self.bases, usual_length)
        by_gc = shuffled_pool[np.argsort(keys[shuffled_pool], kind="stable")]
        members, owners, lengths = _match(
            bases,
            _middle_gc_shares(bases, usual_length),
            random.permutation(bases.sequence_count),
            self.bases,
            by_gc,
            keys[by_gc],
            copies,
        )
        cases = extract_central_segments(bases, np.arange(bases.sequence_count), lengths)
        return MatchedSets(cases, extract_central_segments(self.bases, members, lengths[owners]), owners)

    def _many_matched(self, bases: DnaBlock) -> MatchedSets:
        copies = int(np.clip(_MOST_BACKGROUND_BASES // len(bases.codes), 1, _MOST_BACKGROUND_COPIES))
        return self.match_sequences(bases, copies, np.random.default_rng(0))

    def fit_background(self, bases: DnaBlock, both_strands: bool) -> MarkovBackground:
        controls = self._many_matched(bases).controls
        if not controls.sequence_count:
            return Shuffles().fit_background(bases, both_strands)
        return MarkovBackground.fit(controls, _REAL_DNA_ORDER, both_strands)

    def null_sets(self, bases: DnaBlock, both_strands: bool) -> NullSets:
        """Each sequence is replaced by any member of its matched set, itself included."""
        cases, controls, owners = self._many_matched(bases)
        everything, sets = concatenate_dna_blocks([cases, controls]), np.append(np.arange(cases.sequence_count), owners)
        members, sizes = np.argsort(sets, kind="stable"), np.bincount(sets)

        def draw(random: np.random.Generator) -> DnaBlock:
            return everything.take(members[np.cumsum(sizes) - 1 - random.integers(sizes)])

        return NullSets(cases, MarkovBackground.fit(everything, _REAL_DNA_ORDER, both_strands), draw)

    def halves(self, random: np.random.Generator) -> tuple[Controls, Controls]:
        first, second = np.array_split(random.permutation(self.bases.sequence_count), 2)
        return RealControls(self.bases.take(first), self.kind), RealControls(self.bases.take(second), self.kind)


@kernel
def _middle_composition(bases: DnaBlock, number: int, length: int) -> tuple[float, int]:
    """The GC share of a sequence's middle, and its known bases."""
    spare = max(bases.offsets[number + 1] - bases.offsets[number] - 1 - length, 0)
    codes = bases.codes[bases.offsets[number] + spare // 2 : bases.offsets[number + 1] - 1 - (spare + 1) // 2]
    strong = known = 0
    for i in range(len(codes)):
        strong += (codes[i] == 1) | (codes[i] == 2)
        known += codes[i] < UNKNOWN_BASE
    return (strong + 0.5) / (known + 1), known


@kernel
def _middle_gc_shares(bases: DnaBlock, length: int) -> Float64Array:
    shares = np.empty(len(bases.offsets) - 1)
    for k in range(len(shares)):
        shares[k] = _middle_composition(bases, k, length)[0]
    return shares


@kernel
def _next_unused(links: Int64Array, at: int) -> int:
    while links[at] != at:
        links[at] = links[links[at]]
        at = links[at]
    return at


@kernel
def _match(
    cases: DnaBlock,
    case_keys: Float64Array,
    order: Int64Array,
    pool: DnaBlock,
    by_gc: Int64Array,
    keys: Float64Array,
    copies: int,
) -> tuple[Int64Array, Int64Array, Int64Array]:
    """Nearest-neighbour matching within a caliper. Gives the controls, their sequences, and each sequence's length.

    Where controls run short, the nearest all lie to one side. So the differences are summed for each bin of GC
    content, and that sum too must stay within the caliper.
    """
    size, lengths = len(by_gc), cases.offsets[1:] - cases.offsets[:-1] - 1
    # Places in `by_gc` count from 1 here, so that each end has a stop.
    upwards, downwards = np.arange(size + 2), np.arange(size + 2)
    members, owners = np.empty(min(size, copies * len(order)), np.int64), np.empty(size, np.int64)
    drift, has_all, count = np.zeros(GC_BINS), np.zeros(len(order), np.bool_), 0
    for copy in range(copies):
        for case in order:
            if has_all[case]:
                continue
            group = int(case_keys[case] * GC_BINS)
            target = case_keys[case] - drift[group]
            nearest = np.searchsorted(keys, target)
            below, above = _next_unused(downwards, nearest), _next_unused(upwards, nearest + 1)
            best, best_cost, best_gap, best_length = 0, np.inf, 0.0, 0
            for _ in range(_CANDIDATES):
                if best_cost < 0.3 or (below == 0 and above > size):
                    break
                if above > size or (below > 0 and target - keys[below - 1] < keys[above - 1] - target):
                    at, below = below, _next_unused(downwards, below - 1)
                else:
                    at, above = above, _next_unused(upwards, above + 1)
                member = by_gc[at - 1]
                length = min(lengths[case], pool.offsets[member + 1] - pool.offsets[member] - 1)
                if copy and length < lengths[case]:
                    continue
                case_gc, case_known = _middle_composition(cases, case, length)
                control_gc, control_known = _middle_composition(pool, member, length)
                gap, caliper = control_gc - case_gc, max(CALIPER, 1 / length)
                # A control with more unknown bases has less room for a site.
                if max(abs(gap), abs(gap + drift[group])) <= caliper and control_known >= 0.98 * case_known:
                    cost = abs(gap + drift[group]) / caliper + 10 * (1 - length / lengths[case])
                    if cost < best_cost:
                        best, best_cost, best_gap, best_length = at, cost, gap, length
            has_all[case] = best == 0
            if best:
                upwards[best], downwards[best], lengths[case] = best + 1, best - 1, best_length
                members[count], owners[count] = by_gc[best - 1], case
                drift[group] += best_gap
                count += 1
    return members[:count], owners[:count], lengths
