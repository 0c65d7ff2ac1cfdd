"""Runs the searches for one call, here or on an executor, and records each gain as it is made."""

from __future__ import annotations

import concurrent.futures
import contextlib
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any, NamedTuple

from .bench import Duel, Machine, Setup
from .job import Job
from .records import Records
from .sandbox import Sandbox
from .search import Search, Trial

_FINAL_ROUNDS = 25
#: How long a worker searches before it reports, at most. A lost worker costs no more.
_SHIFT_SECONDS = 3.0
#: How long to wait, once the time is up, for a worker that has not answered.
_WORKER_SECONDS = 60.0
_POLL_SECONDS = 0.2
#: An executor whose tasks fail this many times in a row is given up.
_MOST_FAILURES = 8


class Outcome(NamedTuple):
    """What is now in force on one kind of machine."""

    duel: Duel
    #: None for the default.
    schedule: str | None = None
    record: Path | None = None


class Shift(NamedTuple):
    worker: tuple[str, int, int]
    setup: Setup
    trials: list[Trial]
    is_exhausted: bool


def explore(
    job: Job,
    searches: Mapping[Machine, Search],
    known: Mapping[Machine, str | None],
    seconds: float,
    _: str,
) -> Shift:
    """A worker's task. It learns only here which kind of machine it is on.

    The last argument is unique, so that an executor never takes two tasks for one.
    """
    with Sandbox(job) as sandbox:
        setup = sandbox.setup()
        search = searches[setup.machine].copy() if setup.machine in searches else Search(setup)
        trials = []
        for trial in search.explore(sandbox, time.monotonic() + seconds, known.get(setup.machine)):
            search.add(trial)
            trials.append(trial)
    worker = (socket.gethostname(), os.getpid(), threading.get_ident())
    return Shift(worker, setup, trials, search.is_exhausted)


def judge(
    job: Job, finalists: Mapping[Machine, list[str]], _: str = ""
) -> tuple[Machine, dict[str, Duel]]:
    """Times this machine's finalists beside the default, in a process that has no history."""
    with Sandbox(job) as sandbox:
        setup, duels = sandbox.setup(), {}
        for schedule in finalists.get(setup.machine, []):
            with contextlib.suppress(Exception):
                duels[schedule] = sandbox.duel(schedule, setup.default, _FINAL_ROUNDS)
    return setup.machine, duels


class Campaign:
    def __init__(self, name: str, job: Job, seconds: float) -> None:
        self.searches: dict[Machine, Search] = {}
        self.outcomes: dict[Machine, Outcome] = {}
        self._job, self._seconds = job, seconds
        self._deadline = time.monotonic() + seconds
        self._records = Records(name, job.graph)
        #: What earlier tuning had recorded.
        self._known: dict[Machine, str | None] = {}

    def run_here(self, report: Callable[[], None]) -> None:
        with Sandbox(self._job) as sandbox:
            search = self._search_for(sandbox.setup())
            known = self._known[search.setup.machine]
            for trial in search.explore(sandbox, self._deadline, known):
                self._add(search, trial)
                report()
        self._settle(*judge(self._job, self._finalists(set(self.searches))))

    def run_on(self, executor: Executor, report: Callable[[], None]) -> None:
        workers: set[object] = set()
        seconds = min(self._seconds / 4, _SHIFT_SECONDS)

        def next_shift() -> Future[Shift]:
            searches = {machine: search.copy() for machine, search in self.searches.items()}
            return executor.submit(
                explore, self._job, searches, dict(self._known), seconds, uuid.uuid4().hex
            )

        def shifts_wanted() -> int:
            is_done = all(search.is_exhausted for search in self.searches.values())
            if self.searches and (is_done or time.monotonic() + seconds > self._deadline):
                return 0
            # An executor does not say how many workers it has, so offer more than have answered.
            return max(2 * len(workers), 2)

        def take(shift: Shift) -> None:
            workers.add(shift.worker)
            search = self._search_for(shift.setup)
            search.is_exhausted |= shift.is_exhausted
            for trial in shift.trials:
                self._add(search, trial)

        fault = _keep_busy(
            next_shift,
            shifts_wanted,
            take,
            report,
            self._deadline + _WORKER_SECONDS,
            self._deadline,
        )
        if not self.searches:
            raise fault or TimeoutError("no worker of the executor ran a task")

        # A task cannot be sent to a chosen worker, so it carries the finalists of every kind.
        waiting, attempts = set(self.searches), iter(range(4 * len(workers)))

        def next_final() -> Future[tuple[Machine, dict[str, Duel]]]:
            return executor.submit(judge, self._job, self._finalists(waiting), uuid.uuid4().hex)

        def settle(verdict: tuple[Machine, dict[str, Duel]]) -> None:
            if verdict[0] in waiting:
                waiting.remove(verdict[0])
                self._settle(*verdict)
            if next(attempts, None) is None:
                waiting.clear()

        at_once = len(workers) if len(waiting) > 1 else 1
        _keep_busy(
            next_final,
            lambda: at_once * bool(waiting),
            settle,
            report,
            time.monotonic() + _WORKER_SECONDS,
            0,
        )

    def _search_for(self, setup: Setup) -> Search:
        if setup.machine not in self.searches:
            self.searches[setup.machine] = Search(setup)
            self._known[setup.machine] = self._records.schedule(setup.machine)
            self.outcomes[setup.machine] = Outcome(Duel(setup.seconds, setup.seconds, False))
        return self.searches[setup.machine]

    def _add(self, search: Search, trial: Trial) -> None:
        machine = search.setup.machine
        if search.add(trial) and trial.win is not None:
            record = self._records.keep(machine, trial.schedule, trial.win)
            self.outcomes[machine] = Outcome(trial.win, trial.schedule, record)

    def _finalists(self, machines: set[Machine]) -> dict[Machine, list[str]]:
        pairs = {m: (self.searches[m].best.schedule, self._known[m]) for m in machines}
        return {m: list(filter(None, dict.fromkeys(pair))) for m, pair in pairs.items()}

    def _settle(self, machine: Machine, duels: dict[str, Duel]) -> None:
        """`duels` lacks the finalists that failed."""
        setup, known = self.searches[machine].setup, self._known[machine]
        # An earlier record has proved itself already, so a noisy day does not unseat it.
        worthy = {
            schedule: duel
            for schedule, duel in duels.items()
            if schedule != setup.default
            and (duel.is_faster or (schedule == known and duel.ratio < 1))
        }
        if worthy:
            schedule = min(worthy, key=lambda each: worthy[each].ratio)
            record = self._records.keep(machine, schedule, worthy[schedule])
            self.outcomes[machine] = Outcome(worthy[schedule], schedule, record)
            return
        seconds = min((duel.rival_seconds for duel in duels.values()), default=setup.seconds)
        self.outcomes[machine] = outcome = Outcome(Duel(seconds, seconds, False))
        self._records.drop(machine)
        if known is not None and self._records.schedule(machine) is not None:
            # A record for another number of threads would take its place.
            self._records.keep(machine, setup.default, outcome.duel)


def _keep_busy(
    submit: Callable[[], Future[Any]],
    wanted: Callable[[], int],
    take: Callable[[Any], None],
    report: Callable[[], None],
    give_up: float,
    stop_waiting: float,
) -> BaseException | None:
    """Keeps `wanted()` tasks on an executor, and passes on their results. Returns the last fault.

    Once none is wanted, those that are out are awaited until `stop_waiting`.
    """
    pending: set[Future[Any]] = set()
    fault: BaseException | None = None
    failures = 0
    try:
        while failures < _MOST_FAILURES and time.monotonic() < give_up:
            try:
                while len(pending) < wanted():
                    pending.add(submit())
            except Exception as refusal:  # The executor is broken or shut down.
                fault, failures = refusal, _MOST_FAILURES
            if not wanted() and (not pending or time.monotonic() > stop_waiting):
                break
            done, pending = concurrent.futures.wait(pending, _POLL_SECONDS, "FIRST_COMPLETED")
            for future in done:
                try:
                    result = future.result()
                except Exception as lost:
                    fault, failures = lost, failures + 1
                else:
                    failures = 0
                    take(result)
            report()
    finally:
        for future in pending:
            future.cancel()
    return fault
