"""`dnds run`: its counts and estimates, input formats, filters and output files."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from Bio.Seq import reverse_complement
from genes import AMINO_ACID_BY_CODON, format_mutation_table, format_vcf
from polars.testing import assert_frame_equal
from scipy import optimize

import bychance
from bychance import InputError


def solve_dnds_by_brute_force(site_counts, mutation_counts, target_name):
    """Return the dN/dS at which a region's expected number of nonsynonymous mutations equals the observed number.

    Both counters are keyed by ("ON" or "OFF", substitution class, whether it is nonsynonymous).
    """

    def compute_excess(dnds):
        excess = 0
        for (region, context, is_nonsynonymous), count in mutation_counts.items():
            if region == target_name:
                nonsynonymous_exposure = dnds * site_counts[region, context, True]
                probability = nonsynonymous_exposure / (nonsynonymous_exposure + site_counts[region, context, False])
                excess += count * (is_nonsynonymous - probability)
        return excess

    return optimize.brentq(compute_excess, 0.01, 100)


def get_seven_class_name(context):
    """Return the class in the 7-class model of `context`, which is a trinucleotide followed by the alternate base."""
    if "CG" in context[:3]:
        return "CpG"
    substitution = context[1] + context[3]
    return substitution if context[1] in "AC" else reverse_complement(substitution)[::-1]


def collapse_to_seven_classes(counts):
    """Re-key `counts` from (region, context, is nonsynonymous) to the classes of the 7-class model."""
    return Counter(
        (region, get_seven_class_name(context), is_nonsynonymous)
        for region, context, is_nonsynonymous in counts.elements()
    )


def list_coding_mutations(dataset, target_name, is_nonsynonymous):
    """Return every possible nonsynonymous, or synonymous, substitution "ON" or "OFF" target as (position, ref, alt)."""
    return [
        (position, dataset.genome[position - 1], alt)
        for (position, alt), (_, _, region, _, ref_codon, alt_codon) in dataset.enumerate_substitutions().items()
        if region == target_name
        and (AMINO_ACID_BY_CODON[ref_codon] != AMINO_ACID_BY_CODON[alt_codon]) == is_nonsynonymous
    ]


@pytest.mark.parametrize("model", [192, 7])
def test_dnds_counts_sites_and_estimates_match_brute_force(dataset, run_dnds, rng, model):
    mutations = dataset.draw_mutations(rng, 2000)
    site_counts, mutation_counts = dataset.count_sites_and_mutations(mutations)
    if model == 7:
        site_counts = collapse_to_seven_classes(site_counts)
        mutation_counts = collapse_to_seven_classes(mutation_counts)
    row = run_dnds(format_vcf(mutations), model=model).results.row(0, named=True)
    for target_name in ("ON", "OFF"):
        for suffix, is_nonsynonymous in (("na", True), ("ns", False)):
            expected_count = sum(
                count
                for (region, _, changes_protein), count in mutation_counts.items()
                if (region, changes_protein) == (target_name, is_nonsynonymous)
            )
            assert row[f"{target_name}_{suffix}"] == expected_count
        substitution_count = sum(count for (region, _, _), count in site_counts.items() if region == target_name)
        assert row[f"{target_name}_NA"] + row[f"{target_name}_NS"] == pytest.approx(substitution_count / 3)
        dnds = row[f"{target_name}_dNdS"]
        assert dnds == pytest.approx(solve_dnds_by_brute_force(site_counts, mutation_counts, target_name))
        nonsynonymous_rate = row[f"{target_name}_na"] / row[f"{target_name}_NA"]
        synonymous_rate = row[f"{target_name}_ns"] / row[f"{target_name}_NS"]
        assert dnds == pytest.approx(nonsynonymous_rate / synonymous_rate)


def test_dnds_result_is_independent_of_input_format(dataset, run_dnds, rng, tmp_path):
    mutations = dataset.draw_mutations(rng, 400)
    expected = run_dnds(format_vcf(mutations)).results
    maf = pl.DataFrame(
        [(alt, ref, position, "chr1", ref) for position, ref, alt in mutations],
        ["Tumor_Seq_Allele1", "Tumor_Seq_Allele2", "Start_position", "Chromosome", "Reference_Allele"],
        orient="row",
    )
    spreadsheet_rows = format_mutation_table(mutations).lower().replace("\t", ";").replace("\n", "\r\n")
    spreadsheet_path = tmp_path / "saved.csv"
    spreadsheet_path.write_text("\ufeffMy study\r\n\r\n" + spreadsheet_rows)
    for part_index in range(2):
        part_text = format_vcf(mutations[part_index::2], "\tFORMAT\tNORMAL\tTUMOR")
        (tmp_path / f"part{part_index}.vcf").write_text(part_text)
    padded_mutations = [
        (position, ref + dataset.genome[position], alt + dataset.genome[position]) for position, ref, alt in mutations
    ]
    vep_text = dataset.format_vep(mutations)
    headerless_table = format_mutation_table(mutations, include_header=False)
    for mutation_input in (maf, spreadsheet_path, tmp_path, format_vcf(padded_mutations), vep_text, headerless_table):
        assert_frame_equal(run_dnds(mutation_input).results, expected)

    count_columns = ["ON_na", "ON_ns", "OFF_na", "OFF_ns"]
    cds_only_result = run_dnds(vep_text, reference=bychance.build_reference(cds=dataset.cds))
    assert_frame_equal(cds_only_result.results[count_columns], expected[count_columns])


def test_annotations_are_correct_and_give_same_result_as_vcf(dataset, dataset_directory, run_dnds, rng, run_command):
    mutations = dataset.draw_mutations(rng, 1500)
    reference = dataset_directory / "ref"
    Path("in.vcf").write_text(format_vcf(mutations))
    status, _, _ = run_command("dnds", "annotate", "-s", "in.vcf", "--reference", reference, "-o", "out.txt")
    assert status == 0
    assert_frame_equal(run_dnds("out.txt", count_recurrent=True).results, run_dnds("in.vcf").results)

    annotations = bychance.annotate_mutations("in.vcf", reference).drop_nulls("codons")
    substitutions = dataset.enumerate_substitutions()
    coding_rows = [row for row in annotations.iter_rows(named=True) if (row["pos"], row["alt"]) in substitutions]
    assert len(coding_rows) == sum((position, alt) in substitutions for position, _, alt in mutations)
    for row in coding_rows:
        gene, cds_offset, _, _, ref_codon, alt_codon = substitutions[row["pos"], row["alt"]]
        if AMINO_ACID_BY_CODON[ref_codon] == AMINO_ACID_BY_CODON[alt_codon]:
            expected_consequence = "synonymous"
        elif AMINO_ACID_BY_CODON[alt_codon] == "*":
            expected_consequence = "stop_gained"
        else:
            expected_consequence = "missense"
        assert row["transcript"] == gene.name
        assert row["cds_position"] == cds_offset + 1
        assert row["codons"].upper() == f"{ref_codon}/{alt_codon}"
        assert expected_consequence in row["consequence"]


def test_dnds_counts_bases_shared_by_isoforms_once(dataset, run_dnds, rng, tmp_path):
    (tmp_path / "two.gtf").write_text(dataset.gtf + dataset.genes[0].format_gtf("ENST900"))
    reference = bychance.build_reference(genome=dataset.fasta, gtf=tmp_path / "two.gtf")
    calls = format_vcf(dataset.draw_mutations(rng, 1000))
    regions_on_both_isoforms = dataset.bed.replace("ENST000\t90", "ENST900\t90")
    result = run_dnds(calls, regions_on_both_isoforms, reference, samples=200)
    assert_frame_equal(result.results, run_dnds(calls, samples=200).results)


def test_dnds_adds_intronic_sites_and_mutations_to_off_target(dataset, run_dnds, rng):
    mutations = dataset.draw_mutations(rng, 3000)
    intronic_positions = set()
    for gene in dataset.genes[:-1]:
        exon_and_splice_positions = {position + offset for position in gene.positions for offset in range(-8, 9)}
        intronic_positions |= set(range(min(gene.positions), max(gene.positions))) - exon_and_splice_positions
    midpoint = len(dataset.genome) // 2
    cases = [({"whole_genome": True}, np.inf), ({"callable_regions": f"chr1\t0\t{midpoint}\n"}, midpoint)]
    for options, callable_end in cases:
        exonic_row, intronic_row = run_dnds(format_vcf(mutations), samples=50, **options).results.to_dicts()
        callable_positions = {position for position in intronic_positions if position < callable_end}
        expected_mutation_count = sum(position - 1 in callable_positions for position, _, _ in mutations)
        assert intronic_row["OFF_ns"] - exonic_row["OFF_ns"] == expected_mutation_count
        exonic_site_count = exonic_row["OFF_NA"] + exonic_row["OFF_NS"]
        total_site_count = intronic_row["OFF_NA"] + intronic_row["OFF_NS"]
        assert total_site_count - exonic_site_count == pytest.approx(len(callable_positions))
        assert intronic_row["OFF_dNdS"] == pytest.approx(1, rel=0.25)
        assert intronic_row["Pvalue"] == exonic_row["Pvalue"]


def test_dnds_assigns_filter_status_to_every_call(dataset, run_dnds, tmp_path):
    position, ref, alt = list_coding_mutations(dataset, "ON", is_nonsynonymous=True)[0]
    third_base = next(base for base in "ACGT" if base not in (ref, alt))
    start_codon_position = dataset.genes[0].positions[0] + 1
    driver_offset = dataset.genes[2].positions[50]
    regionless_gene_offset = dataset.genes[-1].positions[9]

    def format_complement_call(offset):
        """Return a VCF line that substitutes the base at the 0-based genomic `offset` with its complement."""
        base = dataset.genome[offset]
        return f"1 {offset + 1} . {base} {reverse_complement(base)} . PASS . GT 0/1"

    line_by_status = {
        "counted": f"1 {position} . {ref} {alt} . PASS . GT 0/1",
        "repeat of a counted substitution": f"chr1 {position} . {ref} {alt} . . . GT 1|1",
        "failed a filter": f"1 {position} . {ref} {third_base} . REJECT . GT 0/1",
        "not called in the tumour": f"1 {position} . {ref} {third_base} . PASS . GT 0/0",
        "not a single-base substitution": f"1 {position} . {ref} {ref}T . PASS . GT 0/1",
        "reference mismatch": f"1 {position} . {third_base} {ref} . PASS . GT 0/1",
        "start, stop or unknown codon": f"1 {start_codon_position} . A C . PASS . GT 0/1",
        "driver gene": format_complement_call(driver_offset),
        "transcript has no region": format_complement_call(regionless_gene_offset),
        "not coding": format_complement_call(4),
        "chromosome not in the reference": "7 5 . A C . PASS . GT 0/1",
    }
    drivers_path = tmp_path / "drivers.txt"
    drivers_path.write_text("senst002\n")
    calls = format_vcf([], "\tFORMAT\tT") + "\n".join(line_by_status.values()).replace(" ", "\t")
    result = run_dnds(calls, drivers=drivers_path)
    assert result.mutations.select("line", "fate").rows() == list(enumerate(line_by_status, start=3))
    assert "1 driver left out" in result.finding
    assert any("does not match the reference (mutations, line 8)" in warning for warning in result.warnings)
    unfiltered_result = run_dnds(calls, all_calls=True, count_recurrent=True, keep_drivers=True, drivers=drivers_path)
    assert unfiltered_result.statistics["mutations"]["counted"] == 4


def test_dnds_handles_zero_counts_on_target(dataset, run_dnds):
    off_mutations = list_coding_mutations(dataset, "OFF", is_nonsynonymous=True)[::150]
    off_mutations += list_coding_mutations(dataset, "OFF", is_nonsynonymous=False)[::150]
    on_nonsynonymous_mutations = list_coding_mutations(dataset, "ON", is_nonsynonymous=True)[::200][:10]
    result = run_dnds(format_vcf(on_nonsynonymous_mutations + off_mutations), samples=200)
    row = result.results.row(0, named=True)
    assert 0 < row["ON_Low_CI"] < row["ON_dNdS"] == row["ON_High_CI"] == np.inf
    assert min(row["Pvalue"], row["Empirical_Pvalue"]) > 0.01
    assert any("one-sided" in warning for warning in result.warnings)

    off_only_row = run_dnds(format_vcf(off_mutations), samples=200).results.row(0, named=True)
    assert np.isnan(off_only_row["ON_dNdS"])
    assert off_only_row["Pvalue"] == off_only_row["Empirical_Pvalue"] == off_only_row["Katz_Pvalue"] == 1


def test_dnds_rejects_inconsistent_inputs(dataset, run_dnds, rng):
    mutations = dataset.draw_mutations(rng, 300)
    vcf_text = format_vcf(mutations)
    vep_text = dataset.format_vep(mutations)
    cds_only_reference = bychance.build_reference(cds=dataset.cds)
    shifted_vcf = format_vcf([(position + 1, ref, alt) for position, ref, alt in mutations])
    renamed_vep = vep_text.replace("ENST00", "ENST01").replace("ENST011", "ENST003")
    nonsynonymous_vcf = format_vcf(list_coding_mutations(dataset, "OFF", is_nonsynonymous=True)[::20])
    two_sample_vcf = format_vcf(mutations, "\tFORMAT\tP1\tP2")
    cases = [
        ("another assembly", shifted_vcf, {}),
        ("another Ensembl release", renamed_vep, {"reference": cds_only_reference}),
        ("overrun their protein", vcf_text, {"regions": dataset.bed.replace("\t102", "\t306")}),
        ("no transcript 'chr9'", vcf_text, {"regions": "chr9\t5\t20\n"}),
        ("no region contains a codon", vcf_text, {"regions": "chr1\t5\t20\n"}),
        ("no chromosome 'NC_1'", vcf_text.replace("chr1", "NC_1"), {}),
        ("looks filtered", nonsynonymous_vcf, {}),
        ("none usable in 2 calls", format_vcf([(5, "AT", "A"), (9, "A", "AT")]), {}),
        ("needs a reference with gene models", vcf_text, {"reference": cds_only_reference}),
        ("has no introns", vep_text, {"reference": cds_only_reference, "whole_genome": True}),
        ("line 3: the position 'A' is not", format_mutation_table([(5, "A", "C"), ("A", "C", 9)]), {}),
        ("no column for alt", "chr\tpos\tref\n1\t5\tA\n", {}),
        ("the tumour sample is ambiguous", two_sample_vcf, {}),
        ("raise --max-mutations", vcf_text, {"max_mutations": 100}),
    ]
    for message, calls, options in cases:
        with pytest.raises(InputError, match=message):
            run_dnds(calls, **options)
    assert run_dnds(two_sample_vcf, tumour_sample="P2").statistics["mutations"]["counted"] > 100


def test_dnds_run_accepts_soprano_flags_and_writes_reproducible_files(dataset, dataset_directory, rng, run_command):
    Path("in.anno").write_text(dataset.format_vep(dataset.draw_mutations(rng, 500)))
    regions_path = dataset_directory / "on.bed"
    input_flags = ["-i", "in.anno", "-b", regions_path, "-f", dataset_directory / "cds.fa"]
    option_flags = ["-n", "x", "-x", 5, "-z", 300, "--use_ssb192", "--keep_drivers"]
    arguments = ["dnds", "run", *input_flags, *option_flags]
    for thread_count in (1, 2):
        status, output, _ = run_command(*arguments, "-o", thread_count, "--threads", thread_count)
        assert status == 0
        assert "no driver list" in output
    for suffix in ("results.tsv", "statistics.json", "samples_df.csv", "mutations.tsv"):
        assert Path(f"1/x.{suffix}").read_bytes() == Path(f"2/x.{suffix}").read_bytes()

    statistics = json.loads(Path("1/x.statistics.json").read_text())
    draws = pl.read_csv("1/x.samples_df.csv")
    off_statistics = statistics["OFF_dNdS"]["exonic_only"]
    assert len(draws) == 300
    assert list(off_statistics["intervals"]) == ["68", "95", "98"]
    assert off_statistics["samples"]["mean_value"] == pytest.approx(draws["OFF_dNdS"].mean(), abs=1e-5)
    tail_probabilities = off_statistics["data"]
    assert tail_probabilities["p_value_left"] == pytest.approx(tail_probabilities["empirical_p_left"], abs=0.05)

    # Regions cannot be shuffled within themselves, and the failed run must leave no output directory.
    status, _, _ = run_command(*arguments, "-o", "bad", "-m", regions_path)
    assert status == 2
    assert not Path("bad").exists()
