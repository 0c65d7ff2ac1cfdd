"""Times opsmith beside NumPy, PyTorch, torch.compile and JAX, and against the machine's limit.

Each engine runs in a process of its own, so that thread pools do not disturb each other, starts
from an empty compile cache and returns new arrays. opsmith's results are checked against NumPy's.
A figure is the lowest of the rounds' medians.
"""

import argparse
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import engines, limits, timing, workloads
from .processes import empty_caches, in_new_process
from .workloads import WORKLOADS, Workload


@dataclass
class Times:
    run: float
    #: What the first call took beyond a later one.
    compile: float


#: By engine, then by workload. A workload that failed is left out.
Figures = dict[str, dict[str, Times]]


def measure(engine: str, names: list[str]) -> dict[str, Times]:
    figures, kernels = {}, {}

    @contextmanager
    def left_out_on_failure(name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            figures.pop(name, None)
            print(f"{engine} fails on {name}: {error!r:.500}", file=sys.stderr)

    for name in names:
        with left_out_on_failure(name):
            call = engines.prepare(engine, WORKLOADS[name])
            first = timing.once(call)
            run = timing.median(call, WORKLOADS[name].seconds)
            figures[name] = Times(run, max(first - run, 0))
            if engine == "opsmith":
                kernels[name] = call.func
    # Checks come last, as the threads of NumPy's BLAS spin for a while after each product.
    for name, kernel in kernels.items():
        with left_out_on_failure(name):
            WORKLOADS[name].check(kernel)
    return figures


def measure_limits(names: list[str]) -> tuple[float, dict[str, limits.Limit]]:
    from opsmith._testing import thread_count

    machine = limits.Machine(thread_count())
    demands = {name: limits.demand(WORKLOADS[name]) for name in names}  # These use BLAS too.
    return machine.peak, {name: machine.limit(needs) for name, needs in demands.items()}


def collect(chosen: list[Workload], names_of_engines: list[str], rounds: int) -> Figures:
    best: Figures = {engine: {} for engine in names_of_engines}
    for number in range(1, rounds + 1):
        for engine in names_of_engines:
            names = [work.name for work in chosen if engines.can_run(engine, work)]
            if not names:
                continue
            print(f"round {number} of {rounds}: {engine}", file=sys.stderr)
            for name, times in in_new_process(measure, engine, names).items():
                kept = best[engine].setdefault(name, times)  # Only the first round compiles cold.
                kept.run = min(kept.run, times.run)
    return best


def report(
    group: str, members: list[Workload], best: Figures, floors: dict[str, limits.Limit]
) -> None:
    shown = [engine for engine in best if any(engines.can_run(engine, work) for work in members)]

    def row(label: str, cells: list[str], tail: str = "") -> None:
        print(f"{label:28}{''.join(f'{cell:>10}' for cell in cells)}{tail}")

    print()
    row(f"{group}, ms", shown, "  vs best peer  share of limit  of FMA peak  compile, ms")
    ratios = []
    for work in members:
        runs = {
            engine: best[engine][work.name].run for engine in shown if work.name in best[engine]
        }
        cells = [f"{runs[engine] * 1e3:.3f}" if engine in runs else "-" for engine in shown]
        tail = ""
        if (ours := runs.pop("opsmith", None)) is not None:
            if runs:
                ratios.append(min(runs.values()) / ours)
            ratio = f"{ratios[-1]:.2f}x" if runs else "-"
            limit = floors[work.name]
            cause = "memory" if limit.memory > limit.arithmetic else "FMA"
            shares = f"{max(limit) / ours:9.0%} {cause:6}{limit.arithmetic / ours:13.0%}"
            compiling = best["opsmith"][work.name].compile
            tail = f"{ratio:>14}{shares}{compiling * 1e3:13.1f}"
        row(work.name, cells, tail)
    compiles = [
        [best[engine][work.name].compile for work in members if work.name in best[engine]]
        for engine in shown
    ]
    row("median compile", [f"{statistics.median(c) * 1e3:.1f}" if c else "-" for c in compiles])
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"opsmith over the best peer: geometric mean {mean:.2f}x, worst {min(ratios):.2f}x")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    workloads.add_option(parser)
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=[engine for engine in engines.PACKAGES if engine != "opsmith"],
        default=[engine for engine in engines.installed() if engine != "opsmith"],
        help="by default all that are installed",
    )
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument(
        "--chart", nargs=2, metavar=("FILE", "CAPTION"), help="also draws the times"
    )
    args = parser.parse_args()

    groups = workloads.select(args.only)
    chosen = [work for members in groups.values() for work in members]
    with empty_caches():
        best = collect(chosen, [*args.peers, "opsmith"], args.rounds)
    # A neighbour on the machine may slow any one attempt, which would flatter every share.
    attempts = [in_new_process(measure_limits, list(best["opsmith"])) for _ in range(args.rounds)]
    peak = max(each for each, _ in attempts)
    floors = {
        name: limits.Limit(*map(min, zip(*(found[name] for _, found in attempts), strict=True)))
        for name in best["opsmith"]
    }
    print(f"FMA peak: {peak / 1e9:.0f} GFLOP/s in float32")
    for group, members in groups.items():
        report(group, members, best, floors)
    if args.chart:
        from . import chart  # Only this needs Matplotlib.

        seconds = {engine: {name: x.run for name, x in best[engine].items()} for engine in best}
        chart.draw(Path(args.chart[0]), seconds, args.chart[1])
    return int(len(best["opsmith"]) < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
