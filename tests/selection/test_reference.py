"""Tests of building, downloading and reading the `dnds` reference, and of matching regions to it."""

import gzip
import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from Bio.Seq import Seq, reverse_complement
from genes import SENSE_CODONS, format_mutation_table, format_vcf
from helpers import generate_dna

import bychance
from bychance import InputError
from bychance.formats import reference as reference_format
from bychance.formats.reference import read_reference
from bychance.sequences.alphabet import DNA

GRCH37_GTF_PATH = "release-75/gtf/homo_sapiens/Homo_sapiens.GRCh37.75.gtf.gz"
BINDERS_PATH = "data/aux_immunopeptidome/allhlaBinders_exprmean1.IEDBpeps.bed"


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def mirror_directory(dataset, tmp_path, monkeypatch):
    """The root of a loopback HTTP server that replaces Ensembl and SOPRANO's repository, with an empty cache."""
    root_directory = tmp_path / "www"
    text_by_path = {
        "release-75/fasta/homo_sapiens/dna/Homo_sapiens.GRCh37.75.dna.primary_assembly.fa.gz": dataset.fasta,
        GRCH37_GTF_PATH: dataset.gtf,
        "release-110/fasta/homo_sapiens/cds/Homo_sapiens.GRCh38.cds.all.fa.gz": dataset.cds,
        "data/aux_soprano/genes2exclude.txt": "ENST003\n",
        BINDERS_PATH: "ENST001\t3\t12\tHLA-A0201\n",
    }
    for relative_path, text in text_by_path.items():
        path = root_directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root_directory)) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        for variable in ("BYCHANCE_ENSEMBL_URL", "BYCHANCE_SOPRANO_URL"):
            monkeypatch.setenv(variable, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("BYCHANCE_CACHE", str(tmp_path / "cache"))
        yield root_directory
        server.shutdown()


def decode_coding_sequences(reference):
    """Return each coding sequence without its separator codon, and with N for an unknown base."""
    return [
        DNA.decode(reference.codes[start : end - 3]).replace("R", "N") for start, end in pairwise(reference.offsets)
    ]


def format_cds_line(chromosome, start, end, transcript_id, strand="+"):
    """Return a GTF line for a CDS of phase 0, from the 1-based `start` to the inclusive `end`."""
    attributes = f'gene_id "g"; transcript_id "{transcript_id}"; protein_id "P{transcript_id}";'
    return f"{chromosome}\tx\tCDS\t{start}\t{end}\t.\t{strand}\t0\t{attributes}\n"


def test_build_reference_splices_genes_on_both_strands(dataset, dataset_directory):
    assert decode_coding_sequences(read_reference(dataset_directory / "ref")) == [gene.cds for gene in dataset.genes]


def test_build_reference_pads_cds_that_starts_inside_codon(tmp_path):
    (tmp_path / "g.gtf").write_text('1\tx\tCDS\t3\t10\t.\t+\t2\ttranscript_id "T";\n')
    reference = bychance.build_reference(genome=">1\nAATGGCCAAAGG\n", gtf=tmp_path / "g.gtf")
    assert decode_coding_sequences(reference) == ["NTGGCCAAA"]


def test_find_indices_by_id_ignores_version_suffix_unless_it_identifies_isoform():
    reference = bychance.build_reference(cds=dict.fromkeys(("ENST1.4", "AT1.1", "AT1.2", "AT2.1"), "ATGGCCTAA"))
    transcript_ids = pl.Series(["enst1.9", "ENST1", "AT1.2", "AT1", "AT2", "AT2.2", None])
    assert reference.find_indices_by_id(transcript_ids).to_list() == [0, 0, 2, None, 3, None, None]


def test_build_reference_rejects_out_of_frame_inputs(dataset, dataset_directory):
    with pytest.raises(InputError, match="the same assembly"):
        bychance.build_reference(genome=">1\nA" + dataset.genome + "\n", gtf=dataset_directory / "genes.gtf")
    with pytest.raises(InputError, match="not cDNA"):
        bychance.build_reference(cds={gene.name: "G" + gene.cds for gene in dataset.genes})


def test_read_reference_rejects_invalid_and_newer_files(dataset_directory, tmp_path, monkeypatch):
    truncated_path = tmp_path / "truncated"
    truncated_path.write_bytes((dataset_directory / "ref").read_bytes()[:-100])
    for path in (truncated_path, dataset_directory / "cds.fa"):
        with pytest.raises(InputError, match="is not a reference"):
            read_reference(path)
    monkeypatch.setattr(reference_format, "VERSION", 0)
    with pytest.raises(InputError, match="a later bychance"):
        read_reference(dataset_directory / "ref")


def test_downloaded_reference_is_cached_and_selected_by_assembly(
    dataset, dataset_directory, mirror_directory, run_command, rng
):
    Path("in.vcf").write_text(format_vcf(dataset.draw_mutations(rng, 200)))
    run_arguments = ["dnds", "run", "-i", "in.vcf", "-b", dataset_directory / "on.bed", "-o", "out", "-z", 0]
    run_arguments += ["-s", "Homo sapiens", "-a", "GRCh37", "-r", 110]
    _, _, stderr = run_command(*run_arguments)
    assert "--download GRCh37" in stderr
    exit_status, _, _ = run_command("dnds", "reference", "--download", "GRCh37")
    assert exit_status == 0
    _, stdout, _ = run_command(*run_arguments)
    assert "1 driver left out" in stdout
    _, stdout, _ = run_command("dnds", "reference", "--download", "GRCh38", "--cds-only")
    assert "without gene models" in stdout
    _, _, stderr = run_command("dnds", "reference", "--download", "GRCh38")
    assert "status 404" in stderr
    _, stdout, _ = run_command("dnds", "hla2ip", "-a", "a0201")
    assert stdout == "ENST001\t3\t12\n"

    mirror_directory.rename("unavailable")
    exit_status, _, _ = run_command("dnds", "reference", "--download", "GRCh37", "-o", "copy")
    assert exit_status == 0
    assert len(read_reference("copy")) == len(dataset.genes)


@pytest.mark.parametrize("other_contig", ["chr1_KI270762v1_alt", "CHR_HSCHR1_1_CTG3", "NW_009646194.1", "absent"])
def test_build_reference_prefers_primary_contig(rng, other_contig):
    cds = "ATG" + "".join(rng.choice(SENSE_CODONS, 40)) + "TAA"
    genome = {"chr1": generate_dna(rng, 30) + cds + generate_dna(rng, 9)}
    if other_contig != "absent":
        genome[other_contig] = cds
    gtf_text = format_cds_line(other_contig, 1, 126, "NM_1.2") + format_cds_line("chr1", 31, 156, "NM_1.2_2")
    Path("g.gtf").write_text(gtf_text)
    reference = bychance.build_reference(genome=genome, gtf="g.gtf")
    annotations = bychance.annotate_mutations(format_vcf([(40, cds[9], reverse_complement(cds[9]))]), reference)
    assert annotations.select("transcript", "cds_position").rows() == [("NM_1", 10)]
    assert reference.table["protein"].to_list() == ["PNM_1.2_2"]


@pytest.mark.parametrize("strand", ["+", "-"])
@pytest.mark.parametrize("slip_length", [1, 2])
def test_build_reference_preserves_ribosomal_frameshift(strand, slip_length):
    first_segment = "ATG" + "GCC" * 9 + "AAA"
    second_segment = "AA"[:slip_length] + "AAC"[slip_length:] + "TGG" * 10 + "TAA"
    locus = "C" * 10 + first_segment + second_segment[slip_length:] + "C" * 10
    intervals = [(11, 43), (44 - slip_length, 43 - slip_length + len(second_segment))]
    if strand == "-":
        locus = reverse_complement(locus)
        intervals = [(len(locus) + 1 - end, len(locus) + 1 - start) for start, end in intervals]
    Path("g.gtf").write_text("".join(format_cds_line("1", start, end, "T", strand) for start, end in intervals))
    reference = bychance.build_reference(genome={"1": locus}, gtf="g.gtf")
    assert reference.translate_cds().decode() == f"{Seq(first_segment + second_segment).translate()}X"


@pytest.mark.parametrize(
    ("codon", "mitochondrial_code", "expected_effect"),
    [("ATA", None, "synonymous"), ("AGA", None, "synonymous"), ("ATA", 4, "missense")],
)
def test_mitochondrial_genes_use_mitochondrial_code(codon, mitochondrial_code, expected_effect):
    """ATA>ATG is synonymous in animal mitochondria. AGA is a vertebrate stop, so it implies the invertebrate code."""
    nuclear_cds = "ATGCCC" + "ATACCC" * 9 + "TAA"
    mitochondrial_cds = "ATGTGA" + f"ATA{codon}" * 9 + "TAA"
    Path("g.gtf").write_text(format_cds_line("chr1", 3, 65, "N") + format_cds_line("chrM", 3, 65, "M"))
    genome = {"1": f"CC{nuclear_cds}CC", "MT": f"CC{mitochondrial_cds}CC"}
    bychance.build_reference("ref", genome=genome, gtf="g.gtf", mitochondrial_code=mitochondrial_code)
    calls = format_mutation_table([(11, "A", "G")]) + "S\tMT\t11\tA\tG\n"
    effects = bychance.dnds(calls, "N 1 9\nM 1 9\n", "ref", samples=0).mutations["effect"].to_list()
    assert effects == ["missense", expected_effect]
    consequences = bychance.annotate_mutations(calls, "ref")["consequence"].to_list()
    assert consequences == ["missense_variant", f"{expected_effect}_variant"]

    cds_by_title = {"N": nuclear_cds, "M cds chromosome:GRCh38:MT:3:65:1": mitochondrial_cds}
    proteins = bychance.build_reference(cds=cds_by_title).translate_cds().decode().split("X")
    expected_residue = {"ATA": "M", "AGA": "S"}[codon]
    assert proteins[1].startswith(f"MWM{expected_residue}")


def test_find_splice_sites_returns_essential_sites_with_context(dataset, dataset_directory):
    expected = set()
    for gene_index, gene in enumerate(dataset.genes):
        to_gene_strand = reverse_complement if gene.is_minus_strand else str
        for position in gene.find_essential_splice_positions():
            expected.add((gene_index, position, to_gene_strand(dataset.genome[position - 1 : position + 2])))
    trinucleotides = ["".join(bases) for bases in product("ACGT", repeat=3)]
    splice_sites = read_reference(dataset_directory / "ref").find_splice_sites()
    rows = splice_sites.select("transcript", "coordinate", "context").rows()
    assert {(gene_index, position, trinucleotides[context]) for gene_index, position, context in rows} == expected


def test_format_1_reference_equals_current_format(dataset, dataset_directory, run_dnds, rng):
    """bychance 0.2.0 wrote format1.ref from the same genes."""
    format1_path = Path(__file__).with_name("format1.ref")
    old_reference = read_reference(format1_path)
    current_reference = read_reference(dataset_directory / "ref")
    assert json.loads(np.load(format1_path)["header"].item())["version"] == 1
    assert old_reference.table.equals(current_reference.table)
    assert old_reference.find_splice_sites().equals(current_reference.find_splice_sites())
    calls = format_vcf(dataset.draw_mutations(rng, 900))
    expected = run_dnds(calls, whole_genome=True).results
    assert run_dnds(calls, reference=format1_path, whole_genome=True).results.equals(expected)


def test_dnds_excludes_regions_in_changed_proteins(dataset, run_dnds, rng):
    calls = format_vcf(dataset.draw_mutations(rng, 900))
    bed_without_gene = "".join(line for line in dataset.bed.splitlines(keepends=True) if "ENST003" not in line)
    results_without_gene = run_dnds(calls, bed_without_gene).results
    overrun_result = run_dnds(calls, dataset.bed + "ENST003\t150\t170\n")
    assert overrun_result.results.equals(results_without_gene)
    assert any("5 regions in proteins that have changed" in warning for warning in overrun_result.warnings)

    proteins = {gene.name: str(Seq(gene.cds).translate()) for gene in dataset.genes}
    proteins["ENST003"] = proteins["ENST003"][1:]
    bed_with_shifted_peptides = "".join(
        f"{name}\t{start}\t{end}\t{proteins[name][start:end]}\n" for name, start, end in dataset.regions
    )
    assert run_dnds(calls, bed_with_shifted_peptides).results.equals(results_without_gene)

    bed_with_peptide_like_names = "".join(
        f"{name}\t{start}\t{end}\tTRANSMEMBRANE\n" for name, start, end in dataset.regions
    )
    assert run_dnds(calls, bed_with_peptide_like_names).results.equals(run_dnds(calls).results)


def test_default_binders_are_validated_against_their_source_release(dataset, dataset_directory, mirror_directory, rng):
    """In the binders' Ensembl release, ENST002 has one more residue at its start, so its region is outdated."""
    old_cds = dataset.cds.replace(">ENST002.7\nATG", ">ENST002.7\nATGGCC")
    old_cds_path = mirror_directory / "release-75/fasta/homo_sapiens/cds/Homo_sapiens.GRCh37.75.cds.all.fa.gz"
    old_cds_path.parent.mkdir()
    old_cds_path.write_bytes(gzip.compress(old_cds.encode()))
    binders = "".join(f"ENST00{gene_index}\t30\t39\tHLA-A0201\n" for gene_index in range(4))
    (mirror_directory / BINDERS_PATH).write_text(binders)
    calls = format_vcf(dataset.draw_mutations(rng, 900))
    reference = dataset_directory / "ref"
    single_result = bychance.dnds(calls, bychance.hla_regions("A*02:01"), reference, samples=0)
    cohort_result = bychance.dnds_cohort(calls, None, reference, hla={"mutations": "A*02:01"}, resamples=100)
    for result in (single_result, cohort_result):
        assert set(result.mutations.filter(fate="counted")["transcript"]) == {"ENST000", "ENST001", "ENST003"}


def test_hla_run_logs_pending_downloads(dataset, dataset_directory, mirror_directory, run_command, rng, caplog):
    caplog.set_level("INFO", "bychance")
    grch37_contig_line = "##contig=<ID=1,length=249250621>\n"
    calls = format_vcf(dataset.draw_mutations(rng, 400)).replace("\n", f"\n{grch37_contig_line}", 1)
    Path("in.vcf").write_text(calls)
    run_arguments = ("dnds", "run", "-i", "in.vcf", "-z", 0, "--no-report", "--hla", "A*02:01", "B*07:02")

    exit_status, _, stderr = run_command(*run_arguments, "-o", "wrong", "-a", "GRCh38")
    assert exit_status == 2
    assert "is on GRCh37" in stderr
    assert "downloading" not in caplog.text

    exit_status, _, _ = run_command(*run_arguments, "-o", "first")
    log_before_downloads = caplog.text[: caplog.text.index("downloading")]
    gtf_size = (mirror_directory / GRCH37_GTF_PATH).stat().st_size
    assert exit_status == 0
    assert f"75.gtf.gz: {gtf_size} bytes" in log_before_downloads
    assert "IEDBpeps.bed: 23 bytes" in log_before_downloads

    caplog.clear()
    exit_status, _, _ = run_command(*run_arguments, "-o", "second")
    assert exit_status == 0
    assert "must be downloaded" not in caplog.text
    expected = bychance.dnds(calls, "ENST001\t3\t12\n", dataset_directory / "ref", samples=0)
    expected.save("explicit regions", report=False)
    assert Path("second/dnds.results.tsv").read_text() == Path("explicit regions/dnds.results.tsv").read_text()
