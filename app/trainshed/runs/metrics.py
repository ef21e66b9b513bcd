"""metrics.jsonl: one line for each logged step and kind."""

import math
import time
from collections.abc import Mapping
from pathlib import Path

from trainshed.runs import journal
from trainshed.runs.journal import Entry


def read_metrics(path: Path) -> list[Entry]:
    return journal.read(path, skip_damaged=True)


class MetricsLog:
    def __init__(self, path: Path, from_step: int):
        """Drops what was logged past `from_step`, since those steps are about to be run again."""
        self.path = path
        self.kept = [entry for entry in read_metrics(path) if entry["step"] <= from_step]
        journal.rewrite(path, self.kept)
        self._last_step = {entry.get("kind"): entry["step"] for entry in self.kept}

    def has(self, step: int, kind: str) -> bool:
        return self._last_step.get(kind) == step

    def add(self, step: int, kind: str, values: Mapping[str, float]) -> Entry:
        self._last_step[kind] = step
        finite = {name: value for name, value in values.items() if math.isfinite(value)}
        entry = {"step": step, "kind": kind, "time": round(time.time(), 3), **finite}
        journal.append(self.path, entry)
        return entry
