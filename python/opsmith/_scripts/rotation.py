"""Loops that pass arrays round among names, as `now, later = later, now` does.

After a few trips each name has its own array again. With that many trips written out as one, every
name stands for one array at each place in the loop, and nothing has to be copied.
"""

from __future__ import annotations

import ast
from typing import NamedTuple

from .source import Source, assigned_names

LONGEST_PERIOD = 4


class Rotation(NamedTuple):
    #: All that are passed round, and those of them that have a value when a trip starts.
    names: frozenset[str]
    carried: frozenset[str]
    period: int


def _moves(node: ast.stmt) -> dict[str, str]:
    """From each name that a statement assigns to the one that it reads, if it does no more."""
    if not isinstance(node, ast.Assign) or len(node.targets) != 1:
        return {}
    sides = [getattr(side, "elts", [side]) for side in (node.targets[0], node.value)]
    if len(sides[0]) != len(sides[1]):
        return {}
    pairs = list(zip(*sides, strict=True))
    is_plain = all(isinstance(each, ast.Name) for pair in pairs for each in pair)
    return {target.id: origin.id for target, origin in pairs} if is_plain else {}


def rotation_of(source: Source, loop: ast.For, arrays: set[str]) -> Rotation | None:
    """`arrays` are the names that hold an array as the loop starts."""
    holders, renamings = set(arrays), {}
    for node in loop.body:
        if (moves := _moves(node)) and holders.issuperset(moves.values()):
            renamings[node] = moves
            holders.update(moves)
    names = assigned_names(renamings)
    carried = names & (source.live_at_head[loop] | source.live_after[loop])
    others = [loop.target, *(node for node in loop.body if node not in renamings)]
    if not carried or not carried <= arrays or names & assigned_names(others):
        return None
    jumps = ast.Break | ast.Continue | ast.Return
    if any(isinstance(node, jumps) for node in ast.walk(loop)):
        return None
    holds = {name: name for name in holders}
    for period in range(1, LONGEST_PERIOD + 1):
        for moves in renamings.values():
            holds |= {target: holds[origin] for target, origin in moves.items()}
        if all(holds[name] == name for name in carried):
            return Rotation(names, carried, period)
    return None
