"""Rows as GPT-1's input sequences."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from trainshed import files
from trainshed.contract import Array, Batch
from trainshed.data.buckets import bucket_widths
from trainshed.data.epochs import PADDING
from trainshed.data.ragged import padded_rows
from trainshed.data.text.token_cache import cached_arrays, token_counts, token_type
from trainshed.data.text.tokenizer import Tokenizer
from trainshed.jobs.gpt_finetune.rows import Rows
from trainshed.jobs.gpt_finetune.task import Task

_SCORED_TOKENS = 1024  # in each batch of an evaluation


def _framed_length(texts: list[Array]) -> int:
    """Of a row's longest sequence, if nothing were cut."""
    return 2 + len(texts[0]) + max((1 + len(other) for other in texts[1:]), default=0)


class Encoded:
    """A row is one sequence, both orders of a symmetric pair, or a sequence for each option."""

    def __init__(
        self, rows: Rows, task: Task, tokenizer: Tokenizer, context: int, buckets: int, cache: Path
    ):
        self.labels = rows.labels
        self._start, self._delimiter, self._classify = ([tokenizer.size + n] for n in range(3))

        def tokenize() -> Iterator[tuple[Array, Array, Array]]:
            for block in rows.blocks(4096):
                ids = iter(tokenizer.encode_each([text for row in block for text in row], context))
                texts = [[next(ids) for _ in row] for row in block]
                framed = [one for row in texts for one in self._frame(row, task, context)]
                cut = sum(_framed_length(row) > context for row in texts)
                yield np.concatenate(framed), np.array(list(map(len, framed))), np.array([cut])

        if rows.identity:
            identity = files.digest(rows.identity, tokenizer.inner.to_str(), context)
            types = token_type(tokenizer.size + 3), np.int32, np.int32
            self._tokens, lengths, cuts = cached_arrays(cache, identity, types, tokenize)
        else:
            self._tokens, lengths, cuts = map(np.concatenate, zip(*tokenize(), strict=True))
        self._lengths, self.cut = lengths.astype(np.int32).reshape(len(rows), -1), int(cuts.sum())
        self._starts = np.cumsum(self._lengths).reshape(self._lengths.shape) - self._lengths
        longest = self._lengths.max(axis=1)
        widths = bucket_widths(longest, buckets)
        self.widths = widths[np.searchsorted(widths, longest)]  # of each row's bucket

    def _frame(self, texts: list[Array], task: Task, context: int) -> list[Array]:
        text, *others = texts
        if not others:
            return [np.concatenate([self._start, text[: context - 2], self._classify])]
        # Each side is sure of half the room, and may also use what the other leaves.
        room, longest = context - 3, max(map(len, others))
        others = [other[: max(room // 2, room - len(text))] for other in others]
        pairs = [(text[: max(room // 2, room - longest)], other) for other in others]
        pairs += [pairs[0][::-1]] if task.symmetric else []
        return [
            np.concatenate([self._start, a, self._delimiter, b, self._classify]) for a, b in pairs
        ]

    def __len__(self) -> int:
        return len(self.labels)

    def counts(self, vocabulary: int) -> Array:
        """How often each token is a target, which the start token never is."""
        counts = token_counts(self._tokens, vocabulary)
        counts[self._start] = 0
        return counts

    def batch(self, numbers: Array, width: int) -> Batch:
        """`tokens` is [rows, sequences, width]. A padding row has `lengths` of 0."""
        lengths = np.where((numbers == PADDING)[:, None], 0, self._lengths[numbers])
        return {
            "tokens": padded_rows(self._tokens, self._starts[numbers], lengths, width),
            "lengths": lengths,
            "labels": np.maximum(self.labels[numbers], 0),
        }

    def by_bucket(self, numbers: Array) -> Iterator[tuple[Array, int]]:
        """Row numbers and a width for each batch of an evaluation. Each width has one shape."""
        for width in np.unique(self.widths[numbers]).tolist():
            rows = numbers[self.widths[numbers] == width]
            size = _SCORED_TOKENS // (width * self._lengths.shape[1])
            size = max(1, min(size, int(np.sum(self.widths == width))))
            padded = np.pad(rows, (0, -len(rows) % size), constant_values=PADDING)
            yield from zip(padded.reshape(-1, size), itertools.repeat(width))
