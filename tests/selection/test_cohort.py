"""`dnds cohort`, and the regions that HLA alleles present."""

from pathlib import Path

import polars as pl
import pytest
from Bio.Seq import Seq
from genes import AMINO_ACID_BY_CODON, format_mutation_table, format_vcf
from polars.testing import assert_frame_equal

import bychance
from bychance import InputError

BOUND_RESIDUES_BY_ALLELE = {"HLA-A0201": (10, 50), "HLA-B0702": (50, 90), "HLA-C0701": (90, 130)}
ALLELES = list(BOUND_RESIDUES_BY_ALLELE)
EDITED_RETENTION_PROBABILITY = 0.3


@pytest.fixture
def binders(dataset):
    """A BED table of binders in which each allele binds the same residues of every gene."""
    return "".join(
        f"{gene.name}\t{start}\t{end}\t{allele}\n"
        for gene in dataset.genes
        for allele, (start, end) in BOUND_RESIDUES_BY_ALLELE.items()
    )


def simulate_immune_editing(dataset, mutations, allele, rng):
    """Return `mutations` without a random 70% of the nonsynonymous ones in the residues that `allele` binds."""
    start, end = BOUND_RESIDUES_BY_ALLELE[allele]
    neoantigens = {
        substitution
        for substitution, (_, cds_offset, _, _, ref_codon, alt_codon) in dataset.enumerate_substitutions().items()
        if start <= cds_offset // 3 < end and AMINO_ACID_BY_CODON[ref_codon] != AMINO_ACID_BY_CODON[alt_codon]
    }
    return [
        (position, ref, alt)
        for position, ref, alt in mutations
        if (position, alt) not in neoantigens or rng.random() < EDITED_RETENTION_PROBABILITY
    ]


def test_dnds_cohort_detects_immune_editing_in_one_group(dataset, dataset_directory, binders, rng):
    hla_types = {f"P{index}": [ALLELES[index % 3]] for index in range(60)}
    groups = {patient: "edited" if index % 2 else "neutral" for index, patient in enumerate(hla_types)}
    calls = format_mutation_table([])
    for patient, (allele,) in hla_types.items():
        mutations = dataset.draw_mutations(rng, 100)
        if groups[patient] == "edited":
            mutations = simulate_immune_editing(dataset, mutations, allele, rng)
        calls += format_mutation_table(mutations, patient, include_header=False)
    result, two_thread_result = (
        bychance.dnds_cohort(
            calls, None, dataset_directory / "ref", hla=hla_types, binders=binders, groups=groups, threads=thread_count
        )
        for thread_count in (1, 2)
    )
    assert_frame_equal(result.pooled, two_thread_result.pooled, check_exact=True)
    contrast = result.contrasts.row(0, named=True)
    assert 0.1 < contrast["Low_CI"] < contrast["Ratio_of_Ratios"] < contrast["High_CI"] < 1
    assert contrast["Pvalue"] < 0.01
    assert "which is a sign of immune selection" in result.finding.splitlines()[1]
    _, edited_row, neutral_row = result.pooled.filter(Kind="nonsynonymous").to_dicts()
    assert max(edited_row["Pvalue"], edited_row["HLA_Swap_Pvalue"]) < 0.01
    assert min(neutral_row["Pvalue"], neutral_row["HLA_Swap_Pvalue"]) > 0.01


def test_hla_permutation_ignores_depletion_in_epitopes_of_all_patients(dataset, dataset_directory, binders, rng):
    hla_types = {f"P{index}": ["A*02:01", ALLELES[1 + index % 2]] for index in range(60)}
    calls = format_mutation_table([])
    for patient in hla_types:
        mutations = simulate_immune_editing(dataset, dataset.draw_mutations(rng, 150), "HLA-A0201", rng)
        calls += format_mutation_table(mutations, patient, include_header=False)
    result = bychance.dnds_cohort(calls, None, dataset_directory / "ref", hla=hla_types, binders=binders)
    row = result.pooled.row(0, named=True)
    assert result.finding.startswith("There is no sign of immune selection")
    assert row["Pvalue"] < 0.01 < row["HLA_Swap_Pvalue"]


def test_cohort_sample_rows_match_single_patient_runs(dataset, dataset_directory, run_dnds, rng, run_command):
    mutation_counts = {"a": 300, "b": 200, "c": 2}
    mutations = {patient: dataset.draw_mutations(rng, count) for patient, count in mutation_counts.items()}
    regions = {"a": dataset.bed, "b": "ENST001\t5\t80\nENST004\t5\t80\n", "c": dataset.bed}
    Path("calls").mkdir()
    Path("own").mkdir()
    for patient in mutations:
        Path(f"calls/{patient}.vcf").write_text(format_vcf(mutations[patient], "\tFORMAT\tNORMAL\tTUMOR"))
        Path(f"own/{patient.upper()}.bed").write_text(regions[patient])
    Path("calls/again.txt").write_text(format_vcf(mutations["a"][:100]))
    sheet_lines = [
        "Sample,Patient,VCF,Regions",
        "a2,a,calls/again.txt,own/A.bed",
        *(f"{patient},,calls/{patient}.vcf,own/{patient.upper()}.bed" for patient in mutations),
    ]
    Path("sheet.csv").write_text("\n".join(sheet_lines))
    common_flags = ["--reference", dataset_directory / "ref", "-o", "out"]
    for output_name, input_flags in (("directory", ["-i", "calls", "-b", "own"]), ("sheet", ["-i", "sheet.csv"])):
        status, _, _ = run_command("dnds", "cohort", *input_flags, *common_flags, "-n", output_name)
        assert status == 0
    assert Path("out/directory.samples.tsv").read_text() == Path("out/sheet.samples.tsv").read_text()

    samples = pl.read_csv("out/directory.samples.tsv", separator="\t", null_values="NA")
    assert samples.select("Sample", "Too_Small").rows() == [("a", False), ("b", False), ("c", True)]
    pooled_columns = pl.col("^O.*_(dNdS|CI|N.|n.)$", "Pooled_Pvalue", "Katz_Pvalue")
    for row_index, patient in enumerate("ab"):
        cohort_row = samples[row_index]
        expected = run_dnds(format_vcf(mutations[patient]), regions[patient]).results.drop("Empirical_Pvalue")
        # Context weights are fitted to the whole cohort, so the within-protein ratio can differ slightly.
        assert_frame_equal(cohort_row[expected.columns], expected, check_dtypes=False, rel_tol=0.1)
        assert_frame_equal(cohort_row.select(pooled_columns), expected.select(pooled_columns), check_dtypes=False)


def test_dnds_cohort_handles_tcga_barcodes_hotspots_and_untyped_patients(dataset, dataset_directory, binders, rng):
    hotspot_position, hotspot_alt = next(
        substitution
        for substitution, (_, cds_offset, *_) in dataset.enumerate_substitutions().items()
        if cds_offset == 100
    )
    hotspot = (hotspot_position, dataset.genome[hotspot_position - 1], hotspot_alt)
    calls = format_mutation_table([])
    for index in range(20):
        mutations = [*dataset.draw_mutations(rng, 30), hotspot]
        for sample_type in ("01", "06"):
            calls += format_mutation_table(mutations, f"TCGA-AA-{index:04}-{sample_type}A-11D", include_header=False)
    hla_types = "".join(f"tcga.aa.{index:04}\tBRCA\tA*02:01,HLA-B5701\n" for index in range(19))

    def run_cohort(hla, **options):
        return bychance.dnds_cohort(calls, None, dataset_directory / "ref", hla=hla, binders=binders, **options)

    def count_hotspot_calls(result):
        return len(result.mutations.filter(pos=hotspot_position, alt=hotspot_alt, fate="counted"))

    result = run_cohort(hla_types, count_recurrent=False)
    assert result.samples["Sample"].to_list() == [f"TCGA-AA-{index:04}" for index in range(19)]
    assert count_hotspot_calls(result) == 1
    assert count_hotspot_calls(run_cohort(hla_types, count_recurrent=True)) == 38
    assert result.statistics["alleles_without_binders"] == {"HLA-B*57:01": 19}
    assert result.statistics["patients_without_regions"] == ["TCGA-AA-0019"]
    assert result.samples["Ratio_Without"].is_finite().all()
    with pytest.raises(InputError, match="line 1: 'A\\*02' is not an allele"):
        run_cohort(hla_types.replace("A*02:01", "A*02"))


def test_hla2ip_merges_binders_and_filters_transcripts(binders, run_command, caplog):
    Path("binders.bed").write_text(binders)
    arguments = ["dnds", "hla2ip", "-a", "a0201", "B*07:02", "B*57:01", "--binders", "binders.bed"]
    status, _, _ = run_command(*arguments, "-r", "ENST002", "ENST001.3", "-o", "me")
    assert status == 0
    assert Path("me.bed").read_text() == "ENST001\t10\t90\nENST002\t10\t90\n"
    assert "no binders for HLA-B*57:01" in caplog.text
    _, output, _ = run_command(*arguments, "-e", "ENST000")
    assert "ENST000" not in output


def test_hla_regions_reads_netmhcpan_and_mhcflurry_output(dataset, dataset_directory):
    protein = str(Seq(dataset.genes[1].cds).translate())
    strong_binder = protein[20:29]
    weak_binder = protein[60:69]
    netmhcpan_text = (
        "# NetMHCpan version 4.1\n-----\n Pos MHC Peptide Core Identity Score_EL %Rank_EL BindLevel\n-----\n"
        f"  21 HLA-A*02:01 {strong_binder} {strong_binder} ENST001 0.9 0.02 <= SB\n"
        f"  61 HLA-A*02:01 {weak_binder} {weak_binder} ENST001 0.1 1.5 <= WB\n"
        "Protein ENST001. Allele HLA-A*02:01. Number of high binders 1.\n"
    )
    netmhcpan_table = (
        "\t\t\tHLA-B07:02\t\tHLA-A02:01\nPos\tPeptide\tID\tEL-score\tEL_Rank\tEL-score\tEL_Rank\tAve\n"
        f"20\t{strong_binder}\tENST001\t0\t40\t0.9\t0.02\t0\n"
        f"60\t{weak_binder}\tENST001\t0.9\t0.1\t0\t9\t0\n"
    )
    mhcflurry_scan = (
        "sequence_name,pos,peptide,sample_name,affinity,best_allele,affinity_percentile\n"
        f"ENST001.2,20,{strong_binder},s,9,HLA-A*02:01,0.02\n"
        f"ENST001.2,60,{weak_binder},s,900,HLA-A*02:01,1.5\n"
    )
    mhcflurry_predictions = (
        f"allele,peptide,mhcflurry_affinity,mhcflurry_affinity_percentile\nHLA-A0201,{strong_binder},9,0.02\n"
    )
    reference = dataset_directory / "ref"
    for predictions in (netmhcpan_text, netmhcpan_table, mhcflurry_scan, mhcflurry_predictions):
        assert bychance.hla_regions("A*02:01", predictions, reference).rows() == [("ENST001", 20, 29)]
    assert len(bychance.hla_regions("A*02:01", netmhcpan_text, reference, max_rank=2)) == 2
