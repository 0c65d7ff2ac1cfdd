"""Draws the README's chart: each peer's time on each workload, as a multiple of opsmith's."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

#: Each peer's label, marker and colour.
PEERS = {
    "numpy": ("NumPy", "o", "#8c8c8c"),
    "torch": ("PyTorch", "s", "#e69f00"),
    "inductor": ("torch.compile", "D", "#d55e00"),
    "jax": ("JAX", "^", "#009e73"),
}
OURS = "#0072b2"


def draw(path: Path, seconds: dict[str, dict[str, float]], caption: str) -> None:
    """`seconds` is by engine, and then by workload."""
    ours = seconds["opsmith"]
    ratios = {
        peer: {name: time / ours[name] for name, time in seconds[peer].items() if name in ours}
        for peer in PEERS
        if peer in seconds
    }
    names = sorted(ours, key=lambda name: -min(x.get(name, float("inf")) for x in ratios.values()))
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.axhline(1, color=OURS, linewidth=2, label="opsmith")
    for peer, found in ratios.items():
        label, marker, colour = PEERS[peer]
        places = [names.index(name) for name in found]
        axes.plot(places, list(found.values()), marker, color=colour, markersize=5, label=label)
    ticks = [1, 3, 10, 30, 100]
    axes.set(yscale="log", ylabel="Time, over opsmith's")
    axes.set_yticks(ticks, map(str, ticks))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.set_xticks(range(len(names)), names, rotation=35, ha="right", fontsize=8)
    axes.set_title(caption, loc="left", fontsize=9)
    axes.grid(color="#e8e8e8")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=len(ratios) + 1, frameon=False, fontsize=9)
    # Text stays text, and equal figures give an equal file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "opsmith"}):
        figure.savefig(path, metadata={"Date": None})
