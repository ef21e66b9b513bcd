"""Sequences of any length, held end to end in one array."""

import numpy as np

from trainshed.contract import Array


def padded_rows(values: Array, starts: Array, lengths: Array, width: int, filler: int = 0) -> Array:
    """int32 [*starts.shape, width]: `lengths` values from each start, then `filler`."""
    places = np.arange(width)
    rows = values.take(starts[..., None] + places, mode="clip").astype(np.int32)
    return np.where(places < lengths[..., None], rows, filler)
