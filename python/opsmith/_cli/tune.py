"""Search for faster schedules, and record them for later runs.

Records go to OPSMITH_TUNING_DIR, or else into the cache. Ctrl-C keeps the best so far.

examples:
  opsmith tune graph.info other.info --seconds 60
  opsmith tune norms.py:rms_norm --input 'float32[1024,768]' --input 'float32[768]'
"""

from __future__ import annotations

import argparse
import contextlib
from concurrent.futures import Executor

from . import subject
from .inputs import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject.add_arguments(parser, many=True)
    parser.add_argument(
        "--seconds", type=subject.seconds, default=20, help="for each kernel (default: 20)"
    )
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="of a Dask cluster whose workers are to search"
    )


def execute(options: argparse.Namespace) -> int:
    from .._tuning import tune

    with contextlib.ExitStack() as stack:
        executor = _executor(options.scheduler, stack) if options.scheduler else None
        for name in list(subject.expanded(options.kernels)):
            each = subject.Subject(name, options)
            args, kwargs = each.arguments()
            report = tune(each.build(), *args, seconds=options.seconds, executor=executor, **kwargs)
            print(report, flush=True)
            if report.interrupted:
                raise KeyboardInterrupt
    return 0


def _executor(address: str, stack: contextlib.ExitStack) -> Executor:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask: pip install 'opsmith[dask]'") from None
    executor: Executor = stack.enter_context(Client(address)).get_executor()
    return executor
