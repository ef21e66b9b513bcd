"""The kernels for NumPy arrays, with nothing to compile. `@` is the twin of the products."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from trainshed.contract import Array
from trainshed.kernels import library

# As XLA numbers them. NumPy has no bfloat16 of its own, so its bits come as uint16.
XLA_TYPES = {np.dtype(np.int32): 4, np.dtype(np.float32): 11, np.dtype(np.uint16): 16}


class Kernels:
    """Calls kernels by name, as `calls.call` does inside a program. They must be available."""

    def __init__(self) -> None:
        self._run = library.opened().trainshed_call
        text, count = ctypes.c_char_p, ctypes.c_long
        self._run.restype, self._run.argtypes = text, [text, text, count, count, text, text, count]

    def __call__(
        self, kernel: str, inputs: Sequence[Array], shape: Sequence[int], **numbers: float
    ) -> Array:
        """For a kernel with one output, of float32."""
        arrays = [*map(np.ascontiguousarray, inputs), result := np.empty(shape, np.float32)]
        words: list[int] = []
        for array in arrays:
            words += array.ctypes.data, XLA_TYPES[array.dtype], array.ndim, *array.shape
        failure = self._run(
            *(kernel.encode(), struct.pack(f"{len(words)}q", *words), len(inputs), 1),
            *("\0".join(numbers).encode(), struct.pack(f"{len(numbers)}d", *numbers.values())),
            len(numbers),
        )
        if failure:
            raise ValueError(f"Trainshed's kernel {kernel}: {failure.decode()}")
        return result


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


def standard_normal(random: np.random.Generator, shape: Sequence[int]) -> Array:
    """In float32. NumPy's own, which is the twin, depends on the C library and on its compiler."""
    if not library.is_available():
        return random.standard_normal(shape, np.float32)
    result, source = np.empty(shape, np.float32), random.bit_generator.ctypes
    pointer, count = ctypes.c_void_p(result.ctypes.data), ctypes.c_long(result.size)
    with random.bit_generator.lock:
        library.opened().trainshed_normal(source.next_uint32, source.state, pointer, count)
    return result


def _call(name: str, arrays: list[Array], sizes: list[int]) -> None:
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in arrays)
    getattr(library.opened(), name)(*pointers, *map(ctypes.c_long, sizes))
