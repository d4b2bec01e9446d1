"""The deep search's training scripts, run in full on a few simulated proteins."""

import gzip

import numpy as np
import pytest
from helpers import format_fasta, generate_protein, mutate_sequence

from bychance.homology.statistics.embedded_null import EmbeddedNull, load_embedded_null
lazy from bychance.homology.profiles.embedder import (
    WEIGHT_NETWORK_FILE,
    load_tensors,
    predict_residue_weights,
    project_states,
)
lazy from bychance.homology.profiles.embeddings import PROJECTION_FILE
lazy from training import deep_null, deep_projection, remote_pairs
lazy from training.deep_states import load_protein_states

pytestmark = pytest.mark.deep
pytest.importorskip("torch")
FAMILY_COUNT = 6
UNRELATED_COUNT = 12
CONSERVATIVE_SUBSTITUTIONS = str.maketrans("ILVMFYDEKRSTNQ", "VMILYFEDRKTSDE")


def generate_remote_pair(rng):
    """Return two proteins with about 30% identity, whose differences are mostly conservative."""
    protein = generate_protein(rng, 90)
    return protein, protein.translate(CONSERVATIVE_SUBSTITUTIONS)


def generate_domains(rng):
    """Return short domains titled as in SCOP40, two for each superfamily, each of its own fold."""
    domains = {}
    for fold in range(70):
        ancestor = generate_protein(rng, 34)
        for member in range(2):
            domains[f"d{fold}_{member}/a.{fold}.1.1"] = mutate_sequence(rng, ancestor, 0.8)
    return domains


@pytest.fixture(scope="module")
def training_directory(tmp_path_factory):
    """Point `BYCHANCE_DATA` at simulated data, and yield a directory with the training set selected from it."""
    rng = np.random.default_rng(0)
    domains = generate_domains(rng)
    file_contents = {
        "ecoli_k12.faa.gz": [protein for _ in range(FAMILY_COUNT) for protein in generate_remote_pair(rng)],
        "uniprot_sample.faa.gz": [generate_protein(rng, length) for length in [70] * UNRELATED_COUNT + [500] * 3],
        "bsubtilis_genes.fna.gz": ["ATG" + "".join(rng.choice(list("ACG"), 180)) + "TAA"],
        "scop40.fa.gz": domains,
        "scop40_queries.fa.gz": dict(list(domains.items())[:1]),
    }
    data_directory = tmp_path_factory.mktemp("data")
    (data_directory / "search" / "data").mkdir(parents=True)
    for file_name, sequences in file_contents.items():
        records = sequences if isinstance(sequences, dict) else {f"s{k}": text for k, text in enumerate(sequences)}
        (data_directory / "search" / "data" / file_name).write_bytes(gzip.compress(format_fasta(records).encode()))
    directory = tmp_path_factory.mktemp("training")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("BYCHANCE_DATA", str(data_directory))
        remote_pairs.main([str(directory), "--unpaired=4", "--blocks=2"])
        yield directory


def list_shapes(tensors):
    return {name: tensor.shape for name, tensor in tensors.items()}


def test_remote_pairs_selects_the_simulated_homologues(training_directory):
    proteins, hits = remote_pairs.load_training_set(training_directory)
    remote_hits = remote_pairs.select_remote_hits(hits)
    assert len(remote_hits) >= FAMILY_COUNT / 2
    assert len(proteins) <= 2 * len(remote_hits) + 4
    for query_index, target_index in hits.select("qindex", "sindex").iter_rows():
        pair = [proteins.alphabet.decode(proteins[index]) for index in (query_index, target_index)]
        assert any(first.translate(CONSERVATIVE_SUBSTITUTIONS) == second for first, second in (pair, pair[::-1]))


def test_deep_projection_correlates_aligned_residues(training_directory, tmp_path):
    deep_projection.main([str(training_directory), f"--output-directory={tmp_path}", "--pairs=40"])
    projection = load_tensors(tmp_path / "profiles" / PROJECTION_FILE.name)
    assert list_shapes(projection) == list_shapes(load_tensors(PROJECTION_FILE))
    proteins, hits = remote_pairs.load_training_set(training_directory)
    pair = remote_pairs.select_remote_hits(hits).select("qindex", "sindex").row(0)
    states = load_protein_states(proteins, training_directory, pair)
    query_vectors, target_vectors = (project_states(protein_states, projection)[0] for protein_states in states)
    best_positions = (query_vectors @ target_vectors.T).argmax(axis=1)
    assert (best_positions == np.arange(len(best_positions))).mean() > 0.8


def test_deep_null_writes_weights_and_a_decreasing_tail(training_directory, tmp_path):
    sizes = "--background-factor=0.01 --representatives=6 --first-bank=12 --neighbours=6 --bulk=40 --tail-pairs=4"
    steps = "--weight-steps=30 --category-steps=30"
    deep_null.main([str(training_directory), f"--output-directory={tmp_path}", *sizes.split(), *steps.split()])

    network = load_tensors(tmp_path / "profiles" / WEIGHT_NETWORK_FILE.name)
    assert list_shapes(network) == list_shapes(load_tensors(WEIGHT_NETWORK_FILE))
    proteins = remote_pairs.load_training_set(training_directory).proteins
    weights = predict_residue_weights(load_protein_states(proteins, training_directory)[0], network)
    assert 0 < weights.min() <= weights.max() <= 1

    with np.load(tmp_path / "statistics" / "embedded_null.npz") as arrays:
        null = EmbeddedNull(**arrays)
    assert list_shapes(null._asdict()) == list_shapes(load_embedded_null()._asdict())
    assert all(np.isfinite(array).all() for array in null)
    assert (np.diff(null.tail_evidence) > 0).all()
    assert (np.diff(null.tail_log_counts) < 0).all()


def test_fit_tail_recovers_an_exponential_distribution(rng):
    evidence = rng.exponential(size=1_000_000)
    knots, log_counts = deep_null.fit_tail(evidence[:50_000], evidence[evidence > 3], len(evidence), 150)
    is_rare = knots > 3
    assert log_counts[is_rare] == pytest.approx(-knots[is_rare], abs=0.25)
    with pytest.raises(ValueError, match="lower --tail-pairs"):
        deep_null.fit_tail(evidence, evidence, 1000, 150)
