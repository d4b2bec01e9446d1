"""The `bychance demo` command."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from bychance.cli.common import limit_polars_threads
lazy from bychance.api.demo import run_demo_steps


def run_demo(
    *, output: Annotated[Path, Parameter(alias="-o")] = Path("bychance-demo"), seed: int = 0, threads: int | None = None
) -> None:
    """Simulate inputs with a known answer, analyse them, and summarise the results.

    Example: `bychance demo -o tour`

    Parameters
    ----------
    output
        Output directory for the simulated inputs and the results.
    seed
        Random seed of the simulation.
    threads
        Number of threads. By default, one for each core available to the process.
    """
    limit_polars_threads(threads)
    for line in run_demo_steps(output, seed, threads):
        print(line, flush=True)
