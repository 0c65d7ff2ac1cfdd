"""Walks tuples, lists, dicts and named tuples in the order in which the call path flattens them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from .. import _core
from .._tracing import error


def children(branch: Any, name: str) -> list[tuple[Any, str]]:
    """Each item, and what the user would call it."""
    if isinstance(branch, dict):
        return [(item, f"{name}[{key!r}]") for key, item in branch.items()]
    if hasattr(branch, "_fields"):
        return [(x, f"{name}.{field}") for x, field in zip(branch, branch._fields, strict=True)]
    return [(item, f"{name}[{position}]") for position, item in enumerate(branch)]


def keys(branch: Any) -> list[Any]:
    return list(branch if isinstance(branch, dict) else range(len(branch)))


def has_keys_of(value: Any, branch: Any) -> bool:
    return _core.is_branch(value) and set(keys(value)) == set(keys(branch))


def rebuild(branch: Any, items: Iterable[Any]) -> Any:
    """A branch like this one, with other items."""
    if isinstance(branch, dict):
        return dict(zip(branch, items, strict=True))
    return list(items) if isinstance(branch, list) else tuple.__new__(type(branch), items)


def map_tree(
    replace: Callable[[Any, str], Any],
    tree: Any,
    name: str,
    build: Callable[[Any, list[Any], str], Any] = lambda branch, items, _: rebuild(branch, items),
    depth: int = 0,
) -> Any:
    """A copy of `tree` with `replace(leaf, its name)` for each leaf."""
    if not _core.is_branch(tree):
        return replace(tree, name)
    if depth > _core.MAX_NESTING:
        raise error(
            ValueError,
            f"'{name.partition('[')[0]}' is nested more than {_core.MAX_NESTING} deep",
            "flatten it, and check that it does not contain itself",
        )
    items = [map_tree(replace, *child, build, depth + 1) for child in children(tree, name)]
    return build(tree, items, name)


def named_leaves(tree: Any, name: str) -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    map_tree(lambda leaf, path: leaves.setdefault(path, leaf), tree, name)
    return leaves


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_tree(lambda leaf, _: found.append(leaf), tree, "value")
    return found


def with_leaves(tree: Any, replacements: Iterable[Any]) -> Any:
    remaining = iter(replacements)
    return map_tree(lambda *_: next(remaining), tree, "value")
