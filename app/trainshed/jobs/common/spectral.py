"""Vectors from averaging neighbours: a guess to start from, and a smoothing of the result."""

from typing import Any

import numpy as np
import scipy.sparse

from trainshed.contract import Array
from trainshed.data.graphs.graph import Graph
from trainshed.data.randomness import generator
from trainshed.kernels import host
from trainshed.scoring.neighbors import unit_length

_OWN_SHARE = 0.5  # of a node's vector in its next one; without it, two sides of a graph alternate
_WHITENED_EVERY, _SMOOTHED_LENGTH = 4, 2


def spectral_guess(graph: Graph, dim: int, rounds: int, seed: int) -> Array:
    """Rows of length 1, near the leading eigenvectors of a random walk, as in Cleora."""
    step = (_averaging(graph) + _OWN_SHARE * scipy.sparse.eye_array(graph.nodes, dtype="f")).tocsr()
    vectors = generator(seed, "spectral", dim).random((graph.nodes, dim), np.float32) - 0.5
    for left in reversed(range(rounds)):
        vectors = unit_length(host.sparse_product(step, vectors))
        vectors = vectors if left % _WHITENED_EVERY else _whitened(vectors)
    return unit_length(vectors)


def smoothed(vectors: Array, graph: Graph, weight: float) -> Array:
    """Each centred vector plus `weight` times its neighbours' mean, both of length 1."""
    own = unit_length(vectors - vectors.mean(axis=0))
    around = unit_length(host.sparse_product(_averaging(graph), own))
    return _SMOOTHED_LENGTH * unit_length(own + np.float32(weight) * around)


def _averaging(graph: Graph) -> Any:
    edges = graph.matrix()
    edges = (edges + edges.T if graph.directed else edges).astype(np.float64)
    edges.data /= np.repeat(edges.sum(axis=1), np.diff(edges.indptr))
    return edges.astype(np.float32)


def _whitened(vectors: Array) -> Array:
    """With uncorrelated columns of one variance. LAPACK's sums would follow the processor."""
    vectors -= vectors.mean(axis=0)
    size = vectors.shape[1]
    covariance = host.product(vectors, vectors, transpose_a=True).astype(float) / len(vectors)
    ridge = 1e-4 * np.trace(covariance) / size + 1e-30  # a small graph has too few directions
    # Elimination turns [C | I] into [Lᵀ | L⁻¹], where C = L Lᵀ.
    both = np.hstack([covariance + ridge * np.eye(size), np.eye(size)])
    for n in range(size):
        live = both[n:, n : size + n + 1]
        live[0] /= np.sqrt(max(live[0, 0], ridge))
        live[1:] -= np.outer(live[0, 1 : size - n], live[0])
    return host.product(vectors, both[:, size:].T)
