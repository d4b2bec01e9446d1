"""Benchmark `motifs spacing`: power against SpaMo, false positive rate, known pairs in real peaks, and CPU time."""

import argparse
import csv
import subprocess

import numpy as np

import bychance
from benchmarks.common import (
    BYCHANCE_COMMAND,
    format_target_status,
    measure_command,
    print_table_header,
    print_table_row,
    write_fasta_records,
)
from benchmarks.motifs.common import (
    MAX_FALSE_POSITIVE_RATE,
    SIGNIFICANCE_LEVEL,
    check_peer_program,
    get_dataset_path,
    has_significant_qvalue,
    run_selected_parts,
)
from bychance.formats.sequences import read_records
from bychance.motifs.simulate import PlantedMotifParameters, simulate_sequences
from bychance.sequences.alphabet import DNA, reverse_complement

PRIMARY_FACTORS = ("FOXA1", "CEBPA", "ESR1", "USF1", "CTCF")
SECONDARY_FACTORS = ("GATA3", "ETS1", "RUNX1", "TEAD4", "SOX2", "NFIC", "JUN", "KLF4", "NFYA", "STAT3")
REAL_PAIRS = (("POU5F1", "POU5F1", "SOX2"), ("USF1", "USF1", "NFYA"), ("SP1", "NFYA", "PBX3"))
"""The data set, the primary factor and the secondary factor."""
PEAK_LENGTH = 200
PRIMARY_SITE_FRACTION = 0.6
PAIRED_SITE_FRACTION = 0.03
UNSPACED_SITE_PROBABILITY = 0.7
REPEAT_PEAK_COUNT = 100
"""The number of null peaks with an interspersed repeat, and also the number with a tandem repeat."""
DUPLICATE_PEAK_COUNT = 150
MAX_DISCOVERED_GAP_ERROR = 2
"""In bases. The ends of a discovered motif may differ from those of the planted one."""
MIN_POWER = 0.9
MAX_CPU_SECONDS = 4
MIN_SPEEDUP = 5


def sample_sites(rng, motif, site_count):
    """Return the base codes of `site_count` sites drawn from `motif.matrix`, of shape (site_count, width)."""
    cumulative_probabilities = motif.matrix.cumsum(axis=1)[:, :3]
    uniform_draws = rng.random((site_count, len(motif.matrix), 1))
    return (uniform_draws > cumulative_probabilities).sum(axis=2)


def overwrite_segments(peak_codes, peak_indices, starts, segment_codes):
    """Copy row i of `segment_codes` into row `peak_indices[i]` of `peak_codes`, beginning at column `starts[i]`."""
    column_indices = starts[:, None] + np.arange(segment_codes.shape[1])
    peak_codes[peak_indices[:, None], column_indices] = segment_codes


def sample_central_starts(rng, site_count, standard_deviation):
    """Return normally distributed site starts near a peak's centre, clipped to leave room for a gap and a partner."""
    starts = rng.normal(PEAK_LENGTH / 2 - 5, standard_deviation, site_count)
    return starts.clip(40, PEAK_LENGTH - 75).astype(int)


def decode_on_random_strands(rng, peak_codes):
    """Return each row of the base codes `peak_codes` as a string, reverse-complemented with probability 0.5."""
    return [DNA.decode(reverse_complement(codes) if rng.random() < 0.5 else codes) for codes in peak_codes]


def simulate_spaced_peaks(rng, primary, secondary, gap, peak_count):
    """Return random peaks, 60% with a central site of `primary`, and 3% with `secondary` `gap` bases after it."""
    peak_codes = rng.integers(4, size=(peak_count, PEAK_LENGTH), dtype=np.uint8)
    primary_count = int(PRIMARY_SITE_FRACTION * peak_count)
    primary_starts = sample_central_starts(rng, primary_count, standard_deviation=15)
    overwrite_segments(peak_codes, np.arange(primary_count), primary_starts, sample_sites(rng, primary, primary_count))
    pair_count = int(PAIRED_SITE_FRACTION * peak_count)
    secondary_starts = primary_starts[:pair_count] + len(primary.matrix) + gap
    overwrite_segments(peak_codes, np.arange(pair_count), secondary_starts, sample_sites(rng, secondary, pair_count))
    return decode_on_random_strands(rng, peak_codes)


def add_interspersed_repeats(rng, peak_codes, primary, secondary):
    """Write copies of one element that has a site of both motifs into the first `REPEAT_PEAK_COUNT` peaks.

    A random 5% to 20% of each copy's bases are redrawn.
    """
    spacer_shape = (1, 25)
    element_segments = [
        rng.integers(4, size=spacer_shape),
        sample_sites(rng, primary, 1),
        rng.integers(4, size=spacer_shape),
        sample_sites(rng, secondary, 1),
        rng.integers(4, size=spacer_shape),
    ]
    copies = np.hstack(element_segments).repeat(REPEAT_PEAK_COUNT, axis=0)
    is_redrawn = rng.random(copies.shape) < rng.uniform(0.05, 0.2)
    starts = rng.integers(60, size=REPEAT_PEAK_COUNT)
    diverged_copies = np.where(is_redrawn, rng.integers(4, size=copies.shape), copies)
    overwrite_segments(peak_codes, np.arange(REPEAT_PEAK_COUNT), starts, diverged_copies)


def add_tandem_repeats(rng, peak_codes):
    """Write 40 bases of one random dinucleotide repeat into the second `REPEAT_PEAK_COUNT` rows of `peak_codes`."""
    repeat_length = 40
    starts = rng.integers(PEAK_LENGTH - repeat_length, size=REPEAT_PEAK_COUNT)
    repeats = np.resize(rng.integers(4, size=2), (REPEAT_PEAK_COUNT, repeat_length))
    overwrite_segments(peak_codes, np.arange(REPEAT_PEAK_COUNT, 2 * REPEAT_PEAK_COUNT), starts, repeats)


def simulate_unspaced_peaks(rng, primary, secondary, peak_count):
    """Return at least 360 peaks in which the two motifs have no preferred spacing, but artefacts suggest one.

    Both motifs are central, and there are interspersed repeats, tandem repeats and exact duplicates of ten peaks.
    """
    peak_codes = rng.integers(4, size=(peak_count, PEAK_LENGTH), dtype=np.uint8)
    standard_deviation = rng.choice([5, 10, 20])
    for motif in (secondary, primary):
        peak_indices = np.flatnonzero(rng.random(peak_count) < UNSPACED_SITE_PROBABILITY)
        starts = sample_central_starts(rng, len(peak_indices), standard_deviation)
        overwrite_segments(peak_codes, peak_indices, starts, sample_sites(rng, motif, len(peak_indices)))
    add_interspersed_repeats(rng, peak_codes, primary, secondary)
    add_tandem_repeats(rng, peak_codes)
    first_repeat_free_index = 2 * REPEAT_PEAK_COUNT
    source_indices = rng.integers(first_repeat_free_index, first_repeat_free_index + 10, size=DUPLICATE_PEAK_COUNT)
    peak_codes[-DUPLICATE_PEAK_COUNT:] = peak_codes[source_indices]
    return decode_on_random_strands(rng, peak_codes)


def prepare_spamo_command(work_directory, peaks_path, primary, secondaries, max_gap):
    """Write the motifs to `work_directory` in MEME format, and return the command that runs SpaMo on `peaks_path`."""
    primary_path = work_directory / "primary.meme"
    secondaries_path = work_directory / "partners.meme"
    for path, motifs in ((primary_path, [primary]), (secondaries_path, secondaries)):
        with path.open("w") as motif_file:
            bychance.write_motifs(motifs, motif_file)
    flags = ["-text", "-verbosity", 1, "-margin", max_gap, "-range", max_gap, "-trim", 0.15]
    command = ["spamo", *flags, "-oc", work_directory / "spamo", peaks_path, primary_path, secondaries_path]
    return list(map(str, command))


def is_gap_detected_by_spamo(work_directory, peaks, primary, secondary, gap):
    """Return whether SpaMo reports a significant spacing of `gap` bases between the two motifs in `peaks`."""
    peaks_path = write_fasta_records(enumerate(peaks), work_directory / "peaks.fa")
    command = prepare_spamo_command(work_directory, peaks_path, primary, [secondary], max_gap=50)
    subprocess.run(command, capture_output=True, check=True)
    output_lines = (work_directory / "spamo" / "spamo.tsv").read_text().splitlines()
    rows = csv.DictReader((line for line in output_lines if "\t" in line), delimiter="\t")
    return any(int(row["gap"]) == gap and float(row["E-value"]) <= SIGNIFICANCE_LEVEL for row in rows)


def is_gap_detected(peaks, primary, secondaries, gap):
    """Return whether `motif_spacing`, testing all `secondaries`, has a significant result for the first at `gap`."""
    spacings = bychance.motif_spacing(peaks, primary, secondaries, threads=1).spacings
    return has_significant_qvalue(spacings.filter(secondary=secondaries[0].id, gap=gap))


def is_gap_detected_de_novo(peaks, gap):
    """Return whether `motif_spacing`, discovering both motifs itself, has a significant spacing close to `gap`."""
    significant_spacings = bychance.motif_spacing(peaks, threads=1).spacings.filter(verdict="finding")
    gap_errors = (significant_spacings["gap"] - gap).abs()
    return (gap_errors <= MAX_DISCOVERED_GAP_ERROR).any()


def load_motif_pair(trial_index):
    """Return the primary and the secondary JASPAR motif of the simulation `trial_index`."""
    primary_factor = PRIMARY_FACTORS[trial_index % len(PRIMARY_FACTORS)]
    secondary_factor = SECONDARY_FACTORS[trial_index // 2 % len(SECONDARY_FACTORS)]
    return bychance.load_motifs(primary_factor)[0], bychance.load_motifs(secondary_factor)[0]


def benchmark_power(options, work_directory):
    """Print in how many trials a planted spacing is detected: with known motifs, among decoys, de novo, by SpaMo."""
    has_spamo = check_peer_program("spamo")
    decoy_motifs = bychance.load_motifs("vertebrates")[::10]
    known_pair_count = 0
    among_decoys_count = 0
    de_novo_count = 0
    spamo_count = 0
    for trial_index in range(options.trials):
        rng = np.random.default_rng([1, trial_index])
        primary, secondary = load_motif_pair(trial_index)
        gap = int(rng.integers(25))
        peaks = simulate_spaced_peaks(rng, primary, secondary, gap, options.power_peaks)
        known_pair_count += is_gap_detected(peaks, primary, [secondary], gap)
        among_decoys_count += is_gap_detected(peaks, primary, [secondary, *decoy_motifs], gap)
        de_novo_count += is_gap_detected_de_novo(peaks, gap)
        if has_spamo:
            spamo_count += is_gap_detected_by_spamo(work_directory, peaks, primary, secondary, gap)

    cells = {
        "Trials": options.trials,
        "Found at the gap": known_pair_count,
        "Among 100 other partners": among_decoys_count,
        "Both discovered, within 2 bases": de_novo_count,
    }
    target_status = format_target_status(known_pair_count >= max(MIN_POWER * options.trials, spamo_count))
    if has_spamo:
        cells |= {"SpaMo": spamo_count, "Nine in ten, and SpaMo's": target_status}
    else:
        cells["Nine in ten"] = target_status
    print_table_header(*cells)
    print_table_row(*cells.values())


def benchmark_false_positives(options, _work_directory):
    """Print how many null data sets have a significant spacing, with the secondary motif specified or discovered."""
    print_table_header("Partners", "Sets with no spacing", "That give one", "At most 7%")
    for label, set_count in (("Given", options.null_sets), ("Discovered", max(options.null_sets // 4, 1))):
        false_positive_count = 0
        for set_index in range(set_count):
            rng = np.random.default_rng([2, set_index])
            primary, secondary = load_motif_pair(set_index)
            peaks = simulate_unspaced_peaks(rng, primary, secondary, options.null_peaks)
            specified_secondary = secondary if label == "Given" else None
            result = bychance.motif_spacing(peaks, primary, specified_secondary, threads=1)
            false_positive_count += has_significant_qvalue(result.spacings)
        is_target_met = false_positive_count <= MAX_FALSE_POSITIVE_RATE * set_count
        print_table_row(label, set_count, false_positive_count, format_target_status(is_target_met))


def benchmark_real_pairs(_options, _work_directory):
    """Print the top spacing of each of `REAL_PAIRS` in its ChIP-seq peaks."""
    print_table_header("Peaks", "Primary", "Partner", "Gap", "Orientation", "Sequences", "Expected", "q")
    for dataset_name, primary_factor, secondary_factor in REAL_PAIRS:
        result = bychance.motif_spacing(get_dataset_path(dataset_name), primary_factor, secondary_factor, threads=1)
        top_spacing = result.spacings.row(0, named=True)
        print_table_row(
            dataset_name,
            primary_factor,
            secondary_factor,
            top_spacing["gap"],
            top_spacing["orientation"],
            top_spacing["sequences"],
            f"{top_spacing['expected']:.1f}",
            f"{top_spacing['qvalue']:.1g}",
        )


def benchmark_speed(options, work_directory):
    """Print the CPU time of `motifs spacing` and of SpaMo, with FOXA1 as primary and all vertebrate motifs as partners.

    Both have the same maximum gap: 30 bases in real peaks of 101, and SpaMo's default of 150 in simulated ones of 500.
    """
    has_spamo = check_peer_program("spamo")
    (primary,) = bychance.load_motifs("FOXA1")
    secondaries = bychance.load_motifs("vertebrates")
    planted_primary = PlantedMotifParameters(primary.matrix, 0.8, is_central=True)
    simulated_peaks = simulate_sequences(np.random.default_rng(0), options.timed_peaks, 500, [planted_primary])
    cases = [(101, 30, read_records(get_dataset_path("FOXA1"))), (500, 150, enumerate(simulated_peaks))]

    if has_spamo:
        print_table_header("Bases a peak", "bychance, s", "SpaMo, s", "4 s", "5× as fast")
    else:
        print_table_header("Bases a peak", "bychance, s", "4 s")
    for peak_length, max_gap, records in cases:
        peaks_path = write_fasta_records(records, work_directory / "peaks.fa", options.timed_peaks)
        flags = ["--primary", "FOXA1", "--secondary", "vertebrates", "--max-gap", max_gap, "--threads", 1]
        command = [*BYCHANCE_COMMAND, "motifs", "spacing", peaks_path, *flags, "-o", work_directory / "out"]
        cpu_seconds = measure_command(command, repeats=options.repeats).cpu_seconds
        time_status = format_target_status(cpu_seconds <= MAX_CPU_SECONDS)
        if has_spamo:
            spamo_command = prepare_spamo_command(work_directory, peaks_path, primary, secondaries, max_gap)
            spamo_seconds = measure_command(spamo_command, repeats=1).cpu_seconds
            speedup_status = format_target_status(spamo_seconds >= MIN_SPEEDUP * cpu_seconds)
            print_table_row(peak_length, f"{cpu_seconds:.1f}", f"{spamo_seconds:.1f}", time_status, speedup_status)
        else:
            print_table_row(peak_length, f"{cpu_seconds:.1f}", time_status)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20, help="power: number of trials")
    parser.add_argument("--power-peaks", type=int, default=5000, help="power: peaks per trial")
    parser.add_argument("--null-sets", type=int, default=100, help="nulls: data sets; a quarter as many for discovery")
    parser.add_argument("--null-peaks", type=int, default=2000, help="nulls: peaks per data set, at least 360")
    parser.add_argument("--timed-peaks", type=int, default=5000, help="speed: peaks per row")
    parser.add_argument("--repeats", type=int, default=2, help="speed: runs of each bychance command")
    benchmarks_by_part = {
        "power": benchmark_power,
        "nulls": benchmark_false_positives,
        "real": benchmark_real_pairs,
        "speed": benchmark_speed,
    }
    run_selected_parts(parser, benchmarks_by_part, arguments)


if __name__ == "__main__":
    main()
