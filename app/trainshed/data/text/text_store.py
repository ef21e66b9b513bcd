"""Rows of texts as UTF-8, end to end, so that they can lie on disk and be read a few at a time."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trainshed.contract import Array


def as_bytes(rows: Sequence[Sequence[str]]) -> tuple[Array, Array]:
    """The texts joined, and the length of each."""
    encoded = [text.encode() for row in rows for text in row]
    return np.frombuffer(b"".join(encoded), np.uint8), np.array(list(map(len, encoded)), np.int64)


@dataclass(frozen=True)
class TextStore:
    content: Array
    bounds: Array  # where each text starts, and the last one ends
    width: int  # texts in a row
    identity: str | None = None  # of its entry in the cache

    @classmethod
    def of(
        cls, content: Array, lengths: Array, rows: int, identity: str | None = None
    ) -> "TextStore":
        return cls(
            content, np.concatenate([[0], np.cumsum(lengths)]), len(lengths) // rows, identity
        )

    def row(self, number: int) -> list[str]:
        bounds = self.bounds[number * self.width : (number + 1) * self.width + 1].tolist()
        return [self.content[a:b].tobytes().decode() for a, b in itertools.pairwise(bounds)]
