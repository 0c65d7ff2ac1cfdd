from __future__ import annotations

import math
import numbers
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from .. import _core
from .._calls.built import BuiltKernel
from .._calls.cache import Cache
from .._calls.kernel import BoundKernel, kernel
from .._calls.specialise import Call
from .._calls.targets import Compiled, placement_of
from .._core import Recording, Variant
from .._tracing import error
from .bench import Machine
from .campaign import Campaign
from .job import capture


@dataclass(frozen=True)
class TuningReport:
    """What `tune` found on one kind of machine. Times are for one run of the kernel."""

    kernel: str
    machine: str
    threads: int
    default_seconds: float
    #: The same as `default_seconds` if nothing was faster.
    tuned_seconds: float
    #: Whether a faster schedule was found and kept, and the file that records it.
    improved: bool
    record: Path | None
    #: Candidates in all, and those that crashed, hung or gave other results.
    tried: int
    failed: int
    #: For each cause of failure, the first schedule that met it, for a bug report.
    faults: dict[str, str] = field(hash=False)
    interrupted: bool
    #: For each other kind of machine among an executor's workers.
    others: tuple[TuningReport, ...] = ()

    @property
    def speedup(self) -> float:
        return self.default_seconds / self.tuned_seconds

    def __str__(self) -> str:
        verdict = f"{self.speedup:.2f} times as fast" if self.improved else "the default is kept"
        lines = [
            f"{self.kernel} on {self.machine}, {self.threads} threads",
            f"  default {self.default_seconds * 1e3:.4g} ms, "
            f"tuned {self.tuned_seconds * 1e3:.4g} ms: {verdict}",
            f"  {self.tried} candidates, of which {self.failed} failed"
            + "; interrupted" * self.interrupted,
        ]
        lines += [f"    {cause}" for cause in self.faults]
        lines += [f"  recorded in {self.record}"] * (self.record is not None)
        return "\n".join([*lines, *map(str, self.others)])


class _Bar(tqdm):  # type: ignore[misc]
    # tqdm's own choices start a thread, and fix the start method of multiprocessing.
    monitor_interval = 0
    _lock = threading.RLock()


def tune(
    function: Callable[..., Any],
    /,
    *args: Any,
    seconds: float = 20,
    executor: Executor | None = None,
    **kwargs: Any,
) -> TuningReport:
    """Searches for about `seconds` for a faster way to run a kernel on arguments like these.

    What it finds is used from then on, by later processes too. The arguments are left as they are.
    With an `executor`, its workers do the search. Ctrl-C ends it early and keeps the best so far.
    """
    if isinstance(function, BoundKernel):
        return tune(
            function.func, *function.args, *args, seconds=seconds, executor=executor, **kwargs
        )
    _check_options(seconds, executor)
    cache = function if isinstance(function, Cache) else kernel(function)
    call = Call(*cache._normalise(args, kwargs))
    # A kernel's past may have made its sizes symbolic, and a later process starts with no past.
    is_built = isinstance(cache, BuiltKernel)
    source = cache if is_built else Cache(cache._function, cache._target, cache._backend)
    variant, recording = source._variant_for(call)
    assert isinstance(variant.runner, Compiled)
    name, processor = cache._function.name, variant.runner.processor

    campaign = Campaign(name, capture(variant, recording), seconds)
    interrupted = False
    try:
        _run(campaign, name, seconds, executor)
    except KeyboardInterrupt:
        if not campaign.outcomes:
            raise
        interrupted = True

    def relevance(machine: Machine) -> tuple[bool, bool, int]:
        is_ours = machine.processor == processor
        return is_ours, machine.threads == _core.thread_count(), campaign.searches[machine].tried

    machines = sorted(campaign.outcomes, key=relevance, reverse=True)
    if machines[0].processor == processor:
        schedule = campaign.outcomes[machines[0]].schedule
        tuned = placement_of(variant.runner).compile(variant.runner.graph, schedule)
        _install(cache, call, variant, tuned)
    reports = [_report(name, campaign, machine, interrupted) for machine in machines]
    return replace(reports[0], others=tuple(reports[1:]))


def _check_options(seconds: object, executor: object) -> None:
    if not isinstance(seconds, numbers.Real) or not 0 < float(seconds) < math.inf:
        kind = ValueError if isinstance(seconds, numbers.Real) else TypeError
        raise error(kind, f"seconds is {seconds!r}", "give the time to search for, such as 20")
    if executor is not None and not isinstance(executor, Executor):
        cause = f"executor is a {type(executor).__name__}, not a concurrent.futures.Executor"
        raise error(TypeError, cause, "for Dask, pass client.get_executor()")


def _run(campaign: Campaign, name: str, seconds: float, executor: Executor | None) -> None:
    start = time.monotonic()
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    with _Bar(
        desc=f"tuning {name}", total=seconds, bar_format=layout, leave=False, disable=None
    ) as bar:

        def show_progress() -> None:
            tried = sum(search.tried for search in campaign.searches.values())
            ratio = min((outcome.duel.ratio for outcome in campaign.outcomes.values()), default=1)
            bar.set_postfix_str(f"{tried} tried, best {1 / ratio:.2f}x", refresh=False)
            bar.update(min(time.monotonic() - start, seconds) - bar.n)

        if executor is None:
            campaign.run_here(show_progress)
        else:
            campaign.run_on(executor, show_progress)


def _install(cache: Cache, call: Call, variant: Variant, runner: Compiled) -> None:
    """Has calls like this one use `runner`."""
    with cache._lock():
        old = cache._find(Recording(*call))
        is_replaced = (
            old is not None and old.runner.graph.fingerprint() == runner.graph.fingerprint()
        )
        kept = [each for each in cache._variants if not (is_replaced and each is old)]
        cache._variants = (variant.with_runner(runner), *kept)
        if isinstance(cache, BuiltKernel) and cache._runner is variant.runner:
            cache._runner = runner


def _report(name: str, campaign: Campaign, machine: Machine, interrupted: bool) -> TuningReport:
    (duel, schedule, record), search = campaign.outcomes[machine], campaign.searches[machine]
    return TuningReport(
        name, *machine, duel.rival_seconds, duel.seconds, schedule is not None, record,
        search.tried, search.failed, search.faults, interrupted,
    )  # fmt: skip
