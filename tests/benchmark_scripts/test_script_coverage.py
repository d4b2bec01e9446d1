"""Every script has a smoke test."""

import ast
from pathlib import Path

SCRIPT_PACKAGES = ("benchmarks", "training")
SMOKE_TEST_DIRECTORIES = ("tests/benchmark_scripts", "tests/training_scripts")
REPOSITORY_DIRECTORY = Path(__file__).resolve().parents[2]


def list_script_modules(package):
    """Return the dotted names of the modules in `package`, at any depth, that define a function `main`."""
    module_names = []
    for path in REPOSITORY_DIRECTORY.glob(f"{package}/**/*.py"):
        statements = ast.parse(path.read_bytes()).body
        if any(isinstance(statement, ast.FunctionDef) and statement.name == "main" for statement in statements):
            module_names.append(".".join(path.relative_to(REPOSITORY_DIRECTORY).with_suffix("").parts))
    return module_names


def list_imported_names(path):
    """Return the dotted names that the source file `path` imports; `from a import b` gives both `a` and `a.b`."""
    imported_names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            imported_names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imported_names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return imported_names


def test_every_script_is_imported_by_a_smoke_test():
    script_modules = {name for package in SCRIPT_PACKAGES for name in list_script_modules(package)}
    test_paths = [
        path for directory in SMOKE_TEST_DIRECTORIES for path in REPOSITORY_DIRECTORY.glob(f"{directory}/**/test_*.py")
    ]
    imported_names = {name for path in test_paths for name in list_imported_names(path)}
    assert script_modules
    assert sorted(script_modules - imported_names) == []
