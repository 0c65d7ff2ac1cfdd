"""The `opsmith` command.

Each subcommand is a module in `COMMANDS`. Its docstring is its help, with the first line as the
summary; `add_arguments(parser)` declares its options, and `execute(options)` returns its exit
status. They share:

subject
    The kernel that `graph.info`, `name.opk` or `file.py:function` names, with its arguments.
inputs
    The values that `--input` describes.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from . import bench, cache, export, info, run, show, tune
from .subject import explained

COMMANDS = (run, show, bench, tune, export, cache, info)

_EPILOG = """\
examples:
  opsmith run graph.info --output result.npz
  opsmith show norms.py:rms_norm --input 'float32[1024,768]' --input gain.npy --form asm
  opsmith bench dumps/ --json

'opsmith COMMAND --help' tells more. The exit status is 0 on success, 1 on failure, and 2 if the
command line is wrong."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opsmith",
        description="Compile, check, inspect and time tensor kernels.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"opsmith {info.version()}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMANDS:
        description = module.__doc__ or ""
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.add_argument("--traceback", action="store_true", help="print one for an error")
        command.set_defaults(execute=module.execute)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        status: int = options.execute(options)
        sys.stdout.flush()
    except BrokenPipeError:  # As under `| head`. Python would report it again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except Exception as fault:
        if options.traceback:
            raise
        print(f"opsmith: error: {explained(fault)}", file=sys.stderr)
        return 1
    return status
