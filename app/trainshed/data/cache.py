"""Prepared data on disk. An entry counts only while it matches its checksum."""

from collections.abc import Iterable
from pathlib import Path

from trainshed import files


def is_sound(entry: Path) -> bool:
    seal = _seal(entry)
    return entry.exists() and seal.exists() and seal.read_bytes() == files.sha256(entry).encode()


def write_entry(entry: Path, pieces: Iterable[bytes]) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(entry) as file:
        file.writelines(pieces)
    files.write_text(_seal(entry), files.sha256(entry))


def _seal(entry: Path) -> Path:
    return entry.with_suffix(".sha256")
