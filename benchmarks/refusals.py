"""Measures how long a call takes to be refused once it is past each stated limit."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import opsmith as om

SQUARE = np.ones((8, 8), np.float32)
LAYERS = [{"weight": SQUARE.copy()} for _ in range(30_000)]
TAPS = tuple(range(200))


def endless(step: Callable[[Any], Any]) -> Callable[[], Any]:
    def function(x: Any) -> None:
        while True:
            x = step(x)

    return lambda: om.kernel(function)(SQUARE)


def stencil(x: Any) -> Any:
    x[1:-1] = 0.5 * (x[:-2] + x[2:])
    return x


def element(x: Any) -> Any:
    x[1, 2] += x[2, 1]
    return x


@om.script
def smooth(x: Any) -> Any:
    for i in range(1, len(x)):
        x[i, 0] += 0.5 * x[i - 1, 0]
    return x


@om.script
def unrolled(x: Any) -> None:
    for a in TAPS:
        for b in TAPS:
            x[0, 0] += a * b


def nested(depth: int) -> Any:
    return [nested(depth - 1)] if depth else SQUARE


CASES: dict[str, Callable[[], Any]] = {
    "arithmetic": endless(lambda x: x * 0.5 + x),
    "functions": endless(lambda x: np.tanh(np.maximum(x, 0))),
    "conversions": endless(lambda x: (x > 0) * x),
    "views": endless(lambda x: x[::-1].T),
    "products": endless(lambda x: x @ x),
    "reductions": endless(lambda x: x - x.mean(-1, keepdims=True)),
    "stencils": endless(stencil),
    "elements": endless(element),
    "scripts": endless(smooth),
    "statements": lambda: unrolled(SQUARE),
    "leaves": lambda: om.kernel(lambda layers: layers[0])(LAYERS),
    "captured": lambda: om.kernel(lambda x: x + LAYERS[0]["weight"])(SQUARE),
    "floats": lambda: om.kernel(sum)([0.5] * 10_000),
    "nesting": lambda: om.kernel(len)(nested(100)),
    "axes": lambda: om.kernel(lambda x: x[(None,) * 40] + 1)(SQUARE),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    for name in parser.parse_args().only:
        start = time.perf_counter()
        try:
            CASES[name]()
        except ValueError as refusal:
            print(f"{name:12}{time.perf_counter() - start:6.2f} s  {str(refusal).splitlines()[0]}")
        else:
            raise SystemExit(f"{name} was not refused")


if __name__ == "__main__":
    main()
