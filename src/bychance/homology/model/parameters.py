"""The fitted parameters of the scores and their E-values.

`python -m training.refit` writes them to `parameters.json`. docs/search-methods.md has the formulas.
"""

import json
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple, get_type_hints

PARAMETERS_FILE = files("bychance.homology.model") / "parameters.json"


class ProfileParameters(NamedTuple):
    """The conversion of the context network's outputs, or of a matrix, to Forward weights."""

    sharpness: float
    """The power to which the network's odds are raised."""
    gap_open_factor: float
    """The factor on the network's probabilities of opening a gap."""
    gap_extension: float
    """The probability that a gap continues, for profiles from the network."""
    matrix_gap_factor: float
    """The factor on the gap odds that a scheme's costs imply. Those costs suit the best path, not the sum."""
    bias_penalty: float
    """γ: a cell's odds are divided by d + γ·max(d - d₀, 0), where d is their mean under the target's background."""
    bias_onset: float
    """d₀."""
    mean_explained_nats: float
    """What is deducted in place of the background with `--no-mask`, so that ordinary proteins stay calibrated."""
    adaptation_pseudocounts: float
    """For each amino acid, when the predicted backgrounds are adapted to an HSP's own composition."""


class CompositionParameters(NamedTuple):
    """The estimate of a target's composition around an alignment, for best scores."""

    window_radius: float
    pseudocounts: float
    """For each standard residue."""
    strong_bias_nats: float
    """The penalty for using the composition without pseudocounts."""
    aligned_weight: float
    """The weight of aligned residues relative to their neighbours, since the alignment selected them."""
    periodicity_pseudocounts: float
    hydrophobicity_autocorrelation: tuple[float, ...]
    """In real proteins, at lags 1 to 6, scaled to unit length."""


class GapShapeParameters(NamedTuple):
    """The shape of the best score's gapped tail, which all scoring schemes share."""

    onset_width: float
    """The range of scores, in nats, over which gaps begin to contribute."""
    length_spread: float
    """The coefficient of variation of the number of residues that a gap occupies."""
    recovery_fraction: float
    """The fraction of the onset score over which a query's own composition helps to pay for a gap."""
    max_composition_factor: float


class ForwardTailParameters(NamedTuple):
    """The tail of the Forward score between unrelated proteins."""

    length_free_nats: float
    """The part of a score that occupies no sequence length, for the edge correction."""
    length_spread: float
    """The scale of the standard deviation of an alignment's length."""
    span_weight: float
    """The nats for spanning both sequences, as homologues tend to and random alignments do not."""
    length_ratio_weight: float
    """The nats that are deducted for equal lengths, with which a random alignment too can span both sequences."""
    reverse_weight: float
    """The weight of the score that the target's PSSM gives the query."""
    reverse_offset: float
    """The nats by which that reverse score is lower in a pair that was selected for its forward score."""
    sequence_offset: float
    """The constant term for a single sequence with the context network."""
    profile_offset: float
    """The constant term for an alignment."""
    matrix_offset: float
    """The constant term for a single sequence with a substitution matrix."""
    hmm_offset: float
    sequence_excess: float
    """The fraction by which the tail falls more slowly than 1/z, because unrelated proteins share local structure."""
    profile_excess: float
    """The same for an alignment."""
    excess_onset: float
    """The log count below which that excess applies."""
    excess_range: float
    """The range of log counts over which it applies."""


class PosteriorParameters(NamedTuple):
    kappa: float
    """The p-values of homologues have the density κ·p^(κ-1)."""
    unseen_count: float
    """The expected number of homologues of a query that has no hits."""
    growth: float
    """The expected number of homologues for each one that was found."""


class Parameters(NamedTuple):
    profile: ProfileParameters
    composition: CompositionParameters
    gap_shape: GapShapeParameters
    forward_tail: ForwardTailParameters
    posterior: PosteriorParameters


def parse_parameters(groups: dict[str, dict[str, Any]]) -> Parameters:
    """Convert the contents of `parameters.json`: a mapping from each group's name to its values."""
    parsed_groups = {}
    for name, group_type in get_type_hints(Parameters).items():
        values = {key: tuple(value) if isinstance(value, list) else float(value) for key, value in groups[name].items()}
        parsed_groups[name] = group_type(**values)
    return Parameters(**parsed_groups)


@cache
def load_parameters() -> Parameters:
    return parse_parameters(json.loads(PARAMETERS_FILE.read_text()))
