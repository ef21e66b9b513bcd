"""Which examples a model and its ancestors trained on or held out, by hash and without their text.

A run keeps its lineage among its assets and in its export. It includes its parent's, so a role
outlasts every ancestor's folder.
"""

import hashlib
import itertools
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from trainshed.contract import Array, Workspace
from trainshed.data.randomness import GOLDEN, key, mix
from trainshed.errors import InputError

log = logging.getLogger(__name__)
FILE = "lineage.safetensors"
_NO_SCORE = " Nothing is left to score: for a score, validate on data that is new."
_BLOCK = 1 << 20
NEW, TEST, VALID, TRAIN = range(4)
"""An example that has had several roles keeps the highest: the model has seen the most of it."""


def hash_of(name: str) -> int:
    """64 bits, for exactly this spelling."""
    return int.from_bytes(hashlib.blake2b(name.encode(errors="replace"), digest_size=8).digest())


def hashes(names: Iterable[str]) -> Array:
    return np.fromiter(map(hash_of, names), np.uint64)


def combined(kind: str, *parts: Array) -> Array:
    """Keys for examples of one `kind`, from the hashes of their parts: a link's two ends, say."""
    keys = np.full(len(parts[0]), key(0, kind))
    for block, part in itertools.product(_blocks(len(keys)), parts):
        keys[block] = mix(keys[block] * GOLDEN + part[block])
    return keys


def _blocks(count: int) -> Iterator[slice]:
    """So that temporary arrays stay small."""
    return (slice(first, first + _BLOCK) for first in range(0, count, _BLOCK))


def _places(ascending: Array, keys: Array) -> Array:
    """As `np.searchsorted`. Keys that are looked up in order miss the processor's cache less."""
    order, places = np.argsort(keys), np.empty(len(keys), np.intp)
    places[order] = np.searchsorted(ascending, keys[order])
    return places


def _distinct(keys: Array) -> Array:
    """As `np.unique`, but it sorts in place."""
    keys.sort()
    return np.asarray(keys[np.append(keys[1:] != keys[:-1], True)[: len(keys)]])


@dataclass(frozen=True)
class Lineage:
    keys: Array = field(default_factory=lambda: np.empty(0, np.uint64))  # ascending
    key_roles: Array = field(default_factory=lambda: np.empty(0, np.uint8))
    is_complete: bool = True  # if not, an ancestor may have trained on an example that is NEW

    def roles(self, keys: Array) -> Array:
        found = np.full(len(keys), NEW, np.uint8)
        for block in _blocks(len(keys) if len(self.keys) else 0):
            places = _places(self.keys, keys[block]).clip(max=len(self.keys) - 1)
            found[block] = np.where(self.keys[places] == keys[block], self.key_roles[places], NEW)
        return found

    def including(self, keys: Array, roles: Array | int) -> "Lineage":
        """With these examples too, in one role or each in its own."""
        roles = np.broadcast_to(np.asarray(roles, np.uint8), len(keys))
        merged = _distinct(np.concatenate([self.keys, keys[roles != NEW]]))
        highest = self.roles(merged)
        for block in _blocks(len(keys)):
            is_known = roles[block] != NEW
            places = _places(merged, keys[block][is_known])
            np.maximum.at(highest, places, roles[block][is_known])
        return Lineage(merged, highest, self.is_complete)

    def save(self, path: Path) -> None:
        complete = np.array([self.is_complete])
        path.write_bytes(save({"keys": self.keys, "roles": self.key_roles, "complete": complete}))

    @classmethod
    def load(cls, folder: Path) -> "Lineage | None":
        """From a run's assets or its export. Runs of 0.2.0 and before have none."""
        if not (path := folder / FILE).is_file():
            return None
        try:
            stored = load_file(path)
            return cls(stored["keys"], stored["roles"], bool(stored["complete"][0]))
        except (SafetensorError, KeyError):
            remedy = "Copy it again, or write it again with `trainshed export`"
            raise InputError(path, "it is damaged", remedy) from None


def keep(workspace: Workspace, make: Callable[[], Lineage]) -> None:
    """For a job's constructor. Only a first start calls `make`."""
    workspace.asset(FILE, lambda path: make().save(path))


def export(workspace: Workspace, folder: Path) -> None:
    if (kept := workspace.assets / FILE).exists():
        shutil.copyfile(kept, folder / FILE)


def split(keys: Array, known: Array, choose: Callable[[Array], Array]) -> Array:
    """Each example's role: the highest `known` of any copy of it or, if it is new, as chosen.

    `choose` gets the ascending numbers of the new examples, without their later copies, and returns
    those to validate on. The rest are trained on.
    """
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    roles = np.zeros(len(firsts), np.uint8)
    np.maximum.at(roles, groups, known)
    if (roles == VALID).all():  # an ancestor's validation data is now to be trained on
        roles[:] = NEW
    if (new := np.sort(firsts[roles == NEW])).size:
        roles[groups[new]] = TRAIN
        roles[groups[choose(new)]] = VALID
    return np.asarray(roles[groups])


def report_kept(source: object, trained: int, held: int, total: int, unit: str) -> None:
    """Counts what keeps its role from the runs before. `unit` is a plural, such as "rows"."""
    if trained or held:
        log.info(
            "%s: of %s %s, --init has trained on %s, which stay out of the score, and has held "
            "out %s.%s",
            *(source, f"{total:,}", unit, f"{trained:,}", f"{held:,}"),
            _NO_SCORE * (trained == total),
        )


def report_seen(source: object, seen: int, total: int, unit: str) -> None:
    """Counts what leaves a score."""
    if seen:
        log.warning(
            "%s: %s of %s %s are left out of the score, because this run or one that it continues "
            "trained on them.%s",
            *(source, f"{seen:,}", f"{total:,}", unit),
            _NO_SCORE * (seen == total),
        )
