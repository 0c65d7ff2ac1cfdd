"""Gives every fuzzer an equal share of processor time, on seeds that the tests do not use.

The C++ fuzzers run under ASan and UBSan. Each batch that fails leaves a log, which begins with the
command that repeats it. Ctrl-C ends the campaign once the running batches finish.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "build-address"
#: A batch takes about half a minute. One that takes this long has hung.
PATIENCE = 1800


@dataclass
class Fuzzer:
    name: str
    batch: int
    #: Gets its first seed and its count in the environment, and in place of {seed} and {count}.
    command: str
    cases: int = 0
    seconds: float = 0
    failures: int = 0
    is_running: bool = False


def graphs(test):
    return (
        f"scripts/sanitize build-address/opsmith_tests --gtest_brief=1 --gtest_filter=Fuzz.{test}"
    )


def python_test(test, options=""):
    return f"{shlex.quote(sys.executable)} -m pytest --quiet {options} tests/python/{test}"


PROGRAMS = "tracing/test_fuzz.py"
ON_GPU = "--block-threads=8,64,256 -k 'not (interpreted or avx2)' --target="
FUZZERS = [
    Fuzzer("graphs, as planned", 300, graphs("PlannedSchedules")),
    Fuzzer("graphs, in random schedules", 300, graphs("RandomSchedules")),
    Fuzzer("graphs, as C99", 50, graphs("PortableC")),
    Fuzzer("graphs, on OpenCL", 20, graphs("OpenCl")),
    Fuzzer("graphs, as CUDA", 20, graphs("Cuda")),
    Fuzzer("NumPy programs", 600, python_test(f"{PROGRAMS}::test_random_program")),
    Fuzzer("products and convolutions", 150, python_test(PROGRAMS, "-k 'not program'")),
    Fuzzer("NumPy, on OpenCL", 15, python_test(PROGRAMS, f"{ON_GPU}opencl")),
    Fuzzer("NumPy, as CUDA", 15, python_test(PROGRAMS, f"--stand-in {ON_GPU}cuda")),
    Fuzzer("loop nests, on the CPU and OpenCL", 30, python_test("scripts/test_script_fuzz.py")),
    Fuzzer(
        "gradients of views", 40, python_test("gradients/test_transposed_reads.py", "-k chains")
    ),
    Fuzzer("updates of windows", 300, python_test("calls/test_partial_updates.py", "-k windows")),
    Fuzzer(
        "composite files",
        20_000,
        "scripts/sanitize build-address/tests/fuzz/composite_fuzzer -seed={seed} -runs={count} "
        "-max_len=8192 -timeout=120 -artifact_prefix=build-address/ build-address/corpus",
    ),
]


def run_batch(fuzzer, seed):
    """Returns whether it passed, and its processor time."""
    command = fuzzer.command.format(seed=seed, count=fuzzer.batch)
    # One thread each: threads that spin would count as work.
    settings = f"OPSMITH_NUM_THREADS=1 OPSMITH_FUZZ_SEED={seed} OPSMITH_FUZZ_COUNT={fuzzer.batch}"
    command = f"env {settings} {command}"
    path = FOLDER / f"fuzz-{FUZZERS.index(fuzzer)}-{seed}.log"
    with path.open("w") as log:
        print(command, file=log, flush=True)
        words = ["timeout", str(PATIENCE), *shlex.split(command)]
        process = subprocess.Popen(words, cwd=ROOT, stdout=log, stderr=log, process_group=0)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode == 0:
        path.unlink()
    else:
        print(f"{fuzzer.name} failed: see {path}", flush=True)
    return process.returncode == 0, usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="of processor time, in all")
    parser.add_argument("--seed", type=int, default=int(time.time()), help="the first")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    lock, stop = threading.Lock(), threading.Event()
    signal.signal(signal.SIGINT, lambda *_: stop.set())

    def work(_):
        while not stop.is_set() and sum(each.seconds for each in FUZZERS) < options.minutes * 60:
            with lock:
                fuzzer = min(FUZZERS, key=lambda x: (x.failures > 0, x.is_running, x.seconds))
                seed = options.seed + fuzzer.cases
                fuzzer.cases += fuzzer.batch
                fuzzer.is_running = True
            passed, seconds = run_batch(fuzzer, seed)
            with lock:
                fuzzer.seconds += seconds
                fuzzer.failures += not passed
                fuzzer.is_running = False
                if all(each.failures for each in FUZZERS):
                    return

    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(work, range(options.jobs)))
    print(f"{'':36}{'seeds':>10}{'minutes':>9}{'failed batches':>16}")
    for each in FUZZERS:
        print(f"{each.name:36}{each.cases:10,}{each.seconds / 60:9.1f}{each.failures:16}")
    minutes, failures = (sum(getattr(x, key) for x in FUZZERS) for key in ("seconds", "failures"))
    print(f"{minutes / 60:.0f} minutes from seed {options.seed}; failed batches: {failures}")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
