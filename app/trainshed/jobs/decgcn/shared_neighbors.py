"""The cheap rule that decgcn adds to its scores: resource allocation (Zhou, Lü and Zhang, 2009).

Two items score 1 / degree for each neighbour that they share, in either relation. That is a product
of two rows of the adjacency matrix, which are projected so that they fit beside the model's own.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from trainshed.contract import Array
from trainshed.data import portable
from trainshed.data.graphs.graph import Graph, picking
from trainshed.data.nodes.node_inputs import Surroundings
from trainshed.kernels import host
from trainshed.scoring.links import Ranking, Scorer, mrr
from trainshed.scoring.low_rank import leading_basis

_RANK, _LEAST_RANK = 512, 32
_MOST_NUMBERS = 1 << 25  # that the rule adds to a matrix, until the least rank is reached
_WEIGHTS = (0, 0.25, 0.5, 1, 2, 4, 8, 16, 32)
_MOST_QUERIES = 2000  # to choose the weight by


class SharedNeighbors:
    def __init__(self, graphs: Sequence[Graph], seed: int):
        links, count = _links(graphs), graphs[0].nodes
        scales = (1 / np.sqrt(np.maximum(1, links.sum(axis=0)))).astype(np.float32)
        if count <= _RANK:
            self._basis = np.diag(scales)
        else:
            rank = int(np.clip(_MOST_NUMBERS // count, _LEAST_RANK, _RANK))
            self._basis = scales[:, None] * leading_basis((links * scales).tocsr(), rank, seed)

    def rows(self, around: Surroundings, items: Array) -> Array:
        """The product of two is their score. `around` may have new items, and new pairs."""
        to_known = picking(around.inputs.id_rows, len(self._basis))
        links = (_links(around.graphs)[items] @ to_known).sorted_indices()
        return host.sparse_product(links, self._basis)


def some_of(ranking: Ranking) -> Ranking:
    some = slice(0, None, 1 + len(ranking.queries) // _MOST_QUERIES)
    return Ranking(ranking.queries[some], ranking.answers[some], ranking.negatives)


def best_weight(ranking: Ranking, model: Scorer, rule: Scorer, negatives: int) -> float:
    """By the MRR among so many `negatives`. The lowest wins a tie."""
    rows, columns = ranking.query_nodes, np.union1d(ranking.answers, ranking.negatives)
    own, added = (score(rows, columns).astype(np.float32) for score in (model, rule))

    def worth(weight: float) -> float:
        def score(queries: Array, candidates: Array) -> Array:
            places = np.ix_(rows.searchsorted(queries), columns.searchsorted(candidates))
            return np.asarray(own[places] + weight * added[places])

        return mrr(ranking.shares_ahead(score), negatives)

    return max(_WEIGHTS, key=worth)


def weighted_sum(model: Scorer, rule: Scorer, weight: float) -> Scorer:
    return lambda *asked: model(*asked) + weight * rule(*asked)


def adamic_adar(graphs: Sequence[Graph], popularity: Scorer) -> Scorer:
    """The baseline, in which `popularity` breaks ties."""
    linked = scipy.sparse.csr_array(_links(graphs) > 0, dtype=np.float64)
    weighted = (linked / portable.log(np.maximum(2, linked.sum(axis=0)))).tocsr()

    def score(queries: Array, candidates: Array) -> Array:
        shared = (weighted[queries] @ linked[candidates].T).toarray()
        return np.asarray(shared + 1e-9 * popularity(queries, candidates))

    return score


def _links(graphs: Sequence[Graph]) -> Any:
    """How many of the relations link each pair, in either direction."""
    either_way = ((edges := graph.matrix()) + edges.T > 0 for graph in graphs)
    return scipy.sparse.csr_array(sum(links.astype(np.float32) for links in either_way))
