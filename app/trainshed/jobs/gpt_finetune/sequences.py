"""A table's rows as GPT-1's input sequences, in batches that are padded to a few widths."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trainshed.contract import Array, Batch
from trainshed.data.buckets import bucket_widths
from trainshed.data.epochs import PADDING
from trainshed.data.ragged import padded_rows
from trainshed.data.text.token_cache import token_counts
from trainshed.data.text.tokenizer import Tokenizer
from trainshed.jobs.common.text.labelled.rows import Rows
from trainshed.jobs.common.text.labelled.tokenized import Tokenized

_SCORED_TOKENS = 1024  # in each batch of an evaluation


@dataclass(frozen=True)
class GptFrame:
    """A row is one sequence, both orders of a symmetric pair, or a sequence for each option."""

    start: int  # the token; the delimiter and the classify token follow it
    context: int
    symmetric: bool

    def __call__(self, texts: list[Array]) -> tuple[list[Array], bool]:
        (text, *others), (start, delimiter, end) = texts, ([self.start + n] for n in range(3))
        if not others:
            room = self.context - 2
            return [np.concatenate([start, text[:room], end])], len(text) > room
        # Each side is sure of half the room, and may also use what the other leaves.
        room, longest = self.context - 3, max(map(len, others))
        others = [other[: max(room // 2, room - len(text))] for other in others]
        pairs = [(text[: max(room // 2, room - longest)], other) for other in others]
        pairs += [pairs[0][::-1]] if self.symmetric else []
        framed = [np.concatenate([start, a, delimiter, b, end]) for a, b in pairs]
        return framed, len(text) + longest > room


class Bucketed(Tokenized):
    def __init__(
        self,
        rows: Rows,
        tokenizer: Tokenizer,
        frame: GptFrame,
        cache: Path,
        buckets: int,
        like: "Bucketed | None" = None,
    ):
        """It has the shapes of the rows that it is `like`, and one more for anything longer."""
        super().__init__(rows, tokenizer, frame, cache)
        self._start, longest = frame.start, self.lengths.max(axis=1)
        known: dict[int, int] = like._sizes if like else {}
        widths = np.unique([*known, frame.context]) if like else bucket_widths(longest, buckets)
        self.widths = widths[np.searchsorted(widths, longest)]  # of each row's bucket
        self._sizes: dict[int, int] = {  # rows in a batch of an evaluation, by width
            int(width): max(1, min(_SCORED_TOKENS // (width * self.lengths.shape[1]), count))
            for width, count in zip(*np.unique(self.widths, return_counts=True), strict=True)
        } | known

    def counts(self, vocabulary: int) -> Array:
        """How often each token is a target, which the start token never is."""
        counts = token_counts(self.tokens, vocabulary)
        counts[self._start] = 0
        return counts

    def batch(self, numbers: Array, width: int) -> Batch:
        """`tokens` is [rows, sequences, width]. A padding row has `lengths` of 0."""
        lengths = np.where((numbers == PADDING)[:, None], 0, self.lengths[numbers])
        tokens = padded_rows(self.tokens, self.starts[numbers], lengths, width)
        return {"tokens": tokens, "lengths": lengths}

    def by_bucket(self) -> Iterator[tuple[Array, int]]:
        """Row numbers and a width for each batch of an evaluation. Each width has one shape."""
        for width in np.unique(self.widths).tolist():
            rows, size = np.flatnonzero(self.widths == width), self._sizes[width]
            padded = np.pad(rows, (0, -len(rows) % size), constant_values=PADDING)
            yield from zip(padded.reshape(-1, size), itertools.repeat(width))
