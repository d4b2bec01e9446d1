"""Tests of loading, scanning, comparing and testing the enrichment of known motifs."""

import io
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from Bio import motifs as biopython_motifs
from helpers import format_fasta, generate_dna, reverse_complement_text
from polars.testing import assert_frame_equal
from statsmodels.stats.multitest import multipletests

import bychance
from bychance import InputError
from bychance.motifs.known import scan
from bychance.motifs.known.redundancy import adjust_qvalues_for_redundancy
from bychance.motifs.known.scanner import compute_deficit_pvalues
from bychance.sequences.motif import reverse_complement_matrix

BACKGROUND = np.array([0.3, 0.2, 0.2, 0.3])


def enumerate_score_pvalues(pwm):
    """Return the score of every k-mer under `pwm`, in descending order, and its upper tail under `BACKGROUND`."""
    scores = np.zeros(1)
    probabilities = np.ones(1)
    for column in pwm:
        scores = np.add.outer(scores, column).ravel()
        probabilities = np.outer(probabilities, BACKGROUND).ravel()
    order = np.argsort(-scores)
    return scores[order], np.cumsum(probabilities[order])


def scan_naively(pwm, sequences, max_pvalue):
    """Score every ACGT-only window on both strands, and return those up to `max_pvalue` with p-values and q-values."""
    rows = []
    for (name, sequence), strand in product(sequences.items(), "+-"):
        for start in range(len(sequence) - len(pwm) + 1):
            window = sequence[start : start + len(pwm)].upper()
            if not set(window) <= set("ACGT"):
                continue
            site = window if strand == "+" else reverse_complement_text(window)
            score = sum(pwm[column, "ACGT".index(base)] for column, base in enumerate(site))
            rows.append((name, start + 1, strand, site, score))
    windows = pl.DataFrame(rows, ["sequence_name", "start", "strand", "matched_sequence", "score"], orient="row")
    scores, tails = enumerate_score_pvalues(pwm)
    pvalues = tails[np.searchsorted(-scores, 1e-9 - windows["score"].to_numpy()) - 1]
    qvalues = multipletests(np.where(pvalues <= max_pvalue, pvalues, 1), method="fdr_bh")[1]
    return windows.with_columns(**{"p-value": pvalues, "q-value": qvalues}).filter(pvalues <= max_pvalue)


def generate_peaks(rng, count, site="", is_centred=True, gc_fraction=0.5):
    """Return `count` sequences of 90 random bases, with `site` inserted at the centre or at a random position."""
    base_frequencies = np.array([1 - gc_fraction, gc_fraction, gc_fraction, 1 - gc_fraction]) / 2

    def generate_flank(length):
        return "".join(rng.choice(list("ACGT"), length, p=base_frequencies))

    positions = np.full(count, 45) if is_centred else rng.integers(90, size=count)
    return [generate_flank(position) + site + generate_flank(90 - position) for position in positions]


@pytest.mark.parametrize(("width", "max_pvalue"), [(1, 1), (5, 1), (10, 1e-4), (10, 0.002), (10, 1)])
def test_compute_deficit_pvalues_matches_full_enumeration(rng, width, max_pvalue):
    pwm = np.log2(rng.dirichlet([0.5] * 4, width) + 0.01)
    deficits, pvalues = compute_deficit_pvalues(pwm.max(axis=1, keepdims=True) - pwm, BACKGROUND, max_pvalue)
    scores, expected_pvalues = enumerate_score_pvalues(pwm)
    is_passing = expected_pvalues <= 0.99 * max_pvalue
    score_levels = np.searchsorted(deficits, scores[0] - scores[is_passing] - 1e-9)
    assert pvalues[score_levels] == pytest.approx(expected_pvalues[is_passing], rel=0.01)


def test_scan_motifs_matches_naive_scan_in_memory_and_streamed(rng, tmp_path, monkeypatch):
    matrices = {f"m{width}": rng.dirichlet([0.4] * 4, width) for width in (5, 7, 8)}
    sequences = {
        "a": generate_dna(rng, 17_000),
        "short": "ACG",
        "b": generate_dna(rng, 300) + "NNR" + generate_dna(rng, 300).lower(),
    }
    (tmp_path / "background").write_text("# order 0\nA 0.3\nC 0.2\nG 0.2\nT 0.3\nAA 0.1\n")
    options = {"background": tmp_path / "background", "pvalue": 0.005}
    sites = bychance.scan_motifs(matrices, sequences, **options)
    sort_columns = ["sequence_name", "start", "strand"]
    for motif_id, matrix in matrices.items():
        pwm = np.log2((20 * matrix + 0.1 * BACKGROUND) / 20.1 / BACKGROUND)
        expected = scan_naively(pwm, sequences, options["pvalue"])
        assert len(expected) > 50
        motif_sites = sites.filter(motif_id=motif_id)[expected.columns]
        assert_frame_equal(motif_sites.sort(sort_columns), expected.sort(sort_columns))

    (tmp_path / "all.fa").write_text(format_fasta(sequences))
    monkeypatch.setattr("bychance.api.motifs.scan._BASES_PER_BATCH", 100)
    monkeypatch.setattr("bychance.api.motifs.scan._MAX_CACHED_BASES", 200)
    monkeypatch.setattr(scan, "_WINDOWS_PER_TASK", 1)
    monkeypatch.setattr(scan, "_MAX_BUFFERED_HITS", 60)
    streamed_sites = bychance.scan_motifs(matrices, tmp_path / "all.fa", **options)
    assert_frame_equal(streamed_sites, sites, check_exact=True)


def test_scan_command_writes_bed_and_rejects_missing_motif_file(run_command):
    Path("s.fa").write_text(">s\nGGGATGAGTCATGGG\n")
    status, _, _ = run_command("motifs", "scan", "MA0099.3", "s.fa", "--background", "uniform", "-o", "s.bed")
    assert status == 0
    assert Path("s.bed").read_text().split()[:4] == ["s", "2", "12", "MA0099.3"]
    _, _, stderr = run_command("motifs", "scan", "motifs.meme", "s.fa")
    assert "no such file, nor a JASPAR id" in stderr


def test_load_motifs_reads_same_matrix_from_all_formats_and_rejects_malformed_text():
    counts = np.array([[1, 2, 3, 14], [20, 0, 0, 0], [5, 5, 5, 5], [0, 10, 10, 0], [2, 2, 15, 1]])
    frequency_lines = "".join(" ".join(map(str, row / 20)) + "\n" for row in counts)
    jaspar_lines = "".join(f"{'acgt'[base]} [ {' '.join(map(str, counts[:, base]))}]\n" for base in (3, 0, 1, 2))
    transfac_lines = "".join(f"0{position} {' '.join(map(str, row))} N\n" for position, row in enumerate(counts, 1))
    texts = {
        "meme": f"MEME version 4\n\nMOTIF m f\n\nletter-probability matrix:\n{frequency_lines}URL x\n",
        "bare meme": f"MOTIF m\r\nletter-probability matrix: alength= 4 w= 5 nsites= 20.0 E= 0\r\n{frequency_lines}",
        "homer": f">TANSG\tm\t5.1\n{frequency_lines}",
        "jaspar": f">m f\n{jaspar_lines}",
        "transfac": f"AC m\nXX\nPO A C G T\n{transfac_lines}XX\n//\n",
    }
    for output_format in ("meme", "jaspar"):
        buffer = io.StringIO()
        bychance.write_motifs(bychance.load_motifs(texts["meme"]), buffer, output_format)
        texts[f"written {output_format}"] = buffer.getvalue()
    for text in texts.values():
        (motif,) = bychance.load_motifs(text)
        assert motif.id == "m"
        assert motif.site_count == 20
        assert motif.matrix == pytest.approx(counts / 20)
    biopython_motif = biopython_motifs.read(io.StringIO(texts["written jaspar"]), "jaspar")
    assert biopython_motif.counts["T"] == counts[:, 3].tolist()

    for text, expected_message in (
        (texts["bare meme"][:-25], "has 4 rows, but its header specifies w= 5"),
        (">s\nACGT\n", "not a matrix row"),
        (texts["jaspar"][:-18], "four rows"),
    ):
        with pytest.raises(InputError, match=expected_message):
            bychance.load_motifs(text)


def test_load_motifs_reads_real_motif_files(data_directory):
    paths = [path for path in (data_directory / "motifs/data/formats").iterdir() if path.suffix != ".narrowPeak"]
    motif_counts = {path.name: len(bychance.load_motifs(path)) for path in paths}
    assert len(motif_counts) == 10
    assert motif_counts["crp0.meme"] == 2
    assert motif_counts["liver_4TFs.transfac"] == 4


def test_compare_motifs_reports_offset_and_strand(rng):
    (ctcf,) = bychance.load_motifs("MA0139.2")
    noisy_matrix = 0.8 * ctcf.matrix + 0.2 * rng.dirichlet([1] * 4, len(ctcf.matrix))
    query = np.vstack([np.full((3, 4), 0.25), reverse_complement_matrix(noisy_matrix)])
    best_match = bychance.compare_motifs({"q": query}, top=1).row(0, named=True)
    assert (best_match["id"], best_match["offset"], best_match["strand"]) == ("MA0139.2", 3, "-")
    assert best_match["qvalue"] < 1e-6


def test_compare_motifs_pvalues_are_calibrated_for_random_columns(rng):
    columns = np.vstack([motif.matrix for motif in bychance.load_motifs("vertebrates")])
    library = {str(index): rng.choice(columns, 10) for index in range(300)}
    queries = {str(index): rng.choice(columns, 10) for index in range(20)}
    pvalues = bychance.compare_motifs(queries, library, top=300)["pvalue"]
    assert 0.02 < (pvalues <= 0.05).mean() < 0.07


def test_enrich_motifs_clusters_similar_motifs_and_detects_central_enrichment(rng):
    sequences = generate_peaks(rng, 150, "ATGAGTCAT")
    sequences += generate_peaks(rng, 150, "AGATAAGA", is_centred=False)
    sequences += generate_peaks(rng, 100)
    result = bychance.enrich_motifs(sequences, known="FOS, JUND, FOS::JUN, GATA1, GATA3, CTCF")
    rows = {row["name"].upper(): row for row in result.motifs.reverse().iter_rows(named=True)}
    assert rows["FOS"]["group"] == rows["FOS::JUN"]["group"] != rows["GATA3"]["group"]
    assert max(rows["FOS"]["qvalue"], rows["GATA3"]["qvalue"], rows["FOS"]["central_qvalue"]) < 1e-6
    assert min(rows["CTCF"]["qvalue"], rows["GATA3"]["central_qvalue"]) > 0.05
    assert "<svg" in result.html()


def test_enrich_motifs_versus_is_two_sided_and_controls_for_gc_and_shared_peaks(rng):
    shared_peaks = generate_peaks(rng, 50, "ATGAGTCAT")
    first_set = generate_peaks(rng, 500, "AGATAAGA", gc_fraction=0.42) + shared_peaks
    second_set = shared_peaks + generate_peaks(rng, 500, "GTCACGTGAC", gc_fraction=0.58)
    result = bychance.enrich_motifs(first_set, versus=second_set, known="GATA3, USF1, SP1, FOS")
    rows = {row["name"].upper(): row for row in result.motifs.iter_rows(named=True)}
    assert result.shared == 100
    assert rows["USF1"]["odds_ratio"] < 0.1
    assert rows["GATA3"]["odds_ratio"] > 10
    assert max(rows["USF1"]["qvalue"], rows["GATA3"]["qvalue"]) < 1e-5
    assert min(rows["SP1"]["qvalue"], rows["FOS"]["qvalue"]) > 0.05


def test_find_motifs_annotates_motif_with_jaspar_match(rng):
    result = bychance.find_motifs(generate_peaks(rng, 200, "GTCACGTGAC"), count=1)
    assert bychance.load_motifs(result.motifs["match_id"][0])[0].family == "bHLH-ZIP"
    assert f"Like {result.motifs['match'][0]}" in result.html()


def test_adjust_qvalues_for_redundancy_rejects_weak_motif_and_keeps_strong_cofactor():
    # Row 0 is a strong motif and rows 1-120 are redundant with it. Row 121 is a cofactor, and row 122 a weak motif.
    pvalues = [1e-90, *[1e-40] * 120, 2e-5, 1e-3, 2e-3, *[0.5] * 876]
    table = pl.DataFrame(
        {
            "id": [str(index) for index in range(1000)],
            "log_pvalue": np.log(pvalues),
            "qvalue": bychance.stats.adjust(pvalues),
            "echo_of": [None, *["0"] * 120, None, None, "122", *[None] * 876],
        }
    )
    assert table["qvalue"][123] < 0.05
    table = adjust_qvalues_for_redundancy(table, "id")
    assert (table["qvalue"] <= 0.05).to_list() == [True] * 122 + [False] * 878
    assert table["qvalue"][121] == pytest.approx(2e-5 * 1000 / 2)
    assert table["echo_of"].count() == 120
