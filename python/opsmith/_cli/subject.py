"""The kernel that a command line names, with its arguments."""

from __future__ import annotations

import argparse
import importlib.util
import math
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from .._calls.built import BuiltKernel
from .._calls.cache import Cache
from .._calls.kernel import kernel
from .._calls.specialise import Call
from .._composite import load_composite
from .._shipping.loaded import load
from . import inputs
from .inputs import RandomArray, UsageError

_HELP = (
    "a composite graph (graph.info), a saved kernel (name.opk), or a function in a Python file "
    "(file.py:function)"
)

#: Graphs take roots and logarithms of their inputs, and divide by them.
_GRAPH_BOUNDS = (0.25, 1.0)


def add_arguments(parser: argparse.ArgumentParser, *, many: bool = False) -> None:
    """The name of one kernel or of many, and the options that `Subject` reads."""
    if many:
        text = f"{_HELP}; or a folder of .info files"
        parser.add_argument("kernels", nargs="+", metavar="kernel", help=text)
    else:
        parser.add_argument("kernel", help=_HELP)
    parser.add_argument(
        "-i", "--input", action="append", default=[], metavar="VALUE", help=inputs.HELP
    )
    parser.add_argument("--seed", type=seed, default=0, help="for random arrays (default: 0)")
    parser.add_argument(
        "--target", help="one that 'opsmith info' lists (default: OPSMITH_TARGET, or else cpu)"
    )


def seed(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def expanded(names: list[str]) -> Iterator[str]:
    """With the graphs that are in a folder in place of its name."""
    for name in names:
        if not Path(name).is_dir():
            yield name
        elif files := sorted(Path(name).rglob("*.info")):
            yield from map(str, files)
        else:
            raise UsageError(f"the folder {name} has no .info files")


class Subject:
    """Making one runs the Python file, if there is one, but compiles nothing."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name = name
        self._seed, self._target = options.seed, options.target
        self._inputs = [inputs.parse(text) for text in options.input]
        self._function = _function_named(name)
        self.file = name if self._function is None else name.rpartition(":")[0]
        self._built: BuiltKernel | None = None

    def build(self) -> BuiltKernel:
        """The kernel, compiled for the inputs. A size in them may be a name."""
        if self._built is not None:
            return self._built
        if self._function is None and self.name.lower().endswith(".opk"):
            self._built = load(self.name, target=self._target)
        elif self._function is None:
            self._built = graph = load_composite(Path(self.name), target=self._target)
            self._inputs = self._inputs or [
                inputs.Input(None, RandomArray(x, None if x.dtype.kind in "biu" else _GRAPH_BOUNDS))
                for x in graph.inputs
            ]
        elif isinstance(self._function, BuiltKernel) and self._target is None:
            self._built = self._function
        elif hasattr(self._function, "build"):
            args, kwargs = self._call(lambda array: array.spec)
            self._built = self._function.build(*args, target=self._target, **kwargs)
        else:
            raise UsageError(f"{self.name} is built already, so --target cannot apply to it")
        return self._built

    def build_only(self) -> BuiltKernel:
        """For a command that makes no call, and so would overlook inputs that shape nothing."""
        is_fixed = self._function is None or isinstance(self._function, BuiltKernel)
        if is_fixed and self._inputs:
            raise UsageError(f"{self.name} has its own types and shapes, so leave out --input")
        return self.build()

    def arguments(self) -> Call:
        """New arrays each time, with the same elements."""
        self.build()
        rng = np.random.default_rng(self._seed)
        call = self._call(lambda array: array.draw(rng))
        return call.with_values([_copied(x) for x in (*call.args, *call.kwargs.values())])

    def updated(self, call: Call) -> dict[str, Any]:
        """The arrays of a call that the kernel updates in place, by name."""
        built = self.build()
        leaves = built._leaves(call)
        writes = built._variant_for(Call(*built._normalise(*call)))[0].plan.writes
        return {write.name: leaves[write.name] for write in writes if write.name in leaves}

    def _call(self, realise: Callable[[RandomArray], Any]) -> Call:
        args = []
        kwargs: dict[str, Any] = {}
        for keyword, given in self._inputs:
            value = realise(given) if isinstance(given, RandomArray) else given
            if keyword is None:
                args.append(value)
            elif kwargs.setdefault(keyword, value) is not value:
                raise UsageError(f"--input gives '{keyword}' twice")
        return Call(tuple(args), kwargs)


def _copied(value: Any) -> Any:
    return value.copy("K") if isinstance(value, np.ndarray) else value


def _function_named(name: str) -> Any:
    """None for a graph or a saved kernel."""
    path, colon, function = name.rpartition(".py:")
    if not colon or os.path.isfile(name):
        if not name.endswith(".py"):
            return None
        path, function = name.removesuffix(".py"), ""
    module = _imported(Path(path + ".py"))
    found: Any = module
    for attribute in function.split("."):
        found = getattr(found, attribute, None)
    if not callable(found):
        own = [
            key
            for key, value in vars(module).items()
            if isinstance(value, Cache)
            or (callable(value) and getattr(value, "__module__", None) == module.__name__)
        ]
        cause = f"has no function '{function}'" if function else "needs the name of a function"
        raise UsageError(f"{path}.py {cause}; write {path}.py:NAME, with one of {own}")
    return found if isinstance(found, Cache) or hasattr(found, "build") else kernel(found)


def _imported(path: Path) -> ModuleType:
    """As `python file.py` would run it, but not as `__main__`."""
    path.stat()
    folder = str(path.resolve().parent)
    if folder not in sys.path:
        sys.path.insert(0, folder)
    name = path.stem
    while name in sys.modules or name in sys.stdlib_module_names:
        name += "_"
    found = importlib.util.spec_from_file_location(name, path)
    assert found is not None and found.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(found)
    try:
        found.loader.exec_module(module)
    except SystemExit as stop:
        raise UsageError(
            f"{path} exited with {stop.code!r} while it was imported; "
            "put its script part under if __name__ == '__main__'"
        ) from None
    return module


def explained(fault: BaseException) -> str:
    """An error on a few lines, with the user's own line if that is where it came from."""
    if isinstance(fault, UsageError):
        return str(fault)
    if isinstance(fault, OSError) and fault.filename is not None:
        return f"{fault.filename}: {fault.strerror}"
    if "\n  hint: " in str(fault):
        # Those of a command's own frames are no help.
        lines = str(fault).split("\n")
        return "\n".join(line for line in lines if not _is_own_place(line))
    text = "".join(traceback.format_exception_only(fault)).rstrip()
    frames = traceback.extract_tb(fault.__traceback__)[1:]
    places = [f"  at {frame.filename}:{frame.lineno}" for frame in frames]
    return "\n".join([text, *[place for place in places if not _is_own_place(place)][-1:]])


def _is_own_place(line: str) -> bool:
    libraries = [Path(__file__).parents[1], Path(np.__file__).parent]
    starts = ("<frozen ", f"{sys.argv[0]}:", *(f"{folder}{os.sep}" for folder in libraries))
    return line.startswith(tuple(f"  at {start}" for start in starts))
