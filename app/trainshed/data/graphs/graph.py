"""The structure that every graph job shares: CSR arrays, and ids as the user wrote them."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
from safetensors.numpy import load_file, save

from trainshed.contract import Array
from trainshed.data.nodes.node_ids import number_ids

_HOPS = 3
GRAPH_FILE = "graph.safetensors"
SPLIT_FILE = "split.safetensors"  # the pairs that are held out, by part
_ARRAYS = ("offsets", "neighbors", "weights", "root_weights")


@dataclass(frozen=True, eq=False)
class Log:
    """The rows that made a graph's links, before repeats were merged."""

    sources: Array
    targets: Array
    weights: Array | None
    times: Array | None  # NaN for the rows of a file that has none

    @classmethod
    def joined(cls, logs: "list[Log | None]") -> "Log | None":
        """Of logs that have times and no weights."""
        timed = [(log.sources, log.targets, log.times) for log in logs if log]
        if not timed:
            return None
        sources, targets, times = map(np.concatenate, zip(*timed, strict=True))
        return cls(sources, targets, None, times)


@dataclass(frozen=True, eq=False)
class Graph:
    """Node `n` leads to `neighbors[offsets[n]:offsets[n + 1]]`, which are sorted.

    An undirected edge is held in both directions. There are no self-loops or repeats.
    """

    ids: list[str]
    offsets: Array  # int64
    neighbors: Array  # int32
    weights: Array | None  # float32; None if all edges weigh the same
    directed: bool
    root_weights: Array | None = None  # how often to start from each node, if the file says
    disliked: Array = field(default_factory=lambda: np.empty((0, 2), np.int32))
    """Pairs that the data rates badly and never links, as sorted (source, target) rows."""
    min_ratings: dict[str, float] = field(default_factory=dict)
    """The least rating that made a link, by relation. Later files are judged by it too."""
    log: Log | None = None
    """If it has times, or the reader was asked for it. It is never saved."""

    @classmethod
    def from_edges(
        cls, ids: list[str], sources: Array, targets: Array, weights: Array | None, directed: bool
    ) -> "Graph":
        """Repeats of a weighted edge add up. An edge listed both ways keeps the larger weight."""
        if weights is None:  # a byte an edge, and no copy of the ends
            edges = (sources != targets, (sources, targets))
        else:
            kept = (sources != targets) & (weights > 0)
            edges = (weights[kept], (sources[kept], targets[kept]))
        matrix = scipy.sparse.coo_array(edges, shape=(len(ids), len(ids))).tocsr()
        matrix.eliminate_zeros()
        if not directed:
            matrix = matrix.maximum(matrix.T).tocsr()
        matrix.sort_indices()
        uniform = weights is None or not matrix.nnz or matrix.data.min() == matrix.data.max()
        return cls(
            ids,
            matrix.indptr.astype(np.int64),
            matrix.indices.astype(np.int32, copy=False),
            None if uniform else matrix.data.astype(np.float32),
            directed,
        )

    def disliking(self, pairs: Array) -> "Graph":
        """With these as its disliked pairs, less those that it links."""
        if not len(pairs):
            return replace(self, disliked=np.empty((0, 2), np.int32))
        marks = scipy.sparse.csr_array((np.ones(len(pairs), bool), pairs.T), (self.nodes,) * 2)
        unlinked = (marks > self.matrix().astype(bool)).sorted_indices()
        return replace(self, disliked=np.column_stack(unlinked.nonzero()).astype(np.int32))

    @property
    def nodes(self) -> int:
        return len(self.ids)

    @property
    def edges(self) -> int:
        return len(self.neighbors) // (1 if self.directed else 2)

    @cached_property
    def degrees(self) -> Array:
        return np.diff(self.offsets)

    @cached_property
    def in_weights(self) -> Array:
        """The weight of the edges that lead to each node: its degree, in a plain graph."""
        if self.weights is None and not self.directed:
            return self.degrees.astype(np.float64)  # bincount takes 8 bytes for each neighbour
        return np.bincount(self.neighbors, self.weights, self.nodes).astype(np.float64)

    @cached_property
    def cumulative_weights(self) -> Array:
        """Edge `e` spans `[e]` to `[e + 1]`. Empty if all edges weigh the same."""
        if self.weights is None:
            return np.empty(0)
        sources = self.sources()  # each node's edges sum to 1, so no light node is rounded away
        shares = self.weights / np.bincount(sources, self.weights, self.nodes)[sources]
        return np.concatenate([[0.0], np.cumsum(shares)])

    def sources(self) -> Array:
        """The node that each entry of `neighbors` is reached from."""
        return np.repeat(np.arange(self.nodes, dtype=np.int32), self.degrees)

    def matrix(self) -> Any:
        values = np.ones(len(self.neighbors), np.float32) if self.weights is None else self.weights
        return scipy.sparse.csr_array((values, self.neighbors, self.offsets), (self.nodes,) * 2)

    def dislikes(self) -> Any:
        """The disliked pairs as a sparse matrix like `matrix()`: what must never be offered."""
        return linking(self.disliked, self)


# Graphs that were read apart, on the same nodes


def unite_ids(*lists: list[str], by_type: bool = False) -> tuple[list[str], list[Array]]:
    """The ids that are in any of the lists, and each list as rows among them."""
    ids, rows = number_ids(*(pa.array(own, pa.large_string()) for own in lists))
    if not by_type:
        return ids, rows
    order = np.argsort([id_.partition(":")[0] for id_ in ids], kind="stable")
    places = np.argsort(order).astype(np.int32)
    return [ids[n] for n in order], [places[own] for own in rows]


def among(graph: Graph, ids: list[str], rows: Array) -> Graph:
    """The same edges, with node `n` at `rows[n]`."""
    edges = graph.matrix().data, (rows[graph.sources()], rows[graph.neighbors])
    moved = scipy.sparse.csr_array(edges, (len(ids),) * 2).sorted_indices()
    offsets, neighbors = moved.indptr.astype(np.int64), moved.indices.astype(np.int32)
    weights = None if graph.weights is None else moved.data.astype(np.float32)
    graph = replace(graph, ids=ids, offsets=offsets, neighbors=neighbors, weights=weights)
    if log := graph.log:
        graph = replace(
            graph, log=replace(log, sources=rows[log.sources], targets=rows[log.targets])
        )
    return graph.disliking(rows[graph.disliked])


def overlaid(graph: Graph, other: Graph) -> Graph:
    """The edges of two graphs on the same nodes. An edge of both keeps the larger weight."""
    edges = graph.matrix().maximum(other.matrix()).tocoo()
    both = Graph.from_edges(graph.ids, edges.row, edges.col, edges.data, graph.directed)
    both = replace(both, min_ratings=other.min_ratings | graph.min_ratings)
    return both.disliking(np.vstack([graph.disliked, other.disliked]))


def linking(pairs: Array, graph: Graph) -> Any:
    """Pairs of the graph's nodes as a sparse matrix like its own."""
    both = pairs if graph.directed else np.vstack([pairs, pairs[:, ::-1]])
    return scipy.sparse.csr_array((np.ones(len(both), bool), both.T), (graph.nodes,) * 2)


def picking(rows: Array, height: int) -> Any:
    """The sparse matrix that picks these rows of a table. Row -1 gives zeros."""
    known = np.flatnonzero(rows >= 0)
    return scipy.sparse.csr_array(
        (np.ones(len(known), "f"), (known, rows[known])), (len(rows), height)
    )


def from_neighbors(graph: Graph, rows: Array, height: int) -> Any:
    """As `picking`, but a node with no row gets the mean of the nearest nodes that have one."""
    mix, edges = picking(rows, height), graph.matrix()
    edges = edges + edges.T if graph.directed else edges
    for _ in range(_HOPS):
        lacking = np.flatnonzero(np.diff(mix.indptr) == 0)
        sums = (edges[lacking].astype(np.float64) @ mix).tocsr()
        sums.data /= np.repeat(sums.sum(axis=1), np.diff(sums.indptr))
        # Products of two float32 are exact in float64, so it is all one whether SciPy fuses them.
        mix = (mix + picking(lacking, graph.nodes).T @ sums.astype(np.float32)).tocsr()
    return mix.sorted_indices()


# As files of a run, so that it can be used without its inputs


def save_arrays(path: Path, **arrays: Array | None) -> None:
    path.write_bytes(save({k: np.ascontiguousarray(v) for k, v in arrays.items() if v is not None}))


def save_graph(path: Path, graph: Graph) -> None:
    """Without its ids, which `node_ids.save_ids` keeps."""
    arrays = {name: getattr(graph, name) for name in _ARRAYS}
    if len(graph.disliked):
        arrays["disliked"] = graph.disliked
    if graph.min_ratings:
        text = json.dumps(graph.min_ratings, sort_keys=True)
        arrays["min_ratings"] = np.frombuffer(text.encode(), np.uint8)
    save_arrays(path, **arrays, directed=np.array([graph.directed]))


def load_graph(path: Path, ids: list[str]) -> Graph:
    found = load_file(path)
    arrays: dict[str, Any] = {name: found.get(name) for name in _ARRAYS}
    if "disliked" in found:
        arrays["disliked"] = found["disliked"]
    if "min_ratings" in found:
        arrays["min_ratings"] = json.loads(found["min_ratings"].tobytes())
    return Graph(ids, directed=bool(found["directed"][0]), **arrays)
