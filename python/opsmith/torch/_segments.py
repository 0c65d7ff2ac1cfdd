"""Cuts a run of nodes into segments, each of which becomes a kernel.

A segment is a product with the light operators that follow it. The cuts depend only on what is
near, so the layers of a network fall into equal segments, which are traced and compiled once.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch.fx.node import map_aggregate

from ._aten import Kind, arguments_of
from ._metadata import Node, Symbol, formula, is_tensor, symbols_in, type_of, value_of
from ._support import kind_of, producer, results_of

#: The planner's time grows faster than the size of a kernel.
_MOST_NODES = 96
#: So many operands of a join count as one more node, as each brings its views along.
_OPERANDS_PER_NODE = 16


def operands_of(node: Node) -> list[Node]:
    """Without the sizes, which are formulas in the graph's symbols."""
    return [each for each in node.all_input_nodes if not isinstance(value_of(each), torch.SymInt)]


def location_of(node: Node) -> tuple[str, int]:
    """The innermost line of the model that is not PyTorch's own."""
    for line in reversed((node.meta.get("stack_trace") or "").splitlines()):
        prefix, *parts = line.split('"')
        if prefix.strip() == "File" and not parts[0].startswith(torch.__path__[0]):
            return parts[0], int(parts[-1].split(",")[1].split()[1])
    return "<torch.compile>", 0


class Segment:
    def __init__(self, members: Sequence[Node], views: Collection[Node]) -> None:
        self.members = members
        self.inputs: list[Node] = []
        #: The members and the views that they read, each after its operands.
        self.nodes: list[Node] = []
        self.outputs: list[Node] = []
        self._numbers: dict[Node, int] = {}
        for member in members:
            self._add(member, views)

    def _add(self, node: Node, views: Collection[Node]) -> None:
        for operand in operands_of(node):
            if operand in self._numbers:
                continue
            if operand in views:
                self._add(operand, views)
            else:
                self._numbers[operand] = len(self._numbers)
                self.inputs.append(operand)
        self._numbers[node] = len(self._numbers)
        self.nodes.append(node)

    def symbols(self) -> list[Symbol]:
        values = [value_of(each) for node in self.nodes for each in (node, *node.all_input_nodes)]
        sizes = [value for value in values if isinstance(value, torch.SymInt)]
        for value in values:
            sizes += [*value.shape, *value.stride()] if isinstance(value, torch.Tensor) else []
        return sorted({each for size in sizes for each in symbols_in(formula(size))}, key=str)

    def structure(self) -> Hashable:
        """Equal for segments that compute the same from their inputs."""
        inputs = [(self._numbers[node], type_of(value_of(node))) for node in self.inputs]
        outputs = [self._numbers[node] for node in self.outputs]
        return tuple(inputs), tuple(map(self._describe, self.nodes)), tuple(outputs)

    def _describe(self, node: Node) -> Hashable:
        def describe(value: Any) -> Any:
            if not isinstance(value, torch.fx.Node):
                return value
            return ("node", self._numbers[value]) if value in self._numbers else value_of(value)

        is_item = node.target is operator.getitem
        arguments = map_aggregate(node.args if is_item else arguments_of(node), describe)
        # An operator on integers may fail, and its error should name its own line.
        may_fail = any(
            is_tensor(each) and value_of(each).dtype in (torch.int32, torch.int64)
            for each in operands_of(node)
        )
        types = tuple((type_of(each), each.device) for each in results_of(node))
        return node.target, repr(arguments), types, may_fail and location_of(node)


class _Cutter:
    def __init__(self, nodes: Sequence[Node], views: Collection[Node]) -> None:
        self._views = views
        self._home: dict[Node, int] = {}
        self._sizes: list[int] = []
        self._users: dict[Node, list[Node]] = {node: [] for node in nodes}
        self._sources = {node: list(self._sources_of(node)) for node in nodes}
        for node in nodes:
            for source in self._sources[node]:
                self._users[source].append(node)
        self._follow_products(nodes)
        self._precede_readers([node for node in nodes if node not in self._home])
        self._gather([node for node in nodes if node not in self._home])

    def _sources_of(self, node: Node) -> Iterator[Node]:
        for operand in operands_of(node):
            if operand in self._views:
                yield from self._sources_of(operand)
            elif operand in self._users:
                yield operand

    def _place(self, node: Node, home: int | None) -> int:
        """With its results, in a new segment if that one is None or full."""
        if home is None or self._sizes[home] >= _MOST_NODES:
            home = len(self._sizes)
            self._sizes.append(0)
        for each in (node, *(user for user in node.users if producer(user) is node)):
            self._home[each] = home
        self._sizes[home] += 1 + len(operands_of(node)) // _OPERANDS_PER_NODE
        return home

    def _follow_products(self, nodes: Sequence[Node]) -> None:
        """A light node goes with the last of its operands to be computed."""
        batched = set()
        for node in nodes:
            if node in self._home:
                continue
            homes = [self._home[each] for each in self._sources[node] if each in self._home]
            latest = max(homes, default=None)
            if node.target is torch.ops.aten.bmm.default:
                # Attention that is written out keeps its scores in cache this way.
                batched.add(self._place(node, latest if latest in batched else None))
            elif kind_of(node) is Kind.PRODUCT:
                self._place(node, None)
            elif latest is not None:
                self._place(node, latest)

    def _precede_readers(self, nodes: Sequence[Node]) -> None:
        """What leads up to a product goes with its readers, or alone if those are apart."""
        for node in reversed(nodes):
            if node.target is operator.getitem:
                continue
            results = [user for user in self._users[node] if producer(user) is node] or [node]
            homes = {self._home.get(user) for each in results for user in self._users[each]}
            if homes - {None}:
                self._place(node, homes.pop() if len(homes) == 1 else None)

    def _gather(self, nodes: Sequence[Node]) -> None:
        """The rest touch no product. Those that are connected share a segment."""
        family = {node: [node] for node in nodes}
        for node in nodes:
            for source in self._sources[node]:
                if source in family and family[source] is not family[node]:
                    small, large = sorted((family[source], family[node]), key=len)
                    large += small
                    family.update(dict.fromkeys(small, large))
        homes: dict[Node, int] = {}
        for node in nodes:
            if node not in self._home:
                homes[family[node][0]] = self._place(node, homes.get(family[node][0]))

    def in_running_order(self) -> Iterator[list[Node]]:
        members: list[list[Node]] = [[] for _ in self._sizes]
        for node in self._users:
            members[self._home[node]].append(node)
        done: set[int] = set()
        pending = list(reversed(range(len(members))))
        while pending:
            home = pending[-1]
            needed = {self._home[each] for node in members[home] for each in self._sources[node]}
            if waiting := needed - done - {home}:
                pending += sorted(waiting, reverse=True)
                continue
            pending.pop()
            if home not in done:
                done.add(home)
                yield members[home]


def cut(nodes: Sequence[Node], views: Collection[Node], results: Collection[Node]) -> list[Segment]:
    segments = [Segment(members, views) for members in _Cutter(nodes, views).in_running_order()]
    needed = {*results, *(node for segment in segments for node in segment.inputs)}
    for segment in segments:
        segment.outputs = [node for node in segment.members if node in needed]
    return segments
