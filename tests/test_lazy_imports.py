"""Importing the package and printing help load no numerical library, and lazy public names act like eager ones."""

import subprocess
import sys

import pytest

HEAVY_PACKAGES = {"numpy", "polars", "numba", "scipy", "matplotlib"}
PRINT_ALL_HELP_PROGRAM = """
from bychance.cli import app, run

def print_help_recursively(command_app, command_path):
    assert run([*command_path, "--help"]) == 0
    for name in command_app:
        if not name.startswith("-"):
            print_help_recursively(command_app[name], [*command_path, name])

print_help_recursively(app, [])
"""


def run_program(program):
    """Run `program` in a new interpreter, where no lazy import is resolved yet, and return its standard output."""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_and_list_modules(program):
    """Run `program` in a new interpreter, and return its standard output and the names of the modules it imported."""
    output = run_program(f"{program}\nimport sys\nprint(*sys.modules)")
    *output_lines, module_names = output.splitlines()
    return "\n".join(output_lines), set(module_names.split())


def test_package_import_and_dir_load_no_heavy_package():
    _, module_names = run_and_list_modules("import bychance\nassert set(bychance.__all__) <= set(dir(bychance))")
    assert "bychance" in module_names
    assert not module_names & HEAVY_PACKAGES


def test_help_of_every_command_loads_no_heavy_package():
    help_text, module_names = run_and_list_modules(PRINT_ALL_HELP_PROGRAM)
    assert "bychance stats karlin" in help_text
    assert not module_names & HEAVY_PACKAGES


@pytest.mark.parametrize(
    "program",
    [
        "import bychance; assert bychance.stats.adjust([0.5]) == 0.5",
        "from bychance import *; assert callable(search) and callable(stats.roc)",
        "import bychance, pydoc; assert 'gap_open' in pydoc.render_doc(bychance.search, renderer=pydoc.plaintext)",
        "import bychance, pickle; assert pickle.loads(pickle.dumps(bychance.search)) is bychance.search",
        "import bychance, pickle; assert pickle.loads(pickle.dumps(bychance.FindOptions())) == bychance.FindOptions()",
    ],
    ids=["subpackage", "star_import", "help", "pickle_function", "pickle_options"],
)
def test_lazy_public_names_resolve_on_first_use(program):
    run_program(program)
