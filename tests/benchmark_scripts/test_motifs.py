"""Smoke tests of the scripts in benchmarks/motifs. STREME and SpaMo are either absent or replaced by stubs."""

import importlib.util
import json
import re

import numpy as np
import pytest
from benchmark_scripts.script_runner import get_column, parse_percentage, replace_peer_programs, run_script

from benchmarks.common import has_peer_module, write_fasta_records
from benchmarks.motifs import (
    groups,
    known,
    mismatch,
    names,
    nulls,
    planted,
    real_dna,
    resampling,
    scan_peers,
    sites,
    spacing,
    speed,
)
from bychance.motifs.simulate import build_matrix_from_pattern, simulate_sequences

STREME_STUB = r"""
i=0
while [ $i -lt 2000 ]; do i=$((i + 1)); done  # Use a measurable amount of CPU time.
printf 'MEME version 5\nMOTIF stub\nletter-probability matrix: w= 2\n1 0 0 0\n1 0 0 0\n'
"""
SPAMO_STUB = r"""
while [ "$1" != -oc ]; do shift; done
[ -s "$3" ] && [ -s "$4" ] && [ -s "$5" ] || exit 1
/bin/mkdir -p "$2"
gap=0
{
    printf 'gap\tE-value\n'
    while [ $gap -lt 25 ]; do printf '%s\t0.01\n' $gap; gap=$((gap + 1)); done
    printf '\n# A comment.\n'
} > "$2/spamo.tsv"
"""
"""Reports a significant spacing at every gap that the benchmark plants."""

requires_real_data = pytest.mark.usefixtures("data_directory")


@requires_real_data
def test_groups_ranks_each_factor_family_first(capsys):
    (table,) = run_script(groups, capsys, "real", "--factors", "CTCF", "CEBPA").tables
    assert get_column(table, "Group") == ["CTCF", "CEBPA"]
    assert get_column(table, "Right family") == ["yes", "yes"]


@requires_real_data
def test_groups_has_no_false_positive_in_random_groups_or_gene_lists(capsys):
    output = run_script(groups, capsys, "random_groups", "random_genes", "--group-sets", 1, "--gene-lists", 1)
    group_table, (gene_list_row,) = output.tables
    assert get_column(group_table, "Groups") == ["Real peaks", "Unlike GC and length"]
    assert get_column(group_table, "That give anything") == ["0", "0"]
    assert list(gene_list_row.values()) == ["1", "0", "0", "met"]


def test_groups_times_the_enrich_command(capsys):
    ((row,),) = run_script(groups, capsys, "speed", "--timed-groups", 2, "--peaks-per-group", 50).tables
    assert float(row["Seconds"]) > 0
    assert float(row["MB"]) > 0


def test_known_scan_site_counts_agree_with_installed_peers(capsys, monkeypatch, pytestconfig, rng, tmp_path):
    monkeypatch.chdir(pytestconfig.rootpath)  # The peers run as `python -m benchmarks.motifs.scan_peers`.
    chromosomes = simulate_sequences(rng, 2, 250_000, [], 0.375)
    genome_path = write_fasta_records(enumerate(chromosomes), tmp_path / "genome.fa")
    output = run_script(known, capsys, "scan", "--motifs", "MA0139.2", "--genome", genome_path, "--repeats", 1)
    (table,) = output.tables
    site_counts = {row["Tool"]: int(row["Sites"]) for row in table}
    # A million windows, counting both strands, each with p <= 1e-4.
    assert site_counts["bychance"] == pytest.approx(100, abs=30)
    for peer in known.PEERS:
        if peer not in site_counts:
            assert f"{peer} is not installed" in output.text
            assert not has_peer_module(peer)
        elif peer != "memelite":  # Its p-values assume a uniform background.
            assert site_counts[peer] == pytest.approx(site_counts["bychance"], rel=0.1)


@requires_real_data
def test_known_enrichment_detects_the_factor_and_nothing_between_halves(capsys):
    output = run_script(known, capsys, "enrichment", "--datasets", "CTCF", "--timed-dataset", "JUND", "--repeats", 1)
    assert "Of 1 sets, those without the family in the first three groups: []" in output.text
    assert "300 peaks take" in output.text
    assert "those with anything significant: {'control': 0, 'versus': 0}" in output.text


@pytest.mark.parametrize("peer", known.PEERS)
def test_scan_peers_counts_sites_on_both_strands(capsys, tmp_path, peer):
    if not importlib.util.find_spec(peer):
        pytest.skip(f"{peer} is not installed")
    pwm = np.log2(4 * build_matrix_from_pattern("GACCGTGC"))
    pwm_path = tmp_path / "motifs.json"
    pwm_path.write_text(json.dumps([[pwm.tolist()], [0.25] * 4]))
    spacer = "A" * 50
    records = [("plus", f"{spacer}GACCGTGC{spacer}"), ("minus", f"{spacer}gcacggtc{spacer}")]
    genome_path = write_fasta_records(records, tmp_path / "genome.fa")
    site_count, cpu_seconds = run_script(scan_peers, capsys, peer, pwm_path, genome_path).text.split()
    assert int(site_count) == 2
    assert float(cpu_seconds) >= 0


def test_mismatch_has_no_false_positive_with_gc_rich_controls(capsys):
    (table,) = run_script(mismatch, capsys, "--sets", 1, "--sequences", 200, "--gc-differences", 8).tables
    assert [list(row.values()) for row in table] == [["8", "1", "0", "0"], ["All", "1", "0.0%", "0.0%"]]


@requires_real_data
def test_names_identifies_ctcf_and_no_flat_matrix(capsys):
    (dataset_row,), matrix_table = run_script(names, capsys, "--datasets", "CTCF", "--matrices", 5).tables
    assert dataset_row["Set"] == "CTCF"
    assert dataset_row["Right family"] == "yes"
    assert len(matrix_table) == 4
    assert list(matrix_table[-1].values()) == ["Flat", "0"]


@requires_real_data
def test_names_rejects_an_unknown_dataset(capsys):
    with pytest.raises(SystemExit, match="--datasets: unknown CTFC; expected any of JUND, "):
        run_script(names, capsys, "--datasets", "CTFC")


@requires_real_data
def test_nulls_has_no_false_positive_in_shuffled_or_genomic_sequences(capsys):
    (table,) = run_script(nulls, capsys, "--sets", 1, "--sizes", 60).tables
    assert get_column(table, "Sets") == ["Shuffled", "Random yeast windows, with `--genome`"]
    assert get_column(table, "60 sequences") == ["0 of 1", "0 of 1"]


def test_planted_recovers_an_abundant_motif_without_streme(capsys, monkeypatch, tmp_path):
    replace_peer_programs(monkeypatch, tmp_path)
    output = run_script(planted, capsys, "--trials", 1, "--max-cases", 1, "--sequences", 800)
    (table,) = output.tables
    assert "streme is not on PATH" in output.text
    assert [list(row.values()) for row in table] == [["6", "50%", "1", "1"], ["All", "of 1", "1", "1"]]


@requires_real_data
def test_planted_compares_with_streme(capsys, monkeypatch, tmp_path):
    replace_peer_programs(monkeypatch, tmp_path, streme=STREME_STUB)
    output = run_script(planted, capsys, "--trials", 1, "--max-cases", 1, "--sequences", 800)
    assert get_column(output.tables[0], "STREME") == ["0", "0"]
    assert "As often as STREME: met" in output.text


@requires_real_data
def test_real_dna_reproduces_the_documented_aurocs(capsys):
    output = run_script(real_dna, capsys, "other", "--datasets", "CTCF", "KLF1")
    (table,) = output.tables
    assert get_column(table, "Set (other)") == ["CTCF", "Mean"]
    assert table[0]["STREME's"] == "0.933"
    assert float(table[0]["AUROC"]) == pytest.approx(0.954, abs=0.02)
    max_site_deviation = float(re.search(r"from their sites: (\S+)", output.text)[1])
    assert max_site_deviation < 0.1


@requires_real_data
def test_resampling_matches_plain_em_on_few_windows(capsys):
    ((row,),) = run_script(resampling, capsys, "--datasets", "REST").tables
    assert 0 < parse_percentage(row["Windows sampled"]) < 0.05
    assert float(row["Largest difference in a probability"]) < 0.05


def test_sites_estimates_the_planted_fraction_and_controls_the_fdr(capsys):
    ((row,),) = run_script(sites, capsys, "--trials", 1, "--max-cases", 1).tables
    assert row["Planted share"] == "60%"
    assert parse_percentage(row["Estimated share"]) == pytest.approx(0.6, abs=0.1)
    assert 0 < parse_percentage(row["False"]) <= 0.15


def test_spacing_detects_a_planted_gap_and_none_in_null_peaks(capsys, monkeypatch, tmp_path):
    replace_peer_programs(monkeypatch, tmp_path, spamo=SPAMO_STUB)
    sizes = ["--trials", 1, "--power-peaks", 2000, "--null-sets", 1, "--null-peaks", 500]
    (power_row,), null_table = run_script(spacing, capsys, "power", "nulls", *sizes).tables
    assert power_row["Found at the gap"] == "1"
    assert power_row["Among 100 other partners"] == "1"
    assert power_row["SpaMo"] == "1"
    assert get_column(null_table, "Partners") == ["Given", "Discovered"]
    assert get_column(null_table, "That give one") == ["0", "0"]


@requires_real_data
def test_spacing_detects_known_pairs_and_times_the_command_without_spamo(capsys, monkeypatch, tmp_path):
    replace_peer_programs(monkeypatch, tmp_path)
    output = run_script(spacing, capsys, "real", "speed", "--timed-peaks", 100, "--repeats", 1)
    pair_table, speed_table = output.tables
    assert get_column(pair_table, "Gap") == ["1", "10", "8"]
    assert get_column(speed_table, "Bases a peak") == ["101", "500"]
    assert "SpaMo, s" not in speed_table[0]
    assert "spamo is not on PATH" in output.text


@requires_real_data
def test_speed_times_each_input_size_and_streme(capsys, monkeypatch, tmp_path):
    replace_peer_programs(monkeypatch, tmp_path, streme=STREME_STUB)
    sizes = ["--max-peaks", 100, "--copies", 2, "--repeats", 1]
    size_table, streme_table = run_script(speed, capsys, *sizes, "--datasets", "JUND", "ecoli_CRP").tables
    assert get_column(size_table, "FOXA1 peaks") == ["50", "100", "200"]
    assert all(float(cell) > 0 for cell in get_column(size_table, "CPU s"))
    assert get_column(streme_table, "Half of the set") == ["JUND", "Mean"]
