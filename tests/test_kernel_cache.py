"""The kernel cache is reused by a second process, and invalidated by an edit to any imported module."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from bychance.source_hash import PACKAGE_DIRECTORY

# Each statement is the source of `bychance/<name>/importer.py`, and depends on `bychance/<name>/dependency.py`.
IMPORT_STATEMENTS = {
    "from_module": "from bychance.{name}.dependency import VALUE",
    "lazy_from_module": "lazy from bychance.{name}.dependency import VALUE",
    "import_module": "import bychance.{name}.dependency",
    "lazy_import_module": "lazy import bychance.{name}.dependency as alias",
    "import_list": "import os, bychance.{name}.dependency",
    "indented": "def read_value():\n    from bychance.{name}.dependency import VALUE",
    "after_colon": "if True: import bychance.{name}.dependency",
    "after_semicolon": "import os; from bychance.{name} import dependency",
    "from_package": "from bychance.{name} import dependency",
    "parenthesised": "from bychance.{name} import (\n    unrelated,  # (comment)\n    dependency as alias,\n)",
    "line_continuation": "from bychance.{name} import unrelated, \\\n    dependency",
    "relative_module": "from .dependency import VALUE",
    "relative_package": "from . import dependency",
    "relative_parent": "from ..{name}.dependency import VALUE",
    "package_reexport": "from bychance.{name}.subpackage import VALUE",
    "transitive_cycle": "lazy from bychance.{name}.intermediate import VALUE",
}
UNRELATED_IMPORT = "from bychance.{name} import unrelated"
KERNEL_SOURCE = """
from bychance.kernel import kernel
lazy from bychance.constant_kernel.dependency import VALUE

RESOLVED_VALUE = VALUE

@kernel
def get_value():
    return RESOLVED_VALUE
"""
INSPECT_CACHE_PROGRAM = """
import json, sys
from bychance.constant_kernel.importer import get_value
from bychance.kernel import get_kernel_cache_directory

directories = {name: str(get_kernel_cache_directory(f"bychance.{name}.importer")) for name in sys.argv[1:]}
print(json.dumps({"directories": directories, "kernel_result": get_value()}))
"""
RECORD_DEMO_COMPILATION_PROGRAM = """
import json, sys
import numba
from numba.core import event
from bychance.cli import run

def uncached_control():
    return 0

with event.install_recorder("numba:compile") as recorder:
    assert run(["demo", "-o", sys.argv[1], "--threads", "1"]) == 0
    numba.njit(uncached_control)()
dispatchers = [compile_event.data["dispatcher"] for _, compile_event in recorder.buffer if compile_event.is_start]
print(json.dumps([dispatcher.py_func.__name__ for dispatcher in dispatchers]))
"""


def run_json_program(program, *arguments, **environment):
    """Run `program` in a new interpreter with the additional `environment`, and parse its last output line as JSON."""
    command = [sys.executable, "-B", "-P", "-c", program, *arguments]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


def write_test_package(package_directory, importer_source):
    """Create a subpackage with `importer.py`, `dependency.py`, and the other modules that `IMPORT_STATEMENTS` use."""
    package_name = f"bychance.{package_directory.name}"
    reexport_statement = f"from {package_name}.dependency import VALUE\n"
    sources = {
        "__init__.py": "",
        "importer.py": importer_source.format(name=package_directory.name),
        "dependency.py": "VALUE = 1\n",
        "unrelated.py": "",
        "intermediate.py": f"lazy import {package_name}.importer\n{reexport_statement}",
        "subpackage/__init__.py": reexport_statement,
    }
    (package_directory / "subpackage").mkdir(parents=True)
    for relative_path, source in sources.items():
        (package_directory / relative_path).write_text(source)


@pytest.fixture(scope="module")
def states_around_edit(tmp_path_factory):
    """Return the output of `INSPECT_CACHE_PROGRAM` in a copy of the package, before and after editing dependencies."""
    root_directory = tmp_path_factory.mktemp("package_copy")
    package_copy = root_directory / "bychance"
    shutil.copytree(PACKAGE_DIRECTORY, package_copy, ignore=shutil.ignore_patterns("__pycache__"))
    importer_sources = IMPORT_STATEMENTS | {"unrelated_import": UNRELATED_IMPORT, "constant_kernel": KERNEL_SOURCE}
    for name, importer_source in importer_sources.items():
        write_test_package(package_copy / name, importer_source)
    environment = {"PYTHONPATH": str(root_directory), "BYCHANCE_CACHE": str(root_directory / "cache")}

    state_before = run_json_program(INSPECT_CACHE_PROGRAM, *importer_sources, **environment)
    for name in importer_sources:
        (package_copy / name / "dependency.py").write_text("VALUE = 2\n")
    state_after = run_json_program(INSPECT_CACHE_PROGRAM, *importer_sources, **environment)
    return state_before, state_after


@pytest.mark.parametrize("import_form", IMPORT_STATEMENTS)
def test_cache_directory_changes_when_imported_module_is_edited(states_around_edit, import_form):
    state_before, state_after = states_around_edit
    assert state_before["directories"][import_form] != state_after["directories"][import_form]


def test_cache_directory_is_unchanged_when_other_module_is_edited(states_around_edit):
    state_before, state_after = states_around_edit
    assert state_before["directories"]["unrelated_import"] == state_after["directories"]["unrelated_import"]


def test_kernel_is_recompiled_when_lazily_imported_constant_changes(states_around_edit):
    assert [state["kernel_result"] for state in states_around_edit] == [1, 2]


def test_second_demo_run_compiles_no_kernel(tmp_path):
    """The cache suppresses errors from Numba's private APIs, so only this test notices if an upgrade breaks them."""
    run_json_program(RECORD_DEMO_COMPILATION_PROGRAM, tmp_path / "first")
    compiled_functions = run_json_program(RECORD_DEMO_COMPILATION_PROGRAM, tmp_path / "second")
    # The control shows that compile events are being recorded.
    assert compiled_functions == ["uncached_control"]
