"""Walks over graphs that share nodes and may be deeper than Python's stack."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from .expr import Expr

Node = TypeVar("Node")


def post_order(roots: Iterable[Node], children: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
    """Each node once, after its children, from left to right."""
    seen: set[int] = set()
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        parent, remaining = stack[-1]
        node = next((each for each in remaining if id(each) not in seen), None)
        if node is not None:
            seen.add(id(node))
            stack.append((node, iter(children(node))))
            continue
        stack.pop()
        if parent is not None:
            yield parent


def subexpressions(*roots: Expr) -> Iterator[Expr]:
    return post_order(roots, lambda node: node.operands)
