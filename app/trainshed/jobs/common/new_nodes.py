"""Nodes that a run has not seen, from a file of their edges: for `predict` and `recommend`."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from trainshed.contract import Array
from trainshed.data.graphs.edge_files import read_edges
from trainshed.data.graphs.graph import Graph
from trainshed.data.graphs.graph_union import among, from_neighbors, overlaid, picking, unite_ids
from trainshed.data.graphs.typed_graph import read_typed_graph
from trainshed.data.nodes.node_ids import find_rows, number_ids
from trainshed.data.readers.inputs import Input
from trainshed.data.readers.table import strings
from trainshed.errors import InputError
from trainshed.formats.tsv import tsv_line
from trainshed.kernels import host

log = logging.getLogger(__name__)


def read_named(source: Input, layout: str, directed: bool) -> tuple[Graph, Array]:
    """The graph, which may have no edge, and its nodes in the order that they are first named."""
    if source.tag:
        graph = read_typed_graph([source], layout, directed)
        return graph, np.arange(graph.nodes)
    edges = read_edges(source, layout)
    ids, (sources, targets, others) = number_ids(edges.sources, edges.targets, edges.other_sources)
    named = np.concatenate([others, np.column_stack([sources, targets]).ravel()])
    graph = Graph.from_edges(ids, sources, targets, edges.weights, directed)
    if edges.weights is not None and graph.weights is None:  # equal here, but not to the run's
        graph = replace(graph, weights=np.full(len(graph.neighbors), edges.weights.max(initial=0)))
    return graph, np.argsort(np.unique(named, return_index=True)[1])


@dataclass(frozen=True, eq=False)
class NewNodes:
    """Every node that some files name. A known one keeps its vector."""

    ids: list[str]
    rows: Array  # theirs among the run's nodes; -1 for a new one
    graphs: list[Graph]  # each file's, on `ids` sorted
    order: Array  # where each of `ids` is in those
    run_nodes: int

    @classmethod
    def read(cls, inputs: list[Input], layout: str, run: Graph) -> "NewNodes":
        files, orders = zip(*(read_named(s, layout, run.directed) for s in inputs), strict=True)
        ids, rows = unite_ids(*(graph.ids for graph in files))
        named = np.concatenate([own[order] for own, order in zip(rows, orders, strict=True)])
        order = named[np.sort(np.unique(named, return_index=True)[1])]
        graphs = [among(graph, ids, own) for graph, own in zip(files, rows, strict=True)]
        ids = [ids[n] for n in order]
        found = cls(ids, find_rows(run.ids, strings(ids)), graphs, order, run.nodes)
        log.info(
            "%s: %d nodes, %d of them new to the run.", inputs[0], len(ids), sum(found.rows < 0)
        )
        if (is_lone := np.diff(found._mix.indptr) == 0).all():
            remedy = f"Link each new node to some of the run's, which look like {run.ids[0]!r}"
            raise InputError(str(inputs[0]), "it names no node that the run knows", remedy)
        if is_lone.any():
            message = "%d new nodes, such as %r, are near no known one. Their vectors mean nothing."
            log.warning(message, is_lone.sum(), ids[is_lone.argmax()])
        return found

    @cached_property
    def _mix(self) -> Any:
        rows = self.rows[np.argsort(self.order)]
        return from_neighbors(reduce(overlaid, self.graphs), rows, self.run_nodes)[self.order]

    def mean_of_neighbors(self, vectors: Array) -> Array:
        """Their vectors, from those of all the run's nodes."""
        return host.sparse_product(self._mix, vectors)

    def links(self, known: Any) -> Any:
        """To the run's nodes: those in the files, and in the run's own sparse matrix `known`."""
        to_run, own = picking(self.rows, self.run_nodes), reduce(overlaid, self.graphs).matrix()
        return own[self.order][:, self.order] @ to_run + to_run @ known


def vector_lines(ids: list[str], slices: Iterable[Array], header: bool) -> Iterator[str]:
    """Tab-separated: a node, then its vector."""
    vectors = (vector for vectors in slices for vector in vectors)
    for number, (id_, vector) in enumerate(zip(ids, vectors, strict=True)):
        if header and not number:
            yield tsv_line(["id", *(f"v{n}" for n in range(len(vector)))])
        yield tsv_line([id_, *vector.astype(str)])
