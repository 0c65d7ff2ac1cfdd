"""Print a kernel at any stage of its compilation.

Nothing is run, so a size in --input may be a name, which stands for any size.

examples:
  opsmith show graph.info --form explain
  opsmith show norms.py:rms_norm --input 'float32[n,768]' --input 'float32[768]' --form asm
"""

from __future__ import annotations

import argparse

from .._core import SOURCE_FORMS
from . import subject

_FORMS = ("explain", *SOURCE_FORMS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject.add_arguments(parser)
    parser.add_argument(
        "--form",
        default="loops",
        choices=_FORMS,
        help="explain tells what was fused, tiled, vectorised and threaded (default: loops)",
    )


def execute(options: argparse.Namespace) -> int:
    kernel = subject.Subject(options.kernel, options).build_only()
    print((kernel.explain() if options.form == "explain" else kernel.source(options.form)).rstrip())
    return 0
