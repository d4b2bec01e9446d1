"""Tests of motif spacing, on sequences with planted pairs of sites."""

import numpy as np
import pytest
from helpers import format_fasta, generate_dna, reverse_complement_text

from bychance import InputError, find_motifs, motif_spacing
from bychance.sequences.motif import format_consensus

PRIMARY = "TGACGCAATC"
PARTNER = "AGCTTCGG"


def generate_peaks(rng, count, build_insert, length=120):
    """Return `count` random sequences, each with `build_insert(index)` near its centre and on a random strand."""
    sequences = []
    for index in range(count):
        insert = build_insert(index)
        left_length = (length - len(insert)) // 2 + int(rng.integers(-5, 6))
        sequence = generate_dna(rng, left_length) + insert + generate_dna(rng, length - left_length - len(insert))
        sequences.append(reverse_complement_text(sequence) if rng.random() < 0.5 else sequence)
    return sequences


def join_sites(partner, spacer, side):
    """Return the primary site with `partner` on its upstream or downstream `side`, separated by `spacer`."""
    return PRIMARY + spacer + partner if side == "downstream" else partner + spacer + PRIMARY


def get_significant_spacings(result):
    """Return `(secondary, gap, orientation)` for each spacing with the verdict `finding`."""
    return result.spacings.filter(verdict="finding")["secondary", "gap", "orientation"].rows()


@pytest.mark.parametrize("side", ["upstream", "downstream"])
@pytest.mark.parametrize(("strand", "gap"), [("same", 0), ("opposite", 7)])
def test_motif_spacing_reports_planted_gap_and_orientation(rng, side, strand, gap):
    partner_site = PARTNER if strand == "same" else reverse_complement_text(PARTNER)
    expected_orientation = f"{side} {strand}"

    def build_insert(index):
        pair = join_sites(partner_site, generate_dna(rng, gap), side)
        return pair if index % 10 == 0 else PRIMARY

    result = motif_spacing(generate_peaks(rng, 500, build_insert), PRIMARY, f"{PARTNER},{PARTNER[:7]},CCGTAGTA")
    ((secondary, _, orientation),) = get_significant_spacings(result)
    assert orientation == expected_orientation
    assert result.spacings.filter(secondary=PARTNER)["gap", "orientation"].row(0) == (gap, expected_orientation)
    assert result.spacings.filter(verdict="echo")["echo_of"].to_list() == [secondary]
    partner_spacing = next(pair for pair in result.pairs if pair.secondary.id == PARTNER)
    assert format_consensus(partner_spacing.joint) == join_sites(partner_site, "N" * gap, side)


def test_motif_spacing_detects_adjacent_partner_present_in_every_sequence(rng):
    sequences = generate_peaks(rng, 30, lambda _: PRIMARY + PARTNER)
    result = motif_spacing(sequences, PRIMARY, PARTNER)
    assert get_significant_spacings(result) == [(PARTNER, 0, "downstream same")]


def test_motif_spacing_merges_both_sides_of_palindromic_primary(rng):
    palindrome = "GTCACGTGAC"

    def build_insert(index):
        pair = palindrome + generate_dna(rng, 4) + PARTNER
        return pair if index % 8 == 0 else palindrome

    result = motif_spacing(generate_peaks(rng, 400, build_insert), palindrome, PARTNER)
    assert get_significant_spacings(result) == [(PARTNER, 4, "downstream same")]


def test_motif_spacing_on_given_strand_ignores_reverse_complement(rng):
    sequences = [
        generate_dna(rng, 30) + PARTNER + generate_dna(rng, 3) + PRIMARY + generate_dna(rng, 30) for _ in range(60)
    ]
    result = motif_spacing(sequences, PRIMARY, f"{PARTNER},{reverse_complement_text(PARTNER)}", strand="given")
    assert get_significant_spacings(result) == [(PARTNER, 3, "upstream same")]


def test_motif_spacing_ignores_smooth_trend_flank_bias_and_primary_fragment(rng):
    def build_insert(_):
        biased_flank = "".join(base if rng.random() < 0.6 else generate_dna(rng, 1) for base in "CTT")
        gap = int(rng.exponential(5))
        return PARTNER + generate_dna(rng, gap) + PRIMARY + biased_flank

    result = motif_spacing(generate_peaks(rng, 4000, build_insert), PRIMARY, f"{PARTNER},{PRIMARY[3:]},CTTAGC")
    assert result.spacings["qvalue"].min() > 0.05


def test_motif_spacing_classifies_diverged_homologous_copies_as_repeat(rng):
    repeat_segments = [generate_dna(rng, 25), PRIMARY, generate_dna(rng, 9), PARTNER, generate_dna(rng, 25)]

    def mutate_bases(segment):
        return "".join(generate_dna(rng, 1) if rng.random() < 0.2 else base for base in segment)

    def build_insert(index):
        left_flank, _, spacer, _, right_flank = map(mutate_bases, repeat_segments)
        return left_flank + PRIMARY + spacer + PARTNER + right_flank if index % 8 == 0 else PRIMARY

    spacings = motif_spacing(generate_peaks(rng, 500, build_insert), PRIMARY, PARTNER).spacings
    assert set(spacings["verdict"]) == {"repeat"}
    assert 9 in spacings["gap"]


def test_spacing_command_and_find_motifs_report_pair_of_discovered_motifs(run_command, rng, tmp_path):
    def build_insert(index):
        inserts = [PRIMARY + generate_dna(rng, 26) + PARTNER + "CA", PRIMARY, PRIMARY, PARTNER + "CA"]
        return inserts[index % 4]

    sequences = generate_peaks(rng, 600, build_insert)
    fasta_path = tmp_path / "peaks.fa"
    fasta_path.write_text(format_fasta({f"s{index}": sequence for index, sequence in enumerate(sequences)}))
    status, output, _ = run_command("motifs", "spacing", fasta_path, "-o", tmp_path / "out")
    header, first_row, *_ = (line.split("\t") for line in (tmp_path / "out/spacing.tsv").read_text().splitlines())
    assert status == 0
    assert header[:6] == ["primary", "secondary", "gap", "orientation", "pvalue", "qvalue"]
    assert first_row[:3] == ["motif1", "motif2", "26"]
    assert "1 spacing is beyond chance" in output
    assert 'data-name="gaps-1"' in (tmp_path / "out/report.html").read_text()

    discovery_result = find_motifs(sequences, count=2, known="none")
    assert discovery_result.spacings["gap"].to_list() == [26]
    assert "joint-logos" in discovery_result.plots()


@pytest.mark.parametrize("side", ["upstream", "downstream"])
def test_motif_spacing_discovers_rare_partner_at_fixed_gap(rng, side):
    def build_insert(index):
        return join_sites(PARTNER, generate_dna(rng, 12), side) if index % 50 == 0 else PRIMARY

    result = motif_spacing(generate_peaks(rng, 1000, build_insert, length=200), PRIMARY)
    significant_spacings = result.spacings.filter(verdict="finding")
    rows = significant_spacings["secondary", "secondary_name", "gap", "orientation"].rows()
    assert rows == [("partner1", PARTNER, 12, f"{side} same")]


def test_motif_spacing_warns_if_primary_has_no_site():
    result = motif_spacing(["AC" * 40 + "A" * suffix_length for suffix_length in range(5)], PRIMARY, PARTNER)
    assert len(result.spacings) == 0
    assert "no site in any sequence" in result.warnings[0]
    assert "No spacing" in result.html()


def test_motif_spacing_raises_if_no_primary_motif_is_discovered():
    with pytest.raises(InputError, match="--primary"):
        motif_spacing([generate_dna(np.random.default_rng(seed), 60) for seed in range(150)])


def test_motif_spacing_warns_about_partner_too_short_to_have_sites(rng, caplog):
    def build_insert(_):
        return "CTG" + generate_dna(rng, 8) + PRIMARY + generate_dna(rng, 4) + PARTNER

    result = motif_spacing(generate_peaks(rng, 100, build_insert), PRIMARY, f"CTGNN,{PARTNER}")
    assert get_significant_spacings(result) == [(PARTNER, 4, "downstream same")]
    assert "too short or too weak (CTGNN)" in caplog.text
