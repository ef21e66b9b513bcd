"""Rows as GPT-1's input sequences, and batches of rows of like length."""

import itertools
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from trainshed.contract import Array, Batch, Options
from trainshed.data.epochs import PADDING, Epochs
from trainshed.data.randomness import generator
from trainshed.data.tokenizer import Tokenizer
from trainshed.jobs.gpt_finetune.rows import Rows
from trainshed.jobs.gpt_finetune.task import Task

_SCORED_TOKENS = 1024  # in each batch of an evaluation


class Encoded:
    """A row is one sequence, both orders of a symmetric pair, or a sequence for each option."""

    def __init__(self, rows: Rows, task: Task, tokenizer: Tokenizer, context: int, buckets: int):
        self.labels, self.cut = rows.labels, 0
        self._start, self._delimiter, self._classify = ([tokenizer.size + n] for n in range(3))
        pieces, lengths = [], []
        for first in range(0, len(rows), 4096):
            block = rows.texts[first : first + 4096]
            ids = iter(tokenizer.encode_each([text for row in block for text in row]))
            framed = [self._frame([next(ids) for _ in row], task, context) for row in block]
            pieces.append(np.concatenate([s for row in framed for s in row], dtype=np.int32))
            lengths += [[len(sequence) for sequence in row] for row in framed]
        self._tokens, self._lengths = np.concatenate(pieces), np.array(lengths, np.int32)
        self._starts = np.cumsum(self._lengths).reshape(self._lengths.shape) - self._lengths
        longest = self._lengths.max(axis=1)
        widths = bucket_widths(longest, buckets)
        self.widths = widths[np.searchsorted(widths, longest)]  # of each row's bucket

    def _frame(self, texts: list[Array], task: Task, context: int) -> list[Array]:
        text, *others = texts
        if not others:
            self.cut += len(text) > context - 2
            return [np.concatenate([self._start, text[: context - 2], self._classify])]
        # Each side is sure of half the room, and may also use what the other leaves.
        room, longest = context - 3, max(map(len, others))
        self.cut += len(text) + longest > room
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
        return np.bincount(self._tokens[self._tokens != self._start], minlength=vocabulary)

    def batch(self, numbers: Array, width: int) -> Batch:
        """`tokens` is [rows, sequences, width]. A padding row has `lengths` of 0."""
        lengths = np.where((numbers == PADDING)[:, None], 0, self._lengths[numbers])
        tokens = self._tokens.take(self._starts[numbers][..., None] + np.arange(width), mode="clip")
        return {
            "tokens": np.where(np.arange(width) < lengths[..., None], tokens, 0),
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


def bucket_widths(lengths: Array, most: int) -> Array:
    """The widths, `most` at most, that leave the least padding."""
    values, counts = np.unique(lengths, return_counts=True)
    up_to = np.cumsum(counts)
    # step[i, j]: the tokens in a bucket of the lengths above values[i], up to values[j]
    step = np.where(values > values[:, None], (up_to - up_to[:, None]) * values, np.inf)
    cost, best = up_to * values.astype(float), [[value] for value in values]
    for _ in range(min(most, len(values)) - 1):
        totals = cost[:, None] + step
        cost = totals.min(axis=0)
        best = [[*best[i], value] for i, value in zip(totals.argmin(axis=0), values, strict=True)]
    return np.array(best[-1])


class BucketedEpochs:
    """Shuffles the rows, sorts them by bucket, cuts them into batches, and shuffles those."""

    def __init__(self, widths: Array, options: Options):
        self._widths, self._options = widths, options
        self._epochs = Epochs(len(widths), options)
        self._batches = lru_cache(maxsize=2)(self._plan)

    def _plan(self, epoch: int) -> Array:
        random, size = generator(self._options.seed, "order", epoch), self._options.batch_size
        order = random.permutation(len(self._widths))
        order = order[np.argsort(self._widths[order], kind="stable")]
        size = min(size, len(order))
        batches = np.pad(order, (0, -len(order) % size), constant_values=PADDING).reshape(-1, size)
        return random.permutation(batches)

    def examples(self, step: int, shard: int) -> tuple[Array, int]:
        """A shard's row numbers, and the width that all of the step's shards have."""
        epoch, number = divmod(step, self._epochs.steps)
        rows, size = self._batches(epoch)[number], self._epochs.shard_size
        own = rows[shard * size : (shard + 1) * size]
        width = int(self._widths[rows[rows != PADDING]].max())
        return np.pad(own, (0, size - len(own)), constant_values=PADDING), width
