"""What the calls that compiled a kernel had in common, which says what to leave to run time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

#: Enough for the sizes and strides of thousands of arrays.
MAX_ENTRIES = 100_000
#: A value that causes this many compiles is reported.
RECOMPILE_LIMIT = 8


class Key(NamedTuple):
    """Identifies a number, or a constant, from one call to the next."""

    name: str
    role: Literal["size", "stride", "number", "constant"]
    detail: object = None


class Track(NamedTuple):
    """The values that one number has had."""

    value: int
    changes: int
    #: A hash of them all: equal for numbers that have always been equal.
    trail: int


class History:
    def __init__(self) -> None:
        self._tracks: dict[Key, Track] = {}
        self._blame: Counter[str] = Counter()

    def extended(self, key: Key, value: int) -> Track:
        """The track of `key` as it would be after `value`."""
        track = self._tracks.get(key)
        if track is None:
            return Track(value, 0, hash((0, value)))
        return Track(value, track.changes + (value != track.value), hash((track.trail, value)))

    def has_changed(self, key: Key, value: int) -> bool:
        return key in self._tracks and self._tracks[key].value != value

    def record(self, tracks: dict[Key, Track], causes: Iterable[str]) -> list[str]:
        """Notes a compile and the names that caused it. Returns those that do so too often."""
        if len(self._tracks) > MAX_ENTRIES:
            self._tracks.clear()
            self._blame.clear()
        self._tracks.update(tracks)
        names = list(dict.fromkeys(causes))
        self._blame.update(names)
        return [name for name in names if self._blame[name] >= RECOMPILE_LIMIT]
