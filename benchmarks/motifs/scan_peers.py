"""Scan both strands of a FASTA file with one peer library, and print the site count and the scan's CPU seconds.

Sites have p <= 1e-4, and are counted but not written. This script may run under `BYCHANCE_PEER_PYTHON`, so it must stay
valid Python 3.13 and import only the standard library and the selected peer with its dependencies.
"""

import argparse
import gzip
import json
import time
from pathlib import Path

MAX_PVALUE = 1e-4
MOODS_WINDOW_SIZE = 7


def read_fasta_sequences(path):
    """Return the upper-case sequences of the FASTA file `path`, which is decompressed if its suffix is `.gz`."""
    open_file = gzip.open if path.suffix == ".gz" else open
    with open_file(path, "rt") as fasta_file:
        records = fasta_file.read().split(">")[1:]
    return ["".join(record.splitlines()[1:]).upper() for record in records]


def scan_with_moods(pwms, background, sequences):
    """Return MOODS's site count for the (width, 4) log2-odds `pwms` in `sequences`, and the scan's CPU seconds."""
    import MOODS.scan
    import MOODS.tools

    matrices = [list(zip(*pwm, strict=True)) for pwm in pwms]
    reverse_matrices = [MOODS.tools.reverse_complement(matrix) for matrix in matrices]
    thresholds = [MOODS.tools.threshold_from_p(matrix, background, MAX_PVALUE) for matrix in matrices]
    scanner = MOODS.scan.Scanner(MOODS_WINDOW_SIZE)
    scanner.set_motifs(matrices + reverse_matrices, background, thresholds + thresholds)
    start_time = time.process_time()
    site_count = sum(len(motif_hits) for sequence in sequences for motif_hits in scanner.scan(sequence))
    return site_count, time.process_time() - start_time


def scan_with_lightmotif(pwms, background, sequences):
    """Return lightmotif's site count for the (width, 4) log2-odds `pwms` in `sequences`, and the scan's CPU seconds."""
    import lightmotif

    striped_sequence = lightmotif.stripe("N".join(sequences))
    background_by_base = dict(zip("ACGT", background, strict=True))
    matrices_and_thresholds = []
    for pwm in pwms:
        scores_by_base = {base: [column[base_code] for column in pwm] for base_code, base in enumerate("ACGT")}
        matrix = lightmotif.ScoringMatrix(scores_by_base, background=background_by_base)
        threshold = matrix.score(MAX_PVALUE)
        matrices_and_thresholds += [(matrix, threshold), (matrix.reverse_complement(), threshold)]
    start_time = time.process_time()
    site_count = 0
    for matrix, threshold in matrices_and_thresholds:
        site_count += sum(1 for _ in lightmotif.scan(matrix, striped_sequence, threshold=threshold))
    return site_count, time.process_time() - start_time


def scan_with_memelite(pwms, background, sequences, fasta_path):
    """Return memelite's site count for the (width, 4) log2-odds `pwms` in `sequences`, and the scan's CPU seconds.

    memelite reads an uncompressed FASTA file, so `sequences` are first written to `fasta_path`.
    """
    import memelite
    import numpy as np

    fasta_path.write_text("".join(f">s{index}\n{sequence}\n" for index, sequence in enumerate(sequences)))
    probability_matrices = {str(index): (2 ** np.array(pwm) * background).T for index, pwm in enumerate(pwms)}
    start_time = time.process_time()
    site_count = sum(map(len, memelite.fimo(probability_matrices, str(fasta_path))))
    return site_count, time.process_time() - start_time


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["MOODS", "lightmotif", "memelite"])
    parser.add_argument("motifs", type=Path, help="JSON: [list of (width, 4) log2-odds PWMs, ACGT frequencies]")
    parser.add_argument("genome", type=Path, help="FASTA, optionally gzipped")
    options = parser.parse_args(arguments)
    pwms, background = json.loads(options.motifs.read_text())
    sequences = read_fasta_sequences(options.genome)
    if options.peer == "MOODS":
        site_count, cpu_seconds = scan_with_moods(pwms, background, sequences)
    elif options.peer == "lightmotif":
        site_count, cpu_seconds = scan_with_lightmotif(pwms, background, sequences)
    else:
        site_count, cpu_seconds = scan_with_memelite(pwms, background, sequences, options.motifs.with_suffix(".fa"))
    print(site_count, cpu_seconds)


if __name__ == "__main__":
    main()
