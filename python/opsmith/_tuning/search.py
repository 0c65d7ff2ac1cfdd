"""A hill climb from the cost model's schedule, which learns which kinds of move pay."""

from __future__ import annotations

import copy
import hashlib
import math
import random
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from .bench import FASTER, Duel, Setup
from .sandbox import Sandbox

#: Rounds for a first look at a candidate, and for each duel that it must then win.
_GLANCE_ROUNDS = 3
_CONFIRMING_ROUNDS = 10
#: Candidates that are nearly as good as the best are parents too, so the search can cross flats.
_PARENTS = 6
#: After this many proposals in a row that have all been tried, nothing is left.
_MOST_REPEATS = 300


class Trial(NamedTuple):
    schedule: str
    moves: list[str]
    #: Its time as a share of the default's, and of its parent's. Infinite if it failed.
    score: float = math.inf
    step: float = math.inf
    #: Against the default, if it beat that and the best so far when it was measured again.
    win: Duel | None = None
    #: Why it failed, if it did.
    fault: str = ""


def _fingerprint(schedule: str) -> bytes:
    return hashlib.blake2b(schedule.encode(), digest_size=8).digest()


class Search:
    """The trials so far on one kind of machine."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.best = Trial(setup.default, [], 1.0)
        self.tried = self.failed = 0
        #: For each cause of failure, the first schedule that met it.
        self.faults: dict[str, str] = {}
        self.is_exhausted = False
        self._parents = [self.best]
        self._seen = {_fingerprint(setup.default)}
        self._tries: Counter[str] = Counter()
        self._gains: Counter[str] = Counter()

    def add(self, trial: Trial) -> bool:
        """Returns whether it is the new best."""
        self._seen.add(_fingerprint(trial.schedule))
        self.tried += 1
        if trial.fault:
            self.failed += 1
            self.faults.setdefault(trial.fault, trial.schedule)
        self._tries.update(trial.moves)
        self._gains.update(trial.moves if trial.step <= FASTER else [])
        self._parents = sorted([*self._parents, trial], key=lambda each: each.score)[:_PARENTS]
        if trial.win is None or trial.score >= self.best.score:
            return False
        self.best = trial
        return True

    def explore(
        self, sandbox: Sandbox, deadline: float, known: str | None = None
    ) -> Iterator[Trial]:
        """Tries the `known` schedule and then new ones, until a time of the monotonic clock.

        The caller adds each trial.
        """
        if known is not None and _fingerprint(known) not in self._seen:
            yield self._trial(sandbox, known, [], self.best)
        dice, repeats = random.Random(), 0
        while time.monotonic() < deadline and not self.is_exhausted:
            rivals = [each for each in self._parents if each.score <= 1.1 * self.best.score]
            parent = self.best if dice.random() < 0.5 else dice.choice([self.best, *rivals])
            weights = [(1 + 4 * self._gains[m]) / (8 + self._tries[m]) for m in self.setup.moves]
            moves = dice.choices(self.setup.moves, weights, k=dice.choice((1, 1, 1, 2, 2, 3)))
            try:
                schedule = sandbox.propose(parent.schedule, moves, dice.getrandbits(62))
            except Exception:
                schedule = None
            if schedule is None or _fingerprint(schedule) in self._seen:
                repeats += 1
                self.is_exhausted = repeats >= _MOST_REPEATS
                continue
            repeats = 0
            yield self._trial(sandbox, schedule, moves, parent)

    def _trial(self, sandbox: Sandbox, schedule: str, moves: list[str], parent: Trial) -> Trial:
        best, win = self.best, None
        try:
            duel = sandbox.duel(schedule, best.schedule, _GLANCE_ROUNDS)
            if duel.ratio <= FASTER:
                duel = sandbox.duel(schedule, best.schedule, _CONFIRMING_ROUNDS)
                win = duel if duel.is_faster else None
            if win is not None and best.win is not None:
                win = sandbox.duel(schedule, self.setup.default, _CONFIRMING_ROUNDS)
        except Exception as fault:  # Whatever went wrong, it went wrong in the sandbox.
            cause = str(fault).partition("\n")[0] or type(fault).__name__
            return Trial(schedule, moves, fault=cause)
        score = duel.ratio * best.score
        return Trial(
            schedule, moves, score, score / parent.score, win if win and win.is_faster else None
        )

    def copy(self) -> Search:
        return copy.deepcopy(self)
