"""Reads and changes a table's rows. Row -1 is padding: it reads as row 0, and is never changed."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from trainshed.contract import Tensor
from trainshed.kernels import calls, segments

_sources: ContextVar[dict[Any, tuple[Tensor, Tensor]] | None] = ContextVar("sources", default=None)


@contextmanager
def read_in_place() -> Iterator[None]:
    """Lets kernels read gathered rows from their table, so that XLA drops the gather.

    Only for a step whose update depends on every such kernel, or XLA copies the table for them.
    """
    token = _sources.set({})
    try:
        yield
    finally:
        _sources.reset(token)


def gather(table: Tensor, ids: Tensor) -> Tensor:
    rows = tf.gather(table, tf.maximum(ids, 0))
    if (sources := _sources.get()) is not None:
        sources[rows.ref()] = table, ids
    return rows


def source(rows: Tensor) -> tuple[Tensor, Tensor]:
    """A table and ids that give these rows."""
    if known := (_sources.get() or {}).get(rows.ref()):
        return known
    return rows, tf.reshape(tf.range(math.prod(rows.shape[:-1])), rows.shape[:-1])


def merge(
    ids: Tensor, rows: Tensor, order: Tensor | None, scale: Tensor, limit: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Ids, changes and their squared lengths, with each id at one place and -1 at the others.

    Its change is `scale` times the sum of its rows, shortened to `limit` unless that is 0. The twin
    needs the `order` that sorts the ids, unless they have been merged before.
    """
    count = ids.shape[0]
    flat = tf.reshape(rows, [count, -1])
    if calls.active():
        shapes = [tf.TensorSpec([count], tf.int32), flat.shape, [count]]
        ids, merged, squares = calls.call("merge_rows", [ids, flat, scale], shapes, limit=limit)
        return ids, tf.reshape(merged, rows.shape), squares
    merged = flat
    if order is not None:
        ids = tf.gather(ids, order)
        merged = segments.run_sums(
            lambda at: tf.gather(flat, tf.gather(order, at)), ids, tf.range(count), ids
        )
        ids = tf.where(ids == tf.pad(ids[:-1], [[1, 0]], constant_values=-1), -1, ids)
    merged = tf.where(ids[:, None] >= 0, scale * merged, 0.0)
    squares = tf.reduce_sum(tf.square(merged), 1)
    if limit:
        merged *= (limit / tf.maximum(tf.sqrt(squares), limit))[:, None]
        squares = tf.where(tf.math.is_finite(squares), tf.minimum(squares, limit * limit), squares)
    return ids, tf.reshape(merged, rows.shape), squares


def add(
    table: tf.Variable, ids: Tensor, rows: Tensor, order: Tensor | None, scale: Tensor, limit: float
) -> Tensor:
    """Adds the changes that `merge` gives, and returns their squared lengths."""
    if not calls.active():
        ids, changes, squares = merge(ids, rows, order, scale, limit)
        table.assign(segments.scatter_distinct(table, ids, changes, add=True))
        return squares
    inputs, shapes = (
        [table, ids, tf.reshape(rows, [ids.shape[0], -1]), scale],
        [table.shape, ids.shape],
    )
    changed, squares = calls.call("add_rows", inputs, shapes, in_place=1, limit=limit)
    table.assign(changed)
    return squares


def replace(table: tf.Variable, ids: Tensor, rows: Tensor) -> None:
    """For ids that have been merged."""
    table.assign(segments.scatter_distinct(table, ids, rows, add=False))
