"""Sequences of any length, held end to end in one array."""

from collections.abc import Sequence

import numpy as np

from trainshed.contract import Array


def padded_rows(values: Array, starts: Array, lengths: Array, width: int, filler: int = 0) -> Array:
    """int32 [*starts.shape, width]: `lengths` values from each start, then `filler`."""
    places = np.arange(width)
    rows = values.take(starts[..., None] + places, mode="clip").astype(np.int32)
    return np.where(places < lengths[..., None], rows, filler)


def shared_length(a: Sequence[object], b: Sequence[object]) -> int:
    """Of their common beginning."""
    differing = (n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differing, min(len(a), len(b)))
