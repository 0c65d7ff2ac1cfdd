"""Run a kernel, check it against the interpreter, and save its results.

It prints the type, shape and range of each result, and of each input that the kernel updates.

examples:
  opsmith run graph.info --output results.npz
  opsmith run norms.py:rms_norm --input x.npy --input 'float32[768]' --input eps=1e-5 -o y.npy
"""

from __future__ import annotations

import argparse
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._calls import trees
from .._calls.verify import verify
from . import subject
from .inputs import UsageError

Arrays = dict[str, NDArray[Any]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject.add_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        metavar="FILE",
        help="one .npz file for all that is printed, or a .npy file for each result in turn",
    )
    parser.add_argument(
        "--no-check",
        action="store_true",
        help="skip the interpreter, which is slow on large arrays",
    )


def execute(options: argparse.Namespace) -> int:
    chosen = subject.Subject(options.kernel, options)
    if os.path.realpath(chosen.file) in map(os.path.realpath, options.output):
        raise UsageError(f"--output would overwrite the kernel, {chosen.file}; name a .npy file")
    kernel, call = chosen.build(), chosen.arguments()
    leaves = trees.named_leaves(kernel(*call.args, **call.kwargs), "result")
    results = {name: np.asarray(value) for name, value in leaves.items() if value is not None}
    updated = chosen.updated(call)
    for name, array in results.items():
        print(f"{name}: {_summary(array)}")
    for name, array in updated.items():
        print(f"{name} (updated): {_summary(array)}")
    _check_outputs(options.output, results, updated)
    if not options.no_check:
        args, kwargs = chosen.arguments()
        verify(kernel, *args, **kwargs)
        print("ok: matches the float64 interpreter")
    _save(options.output, results, updated)
    return 0


def _summary(array: NDArray[Any]) -> str:
    text = f"{array.dtype}[{', '.join(map(str, array.shape))}]"
    if array.size <= 1 or array.dtype.kind in "OSU":
        return f"{text} = {array}"
    values = np.abs(array) if array.dtype.kind == "c" else array
    finite = values[np.isfinite(values)]
    if finite.size:
        what = "moduli " if array.dtype.kind == "c" else ""
        text += f", {what}from {float(finite.min()):.6g} to {float(finite.max()):.6g}"
    return text + (f", {array.size - finite.size} not finite" if finite.size < array.size else "")


def _is_archive(paths: list[str]) -> bool:
    return len(paths) == 1 and paths[0].endswith(".npz")


def _check_outputs(paths: list[str], results: Arrays, updated: Arrays) -> None:
    if not paths or _is_archive(paths):
        return
    are_distinct = len(set(map(os.path.realpath, paths))) == len(paths)
    if any(path.endswith(".npz") for path in paths) or not are_distinct:
        raise UsageError("--output takes one .npz file, or else a different .npy file each time")
    if len(paths) not in (len(results), len(results) + len(updated)):
        raise UsageError(
            f"the kernel has {len(results)} results and updates {len(updated)} inputs, but "
            f"--output was given {len(paths)} times; name a file for each, or one .npz file"
        )


def _storable(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy's files would hold bfloat16 as raw bytes."""
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _save(paths: list[str], results: Arrays, updated: Arrays) -> None:
    if _is_archive(paths):
        members: dict[str, Any] = {f"{name} (updated)": array for name, array in updated.items()}
        members = {name: _storable(array) for name, array in (results | members).items()}
        np.savez(paths[0], **members)
        return
    for path, array in zip(paths, [*results.values(), *updated.values()], strict=False):
        with open(path, "wb") as file:  # Given a name, NumPy would add a suffix to it.
            np.save(file, _storable(array), allow_pickle=False)
