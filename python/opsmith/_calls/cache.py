"""The variants of one function, and what happens when none of them fits a call."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from typing import Any, NamedTuple

from .._core import Dispatcher, Recording, Variant
from .._tracing import user_location
from . import rebinding, settings, trees
from .history import History
from .numbers import Policy
from .specialise import Call, Function, specialise
from .targets import Backend, Compiled, compile_for

#: Beyond this many, the variant that was used longest ago is dropped.
MAX_VARIANTS = 128


class CacheInfo(NamedTuple):
    #: How many times the function has been compiled in this process.
    compiles: int
    #: Calls that found code to run.
    hits: int
    #: Compiled forms that are kept, and how many may be.
    currsize: int
    maxsize: int


def needs_autograd(arguments: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or not torch.is_grad_enabled():
        return False
    leaves = trees.leaves(arguments)
    return any(isinstance(leaf, torch.Tensor) and leaf.requires_grad for leaf in leaves)


def _is_dynamo_tracing() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.compiler.is_dynamo_compiling())


class Cache(Dispatcher):
    """Calling it runs the variant that fits, in C++, or else `_miss` or `_inline`."""

    def __init__(self, function: Function, target: str | None, backend: Backend) -> None:
        super().__init__(function.keywords(), rebinding.active)
        self._function, self._target, self._backend = function, target, backend
        self._history = History()
        self._compiles = 0
        self._has_warned = False
        # By process, as a thread that held the lock at a fork does not exist in the child.
        self._locks: dict[int, threading.RLock] = {}

    def __init_subclass__(cls) -> None:
        cls._keep_native_call(cls)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """For torch.compile to read. Python itself calls the dispatcher directly."""
        if _is_dynamo_tracing():
            from .._autograd import dynamo

            return dynamo.call(self, args, kwargs)
        return super().__call__(*args, **kwargs)

    def cache_info(self) -> CacheInfo:
        """Counts of compiles, cached calls and the compiled forms that are kept."""
        return CacheInfo(self._compiles, self._hits, len(self._variants), MAX_VARIANTS)

    def _policy(self, call: Call) -> Policy:
        return Policy(self._history)

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._function.run_traced(rebinding.current(), Call(args, kwargs))

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if needs_autograd((args, kwargs)):
            from .._autograd import eager

            return eager.call(self, Call(args, kwargs))
        variant, recording = self._variant_for(Call(args, kwargs))
        return variant.run(recording, variant.runner)

    def _lock(self) -> threading.RLock:
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _variant_for(self, call: Call) -> tuple[Variant, Recording]:
        with self._lock():
            recording = Recording(*call)
            if (variant := self._find(recording)) is not None:  # Another thread compiled it.
                return variant, recording
            return self._compile(call, self._policy(call))

    def _compile(self, call: Call, policy: Policy) -> tuple[Variant, Recording]:
        settings.check_target(self._target)
        graph, recording, plan, tracks, causes = specialise(self._function, call, policy)
        runner = compile_for(self._target, self._backend, graph, recording, plan)
        if isinstance(runner, Compiled):
            settings.dump(self._function.name, runner)
        variant = Variant(recording, plan, runner)
        self._keep(variant)
        self._compiles += 1
        if (culprits := self._history.record(tracks, causes)) and not self._has_warned:
            self._has_warned = True
            self._warn(culprits)
        return variant, recording

    def _keep(self, variant: Variant) -> None:
        # Oldest first, so that a call keeps the variant that it had, which is the more specialised.
        kept = list(self._variants)
        if len(kept) >= MAX_VARIANTS:
            kept.remove(min(kept, key=lambda old: old.last_use))
        self._variants = (*kept, variant)

    def _warn(self, culprits: list[str]) -> None:
        names = " and ".join(f"'{name}'" for name in culprits[:3])
        warnings.warn_explicit(
            f"kernel '{self._function.name}' has been compiled {self._compiles} times, because "
            f"it depends on the exact value or shape of {names}, which keeps changing\n"
            "  hint: pass a number that varies as a float or an array, and keep it out of "
            "int(), float(), range() and exponents",
            RuntimeWarning,
            *user_location(),
        )
