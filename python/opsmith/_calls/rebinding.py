"""Makes the copy of a function that a trace runs, and a guard for everything that it reaches.

In the copy, globals, closure cells and defaults are rebound: NumPy becomes its tracing twin, arrays
become hidden arguments, helpers become copies too, and objects get stand-ins. Every value comes
through `Recording.follow`, which is the very step that later calls repeat as a guard.
"""

from __future__ import annotations

import array
import builtins
import contextlib
import enum
import functools
import operator
import os
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from .._core import Dispatcher, Fetch, LeafKind, Recording
from .._tracing import refusals_enforced, twin
from . import stand_ins, trees
from .admission import OPAQUE_PACKAGES, check_unchanging, check_usable, is_library, is_user_function
from .host_arrays import RefusedError
from .inputs import Inputs
from .stand_ins import Captured, CapturedClass, side_effect

#: Set while a function is traced; a kernel that is called then is inlined.
active: ContextVar[Rebinder | None] = ContextVar("opsmith_rebinder", default=None)

_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_MISSING = object()


@contextlib.contextmanager
def activated(rebinder: Rebinder | None) -> Iterator[None]:
    token = active.set(rebinder)
    try:
        yield
    finally:
        active.reset(token)


def current() -> Rebinder:
    """For code that runs only within a trace."""
    rebinder = active.get()
    assert rebinder is not None
    return rebinder


def _has_attributes(value: object) -> bool:
    """Whether an object is known by its attributes, rather than by its value."""
    cls = type(value)
    if isinstance(value, (SimpleNamespace, *stand_ins.CONTAINERS)):
        return True
    if isinstance(value, enum.Enum | int | float | str | bytes | Dispatcher):
        return False
    if str(cls.__module__).partition(".")[0] in OPAQUE_PACKAGES:
        return False
    return hasattr(value, "__dict__") or not is_library(str(cls.__module__))


class _Globals(dict[str, Any]):
    """A module's globals, each rebound when it is first used."""

    def __init__(self, rebinder: Rebinder, function: FunctionType, leaf: int) -> None:
        names = function.__globals__.keys() & {"__name__", "__package__", "__spec__"}
        super().__init__({name: function.__globals__[name] for name in names})
        self["__builtins__"] = _Builtins(self, rebinder)
        self._rebinder, self._leaf = rebinder, leaf
        self._fetched = dict(self)

    def __missing__(self, name: str) -> Any:
        if not vars(self._rebinder):  # The trace has ended, and a traceback is being formatted.
            raise KeyError(name)
        value = self._rebinder.follow(Fetch.GLOBAL, self._leaf, name, name)
        self[name] = self._fetched[name] = value
        return value

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default

    def assigned(self) -> list[str]:
        names = [name for name in self if not name.startswith("__")]
        return [name for name in names if self[name] is not self._fetched.get(name, _MISSING)]


class _Builtins(dict[str, Any]):
    """Class bodies and `eval` overlook the `__missing__` of globals, and then ask here."""

    def __init__(self, names: _Globals, rebinder: Rebinder) -> None:
        super().__init__(__import__=rebinder.import_module, __build_class__=__build_class__)
        self._names = names

    def __missing__(self, name: str) -> Any:
        return self._names[name]


def _state(holder: Any) -> list[int]:
    """Enough to tell whether a list, dict or cell has been changed."""
    if isinstance(holder, CellType):
        return [id(holder.cell_contents)]
    return list(map(id, [*holder, *holder.values()] if isinstance(holder, dict) else holder))


class Rebinder:
    """Rebinds values for one trace."""

    def __init__(self, recording: Recording, inputs: Inputs) -> None:
        self._recording, self._inputs = recording, inputs
        #: By id. The recording keeps the originals alive.
        self._rebound: dict[int, Any] = {}
        self._globals: dict[int, _Globals] = {}
        self._class_members: dict[tuple[type, str, str], Any] = {}
        self._rebound_subclasses: dict[type, type] = {}
        self._names: Counter[str] = Counter()
        #: Name, holder, its state, and its items, kept so that their ids are not reused.
        self._mutables: list[tuple[str, Any, list[int], Any]] = []
        self._argument_leaves = iter(range(len(recording)))
        self.subjects: list[stand_ins.Subject] = []

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Around the traced function."""
        try:
            with activated(self), refusals_enforced():
                yield
        finally:  # The copies form cycles, which would keep the call's arrays.
            for holder in (*self.subjects, self):
                vars(holder).clear()

    # ---- Ways in

    def argument(self, value: Any, name: str) -> Any:
        """Takes the call's arguments one by one, in order."""
        return self._tree(value, name, self._argument_leaves, is_argument=True)

    def root(self, value: Any) -> Any:
        """A value that is the same object at every call."""
        is_local = isinstance(value, FunctionType) and isinstance(value.__globals__, _Globals)
        if is_local or stand_ins.is_stand_in(value):
            return value
        if id(value) in self._rebound:
            return self._rebound[id(value)]
        return self.follow(Fetch.ROOT, 0, value, getattr(value, "__name__", "self"))

    def follow(self, fetch: Fetch, source: int, key: object, name: str) -> Any:
        """Fetches a value from a leaf, now and as a guard at every call, and rebinds it."""
        value, first = self._fetch(fetch, source, key)
        return self._tree(value, name, iter(range(first, len(self._recording))), is_argument=False)

    def pin(self, leaf: int, name: str) -> None:
        """Has the kernel apply only while a leaf stays equal to what it is."""
        self._inputs.numbers.constant(name, self._recording.follow(Fetch.VALUE, leaf, None))

    def attribute_of(self, cls: type, name: str) -> Any:
        return self.property_of(cls, name, "")

    def property_of(self, cls: type, name: str, accessor: str) -> Any:
        """A function of a class's property, or without an accessor any attribute of a class."""
        key = (cls, name, accessor)
        if key not in self._class_members:
            _, leaf = self._fetch(Fetch.ROOT, 0, cls)
            if accessor:
                _, leaf = self._fetch(Fetch.ATTRIBUTE, leaf, name)
            label = f"{cls.__name__}.{name}"
            self._class_members[key] = self.follow(Fetch.ATTRIBUTE, leaf, accessor or name, label)
        return self._class_members[key]

    def import_module(self, *args: Any, **kwargs: Any) -> Any:
        """Serves `import` statements in the function. C code that it calls gets real modules."""
        with activated(None):
            module = builtins.__import__(*args, **kwargs)
        is_statement = len(args) == 5 and not isinstance(args[3], list)
        return self.root(module) if is_statement else module

    def rebound_subclass(self, cls: type) -> type:
        """The class, or if the user gave it methods, a subclass in which they are rebound."""

        def rebound(owner: type, name: str) -> property:
            return property(lambda instance: stand_ins.class_member(self, owner, name, instance))

        if cls not in self._rebound_subclasses:
            members = {
                name: rebound(owner, name)
                for owner in reversed(cls.__mro__)
                for name, raw in vars(owner).items()
                if isinstance(raw, property) or is_user_function(raw)
            }
            namespace = {**members, "__slots__": (), "_stands_for": cls}
            self._rebound_subclasses[cls] = (
                type(cls.__name__, (cls,), namespace) if members else cls
            )
        return self._rebound_subclasses[cls]

    def check_side_effects(self) -> None:
        """Refuses changes to Python objects, which only the copies have seen."""
        changed = [name for name, holder, state, _ in self._mutables if _state(holder) != state]
        changed += [name for names in self._globals.values() for name in names.assigned()]
        if changed:
            raise side_effect(changed[0])

    # ---- Values of each kind

    def _fetch(self, fetch: Fetch, source: int, key: object) -> tuple[Any, int]:
        first = len(self._recording)
        with activated(None):  # Getting an attribute may run the user's code, kernels and all.
            return self._recording.follow(fetch, source, key), first

    def _tree(self, tree: Any, name: str, leaves: Iterator[int], *, is_argument: bool) -> Any:
        return trees.map_tree(
            lambda _, path: self._leaf(next(leaves), path, is_argument), tree, name, self._branch
        )

    def _branch(self, branch: Any, items: list[Any], name: str) -> Any:
        if hasattr(branch, "_fields"):
            return tuple.__new__(self.rebound_subclass(type(branch)), items)
        copy = trees.rebuild(branch, items)
        if not isinstance(copy, tuple):
            self._mutables.append((name, copy, _state(copy), items))
        return copy

    def _leaf(self, leaf: int, name: str, is_argument: bool) -> Any:
        kind, value, _, _, _ = self._recording.leaf(leaf)
        self._names[name] += 1
        if self._names[name] > 1:
            name = f"{name}#{self._names[name]}"
        if kind is LeafKind.ARRAY:
            return self._inputs.array(leaf, name, is_argument=is_argument)
        if kind is LeafKind.INT:
            return self._inputs.numbers.integer(leaf, name)
        if kind is LeafKind.SCALAR:
            return self._inputs.numbers.scalar(leaf, name, is_argument=is_argument)
        if kind is LeafKind.CONSTANT or isinstance(value, FunctionType):
            self._inputs.numbers.constant(name, getattr(value, "__code__", value))
        if id(value) not in self._rebound:
            try:
                self._rebound[id(value)] = self._object(value, leaf, name, kind)
            except RefusedError as refusal:
                if is_argument:
                    raise stand_ins.refusal_error(name, refusal) from None
                return stand_ins.unusable(name, refusal)
        return self._rebound[id(value)]

    def _object(self, value: Any, leaf: int, name: str, kind: LeafKind) -> Any:
        check_usable(value)
        if value is super:
            return functools.partial(stand_ins.Super, self)
        if value is type:
            return stand_ins.TypeOf(self, twin(type))
        if value is os.getenv:
            environment = self.root(os).environ
            return lambda key, default=None: environment.get(key, default)
        if isinstance(value, FunctionType) and twin(value) is value:
            return self._function(value, leaf, name)
        if (rebuilt := self._callable(value, leaf, name)) is not None:
            return rebuilt
        if isinstance(value, type):
            is_plain = is_library(value.__module__) or issubclass(value, BaseException | enum.Enum)
            return twin(value) if is_plain else CapturedClass(self, value, leaf, name).stand_in
        if isinstance(value, ModuleType):
            if is_library(value.__name__) and value is not os:  # For its environment.
                return twin(value)
            return Captured(self, value, leaf, name).stand_in
        if isinstance(value, set | bytearray | array.array | memoryview):
            return self._snapshot(value, leaf, name)
        if isinstance(value, ContextVar):
            return SimpleNamespace(get=functools.partial(self._context_value, leaf, name))
        if isinstance(value, _DICT_VIEWS):
            return self.follow(Fetch.APPLY, leaf, list, name)
        if kind is LeafKind.OBJECT:
            if twin(value) is value and _has_attributes(value):
                return Captured(self, value, leaf, name).stand_in
            check_unchanging(value)
            self.pin(leaf, name)
        return twin(value)

    def _context_value(self, leaf: int, name: str, default: Any = _MISSING) -> Any:
        if default is _MISSING:
            return self.follow(Fetch.APPLY, leaf, ContextVar.get, name)
        found = self.follow(Fetch.APPLY, leaf, operator.methodcaller("get", ...), name)
        return default if found is ... else found

    def _snapshot(self, value: Any, leaf: int, name: str) -> Any:
        """A container that can change without becoming unequal to itself."""
        freeze = frozenset if isinstance(value, set) else bytes
        self.pin(self._fetch(Fetch.APPLY, leaf, freeze)[1], name)
        return frozenset(value) if isinstance(value, set) else value

    def _callable(self, value: Any, leaf: int, name: str) -> Callable[..., Any] | None:
        """Rebinds the parts of a callable that wraps others."""

        def part(attribute: str, label: str = name) -> Any:
            return self.follow(Fetch.ATTRIBUTE, leaf, attribute, label)

        if isinstance(value, MethodType):
            return MethodType(part("__func__"), part("__self__", "self"))
        if isinstance(value, functools.partial):
            args, keywords = part("args", f"{name}.args"), part("keywords", f"{name}.keywords")
            return functools.partial(part("func"), *args, **keywords)
        if isinstance(value, functools._lru_cache_wrapper):
            return functools.cache(part("__wrapped__"))
        if isinstance(value, BuiltinFunctionType | MethodWrapperType) and isinstance(
            value.__self__, np.ndarray | list | dict | set | ContextVar
        ):
            method: Callable[..., Any] = getattr(part("__self__"), value.__name__)
            return method
        if isinstance(value, weakref.ref):
            return lambda: self.follow(Fetch.APPLY, leaf, operator.call, name)
        if isinstance(value, np.vectorize):
            options = {each: part(each) for each in ("otypes", "excluded", "signature")}
            vectorized: Callable[..., Any] = twin(np.vectorize)(part("pyfunc"), **options)
            return vectorized
        return None

    def _function(self, function: FunctionType, leaf: int, name: str) -> FunctionType:
        code, cells = function.__code__, function.__closure__ or ()
        if is_user_function(function):
            if id(function.__globals__) not in self._globals:
                self._globals[id(function.__globals__)] = _Globals(self, function, leaf)
            names: dict[str, Any] = self._globals[id(function.__globals__)]
            chosen = [i for i, variable in enumerate(code.co_freevars) if variable != "__class__"]
        elif (wrapped := getattr(function, "__wrapped__", None)) is not None:
            # A library's decorator, such as np.errstate, around what may be the user's function.
            names = function.__globals__
            chosen = [i for i, cell in enumerate(cells) if _contents(cell) is wrapped]
            if not chosen and is_user_function(wrapped):
                raise RefusedError(
                    f"wrapped by {names['__name__']} in a way that hides what it uses",
                    "call the function that it wraps",
                    NotImplementedError,
                )
        else:
            self.pin(leaf, name)
            return function
        closure = tuple(CellType() if i in chosen else cell for i, cell in enumerate(cells))
        copy = FunctionType(code, names, function.__name__, function.__defaults__, closure)
        copy.__qualname__, copy.__kwdefaults__ = function.__qualname__, function.__kwdefaults__
        self._rebound[id(function)] = copy  # It may refer to itself.
        for i in chosen:
            variable = code.co_freevars[i]
            try:
                closure[i].cell_contents = value = self.follow(Fetch.CELL, leaf, i, variable)
            except NameError:
                continue
            self._mutables.append((variable, closure[i], _state(closure[i]), value))
        if names is function.__globals__:
            self.pin(leaf, name)
            return copy
        if function.__defaults__:
            copy.__defaults__ = self.follow(Fetch.DEFAULTS, leaf, None, f"{name}.__defaults__")
        if function.__kwdefaults__:
            label = f"{name}.__kwdefaults__"
            copy.__kwdefaults__ = self.follow(Fetch.KEYWORD_DEFAULTS, leaf, None, label)
        if function.__dict__:
            copy.__dict__ = self.follow(Fetch.ATTRIBUTE, leaf, "__dict__", f"vars({name})")
        return copy


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING
