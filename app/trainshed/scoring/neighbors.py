"""Nearest neighbours by cosine, over vectors that arrive a slice at a time."""

from collections.abc import Iterable

import numpy as np

from trainshed.contract import Array


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30))


def nearest(
    query: Array, slices: Iterable[Array], own_row: int, count: int
) -> list[tuple[int, float]]:
    cosines = np.concatenate([_unit(vectors) @ _unit(query) for vectors in slices])
    best = np.argsort(-cosines, kind="stable")[: count + 1]
    return [(int(row), float(cosines[row])) for row in best if row != own_row][:count]
