"""Smoke tests of the scripts in benchmarks/selection. dNdScv is either absent or replaced by a stub."""

import polars as pl
import pytest
from benchmark_scripts.script_runner import get_column, parse_percentage, replace_peer_programs, run_script

from benchmarks.selection import cohorts, confounding, genes, paired, simulations, speed
from benchmarks.selection.common import get_breast_maf_path, read_text_table

pytestmark = pytest.mark.usefixtures("data_directory")

RSCRIPT_STUB = r"""
[ "$1" = -e ] && exit 0
shift 3
for calls_path; do
    printf 'gene_name,qglobal_cv\nASXL1,0.001\nKDM6A,0.05\nRBM10,NA\n' > "$calls_path.genes"
    printf 'mle\n1\n2\n3\n4\n5\n' > "$calls_path.overall"
done
"""
"""Writes the same two result tables for every mutation file."""


def test_cohorts_estimates_the_ratio_between_groups(capsys):
    (table,) = run_script(cohorts, capsys, 1, "--neutral-patients", 20, "--selection-patients", 100).tables
    assert get_column(table, "Cohort") == ["Neutral", "ON at 0.5 in group A"]
    assert get_column(table, "A over B covered") == ["100.0%", "100.0%"]
    assert float(table[1]["A over B"]) < 1


def test_confounding_recovers_planted_ratios_under_every_confounder(capsys):
    output = run_script(confounding, capsys, 2, "--mutations", 10_000, "--patients", 60)
    run_table, cohort_table, power_table = output.tables
    for table in (run_table, cohort_table):
        assert len(table) == 5
        assert get_column(table, "Wrong sign") == ["0.0%"] * 5
        assert all(float(row["0.5 comes out as"]) < 1 < float(row["2 comes out as"]) for row in table)
    assert parse_percentage(run_table[0]["Pooled rejects"]) > parse_percentage(run_table[0]["Rejects"])
    assert get_column(power_table, "True ratio") == ["0.8", "1.25"]
    assert any(parse_percentage(cell) > 0 for cell in get_column(power_table, "Power within proteins"))


def test_genes_has_few_false_positives_in_neutral_cohorts(capsys):
    (table,) = run_script(genes, capsys, "neutral", 1).tables
    assert get_column(table, "Spectrum") == [*genes.SPECTRUM_NAMES, "All"]
    assert parse_percentage(table[-1]["With any gene at q < 0.1"]) <= 0.2


def test_genes_detects_planted_drivers_and_writes_dndscv_input(capsys, monkeypatch, tmp_path):
    replace_peer_programs(monkeypatch, tmp_path, Rscript=RSCRIPT_STUB)
    monkeypatch.setattr("gzip.decompress", lambda _: b"")  # The uncompressed genome would take 220 MB of disk.
    work_directory = tmp_path / "dndscv"
    ((bychance_row, dndscv_row),) = run_script(genes, capsys, "planted", work_directory, "--cohorts", 1).tables
    detected_count, driver_count = map(int, bychance_row["Drivers found at q < 0.1"].split(" of "))
    assert driver_count == 40
    assert detected_count > 0
    assert dndscv_row["False findings"].endswith(" of 2")
    exons = pl.read_csv(work_directory / "cds.tsv", separator="\t", schema_overrides={"chr": pl.String})
    assert (exons["last"] - exons["first"] == exons["cds_last"] - exons["cds_first"]).all()
    assert set(exons["strand"]) == {-1, 1}


def test_genes_detects_bladder_drivers_without_dndscv(capsys, monkeypatch, tmp_path):
    replace_peer_programs(monkeypatch, tmp_path)
    output = run_script(genes, capsys, "real", tmp_path)
    (table,) = output.tables
    assert "dNdScv is not installed" in output.text
    assert get_column(table, "Cohort") == ["Breast", "Bladder"]
    assert "KDM6A" in table[1]["Ours at q < 0.1"]


def test_genes_pairs_real_cohort_results_with_dndscv(capsys, monkeypatch, tmp_path):
    replace_peer_programs(monkeypatch, tmp_path, Rscript=RSCRIPT_STUB)
    (tmp_path / "genes.rda").touch()
    ((_, bladder_row),) = run_script(genes, capsys, "real", tmp_path).tables
    assert bladder_row["dNdScv at q < 0.01"] == "ASXL1"
    assert bladder_row["Nonsense"].endswith(" / 2.000")
    assert "KDM6A" in (tmp_path / "calls0.tsv.panel").read_text().split()


def test_paired_detects_a_halved_clonal_ratio(capsys):
    (table,) = run_script(paired, capsys, 1, "--patients", 5, 10, 120).tables
    assert get_column(table, "True ratio") == ["1", "1", "1", "0.5"]
    assert get_column(table, "Rejected") == ["0.0%", "0.0%", "0.0%", "100.0%"]


def test_simulations_estimates_the_planted_dnds(capsys):
    neutral_table, selection_table = run_script(
        simulations, capsys, 2, "--mutations", 200, "--selection-sets", 2
    ).tables
    assert get_column(neutral_table, "Neutral spectrum") == [*simulations.NEUTRAL_SPECTRA, "ageing, uneven genes"]
    assert get_column(selection_table, "True ON") == ["0.5", "2"]
    for row in selection_table:
        assert float(row["ON"]) == pytest.approx(float(row["True ON"]), rel=0.2)
        assert float(row["OFF"]) == pytest.approx(1, rel=0.1)
        assert row["Power, headline"] == "100%"


def test_speed_times_every_dnds_job(capsys, tmp_path):
    maf = read_text_table(get_breast_maf_path())
    sample_barcodes = maf["Tumor_Sample_Barcode"].unique(maintain_order=True).head(10)
    maf_path = tmp_path / "cohort.maf"
    maf.filter(pl.col("Tumor_Sample_Barcode").is_in(sample_barcodes.implode())).write_csv(maf_path, separator="\t")
    sizes = ["--maf", maf_path, "--draws", 100, "--binders-per-allele", 2000, "--repeats", 1]
    (table,) = run_script(speed, capsys, *sizes).tables
    assert get_column(table, "Job") == [
        "brca-exome, 100 draws and densities",
        "The same with -m",
        "One tumour, 100 draws",
        "10 patients, regions from HLA types",
        "10 patients, a BED file each",
        "Genes, in 10 exomes",
    ]
    assert all(float(cell) > 0 for cell in get_column(table, "CPU s"))
