"""Time the compile and the calls of each of many kernels.

A call's time is a median, and includes allocating its results. Progress goes to stderr. A kernel
that fails is reported, the others are still timed, and the exit status is then 1.

examples:
  opsmith bench dumps/ --json > times.json
  opsmith bench norms.py:rms_norm norms.py:layer_norm -i 'float32[1024,768]' -i 'float32[768]'
"""

from __future__ import annotations

import argparse
import contextlib
import json
import statistics
import sys
import time
from typing import Any

import numpy as np

from .._calls import trees
from . import subject

_LEAST_CALLS, _MOST_CALLS = 3, 100_000

Row = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject.add_arguments(parser, many=True)
    parser.add_argument(
        "--seconds", type=subject.seconds, default=0.2, help="to spend calling each (default: 0.2)"
    )
    parser.add_argument("--json", action="store_true", help="print a JSON list, not a table")


def execute(options: argparse.Namespace) -> int:
    names, rows = list(subject.expanded(options.kernels)), []
    for position, name in enumerate(names, 1):
        print(f"[{position}/{len(names)}] {name}", file=sys.stderr, flush=True)
        try:
            with contextlib.redirect_stdout(sys.stderr):  # What the user's file prints.
                rows.append(_measured(name, options))
        except Exception as fault:
            if options.traceback:
                raise
            rows.append({"kernel": name, "error": subject.explained(fault)})
            print(f"opsmith: error: {rows[-1]['error']}", file=sys.stderr)
    print(json.dumps(rows, indent=2) if options.json else _table(rows))
    return int(any("error" in row for row in rows))


def _measured(name: str, options: argparse.Namespace) -> Row:
    chosen = subject.Subject(name, options)
    start = time.perf_counter()
    kernel = chosen.build()
    compile_time = time.perf_counter() - start
    args, kwargs = call = chosen.arguments()
    # Values that drifted from call to call could end as subnormals, which are slow.
    originals = [(array, array.copy()) for array in chosen.updated(call).values()]
    leaves = trees.named_leaves((args, kwargs, kernel(*args, **kwargs)), "").values()
    size = sum({id(x): x.nbytes for x in leaves if isinstance(x, np.ndarray)}.values())
    del leaves

    times: list[float] = []
    deadline = time.perf_counter() + options.seconds
    while len(times) < _LEAST_CALLS or (len(times) < _MOST_CALLS and start < deadline):
        for array, original in originals:
            array[...] = original
        start = time.perf_counter()
        kernel(*args, **kwargs)
        times.append(time.perf_counter() - start)
    return {
        "kernel": name,
        "compile_seconds": compile_time,
        "run_seconds": statistics.median(times),
        "calls": len(times),
        "bytes": size,
    }


def _duration(value: float) -> str:
    scale, unit = (1e6, "us") if value < 1e-3 else (1e3, "ms") if value < 1 else (1, "s")
    return f"{value * scale:.1f} {unit}"


def _table(rows: list[Row]) -> str:
    lines = [f"{'compile':>10} {'call':>10} {'GB/s':>7}  kernel"]
    for row in rows:
        if "error" in row:
            lines.append(f"{'failed':>10} {'-':>10} {'-':>7}  {row['kernel']}")
            continue
        built, run = _duration(row["compile_seconds"]), _duration(row["run_seconds"])
        speed = row["bytes"] / row["run_seconds"] / 1e9
        lines.append(f"{built:>10} {run:>10} {speed:>7.1f}  {row['kernel']}")
    return "\n".join(lines)
