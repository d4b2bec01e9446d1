"""Generate each package's `keywords.py` from its `options.py`, so that editors complete and type-check `**options`.

python -m tools.keywords
"""

import inspect
import subprocess
import sys
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).parents[1] / "src"
# Ruff removes the imports that a generated module does not use.
MODULE_HEADER = '''"""`TypedDict`s for `**options`, generated from `options.py` by `python -m tools.keywords`."""

import collections.abc
import os
from pathlib import Path
from typing import Any, Literal, TypedDict
'''


def is_options_class(value):
    return inspect.isclass(value) and is_dataclass(value) and value.__name__.endswith("Options")


def get_typed_dict_name(options_class):
    return options_class.__name__.replace("Options", "Keywords")


def generate_typed_dict(options_class):
    """Return the source of a non-total `TypedDict` that mirrors the fields and the bases of `options_class`."""
    base_classes = [base for base in options_class.__bases__ if is_dataclass(base)]
    base_names = ", ".join(map(get_typed_dict_name, base_classes)) or "TypedDict"
    inherited_names = {field.name for base in base_classes for field in fields(base)}
    body_lines = []
    for field in fields(options_class):
        if field.name not in inherited_names:
            annotation = inspect.formatannotation(field.type).replace("pathlib.", "")
            body_lines.append(f"    {field.name}: {annotation}")
    body = "\n".join(body_lines) or "    pass"
    return f"class {get_typed_dict_name(options_class)}({base_names}, total=False):\n{body}"


def generate_keywords_module(options_path):
    """Return the unformatted source of the `keywords.py` for the `options.py` at `options_path`."""
    module_name = ".".join(options_path.relative_to(SOURCE_DIRECTORY).with_suffix("").parts)
    module = import_module(module_name)
    statements = [MODULE_HEADER]
    for options_class in filter(is_options_class, list(vars(module).values())):
        if options_class.__module__ == module_name:
            statements.append(generate_typed_dict(options_class))
        else:
            package_name = options_class.__module__.removesuffix(".options")
            statements.append(f"from {package_name}.keywords import {get_typed_dict_name(options_class)}")
    return "\n".join(statements) + "\n"


def main():
    generated_paths = []
    for options_path in sorted(SOURCE_DIRECTORY.rglob("options.py")):
        keywords_path = options_path.with_name("keywords.py")
        keywords_path.write_text(generate_keywords_module(options_path))
        generated_paths.append(keywords_path)
    for ruff_arguments in (["check", "--quiet", "--fix", "--unsafe-fixes"], ["format", "--quiet"]):
        subprocess.run([sys.executable, "-m", "ruff", *ruff_arguments, *generated_paths], check=True)


if __name__ == "__main__":
    main()
