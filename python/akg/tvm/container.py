"""The sequence that shapes come in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any


class Array(Sequence[Any]):
    """An immutable sequence whose slices are lists."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._items = list(items)

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)
