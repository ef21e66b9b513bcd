"""Three ways to bring the graph to the network. All give each root the same vector."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from trainshed.contract import Array, Batch, Tensor, Tensors
from trainshed.data import portable
from trainshed.data.nodes.features import Features
from trainshed.nn.sparse import Sparse, entries

_ROOTS_AT_ONCE = 1024


@dataclass(frozen=True)
class Operands:
    features: Sparse | Tensor
    adjacencies: list[Sparse]  # a row for each of a layer's outputs, a column for each input
    roots: Tensor | None  # their rows in the last layer's output; None if those are all it has


class WholeGraph:
    """The graph stays on each device, and a batch only names its roots."""

    def __init__(self, adjacency: Any, features: Features, layers: int):
        self._adjacency, self._features, self._layers = adjacency, features, layers
        self.roots_at_once: int = adjacency.shape[0]

    def constants(self) -> Batch:
        return entries("adjacency", self._adjacency) | _listed(self._features)

    def batches(self, roots_by_shard: list[Array]) -> list[Batch]:
        return [{"roots": roots.astype(np.int32)} for roots in roots_by_shard]

    def operands(self, params: Tensors, batch: Tensors) -> Operands:
        nodes = self._adjacency.shape[0]
        adjacencies = [Sparse.of(params, "adjacency", nodes)] * self._layers
        return Operands(_features_in(params, nodes), adjacencies, batch["roots"])


class Neighborhoods:
    """A batch holds every node in its roots' receptive field, normalised as in the whole graph."""

    def __init__(self, adjacency: Any, features: Features, layers: int):
        self._adjacency, self._features, self._layers = adjacency, features, layers
        self.roots_at_once = _ROOTS_AT_ONCE

    def constants(self) -> Batch:
        return {}

    def batches(self, roots_by_shard: list[Array]) -> list[Batch]:
        """All are padded alike: to the first doubling of the usual sizes that holds each one."""
        found = [
            _expand(self._adjacency, self._features, self._layers, roots)
            for roots in roots_by_shard
        ]
        needed = np.max([_sizes(*parts) for parts in found], axis=0)
        usual, most = self._usual_and_largest_sizes(len(roots_by_shard[0]))
        doublings = (max(1, math.ceil((needed / usual).max())) - 1).bit_length()
        room = np.maximum(needed, np.minimum(np.ceil(usual * 2**doublings), most)).astype(int)
        return [_padded(*parts, room) for parts in found]

    def operands(self, params: Tensors, batch: Tensors) -> Operands:
        return _unpacked(batch, self._layers)

    def _usual_and_largest_sizes(self, roots: int) -> tuple[Array, Array]:
        """In the order of `_sizes`. The usual ones are those of a graph of even degrees."""
        nodes, edges = self._adjacency.shape[0], self._adjacency.nnz
        heights = np.minimum(
            nodes, roots * portable.power(edges / nodes, np.arange(self._layers, -1, -1))
        )
        heights[-1] = roots
        stored = max(1, self._features.size)
        usual = [*heights[:-1], *heights[1:] * edges / nodes, heights[0] * stored / nodes]
        # Only the roots can repeat, so only their block can hold more than the graph does.
        most = [*[nodes] * self._layers, *[edges] * (self._layers - 1), np.inf, stored]
        return np.array(usual), np.array(most)


class FixedNeighborhood:
    """For the same `roots` at every step. Only their receptive field stays on each device."""

    def __init__(self, adjacency: Any, features: Features, layers: int, roots: Array):
        self._layers = layers
        self._position = roots.searchsorted(np.arange(adjacency.shape[0])).astype(np.int32)
        self._subgraph = _expand(adjacency, features, layers, roots)

    def constants(self) -> Batch:
        packed = _padded(*self._subgraph, np.array(_sizes(*self._subgraph)))
        return {f"fixed.{name}": values for name, values in packed.items()}

    def batches(self, roots_by_shard: list[Array]) -> list[Batch]:
        return [{"roots": self._position[own]} for own in roots_by_shard]

    def operands(self, params: Tensors, batch: Tensors) -> Operands:
        own = {k.removeprefix("fixed."): v for k, v in params.items() if k.startswith("fixed.")}
        return replace(_unpacked(own, self._layers), roots=batch["roots"])


def _expand(
    adjacency: Any, features: Features, layers: int, nodes: Array
) -> tuple[Features, list[Any]]:
    """Walks out from the roots, so it finds the last layer's block first."""
    blocks: list[Any] = []
    for _ in range(layers):
        rows = adjacency[nodes]
        nodes, columns = np.unique(rows.indices, return_inverse=True)
        shape = rows.shape[0], len(nodes)
        blocks.insert(0, scipy.sparse.csr_array((rows.data, columns, rows.indptr), shape))
    return features[nodes], blocks


def _sizes(features: Features, blocks: list[Any]) -> list[int]:
    """Each layer's input nodes, each layer's edges, and the stored features."""
    return [*(b.shape[1] for b in blocks), *(b.nnz for b in blocks), features.size]


def _padded(features: Features, blocks: list[Any], room: Array) -> Batch:
    heights, edges = np.split(room[:-1], 2)
    batch = _listed(features, heights[0], room[-1])
    for n, block in enumerate(blocks):
        batch |= entries(f"adjacency{n}", block, edges[n])
        batch[f"real{n}"] = np.arange(heights[n]) < block.shape[1]
    return batch | {f"real{len(blocks)}": np.ones(blocks[-1].shape[0], bool)}


def _unpacked(padded: Tensors, layers: int) -> Operands:
    heights = [padded[f"real{n}"].shape[0] for n in range(layers + 1)]
    adjacencies = [Sparse.of(padded, f"adjacency{n}", h) for n, h in enumerate(heights[1:])]
    return Operands(_features_in(padded, heights[0]), adjacencies, None)


def _listed(features: Features, height: int | None = None, room: int | None = None) -> Batch:
    if scipy.sparse.issparse(features):
        return entries("features", features, room)
    return {"features": np.pad(features, [(0, (height or len(features)) - len(features)), (0, 0)])}


def _features_in(tensors: Tensors, height: int) -> Sparse | Tensor:
    return tensors["features"] if "features" in tensors else Sparse.of(tensors, "features", height)
