"""A graph as Euler holds it: typed, weighted nodes and edges, and slots of features."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trainshed.contract import Array
from trainshed.data.graphs.graph import Graph
from trainshed.errors import InputError, UsageError


@dataclass(frozen=True, eq=False)
class Slot:
    """Node `n` holds `values[offsets[n]:offsets[n + 1]]`."""

    offsets: Array
    values: Array


@dataclass(frozen=True, eq=False)
class EulerGraph:
    """Nodes are in the order of their ids."""

    path: Path
    ids: list[str]
    node_types: Array  # int32
    node_weights: Array  # float32
    edges: Array  # int32 [edges, 3]: source, target, type
    edge_weights: Array  # float32
    float_slots: dict[int, Slot]
    uint64_slots: dict[int, Slot]

    def graph(self, edge_types: Collection[int] | None = None) -> Graph:
        """The edges of these types, or of all. It is undirected if each is listed both ways."""
        kept = self._of_types(self.edges[:, 2], edge_types, "edge")
        sources, targets, _ = self.edges[kept].T
        graph = Graph.from_edges(self.ids, sources, targets, self.edge_weights[kept], directed=True)
        matrix = graph.matrix()
        return replace(graph, directed=bool((matrix != matrix.T).nnz))

    def root_weights(self, node_types: Collection[int] | None = None) -> Array:
        """Each node's weight, or 0 if it is not of these types."""
        weights: Array = self.node_weights * self._of_types(self.node_types, node_types, "node")
        if not weights.any():
            raise InputError(self.path, "every root has node_weight 0", "Give them a weight of 1")
        return weights

    def floats(self, slot: int) -> Array:
        """A slot as float32 [nodes, width]. A node that lacks it gets zeros."""
        if slot not in self.float_slots:
            held = ", ".join(map(str, self.float_slots)) or "none"
            raise UsageError(f"{self.path} has no float slot {slot}; it has: {held}.")
        sizes = np.diff(self.float_slots[slot].offsets)
        width = int(sizes.max())
        if (short := (sizes > 0) & (sizes < width)).any():
            node = short.argmax()
            problem = f"node {self.ids[node]} has {sizes[node]} numbers in float slot {slot}"
            raise InputError(self.path, problem, f"Give it {width}, as others have")
        matrix = np.zeros((len(sizes), width), np.float32)
        matrix[sizes > 0] = self.float_slots[slot].values.reshape(-1, width)
        return matrix

    def _of_types(self, types: Array, wanted: Collection[int] | None, kind: str) -> Array:
        present = np.unique(types).tolist()
        if absent := [number for number in wanted or () if number not in present]:
            known = ", ".join(map(str, present)) or "none"
            raise UsageError(f"{self.path} has no {kind} of type {absent[0]}; it has: {known}.")
        return np.isin(types, present if wanted is None else list(wanted))
