"""Cosines between vectors."""

import numpy as np

from trainshed.contract import Array


def unit_length(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30))


def nearest(vectors: Array, row: int, count: int) -> list[int]:
    """The rows nearest to one, by cosine."""
    unit = unit_length(vectors)
    best = np.argsort(-(unit * unit[row]).sum(axis=1), kind="stable")[: count + 1]
    return [int(other) for other in best if other != row][:count]
