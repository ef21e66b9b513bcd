"""Puts graphs that were read apart on the same nodes."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from trainshed.contract import Array
from trainshed.data.graphs.graph import Graph
from trainshed.data.nodes.node_ids import number_ids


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
