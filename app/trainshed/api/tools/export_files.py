"""An export's folders, their cards, and whether their files are the ones that the cards list."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from trainshed import files
from trainshed.errors import TrainshedError
from trainshed.runs.cards import record
from trainshed.runs.cards.record import CARD_FILE, Card

_MAY_BE_LEFT_OUT = ("known.npy", "known_offsets.npy")  # users' history, which is not for sharing
_LOADED_AS_WEIGHTS = (".safetensors", ".safetensors.index.json", ".gguf", ".bin", ".npy", ".pb")


@dataclass(frozen=True)
class Export:
    path: Path
    cards: dict[Path, Card]  # by folder: its own, and those of the formats in it

    @classmethod
    def at(cls, path: Path) -> "Export | None":
        own = record.read(path)
        inside = [] if own and own.format else sorted(path.glob(f"*/{CARD_FILE}"))
        formats = {p.parent: record.read(p.parent) for p in inside if not p.parent.is_symlink()}
        cards = {folder: card for folder, card in formats.items() if card and card.format}
        cards = {path: own, **cards} if own else cards
        return cls(path, cards) if cards else None

    @property
    def card(self) -> Card:
        return next(iter(self.cards.values())).of_the_run()

    def require_sound(self) -> int:
        """Returns how many files it has checked."""
        problems, count = [], 0
        for folder, card in self.cards.items():
            if card.of_the_run() != self.card:
                problems.append(f"{folder} is from another run or step than the rest")
            if not card.files:
                problems.append(f"{folder / CARD_FILE} lists no file")
            for name, sha256 in card.files.items():
                if name in _MAY_BE_LEFT_OUT and not os.path.lexists(folder / name):
                    continue
                problems += _mismatch(folder, name, sha256)
                count += 1
        problems += [
            f"{path} could be loaded as weights, and no card lists it"
            for path in self.unlisted()
            if path.name.lower().endswith(_LOADED_AS_WEIGHTS)
        ]
        if problems:
            raise TrainshedError(f"{self.path} does not match its card: {'; '.join(problems)}.")
        return count

    def unlisted(self) -> list[Path]:
        """Hidden files and signatures are nothing to a loader."""
        listed = {top / n for top, card in self.cards.items() for n in (CARD_FILE, *card.files)}
        found = []
        for parent, children, names in os.walk(self.path):
            children[:] = [name for name in children if not name.startswith(".")]
            links = [name for name in children if Path(parent, name).is_symlink()]
            found += [Path(parent, name) for name in names + links if not name.startswith(".")]
        return sorted(path for path in found if path not in listed and path.suffix != ".sig")


def _mismatch(folder: Path, name: str, sha256: str) -> Iterator[str]:
    path = folder / name
    if not (name.isprintable() and Path(os.path.realpath(path)).is_relative_to(folder.resolve())):
        yield f"{name!r} lies outside {folder}, so copy the files in place of any links"
    elif not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for too long a name
        yield f"{path} is missing"
    elif record.without_paths(folder, {name: files.sha256(path)})[name] != sha256:
        yield f"{path} does not match its checksum"
