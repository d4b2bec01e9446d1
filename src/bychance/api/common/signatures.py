"""The decorator that documents a public function's keyword options and collects its warnings."""

import inspect
from collections.abc import Callable
from typing import Any

from bychance.api.common.fork_guard import guard_against_fork
from bychance.errors import collect_warnings


def _format_option_descriptions(options_class: type) -> str:
    """Concatenate the NumPy-style `Parameters` sections of `options_class` and its bases, base classes first."""
    docstrings = [inspect.cleandoc(base.__doc__ or "") for base in reversed(options_class.__mro__)]
    parameter_sections = [docstring.partition("----------\n")[2] for docstring in docstrings]
    return "\n".join(filter(None, parameter_sections))


def accepts_options[Function: Callable[..., Any]](options_class: type) -> Callable[[Function], Function]:
    """Replace `**options` in a function's signature with the fields of `options_class`, and add their descriptions.

    Editors read the same fields from `keywords.py`, which `python -m tools.keywords` generates from the class.
    Each call of the decorated function also collects its warnings, which become the `warnings` of its result,
    and fails in a forked process in which it would deadlock.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        explicit_parameters = [
            parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD
        ]
        option_parameters = inspect.signature(options_class).parameters.values()
        expanded_signature = signature.replace(parameters=[*explicit_parameters, *option_parameters])
        function.__signature__ = expanded_signature  # type: ignore[attr-defined]
        descriptions = _format_option_descriptions(options_class)
        function.__doc__ = f"{inspect.getdoc(function)}\n\nOther Parameters\n----------------\n{descriptions}"
        return guard_against_fork()(collect_warnings()(function))

    return decorate
