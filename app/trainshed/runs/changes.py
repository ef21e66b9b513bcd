"""changes.jsonl: the live changes that are part of a run's identity."""

import math
from pathlib import Path
from typing import Any

from trainshed.contract import Options, Role
from trainshed.runs import journal


class Changes:
    """The options at any step are a function of this journal, so a resume applies it again.

    Of the changes made at or before a step, the one made last wins.
    """

    def __init__(self, path: Path, initial: Options):
        self._path, self._initial = path, initial
        self.entries = journal.read(path)
        self._options: dict[tuple[int, ...], Options] = {}

    def options_at(self, step: float = math.inf) -> Options:
        applied = tuple(n for n, entry in enumerate(self.entries) if entry["step"] <= step)
        if applied not in self._options:
            options = self._initial
            for number in applied:
                options = options.replace(**self.entries[number]["values"])
            self._options[applied] = options
        return self._options[applied]

    def latest(self) -> dict[str, Any]:
        return self.options_at().values(Role.LIVE)

    def rate_set_at(self, step: int) -> int:
        """When the rate in force at `step` was set. Staircase decay counts from there."""
        steps = [e["step"] for e in self.entries if e["step"] <= step and "lr" in e["values"]]
        return int(steps[-1]) if steps else 0

    def next_after(self, step: int) -> int | None:
        return min((e["step"] for e in self.entries if e["step"] > step), default=None)

    def record(self, step: int, values: dict[str, Any]) -> None:
        """On disk before it applies."""
        entries = [*self.entries, {"step": step, "values": values}]
        journal.rewrite(self._path, entries)
        self.entries = entries
