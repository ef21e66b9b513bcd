"""Draws from a fixed discrete distribution in constant time, by the alias method."""

import numpy as np

from trainshed.contract import Array
from trainshed.data.kernels import kernel, uniform


class AliasSampler:
    def __init__(self, weights: Array):
        weights = np.asarray(weights, np.float64)
        self._accept, self._alias = _build(weights * (len(weights) / weights.sum()))

    def draw(self, streams: Array, count: int) -> Array:
        """`count` int32 draws for each stream: [*streams.shape, count]."""
        drawn = np.empty((streams.size, count), np.int32)
        _draw(self._accept, self._alias, streams.ravel(), drawn)
        return drawn.reshape(*streams.shape, count)


def _build(accept: Array) -> tuple[Array, Array]:
    alias = np.full(len(accept), np.argmax(accept), np.int32)
    order = np.argsort(accept >= 1, kind="stable")
    _pair_up(accept, alias, order, int((accept < 1).sum()))
    return accept, alias


@kernel
def _pair_up(accept: Array, alias: Array, order: Array, donor: int) -> None:
    """`order` lists the light items, then from `donor` on the heavy ones that top them up."""
    for light in range(len(order)):
        if light >= donor or donor == len(order):
            break
        alias[order[light]] = order[donor]
        accept[order[donor]] -= 1 - accept[order[light]]
        if accept[order[donor]] < 1:
            donor += 1


@kernel
def _draw(accept: Array, alias: Array, streams: Array, drawn: Array) -> None:
    for row in range(len(streams)):
        for n in range(drawn.shape[1]):
            item = int(uniform(streams[row], 2 * n) * len(accept))
            drawn[row, n] = item if uniform(streams[row], 2 * n + 1) < accept[item] else alias[item]
