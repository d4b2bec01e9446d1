"""What the deep search's training scripts share: their common options, and gradient descent for the small networks."""

import argparse
from pathlib import Path

import numpy as np
import torch

import bychance.homology

PACKAGE_DIRECTORY = Path(bychance.homology.__file__).parent


def create_parser(description):
    """Return a parser with the arguments that name a script's directories."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, help="cache of the training set and of the model's hidden states")
    parser.add_argument(
        "--output-directory",
        type=Path,
        default=PACKAGE_DIRECTORY,
        help="receives the fitted files, in the subdirectories that they have in its default, bychance/homology",
    )
    return parser


def prepare_output_path(output_directory, package_file):
    """Return the counterpart of `package_file` in `output_directory`, and create its parent directory."""
    path = output_directory / Path(package_file).relative_to(PACKAGE_DIRECTORY)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def optimize_network(network, compute_batch_loss, step_count, learning_rate=3e-3):
    """Train `network` with AdamW on a one-cycle schedule, and return the mean loss of the last 5% of the steps."""
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, learning_rate, total_steps=step_count, pct_start=0.1)
    losses = []
    for _ in range(step_count):
        optimizer.zero_grad()
        loss = compute_batch_loss()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return np.mean(losses[-step_count // 20 :])
