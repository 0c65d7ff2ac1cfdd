"""Writes a built kernel as a C function. src/export makes the files."""

from __future__ import annotations

import os
import shlex
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import _core
from .._calls import trees
from .._calls.targets import placement_of
from .._core import CParameter, OutputKind
from .._tracing import dtypes, error
from .files import replacing
from .interface import Interface

if TYPE_CHECKING:
    from .._calls.built import BuiltKernel

FORMS = ("object", "shared", "c", "cuda")
Kind = CParameter.Kind


def export(
    built: BuiltKernel, folder: str | os.PathLike[str], form: str, cpu: str | None, name: str | None
) -> list[Path]:
    if form not in FORMS:
        raise error(ValueError, f"there is no export form {form!r}", f"use one of {FORMS}")
    if cpu is not None and (form in ("c", "cuda") or cpu in ("portable", "cuda", "opencl")):
        cause = f"cpu={cpu!r} does not go with form={form!r}"
        raise error(
            ValueError, cause, "name a CPU, such as 'x86-64-v3', for 'object' or 'shared' only"
        )
    interface = built._interface(copies_results=False)
    if not interface.has_plain_results():
        interface = built._interface(copies_results=True)
    graph = interface.graph
    processor = {"c": "portable", "cuda": "cuda"}.get(form, cpu)
    own = built._runner_for(graph)
    if form == "cuda":  # Its schedules suit any GPU.
        is_as_built = placement_of(own).target == "cuda"
    else:
        is_as_built = own.processor == _core.describe_processor(processor)
    files = _core.export_kernel(
        graph.write(interface.roots[: interface.condition_count]),
        processor,
        own.source("schedule") if is_as_built else None,
        interface.name if name is None else name,
        _parameters(built, interface),
        list(interface.tables.items()),
    )
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = [Path(folder, file_name) for file_name, _ in files]
    for path, (_, contents) in zip(paths, files, strict=True):
        with replacing(path) as draft:
            draft.write_bytes(contents)
    return [*paths, _link(paths[-1])] if form == "shared" else paths


def _parameters(built: BuiltKernel, interface: Interface) -> list[CParameter]:
    """Inputs, captured arrays, outputs, run-time scalars, sizes."""
    given = built._leaves(interface.call)
    position = {name: i for i, name in enumerate(_in_order_of_parameters(built, interface))}

    def array(kind: CParameter.Kind, name: str, dtype: dtypes.DType, slot: int) -> CParameter:
        return CParameter(kind, name, dtypes.storage_name(dtype), slot, dtype.kind == "c")

    arguments = sorted(interface.arguments, key=lambda operand: position[operand.name])
    operands = [(operand, given[operand.name].dtype) for operand in arguments]
    operands += [(operand, contents.dtype) for operand, contents in interface.captured]
    parameters = [
        array(Kind.INPUT if each.first_write is None else Kind.UPDATE, each.name, dtype, each.slot)
        for each, dtype in operands
    ]
    for name, output in zip(
        trees.named_leaves(interface.tree, "out"), interface.outputs, strict=True
    ):
        if output.kind is not OutputKind.CONSTANT:
            result = interface.results[output.source]
            parameters.append(array(Kind.OUTPUT, name, result.dtype, result.slot))
    for name in sorted(interface.scalars, key=position.__getitem__):
        dtype = np.asarray(given[name]).dtype
        for part, suffix in enumerate(("_real", "_imag") if dtype.kind == "c" else ("",)):
            slot = interface.scalars[name] + part
            parameters.append(
                CParameter(Kind.SCALAR, name + suffix, dtypes.working_name(dtype), slot, False)
            )
    sizes = dict.fromkeys(size for each in arguments for size in given[each.name].shape)
    return parameters + [
        CParameter(Kind.SIZE, size, "index", interface.sizes[size], False)
        for size in sizes
        if size in interface.sizes
    ]


def _in_order_of_parameters(built: BuiltKernel, interface: Interface) -> list[str]:
    """The names of the call's leaves, whatever the order in which it gave its keywords."""
    kwargs = interface.call.kwargs
    order = {name: i for i, name in enumerate(interface.signature.parameters)}
    keywords = sorted(kwargs, key=lambda name: order.get(name, len(order)))
    return list(
        built._leaves(interface.call._replace(kwargs={name: kwargs[name] for name in keywords}))
    )


def _link(object_file: Path) -> Path:
    library = object_file.with_name(f"lib{object_file.stem}.so")
    compiler = shlex.split(os.environ.get("CC") or "cc")
    remedy = "set CC to a C compiler for the kernel's CPU, or export an object file"
    with replacing(library) as draft:
        # Its threads outlive any call, so it must never be unloaded.
        flags = ["-shared", f"-Wl,-z,nodelete,-soname,{library.name}", "-o", str(draft)]
        command = [*compiler, *flags, str(object_file.absolute()), "-lm", "-lpthread"]
        try:
            subprocess.run(command, check=True, capture_output=True, text=True)
        except (OSError, subprocess.CalledProcessError) as fault:
            reason = str(getattr(fault, "stderr", fault)).strip()
            raise error(RuntimeError, f"cannot link {library.name}: {reason}", remedy) from None
    return library
