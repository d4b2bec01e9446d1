"""Tests of reading and filtering the output of somatic variant callers and HLA typing tools."""

import pytest
from Bio.Seq import Seq, reverse_complement
from genes import SyntheticDataset, format_mutation_table, format_vcf
from polars.testing import assert_frame_equal

import bychance
from bychance import InputError
from bychance.api.selection.hla import read_hla_typing

GERMLINE = "marked as germline"
IN_NORMAL = "carried by the normal"
NO_MUTANT_READS = "no mutant read in this sample"
MISSING_POSITION_OR_ALLELE = "no position or allele"


@pytest.fixture(scope="module")
def c_to_t_positions(dataset):
    """The 1-based positions of widely spaced coding C>T substitutions."""
    positions = [
        position for position, alt in dataset.enumerate_substitutions() if dataset.genome[position - 1] + alt == "CT"
    ]
    return positions[::25]


def format_caller_vcf(positions, sample_names, record_suffixes, meta_lines=""):
    """Return a VCF with a C>T record for each of `record_suffixes`: its space-separated INFO, FORMAT and samples."""
    header = f"##fileformat=VCFv4.2\n{meta_lines}#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT {sample_names}\n"
    records = [
        f"1 {position} . C T . PASS {suffix}\n" for position, suffix in zip(positions, record_suffixes, strict=False)
    ]
    return (header + "".join(records)).replace(" ", "\t")


# For each caller: its sample names, and the expected filter status of each record.
CALLER_CASES = {
    "VarScan": ("NORMAL TUMOR", {
        "SOMATIC;SS=2 GT:RD:AD 0/0:40:0 0/1:30:9": "counted",
        "SS=1 GT:RD:AD 0/1:20:20 0/1:20:20": GERMLINE,
        "DP=9;SS=3;SSC=1 GT:RD:AD 0/1:20:20 1/1:0:40": GERMLINE,
        "SS=5 GT:RD:AD 0/1:20:20 0/1:20:20": IN_NORMAL,
        "SS=2;QSS=1 GT:RD:AD 0/0:40:0 0/1:30:0": NO_MUTANT_READS,
    }),
    "VarDict": ("x x-match", {
        "STATUS=StrongSomatic GT:AD 0/1:30,9 0/0:40,0": "counted",
        "STATUS=LikelySomatic GT:AD 0/1:30,9 0/1:60,2": "counted",
        "STATUS=Germline GT:AD 0/1:30,9 0/0:40,0": GERMLINE,
        "STATUS=LikelyLOH GT:AD 0/1:30,9 0/0:40,0": GERMLINE,
        "STATUS=AFDiff GT:AD 0/1:30,9 0/0:40,0": GERMLINE,
    }),
    "Strelka": ("NORMAL TUMOR", {
        "NT=ref;QSS=3 DP:AU:CU:GU:TU 40:0,0:39,39:0,0:1,1 40:0,0:30,30:0,0:10,10": "counted",
        "NT=het DP:AU:CU:GU:TU 40:0,0:20,20:0,0:20,20 40:0,0:30,30:0,0:10,10": IN_NORMAL,
        "NT=ref DP:AU:CU:GU:TU 40:0,0:40,40:0,0:0,0 40:9,9:30,30:0,0:0,1": NO_MUTANT_READS,
    }),
    "MuSE and FreeBayes": ("TUMOR b7", {
        ". GT:SS 0/1:2 0/0:.": "counted",
        ". GT:AD 0/1:. ./.": "counted",
        ". GT:SS 0/1:1 0/0:.": GERMLINE,
        ". GT 0/1 0|1": IN_NORMAL,
        ". GT:DP:AO 0/1:30:0 0/0:30:0": NO_MUTANT_READS,
    }),
}  # fmt: skip


@pytest.mark.parametrize("caller", CALLER_CASES)
def test_dnds_counts_only_somatic_vcf_calls(c_to_t_positions, run_dnds, caller):
    sample_names, status_by_record = CALLER_CASES[caller]
    result = run_dnds(format_caller_vcf(c_to_t_positions, sample_names, status_by_record), all_calls=True)
    assert result.mutations["fate"].to_list() == list(status_by_record.values())
    assert any("line" in warning and "excluded" in warning for warning in result.warnings)


def test_dnds_does_not_treat_second_tumour_as_normal(c_to_t_positions, run_dnds):
    vcf_text = format_caller_vcf(c_to_t_positions, "left right", [". GT 0/1 0/1"])
    assert run_dnds(vcf_text, tumour_sample="left").mutations["fate"].to_list() == ["counted"]


def test_dnds_counts_only_somatic_maf_calls(c_to_t_positions, run_dnds):
    status_by_row = {
        "C T Somatic 30 9 40 1 C": "counted",
        "T - Unknown 0 0 NA NA NA": "counted",
        "C - Somatic 30 9 40 0 C": "not a single-base substitution",
        "C T Germline 30 9 40 0 C": GERMLINE,
        "C T LOH 30 9 40 0 C": GERMLINE,
        "C T Somatic 30 0 40 0 C": NO_MUTANT_READS,
        "C T Somatic 30 9 20 20 C": IN_NORMAL,
        "C T Somatic 30 9 NA NA T": IN_NORMAL,
    }
    header = (
        "Chromosome Start_Position Reference_Allele Tumor_Seq_Allele1 Tumor_Seq_Allele2 Mutation_Status t_ref_count "
        "t_alt_count n_ref_count n_alt_count Match_Norm_Seq_Allele2\n"
    )
    lines = [f"1 {position} C {row}\n" for position, row in zip(c_to_t_positions, status_by_row, strict=False)]
    maf_text = (header + "".join(lines)).replace(" ", "\t")
    assert run_dnds(maf_text).mutations["fate"].to_list() == list(status_by_row.values())


def test_joint_vcf_assigns_calls_to_each_tumour(dataset, dataset_directory, c_to_t_positions, run_dnds, tmp_path):
    alt_depths = ((9, 0), (0, 9), (0, 9), (9, 9))
    records = [f". GT:AD 0/0:40,0 0/1:30,{first} 0/1:30,{second}" for first, second in alt_depths]
    meta_lines = "##normal_sample=N\n##tumor_sample=R1\n##tumor_sample=R2\n"
    vcf_text = format_caller_vcf(c_to_t_positions, "N R1 R2", records, meta_lines)
    for tumour_sample, expected_count in (("R1", 2), ("R2", 3), (None, 4)):
        assert run_dnds(vcf_text, tumour_sample=tumour_sample).statistics["mutations"]["counted"] == expected_count

    reference = dataset_directory / "ref"
    samples = bychance.dnds_cohort(vcf_text, dataset.bed, reference).samples
    assert samples["Sample"].to_list() == ["R1", "R2"]
    assert (samples["ON_Mutations"] + samples["OFF_Mutations"]).to_list() == [2, 3]

    for patient in "ab":
        (tmp_path / f"{patient}.vcf").write_text(vcf_text)
    assert bychance.dnds_cohort(tmp_path, dataset.bed, reference).samples["Sample"].to_list() == ["a", "b"]


@pytest.mark.parametrize(("background_count", "expected_status"), [(40, "part of a doublet"), (2500, "counted")])
def test_doublet_on_one_line_equals_doublet_on_two(dataset, run_dnds, rng, background_count, expected_status):
    doublet_starts = [gene.positions[12] + 1 for gene in dataset.genes[:-1:2]]
    background_calls = [
        (position, ref, alt)
        for position, ref, alt in dataset.draw_mutations(rng, background_count)
        if all(abs(position - start) > 2 for start in doublet_starts)
    ]
    one_line_calls = []
    two_line_calls = []
    for start in doublet_starts:
        ref = dataset.genome[start - 1 : start + 1]
        alt = "".join(map(reverse_complement, ref))
        one_line_calls.append((start, ref, alt))
        two_line_calls += [(start, ref[0], alt[0]), (start + 1, ref[1], alt[1])]
    one_line_result = run_dnds(format_vcf(background_calls + one_line_calls))
    two_line_result = run_dnds(format_vcf(background_calls + two_line_calls))
    assert_frame_equal(one_line_result.results, two_line_result.results)
    for result in (one_line_result, two_line_result):
        assert set(result.mutations[len(background_calls) :]["fate"]) == {expected_status}


def test_malformed_call_is_an_error_only_if_it_could_count(dataset, dataset_directory, c_to_t_positions, run_dnds):
    valid_table = format_mutation_table([(c_to_t_positions[0], "C", "T")])
    for fields in ("NA - NA", "? AT A", "70 N duplication", "70 C +AG", "70 C none", "NA C T", "70-400 C <DEL>"):
        result = run_dnds(valid_table + f"S 1 {fields}\n".replace(" ", "\t"))
        assert result.mutations["fate"].to_list() == ["counted", MISSING_POSITION_OR_ALLELE]
        assert any("line 3" in warning for warning in result.warnings)
    for fields in ("7x C T", "70 C 5"):
        with pytest.raises(InputError, match="line 3"):
            run_dnds(valid_table + f"S 1 {fields}\n".replace(" ", "\t"))

    indel_without_sample = "\t1\t70\tAT\tA\n"
    cohort_result = bychance.dnds_cohort(valid_table + indel_without_sample, dataset.bed, dataset_directory / "ref")
    assert len(cohort_result.samples) == 1

    vcf_text = format_caller_vcf(c_to_t_positions, "NORMAL TUMOR", ["SS=2 GT 0/0 0/1"] * 2)
    slash_separated_alts = vcf_text.replace("\tT\t", "\tT/A\t", 1)
    statuses = run_dnds(slash_separated_alts).mutations["fate"].to_list()
    assert statuses == ["counted", "not called in the tumour", "counted"]


def test_vep_minimal_alleles_are_mapped_by_location(dataset, c_to_t_positions, run_dnds):
    position = c_to_t_positions[3]
    minimal_line = dataset.format_vep([(position, "C", "T")])
    previous_base = dataset.genome[position - 2]
    padded_line = minimal_line.replace(f"1_{position}_C/T", f"1_{position}_{previous_base}C/{previous_base}T")
    columns = ["pos", "cds_position", "effect", "fate"]
    assert run_dnds(padded_line).mutations[columns].rows() == run_dnds(minimal_line).mutations[columns].rows()


HLA_TYPING_FILES = {
    "P_1_result.tsv": "\tA1\tA2\tB1\tB2\tC1\tC2\tReads\tObjective\n0\tA*02:01\tA*02:01\tB*07:02\tB*07:02\t\t\t9\t8.1\n"
    "1\tA*02:01\tA*03:01\tB*07:02\tB*07:02\t\t\t90\t87\n",
    "P_1/winners.hla.txt": "HLA-A\thla_a_02_01_01_01\thla_a_03_01_01_02n\nHLA-B\thla_b_07_02_01\thla_b_07_02_01\n",
    "P_1_final.result.txt": "A\tHLA-A*02:01:01\t-\nB\tHLA-B*07:02:01\tHLA-B*07:02:01\nDRB5\tNot typed\tNot typed\n"
    "DRA\tHLA-DRA*01:01:01\t-\nDMA\tHLA-DMA*01:01:01\t-\nH\tHLA-H*02:04\t-\nY\tNot typed\tNot typed\n",
    "P_1.genotype.json": '{"A": ["A*02:01:01", "A*03:01:01:02N"],\n "B": ["B*07:02:01"], "DQA1": ["DQA1*05:03"]}',
}


@pytest.mark.parametrize("filename", HLA_TYPING_FILES)
def test_hla_option_reads_typing_tool_output(dataset, dataset_directory, rng, filename, tmp_path):
    binders = "".join(
        f"ENST001\t{20 * index}\t{20 * index + 9}\tHLA-{allele}\n"
        for index, allele in enumerate(("A0201", "A0301", "B0702"))
    )
    typing_directory = tmp_path / "types"
    typing_path = typing_directory / filename
    typing_path.parent.mkdir(parents=True)
    typing_path.write_text(HLA_TYPING_FILES[filename])
    assert bychance.hla_regions(str(typing_path), binders)["start"].to_list() == [0, 40]

    def run_cohort(calls, hla):
        return bychance.dnds_cohort(calls, None, dataset_directory / "ref", hla=hla, binders=binders, resamples=100)

    mutations = dataset.draw_mutations(rng, 300)
    expected = run_cohort(format_vcf(mutations), {"mutations": "A*02:01,B*07:02"})
    assert_frame_equal(run_cohort(format_vcf(mutations), typing_path).samples, expected.samples)
    two_patients = format_mutation_table(mutations, "P") + format_mutation_table(mutations, "P_1", include_header=False)
    assert run_cohort(two_patients, typing_directory).samples["Sample"].to_list() == ["P_1"]


def test_hla_regions_skips_null_alleles_and_pairs_class_ii_chains(dataset, dataset_directory):
    protein = str(Seq(dataset.genes[1].cds).translate())
    netmhcpan_output = " Pos MHC Peptide Identity Score_EL %Rank_EL\n" + "".join(
        f" 1 {allele} {protein[start : start + 15]} ENST001 0.9 0.2\n"
        for start, allele in ((10, "DRB1_0101"), (50, "HLA-DQA10501-DQB10201"), (90, "HLA-A*24:02"))
    )
    expected_starts_by_alleles = {
        "DRB1*01:01 DQA1*05:01": [10],
        "DQA1*05:01:01 DQB1*02:01 A*24:02:01:02L": [50, 90],
        "A*24:02N": [],
    }
    for alleles, expected_starts in expected_starts_by_alleles.items():
        regions = bychance.hla_regions(alleles, netmhcpan_output, dataset_directory / "ref")
        assert regions["start"].to_list() == expected_starts


def test_hla_regions_rejects_mutant_peptides(dataset, dataset_directory):
    protein = str(Seq(dataset.genes[1].cds).translate())
    mhcflurry_output = "allele,peptide,mhcflurry_affinity_percentile\n"
    for start in range(5, 99, 9):
        wild_type = protein[start : start + 9]
        new_residue = "Y" if wild_type[4] == "W" else "W"
        mhcflurry_output += f"HLA-A0201,{wild_type[:4]}{new_residue}{wild_type[5:]},0.1\n"
    with pytest.raises(InputError, match="mutant peptides"):
        bychance.hla_regions("A*02:01", mhcflurry_output, dataset_directory / "ref")


@pytest.mark.parametrize("options", [{}, {"whole_genome": True}, {"callable_regions": "1\t500\t7000\n"}])
def test_dnds_result_is_independent_of_call_batch_size(dataset, run_dnds, rng, monkeypatch, options):
    calls = format_vcf([*dataset.draw_mutations(rng, 900), (40, "AT", "A")]) + "chr9\t5\t.\tA\tC\t.\tPASS\t.\n"
    expected = run_dnds(calls, **options)
    monkeypatch.setattr("bychance.selection.calls.filter_status._MAX_SAMPLED_CALLS", 10)
    for module in ("filter_status", "cds_mapping", "recurrence"):
        monkeypatch.setattr(f"bychance.selection.calls.{module}.CALL_BATCH_SIZE", 200)
    batched = run_dnds(calls, **options)
    assert batched.mutations.equals(expected.mutations)
    assert batched.results.equals(expected.results)
    assert batched.warnings == expected.warnings


def test_dnds_accepts_chromosome_names_formatted_as_floats(dataset, run_dnds, rng):
    calls = format_mutation_table(dataset.draw_mutations(rng, 300))
    assert run_dnds(calls.replace("S\t1\t", "S\t1.0\t")).results.equals(run_dnds(calls).results)


@pytest.mark.parametrize(("chromosome", "numeric_name"), [("X", "23"), ("chrY", "chr24")])
def test_numeric_sex_chromosome_names_require_human_karyotype(
    dataset, run_dnds, rng, tmp_path, chromosome, numeric_name
):
    def build_reference_with(autosome):
        """Build a reference with the dataset's genes on `chromosome`, and one other gene on `autosome`."""
        other_dataset = SyntheticDataset(seed=2, gene_count=1)
        other_gtf = other_dataset.gtf.replace("ENST", "OTHER").replace("chr1", autosome)
        gtf_path = tmp_path / "genes.gtf"
        gtf_path.write_text(dataset.gtf.replace("chr1", chromosome) + other_gtf)
        genome = {chromosome: dataset.genome, autosome: other_dataset.genome}
        return bychance.build_reference(genome=genome, gtf=gtf_path)

    calls = format_mutation_table(dataset.draw_mutations(rng, 300))
    named_calls = calls.replace("S\t1\t", f"S\t{chromosome}\t")
    numbered_calls = calls.replace("S\t1\t", f"S\t{numeric_name}\t")
    reference = build_reference_with("22")
    genome_length = len(dataset.genome)
    result = run_dnds(numbered_calls, reference=reference, callable_regions=f"{numeric_name}\t0\t{genome_length}\n")
    expected = run_dnds(named_calls, reference=reference, callable_regions=f"{chromosome}\t0\t{genome_length}\n")
    assert_frame_equal(result.results, expected.results)
    with pytest.raises(InputError, match=f"has no chromosome '{numeric_name}'"):
        run_dnds(numbered_calls, reference=build_reference_with("38"))


def test_dnds_warning_lists_unknown_chromosomes(dataset, run_dnds, rng):
    unknown_chromosome_calls = "S\tNC_000023.10\t5\tA\tC\nS\t7\t9\tA\tC\n"
    result = run_dnds(format_mutation_table(dataset.draw_mutations(rng, 300)) + unknown_chromosome_calls)
    assert "excluded 2 mutations on chromosomes that the reference lacks (7, NC_000023.10)" in result.warnings


def test_dnds_summary_distinguishes_low_power_from_no_difference(dataset, run_dnds, rng):
    assert run_dnds(format_vcf(dataset.draw_mutations(rng, 60))).finding.startswith("There are too few mutations")
    assert "does not differ" in run_dnds(format_vcf(dataset.draw_mutations(rng, 1500))).finding


def test_read_hla_typing_accepts_allele_column_before_patient():
    assert read_hla_typing("A*02:01\tP1\nB*07:02\tP2\n") == {"p1": {"HLA-A*02:01"}, "p2": {"HLA-B*07:02"}}


def test_dnds_cohort_reports_zero_calls_for_header_only_table(dataset, dataset_directory):
    with pytest.raises(InputError, match="none usable in 0 calls"):
        bychance.dnds_cohort(format_mutation_table([]), dataset.bed, dataset_directory / "ref")


def test_build_reference_rejects_non_utf8_names(dataset, dataset_directory, tmp_path):
    drivers_path = tmp_path / "drivers.txt"
    drivers_path.write_bytes("ENST001\nMüller\n".encode("cp1252"))
    gtf_path = tmp_path / "genes.gtf"
    gtf_path.write_bytes(dataset.gtf.replace("SENST001", "Müller").encode("cp1252"))
    for inputs in ({"gtf": dataset_directory / "genes.gtf", "drivers": drivers_path}, {"gtf": gtf_path}):
        with pytest.raises(InputError, match="is not valid UTF-8"):
            bychance.build_reference(genome=dataset_directory / "genome.fa", **inputs)
