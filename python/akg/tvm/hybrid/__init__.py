"""Stages that are written as imperative loops."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from opsmith._scripts.source import definition_of

from ._statements import translate

__all__ = ["script"]


def script(
    pyfunc: Callable[..., Any] | None = None,
    capture: Mapping[str, Any] | None = None,
) -> Any:
    """Makes a function add a loop program to the graph. Its body is read, and never executed.

    It sees enclosing and global names, and those of `capture`. A call gives a tensor, or a list.
    """
    if pyfunc is None:
        return functools.partial(script, capture=capture)

    @functools.wraps(pyfunc)
    def stage(*args: Any, **kwargs: Any) -> Any:
        arguments = inspect.signature(pyfunc).bind(*args, **kwargs)
        arguments.apply_defaults()
        visible = {**pyfunc.__globals__, **(capture or {}), **_enclosing(pyfunc)}
        code = inspect.unwrap(pyfunc).__code__
        return translate(definition_of(code), code.co_filename, arguments.arguments, visible)

    return stage


def _enclosing(function: Callable[..., Any]) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # Not assigned yet, as in an arm that was not taken.
            values[name] = cell.cell_contents
    return values
