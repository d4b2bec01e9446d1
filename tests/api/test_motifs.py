"""`find_motifs` and the `motifs find` command, end to end."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from Bio import motifs as biopython_motifs
from helpers import format_fasta, generate_dna, reverse_complement_text
from polars.testing import assert_frame_equal

from bychance import InputError, find_motifs
from bychance.motifs.simulate import PlantedMotifParameters, build_matrix_from_pattern, simulate_sequences
from bychance.sequences.motif import compute_similarity

PRIMARY_SITE = "TGACGCAATC"
PRIMARY_SITE_REVERSE_COMPLEMENT = "GATTGCGTCA"
PRIMARY_MATRIX = build_matrix_from_pattern(PRIMARY_SITE, 0.95)
SECONDARY_MATRIX = build_matrix_from_pattern("GGATTAGCCA", 0.95)


def select_significant_motifs(result):
    """Return the rows of `result.motifs` with an E-value below 0.05."""
    return result.motifs.filter(pl.col("evalue") < 0.05)


def find_most_similar_motif(result, planted_matrix):
    """Return the id of the motif in `result` that is most similar to `planted_matrix`."""
    return max(result.matrices, key=lambda motif_id: compute_similarity(result.matrices[motif_id], planted_matrix))


@pytest.fixture
def peak_sequences(rng):
    """Return 600 sequences: half with a central site of the primary motif, and a quarter with the secondary motif."""
    planted_motifs = [
        PlantedMotifParameters(PRIMARY_MATRIX, 0.5, is_central=True),
        PlantedMotifParameters(SECONDARY_MATRIX, 0.25),
    ]
    return simulate_sequences(rng, 600, 100, planted_motifs)


def test_find_motifs_reports_each_motif_once_before_more_common_repeat(peak_sequences):
    sequences = [
        sequence + "CA" * (9 + index % 5) if index % 4 else sequence for index, sequence in enumerate(peak_sequences)
    ]
    result = find_motifs(sequences)
    assert find_most_similar_motif(result, PRIMARY_MATRIX) == "motif1"
    assert find_most_similar_motif(result, SECONDARY_MATRIX) == "motif2"
    repeat_kinds = select_significant_motifs(result)["repeat"].to_list()
    assert repeat_kinds[:2] == ["no", "no"]
    assert set(repeat_kinds[2:]) == {"simple"}
    top_motif = result.motifs.row(0, named=True)
    assert top_motif["sequence_share"] == pytest.approx(0.5, abs=0.1)
    assert top_motif["control_share"] < 0.06
    assert top_motif["auroc"] == pytest.approx(0.75, abs=0.06)
    assert top_motif["position_pvalue"] < 0.01
    assert top_motif["rank_bias"] is None
    assert "enriched over shuffles" in result.finding


def test_find_motifs_tables_are_independent_of_thread_count(peak_sequences):
    for sequences in (peak_sequences, peak_sequences[:30]):
        serial_result = find_motifs(sequences, count=2, threads=1)
        parallel_result = find_motifs(sequences, count=2, threads=3)
        assert_frame_equal(serial_result.motifs, parallel_result.motifs, check_exact=True)
        assert_frame_equal(serial_result.sites, parallel_result.sites, check_exact=True)


def test_find_motifs_tests_small_set_against_null_searches(peak_sequences):
    result = find_motifs(peak_sequences[:40], count=2)
    assert result.held_out == 0
    assert find_most_similar_motif(result, PRIMARY_MATRIX) == "motif1"
    assert result.motifs[0, "pvalue"] == pytest.approx(0.01)
    assert "too few to set some aside" in result.finding


def test_find_motifs_controls_false_positives_on_random_and_duplicated_sequences(rng):
    random_sets = [simulate_sequences(rng, count, 80, []) for count in (15, 30, 150, 150, 300, 300, 300)]
    duplicated_sets = [sequences * 4 for sequences in random_sets[:4]]
    results = [find_motifs(sequences, count=3) for sequences in random_sets + duplicated_sets]
    assert sum(len(select_significant_motifs(result)) > 0 for result in results) <= 1


def test_find_motifs_omits_motif_equally_frequent_in_controls(rng):
    shared_motif = PlantedMotifParameters(PRIMARY_MATRIX, 0.5)
    sequences = simulate_sequences(rng, 600, 100, [shared_motif, PlantedMotifParameters(SECONDARY_MATRIX, 0.25)])
    for control_length in (100, 400):
        controls = simulate_sequences(rng, 1500, control_length, [shared_motif] * (control_length // 100))
        result = find_motifs(sequences, control=controls)
        assert select_significant_motifs(result)["id"].to_list() == [find_most_similar_motif(result, SECONDARY_MATRIX)]


def test_find_motifs_searches_one_strand_of_rna(rng, tmp_path):
    sequences = simulate_sequences(rng, 400, 60, [PlantedMotifParameters(PRIMARY_MATRIX, 0.5, plus_fraction=1)])
    result = find_motifs([sequence.replace("T", "u") for sequence in sequences], count=1)
    assert "UGACGCAAUC" in result.motifs[0, "consensus"]
    assert set(result.sites["strand"]) == {"+"}
    result.save(tmp_path)
    assert "ALPHABET= ACGU" in (tmp_path / "motifs.meme").read_text()
    assert find_motifs(sequences, count=1).motifs[0, "strand_bias"] in ("plus", "minus")


@pytest.fixture
def genome(run_command, rng):
    """Write an AT-rich genome.fa and peaks.narrowPeak to the working directory, and return the chromosomes by name.

    The stronger half of the 300 peaks have a site at their summit. One extra peak overlaps a chromosome end, and
    another is on a chromosome that the genome lacks.
    """
    chromosomes = {name: simulate_sequences(rng, 1, 400_000, [], gc=0.3)[0] for name in ("chr1", "chr2")}
    lines = ["track name=peaks", "1\t0\t30\tedge\t0\t.\t1\t-1\t-1\t5", "chrUn\t5\t300\tlost\t0\t.\t1\t-1\t-1\t5"]
    for rank in rng.permutation(300).tolist():
        chromosome_number = rank % 2 + 1
        name = f"chr{chromosome_number}"
        summit = 2000 + 1200 * rank
        if rank >= 150:
            insert = generate_dna(rng, 10)
        elif rank % 3 == 0:
            insert = PRIMARY_SITE_REVERSE_COMPLEMENT
        else:
            insert = PRIMARY_SITE
        chromosomes[name] = chromosomes[name][:summit] + insert + chromosomes[name][summit + 10 :]
        strand = ".-+"[rank % 5 % 3]
        fields = (chromosome_number, summit - 100, summit + 300, f"p{rank}", 1000, strand, 500 - rank, -1, -1, 100)
        lines.append("\t".join(map(str, fields)))
    Path("genome.fa").write_text(format_fasta(chromosomes))
    Path("peaks.narrowPeak").write_text("\r\n".join(lines))
    return chromosomes


def test_find_command_reports_sites_in_genomic_coordinates(run_command, genome, caplog):
    status, stdout, _ = run_command(
        "motifs", "find", "peaks.narrowPeak", "--genome", "genome.fa", "-o", "new/out", "--count", 2
    )
    assert status == 0
    assert stdout.startswith("1 motif is enriched over GC-matched windows")
    assert "excluded 1 interval outside the genome" in caplog.text
    assert "truncated 1 window at a chromosome end" in caplog.text

    top_motif = pl.read_csv("new/out/motifs.tsv", separator="\t").row(0, named=True)
    assert (top_motif["position_bias"], top_motif["rank_bias"]) == ("centre", "top")
    with Path("new/out/motifs.meme").open() as handle:
        parsed_motif = biopython_motifs.parse(handle, "minimal")[0]
    assert parsed_motif.name == "motif1"
    assert parsed_motif.length == top_motif["width"]
    assert parsed_motif.num_occurrences == top_motif["sites"]

    expected_core = max((PRIMARY_SITE, PRIMARY_SITE_REVERSE_COMPLEMENT), key=str(parsed_motif.consensus).count)
    bed_rows = [line.split("\t") for line in Path("new/out/sites.bed").read_text().splitlines() if "motif1" in line]
    site_sequences = []
    for chrom, start, end, _, _, strand in bed_rows:
        segment = genome[f"chr{chrom}"][int(start) : int(end)]
        site_sequences.append(segment if strand == "+" else reverse_complement_text(segment))
    assert sum(expected_core in site_sequence for site_sequence in site_sequences) == 150


@pytest.mark.parametrize(
    ("content", "arguments", "expected_message"),
    [
        (">a\nACGT\n>b\nNNNNNNNNNNNN\n", [], "no sequence has more than 6 known bases"),
        (">a\nMKWVTFISLLFLFSSAYS\n", [], "motif analysis requires DNA or RNA"),
        (">a\nACGTACGGTCA\n", ["--window", 50], "require BED or narrowPeak"),
        (">a\nACGTACGGTCA\n", ["--count", 0], "--count must be"),
        ("chr1\t10\t200\n", [], "specify --genome"),
        (
            "chr1\t10\t200\nchr1\t300\t250\n",
            ["--genome", "genome.fa"],
            "line 2: the end must be greater than the start",
        ),
        ("chr1\t10\t200\nchr1\t3.5\t450\n", ["--genome", "genome.fa"], "line 2: expected a name"),
        ("chr9\t10\t200\n", ["--genome", "genome.fa"], "no chromosome 'chr9'"),
        ("chr1\t900000\t900200\n", ["--genome", "genome.fa"], "the genome lacks 1 of 1 interval;"),
        ("chr1\t10\t200\n", ["--genome", "genome.fa", "--rank-by", "score"], "line 1: score is missing or not numeric"),
    ],
)
def test_find_command_rejects_invalid_input_with_one_line_and_no_output_directory(
    run_command, genome, content, arguments, expected_message
):
    Path("in").write_text(content)
    status, _, stderr = run_command("motifs", "find", "in", "-o", "new/out", *arguments)
    assert status == 2
    assert stderr.count("\n") == 1
    assert not Path("new").exists()
    assert expected_message in stderr


@pytest.mark.parametrize(
    "sequences", [["ACGTACGGTC"] * 500, ["A" * 200] * 150, ["ACGGTCA"], ["ACGTTGCANNNNNNGGATCCAT" * 3, "N" * 50]]
)
def test_find_motifs_writes_well_formed_output_for_degenerate_input(sequences, tmp_path):
    result = find_motifs(sequences)
    result.save(tmp_path)
    assert select_significant_motifs(result).is_empty()
    assert (tmp_path / "motifs.tsv").read_text().startswith("id\tconsensus\twidth\tsites")


def test_find_motifs_accepts_ten_base_sequences_and_requires_two_controls(rng):
    planted_motif = PlantedMotifParameters(build_matrix_from_pattern("GACGCAA", 0.95), 0.4)
    sequences = simulate_sequences(rng, 2000, 10, [planted_motif])
    discovered_matrix = find_motifs(sequences, count=1).matrices["motif1"]
    assert compute_similarity(discovered_matrix, build_matrix_from_pattern("GACGCAA")) > 0.85
    with pytest.raises(InputError, match="at least 2 usable sequences"):
        find_motifs(sequences, control=["ACGTACGTAC"])


@pytest.mark.parametrize(
    ("dataset_name", "pattern"),
    [("CTCF", "CCASYAGRKGGC"), ("TP73", "RCATGYYNNRRCATGY"), ("ecoli_CRP", "TGTGANNNNNNTCACA")],
)
def test_find_motifs_recovers_full_length_motif_from_real_data(data_directory, dataset_name, pattern):
    result = find_motifs(data_directory / "motifs" / "data" / f"{dataset_name}.fa.gz", count=2)
    assert result.motifs[0, "evalue"] < 0.05
    assert compute_similarity(result.matrices["motif1"], build_matrix_from_pattern(pattern)) > 0.75
    assert np.allclose(result.matrices["motif1"].sum(axis=1), 1)


def test_find_motifs_keeps_reads_independent_and_finds_motifs_despite_shared_adapter(peak_sequences, rng):
    adapter = generate_dna(rng, 40)
    result = find_motifs([adapter + sequence + adapter[::-1] for sequence in peak_sequences], count=2)
    assert result.independent > 550
    expected_ids = {find_most_similar_motif(result, matrix) for matrix in (PRIMARY_MATRIX, SECONDARY_MATRIX)}
    assert set(select_significant_motifs(result)["id"]) == expected_ids


def test_find_motifs_does_not_call_redundant_variant_of_strong_motif_significant(rng):
    matrix = build_matrix_from_pattern("AGGTCANNNTGACCT")
    planted_motif = PlantedMotifParameters(matrix, 0.4, is_central=True, is_top_ranked=True)
    results = [find_motifs(simulate_sequences(rng, 1000, 100, [planted_motif]), ranked=True) for _ in range(8)]
    assert 8 <= sum(len(select_significant_motifs(result)) for result in results) <= 9


def test_find_motifs_reads_control_intervals_on_their_strand_without_rank_column(rng, tmp_path):
    sequences = simulate_sequences(rng, 1200, 60, [PlantedMotifParameters(PRIMARY_MATRIX, 0.5, plus_fraction=1)])
    scores = [*range(400), *["."] * 800]
    lines = [f"chr1\t{60 * index}\t{60 * index + 60}\tx\t{score}\t-\n" for index, score in enumerate(scores)]
    cases_path = tmp_path / "cases.bed"
    controls_path = tmp_path / "controls.bed"
    cases_path.write_text("".join(lines[:400]))
    controls_path.write_text("".join(lines[400:]))
    chromosome = "".join(map(reverse_complement_text, sequences))
    options = {"genome": {"chr1": chromosome}, "strand": "given", "rank_by": "score"}
    # E < 0.05 occurs occasionally under the null; controls read on the wrong strand would give far less than 1e-3.
    assert find_motifs(cases_path, controls_path, **options).motifs["evalue"].min() > 1e-3

    random_controls = [generate_dna(rng, 60) for _ in range(800)]
    result = find_motifs(cases_path, random_controls, **options)
    assert PRIMARY_SITE in select_significant_motifs(result)[0, "consensus"]
