"""Sparse matrices as lists of entries. Gathers and segment sums are deterministic on a GPU too."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
import tensorflow as tf

from trainshed.contract import Batch, Tensor, Tensors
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

    @classmethod
    def of(cls, tensors: Tensors, name: str, height: int) -> "Sparse":
        """The matrix that `entries` listed under `name`."""
        rows, columns, values = (tensors[f"{name}.{p}"] for p in ("rows", "columns", "values"))
        return cls(rows, columns, values, height)

    def __matmul__(self, dense: Tensor) -> Tensor:
        products = self.values[:, None] * tf.gather(dense, self.columns)
        return tf.math.unsorted_segment_sum(products, self.rows, self.height)

    def dropout(self, rate: float, key: Tensor | None, name: str) -> "Sparse":
        """Dropping a zero changes nothing, so only the entries are drawn for."""
        return replace(self, values=dropout(self.values, rate, key, name))

    def to_dense(self, width: int) -> Tensor:
        places = tf.stack([self.rows, self.columns], axis=1)
        return tf.scatter_nd(places, self.values, [self.height, width])
