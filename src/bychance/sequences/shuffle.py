"""Dinucleotide-preserving shuffles (Altschul and Erickson 1985)."""

import numpy as np

from bychance.arrays import Int64Array
from bychance.kernel import draw_random_below, kernel
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.dna_block import UNKNOWN_BASE, DnaBlock

_MIN_SHUFFLE_LENGTH = 4
"""With both end bases fixed, a shorter segment has only one permutation."""


def shuffle_dinucleotides(bases: DnaBlock, rng: np.random.Generator) -> DnaBlock:
    """Shuffle each run of known bases, uniformly among the sequences with its end bases and dinucleotide counts."""
    rng_state = rng.integers(1 << 62, size=1)
    return DnaBlock(_shuffle_segments(bases.codes, rng_state), bases.offsets)


@kernel
def _shuffle_segments(codes: CodeArray, rng_state: Int64Array) -> CodeArray:
    """Return a dinucleotide shuffle of each segment of `codes` that is terminated by an unknown base.

    A segment is an Eulerian path in the multigraph whose vertices are the four bases and whose edges are its
    dinucleotides. This draws a uniformly random Eulerian path with the same end points, and advances `rng_state`.
    """
    shuffled_codes = codes.copy()
    edge_counts = np.empty((4, 4), np.int64)
    out_degrees = np.empty(4, np.int64)
    last_successors = np.empty(4, np.int64)
    is_in_tree = np.empty(4, np.bool_)
    next_start = 0
    for end in range(len(codes)):
        if codes[end] < UNKNOWN_BASE:
            continue
        start = next_start
        next_start = end + 1
        if end - start < _MIN_SHUFFLE_LENGTH:
            continue
        edge_counts[:] = 0
        out_degrees[:] = 0
        is_in_tree[:] = False
        for i in range(start, end - 1):
            edge_counts[codes[i], codes[i + 1]] += 1
            out_degrees[codes[i]] += 1

        # The last edges out of each base must form a spanning tree rooted at the final base. Wilson's algorithm draws
        # one uniformly, and its edges are then reserved.
        is_in_tree[codes[end - 1]] = True
        for walk_start in range(4):
            base = walk_start
            while out_degrees[base] and not is_in_tree[base]:
                edge_index = draw_random_below(rng_state, out_degrees[base])
                successor = 0
                while edge_index >= edge_counts[base, successor]:
                    edge_index -= edge_counts[base, successor]
                    successor += 1
                last_successors[base] = successor
                base = successor
            base = walk_start
            while out_degrees[base] and not is_in_tree[base]:
                is_in_tree[base] = True
                base = last_successors[base]
        for base in range(4):
            if out_degrees[base] and base != codes[end - 1]:
                edge_counts[base, last_successors[base]] -= 1
                out_degrees[base] -= 1

        # Traverse the other edges in random order, and take a base's reserved edge when it has no others.
        base = int(codes[start])
        for i in range(start + 1, end):
            successor = last_successors[base]
            if out_degrees[base]:
                edge_index = draw_random_below(rng_state, out_degrees[base])
                edges_to_a = edge_counts[base, 0]
                edges_to_ac = edges_to_a + edge_counts[base, 1]
                edges_to_acg = edges_to_ac + edge_counts[base, 2]
                successor = (edge_index >= edges_to_a) + (edge_index >= edges_to_ac) + (edge_index >= edges_to_acg)
                edge_counts[base, successor] -= 1
                out_degrees[base] -= 1
            shuffled_codes[i] = successor
            base = successor
    return shuffled_codes
