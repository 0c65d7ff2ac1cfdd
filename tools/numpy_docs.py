"""Rewrites the lists at the end of docs/numpy.md from what the tracer implements."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from opsmith._tracing import Array, dispatch, methods, selection, twins

PAGE = Path(__file__).parents[1] / "docs" / "numpy.md"
MARKER = "<!-- tools/numpy_docs.py writes everything below this line. -->\n"

TITLES = {
    "creation": "Making and converting arrays",
    "ranges": "Making and converting arrays",
    "shapes": "Views",
    "joining": "Joining, splitting, repeating and padding",
    "padding": "Joining, splitting, repeating and padding",
    "matrices": "Diagonals and triangles",
    "reductions": "Reductions and running totals",
    "statistics": "Reductions and running totals",
    "norms": "Reductions and running totals",
    "contractions": "Products",
    "einsum": "Products",
    "lookups": "Lookups",
    "mapping": "Other formulas",
    "numerics": "Other formulas",
    "differences": "Other formulas",
}


def public_names() -> dict[object, list[str]]:
    """The names that NumPy has for each of its functions."""
    names: dict[object, list[str]] = defaultdict(list)
    modules = {"": np, "linalg.": np.linalg, "lib.stride_tricks.": np.lib.stride_tricks}
    for prefix, module in modules.items():
        for name, value in vars(module).items():
            if callable(value) and not name.startswith("_"):
                names[value].append(prefix + name)
    for name in ("mgrid", "ogrid", "r_", "c_"):
        names[type(getattr(np, name)).__getitem__].append(name)
    return names


def named_in(prefix: str) -> set[str]:
    names = dispatch.NAMED_FUNCTIONS
    return {name.removeprefix(prefix) for name in names if name.startswith(prefix)}


def section(title: str, names: Iterable[str]) -> str:
    listed = " ".join(f"`{name}`" for name in sorted(set(names)))
    return f"### {title}\n\n{textwrap.fill(listed, 100)}\n"


def lists() -> str:
    names = public_names()
    groups: dict[str, list[str]] = {title: [] for title in TITLES.values()}
    for function, implementation in dispatch.IMPLEMENTATIONS.items():
        groups[TITLES[implementation.__module__.rpartition(".")[2]]] += names[function]
    ufuncs = {name for name in dispatch.UFUNC_NAMES if hasattr(np, name)}
    of_selections = [name for function in selection.FUNCTIONS for name in names[function]]
    members = {name for name in dir(Array) if name in dir(np.ndarray) and name[0] != "_"}
    return "\n".join(
        [
            section("Ufuncs", (alias for name in ufuncs for alias in names[getattr(np, name)])),
            *(section(title, group) for title, group in groups.items()),
            section("Methods and attributes", members - set(methods.REFUSED)),
            section("numpy.fft", named_in("numpy.fft.")),
            section("numpy.polynomial", named_in("numpy.polynomial.")),
            section("scipy.special", dispatch.UFUNC_NAMES - ufuncs | named_in("scipy.special.")),
            section("scipy.stats", named_in("scipy.stats.")),
            section("Functions of `x[mask]`, besides ufuncs", of_selections),
            section("math", twins.MATH_FORMULAS),
            section("Refused because they sort", dispatch.SORTING),
            section("Refused because the shape depends on the data", dispatch.DATA_DEPENDENT),
        ]
    )


def current_page() -> str:
    return f"{PAGE.read_text().partition(MARKER)[0]}{MARKER}\n{lists()}"


if __name__ == "__main__":
    PAGE.write_text(current_page())
