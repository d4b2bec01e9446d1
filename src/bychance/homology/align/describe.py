"""The counts, CIGAR strings and aligned rows of HSPs."""

import numpy as np

from bychance.arrays import BoolArray, Int64Array
from bychance.homology.model.arrays import RecordArray, build_records
from bychance.homology.model.hit_block import HIT
from bychance.homology.model.hsp_block import DELETION, INSERTION, MATCH, HspBlock, Significance
from bychance.homology.model.profile_block import ProfileBlock, PssmBlock
from bychance.homology.model.query_set import DELETE_EXTEND, DELETE_OPEN, INSERT_EXTEND, INSERT_OPEN
from bychance.kernel import inlined, kernel, noalloc_kernel
from bychance.sequences.alphabet import COMPLEMENT_CODES, DNA, CodeArray
from bychance.sequences.sequence_set import SequenceSet

_GAP_CHARACTER, _ZERO_CHARACTER, _SPACE_CHARACTER = b"-0 "


@inlined
def get_step_cost(pssms: PssmBlock, position: int, step: np.uint8, previous_step: np.uint8) -> int:
    """Return the cost of a gap `step` that follows `previous_step`, where `position` is the next query position."""
    opening_cost = pssms.gap_open
    extension_cost = pssms.gap_extend
    # A target residue against a gap is a deletion in the terms of a CIGAR string, and an insertion in those of an HMM.
    if len(pssms.gap_costs) and step == DELETION:
        opening_cost = pssms.gap_costs[position - 1, INSERT_OPEN]
        extension_cost = pssms.gap_costs[position - 1, INSERT_EXTEND]
    elif len(pssms.gap_costs):
        opening_cost = pssms.gap_costs[position - 1, DELETE_OPEN]
        extension_cost = pssms.gap_costs[position, DELETE_EXTEND]
    return extension_cost if step == previous_step else opening_cost + extension_cost


@noalloc_kernel
def count_columns(
    pssms: PssmBlock,
    query_codes: CodeArray,
    target_codes: CodeArray,
    target_offsets: Int64Array,
    hsps: RecordArray,
    all_steps: CodeArray,
    identity_table: BoolArray,
    hits: RecordArray,
) -> None:
    """Fill in `nident`, `positive`, `gapopen`, `gaps` and the unmasked `score` of each zeroed record in `hits`."""
    for hsp_index in range(len(hsps)):
        hsp = hsps[hsp_index]
        hit = hits[hsp_index]
        position = pssms.offsets[hsp["profile_index"]] + hsp["query_start"]
        column = target_offsets[hsp["target_index"]] + hsp["target_start"]
        previous_step = np.uint8(MATCH)
        for step in all_steps[hsp["first_step"] : hsp["first_step"] + hsp["step_count"]]:
            if step == MATCH:
                pair_score = pssms.score_rows[pssms.unmasked_rows[position], target_codes[column]]
                hit["nident"] += identity_table[query_codes[position], target_codes[column]]
                hit["positive"] += pair_score > 0
                hit["score"] += pair_score
            else:
                hit["gaps"] += 1
                hit["gapopen"] += step != previous_step
                hit["score"] -= get_step_cost(pssms, position, step, previous_step)
            position += step != DELETION
            column += step != INSERTION
            previous_step = step


@kernel
def _format_paths(
    queries: tuple[CodeArray, Int64Array],
    targets: tuple[CodeArray, Int64Array],
    is_minus: BoolArray,
    hsps: RecordArray,
    all_steps: CodeArray,
    characters: CodeArray,
) -> CodeArray:
    """Return the text of `format_alignments`. `characters` (strand, code) spells the codes of either strand."""
    query_codes, query_offsets = queries
    target_codes, target_offsets = targets
    capacity = 0
    for hsp in hsps:
        capacity += 4 * hsp["step_count"] + 3
    text = np.empty(capacity, np.uint8)
    text_length = 0
    for hsp in hsps:
        step_count = hsp["step_count"]
        is_reversed = is_minus[hsp["profile_index"]]
        direction = -1 if is_reversed else 1
        steps = all_steps[hsp["first_step"] : hsp["first_step"] + step_count][::direction]
        run_length = 0
        for step_index in range(step_count):
            run_length += 1
            if step_index + 1 == step_count or steps[step_index + 1] != steps[step_index]:
                power_of_ten = 1
                while power_of_ten * 10 <= run_length:
                    power_of_ten *= 10
                while power_of_ten:
                    text[text_length] = _ZERO_CHARACTER + run_length // power_of_ten % 10
                    text_length += 1
                    power_of_ten //= 10
                text[text_length] = steps[step_index]
                text_length += 1
                run_length = 0

        query_text = text[text_length + 1 :]
        target_text = query_text[step_count + 1 :]
        text[text_length] = query_text[step_count] = target_text[step_count] = _SPACE_CHARACTER
        text_length += 2 * step_count + 3
        position = query_offsets[hsp["profile_index"]] + (hsp["query_end"] - 1 if is_reversed else hsp["query_start"])
        column = target_offsets[hsp["target_index"]] + (hsp["target_end"] - 1 if is_reversed else hsp["target_start"])
        strand_characters = characters[int(is_reversed)]
        for step_index in range(step_count):
            query_text[step_index] = target_text[step_index] = _GAP_CHARACTER
            if steps[step_index] != DELETION:
                query_text[step_index] = strand_characters[query_codes[position]]
                position += direction
            if steps[step_index] != INSERTION:
                target_text[step_index] = strand_characters[target_codes[column]]
                column += direction
    return text[:text_length]


def format_alignments(profiles: ProfileBlock, targets: SequenceSet, hsps: HspBlock) -> CodeArray:
    """Return each HSP's CIGAR string, query row and target row in ASCII, each followed by a space.

    They run along the query as it was given, so those of a minus strand are reversed and complemented.
    """
    symbols = np.frombuffer(targets.alphabet.symbols.encode(), np.uint8)
    characters = np.stack([symbols, symbols[COMPLEMENT_CODES] if targets.alphabet is DNA else symbols])
    queries = (profiles.codes, profiles.pssms.offsets)
    return _format_paths(queries, (targets.codes, targets.offsets), profiles.is_minus, *hsps, characters)


def count_alignment_columns(profiles: ProfileBlock, targets: SequenceSet, hsps: HspBlock) -> RecordArray:
    """Return a `HIT` record for each HSP, with only the fields that `count_columns` fills in."""
    hits = build_records(HIT, len(hsps.records))
    identity_table = targets.alphabet.identity_table
    count_columns(profiles.pssms, profiles.codes, targets.codes, targets.offsets, *hsps, identity_table, hits)
    return hits


def build_hit_records(
    profiles: ProfileBlock, targets: SequenceSet, hsps: HspBlock, significance: Significance
) -> RecordArray:
    """Return a `HIT` record for each HSP, with one-based coordinates on the query's original strand."""
    records = hsps.records
    profile_indices = records["profile_index"]
    is_minus = profiles.is_minus[profile_indices]
    query_lengths = profiles.lengths[profile_indices]
    counts = count_alignment_columns(profiles, targets, hsps)
    return build_records(
        HIT,
        len(records),
        **{name: counts[name] for name in ("nident", "positive", "gapopen", "gaps", "score")},
        qindex=profiles.query_indices[profile_indices],
        sindex=records["target_index"],
        qstart=np.where(is_minus, query_lengths - records["query_end"], records["query_start"]) + 1,
        qend=np.where(is_minus, query_lengths - records["query_start"], records["query_end"]),
        sstart=np.where(is_minus, records["target_end"], records["target_start"] + 1),
        send=np.where(is_minus, records["target_start"] + 1, records["target_end"]),
        length=records["step_count"],
        maskedscore=np.minimum.reduce([significance.corrected_scores, records["masked_score"], counts["score"]]),
        core_score=records["masked_score"],
        bitscore=significance.bit_scores,
        log_expected=significance.log_expected,
        log_expected_alone=significance.log_expected_alone,
        is_minus=is_minus,
    )
