"""Puts graphs that were read apart on the same nodes."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from trainshed.contract import Array
from trainshed.data.graphs.graph import Graph
from trainshed.data.nodes.node_ids import number_ids

_HOPS = 3


def unite_ids(*lists: list[str]) -> tuple[list[str], list[Array]]:
    """The ids that are in any of the lists, and each list as rows among them."""
    return number_ids(*(pa.array(ids, pa.large_string()) for ids in lists))


def among(graph: Graph, ids: list[str], rows: Array) -> Graph:
    """The same edges, with node `n` at `rows[n]`. Ids keep their order, so `rows` ascend."""
    degrees = np.zeros(len(ids) + 1, np.int64)
    degrees[rows + 1] = graph.degrees
    return replace(graph, ids=ids, offsets=np.cumsum(degrees), neighbors=rows[graph.neighbors])


def overlaid(graph: Graph, other: Graph) -> Graph:
    """The edges of two graphs on the same nodes. An edge of both keeps the larger weight."""
    edges = graph.matrix().maximum(other.matrix()).tocoo()
    return Graph.from_edges(graph.ids, edges.row, edges.col, edges.data, graph.directed)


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
        mix = (mix + picking(lacking, graph.nodes).T @ sums).tocsr()
    return mix.astype(np.float32).sorted_indices()
