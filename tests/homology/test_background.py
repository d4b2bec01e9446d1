"""The background model's kernel."""

import numpy as np
import pytest
from helpers import generate_protein

from bychance.homology.statistics.background import predict_backgrounds
from bychance.sequences.alphabet import PROTEIN
from bychance.sequences.sequence_set import SequenceSet


def predict_proteins(*proteins):
    packed = SequenceSet.pack(PROTEIN, (), [protein.encode() for protein in proteins])
    backgrounds = predict_backgrounds(packed, np.arange(len(packed)), np.zeros(len(packed), np.int64), packed.lengths)
    return np.split(backgrounds, packed.offsets[1:-1])


def test_prediction_does_not_depend_on_the_predicted_residue(rng):
    protein = generate_protein(rng, 40) + "GPA" * 12 + generate_protein(rng, 14) * 5
    for position in range(0, len(protein), 7):
        variants = predict_proteins(*(protein[:position] + residue + protein[position + 1 :] for residue in "GPW"))
        for variant in variants[1:]:
            np.testing.assert_array_equal(variant[position], variants[0][position])


def test_prediction_does_not_depend_on_the_interval_or_on_other_proteins(rng):
    proteins = [generate_protein(rng, length) for length in (1, 300, 20)]
    (expected,) = predict_proteins(proteins[1])
    np.testing.assert_allclose(expected.sum(axis=1), 1, atol=1e-5)
    packed = SequenceSet.pack(PROTEIN, (), [protein.encode() for protein in proteins])
    for start, end in [(0, 300), (0, 1), (100, 190), (299, 300)]:
        predicted = predict_backgrounds(packed, np.array([1]), np.array([start]), np.array([end]))
        np.testing.assert_array_equal(predicted, expected[start:end])


@pytest.mark.parametrize("unit", ["Q", "GPA", "YSPTSPS", "ACDEFGHIKLMNPQRSTVWY"])
def test_perfect_repeat_is_predicted(rng, unit):
    protein = generate_protein(rng, 50) + unit * (160 // len(unit))
    (backgrounds,) = predict_proteins(protein)
    probabilities = backgrounds[np.arange(len(protein)), PROTEIN.encode(protein.encode())]
    assert probabilities[100:180].min() > 0.7
    assert probabilities[:30].mean() < 0.1
