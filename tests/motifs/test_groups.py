"""Tests of enrichment by group, promoters of gene lists, scans of peaks, and logos."""

import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import format_fasta, generate_dna, reverse_complement_text
from scipy.stats import hypergeom

import bychance
from bychance import InputError, count_sites, enrich_groups, enrich_motifs, find_motifs, scan_motifs
from bychance.api.motifs.peaks import load_sequences
from bychance.api.motifs.promoters import GeneList
from bychance.inference.stratified import Strata
from bychance.motifs.options import FindOptions
from bychance.motifs.simulate import simulate_sequences
from bychance.sequences.alphabet import DNA

MOTIFS_BY_GROUP = {"day2": "TGACGCAA", "day10": "AGCTTCGG", "day1": "CCGTAGTA"}
KNOWN_MOTIFS = ",".join([*MOTIFS_BY_GROUP.values(), "TGACGCA", "ATATCGGC"])


def format_rows(rows, separator="\t"):
    """Return `rows` as delimited text, one per line."""
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def grouped_peaks(rng):
    """Return a genome and peak rows `(chrom, start, end, name, group)`. Every second peak has its group's motif."""
    segments = []
    rows = []
    for index in range(360):
        group = list(MOTIFS_BY_GROUP)[index % 3]
        left_flank = generate_dna(rng, 70)
        site = MOTIFS_BY_GROUP[group] if index % 2 else generate_dna(rng, 8)
        segments.append(left_flank + site + generate_dna(rng, 72))
        rows.append(("chr1", 150 * index + 20, 150 * index + 130, f"p{index}", group))
    return {"chr1": "".join(segments)}, rows


@pytest.fixture
def annotated_genome(rng, tmp_path):
    """Return `gtf` and `genome` arguments with one gene per 1,000 bases, on alternating strands.

    The first 120 genes have a motif 40 bases upstream. The extra gene `twin` shares the first gene's promoter.
    """
    segments = []
    gtf_rows = []
    for index in range(400):
        left_flank = generate_dna(rng, 460)
        site = "TGACGCAATC" if index < 120 else generate_dna(rng, 10)
        segment = left_flank + site + generate_dna(rng, 530)
        strand = "-" if index % 2 else "+"
        segments.append(reverse_complement_text(segment) if strand == "-" else segment)
        start = 1000 * index + (301 if strand == "-" else 501)
        attributes = f'gene_id "ENSG{index:011}.3"; transcript_id "t{index}"; gene_name "Abc{index}";'
        gtf_rows.append(("1", "x", "exon", start, start + 199, ".", strand, ".", attributes))
    gtf_rows.append(("1", "x", "exon", 511, 700, ".", "+", ".", 'gene_id "twin"; transcript_id "twin";'))
    (tmp_path / "genes.gtf").write_text(format_rows(gtf_rows))
    return {"gtf": tmp_path / "genes.gtf", "genome": {"chr1": "".join(segments)}}


@pytest.mark.parametrize(("feature_rate", "group_fraction"), [(0.02, 0.05), (0.3, 0.05), (0.05, 0.5), (0.3, 0.8)])
def test_stratified_pvalue_approximates_exact_hypergeometric_tail(rng, feature_rate, group_fraction):
    strata = rng.integers(12, size=1500)
    groups = (rng.random(1500) < group_fraction).astype(int)
    for fold_change in (1, 1.3, 2, 3):
        feature_probabilities = feature_rate * (strata + 6) / 12 * np.where(groups, fold_change, 1) / 1.5
        has_feature = rng.random(1500) < feature_probabilities
        exact_distribution = np.ones(1)
        for stratum in range(12):
            is_member = strata == stratum
            feature_count = has_feature[is_member].sum()
            group_size = groups[is_member].sum()
            distribution = hypergeom.pmf(np.arange(feature_count + 1), is_member.sum(), feature_count, group_size)
            exact_distribution = np.convolve(exact_distribution, distribution)
        observed_count = (has_feature & (groups == 1)).sum()
        expected = math.log(exact_distribution[observed_count:].sum())
        log_pvalue = Strata(strata, groups).test_features([np.flatnonzero(has_feature)]).log_pvalue[0, 1]
        assert 1.1 * expected - 0.1 <= log_pvalue <= 0.6 * expected + 0.1


@pytest.mark.parametrize(
    "input_format", ["column name", "column number", "table", "headerless table", "regions", "intervals", "mapping"]
)
def test_enrich_groups_reads_groups_from_column_table_or_mapping(grouped_peaks, tmp_path, input_format):
    genome, rows = grouped_peaks
    header = "chr\tstart\tend\tname\tCluster\n" if input_format == "column name" else ""
    (tmp_path / "peaks.bed").write_text(header + format_rows(rows))
    groups = {
        "column name": "cluster",
        "column number": "5",
        "table": "group,peak\n" + format_rows([(group, name) for *_, name, group in rows], ","),
        "headerless table": format_rows([(name, group) for *_, name, group in reversed(rows)]),
        "regions": format_rows([(f"chr1:{start + 1}-{end}", group) for _, start, end, _, group in rows]),
        "intervals": format_rows([(chromosome, start, end, group) for chromosome, start, end, _, group in rows]),
        "mapping": {name: group for *_, name, group in rows},
    }[input_format]
    result = enrich_groups(tmp_path / "peaks.bed", groups, genome, known=KNOWN_MOTIFS)
    assert result.motifs.columns[:5] == ["motif", "group", "odds_ratio", "pvalue", "qvalue"]
    expected = [(group, MOTIFS_BY_GROUP[group]) for group in ("day1", "day2", "day10")]
    assert result.motifs.filter(verdict="finding")["group", "motif"].rows() == expected
    assert result.motifs.filter(verdict="echo")["motif", "echo_of"].rows() == [("TGACGCA", "TGACGCAA")]


def test_enrich_groups_marks_motif_fragment_as_redundant_but_not_cofactor(rng):
    long_motif = "TGACGCAATCGGTTACAGCT"
    fragment = "ATCGGTT"
    cofactor = "CCGTAGTA"
    first_group = []
    for index in range(300):
        prefix = generate_dna(rng, 30) + long_motif + generate_dna(rng, 12)
        random_suffix = generate_dna(rng, 8)
        first_group.append(prefix + (cofactor if index % 4 == 0 else random_suffix))
    second_group = [generate_dna(rng, 70) for _ in range(300)]
    sequences = dict(enumerate(first_group + second_group))
    groups = {index: index // 300 for index in sequences}
    table = enrich_groups(sequences, groups, known=[long_motif, fragment, cofactor]).motifs
    verdicts = dict(table.filter(group="0")["motif", "verdict"].rows())
    assert verdicts == {long_motif: "finding", fragment: "echo", cofactor: "finding"}


def test_enrich_groups_command_writes_outputs_and_rejects_invalid_columns(run_command, grouped_peaks):
    genome, rows = grouped_peaks
    Path("g.fa").write_text(format_fasta(genome))
    Path("peaks.bed").write_text(format_rows(rows))
    arguments = ("motifs", "enrich", "peaks.bed", "--genome", "g.fa", "--known", KNOWN_MOTIFS, "-o", "out", "--groups")
    _, stdout, _ = run_command(*arguments, "5")
    assert stdout.startswith("3 of 3 groups")
    report = Path("out/report.html").read_text()
    assert 'data-name="heat-map"' in report
    assert "<image" not in report, "the page's content security policy blocks bitmaps"
    assert len(pl.read_csv("out/groups.tsv", separator="\t")) == 15
    _, _, stderr = run_command(*arguments, "cluster")
    assert "nor a column" in stderr
    _, _, stderr = run_command(*arguments, "name")
    assert "2 to 100 groups" in stderr


def test_enrich_groups_controls_for_gc_content_and_length(rng):
    sequences = {}
    groups = {}
    for group, (gc_fraction, length) in enumerate([(0.42, 100), (0.5, 160), (0.56, 104)]):
        for index, sequence in enumerate(simulate_sequences(rng, 1500, length, [], gc_fraction)):
            name = f"{group}_{index}"
            has_site = group == 1 and index % 10 == 0
            sequences[name] = sequence[:75] + "TGACGCAA" + sequence[83:] if has_site else sequence
            groups[name] = group
    result = enrich_groups(sequences, groups, known="TGACGCAA,GGCGCC,GCCGGGC,ATTAAT,TTTAAAT,ACGTCA")
    assert result.motifs.filter(pl.col("qvalue") <= 0.05)["motif", "group"].rows() == [("TGACGCAA", "1")]
    assert result.check.verdict == "holds"


def test_find_motifs_reads_promoters_along_gene_strand(annotated_genome):
    names = [f"ABC{index}" if index % 3 else f"ENSG{index:011}" for index in range(120)]
    table = "gene symbol,fold change\n" + format_rows([(name, 2.5) for name in [*names, "twin", "Nope1"]], ",")
    result = find_motifs(genes=table, **annotated_genome, upstream=100, downstream=20, count=1, known="none")
    assert result.motifs["consensus", "strand_bias", "controls"].row(0) == ("TGACGCAATC", "plus", "promoters")
    assert result.sequence_count == 120
    assert {(460, "+"), (1530, "-")} <= set(result.sites["start", "strand"].rows())
    assert "(Nope1)" in result.warnings[0]
    assert "counts once (twin)" in result.warnings[1]


def test_gene_list_enrichment_uses_background_genes_and_groups(annotated_genome):
    names = [f"Abc{index}" for index in range(400)]
    arguments = {**annotated_genome, "known": KNOWN_MOTIFS}
    default_result = enrich_motifs(genes=names[:60], **arguments)
    assert default_result.motifs["verdict"][0] == "finding"
    background_result = enrich_motifs(genes=names[:60], background_genes=names[:120], **arguments)
    assert set(background_result.motifs["verdict"]) == {"chance"}
    groups = {name: index < 120 for index, name in enumerate(names)}
    grouped_result = enrich_groups(None, groups, genes=names, **arguments)
    assert grouped_result.motifs.filter(verdict="finding")["group"].to_list() == ["True"]
    with pytest.raises(InputError, match="no name matches a gene"):
        enrich_motifs(genes=["x1", "x2"], **annotated_genome)


def test_gene_list_uses_canonical_transcript_from_gff3(rng, tmp_path):
    rows = [
        ("c", ".", "gene", 101, 400, ".", "+", ".", "ID=gene:g1;Name=One"),
        ("c", ".", "mRNA", 101, 400, ".", "+", ".", "ID=t1;Parent=gene:g1"),
        ("c", ".", "mRNA", 201, 400, ".", "+", ".", "ID=t2;Parent=gene:g1;tag=Ensembl_canonical"),
        *(("c", ".", "gene", start, start + 99, ".", "-", ".", f"ID=g{start}") for start in (501, 701, 901)),
    ]
    (tmp_path / "a.gff3").write_text("##gff-version 3\n" + format_rows(rows))
    chromosome = generate_dna(rng, 1200)
    gene_list = GeneList(["one", "g501"], tmp_path / "a.gff3")
    peaks, controls = gene_list.load_peaks(None, None, {"c": chromosome}, FindOptions(upstream=20, downstream=5))
    promoters = [DNA.decode(peaks.bases.codes[start : start + 25]) for start in peaks.bases.offsets[:2]]
    assert promoters == [chromosome[180:205], reverse_complement_text(chromosome[595:620])]
    assert controls.bases.sequence_count == 2


def test_scan_of_peaks_matches_genome_scan_restricted_to_peaks(run_command, rng):
    genome = {"chr1": generate_dna(rng, 30_000)}
    starts = rng.integers(29_000, size=40).tolist()
    rows = [
        ("chr1", start, start + 300 + 9 * index, f"p{index}", 0, "+-."[index % 3]) for index, start in enumerate(starts)
    ]
    Path("peaks.bed").write_text(format_rows(rows))
    Path("g.fa").write_text(format_fasta(genome))
    options = {"pvalue": 0.002, "background": "uniform"}
    columns = ["motif_id", "start", "stop", "strand", "matched_sequence"]
    genome_sites = scan_motifs("GATA1,CTCF", genome, **options)[columns]
    sites_by_peak = [genome_sites.filter(pl.col("start") > start, pl.col("stop") <= end) for _, start, end, *_ in rows]
    expected_sites = pl.concat(sites_by_peak).unique()
    peak_sites = scan_motifs("GATA1,CTCF", "peaks.bed", genome, **options)[columns]
    assert sorted(peak_sites.rows()) == sorted(expected_sites.rows())

    site_counts = count_sites("GATA1,CTCF", "peaks.bed", genome, **options)
    expected_counts = [
        [len(sites.filter(motif_id=motif_id)) for motif_id in site_counts.motifs] for sites in sites_by_peak
    ]
    assert site_counts.matrix.toarray().tolist() == expected_counts

    flags = ("--genome", "g.fa", "--pvalue", "0.002", "--background", "uniform", "-o", "s.bed", "--counts", "c.tsv")
    status, _, _ = run_command("motifs", "scan", "GATA1,CTCF", "peaks.bed", *flags)
    assert status == 0
    expected_rows = [(*row[:4], *counts) for row, counts in zip(rows, expected_counts, strict=True)]
    assert pl.read_csv("c.tsv", separator="\t").rows() == expected_rows
    bed_starts = pl.read_csv("s.bed", separator="\t", has_header=False)[:, 1]
    assert sorted(bed_starts) == sorted(expected_sites["start"] - 1)


def test_scan_command_suggests_pvalue_that_finds_short_motif(run_command, caplog):
    Path("s.fa").write_text(">s\nGGCTATAATGCC\n")
    run_command("motifs", "scan", "TATAAT", "s.fa")
    suggested_pvalue = float(caplog.text.split("--pvalue ")[2].split()[0])
    assert scan_motifs("TATAAT", "s.fa", pvalue=suggested_pvalue)["matched_sequence"].to_list() == ["TATAAT"]


@pytest.mark.parametrize(("extension", "signature"), [("svg", b"<svg"), ("pdf", b"%PDF"), ("png", b"PNG")])
def test_logo_command_selects_format_by_extension(run_command, extension, signature):
    status, _, _ = run_command("motifs", "logo", "CTCF,UGUANAUA", "-o", f"logo.{extension}")
    assert status == 0
    assert signature in Path(f"logo.{extension}").read_bytes()[:400]


def test_plot_logos_labels_positions_and_axes():
    labels = {text.get_text() for text in bychance.plot_logos("TGACGCA").axes[0].texts}
    assert {*"01234567", "Bits", "Position"} <= labels


def test_logo_command_rejects_unsupported_extension(run_command):
    _, _, stderr = run_command("motifs", "logo", "CTCF", "-o", "logo.txt")
    assert ".svg, .pdf or .png" in stderr


def test_load_motifs_rejects_non_utf8_file(tmp_path):
    (tmp_path / "words.txt").write_bytes("Müller TGACGCAA\n".encode("latin-1"))
    with pytest.raises(InputError, match="UTF-8"):
        bychance.load_motifs(tmp_path / "words.txt")


def test_load_motifs_parses_titled_matrix_with_decimal_commas():
    (motif,) = bychance.load_motifs("My motif\nPos\tA\tC\tG\tT\n1\t0,7\t0,1\t0,1\t0,1\n2\t0\t0,5\t0,5\t0\n")
    assert motif.matrix == pytest.approx(np.array([[0.7, 0.1, 0.1, 0.1], [0, 0.5, 0.5, 0]]))


def test_non_numeric_peak_score_warns_and_near_duplicate_group_name_raises(grouped_peaks, tmp_path, caplog):
    genome, rows = grouped_peaks
    scores = ["#N/A", *range(1, len(rows))]
    (tmp_path / "p.bed").write_text(format_rows([(*row[:4], score) for row, score in zip(rows, scores, strict=True)]))
    load_sequences(tmp_path / "p.bed", genome, FindOptions())
    assert "missing or not numeric on some lines (1)" in caplog.text
    groups = {name: group for *_, name, group in rows} | {"p0": "Day2"}
    with pytest.raises(InputError, match="differ only in case"):
        enrich_groups(tmp_path / "p.bed", groups, genome)


def test_enrich_groups_reports_exact_zero_for_motif_absent_from_other_groups(rng):
    motifs = [generate_dna(rng, 12) for _ in range(7)]
    sequences = {f"s{index}": generate_dna(rng, 15) + motifs[index % 7] + generate_dna(rng, 15) for index in range(700)}
    groups = {name: "abcdefg"[index % 7] for index, name in enumerate(sequences)}
    other_fractions = enrich_groups(sequences, groups, known=",".join(motifs)).motifs["others_share"]
    assert (other_fractions == 0).any()
    assert not other_fractions.is_between(0, 1e-9, closed="none").any()
