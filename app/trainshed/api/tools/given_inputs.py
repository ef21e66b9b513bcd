"""Matches the files that a user gives to the inputs that a card lists, by their hashes."""

from collections.abc import Sequence
from typing import NamedTuple

from trainshed import files
from trainshed.contract.options import flag
from trainshed.data.readers.text_files import expand, first_bytes, split_tag
from trainshed.errors import InputError, UsageError
from trainshed.runs.cards.record import Input
from trainshed.storage.transfers import Access


class _Given(NamedTuple):
    """A file, or all that a folder or a glob names."""

    tag: str
    path: str
    hashes: list[str]

    def begins(self, recorded: Sequence[Input]) -> bool:
        return [file.sha256 for file in recorded] == self.hashes and all(
            file.tag == (self.tag or recorded[0].tag) for file in recorded
        )


def matched(
    name: str, values: Sequence[str], recorded: Sequence[Input], access: Access
) -> list[str]:
    """The values in the card's order, and with its tags. A folder stays whole if it can."""
    wholes, singles = [], []
    for tag, pattern in map(split_tag, values):
        paths = expand(pattern := access.local(pattern))
        for path in paths:
            first_bytes(path)  # explains an unreadable file
        own = [_Given(tag, str(path), [files.input_sha256(path)]) for path in paths]
        wholes.append(_Given(tag, pattern, [file.hashes[0] for file in own]))
        singles += own
    _require_recorded(name, singles, recorded)

    by_first: dict[str, list[_Given]] = {}
    for given in (*wholes, *singles):
        by_first.setdefault(given.hashes[0], []).append(given)
    found, done = [], 0
    while done < len(recorded):
        wanted = recorded[done]
        candidates = by_first.get(wanted.sha256, [])
        fit = next((c for c in candidates if c.begins(recorded[done : done + len(c.hashes)])), None)
        if not fit:
            raise UsageError(
                f"{flag(name)} lacks file {done + 1} of {len(recorded)}, {described(wanted)}. "
                "Give that too."
            )
        found.append(_tagged(wanted.tag, fit.path))
        done += len(fit.hashes)
    return found


def described(file: Input) -> str:
    size = "" if file.size is None else f"{file.size:,} bytes and "
    return f"with {f'the tag {file.tag!r}, ' * bool(file.tag)}{size}the SHA-256 {file.sha256[:16]}"


def _require_recorded(name: str, given: Sequence[_Given], recorded: Sequence[Input]) -> None:
    tags: dict[str, list[str]] = {}
    for file in recorded:
        tags.setdefault(file.sha256, []).append(file.tag)
    for tag, path, [sha256] in given:
        if sha256 not in tags:
            hashes = {file.hashes[0] for file in given}
            lacking = [file for file in recorded if file.sha256 not in hashes]
            remedy = f"Give the file {described(lacking[0])}" if lacking else "Leave it out"
            raise InputError(path, f"the card does not list this file as {flag(name)}", remedy)
        if tag and tag not in tags[sha256]:
            problem = f"the card has {tags[sha256][0]!r} as its tag, and not {tag!r}"
            raise InputError(path, problem, "Leave the tag out")


def _tagged(tag: str, path: str) -> str:
    """The tag is the card's text, and must not make this another path."""
    value = f"{tag}={path}" if tag else path
    if split_tag(value) != (tag, path) or not tag.isprintable():
        raise UsageError(f"The card's tag {tag!r} is not one that a run can have. Copy it again.")
    return value
