"""What a traced function sees in place of the user's objects, classes and modules.

A stand-in fetches each attribute when it is first wanted, under a guard, and rebinds it.
"""

from __future__ import annotations

import sys
from collections import defaultdict, deque
from collections.abc import Callable
from functools import cached_property, lru_cache
from types import FunctionType, MappingProxyType, MethodType
from typing import TYPE_CHECKING, Any, NoReturn

from .._core import Fetch, is_branch
from .._tracing import refusal
from .admission import is_user_function
from .host_arrays import RefusedError

if TYPE_CHECKING:
    from .rebinding import Rebinder

_ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_OTHERS = (
    "call getitem setitem delitem len iter next reversed contains enter exit bool index int float "
    "complex neg pos abs invert round lt le gt ge eq ne hash str repr format array copy "
    "dataclass_fields"
)
#: Python looks these up on an object's type, so `__getattribute__` never sees them.
_SPECIAL_METHODS = [
    *(f"__{side}{name}__" for name in _ARITHMETIC.split() for side in ("", "r", "i")),
    *(f"__{name}__" for name in _OTHERS.split()),
]
CONTAINERS = (dict, MappingProxyType, list, tuple, deque)


def side_effect(name: str) -> NotImplementedError:
    return refusal(
        NotImplementedError,
        f"the kernel changes '{name}', which would happen while it is traced and at no later call",
        "update arrays in place, as in a[...] = value, or return the new value",
    )


def _owner(classes: tuple[type, ...], name: str) -> type | None:
    return next((cls for cls in classes if name in vars(cls)), None)


class StandIn:
    """Has no attributes of its own, so that none hides one of the real object's."""

    __slots__ = ("__dict__", "_subject")

    def __init__(self, subject: Subject) -> None:
        object.__setattr__(self, "_subject", subject)

    def __getattribute__(self, name: str) -> Any:
        subject = subject_of(self)
        if name == "__reduce_ex__":
            return subject.reduce
        if name != "__class__":
            return subject.get(name)
        # isinstance and super ask too, and need the real class.
        is_spelled_out = "__class__" in sys._getframe(1).f_code.co_names
        return subject.rebinder.root(subject.cls) if is_spelled_out else subject.cls

    def __setattr__(self, name: str, value: Any) -> None:
        subject_of(self).set(name, value)

    def __delattr__(self, name: str) -> None:
        raise side_effect(f"{subject_of(self).name}.{name}")


def subject_of(stand_in: object) -> Subject:
    subject: Subject = object.__getattribute__(stand_in, "_subject")
    return subject


def is_stand_in(value: object) -> bool:
    return issubclass(type(value), StandIn)


@lru_cache(maxsize=256)
def _stand_in_type(name: str, methods: tuple[str, ...]) -> type[StandIn]:
    def forward(method: str) -> Callable[..., Any]:
        return lambda self, *args, **kwargs: subject_of(self).special(method)(*args, **kwargs)

    return type(name, (StandIn,), {method: forward(method) for method in methods})


class Subject:
    """The workings of a stand-in."""

    def __init__(self, rebinder: Rebinder, cls: type, name: str, *more_methods: str) -> None:
        self.rebinder, self.cls, self.name = rebinder, cls, name
        defined = {method for base in cls.__mro__ for method in vars(base)}
        methods = tuple(method for method in _SPECIAL_METHODS if method in defined)
        self.stand_in = _stand_in_type(cls.__name__, methods + more_methods)(self)
        rebinder.subjects.append(self)

    def get(self, name: str) -> Any:
        raise NotImplementedError

    def set(self, name: str, value: Any) -> None:
        raise NotImplementedError

    def special(self, name: str) -> Any:
        return self.get(name)

    def reduce(self, protocol: int) -> tuple[Any, ...]:
        """Tells the `copy` module how to make a copy that is as closely guarded as this is."""
        custom = "__new__ __slots__ __reduce__ __reduce_ex__ __getstate__ __setstate__".split()
        is_plain = all(_owner(self.cls.__mro__, name) in (None, object) for name in custom)
        if not is_plain:
            cause = f"copying '{self.name}' is not supported in a kernel"
            raise refusal(NotImplementedError, cause, "copy the arrays that it holds instead")
        return lambda: Local(self.rebinder, self.cls, self.name).stand_in, (), self.get("__dict__")

    def member(self, owner: type, name: str) -> Any:
        return class_member(self.rebinder, owner, name, self.stand_in)


def class_member(rebinder: Rebinder, owner: type, name: str, instance: Any) -> Any:
    """What `owner` defines as `name`, rebound, as `instance` would find it."""
    raw = vars(owner)[name]
    if isinstance(raw, property):
        return rebinder.property_of(owner, name, "fget")(instance)
    if isinstance(raw, cached_property):
        return rebinder.property_of(owner, name, "func")(instance)
    if isinstance(raw, classmethod):
        cls = subject_of(instance).cls if is_stand_in(instance) else type(instance)
        function = rebinder.attribute_of(owner, name).__func__
        return MethodType(function, instance if issubclass(cls, type) else rebinder.root(cls))
    if isinstance(raw, FunctionType):
        return MethodType(rebinder.attribute_of(owner, name), instance)
    if isinstance(raw, staticmethod) or not hasattr(raw, "__get__"):
        return rebinder.attribute_of(owner, name)
    if is_user_function(type(raw).__get__):
        return rebinder.root(raw).__get__(instance, rebinder.root(owner))
    return raw.__get__(instance, owner)


class Captured(Subject):
    """An object or module that outlives the trace."""

    def __init__(
        self, rebinder: Rebinder, value: Any, leaf: int, name: str, *more_methods: str
    ) -> None:
        super().__init__(rebinder, type(value), name, *more_methods)
        self.value, self.leaf = value, leaf
        self._known: dict[str, Any] = {}
        self._contents: Any = None

    def get(self, name: str) -> Any:
        if name not in self._known:
            owner = _owner(self.cls.__mro__, name)
            if owner is not None and isinstance(vars(owner)[name], property):
                return self.member(owner, name)
            if owner is not None and owner is not object and self._is_container_method(owner, name):
                has_default = name == "__getitem__" and hasattr(self.cls, "__missing__")
                return self._item_or_default if has_default else getattr(self._items(), name)
            self._known[name] = self.attribute(name)
        return self._known[name]

    def attribute(self, name: str) -> Any:
        return self.rebinder.follow(Fetch.ATTRIBUTE, self.leaf, name, f"{self.name}.{name}")

    def set(self, name: str, value: Any) -> None:
        # `self.weights -= step` ends by storing the array that is there already.
        if not hasattr(self.stand_in, name) or self.get(name) is not value:
            raise side_effect(f"{self.name}.{name}")

    def special(self, name: str) -> Any:
        owner = _owner(self.cls.__mro__, name)
        if owner is not object and owner is not type:
            return self.get(name)
        if name in ("__eq__", "__ne__", "__hash__"):
            self.rebinder.pin(self.leaf, self.name)
        method = getattr(owner, name)
        return lambda *others: method(self.value, *map(real, others))

    def _is_container_method(self, owner: type, name: str) -> bool:
        is_builtin = owner.__module__ in ("builtins", "collections")
        return is_builtin and issubclass(owner, CONTAINERS) and callable(vars(owner)[name])

    def _items(self) -> Any:
        """For a subclass of a container, a plain one with the same contents."""
        if self._contents is None:
            plain = dict if isinstance(self.value, dict | MappingProxyType) else list
            self._contents = self.rebinder.follow(Fetch.APPLY, self.leaf, plain, self.name)
        return self._contents

    def _item_or_default(self, key: Any) -> Any:
        if key in self._items():
            return self._items()[key]
        if not isinstance(self.value, defaultdict):
            return self.attribute("__missing__")(key)
        if self.value.default_factory is None:
            raise KeyError(key)
        raise side_effect(self.name)  # It would gain the key.


class CapturedClass(Captured):
    def __init__(self, rebinder: Rebinder, value: type, leaf: int, name: str) -> None:
        super().__init__(rebinder, value, leaf, name, "__instancecheck__", "__subclasscheck__")

    def special(self, name: str) -> Any:
        if name == "__call__":
            return self._instantiate
        method = getattr(self.cls, name)
        return lambda *others: method(self.value, *map(real, others))

    def _instantiate(self, *args: Any, **kwargs: Any) -> Any:
        cls = self.value
        has_metaclass_call = _owner(self.cls.__mro__, "__call__") is not type
        if has_metaclass_call or (is_user_function(cls.__new__) and not issubclass(cls, tuple)):
            raise refusal(
                NotImplementedError,
                f"'{self.name}' makes its instances in its own way, which a trace cannot follow",
                "make the instance outside the kernel",
            )
        if cls.__new__ is not object.__new__:  # It extends a built-in type.
            return self.rebinder.rebound_subclass(cls)(*args, **kwargs)
        instance = Local(self.rebinder, cls, cls.__name__)
        instance.get("__init__")(*args, **kwargs)
        return instance.stand_in


class Local(Subject):
    """An instance that the traced function makes. Only what it finds on its class is guarded."""

    @property
    def _fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = object.__getattribute__(self.stand_in, "__dict__")
        return fields

    def get(self, name: str) -> Any:
        if name in self._fields or name == "__dict__":
            return self._fields.get(name, self._fields)
        if (owner := _owner(self.cls.__mro__, name)) is not None:
            return self.member(owner, name)
        if (owner := _owner(self.cls.__mro__, "__getattr__")) is not None:
            return self.member(owner, "__getattr__")(name)
        raise AttributeError(f"'{self.cls.__name__}' object has no attribute '{name}'")

    def set(self, name: str, value: Any) -> None:
        owner = _owner(self.cls.__mro__, name)
        if owner is not None and isinstance(vars(owner)[name], property):
            self.rebinder.property_of(owner, name, "fset")(self.stand_in, value)
        else:
            self._fields[name] = value

    def special(self, name: str) -> Any:
        if _owner(self.cls.__mro__, name) is object:
            return MethodType(getattr(object, name), self.stand_in)
        return self.get(name)


def real(value: Any) -> Any:
    """Undoes standing in, where there is a real object."""
    subject = subject_of(value) if is_stand_in(value) else None
    return subject.value if isinstance(subject, Captured) else value


class Super:
    """`super`, with rebound methods."""

    def __init__(self, rebinder: Rebinder, *args: Any) -> None:
        if not args:
            frame = sys._getframe(1)
            args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        self._found = rebinder, real(args[0]), args[1]

    def __getattribute__(self, name: str) -> Any:
        rebinder, start, instance = object.__getattribute__(self, "_found")
        cls = subject_of(instance).cls if is_stand_in(instance) else type(instance)
        classes = (real(instance) if issubclass(cls, type) else cls).__mro__
        owner = _owner(classes[classes.index(start) + 1 :], name)
        if owner is None:
            raise AttributeError(f"'super' object has no attribute '{name}'")
        return class_member(rebinder, owner, name, instance)


class TypeOf:
    """`type`, giving the same stand-in for an object's class as its name does."""

    def __init__(self, rebinder: Rebinder, plain: Any) -> None:
        self._rebinder, self._plain = rebinder, plain

    def __call__(self, *args: Any) -> Any:
        if len(args) != 1:
            return type(*args)
        (value,) = args
        if is_stand_in(value):
            return self._rebinder.root(subject_of(value).cls)
        cls = self._plain(value)
        return self._rebinder.root(getattr(cls, "_stands_for", cls)) if is_branch(value) else cls

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(real(value), type)


def refusal_error(name: str, reason: RefusedError) -> Exception:
    return refusal(reason.kind, f"'{name}' is {reason.description}", reason.remedy)


def unusable(name: str, reason: RefusedError) -> Any:
    """Raises when it is used, so that a kernel may capture what it does not use."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise refusal_error(name, reason)

    methods = [method for method in _SPECIAL_METHODS if method not in ("__repr__", "__array__")]
    return type(name, (), dict.fromkeys([*methods, "__getattr__"], refuse))()
