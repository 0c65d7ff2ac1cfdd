"""Writes tuning records. docs/formats.md describes them."""

from __future__ import annotations

import json
import os
import warnings
from pathlib import Path

from .. import _core
from .._shipping.files import replacing
from .bench import Duel, Machine

VERSION = 1


class Records:
    """Those of one graph. A folder that cannot be written costs a warning."""

    def __init__(self, name: str, graph: str) -> None:
        self._name, self._graph = name, graph
        self._folder = _core.records_folder()
        self._has_warned = False

    def schedule(self, machine: Machine) -> str | None:
        return _core.recorded_schedule(self._graph, *machine)

    def keep(self, machine: Machine, schedule: str, duel: Duel) -> Path | None:
        record = {
            "version": VERSION,
            "kernel": self._name,
            **machine._asdict(),
            "default_seconds": duel.rival_seconds,
            "tuned_seconds": duel.seconds,
            "schedule": json.loads(schedule),
        }
        return self._replace(machine, json.dumps(record) + "\n")

    def drop(self, machine: Machine) -> None:
        self._replace(machine, "")

    def _replace(self, machine: Machine, line: str) -> Path | None:
        path = Path(self._folder, _core.record_file_name(self._graph, machine.processor))
        try:
            if text := _core.other_records(self._graph, *machine) + line:
                os.makedirs(self._folder, 0o700, exist_ok=True)
                with replacing(path) as draft:
                    draft.write_text(text, encoding="utf-8")
            else:
                path.unlink(missing_ok=True)
        except OSError as fault:
            self._warn(fault)
            return None
        return path

    def _warn(self, fault: OSError) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"the tuning of '{self._name}' cannot be recorded, and will end with this "
                f"process: {fault}\n  hint: set OPSMITH_TUNING_DIR to a folder that you can write",
                RuntimeWarning,
                stacklevel=2,
            )
