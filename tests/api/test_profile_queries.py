"""Multiple alignments and profile HMMs as queries, and the searches that build on them."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from Bio.Seq import Seq
from helpers import (
    back_translate,
    format_fasta,
    generate_dna,
    generate_protein,
    mutate_sequence,
    reverse_complement_text,
)
from polars.testing import assert_frame_equal

import bychance
from bychance import InputError
from bychance.homology.model.parameters import load_parameters
from bychance.sequences.alphabet import DNA, PROTEIN

ORDINARY_TRANSITIONS = "0.02 4.6 4.6 0.6 0.8 0.5 0.9"
"""HMMER's negative logarithms of M→M, M→I, M→D, I→M, I→I, D→M and D→D."""


@pytest.fixture
def family(rng):
    """Return 30 proteins that share only every fourth residue, and a database of one more member and 300 decoys."""
    ancestor = list(generate_protein(rng, 90))
    is_conserved = np.arange(90) % 4 == 0
    members = ["".join(np.where(is_conserved, ancestor, list(generate_protein(rng, 90)))) for _ in range(31)]
    decoys = {f"decoy{index}": generate_protein(rng, 150) for index in range(300)}
    return members[:30], {"member": members[30]} | decoys


def format_hmm(members, name="fam", annotation="", transitions_by_node=None, alphabet=PROTEIN):
    """Return the HMMER3 text of a profile with the column counts of `members`, plus 10 background pseudocounts."""
    symbols = sorted(alphabet.standard_symbols)
    pseudocounts = 10 * alphabet.background[alphabet.encode("".join(symbols).encode())]
    lines = ["HMMER3/f", f"NAME {name}", annotation, f"LENG {len(members[0])}", f"HMM {' '.join(symbols)}", "m->m"]
    for node_number, column in enumerate(zip(*members, strict=True), 1):
        counts = pseudocounts + [column.count(symbol) for symbol in symbols]
        emissions = " ".join(f"{value:.5f}" for value in -np.log(counts / counts.sum()))
        transitions = (transitions_by_node or {}).get(node_number, ORDINARY_TRANSITIONS)
        lines += [f"{node_number} {emissions} - x - -", "3 " * len(symbols), transitions]
    return "\n".join([*lines, "//\n"])


def test_alignment_in_every_format_outperforms_its_first_sequence(family, tmp_path):
    members, database = family
    rows = list(enumerate([members[0], *(member[:40] + "-" + member[41:] for member in members[1:])]))
    first_block = "".join(f"s{index} {row[:50]}\n" for index, row in rows) + f"#=GC RF {'x' * 50}\n"
    second_block = "".join(f"s{index} .{row[50:].lower()}\n" for index, row in rows) + f"#=GC RF .{'x' * 40}\n"
    a3m_text = "".join(f">s{index}\n{row[:9]}{'wk' * (index % 2)}{row[9:]}\n" for index, row in rows)
    text_by_filename = {
        "a.fa": "".join(f">s{index}\n{row[:9]}{'W' if index == 3 else '-'}{row[9:]}\n" for index, row in rows),
        "a.a3m": a3m_text,
        "a.sto": f"# STOCKHOLM 1.0\n#=GF ID s0\n{first_block}\n{second_block}//\n",
        "colabfold.txt": f"#90\t1\n{a3m_text}>s0\n{members[0]}\n",
        "mmseqs_database": f">s0\n{members[0]}\n{a3m_text}\0",
    }
    for filename, text in text_by_filename.items():
        (tmp_path / filename).write_text(text)
    expected_hits = bychance.search(tmp_path / "a.fa", database).hits
    for filename in text_by_filename:
        assert_frame_equal(bychance.search(tmp_path / filename, database).hits, expected_hits)
    sequence_result = bychance.search(tmp_path / "a.fa", database, profile=False, evalue=300)
    assert len(sequence_result.queries) == 30
    assert expected_hits[0, "sseqid"] == "member"
    assert expected_hits[0, "evalue"] < 1e-4 * sequence_result.hits.filter(qindex=0, sseqid="member")["evalue"].min()


def test_each_alignment_of_mmseqs_database_is_one_query(rng, tmp_path):
    proteins = {"first": generate_protein(rng, 60), "second": generate_protein(rng, 75)}
    entries = [f">{name}\n{protein}\n>hit\t80\t0.9\t1E-20\n--{protein[2:]}\n\0" for name, protein in proteins.items()]
    (tmp_path / "msa").write_text("".join(entries))
    result = bychance.search(tmp_path / "msa", proteins, evalue=1e-5)
    assert result.hits.select("qseqid", "sseqid").rows() == [("first", "first"), ("second", "second")]
    assert "are read as 2 alignments" in result.warnings[0]
    assert len(bychance.search(tmp_path / "msa", proteins, profile=False).queries) == 4


def test_each_hmm_of_file_is_one_query(family):
    members, database = family
    hits = bychance.search(format_hmm(members) * 2, database, evalue=1e-6).hits
    assert hits.select("qindex", "qseqid", "sseqid").rows() == [(0, "fam", "member"), (1, "fam", "member")]


@pytest.mark.parametrize(
    ("original", "replacement", "expected_message"),
    [
        ("//\n", "", "may be truncated"),
        ("//\n", "HMMER3/f\n", "previous profile does not end with //"),
        ("LENG 90", "LENG 91", "incomplete or not in HMMER3 format"),
        (" 0.5 0.9", "", "incomplete or not in HMMER3 format"),
        (" 0.5 0.9", " nan 0.9", "incomplete or not in HMMER3 format"),
        ("\n7 ", "\n7 0.0 ", "incomplete or not in HMMER3 format"),
        ("HMMER3/f", "HMMER2.0", "hmmconvert"),
    ],
)
def test_malformed_hmm_is_rejected(family, original, replacement, expected_message):
    members, database = family
    with pytest.raises(InputError, match=expected_message):
        bychance.search(format_hmm(members).replace(original, replacement), database)


def test_hmms_of_different_alphabets_are_rejected(family, rng):
    members, database = family
    with pytest.raises(InputError, match="record repeat: is a DNA profile"):
        bychance.search(format_hmm(members) + format_hmm([generate_dna(rng, 20)], "repeat", alphabet=DNA), database)


def test_hmm_accessions_and_thresholds_are_reported(family, run_command, monkeypatch):
    members, database = family
    annotation = "ACC   PF00001.21\nGA    25.00 22.00;\nTC    25.10 22.40;\nNC    24.90 -1.5;"
    hmms = [
        format_hmm(members, "plain.1"),
        format_hmm(members, "pfam", annotation),
        format_hmm(members, "tigr", "ACC TIGR00001\nGA 30;"),
    ]
    Path("q.hmm").write_text("".join(hmms))
    Path("db.fa").write_text(format_fasta(database))
    columns = ["accession", "gathering_threshold", "trusted_cutoff", "noise_cutoff"]
    expected_rows = [(None, None, None, None), ("PF00001.21", 25, 25.1, 24.9), ("TIGR00001", 30, None, None)]
    assert bychance.search("q.hmm", "db.fa").queries.select(columns).rows() == expected_rows
    assert set(columns).isdisjoint(bychance.search(members[0], "db.fa").summary.columns)

    # Each query is then written as a batch of its own.
    monkeypatch.setattr("bychance.homology.scheduler._count_residues_per_group", lambda _: 10)
    options = "--evalue", 1e-6, "--outfmt", "6 qseqid qacc qaccver", "--summary", "s.tsv", "--report", "r.html"
    _, stdout, _ = run_command("search", "q.hmm", "db.fa", *options)
    assert stdout == "plain.1\tplain.1\tplain.1\npfam\tPF00001\tPF00001.21\ntigr\tTIGR00001\tTIGR00001\n"
    summary = pl.read_csv("s.tsv", separator="\t", null_values="NA")
    assert summary.columns[-4:] == columns
    assert summary.select(columns).rows() == expected_rows


@pytest.mark.parametrize("mode", ["exact", "fast"])
def test_hmm_with_cheap_insertion_gives_one_hsp_across_it(rng, mode):
    protein = generate_protein(rng, 160)
    members = [protein] * 10
    target = protein[:80] + generate_protein(rng, 120) + protein[80:]
    cheap_insertion = {80: "0.7 0.7 5.0 4.6 0.01 0.5 0.9"}
    hits = bychance.search(format_hmm(members, transitions_by_node=cheap_insertion), [target], mode=mode).hits
    assert hits["cigar"].to_list() == ["80M120D80M"]
    ordinary_hits = bychance.search(format_hmm(members), [target], mode=mode).hits
    assert len(ordinary_hits) == 2
    assert ordinary_hits["gaps"].sum() < 20


def test_iterations_reach_remote_homologs_but_not_adjacent_domains(rng, run_command):
    lineage = [generate_protein(rng, 150)]
    adjacent_domain = generate_protein(rng, 150)
    for _ in range(6):
        lineage.append(mutate_sequence(rng, lineage[-1], 0.55))
    database = {
        f"step{step}_{copy_index}": mutate_sequence(rng, ancestor, 0.8) + adjacent_domain * (copy_index % 2)
        for step, ancestor in enumerate(lineage[1:])
        for copy_index in range(4)
    }
    database["adjacent"] = adjacent_domain
    database |= {f"decoy{index}": generate_protein(rng, 200) for index in range(300)}
    queries = {"q": lineage[0]}
    single_round_hits = bychance.search(queries, database, evalue=0.001).hits
    iterated_hits = bychance.search(queries, database, iterations=6, evalue=0.001).hits
    assert len(single_round_hits) + 8 <= len(iterated_hits)
    assert iterated_hits["sseqid"].str.starts_with("step").all()
    assert set(iterated_hits.filter(round=1)["sseqid"]) >= set(single_round_hits["sseqid"])
    assert iterated_hits["round"].max() > 1

    Path("q.fa").write_text(format_fasta(queries))
    Path("db.fa").write_text(format_fasta(database))
    assert run_command("search", "q.fa", "db.fa", "--iterations", 6, "--save-alignment", "all.sto")[0] == 0
    assert set(bychance.search("all.sto", database, evalue=0.001).hits["sseqid"]) >= set(iterated_hits["sseqid"])


def test_translated_queries_and_targets_have_nucleotide_coordinates(rng):
    proteins = {name: generate_protein(rng, 120) for name in "ab"}
    contig = (
        generate_dna(rng, 3001)
        + back_translate(rng, proteins["a"])
        + generate_dna(rng, 2000)
        + reverse_complement_text(back_translate(rng, proteins["b"]))
        + generate_dna(rng, 50)
    )
    contigs = {"c": contig}
    for dna_prefix, protein_prefix, inputs in (("q", "s", (contigs, proteins)), ("s", "q", (proteins, contigs))):
        result = bychance.search(*inputs, evalue=1e-6)
        hits = result.hits.sort(f"{protein_prefix}seqid")
        coordinates = hits.select(f"{dna_prefix}start", f"{dna_prefix}end", f"{dna_prefix}frame")
        assert coordinates.rows() == [(3002, 3361, 2), (5721, 5362, -3)]
        assert hits[f"{dna_prefix}len"].to_list() == [len(contig)] * 2
        assert " 5721 " in result.pairwise()
        assert " 5362\n" in result.pairwise()
    mitochondrial_gene = contig[3001:3361].replace("TGG", "TGA")
    expected_protein = str(Seq(mitochondrial_gene).translate(table=2))
    assert bychance.align(mitochondrial_gene, expected_protein, genetic_code=2).hits[0, "qseq"] == expected_protein


def test_max_hits_applies_to_each_locus_of_translated_query(rng):
    common_protein = generate_protein(rng, 150)
    rare_protein = generate_protein(rng, 80)
    database = {f"common{index}": mutate_sequence(rng, common_protein, 0.9) for index in range(10)}
    database["rare"] = mutate_sequence(rng, rare_protein, 0.7)
    contig = back_translate(rng, common_protein) + generate_dna(rng, 100) + back_translate(rng, rare_protein)
    target_names = bychance.search(contig, database, evalue=1e-3, max_hits=2).hits["sseqid"]
    assert sorted(name.rstrip("0123456789") for name in target_names) == ["common", "common", "rare"]


def test_estimated_prior_grows_with_family_size(rng):
    queries = [generate_protein(rng, 100) for _ in range(2)]
    database = [mutate_sequence(rng, queries[0], 0.6) for _ in range(50)]
    database += [generate_protein(rng, 100) for _ in range(450)]
    expected_homolog_counts = bychance.search(queries, [*database, queries[1]]).summary["prior"].to_numpy() * 500
    _, unseen_count, growth = load_parameters().posterior
    assert expected_homolog_counts == pytest.approx(unseen_count + growth * np.array([50, 1]), abs=2)
    assert (bychance.search(queries, database, prior=0.3).hits["prior"] == 0.3).all()
