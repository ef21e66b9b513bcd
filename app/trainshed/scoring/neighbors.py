"""Nearest neighbours by cosine or by dot product, over vectors that arrive a slice at a time."""

from collections.abc import Iterable

import numpy as np

from trainshed.contract import Array


def unit_length(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30))


def nearest(
    query: Array, slices: Iterable[Array], own_row: int, count: int
) -> list[tuple[int, float]]:
    return highest(unit_length(query), map(unit_length, slices), own_row, count)


def highest(
    query: Array, slices: Iterable[Array], own_row: int, count: int
) -> list[tuple[int, float]]:
    products = np.concatenate([vectors @ query for vectors in slices])
    best = np.argsort(-products, kind="stable")[: count + 1]
    return [(int(row), float(products[row])) for row in best if row != own_row][:count]
