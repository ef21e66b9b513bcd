"""Batches of rows of like length, padded to one of a few widths so that few programs compile."""

from functools import lru_cache

import numpy as np

from trainshed.contract import Array, Options
from trainshed.data.epochs import PADDING, Epochs
from trainshed.data.randomness import generator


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
