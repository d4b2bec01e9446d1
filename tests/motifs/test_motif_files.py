"""Reading peak files and motif files in the formats of the programs that produce them."""

import io
from pathlib import Path

import numpy as np
import pytest
from Bio import motifs as biopython_motifs
from helpers import generate_dna, reverse_complement_text

import bychance
from bychance import InputError
from bychance.api.motifs.peaks import load_peaks
from bychance.motifs.options import FindOptions
from bychance.motifs.simulate import build_matrix_from_pattern

PEAKS = [(1000 * number, 1000 * number + 300 + 7 * number, 1000 * number + 60 + 9 * number) for number in range(1, 13)]
"""The 0-based start, end and summit of each peak. The formats below use `start + 0.5` as its strength."""

SUMMIT_FORMATS = {
    "narrowPeak": ("", lambda start, end, summit: f"c\t{start}\t{end}\tp\t0\t.\t{start}.5\t3.1\t2.2\t{summit - start}"),
    "MACS": (
        "# A comment\n\nchr\tstart\tend\tlength\tabs_summit\tpileup\t-log10(pvalue)\tfold_enrichment\tname\n",
        lambda start, end, summit: f"c\t{start + 1}\t{end}\t{end - start}\t{summit + 1}\t9\t9\t{start}.5\tp",
    ),
    "MACS 1": (
        "chr\tstart\tend\tlength\tsummit\ttags\t-10*log10(pvalue)\tfold_enrichment\n",
        lambda start, end, summit: f"c\t{start + 1}\t{end}\t{end - start}\t{summit - start + 1}\t9\t90\t{start}.5",
    ),
    "SEACR": ("", lambda start, end, summit: f"c\t{start}\t{end}\t{start}.5\t7\tc:{summit - 5}-{summit + 5}"),
    "HOMER": (
        "# HOMER Peaks\n#PeakID\tchr\tstart\tend\tstrand\tNormalized Tag Count\n",
        lambda start, end, summit: f"c-{start}\tc\t{summit - 99}\t{summit + 100}\t+\t{start}.5",
    ),
    "DiffBind": (
        '"","seqnames","start","end","width","strand","Conc","Fold","p.value"\n',
        lambda start, end, summit: f'"{start}","c",{summit - 199},{summit + 201},401,"*",{start}.5,1.5,0.01',
    ),
    "summits": ("", lambda start, end, summit: f"c\t{summit}\t{summit + 1}\tp\t{start}.5"),
    "points": ("", lambda start, end, summit: f"c\t{summit}\t{summit}\tp\t{start}.5"),
}
"""The header and the line formatter of each peak format that specifies summits."""

INTERVAL_FORMATS = {
    "small counts": lambda start, end: f"c\t{start}\t{end}\tp\t0\t.\t3\t9\t0\t{start % 7}",
    "large counts": lambda start, end: f"c\t{start}\t{end}\tp\t0\t.\t130\t190\t100\t{120 + start % 7}",
    "measurements": lambda start, end: f"c\t{start}\t{end}\tp\t0\t.\t3.5\t9.1\t0.3\t150.5",
    "regions": lambda start, end: f"c:{start + 1}-{end}",
    "regions with commas": lambda start, end: f"c:{start + 1:,}-{end:,}",
    "regions with dashes": lambda start, end: f"c-{start + 1}-{end}",
    "HOMER positions": lambda start, end: f"p{start}\tc\t{start + 1}\t{end}\t+",
}
"""The line formatter of each format without summits. The first three have ten columns, like narrowPeak."""


def load_peak_text(directory, rng, text):
    """Write `text` to a peak file in `directory`, and load its peaks from a random genome with one chromosome, `c`."""
    path = directory / "peaks"
    path.write_text(text)
    genome = {"c": generate_dna(rng, 20_000)}
    return load_peaks(path, None, genome, FindOptions())[0]


@pytest.mark.parametrize("format_name", SUMMIT_FORMATS)
def test_load_peaks_centres_windows_on_summits(tmp_path, rng, format_name):
    header, format_line = SUMMIT_FORMATS[format_name]
    peaks = load_peak_text(tmp_path, rng, header + "\n".join(format_line(*peak) for peak in PEAKS))
    assert peaks.locations["left"].to_list() == [summit - 50 for *_, summit in PEAKS]
    assert set(peaks.bases.lengths) == {100}
    assert peaks.locations["strength"].to_list() == [start + 0.5 for start, *_ in PEAKS]


@pytest.mark.parametrize("format_name", INTERVAL_FORMATS)
def test_load_peaks_keeps_full_intervals_without_summits(tmp_path, rng, format_name):
    format_line = INTERVAL_FORMATS[format_name]
    peaks = load_peak_text(tmp_path, rng, "\n".join(format_line(start, end) for start, end, _ in PEAKS))
    assert peaks.locations["left"].to_list() == [start for start, *_ in PEAKS]
    assert peaks.bases.lengths.tolist() == [end - start for start, end, _ in PEAKS]


def test_load_peaks_expands_only_zero_length_intervals(tmp_path, rng):
    peaks = load_peak_text(tmp_path, rng, "c\t100\t400\nc\t900\t900\nc\t2000\t2300\n")
    assert peaks.bases.lengths.tolist() == [300, 100, 300]


def test_find_motifs_maps_sites_to_coordinates_in_fasta_titles(rng):
    site = "TGACGCAATC"
    segments = [generate_dna(rng, 30 + index % 20) + site + generate_dna(rng, 50 - index % 20) for index in range(160)]
    genome = "".join(segments)
    records = []
    for index, segment in enumerate(segments):
        start = 90 * index
        end = start + 90
        record_styles = [
            (f"c:{start}-{end}", segment),
            (f"c:{start + 1}-{end} from samtools", segment),
            (f"peak::c:{start}-{end}(-)", reverse_complement_text(segment)),
            (f"hg_{index} range=c:{start + 1}-{end} 5'pad=0 strand=-", reverse_complement_text(segment)),
        ]
        records.append(record_styles[index % len(record_styles)])
    result = bychance.find_motifs(records, count=1)
    assert set(result.sites["chrom"]) == {"c"}
    site_sequences = [genome[start:end] for start, end in result.sites.select("start", "end").rows()]
    assert sum(site in sequence for sequence in site_sequences) == 160


def test_duplicate_sequence_names_get_unique_suffixes(rng, caplog):
    records = [(name, generate_dna(rng, 30) + "TGACGCAATC") for name in ("a", "a", "a#2", "c:1-5", "a")]
    expected = ["a", "a#2", "a#2#2", "c:1-5", "a#3"]
    assert load_peaks(records, None, None, FindOptions())[0].locations["chrom"].to_list() == expected
    assert bychance.scan_motifs("TGACGCAATC", records, pvalue=3e-6)["sequence_name"].to_list() == expected
    assert "contains duplicate sequence names" in caplog.text


def format_matrix_rows(matrix, prefix_template=""):
    """Format `matrix` as tab-separated lines, each after `prefix_template` filled in with its 1-based row number."""
    return "".join(
        prefix_template.format(row_number) + "\t".join(f"{value:.6g}" for value in row) + "\n"
        for row_number, row in enumerate(matrix, 1)
    )


@pytest.mark.parametrize("width", [4, 7])
def test_load_motifs_reads_same_matrix_from_every_format(rng, width):
    matrix = rng.multinomial(96, [0.5, 0.3, 0.1, 0.1], width) / 100 + 0.01
    numbered_matrix = "Pos\tA\tC\tG\tT\n" + format_matrix_rows(matrix, "{}\t")
    cisbp_fields = "TF\tT0\nTF Name\tNone\nMotif\tM0\n\n\nTF\tT1\nTF Name\tX\nGene\tg\nMotif\tM1\nFamily\tbZIP\n"
    streme_positions = "".join('<pos i="1" A="{}" C="{}" G="{}" T="{}"/>'.format(*row) for row in matrix)
    meme_template = "".join(f'<value letter_id="letter_{base}">{{}}</value>' for base in "ACGT")
    meme_arrays = "".join(f"<alphabet_array>{meme_template.format(*row)}</alphabet_array>" for row in matrix)
    texts = [
        ">X_HUMAN.H11MO.0.A\n" + format_matrix_rows(100 * matrix),
        ">X_HUMAN.H11MO.0.A\n" + format_matrix_rows(np.log(4 * matrix)),
        format_matrix_rows(np.log2(4 * matrix) if width > 4 else matrix),
        numbered_matrix,
        cisbp_fields + numbered_matrix,
        format_matrix_rows(100 * matrix.T),
        "T,G,C,A\n" + format_matrix_rows(matrix[:, ::-1]).replace("\t", ","),
        f'<?xml version="1.0"?>\n<STREME><motifs><motif id="1">{streme_positions}</motif></motifs></STREME>',
        (
            f'<MEME>\n<motifs><motif id="1"><probabilities><alphabet_matrix>{meme_arrays}</alphabet_matrix>'
            "</probabilities></motif></motifs></MEME>"
        ),
    ]
    homer_handle = io.StringIO()
    bychance.write_motifs(bychance.load_motifs(texts[0]), homer_handle, "homer")
    homer_text = homer_handle.getvalue()
    for text in [*texts, homer_text]:
        (motif,) = bychance.load_motifs(text)
        assert motif.matrix == pytest.approx(matrix, abs=1e-4)
    biopython_counts = biopython_motifs.read(io.StringIO(homer_text), "pfm-four-columns").counts
    assert biopython_counts["G"] == pytest.approx(matrix[:, 2], abs=1e-4)


@pytest.mark.parametrize("text", ["TGASTCA", "tgastca", "AP1 TGASTCA\n"])
def test_load_motifs_parses_iupac_strings(text):
    assert bychance.load_motifs(text)[0].matrix == pytest.approx(build_matrix_from_pattern("TGASTCA", 1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("5 -3 -3 -3\n" * 6, "the values are not counts, probabilities, or log-odds"),
        ("<STREME>\n<motifs>", "the file may be truncated"),
        ("some words\nof prose\n", "line 1: contains no motif"),
        ("Pos A C G T\n1 0.7 0.1 0.1 0.1\n2 0.7 0.1 0.1\n", "expected four values"),
        ("GATA", "no such file"),
        ("tal1", "only with a partner; try .*GATA1::TAL1"),
        pytest.param(f"CTCF,{__file__}", "specify a motif file alone", id="file in a list"),
        pytest.param(str(Path(__file__).parent), "a directory must contain motifs.meme", id="directory"),
    ],
)
def test_load_motifs_rejects_invalid_input(text, message):
    with pytest.raises(InputError, match=message):
        bychance.load_motifs(text)


def test_convert_command_preserves_evalue_and_alphabet(run_command):
    matrix_header = "letter-probability matrix: nsites= 9 E= 2.5e-479\n"
    matrix_rows = format_matrix_rows(build_matrix_from_pattern("TGTAAATA"))
    Path("in.meme").write_text(f"MEME version 4\nALPHABET= ACGU\nMOTIF m\n{matrix_header}{matrix_rows}")
    exit_status, stdout, _ = run_command("motifs", "convert", "in.meme")
    assert exit_status == 0
    assert "E= 2.50e-479" in stdout
    assert "ALPHABET= ACGU" in stdout
