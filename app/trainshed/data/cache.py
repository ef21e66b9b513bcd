"""Prepared data on disk. An entry counts only while it matches its checksum."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from trainshed import files


def is_sound(entry: Path) -> bool:
    """Asking counts as a use, which keeps the entry from being trimmed."""
    with suppress(OSError):
        os.utime(checksum := _checksum_file(entry))
        return checksum.read_bytes() == files.sha256(entry).encode()
    return False


@contextmanager
def writing(*entries: Path) -> Iterator[list[BinaryIO]]:
    with ExitStack() as stack:
        for entry in entries:
            entry.parent.mkdir(parents=True, exist_ok=True)
        yield [stack.enter_context(files.replacing(entry)) for entry in entries]
    for entry in entries:
        files.write_text(_checksum_file(entry), files.sha256(entry))


def _checksum_file(entry: Path) -> Path:
    return entry.with_suffix(".sha256")
