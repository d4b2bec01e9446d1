"""Hashing a module's source together with that of its transitive imports, to key the kernel cache.

This runs at every start, so it finds import statements with regular expressions: parsing would be far slower. A false
match in a comment or a string only adds a dependency. Calls of `importlib.import_module` are not detected.
"""

import hashlib
import re
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

PACKAGE_DIRECTORY = Path(__file__).parent

# The patterns are not anchored, so they match lazy and indented statements. A literal prefix keeps the search fast.
_NAMES_TO_END_OF_STATEMENT = r"(?:[^\n;#\\]+|\\\n)*"
_PARENTHESISED_NAMES = r"\((?:[^)#]+|#.*)*+\)"
_FROM_IMPORT = re.compile(
    rf"from[ \t]+((?:bychance|\.)[\w.]*)[ \t]+import[ \t]*({_PARENTHESISED_NAMES}|{_NAMES_TO_END_OF_STATEMENT})"
)
_PLAIN_IMPORT = re.compile(rf"import[ \t]({_NAMES_TO_END_OF_STATEMENT})")
_DOTTED_NAME = re.compile(r"[\w.]+")


class _ModuleSource(NamedTuple):
    digest: bytes
    imported_modules: frozenset[str]
    """The modules of this package that it imports directly."""


def hash_module_with_imports(module_name: str) -> bytes:
    """Return a SHA-256 digest of the source of `module_name` and of all package modules that it transitively imports.

    Lazy and function-level imports count too. They may form cycles, so the traversal tracks visited modules.
    """
    visited_modules = {module_name}
    pending_modules = [module_name]
    while pending_modules:
        new_modules = _read_module_source(pending_modules.pop()).imported_modules - visited_modules
        visited_modules |= new_modules
        pending_modules.extend(new_modules)
    combined_hash = hashlib.sha256()
    for name in sorted(visited_modules):
        combined_hash.update(name.encode() + _read_module_source(name).digest)
    return combined_hash.digest()


@cache
def _read_module_source(module_name: str) -> _ModuleSource:
    """Read the source file of `module_name`, and return its digest and its direct imports from this package."""
    source_path = _find_source_path(module_name)
    if source_path is None:
        raise ModuleNotFoundError(f"module {module_name!r} has no source file in {PACKAGE_DIRECTORY}")
    source = source_path.read_text(encoding="utf-8")
    package_name = module_name if source_path.name == "__init__.py" else module_name.rpartition(".")[0]
    imported_modules = frozenset(filter(_find_source_path, _find_import_candidates(source, package_name)))
    return _ModuleSource(hashlib.sha256(source.encode()).digest(), imported_modules)


def _find_import_candidates(source: str, package_name: str) -> set[str]:
    """Return a superset of the absolute names of this package's modules that `source` imports.

    Relative imports are resolved against `package_name`. A name imported from a package may be a submodule, so it is
    a candidate as well as the package.
    """
    candidates: set[str] = set()
    for imported_names in _PLAIN_IMPORT.findall(source):
        if "bychance" in imported_names:
            candidates.update(_DOTTED_NAME.findall(imported_names))
    for from_module, imported_names in _FROM_IMPORT.findall(source):
        absolute_name = resolve_name(from_module, package_name)
        candidates.add(absolute_name)
        if _is_package(absolute_name):
            candidates.update(f"{absolute_name}.{name}" for name in _DOTTED_NAME.findall(imported_names))
    return candidates


def _to_path_stem(module_name: str) -> Path | None:
    """Return the path of `module_name` without a suffix, or None if it is outside this package."""
    top_level_name, *path_parts = module_name.split(".")
    return PACKAGE_DIRECTORY.joinpath(*path_parts) if top_level_name == __package__ else None


@cache
def _is_package(module_name: str) -> bool:
    """Return whether `module_name` is this package or one of its subpackages."""
    path_stem = _to_path_stem(module_name)
    return path_stem is not None and path_stem.is_dir()


@cache
def _find_source_path(module_name: str) -> Path | None:
    """Return the `.py` file of `module_name`, or None if it is not a module of this package."""
    path_stem = _to_path_stem(module_name)
    if path_stem is None:
        return None
    source_path = path_stem / "__init__.py" if _is_package(module_name) else path_stem.with_suffix(".py")
    return source_path if source_path.is_file() else None
