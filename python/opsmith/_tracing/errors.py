"""Errors that point at the user's line."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType
from typing import TypeVar

import numpy as np

E = TypeVar("E", bound=BaseException)

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_LIBRARIES = (
    _PACKAGE + os.sep,
    os.path.join(os.path.dirname(_PACKAGE), "akg", ""),
    os.path.dirname(np.__file__) + os.sep,
    os.path.join(os.path.dirname(os.path.dirname(np.__file__)), "scipy", ""),
)
_attributed: ContextVar[tuple[str, int] | None] = ContextVar("opsmith_location", default=None)
_refusals: ContextVar[list[BaseException] | None] = ContextVar("opsmith_refusals", default=None)


class UnknownValueError(TypeError, ValueError):
    """Python needed a value that exists only at run time. NumPy's `if array` is a ValueError."""


@contextlib.contextmanager
def attributed_to(location: tuple[str, int]) -> Iterator[None]:
    """Sets `user_location`, for a front end that traces after the user's code has run."""
    token = _attributed.set(location)
    try:
        yield
    finally:
        _attributed.reset(token)


def user_location() -> tuple[str, int]:
    """The innermost file and line outside opsmith, akg, NumPy and SciPy, or ("", 0)."""
    if location := _attributed.get():
        return location
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(_LIBRARIES):
            return file, frame.f_lineno
        frame = frame.f_back
    return "", 0


def is_users(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_LIBRARIES)


def error(kind: type[E], cause: str, remedy: str) -> E:
    """An exception to raise, laid out like those of the compiler."""
    file, line = user_location()
    place = f"\n  at {file}:{line}" if line else ""
    return kind(f"{cause}{place}\n  hint: {remedy}")


def refusal(kind: type[E], cause: str, remedy: str) -> E:
    """An error for something that would have worked outside a kernel."""
    exception = error(kind, cause, remedy)
    if (refusals := _refusals.get()) is not None:
        refusals.append(exception)
    return exception


@contextlib.contextmanager
def refusals_enforced() -> Iterator[None]:
    """Raises any refusal that the user's code caught, which sent it down a wrong path."""
    refusals: list[BaseException] = []
    token = _refusals.set(refusals)
    try:
        yield
        for each in refusals:
            # A traceback starts at the frame that caught the exception.
            if each.__traceback__ is not None and is_users(each.__traceback__.tb_frame):
                raise each
    finally:
        _refusals.reset(token)
        refusals.clear()


def unsupported(what: str, remedy: str = "do that outside the kernel") -> NotImplementedError:
    return refusal(NotImplementedError, f"{what} is not supported in a kernel", remedy)


def data_dependent_shape(what: str) -> NotImplementedError:
    return refusal(
        NotImplementedError,
        f"{what} is not supported in a kernel, as the shape of its result depends on the data",
        "keep the shape with np.where(mask, a, b), x[mask] = value or a reduction's where=",
    )
