"""Tunes workloads, to show how far the cost model is from the best schedule that a search finds.

Each search starts from the cost model's schedule, and leaves no record. Its winner is then timed
in turns with the schedule that the cost model chooses now. With --results the winners are kept, so
a run can be taken up where it stopped, and a change to the cost model is measured in two minutes.
"""

import argparse
import json
import os
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import opsmith as om
from opsmith._testing import with_schedule

from . import engines, timing, workloads
from .processes import empty_caches
from .workloads.loops import NESTS

TURNS = 9
SECONDS_A_TURN = 0.03


class Subject(NamedTuple):
    new_kernel: Callable[[], Any]
    arrays: Callable[[], list[Any]]


GROUPS = {
    group: {w.name: Subject(partial(engines.opsmith_kernel, w), w.arrays) for w in members}
    for group, members in workloads.GROUPS.items()
} | {"loops": {k: Subject(partial(om.script, x.function), x.arrays) for k, x in NESTS.items()}}


def schedule_of(kernel: Any, arrays: list[Any]) -> Any:
    return json.loads(kernel.build(*arrays).source("schedule"))


def search(subject: Subject, seconds: float) -> dict[str, Any]:
    kernel, arrays = subject.new_kernel(), subject.arrays()
    report = om.tune(kernel, *arrays, seconds=seconds)
    if report.interrupted:
        raise KeyboardInterrupt
    winner = schedule_of(kernel, arrays)
    counts = {"tried": report.tried, "failed": report.failed}
    return {**counts, "faults": report.faults, "tuned_schedule": winner}


def compare(subject: Subject, winner: Any) -> tuple[float, float]:
    """The seconds of a call, untuned and tuned. A tuner keeps the default unless it is beaten."""
    kernel, arrays = subject.new_kernel(), subject.arrays()
    kernels = [kernel]
    if winner != schedule_of(kernel, arrays):
        kernels.append(with_schedule(kernel, json.dumps(winner)))
    turns = [
        [timing.median(partial(each, *arrays), SECONDS_A_TURN, least=3) for each in kernels]
        for _ in range(TURNS)
    ]
    untuned = statistics.median(turn[0] for turn in turns)
    return untuned, untuned / max(statistics.median(turn[0] / turn[-1] for turn in turns), 1)


def print_row(label: str, rows: list[tuple[float, float, int, int]]) -> None:
    untuned, tuned, tried, failed = zip(*rows, strict=True)
    before, after = map(statistics.geometric_mean, (untuned, tuned))
    times = f"{before * 1e3:10.3f}{after * 1e3:10.3f}{before / after:8.2f}"
    print(f"{label:32}{times}{sum(tried):7}{sum(failed):7}", flush=True)


def main() -> None:
    names = [*GROUPS, *(name for members in GROUPS.values() for name in members)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=list(GROUPS), metavar="NAME")
    parser.add_argument("--seconds", type=float, default=20, help="for each workload")
    parser.add_argument(
        "--results",
        type=Path,
        default=Path(os.devnull),
        metavar="FILE",
        help="gets a JSON line for each workload; those that it has are not searched again",
    )
    args = parser.parse_args()
    os.environ.pop("OPSMITH_TUNING_DIR", None)
    print(f"{'ms':32}{'untuned':>10}{'tuned':>10}{'ratio':>8}{'tried':>7}{'failed':>7}")
    rows: dict[str, list[tuple[float, float, int, int]]] = {}
    with args.results.open("a+") as file:
        file.seek(0)
        done = {(x["group"], x["name"], x["seconds"]): x for x in map(json.loads, file)}
        for group, members in GROUPS.items():
            for name in (each for each in members if group in args.only or each in args.only):
                if (found := done.get((group, name, args.seconds))) is None:
                    with empty_caches():
                        found = search(members[name], args.seconds)
                    line = {"group": group, "name": name, "seconds": args.seconds, **found}
                    print(json.dumps(line), file=file, flush=True)
                with empty_caches():
                    times = compare(members[name], found["tuned_schedule"])
                rows.setdefault(group, []).append((*times, found["tried"], found["failed"]))
                print_row(name, rows[group][-1:])
    print("geometric means")
    everything = [row for members in rows.values() for row in members]
    for label, members in (rows | {"all": everything}).items():
        print_row(f"{label} ({len(members)})", members)


if __name__ == "__main__":
    main()
