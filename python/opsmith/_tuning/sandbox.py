"""A bench in a process of its own, so that a crash or a hang costs only the call that met it."""

from __future__ import annotations

import contextlib
import math
import os
import resource
import signal
import subprocess
import sys
from multiprocessing.connection import Connection, Pipe
from typing import Any, cast

from .bench import GRACE_SECONDS, Bench, Duel, Setup
from .job import Job

_START_SECONDS = 120.0
_STARTS = 3


class LostError(RuntimeError):
    """The process crashed or hung. The next call starts another."""


class Sandbox(contextlib.AbstractContextManager["Sandbox"]):
    """Has the methods of a `Bench`."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def setup(self) -> Setup:
        for _ in range(_STARTS - 1):
            with contextlib.suppress(LostError):
                return cast(Setup, self._call("setup"))
        return cast(Setup, self._call("setup"))

    def propose(self, schedule: str, moves: list[str], seed: int) -> str | None:
        proposal: str | None = self._call("propose", schedule, moves, seed)
        return proposal

    def duel(self, schedule: str, rival: str, rounds: int) -> Duel:
        duel: Duel = self._call("duel", schedule, rival, rounds)
        return duel

    def close(self) -> None:
        if self._child is not None:
            (process, connection), self._child = self._child, None
            process.kill()
            process.wait()
            connection.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(self) -> Connection:
        # Not multiprocessing's own: that imports the user's script, and Dask's workers may not.
        ours, theirs = Pipe()
        with theirs:
            code = f"from {__name__} import serve; serve({theirs.fileno()})"
            path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the tuner.
            )
        self._child = process, ours
        return ours

    def _call(self, method: str, *args: Any) -> Any:
        try:
            if self._child is None:
                connection = self._start()
                _receive(connection, _START_SECONDS)
                connection.send(self._job)
                seconds = _START_SECONDS  # A large job takes a while to unpack.
            else:
                connection, seconds = self._child[1], GRACE_SECONDS
            connection.send((method, args))
            kind, value = _receive(connection, seconds)
            while kind == "allow":
                kind, value = _receive(connection, value)
        except BaseException as fault:
            self.close()
            if isinstance(fault, EOFError | OSError):
                fate = "hung" if isinstance(fault, TimeoutError) else "crashed"
                raise LostError(f"the process that ran the kernel {fate}") from fault
            raise
        if kind == "raise":
            raise value
        return value


def _receive(connection: Connection, seconds: float) -> Any:
    if not connection.poll(None if math.isinf(seconds) else seconds):
        raise TimeoutError
    return connection.recv()


def serve(descriptor: int) -> None:
    """The child's side. It ends when the tuner does."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection = Connection(descriptor)

    def allow(seconds: float) -> None:
        # The tuner enforces this. The alarm is for a hang that outlives the tuner.
        signal.alarm(0 if math.isinf(seconds) else math.ceil(2 * seconds))
        connection.send(("allow", seconds))

    with contextlib.suppress(EOFError, OSError):
        allow(math.inf)
        job, bench = connection.recv(), None
        while True:
            method, args = connection.recv()
            try:
                if bench is None:
                    allow(math.inf)
                    bench = Bench(job, allow)
                reply = ("return", getattr(bench, method)(*args))
            except Exception as fault:
                reply = ("raise", fault)
            signal.alarm(0)
            connection.send(reply)
