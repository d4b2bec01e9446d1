"""Smoke tests of the scripts in benchmarks/homology."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from benchmark_scripts.script_runner import get_column, replace_peer_programs, run_script

from benchmarks.common import get_peer_python, has_peer_module, write_fasta_records
from benchmarks.homology import (
    agreement,
    decoys,
    deep,
    exact_peers,
    fast,
    obvious,
    parameters,
    profiles_and_frames,
    reversed_proteins,
    scale,
    scop40,
    shared_segments,
    speed,
)

requires_small_data = pytest.mark.usefixtures("use_small_data")
# `(alphabet, query, targets, output)`. BLOSUM62 scores W against W as 11. The DNA query matches on its minus strand.
EXACT_PEER_CASES = [
    ("protein", "WWW", ["GWWWG", "GWG"], "33 44\n"),
    ("dna", "AAAAC", ["GTTTT"], "10 10\n"),
]


def skip_without_programs(*programs):
    missing_programs = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing_programs), reason=f"not on PATH: {', '.join(missing_programs)}")


def write_exact_peer_inputs(directory, query, targets):
    """Write the sequence `query` and the list `targets` to two FASTA files in `directory`, and return their paths."""
    queries_path = write_fasta_records([("query", query)], directory / "queries.fa")
    return queries_path, write_fasta_records(enumerate(targets), directory / "targets.fa")


@requires_small_data
@pytest.mark.parametrize("flags", [["--decoys", "reversed"], ["--plain"]])
def test_decoys_false_hits_are_near_evalue(capsys, flags):
    output = run_script(decoys, capsys, "--queries", 10, "--lengths", 50, "--residues", 5000, *flags)
    (table,) = output.tables
    assert len(table) == len(decoys.SCORING_OPTIONS)
    assert table[1]["Scheme"] == "BLOSUM62 with gaps 11/1"
    for row in table[:4]:
        ratio_at_evalue_10 = float(row["Length 50"].split(", ")[-1])
        assert 0.3 < ratio_at_evalue_10 < 2
    assert re.search(r"\d+ of 18 within a factor of 1\.5", output.text)


@pytest.mark.deep
@requires_small_data
def test_deep_runs_every_job(capsys, tmp_path):
    pytest.importorskip("torch")
    flags = "--joined-queries", 1, "--joined-targets", 5, "--proteome-step", 40, "--whole-queries", 3, "--set-size", 2
    output = run_script(deep, capsys, tmp_path, *flags)
    (scop_row,), joined_table, (proteome_row,), whole_table, category_table, segment_table = output.tables
    assert float(scop_row["Sensitivity"]) > 0.3
    assert get_column(joined_table, "Targets") == ["alone", "joined"]
    assert joined_table[0]["Aligned within the domain"] == "100.0%"
    assert proteome_row["Pairs lost"] == "0"
    assert "residues are embedded a CPU second" in output.text
    assert get_column(whole_table, "Mode") == ["deep", "exact"]
    assert float(whole_table[0]["True pairs at 0.01"]) > 0.5
    assert get_column(category_table, "Pairs") == ["2"] * 8
    assert get_column(segment_table, "Pairs") == ["2"] * 7


@pytest.mark.parametrize(("alphabet", "query", "targets", "expected_output"), EXACT_PEER_CASES)
def test_exact_peers_prints_parasail_scores(capsys, tmp_path, alphabet, query, targets, expected_output):
    paths = write_exact_peer_inputs(tmp_path, query, targets)
    assert run_script(exact_peers, capsys, "parasail", alphabet, *paths).text == expected_output


@pytest.mark.parametrize(("alphabet", "query", "targets", "expected_output"), EXACT_PEER_CASES)
def test_exact_peers_prints_pyopal_scores(tmp_path, alphabet, query, targets, expected_output):
    if not has_peer_module("pyopal"):
        pytest.skip("BYCHANCE_PEER_PYTHON does not name an interpreter with pyopal")
    paths = write_exact_peer_inputs(tmp_path, query, targets)
    command = [get_peer_python(), exact_peers.__file__, "pyopal", alphabet, *paths]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == expected_output


def test_exact_peers_needs_only_python_3_13_and_peer_libraries():
    syntax_tree = ast.parse(Path(exact_peers.__file__).read_bytes(), feature_version=(3, 13))
    imported_modules = set()
    for node in ast.walk(syntax_tree):
        if isinstance(node, ast.Import):
            imported_modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported_modules.add(node.module)
    assert imported_modules - sys.stdlib_module_names == {"parasail", "pyopal", "scoring_matrices"}


@requires_small_data
def test_fast_recalls_exact_search_pairs(capsys, tmp_path):
    size_flags = "--genes", 6, "--reads", 5, "--sample-copies", 1, "--long-query-length", 500
    (table,) = run_script(fast, capsys, tmp_path, *size_flags, "--query-step", 1, "--diamond-modes", "fast").tables
    fast_mode_rows = [row for row in table if row["Tool"] == "bychance, fast"]
    proteome_recall, bacteria_recall, pair_count, gene_recall, read_recall, locus_count, _ = get_column(
        fast_mode_rows, "Recall"
    )
    assert min(map(float, [proteome_recall, bacteria_recall, gene_recall, read_recall])) > 0.9
    assert int(pair_count.removesuffix(" pairs")) > 0
    assert int(locus_count.removesuffix(" loci")) >= 2
    tools = get_column(table, "Tool")
    assert tools.count("bychance, exact") == 4
    assert ("DIAMOND --fast" in tools) == bool(shutil.which("diamond"))
    assert ("blastn" in tools) == bool(shutil.which("blastn"))


@requires_small_data
@skip_without_programs("jackhmmer", "makeblastdb", "blastp")
def test_obvious_finds_self_hits_and_family_members(capsys, tmp_path):
    family_table, homologue_table = run_script(obvious, capsys, tmp_path, 10).tables
    (thioredoxin_row,) = [row for row in family_table if row["Family"] == "thioredoxin"]
    assert int(thioredoxin_row["jackhmmer at 0.001"]) > 0
    assert int(thioredoxin_row["Ours"]) > 0
    assert get_column(homologue_table, "Proteins") == ["ecoli_k12.faa.gz", "uniprot_sample.faa.gz"]
    for cell in get_column(homologue_table, "Find themselves best"):
        found_count, expected_count = map(int, cell.split(" of "))
        assert found_count == expected_count > 0


def test_scripts_exit_without_any_of_their_peers(capsys, tmp_path, monkeypatch):
    replace_peer_programs(monkeypatch, tmp_path)
    with pytest.raises(SystemExit, match="requires jackhmmer or blastp"):
        obvious.main([str(tmp_path)])
    with pytest.raises(SystemExit, match=r"requires BLAST\+ or HMMER"):
        profiles_and_frames.main([])
    assert "blastx is not installed" in capsys.readouterr().err


@pytest.mark.usefixtures("data_directory")
def test_parameters_meets_lambda_targets(capsys):
    (table,) = run_script(parameters, capsys, "--gapped-schemes", 1).tables
    assert get_column(table, "Schemes") == ["10", "10", "1", "1"]
    assert get_column(table, "Target") == ["1%: met", "1%: met", "3%: met", ""]


@requires_small_data
@skip_without_programs("makeblastdb", "blastx", "jackhmmer", "hmmbuild", "hmmsearch")
def test_profiles_and_frames_finds_all_peer_hits(capsys):
    (table,) = run_script(profiles_and_frames, capsys, "--contig-length", 15_000, "--profiles", 2).tables
    assert get_column(table, "To find") == ["blastx's loci at E ≤ 1e-5", "hmmsearch's hits at E ≤ 0.001"]
    for row in table:
        assert int(row["Found"]) == int(row["Number"]) >= 2


@requires_small_data
def test_reversed_proteins_has_few_significant_false_hits(capsys):
    flags = "--bacillus-queries", 3, "--category-queries", 2, "--threads", 1
    (table,) = run_script(reversed_proteins, capsys, *flags).tables
    assert table[0]["Proteins"] == "3 of *B. subtilis* against *E. coli*"
    assert table[2]["Proteins"].startswith("2 membrane proteins")
    for row in table:
        assert float(row["E ≤ 0.01"]) < 1
        assert float(row["E ≤ 10"]) > 0


@requires_small_data
def test_scale_measures_streaming_and_cluster_costs(capsys):
    flags = "--search-millions", 1, "--read-millions", 1, "--queries", 2, "--tasks", 12
    streaming_table, cost_table = run_script(scale, capsys, *flags).tables
    assert get_column(streaming_table, "Threads") == ["1", "2"]
    cell_by_cost = {row["Cost"]: row["Measured"] for row in cost_table}
    assert len(cell_by_cost) == 7
    assert 1 <= float(cell_by_cost["Bytes sent once, for each letter of the targets"]) < 2
    task_count = re.search(r"\((\d+) tasks\)", cost_table[-1]["Measured"])[1]
    assert int(task_count) >= 12


@requires_small_data
def test_scop40_scores_bychance_and_installed_peers(capsys):
    metric_table, posterior_table = run_script(scop40, capsys, "--queries", 2, "--repeats", 1).tables
    installed_peers = [peer for peer in ("ssearch36", "blastp", "mmseqs", "jackhmmer") if shutil.which(peer)]
    assert get_column(metric_table, "Tool") == ["default", "fast", "best", "rounds", *installed_peers]
    assert float(metric_table[0]["Sensitivity"]) > 0.2
    assert get_column(posterior_table, "Posteriors") == ["default", "rounds"]


@requires_small_data
def test_speed_scores_equal_parasail_scores(capsys):
    size_flags = "--protein-queries", 2, "--dna-queries", 1, "--long-query-length", 500, "--pair-length", 500
    # Limiting the run to AVX2 would compile all kernels again.
    output = run_script(speed, capsys, *size_flags, "--repeats", 1, "--instruction-sets", "avx512")
    startup_table, peer_table, thread_table = output.tables
    assert startup_table[2]["Job"] == "`align`, two related 0.5 kb sequences"
    assert [row["Run"] for row in peer_table if row["Tool"] == "parasail"] == ["protein", "dna"]
    assert len(thread_table) == 3
    assert "Scores of the protein run equal parasail's: met" in output.text
    assert "Scores of the dna run equal parasail's: met" in output.text


@requires_small_data
@skip_without_programs("makeblastdb", "blastp", "phmmer", "hmmsearch", "jackhmmer")
def test_agreement_finds_the_peers_confident_pairs(capsys):
    flags = "--proteomes", "uniprot_sample.faa.gz", "--queries", 100, "--models", 60, "--families", 2
    (pair_row,), (pfam_row,), (round_row,) = run_script(agreement, capsys, *flags).tables
    assert int(pair_row["Pairs in blastp and phmmer"]) > 0
    assert pair_row["Missed"] == pfam_row["Missed"] == "0 (0.0%)"
    assert round_row["Found"].endswith("(100.0%)")


@pytest.mark.usefixtures("data_directory")
def test_shared_segments_mislead_only_the_constant_background(capsys):
    (table,) = run_script(shared_segments, capsys, "--count", 30).tables
    default_ratios, constant_ratios = (
        map(float, get_column(table, name)) for name in ("p ≤ 0.001", "`--no-mask`, p ≤ 0.001")
    )
    assert len(table) == 9
    assert 3 * sum(default_ratios) < sum(constant_ratios)
