"""The file of a saved kernel. docs/formats.md describes it."""

from __future__ import annotations

import inspect
import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from .. import _core
from .._calls.built import BuiltKernel
from .._calls.plan import Allocation, Output
from .._calls.spec import Spec
from .._calls.specialise import Call
from .._core import OutputKind
from .._tracing import error
from .files import replacing
from .interface import Interface, Operand
from .values import UnstorableError, decode, dtype_named, encode

FORMAT = "opsmith kernel"
VERSION = 1
#: Of a compressed member. Arrays are stored as they are, so the file's own size bounds those.
MAX_UNPACKED_BYTES = 256 << 20
#: Stands for a default that cannot be stored, and has become part of the graph.
_SAVED_DEFAULT = "<the default that it was saved with>"
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError),
    *(ValueError, TypeError, LookupError, AttributeError, StopIteration),
)


class Saved(NamedTuple):
    interface: Interface
    #: What `schedule` was made for.
    processor: str
    schedule: str


def save(built: BuiltKernel, path: str | os.PathLike[str]) -> None:
    with replacing(Path(path)) as draft, draft.open("wb") as file:
        write(built, file)


def write(built: BuiltKernel, file: IO[bytes]) -> None:
    interface = built._interface(copies_results=False)
    runner = built._runner_for(interface.graph)
    saved = Saved(interface, runner.processor, runner.source("schedule"))
    try:
        manifest = _manifest(saved)
    except UnstorableError as fault:
        raise error(
            TypeError,
            f"{interface.name} takes or returns {fault.value!r}, which cannot be saved",
            "pass and return arrays, numbers and strings; bind the rest with functools.partial",
        ) from None
    members: dict[str, Any] = {
        "kernel.json": json.dumps(manifest, indent=1),
        "graph.json": interface.graph.write(interface.roots),
        "schedule.json": saved.schedule,
    }
    members |= {f"data/{slot}": table for slot, table in interface.tables.items()}
    for operand, array in interface.captured:
        members[f"data/{operand.slot}"] = (
            np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        )
    with zipfile.ZipFile(file, "w") as archive:
        for name, contents in members.items():
            member = zipfile.ZipInfo(name)  # With no date, so equal kernels give equal files.
            member.external_attr = 0o644 << 16
            is_text = isinstance(contents, str)
            archive.writestr(
                member, contents, zipfile.ZIP_DEFLATED if is_text else zipfile.ZIP_STORED
            )


def _manifest(saved: Saved) -> dict[str, Any]:
    interface = saved.interface
    return {
        "format": FORMAT,
        "version": VERSION,
        "name": interface.name,
        "processor": saved.processor,
        "parameters": [_parameter(each) for each in interface.signature.parameters.values()],
        "args": encode(interface.call.args),
        "kwargs": encode(interface.call.kwargs),
        "arguments": [operand._asdict() for operand in interface.arguments],
        "captured": [
            {"operand": operand._asdict(), "spec": encode(Spec(array.shape, array.dtype))}
            for operand, array in interface.captured
        ],
        "scalars": interface.scalars,
        "sizes": interface.sizes,
        "tables": list(interface.tables),
        "condition_count": interface.condition_count,
        "results": [{**each._asdict(), "dtype": each.dtype.name} for each in interface.results],
        "outputs": [
            {**each._asdict(), "kind": each.kind.name.lower(), "value": encode(each.value)}
            for each in interface.outputs
        ],
        "tree": encode(interface.tree),
    }


def _parameter(parameter: inspect.Parameter) -> dict[str, Any]:
    described = {"name": parameter.name, "kind": parameter.kind.name.lower()}
    if parameter.default is not parameter.empty:
        try:
            described["default"] = encode(parameter.default)
        except UnstorableError:
            described["default"] = _SAVED_DEFAULT
    return described


def read(file: IO[bytes], source: str) -> Saved:
    """`source` is what messages call the file."""
    try:
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                if member.file_size > max(member.compress_size, MAX_UNPACKED_BYTES):
                    raise ValueError(f"a member unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB")
            manifest = json.loads(archive.read("kernel.json"))
            version = manifest["version"]
            if manifest["format"] != FORMAT:
                raise ValueError("it is in another format")
            if version == VERSION:
                schedule = archive.read("schedule.json").decode("utf-8-sig")
                return Saved(_interface(manifest, archive), manifest["processor"], schedule)
    except _DAMAGE as fault:
        reason = str(fault).partition("\n")[0] or type(fault).__name__
        cause = f"{source} is not a saved kernel, or is damaged: {reason}"
        raise error(ValueError, cause, "pass a file that a built kernel's save() wrote") from None
    cause = f"{source} has format version {version}, and this release reads version {VERSION}"
    raise error(ValueError, cause, "use the release of opsmith that wrote it, or a later one")


def _interface(manifest: dict[str, Any], archive: zipfile.ZipFile) -> Interface:
    graph, roots = _core.read_graph(archive.read("graph.json").decode())
    parameters = [
        inspect.Parameter(
            each["name"],
            getattr(inspect.Parameter, each["kind"].upper()),
            default=decode(each["default"]) if "default" in each else inspect.Parameter.empty,
        )
        for each in manifest["parameters"]
    ]
    captured = []
    for each in manifest["captured"]:
        operand, like = Operand(**each["operand"]), decode(each["spec"])
        elements = np.frombuffer(archive.read(f"data/{operand.slot}"), like.dtype)
        captured.append((operand, elements.reshape(like.shape).copy()))
    return Interface(
        manifest["name"],
        inspect.Signature(parameters),
        Call(decode(manifest["args"]), decode(manifest["kwargs"])),
        graph,
        roots,
        manifest["condition_count"],
        [
            Allocation(**each | {"dtype": dtype_named(each["dtype"])})
            for each in manifest["results"]
        ],
        [
            Output(
                **each | {"kind": OutputKind[each["kind"].upper()], "value": decode(each["value"])}
            )
            for each in manifest["outputs"]
        ],
        decode(manifest["tree"]),
        [Operand(**each) for each in manifest["arguments"]],
        captured,
        manifest["scalars"],
        manifest["sizes"],
        {slot: archive.read(f"data/{slot}") for slot in manifest["tables"]},
    )
