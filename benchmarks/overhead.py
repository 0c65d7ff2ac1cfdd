"""Times what a user pays apart from the kernel: a cached call on tiny arrays, and the import."""

import argparse
import statistics
import subprocess
import sys
import timeit

import numpy as np

import opsmith as om

SCALE = np.ones(8, np.float32)

CALLS = {
    "np.add(x, y)": "NumPy, for comparison",
    "add(x, y)": "two arrays",
    "add(x, y, out=z)": "with out=",
    "add(x, 0.5)": "an array and a float",
    "scaled(x)": "a captured array",
    "built(x, y)": "built for any size",
    "xdivy_grad(x, y, z)": "three arrays, two results",
}

TIMED_IMPORT = """
import time
start = time.perf_counter()
import numpy
middle = time.perf_counter()
import opsmith
print(middle - start, time.perf_counter() - middle)
"""


def time_calls() -> None:
    x, y, z = np.ones((3, 8), np.float32)
    add = om.kernel(lambda a, b: a + b)
    names = {
        "np": np,
        "x": x,
        "y": y,
        "z": z,
        "add": add,
        "scaled": om.kernel(lambda a: a * SCALE),
        "built": add.build(om.spec("n", "float32"), om.spec("n", "float32")),
        "xdivy_grad": om.ops.xdivy_grad,
    }
    print("A cached call on 8 elements, µs")
    number = 20_000
    for statement, description in CALLS.items():
        seconds = min(timeit.repeat(statement, globals=names, number=number, repeat=7)) / number
        print(f"  {statement:22}{description:28}{seconds * 1e6:6.2f}")


def time_import() -> None:
    command = [sys.executable, "-c", TIMED_IMPORT]
    runs = [map(float, subprocess.check_output(command).split()) for _ in range(9)]
    numpy, opsmith = (statistics.median(times) * 1e3 for times in zip(*runs, strict=True))
    print(f"Importing NumPy takes {numpy:.0f} ms, and opsmith adds {opsmith:.0f} ms")


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    time_calls()
    time_import()
