"""The order in which to multiply several labelled factors, two at a time."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import combinations, product
from typing import NamedTuple, TypeAlias

#: The position of a factor, or two products to multiply.
Tree: TypeAlias = "int | tuple[Tree, Tree]"

#: The full search gives up after this many pairs, which is enough for a chain of 20 matrices.
_MAX_PAIRS = 20_000


class _Partial(NamedTuple):
    """A product of some of the factors. Sets of factors are bit masks."""

    tree: Tree
    members: int
    labels: frozenset[Hashable]
    #: The other factors that share a label with it.
    neighbours: int
    multiplications: int


class _Network:
    def __init__(
        self,
        factors: Sequence[Iterable[Hashable]],
        output: Iterable[Hashable],
        extents: Mapping[Hashable, int],
    ) -> None:
        self.extents, self.output = extents, set(output)
        self.holders = dict.fromkeys(extents, 0)
        for position, labels in enumerate(factors):
            for label in labels:
                self.holders[label] |= 1 << position
        self.leaves = [self._partial(k, 1 << k, labels, 0) for k, labels in enumerate(factors)]

    def _partial(self, tree: Tree, members: int, labels: Iterable[Hashable], work: int) -> _Partial:
        kept, neighbours = [], 0
        for label in labels:
            others = self.holders[label] & ~members
            neighbours |= others
            if others or label in self.output:
                kept.append(label)
        return _Partial(tree, members, frozenset(kept), neighbours, work)

    def size(self, labels: Iterable[Hashable]) -> int:
        return math.prod(self.extents[label] for label in labels)

    def multiply(self, a: _Partial, b: _Partial) -> _Partial:
        labels = a.labels | b.labels
        work = a.multiplications + b.multiplications + self.size(labels)
        return self._partial((a.tree, b.tree), a.members | b.members, labels, work)


def cheapest_order(
    factors: Sequence[Iterable[Hashable]],
    output: Iterable[Hashable],
    extents: Mapping[Hashable, int],
) -> Tree:
    """Minimises multiplications, given the labels of each factor and of the result."""
    network = _Network(factors, output, extents)
    best = _search(network)
    if best is None:
        tries = [_greedy(network, by_growth) for by_growth in (False, True)]
        best = min(tries, key=lambda each: each.multiplications)
    return best.tree


def _may_meet(a: _Partial, b: _Partial) -> bool:
    """An outer product seldom helps, unless one side shares no label with anything else."""
    return bool(a.neighbours & b.members) or not a.neighbours or not b.neighbours


def _search(network: _Network) -> _Partial | None:
    """Finds the best product of each set of factors from those of smaller sets."""
    by_count, pairs = {1: network.leaves}, 0
    for count in range(2, len(network.leaves) + 1):
        best: dict[int, _Partial] = {}
        for few in range(1, count // 2 + 1):
            pairs += len(by_count[few]) * len(by_count[count - few])
            if pairs > _MAX_PAIRS:
                return None
            for a, b in product(by_count[few], by_count[count - few]):
                if not a.members & b.members and _may_meet(a, b):
                    new = network.multiply(a, b)
                    if new.multiplications < best.setdefault(new.members, new).multiplications:
                        best[new.members] = new
        by_count[count] = list(best.values())
    return by_count[len(network.leaves)][0]


def _greedy(network: _Network, by_growth: bool) -> _Partial:
    """Always takes the pair that needs least work, or that adds least to what is held."""

    def cost(pair: tuple[_Partial, _Partial]) -> int:
        a, b = pair
        if not by_growth:
            return network.size(a.labels | b.labels)
        result = network.multiply(a, b)
        return network.size(result.labels) - network.size(a.labels) - network.size(b.labels)

    remaining = network.leaves
    while len(remaining) > 1:
        a, b = min((pair for pair in combinations(remaining, 2) if _may_meet(*pair)), key=cost)
        others = [each for each in remaining if each is not a and each is not b]
        remaining = [*others, network.multiply(a, b)]
    return remaining[0]
