"""Simulated proteins that are biased throughout. Two of one kind are unrelated."""

from bychance.homology.simulate import generate_random_codes
from bychance.sequences.alphabet import PROTEIN


def _sample_residues(rng, residue_choices):
    """Return a protein with one random residue from each string of `residue_choices`."""
    return "".join(rng.choice(list(residues)) for residues in residue_choices)


def generate_coiled_coil(rng):
    return _sample_residues(rng, ["LLIVMA", "EKQARS", "EKQADN", "LLLAIY", "EEKQRL", "KEQRAS", "EEKQRL"] * 30)


def generate_collagen(rng):
    return _sample_residues(rng, ["G", "PPPAEKLS", "PPPARKQ"] * 70)


def generate_membrane_protein(rng):
    helices = [_sample_residues(rng, ["LLLIIVVFAAGMTW"] * 21) for _ in range(7)]
    return "".join(helix + PROTEIN.decode(generate_random_codes(rng, PROTEIN, 7)) for helix in helices)


def generate_metallothionein(rng):
    return _sample_residues(rng, ["CCCCSSKKGATPD"] * 70)


BIASED_PROTEIN_GENERATORS = (
    generate_coiled_coil,
    generate_collagen,
    generate_membrane_protein,
    generate_metallothionein,
)
