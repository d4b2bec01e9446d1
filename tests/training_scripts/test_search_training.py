"""The scripts that train the search's networks and fit its parameters, at small sizes."""

import json
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import format_fasta, generate_protein, mutate_sequence

from bychance.homology.model.parameters import load_parameters, parse_parameters
from bychance.homology.profiles import context_network
from bychance.homology.statistics import background
from bychance.sequences.alignment import GAP_CODE, compute_column_frequencies
from bychance.sequences.alphabet import PROTEIN
from bychance.sequences.sequence_set import SequenceSet
from training import homolog_graph, refit, seed_shapes
lazy from training import networks


@pytest.fixture
def family_proteins(rng):
    ancestors = [generate_protein(rng, 220) for _ in range(15)]
    return [mutate_sequence(rng, ancestor, 0.55) for ancestor in ancestors for _ in range(6)]


@pytest.mark.usefixtures("data_directory")
def test_refit_recovers_a_displaced_offset(tmp_path, monkeypatch):
    stored = load_parameters()
    displaced = stored._replace(forward_tail=stored.forward_tail._replace(matrix_offset=2.9))
    monkeypatch.setattr(refit, "load_parameters", Mock(return_value=displaced))
    refit.main(["matrix-tail", "--fraction", "0.1", "--output", str(tmp_path / "parameters.json")])
    fitted = parse_parameters(json.loads((tmp_path / "parameters.json").read_text()))
    assert fitted.forward_tail.matrix_offset == pytest.approx(stored.forward_tail.matrix_offset, abs=0.7)
    assert fitted._replace(forward_tail=stored.forward_tail) == stored


@pytest.mark.usefixtures("data_directory")
def test_refit_runs_the_other_steps(tmp_path):
    steps = [name for name in refit.STEPS if name != "matrix-tail"]
    refit.main([*steps, "--fraction", "0.04", "--output", str(tmp_path / "parameters.json")])
    fitted = parse_parameters(json.loads((tmp_path / "parameters.json").read_text()))
    stored = load_parameters()
    assert fitted.composition.hydrophobicity_autocorrelation == stored.composition.hydrophobicity_autocorrelation
    assert fitted.forward_tail != stored.forward_tail
    assert fitted.posterior != stored.posterior


@pytest.mark.usefixtures("data_directory")
def test_homolog_graph_joins_only_members_of_one_family(tmp_path, family_proteins):
    (tmp_path / "proteins.fa").write_text(format_fasta(dict(enumerate(family_proteins))))
    homolog_graph.main([str(tmp_path / "proteins.fa"), str(tmp_path / "graph.npz")])
    graph = dict(np.load(tmp_path / "graph.npz"))
    offsets = np.append(0, graph["lengths"].cumsum())
    families = np.array(
        [family_proteins.index(PROTEIN.decode(codes)) // 6 for codes in np.split(graph["codes"], offsets[1:-1])]
    )
    assert len(graph["first_proteins"]) > 150
    assert (families[graph["first_proteins"]] == families[graph["second_proteins"]]).mean() > 0.99
    first_residues, second_residues = (
        graph["codes"][np.repeat(offsets[graph[f"{side}_proteins"]], graph["segment_counts"]) + graph[f"{side}_starts"]]
        for side in ("first", "second")
    )
    assert (first_residues == second_residues).mean() > 0.3


@pytest.mark.usefixtures("data_directory")
def test_seed_shapes_prints_patterns_and_recall(capsys):
    seed_shapes.main(["--query-stride", "300", "--targets", "4000"])
    output = capsys.readouterr().out
    assert output.startswith("('1")
    assert output.count("\n|") == 9


@pytest.mark.deep
def test_kernels_equal_the_trained_networks(tmp_path, monkeypatch, rng, family_proteins):
    torch = pytest.importorskip("torch")

    homolog_graph.write_graph(family_proteins, homolog_graph.align_all_pairs(family_proteins), tmp_path / "graph.npz")
    monkeypatch.setattr(networks, "save_network", Mock(wraps=networks.save_network))
    networks.main([str(tmp_path / "graph.npz"), str(tmp_path), "--background-steps", "4", "--context-steps", "4"])
    trained = {path.stem: network for (network, path), _ in networks.save_network.call_args_list}
    for module, loader_name in ((background, "load_background_network"), (context_network, "load_context_network")):
        monkeypatch.setattr(module, "WEIGHTS_FILE", tmp_path / module.WEIGHTS_FILE.name)
        monkeypatch.setattr(module, loader_name, getattr(module, loader_name).__wrapped__)

    protein = generate_protein(rng, 70) + "X" + "GPA" * 15 + generate_protein(rng, 20) * 4
    packed = SequenceSet.pack(PROTEIN, (), [protein.encode()])
    symbols = torch.as_tensor(packed.codes).long().clamp(max=networks.UNKNOWN_SYMBOL)
    padded = torch.nn.functional.pad(symbols, (networks.BACKGROUND_MARGIN,) * 2, value=networks.OUTSIDE_SYMBOL)
    predicted = background.predict_backgrounds(packed, np.array([0]), np.array([0]), packed.lengths)
    np.testing.assert_allclose(predicted, trained["background"].cpu()(padded[None])[0].detach(), rtol=0.05, atol=1e-3)

    rows = np.where(rng.random((5, len(protein))) < 0.6, packed.codes, rng.integers(20, size=(5, len(protein))))
    rows[1:, 30:45] = GAP_CODE
    inputs = context_network.encode_columns(*compute_column_frequencies(rows.astype(np.uint8), 20))
    outputs = np.hstack(context_network.predict_logits(inputs, packed.offsets))
    expected_inputs = networks.build_context_inputs(torch.as_tensor(rows).clamp(max=networks.UNKNOWN_SYMBOL)[None])
    np.testing.assert_allclose(outputs, trained["context"].cpu()(expected_inputs)[0].detach(), atol=0.03)
