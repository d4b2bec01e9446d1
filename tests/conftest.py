"""Fixtures and Hypothesis settings shared by all tests."""

import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from loopback_dask import LoopbackCluster

from bychance.cli import run

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def disable_downloads(monkeypatch):
    """Set the download base URLs to an invalid scheme, so that no test accesses the network."""
    for variable_name in ("BYCHANCE_ENSEMBL_URL", "BYCHANCE_SOPRANO_URL"):
        monkeypatch.setenv(variable_name, "none:")


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(scope="session")
def data_directory():
    """Return the directory of real data that `BYCHANCE_DATA` names, or skip the test if it is not set."""
    if not os.environ.get("BYCHANCE_DATA"):
        pytest.skip("BYCHANCE_DATA is not set to a directory of real data")
    return Path(os.environ["BYCHANCE_DATA"])


@pytest.fixture(scope="session")
def search_data_directory(data_directory):
    return data_directory / "search"


@pytest.fixture(scope="module")
def dask_cluster(tmp_path_factory):
    """Yield a Dask cluster on the loopback interface, and stop it after the module's tests."""
    cluster = LoopbackCluster(tmp_path_factory.mktemp("dask"))
    yield cluster
    cluster.stop()


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    """Change to `tmp_path`, and return a function that runs the CLI and returns `(exit_status, stdout, stderr)`."""
    monkeypatch.chdir(tmp_path)

    def run_and_capture(*arguments):
        exit_status = run([str(argument) for argument in arguments])
        stdout, stderr = capsys.readouterr()
        return exit_status, stdout, stderr

    return run_and_capture
