"""dN/dS and annotation on real data, against published and independently computed results."""

import gzip

import polars as pl
import pytest

import bychance
from bychance.stats import katz_ratio

COUNT_COLUMNS = ["ON_na", "ON_ns", "OFF_na", "OFF_ns"]


@pytest.fixture(scope="module")
def selection_data_directory(data_directory):
    return data_directory / "selection" / "data"


@pytest.fixture(scope="module")
def reference(selection_data_directory):
    reference_directory = selection_data_directory / "reference"
    return bychance.build_reference(
        cds=reference_directory / "cds_real_chr20_chrX.fa.gz", drivers=reference_directory / "driver_transcripts.txt"
    )


def test_katz_ratio_reproduces_published_estimates(selection_data_directory):
    published_path = selection_data_directory / "published/dnds_data/expected.results.tsv"
    row = pl.read_csv(published_path, separator="\t").row(0, named=True)
    for target_name in ("ON", "OFF"):
        counts = [row[f"{target_name}_{suffix}"] for suffix in ("na", "NA", "ns", "NS")]
        expected = [row[f"{target_name}_{suffix}"] for suffix in ("dNdS", "Low_CI", "High_CI")]
        assert katz_ratio(*counts) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("case", ["brca-chr20X", "crc-chr20X"])
@pytest.mark.parametrize("drivers", ["excluded", "kept"])
def test_dnds_counts_match_independent_calculation(selection_data_directory, reference, case, drivers):
    case_directory = selection_data_directory / "cases" / case
    lines = gzip.decompress((case_directory / "mutations.annotated.gz").read_bytes()).decode().splitlines()
    # The independent calculation counts doublets, so each line gets its own sample, which prevents their exclusion.
    calls = ""
    for line_index, line in enumerate(lines):
        if not line.startswith("#"):
            annotation_fields = line.split("\t")[:12]
            calls += "\t".join([*annotation_fields, "-", f"SAMPLE={line_index}\n"])
    options = {"count_recurrent": True, "keep_drivers": drivers == "kept", "samples": 0}
    result = bychance.dnds(calls, case_directory / "regions.bed.gz", reference, **options)
    expected = pl.read_csv(case_directory / "corrected.tsv", separator="\t").filter(drivers=drivers)
    assert result.results[COUNT_COLUMNS].row(0) == expected[COUNT_COLUMNS].row(0)


def test_annotate_mutations_matches_vep(selection_data_directory):
    input_directory = selection_data_directory / "annotate"
    reference = bychance.build_reference(
        genome=input_directory / "chr20_start.fa.gz", gtf=input_directory / "chr20_start.gtf.gz"
    )
    columns = ["pos", "alt", "transcript", "consequence", "cds_position", "protein_position", "amino_acids", "codons"]
    annotations = bychance.annotate_mutations(input_directory / "brca_chr20_start.vcf.gz", reference)
    actual = annotations[columns].cast(pl.String).fill_null("-")
    vep_output = pl.read_csv(input_directory / "brca_chr20_start.vep_expected.tsv", separator="\t", infer_schema=False)
    is_substitution = pl.col("ref").str.len_chars() + pl.col("alt").str.len_chars() == 2
    expected = vep_output.filter(is_substitution, in_gtf="yes")
    assert len(expected) == 147
    assert set(expected[columns].rows()) <= set(actual.rows())
