"""Unlabelled sequences for the deep search's null: short proteins, fragments of long ones, and synthetic sequences."""

import math

import numpy as np

from benchmarks.common import read_search_records
from bychance.sequences.alphabet import PROTEIN
from training.remote_pairs import MAX_PROTEIN_LENGTH, pack_proteins, read_proteins

_CATEGORY_SIZES = {"short": 800, "fragment": 800, "tagged": 160, "shuffled": 160, "composition": 60, "peptide": 200}
_FRAGMENT_LENGTH = 250
_PROTEINS_PER_COMPOSITION = 6
_TAG_PROBABILITIES = {
    "HHHHHH": 0.4,
    "HHHHHHHHHH": 0.12,
    **dict.fromkeys(("DYKDDDDK", "WSHPQFEK", "YPYDVPDYA", "EQKLISEEDL", "GKPIPNPLLGLDST", "MASMTGGQQMG"), 0.08),
}
_LINKERS = ("", "SSGLVPRGSHM", "SSGENLYFQG", "LEVLFQGP", "GGGGSGGGGS", "DDDDK", "LE", "KLAAALE", "GS", "IEGR")
_LEADERS = ("M", "MGSS", "MG", "MRGS")
_N_TERMINAL_TAG_PROBABILITY = 0.6
_REAL_COMPOSITION_PROBABILITY = 0.4


def _sample_real_sequences(excluded_proteins, short_count, fragment_count, rng):
    """Return short proteins, followed by fragments of proteins that are too long for the training set."""
    pool = read_proteins("uniprot_sample.faa.gz")
    pool = [pool[index] for index in rng.permutation(len(pool)) if pool[index] not in excluded_proteins]
    sequences = [residues for residues in pool if 40 <= len(residues) <= 200][:short_count]
    for residues in [residues for residues in pool if len(residues) > MAX_PROTEIN_LENGTH][:fragment_count]:
        # The clipping makes the two termini frequent.
        start = np.clip(rng.integers(-_FRAGMENT_LENGTH, len(residues)), 0, len(residues) - _FRAGMENT_LENGTH)
        sequences.append(residues[start : start + _FRAGMENT_LENGTH])
    return sequences


def _add_purification_tag(residues, rng):
    tag = rng.choice(list(_TAG_PROBABILITIES), p=list(_TAG_PROBABILITIES.values()))
    linker = rng.choice(_LINKERS)
    if rng.random() < _N_TERMINAL_TAG_PROBABILITY:
        return rng.choice(_LEADERS) + tag + linker + residues[rng.integers(2) :]
    return residues + linker + tag


def _shuffle_prefix(residues, rng):
    return "".join(rng.permutation(list(residues[: rng.integers(60, 200)])))


def _extract_peptide(residues, rng):
    start = rng.choice([0, 0, 9, 60])
    return residues[start : start + rng.integers(6, 45)]


def _generate_biased_proteins(real_sequences, rng):
    """Return random proteins of one composition: that of a real low-complexity segment, or a random periodic one."""
    if rng.random() < _REAL_COMPOSITION_PROBABILITY:
        segments = [real_sequences[index][-60:] for index in rng.integers(len(real_sequences), size=20)]
        segment = min(segments, key=lambda residues: len(set(residues)))
        lengths = rng.integers(100, 160, _PROTEINS_PER_COMPOSITION)
        return ["".join(rng.choice(list(segment), length)) for length in lengths]
    concentration = rng.choice([3, 6, 15])
    period = rng.choice([1, 1, 1, 3, 7])
    frequencies = rng.dirichlet(PROTEIN.background * concentration, period)
    proteins = []
    for length in rng.integers(100, 160, _PROTEINS_PER_COMPOSITION):
        codes = [rng.choice(len(PROTEIN.background), p=frequencies[position % period]) for position in range(length)]
        proteins.append(PROTEIN.decode(np.array(codes, np.uint8)))
    return proteins


def build_background(training_proteins, size_factor):
    """Return the sequences, titled by category. `size_factor` multiplies the number in each.

    No real one is among the `training_proteins`, or from *E. coli* K-12, on which the null is tested.
    """
    rng = np.random.default_rng(0)
    sizes = {category: math.ceil(size * size_factor) for category, size in _CATEGORY_SIZES.items()}
    excluded_proteins = set(map(PROTEIN.decode, training_proteins))
    excluded_proteins.update(residues for _, residues in read_search_records("ecoli_k12.faa.gz"))
    real = _sample_real_sequences(excluded_proteins, sizes["short"], sizes["fragment"], rng)
    categories = {
        "real": real[sizes["tagged"] :],
        "tagged": [_add_purification_tag(residues, rng) for residues in real[: sizes["tagged"]]],
        "shuffled": [_shuffle_prefix(residues, rng) for residues in real[-sizes["shuffled"] :]],
        "biased": [residues for _ in range(sizes["composition"]) for residues in _generate_biased_proteins(real, rng)],
        "peptide": [_extract_peptide(residues, rng) for residues in real[-sizes["peptide"] :]],
    }
    titles = [category for category, sequences in categories.items() for _ in sequences]
    return pack_proteins([residues for sequences in categories.values() for residues in sequences], titles)


def mark_random_sequences(background):
    """Return which sequences of `background` are random, and thus certainly have no homologue."""
    return np.isin(list(background.titles), ["shuffled", "biased"])
