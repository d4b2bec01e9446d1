"""Refit the protein search: its two networks, and every number in `parameters.json`.

    BYCHANCE_DATA=... python -m training.refit [--swiss-prot FASTA] [STEP ...]

Without `--swiss-prot`, the networks stay as they are. Each step starts from the stored parameters and updates them.
No step sees a superfamily of the benchmark's queries; `training/null_samples.py` lists the pairs that are used.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from bychance.homology.model.parameters import PARAMETERS_FILE, load_parameters, parse_parameters
from bychance.homology.profiles import context_network
from bychance.homology.statistics import background
from training import homolog_graph
from training.best_score_null import fit_composition, fit_gap_shape
from training.forward_null import (
    fit_hmm_tail,
    fit_matrix_tail,
    fit_mean_explained_nats,
    fit_profile_parameters,
    fit_profile_tail,
    fit_sequence_tail,
)
lazy from training import networks

STEPS = {
    "gap-shape": fit_gap_shape,
    "composition": fit_composition,
    "scores": fit_profile_parameters,
    "sequence-tail": fit_sequence_tail,
    "profile-tail": fit_profile_tail,
    "hmm-tail": fit_hmm_tail,
    "no-mask": fit_mean_explained_nats,
    "matrix-tail": fit_matrix_tail,
}


def write_parameters(parameters, path):
    """Write `parameters` with three significant digits, and return them as they will be read."""

    def round_value(value):
        return [round(item, 3) for item in value] if isinstance(value, tuple) else float(f"{value:.3g}")

    groups = {
        name: {key: round_value(value) for key, value in group._asdict().items()}
        for name, group in parameters._asdict().items()
    }
    path.write_text("{\n" + ",\n".join(f' "{name}": {json.dumps(group)}' for name, group in groups.items()) + "\n}\n")
    load_parameters.cache_clear()
    return parse_parameters(groups)


def retrain_networks(swiss_prot_path):
    with tempfile.TemporaryDirectory() as directory:
        graph_path = f"{directory}/graph.npz"
        homolog_graph.main([str(swiss_prot_path), graph_path])
        networks.main([graph_path, directory])
        for module in (background, context_network):
            shutil.copy(Path(directory, module.WEIGHTS_FILE.name), module.WEIGHTS_FILE)
    background.load_background_network.cache_clear()
    context_network.load_context_network.cache_clear()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "steps", nargs="*", choices=list(STEPS), metavar="STEP", help=f"{', '.join(STEPS)}; default: all"
    )
    parser.add_argument("--swiss-prot", type=Path, help="the proteins on which the networks are trained first")
    parser.add_argument("--fraction", type=float, default=1.0, help="of the data, for a trial run")
    parser.add_argument("--output", type=Path, default=PARAMETERS_FILE, help="default: the package's own file")
    options = parser.parse_args(arguments)
    if options.swiss_prot:
        retrain_networks(options.swiss_prot)
    parameters = load_parameters()
    for name in options.steps or STEPS:
        print(name, flush=True)
        parameters = write_parameters(STEPS[name](parameters, options.fraction), options.output)


if __name__ == "__main__":
    main()
