"""`--approximate`: Faiss's inverted file, which searches only the clusters nearest to a query."""

import math
from typing import Any

import faiss
import numpy as np

from trainshed.contract import Array
from trainshed.data.randomness import generator
from trainshed.scoring.top import NONE, Leaders, exact_top

_WANTED_RECALL, _SAMPLE = 0.95, 500
_POINTS_A_CLUSTER = 40  # that k-means needs


class ApproximateTop:
    def __init__(self, candidates: Array, is_allowed: Array, count: int, threads: int):
        self._candidates, self._is_allowed = candidates, is_allowed
        self._rows, self._count, self._threads = np.flatnonzero(is_allowed), count, threads
        faiss.omp_set_num_threads(threads)
        # One more coordinate gives all points one length. The nearest then has the best product.
        width = candidates.shape[1] + 1
        points = np.zeros((len(self._rows), width), np.float32)
        np.compress(is_allowed, candidates, axis=0, out=points[:, :-1])
        points -= points.mean(axis=0)
        squares = np.einsum("ij,ij->i", points, points)
        points[:, -1], self._radius = np.sqrt(squares.max() - squares), np.sqrt(squares.max())
        clusters = max(1, min(2 * math.isqrt(len(points)), len(points) // _POINTS_A_CLUSTER))
        self._index = faiss.IndexIVFFlat(faiss.IndexFlatL2(width), width, clusters)
        self._index.cp.min_points_per_centroid = 1
        self._index.cp.max_points_per_centroid = _POINTS_A_CLUSTER
        self._index.train(points)
        self._index.add(points)

    def tune(self, queries: Array, left_out: Any, askers: Array) -> float:
        """Probes enough clusters for one sample of `askers`, and returns the recall on another."""
        order = generator(0, "recall").permutation(askers)[: 2 * _SAMPLE]
        tuned, measured = (
            (queries[own], left_out[own], self._exact(queries[own], left_out[own]))
            for own in (order[:_SAMPLE], order[-_SAMPLE:])
        )
        while self._recall(*tuned) < _WANTED_RECALL and self._index.nprobe < self._index.nlist:
            self._index.nprobe = math.ceil(1.5 * self._index.nprobe)
        return self._recall(*measured)

    def __call__(self, queries: Array, left_out: Any) -> tuple[Array, Array]:
        # A long query chooses clusters by product, whatever their distance from the centre.
        lengths = np.maximum(np.linalg.norm(queries, axis=1, keepdims=True), 1e-30)
        points = np.pad(queries / lengths * (8 * self._radius), [(0, 0), (0, 1)]).astype("f")
        sizes = 2 ** np.frexp(self._count + np.diff(left_out.indptr) - 1)[1]
        leaders = Leaders(queries, self._count, left_out)
        for size in np.unique(sizes):
            own = np.flatnonzero(sizes == size)
            found = self._index.search(points[own], int(size))[1]
            askers, rows = own[np.nonzero(found >= 0)[0]], self._rows[found[found >= 0]]
            is_new = left_out[askers, rows] == 0 if len(rows) else slice(None)
            leaders.enter(askers[is_new], rows[is_new], self._candidates)
        return leaders.rows, leaders.scores

    def _exact(self, queries: Array, left_out: Any) -> Array:
        given = [self._candidates], self._count, left_out, self._is_allowed, self._threads
        return exact_top(queries, *given)[0]

    def _recall(self, queries: Array, left_out: Any, exact: Array) -> float:
        pairs = zip(exact, self(queries, left_out)[0], strict=True)
        is_found = np.array([np.isin(wanted, found) for wanted, found in pairs])[exact != NONE]
        return float(is_found.mean()) if is_found.size else 1.0
