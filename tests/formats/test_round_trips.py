"""Property tests: reading what a writer produced returns the original data."""

import io

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bychance
from bychance.api.common.table_inputs import open_table
from bychance.api.selection.calls import load_calls
from bychance.formats.hla import normalize_allele_name
from bychance.formats.intervals import read_intervals, write_bed
from bychance.formats.profiles import parse_stockholm, write_stockholm
from bychance.formats.sequences import batch_records, parse_records, write_fasta
from bychance.formats.table_writers import write_table
from bychance.sequences.alignment import GAP_CODE, MultipleAlignment
from bychance.sequences.alphabet import DNA, PROTEIN
from bychance.sequences.genome import pack_bit_planes, unpack_bit_planes
from bychance.sequences.sequence_set import SequenceSet

NAMES = st.text("abcXYZé_.|", min_size=1, max_size=6).map("n{}".format)
POSITIONS = st.integers(1, 10**9)


def write_to_string(write, *arguments):
    """Return the text that `write(*arguments, handle)` writes to `handle`."""
    handle = io.StringIO()
    write(*arguments, handle)
    return handle.getvalue()


@given(st.dictionaries(NAMES, st.text("ACGTN", min_size=1), min_size=1))
def test_fasta_round_trip_preserves_titles_and_sequences(sequence_by_title):
    titles = list(sequence_by_title)
    sequences = [sequence.encode() for sequence in sequence_by_title.values()]
    text = write_to_string(write_fasta, SequenceSet.pack(DNA, titles, sequences))
    (batch,) = batch_records(parse_records(io.StringIO(text), ""), "")
    assert batch.titles == titles
    assert batch.sequences == sequences


@given(st.lists(st.tuples(NAMES, POSITIONS, POSITIONS), min_size=1), st.sampled_from("\t,; "))
def test_bed_round_trip_preserves_intervals_with_any_separator(rows, separator):
    intervals = [(name, start, start + length) for name, start, length in rows]
    expected = pl.DataFrame(intervals, ["chrom", "start", "end"], orient="row")
    text = write_to_string(write_bed, expected).replace("\t", separator)
    assert read_intervals(open_table(text, "")).drop("line", "cells").equals(expected)


@given(st.lists(st.tuples(NAMES, st.floats(-1e30, 1e30)), min_size=1), st.sampled_from("\t,;"))
def test_table_round_trip_preserves_values_with_any_separator(rows, separator):
    expected = pl.DataFrame(rows, ["name", "score"], orient="row")
    text = write_to_string(write_table, expected).replace("\t", separator)
    table = open_table(text, "")
    parsed_rows = table.read_rows(table.find_header({"name": "name", "score": "score"}, {"score"}))
    assert parsed_rows["name"].to_list() == expected["name"].to_list()
    assert table.parse_numeric_column(parsed_rows, "score", "score").to_numpy() == pytest.approx(expected["score"])


@given(
    st.lists(st.tuples(NAMES, POSITIONS, st.sampled_from("ACGT"), st.sampled_from("ACGT")), min_size=1),
    st.permutations(range(4)),
)
def test_load_calls_preserves_mutations_in_every_format_and_column_order(rows, column_order):
    vcf_text = "#CHROM\tPOS\tID\tREF\tALT\n" + "".join("{}\t{}\t.\t{}\t{}\n".format(*row) for row in rows)
    variant_id_text = "".join("{}_{}_{}/{}\n".format(*row) for row in rows)
    csv_rows = [("Chr", "POS", "Ref", "mut"), *rows]
    csv_text = "".join(",".join(f'"{row[index]}"' for index in column_order) + "\n" for row in csv_rows)
    for text in (vcf_text, variant_id_text, csv_text):
        assert load_calls(text, None).select("chrom", "pos", "ref", "alt").rows() == rows


@given(
    st.lists(st.lists(st.integers(0, 50), min_size=4, max_size=4).filter(any), min_size=1, max_size=9),
    st.sampled_from(["meme", "jaspar"]),
)
def test_motif_round_trip_preserves_probabilities(counts, file_format):
    (motif,) = bychance.load_motifs({"m": counts})
    handle = io.StringIO()
    bychance.write_motifs([motif], handle, file_format)
    assert bychance.load_motifs(handle.getvalue())[0].matrix == pytest.approx(motif.matrix, abs=0.001)


@given(st.integers(1, 8), st.integers(1, 30), st.integers(0, 1000))
def test_stockholm_round_trip_preserves_rows_with_duplicate_names(row_count, column_count, seed):
    rng = np.random.default_rng(seed)
    rows = rng.choice([*range(20), GAP_CODE], (row_count, column_count)).astype(np.uint8)
    alignment = MultipleAlignment("a", rows[0], ["same"] * row_count, rows)
    text = write_to_string(write_stockholm, [alignment], PROTEIN)
    parsed_alignment = next(parse_stockholm(io.StringIO(text), "")).encode(PROTEIN)
    assert np.array_equal(parsed_alignment.rows, rows)


@given(st.lists(st.integers(0, 4), min_size=1))
def test_unpack_bit_planes_inverts_pack_bit_planes(codes):
    planes = pack_bit_planes(np.array(codes, np.uint8))
    assert unpack_bit_planes(planes, len(codes)).tolist() == codes


@given(st.sampled_from("ABC"), st.integers(1, 99), st.integers(1, 999))
def test_normalize_allele_name_unifies_spellings(gene, allele_group, protein_number):
    compact_name = f"HLA-{gene}{allele_group:02}{protein_number:02}"
    three_field_name = f"{gene}*{allele_group:02}:{protein_number:02}:01".lower()
    expected = f"HLA-{gene}*{allele_group:02}:{protein_number:02}"
    assert normalize_allele_name(compact_name) == expected
    assert normalize_allele_name(three_field_name) == expected
