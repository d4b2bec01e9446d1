"""The `**options` of public functions are visible to `help()` and to editors."""

import inspect
from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import get_type_hints

import pytest

import bychance

PUBLIC_OBJECTS = [getattr(module, name) for module in (bychance, bychance.stats) for name in module.__all__]
PUBLIC_FUNCTIONS = list(filter(inspect.isfunction, PUBLIC_OBJECTS))


@pytest.mark.parametrize("function", PUBLIC_FUNCTIONS, ids=lambda function: function.__name__)
def test_public_signature_has_no_var_keyword_parameter(function):
    parameters = inspect.signature(function).parameters.values()
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters)


def test_inherited_option_has_annotation_default_and_description():
    parameter = inspect.signature(bychance.search).parameters["gap_open"]
    assert parameter.annotation == int | None
    assert parameter.default is None
    assert "\ngap_open\n    " in bychance.search.__doc__


@pytest.mark.parametrize("package", ["homology", "inference", "motifs", "selection"])
def test_generated_keywords_match_options_fields(package):
    keywords_module = import_module(f"bychance.{package}.keywords")
    options_module = import_module(f"bychance.{package}.options")
    for name, options_class in vars(options_module).items():
        if name.endswith("Options") and is_dataclass(options_class) and f".{package}." in options_class.__module__:
            typed_dict = getattr(keywords_module, name.replace("Options", "Keywords"))
            expected_types = {field.name: field.type for field in fields(options_class)}
            assert get_type_hints(typed_dict) == expected_types, "run: python -m tools.keywords"
