"""Append-only JSON Lines files, whose last line a kill may have torn."""

import json
from pathlib import Path
from typing import Any

from trainshed import files
from trainshed.errors import TrainshedError

Entry = dict[str, Any]


def read(path: Path, *, skip_damaged: bool = False) -> list[Entry]:
    whole_lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    entries = []
    for number, line in enumerate(whole_lines, 1):
        try:
            entry = json.loads(line)
            entries.append({**entry, "step": int(entry["step"])})
        except (ValueError, KeyError, TypeError):
            if line.strip() and not skip_damaged:
                raise TrainshedError(
                    f"{path}, line {number}: damaged. Restore the file from a copy of the run."
                ) from None
    return entries


def rewrite(path: Path, entries: list[Entry]) -> None:
    files.write_text(path, "".join(json.dumps(entry) + "\n" for entry in entries))


def append(path: Path, entry: Entry) -> None:
    """Adds a line, which is safe from a kill at once and from a power cut after `files.sync`."""
    with path.open("a") as file:
        file.write(json.dumps(entry) + "\n")
