"""Masks for tandem repeats and purification tags."""

import numpy as np
from helpers import generate_dna, generate_protein

from bychance.sequences import repeats
from bychance.sequences.alphabet import DNA, PROTEIN
from bychance.sequences.sequence_set import SequenceSet
from bychance.sequences.tags import find_purification_tags


def test_find_repeats_masks_tandem_repeat_and_few_random_bases(rng):
    sequence = generate_dna(rng, 5000) + generate_dna(rng, 7) * 10 + generate_dna(rng, 5000)
    is_repeat = repeats.find_repeats(DNA.encode(sequence.encode()))
    assert is_repeat[5009:5068].all()
    assert is_repeat.sum() < 200


def test_background_posteriors_match_dense_forward_backward(rng):
    sequence = generate_dna(rng, 30) + "ACG" * 7 + generate_dna(rng, 30)
    codes = DNA.encode(sequence.encode())
    emission_odds, start_probabilities = repeats._build_repeat_model()
    # State 0 is the background, and state k is a repeat with period k.
    state_count = 1 + len(start_probabilities)
    transitions = np.diag([0.995] + [0.95] * len(start_probabilities))
    transitions[0, 1:] = start_probabilities[::-1]
    transitions[1:, 0] = 0.05
    emissions = np.zeros((len(codes), state_count))
    for position, code in enumerate(codes):
        preceding_codes = codes[:position][::-1]
        emissions[position, : position + 1] = [1, *emission_odds[code, preceding_codes]]

    forward = [np.eye(state_count)[0]]
    for position_emissions in emissions:
        forward.append(forward[-1] @ transitions * position_emissions)
    backward = [np.ones(state_count)]
    for position_emissions in emissions[::-1]:
        backward.insert(0, transitions @ (position_emissions * backward[0]))
    joint_probabilities = (np.array(forward) * backward)[1:]
    expected = joint_probabilities[:, 0] / joint_probabilities.sum(axis=1)

    posteriors = repeats._compute_background_posteriors.py_func(codes, emission_odds, start_probabilities)
    np.testing.assert_allclose(posteriors, expected)


def test_find_purification_tags_masks_only_terminal_tags(rng):
    his_thrombin_tag = "MGSSHHHHHHSSGLVPRGSHM"
    protein = generate_protein(rng, 3000)
    flag_tag = "DYKDDDDK"
    is_tag = find_purification_tags(SequenceSet.pack(PROTEIN, (), [(his_thrombin_tag + protein + flag_tag).encode()]))
    assert is_tag.tolist() == [True] * len(his_thrombin_tag) + [False] * len(protein) + [True] * len(flag_tag)
