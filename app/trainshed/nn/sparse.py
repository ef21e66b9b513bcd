"""Sparse matrices as lists of entries, and look-ups of rows."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
import tensorflow as tf

from trainshed.contract import Batch, Tensor, Tensors
from trainshed.kernels import calls, frozen, segments
from trainshed.nn.dropout import dropout


def entries(name: str, matrix: Any, room: int | None = None) -> Batch:
    """A SciPy matrix for a batch or the constants, filled up with zeros to `room` entries."""
    listed = scipy.sparse.coo_array(matrix)
    spare = (0, max(1, listed.nnz if room is None else room) - listed.nnz)
    return {
        f"{name}.rows": np.pad(listed.row, spare).astype(np.int32),
        f"{name}.columns": np.pad(listed.col, spare).astype(np.int32),
        f"{name}.values": np.pad(listed.data, spare).astype(np.float32),
    }


@dataclass(frozen=True)
class Sparse:
    rows: Tensor
    columns: Tensor
    values: Tensor
    height: int
    by_row: Tensor | None = None  # the order that sorts the entries, if the host has found it
    by_column: Tensor | None = None

    @classmethod
    def of(cls, tensors: Tensors, name: str, height: int) -> "Sparse":
        """The matrix that `entries` listed under `name`."""
        rows, columns, values = (f"{name}.{part}" for part in ("rows", "columns", "values"))
        orders = (tensors.get(ids + segments.ORDER) for ids in (rows, columns))
        return cls(tensors[rows], tensors[columns], tensors[values], height, *orders)

    def __matmul__(self, dense: Tensor) -> Tensor:
        """No gradient reaches `values`."""
        transposed = Sparse(self.columns, self.rows, self.values, dense.shape[0], self.by_column)
        return tf.custom_gradient(lambda x: (self._times(x), transposed._times))(dense)

    def _times(self, dense: Tensor) -> Tensor:
        if calls.active():
            inputs = [self.rows, self.columns, self.values, dense]
            return calls.call("sparse_product", inputs, [[self.height, dense.shape[1]]])[0]
        dense = tf.convert_to_tensor(dense)
        order = tf.argsort(self.rows, stable=True) if self.by_row is None else self.by_row
        rows, columns, values = (
            tf.gather(x, order) for x in (self.rows, self.columns, self.values)
        )

        def terms(at: Tensor) -> Tensor:
            return tf.gather(values, at)[..., None] * tf.gather(dense, tf.gather(columns, at))

        return segments.sum_by_id(terms, rows, self.height)

    def dropout(self, rate: float, key: Tensor | None, name: str) -> "Sparse":
        """Dropping a zero changes nothing, so only the entries are drawn for."""
        return replace(self, values=dropout(self.values, rate, key, name))

    def to_dense(self, width: int) -> Tensor:
        """For a matrix that lists no place twice."""
        if calls.active():
            places = tf.stack([self.rows, self.columns], axis=1)
            return tf.scatter_nd(places, self.values, [self.height, width])
        # Any number of entries may be padding, and a maximum of integers is the same in any order.
        numbers = tf.where(self.values != 0, tf.range(self.values.shape[0]) + 1, 0)
        places, empty = (
            tf.stack([self.rows, self.columns], 1),
            tf.zeros([self.height, width], "int32"),
        )
        found = tf.tensor_scatter_nd_max(empty, places, numbers)
        return tf.gather(tf.pad(self.values, [[1, 0]]), found)


def lookup(table: Tensor, ids: Tensor) -> Tensor:
    """`tf.gather` of a matrix's rows. As a sparse product, it and its gradient use every thread."""
    if frozen.is_frozen(table):
        return tf.cast(tf.gather(frozen.stored(table), ids), tf.float32)
    if not calls.active():
        return gather(table, ids)
    return tf.reshape(_picks(ids) @ table, [*ids.shape, table.shape[1]])


def gather(table: Tensor, ids: Tensor) -> Tensor:
    """`tf.gather` of a matrix's rows, whose gradient needs no scatter on a GPU."""
    if calls.active():
        return tf.gather(table, ids)

    def backward(upstream: Tensor) -> Tensor:
        picks = _picks(ids)
        transposed = Sparse(picks.columns, picks.rows, picks.values, table.shape[0])
        return transposed._times(tf.reshape(upstream, [picks.height, table.shape[1]]))

    return tf.custom_gradient(lambda table: (tf.gather(table, ids), backward))(table)


def _picks(ids: Tensor) -> Sparse:
    count = math.prod(ids.shape)
    columns = tf.cast(tf.reshape(ids, [count]), tf.int32)
    return Sparse(tf.range(count), columns, tf.ones([count]), count)
