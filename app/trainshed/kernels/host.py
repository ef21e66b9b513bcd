"""The kernels' products for NumPy arrays, with nothing to compile. `@` is their twin."""

import ctypes
from typing import Any

import numpy as np

from trainshed.contract import Array
from trainshed.kernels import library


def product(a: Array, b: Array, *, transpose_a: bool = False) -> Array:
    a, b = (np.ascontiguousarray(x, np.float32) for x in (a, b))
    left = a.T if transpose_a else a
    if not library.is_available() or left.shape[1] != len(b):  # NumPy names a misfit
        return np.asarray(left @ b)
    result = np.empty((len(left), b.shape[1]), np.float32)
    _call("trainshed_product", [a, b, result], [*left.shape, b.shape[1], transpose_a])
    return result


def sparse_product(matrix: Any, dense: Array) -> Array:
    """`matrix` is one of SciPy's CSR arrays."""
    dense = np.ascontiguousarray(dense, np.float32)
    if not library.is_available() or matrix.shape[1] != len(dense):
        return np.asarray(matrix @ dense, np.float32)
    parts = zip((matrix.indptr, matrix.indices, matrix.data), ("i8", "i4", "f4"), strict=True)
    result = np.empty((matrix.shape[0], dense.shape[1]), np.float32)
    arrays = [*(np.ascontiguousarray(*part) for part in parts), dense, result]
    _call("trainshed_csr_product", arrays, list(result.shape))
    return result


def _call(name: str, arrays: list[Array], sizes: list[int]) -> None:
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in arrays)
    getattr(library.opened(), name)(*pointers, *map(ctypes.c_long, sizes))
