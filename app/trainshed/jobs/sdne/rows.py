"""Batches of adjacency rows, which stay sparse until they meet their reconstruction."""

import math

import numpy as np
import scipy.sparse

from trainshed.contract import Array, Batch, Options
from trainshed.data.epochs import PADDING, Epochs
from trainshed.data.graphs.graph import Graph
from trainshed.nn.sparse import entries


class Rows:
    def __init__(self, graph: Graph):
        # With an empty last row and column, PADDING picks a node that has no edge.
        self._weights = graph.matrix().copy()
        self._weights.resize((graph.nodes + 1,) * 2)
        self._weights.data /= self._weights.data.mean(dtype=np.float64)
        self._binary = scipy.sparse.csr_array(self._weights > 0, dtype=np.float32)
        self._degrees = np.diff(self._binary.indptr)

    def of(self, nodes: Array, name: str = "rows", room: int | None = None) -> Batch:
        return entries(name, self._binary[nodes], room or self._room([nodes]))

    def to_encode(self, nodes: Array) -> Batch:
        return self.of(nodes)

    def alone(self, epochs: Epochs, options: Options, step: int, shard: int) -> Batch:
        """The shard's `rows`, and their `mask`."""
        return self._own(_nodes_by_shard(epochs, options, step), shard)

    def with_pairs(self, epochs: Epochs, options: Options, step: int, shard: int) -> Batch:
        """Also the whole step's rows, the shard's own first, and the edges from its own to those.

        Each pair thus belongs to one shard, and the loss is the same for any number of shards.
        """
        shards = _nodes_by_shard(epochs, options, step)
        everyone = np.concatenate(shards[shard:] + shards[:shard])
        pairs = {"pairs": self._block(shards[shard], everyone)}
        return self._own(shards, shard) | self.of(everyone, "all_rows") | pairs

    def _block(self, nodes: Array, others: Array) -> Array:
        """The weights between them. SciPy would take a pass over all nodes to pick the columns."""
        edges, order = self._weights[nodes].tocoo(), np.argsort(others)
        places = order[np.minimum(others[order].searchsorted(edges.col), len(others) - 1)]
        found, block = others[places] == edges.col, np.zeros((len(nodes), len(others)), np.float32)
        block[edges.row[found], places[found]] = edges.data[found]
        return block

    def _own(self, shards: list[Array], shard: int) -> Batch:
        mask = (shards[shard] != PADDING).astype(np.float32)
        return self.of(shards[shard], room=self._room(shards)) | {"mask": mask}

    def _room(self, groups: list[Array]) -> int:
        """Twice the usual number of entries, or a power of four times that, for few shapes."""
        usual = 2 * math.ceil(len(groups[0]) * self._degrees.mean())
        needed = max(usual, *(self._degrees[nodes].sum() for nodes in groups))
        return int(usual * 4 ** math.ceil(math.log(needed / usual, 4)))


def _nodes_by_shard(epochs: Epochs, options: Options, step: int) -> list[Array]:
    return [epochs.examples(step, shard) for shard in range(options.shards)]
