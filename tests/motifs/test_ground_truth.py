"""Matrices, sites, controls, verdicts and motif names, on inputs with a known ground truth."""

import numpy as np
import polars as pl
import pytest
from helpers import decode_dna_block, encode_dna_block, generate_dna, reverse_complement_text

from bychance import InputError, compare_motifs, enrich_motifs, find_motifs, load_motifs, scan_motifs
from bychance.motifs.check import run_calibration_check
from bychance.motifs.contrast import Contrast
from bychance.motifs.controls import RealControls
from bychance.motifs.discovery.pipeline import is_order_independent_tract
from bychance.motifs.discovery.postprocess import preserve_consensus, trim_uninformative_flanks
from bychance.motifs.simulate import PlantedMotifParameters, build_matrix_from_pattern, simulate_sequences
from bychance.sequences.motif import (
    compute_information_content,
    compute_similarity,
    format_consensus,
    is_compositional_tract,
)

CONSENSUS = "TGACGCAATC"
MATRIX = build_matrix_from_pattern(CONSENSUS)


def sample_site(rng, matrix):
    """Return a site whose bases are drawn from the columns of `matrix`."""
    return "".join(rng.choice(list("ACGT"), p=column) for column in matrix)


def plant_sites(rng, sequences, matrix, sequence_fraction):
    """Plant one plus-strand site of `matrix` in `sequence_fraction` of `sequences`, in place.

    Return the midpoint of each site, keyed by the name that `find_motifs` gives to its sequence.
    """
    midpoints = {}
    width = len(matrix)
    for index in rng.choice(len(sequences), round(sequence_fraction * len(sequences)), replace=False).tolist():
        sequence = sequences[index]
        start = int(rng.integers(len(sequence) - width))
        sequences[index] = sequence[:start] + sample_site(rng, matrix) + sequence[start + width :]
        midpoints[f"sequence{index + 1}"] = start + width / 2
    return midpoints


def randomize_bases(rng, sequence, probability):
    """Return `sequence` with each base replaced, with the specified `probability`, by a random base."""
    return "".join(generate_dna(rng, 1) if rng.random() < probability else base for base in sequence)


def simulate_variable_length_block(rng, count, gc):
    """Return a `DnaBlock` of `count` random sequences of 80 to 199 bases, with GC fraction `gc`."""
    sequences = simulate_sequences(rng, count, 200, [], gc)
    return encode_dna_block([sequence[: rng.integers(80, 200)] for sequence in sequences])


def test_find_motifs_site_list_has_requested_fdr_and_matches_matrix(rng):
    sequences = simulate_sequences(rng, 2000, 100, [])
    true_midpoints = plant_sites(rng, sequences, MATRIX, 0.4)
    for fdr in (0.1, 0.3):
        result = find_motifs(sequences, count=3, site_fdr=fdr)
        assert result.motifs["verdict"].to_list()[:2] == ["finding", "chance"]
        assert set(result.sites["motif"]) == {"motif1"}
        sites = result.sites.select("chrom", "start", "end", "strand").rows()
        is_false = [abs(true_midpoints.get(name, -np.inf) - (start + end) / 2) > 2 for name, start, end, _ in sites]
        assert fdr / 2 < np.mean(is_false) < 1.5 * fdr
        assert result.motifs[0, "sequence_share"] == pytest.approx(0.4, abs=0.05)

        assert np.mean([strand == "+" for *_, strand in sites]) > 0.8
        site_bases = []
        for name, start, end, strand in sites:
            segment = sequences[int(name.removeprefix("sequence")) - 1][start:end]
            site_bases.append(list(segment if strand == "+" else reverse_complement_text(segment)))
        site_frequencies = (np.array(site_bases)[:, :, None] == list("ACGT")).mean(axis=0)
        assert np.abs(site_frequencies - result.matrices["motif1"]).max() <= 0.1
        assert result.motifs[0, "consensus"] == CONSENSUS


def test_find_motifs_estimates_width_and_fraction_of_short_motif_with_no_listed_site(rng):
    planted_motif = PlantedMotifParameters(build_matrix_from_pattern("GACGCA", 0.97), 0.3)
    sequences = simulate_sequences(rng, 2500, 150, [planted_motif])
    result = find_motifs(sequences, count=1)
    top_motif = result.motifs.row(0, named=True)
    assert (top_motif["verdict"], top_motif["width"], top_motif["sites"]) == ("finding", 6, 0)
    assert result.sites.is_empty()
    assert top_motif["sequence_share"] == pytest.approx(0.3, abs=0.07)
    assert "no single site is sure enough" in result.finding
    assert len(find_motifs(sequences, count=1, site_fdr=0.4).sites) > 600


def test_sequence_fraction_counts_sequence_with_multiple_sites_once(rng):
    bound_sequences = simulate_sequences(rng, 300, 150, [PlantedMotifParameters(MATRIX, 1)] * 3)
    unbound_sequences = simulate_sequences(rng, 700, 150, [])
    result = find_motifs(bound_sequences + unbound_sequences, count=1)
    assert result.motifs[0, "sequence_share"] == pytest.approx(0.3, abs=0.05)


def test_trim_uninformative_flanks_keeps_internal_spacer():
    matrix = build_matrix_from_pattern("NNNCGGANNNNNNNNNTCCGNN")
    assert format_consensus(trim_uninformative_flanks(matrix)) == "CGGANNNNNNNNNTCCG"


def test_trim_uninformative_flanks_removes_column_that_matches_local_composition():
    matrix = np.vstack([[0.42, 0.08, 0.08, 0.42], MATRIX])
    at_rich_frequencies = np.array([0.4, 0.1, 0.1, 0.4])
    assert compute_information_content(matrix).min() > 0.15
    assert format_consensus(trim_uninformative_flanks(matrix, at_rich_frequencies)) == CONSENSUS


def test_preserve_consensus_restores_fitted_base():
    refined_matrix = build_matrix_from_pattern("CCGGAAAT")
    fitted_matrix = build_matrix_from_pattern("CCGGAAGT")
    assert format_consensus(preserve_consensus(refined_matrix, fitted_matrix)) == "CCGGAAGT"


def test_is_compositional_tract_accepts_weak_purine_run_and_rejects_known_factors():
    assert is_compositional_tract(build_matrix_from_pattern("RGRRRG", 0.8))
    known_motifs = load_motifs("SP1, KLF4, MAZ, SPI1, TBP, GATA1")
    assert not any(is_compositional_tract(motif.matrix) for motif in known_motifs)


def test_match_sequences_balances_gc_and_length_when_controls_are_scarce(rng):
    control_pool = RealControls(simulate_variable_length_block(rng, 3000, 0.42), "given")
    unmatched_cases = simulate_variable_length_block(rng, 1500, 0.5)
    cases, controls, case_indices = control_pool.match_sequences(unmatched_cases, 3, rng)
    assert len(set(decode_dna_block(controls))) == controls.sequence_count > 1200
    assert (controls.lengths == cases.lengths[case_indices]).all()
    gc_differences = controls.compute_gc_fractions() - cases.compute_gc_fractions()[case_indices]
    assert np.abs(gc_differences).max() <= 0.02
    assert abs(gc_differences.mean()) < 0.0005


@pytest.mark.parametrize(("sequence_fraction", "expected_names"), [(0, []), (0.3, ["FOS"])])
def test_gc_and_length_differences_neither_create_nor_hide_motifs(rng, sequence_fraction, expected_names):
    planted_motif = PlantedMotifParameters(build_matrix_from_pattern("ATGAGTCAT", 0.97), sequence_fraction)
    sequences = simulate_sequences(rng, 1000, 200, [planted_motif], gc=0.5)
    controls = simulate_sequences(rng, 4000, 150, [], gc=0.42)
    discovery = find_motifs(sequences, controls)
    enrichment = enrich_motifs(sequences, controls, known="FOS, SP1, KLF4, EGR1")
    assert len(discovery.motifs.filter(pl.col("evalue") < 0.05)) == len(expected_names)
    assert enrichment.motifs.filter(pl.col("qvalue") <= 0.05)["name"].to_list() == expected_names
    assert discovery.check.verdict == enrichment.check.verdict == "holds"


def test_find_motifs_tests_small_set_by_permutation_with_matched_controls(rng):
    controls = simulate_sequences(rng, 60, 100, [], gc=0.42)
    null_sequences = simulate_sequences(rng, 60, 100, [], gc=0.5)
    assert find_motifs(null_sequences, controls).motifs["evalue"].min() > 0.05
    bound_sequences = simulate_sequences(rng, 60, 100, [PlantedMotifParameters(MATRIX, 1)])
    assert find_motifs(bound_sequences, controls).motifs[0, "evalue"] < 0.05


def test_run_calibration_check_fails_for_unmatched_controls(rng):
    cases = encode_dna_block(simulate_sequences(rng, 1000, 200, [], gc=0.5))
    controls = encode_dna_block(simulate_sequences(rng, 1000, 200, [], gc=0.42))
    contrast = Contrast(cases, controls, case_indices=np.arange(1000), strand_count=2)
    assert run_calibration_check(contrast, rng).verdict == "fails"


@pytest.mark.parametrize("sequence_count", [40, 400])
def test_sets_without_gc_overlap_give_warning_and_no_significant_motif(rng, sequence_count):
    planted_motif = PlantedMotifParameters(build_matrix_from_pattern("ATGAGTCAT"), 0.8)
    sequences = simulate_sequences(rng, sequence_count, 200, [planted_motif], gc=0.65)
    controls = simulate_sequences(rng, 400, 200, [], gc=0.3)
    for result in (
        find_motifs(sequences, controls, count=1),
        enrich_motifs(sequences, controls, known="FOS,SP1"),
        enrich_motifs(sequences, versus=controls, known="FOS,SP1"),
    ):
        assert result.finding.startswith("Nothing is claimed")
        assert result.motifs["pvalue"].min() == 1
        assert "hardly overlap" in result.warnings[0]
        assert result.warnings[0] in result.html()


def test_interspersed_repeat_is_flagged_and_ranked_after_rarer_motif(rng):
    repeat_consensus = generate_dna(rng, 120) + "AGATAAGAC" + generate_dna(rng, 120)
    planted_motif = PlantedMotifParameters(build_matrix_from_pattern("GTCACGTGAC", 0.95), 0.12)
    sequences = simulate_sequences(rng, 1200, 100, [planted_motif])
    for start in rng.integers(len(repeat_consensus) - 100, size=400):
        sequences.append(randomize_bases(rng, repeat_consensus[start : start + 100], 0.18))
    discovered = find_motifs(sequences, count=3).motifs
    assert discovered.filter(verdict="finding")["consensus"].to_list() == ["GTCACGTGAC"]
    assert (discovered[1, "repeat"], discovered[1, "match"]) == ("interspersed", None)
    enriched = enrich_motifs(sequences, known="GATA3, USF1").motifs
    assert enriched.select("name", "verdict").row(0) == ("USF1", "finding")
    assert enriched.filter(pl.col("name").str.to_uppercase() == "GATA3")["verdict"].to_list() == ["repeat"]


def test_motif_in_few_repeat_copies_or_between_adapters_is_not_flagged_as_repeat(rng):
    repeat_consensus = generate_dna(rng, 60) + CONSENSUS + generate_dna(rng, 60)
    copy_starts = rng.integers(30, size=60)
    repeat_copies = [randomize_bases(rng, repeat_consensus[start : start + 100], 0.15) for start in copy_starts]
    left_adapter = generate_dna(rng, 18)
    right_adapter = generate_dna(rng, 18)
    sequences_with_repeats = simulate_sequences(rng, 1000, 100, [PlantedMotifParameters(MATRIX, 0.4)]) + repeat_copies
    inserts = simulate_sequences(rng, 1000, 30, [PlantedMotifParameters(MATRIX, 0.5)])
    sequences_with_adapters = [left_adapter + insert + right_adapter for insert in inserts]
    for sequences in (sequences_with_repeats, sequences_with_adapters):
        result = find_motifs(sequences)
        finding_ids = result.motifs.filter(verdict="finding")["id"]
        assert any(compute_similarity(result.matrices[motif_id], MATRIX) > 0.9 for motif_id in finding_ids)


def test_enrich_motifs_ranks_redundant_motif_after_weaker_independent_motif(rng):
    known_matrices = {
        "whole": build_matrix_from_pattern("AGGTCACAGTGACCT"),
        "part": build_matrix_from_pattern("GGTCACAG"),
        "other": MATRIX,
    }
    planted_motifs = [PlantedMotifParameters(known_matrices["whole"], 0.6), PlantedMotifParameters(MATRIX, 0.1)]
    table = enrich_motifs(simulate_sequences(rng, 1000, 100, planted_motifs), known=known_matrices).motifs
    assert table.select("id", "verdict", "echo_of").rows() == [
        ("whole", "finding", None),
        ("other", "finding", None),
        ("part", "echo", "whole"),
    ]
    assert table[2, "pvalue"] < table[1, "pvalue"]


def test_enrich_motifs_does_not_mark_independently_occurring_submotif_as_redundant(rng):
    known_matrices = {
        "whole": build_matrix_from_pattern("CATTGTTATGCAAAT"),
        "part": build_matrix_from_pattern("ATGCAAAT"),
    }
    planted_motifs = [
        PlantedMotifParameters(known_matrices["whole"], 0.4),
        PlantedMotifParameters(known_matrices["part"], 0.3),
    ]
    sequences = simulate_sequences(rng, 1500, 100, planted_motifs)
    assert set(enrich_motifs(sequences, known=known_matrices).motifs["verdict"]) == {"finding"}


def test_finding_verdict_requires_pvalue_below_all_decoys(rng):
    hexamers = [generate_dna(rng, 6) for _ in range(150)]
    sequences = ["".join(rng.choice(hexamers, 15)) for _ in range(1000)]
    plant_sites(rng, sequences, MATRIX, 0.9)
    result = find_motifs(sequences, count=6)
    top_motif, *other_motifs = result.motifs.filter(pl.col("evalue") < 0.05).iter_rows(named=True)
    assert result.check.verdict == "fails"
    assert top_motif["verdict"] == "finding"
    for motif in other_motifs:
        assert (motif["verdict"] == "finding") == (motif["pvalue"] < result.check.min_pvalue)
    assert set(result.sites["motif"]) <= set(result.motifs.filter(verdict="finding")["id"])
    assert 'class="verdict fails"' not in result.html()

    rare_matrix = build_matrix_from_pattern("GGATTAGCCATG", 0.97)
    plant_sites(rng, sequences, rare_matrix, 0.02)
    table = enrich_motifs(sequences, known={"strong": MATRIX, "weak": rare_matrix}).motifs
    assert table["verdict"].to_list() == ["finding", "like null data"]


@pytest.mark.parametrize("plus_fraction", [0.05, 0.95])
def test_find_motifs_orients_strand_biased_motif_to_plus_strand(rng, plus_fraction):
    planted_motif = PlantedMotifParameters(MATRIX, 0.6, plus_fraction=plus_fraction)
    result = find_motifs(simulate_sequences(rng, 500, 80, [planted_motif]), count=1)
    expected_consensus = CONSENSUS if plus_fraction > 0.5 else reverse_complement_text(CONSENSUS)
    assert result.motifs[0, "consensus"] == expected_consensus
    assert result.motifs[0, "strand_bias"] == "plus"
    assert result.biases["motif1"]["strand"][0] > 1.5


@pytest.mark.parametrize(
    ("motif", "sequence"), [("UGUAAAUA", "GGTATTTACAGGTGTAAATAGG"), ("TGTAAATA", "GGUAUUUACAGGUGUAAAUAGG")]
)
def test_scan_motifs_defaults_to_one_strand_for_rna_motif_or_sequence(motif, sequence):
    for background in ("input", "uniform"):
        assert scan_motifs(motif, sequence, background=background)["strand"].to_list() == ["+"]
    assert scan_motifs(motif, sequence, strand="both", background="uniform")["strand"].to_list() == ["-", "+"]


def test_rna_motif_is_not_compared_with_default_dna_library(rng):
    planted_motif = PlantedMotifParameters(build_matrix_from_pattern("TGTTTACTT"), 0.7, plus_fraction=1)
    rna_sequences = [sequence.replace("T", "U") for sequence in simulate_sequences(rng, 300, 60, [planted_motif])]
    result = find_motifs(rna_sequences, count=1)
    assert result.motifs[0, "match"] is None
    with pytest.raises(InputError, match="specify a file of RNA motifs"):
        compare_motifs(result)
    with pytest.raises(InputError, match="specify a file of RNA motifs"):
        enrich_motifs(rna_sequences)


def test_compare_motifs_gains_no_significance_from_uninformative_columns(rng):
    flat_matrices = {str(index): rng.dirichlet([60] * 4, 15) for index in range(10)}
    assert compare_motifs(flat_matrices)["qvalue"].min() > 0.5
    core_matrix = build_matrix_from_pattern("AGATAAGA")
    padded_matrix = np.vstack([flat_matrices["0"], core_matrix, flat_matrices["1"]])
    core_match = compare_motifs({"q": core_matrix}, top=1).row(0, named=True)
    padded_match = compare_motifs({"q": padded_matrix}, top=1).row(0, named=True)
    assert core_match["query_is"] == padded_match["query_is"] == "GATA family"
    assert padded_match["pvalue"] >= core_match["pvalue"]


def test_compare_motifs_names_only_as_specifically_as_matrix_supports():
    names = compare_motifs("MA0148.5, MA0138.3, MA0060.4, CAGGTAAGT", top=1)["query_is"].to_list()
    assert names[:3] == ["forkhead (FOX) family", "REST", "NFY family"]
    assert "CTCF" not in str(names[3])


def test_species_option_selects_library_and_match_reports_taxon(rng):
    (gcn4,) = load_motifs("Gcn4")
    sequences = simulate_sequences(rng, 600, 80, [PlantedMotifParameters(gcn4.matrix, 0.8)], gc=0.38)
    for species, expected_name, expected_taxon in (
        (None, "GCN4", "fungi"),
        ("S. cerevisiae", "GCN4", "fungi"),
        ("hg38", "AP-1", "vert"),
    ):
        top_motif = find_motifs(sequences, count=1, species=species).motifs.row(0, named=True)
        assert top_motif["match"].startswith(expected_name)
        assert top_motif["match_taxon"].startswith(expected_taxon)
    with pytest.raises(InputError, match="specify its taxon"):
        compare_motifs("CTCF", species="wombat")


def test_load_motifs_resolves_name_within_one_taxon_and_accepts_synonyms():
    assert {motif.taxon for motif in load_motifs("CTCF")} == {"vertebrates"}
    assert [motif.taxon for motif in load_motifs("CTCF", "fly")] == ["insects"]
    names = [motif.name.upper() for motif in load_motifs("OCT4, p53, c-Myc, PU.1, NF-κB")]
    assert list(dict.fromkeys(names)) == ["POU5F1", "TP53", "MYC", "SPI1", "RELA"]


@pytest.mark.parametrize(("pattern", "fidelity", "expected"), [("AGGAGG", 0.79, False), ("RRRRRRRRRR", 0.95, True)])
def test_is_order_independent_tract_distinguishes_purine_motif_from_purine_run(rng, pattern, fidelity, expected):
    matrix = build_matrix_from_pattern(pattern, fidelity)
    planted_motif = PlantedMotifParameters(build_matrix_from_pattern(pattern, 0.95), 1.0, plus_fraction=1)
    bases = encode_dna_block(simulate_sequences(rng, 2000, 20, [planted_motif]))
    assert is_compositional_tract(matrix)
    assert is_order_independent_tract(matrix, bases, strand_count=1, seed=0) == expected


def test_find_motifs_reports_diffuse_motif_without_overestimating_its_fraction(rng):
    matrix = build_matrix_from_pattern(CONSENSUS, 0.7)
    sequences = simulate_sequences(rng, 3000, 40, [PlantedMotifParameters(matrix, 0.6)])
    result = find_motifs(sequences, count=1, known="none")
    assert compute_information_content(matrix).sum() < 8
    assert result.motifs[0, "verdict"] == "finding"
    assert 0.3 < result.motifs[0, "sequence_share"] <= 0.6
