"""Write a kernel as a C header and an object file, for a program with no Python.

A size in --input may be a name, which becomes a parameter of the function. So does a float.

examples:
  opsmith export graph.info --output dist/
  opsmith export norms.py:rms_norm -i 'float32[n,768]' -i 'float32[768]' -o dist/ --cpu aarch64
"""

from __future__ import annotations

import argparse

from .._shipping.export import FORMS
from . import subject


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject.add_arguments(parser)
    parser.add_argument("-o", "--output", default=".", metavar="FOLDER", help="(default: .)")
    parser.add_argument(
        "--form",
        default="object",
        choices=FORMS,
        help="an object file, also a shared library, C99 or CUDA (default: object)",
    )
    parser.add_argument(
        "--cpu",
        help="x86-64-v2, x86-64-v3, x86-64-v4, aarch64 or aarch64-dotprod (default: this one)",
    )
    parser.add_argument("--name", help="of the function and its files (default: the kernel's)")


def execute(options: argparse.Namespace) -> int:
    kernel = subject.Subject(options.kernel, options).build_only()
    for path in kernel.export(
        options.output, form=options.form, cpu=options.cpu, name=options.name
    ):
        print(path)
    return 0
